//! The opponent pool: frozen snapshots of an agent, which it plays with.

use std::cmp::Ordering;

use crate::Result;
use crate::agents::Body;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::EnvironmentFactory;
use crate::logging::{Averages, Scalars};
use crate::policies::TestAgent;
use crate::presets::GameSettings;
use crate::random::Random;

/// The most that one game moves the Elo rating. It is small since the games are so many.
const RATING_STEP: f64 = 2.0;
/// The steps between snapshots where they are not opponents, and so should be as the agent is now.
const PARTNER_PERIOD: u64 = 256;

/// The most states that a member acts on at once. Each keeps the buffers of its largest batch for as long as it is in the pool.
pub(in crate::experiments) const MEMBER_BATCH: usize = 512;

/// The pool's first member is the random player, whose rating of 0 anchors the others. The `pool_opponents` follow it. The rest are
/// snapshots, which are replaced oldest first.
pub(super) struct OpponentPool {
    pub members: Vec<TestAgent>,
    /// The agent's Elo rating at the time when each member was copied.
    ratings: Vec<f64>,
    rating: f64,
    settings: GameSettings,
    is_self_play: bool,
    copies_made: u64,
    random: Random,
    averages: Averages,
}

impl OpponentPool {
    pub fn new(mut settings: GameSettings, environment: &EnvironmentFactory, agent: &Body, seed: u64) -> Result<Self> {
        let is_self_play = environment.task().game.as_ref().is_some_and(|game| game.is_duel());
        if !is_self_play {
            settings = GameSettings { opponent_pool_size: 1, latest_opponent_chance: 1.0, ..settings };
        }
        let fixed = settings.pool_opponents.iter().map(|name| TestAgent::named(name, environment));
        let members = [TestAgent::random(environment)].into_iter().chain(fixed).collect::<Result<Vec<_>>>();
        let members = members.map_err(|error| error.context("`pool_opponents`"))?;
        let mut pool = Self {
            ratings: vec![0.0; members.len()],
            members,
            rating: 0.0,
            settings,
            is_self_play,
            copies_made: 0,
            random: Random::named(seed, "pool"),
            averages: Averages::default(),
        };
        pool.members.iter_mut().for_each(|member| member.explore(0.0, pool.random.next_seed()));
        pool.add(agent).map(|()| pool)
    }

    fn first_snapshot(&self) -> usize {
        1 + self.settings.pool_opponents.len()
    }

    fn latest(&self) -> usize {
        self.first_snapshot() + ((self.copies_made - 1) % self.settings.opponent_pool_size as u64) as usize
    }

    fn add(&mut self, agent: &Body) -> Result<()> {
        let mut copy = agent.test_agent()?;
        copy.explore(self.settings.opponent_exploration, self.random.next_seed());
        self.copies_made += 1;
        let replaced = self.latest()..self.members.len().min(self.latest() + 1);
        self.members.splice(replaced.clone(), [copy]);
        self.ratings.splice(replaced, [self.rating]);
        Ok(())
    }

    /// Adds a snapshot of the agent if one has fallen due since it had taken `before` steps.
    pub fn follow(&mut self, agent: &Body, before: u64, schedule_steps: u64) -> Result<()> {
        let period = match self.settings.opponent_pool_period {
            0 if self.is_self_play => schedule_steps.div_ceil(100),
            0 => PARTNER_PERIOD,
            period => period,
        };
        if agent.steps() / period > before / period { self.add(agent) } else { Ok(()) }
    }

    /// The member for a new game.
    pub fn draw(&mut self) -> usize {
        let takes_latest = self.random.chance(self.settings.latest_opponent_chance);
        if takes_latest { self.latest() } else { self.random.below(self.members.len()) }
    }

    /// Takes the result of the agent's game against a member.
    pub fn rate(&mut self, member: usize, standing: Ordering) {
        let score = 0.5 + 0.5 * f64::from(standing as i8);
        let expected = (1.0 + 10_f64.powf((self.ratings[member] - self.rating) / 400.0)).recip();
        // A fixed opponent's strength is not known, so its own rating takes up the surprise.
        match (1..self.first_snapshot()).contains(&member) {
            true => self.ratings[member] -= RATING_STEP * (score - expected),
            false => self.rating += RATING_STEP * (score - expected),
        }
        self.averages.add("self_play/win_rate", f32::from(standing.is_gt()));
        self.averages.add("self_play/loss_rate", f32::from(standing.is_lt()));
    }

    pub fn report(&mut self, scalars: &mut Scalars) {
        if self.is_self_play {
            self.averages.report(scalars);
            scalars.set("self_play/rating", self.rating);
            scalars.set("self_play/pool_size", (self.members.len() - self.first_snapshot()) as f64);
        }
    }
}

impl Checkpoint for OpponentPool {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("copies_made", &mut self.copies_made)?;
        let snapshots = self.copies_made.min(self.settings.opponent_pool_size as u64) as usize;
        while self.members.len() < self.first_snapshot() + snapshots {
            self.members.push(self.members[self.first_snapshot()].try_clone()?);
            self.ratings.push(0.0);
        }
        for (place, member) in self.members.iter_mut().enumerate() {
            archive.within(format!("member{place}"), |own| member.checkpoint(own))?;
        }
        archive.array("ratings", &mut self.ratings)?;
        archive.value("rating", &mut self.rating)?;
        archive.child("averages", &mut self.averages)?;
        archive.child("random", &mut self.random)
    }
}
