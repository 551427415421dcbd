use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::environments::{Environment, EnvironmentFactory, Episode, Player};
use crate::error::panic_message;
use crate::policies::TestAgent;
use crate::random::derive_seed;
use crate::{Error, Result, ensure_within};

const MAX_EPISODES: u64 = 10_000_000;

/// The results of some test episodes. It prints as a one-line summary.
#[derive(Clone, Debug, PartialEq)]
pub struct Evaluation {
    episodes: Vec<Episode>,
}

impl Evaluation {
    pub(super) fn of(episodes: Vec<Episode>) -> Self {
        Self { episodes }
    }

    /// Each episode, in the order of their seeds.
    pub fn episodes(&self) -> &[Episode] {
        &self.episodes
    }

    /// The mean return.
    pub fn mean(&self) -> f64 {
        self.average(|episode| episode.total_reward)
    }

    /// The returns' standard deviation, as NumPy's `std` gives it.
    pub fn std(&self) -> f64 {
        let mean = self.mean();
        self.average(|episode| (episode.total_reward - mean).powi(2)).sqrt()
    }

    /// The lowest return.
    pub fn min(&self) -> f64 {
        self.episodes.iter().map(|episode| episode.total_reward).fold(f64::INFINITY, f64::min)
    }

    /// The highest return.
    pub fn max(&self) -> f64 {
        self.episodes.iter().map(|episode| episode.total_reward).fold(f64::NEG_INFINITY, f64::max)
    }

    /// The mean number of steps.
    pub fn mean_length(&self) -> f64 {
        self.average(|episode| episode.length as f64)
    }

    /// All the reward, over all the steps.
    pub fn reward_per_step(&self) -> f64 {
        self.mean() / self.mean_length()
    }

    fn average(&self, measure: impl Fn(&Episode) -> f64) -> f64 {
        self.episodes.iter().map(measure).sum::<f64>() / self.episodes.len() as f64
    }
}

impl fmt::Display for Evaluation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "mean return {:.2} ± {:.2} over {} episodes", self.mean(), self.std(), self.episodes.len())?;
        write!(formatter, " (min {:.2}, max {:.2}, mean length {:.1}", self.min(), self.max(), self.mean_length())?;
        write!(formatter, ", reward per step {:.4})", self.reward_per_step())
    }
}

/// Plays whole episodes with `agent`, on up to `threads` threads.
///
/// Each episode has a seed of its own, derived from `seed`, and all are played to their ends. The result therefore
/// favours no short episodes, and does not depend on the number of threads.
pub fn evaluate(
    agent: &TestAgent,
    environment: &EnvironmentFactory,
    episodes: u64,
    seed: u64,
    threads: usize,
) -> Result<Evaluation> {
    evaluate_until(agent, environment, episodes, seed, threads, &|| Ok(()))
}

/// Called before each step. Its error ends the evaluation.
type Check<'a> = &'a (dyn Fn() -> Result<()> + Sync);

pub(super) fn evaluate_until(
    agent: &TestAgent,
    environment: &EnvironmentFactory,
    episodes: u64,
    seed: u64,
    threads: usize,
    check: Check,
) -> Result<Evaluation> {
    ensure_within("episodes", episodes, 1..=MAX_EPISODES)?;
    agent.check_fits(environment)?;
    let threads = environment.useful_threads(threads).clamp(1, episodes as usize);
    let next = AtomicU64::new(0);
    let work = |copy: usize, mut agent: TestAgent| {
        let mut player = Player::new(environment, copy, || environment.make())?;
        let numbers =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&number| number < episodes);
        let played =
            numbers.map(|number| Ok((number, play(&mut agent, &mut player, episode_seed(seed, number), check)?)));
        played.collect::<Result<Vec<_>>>().inspect_err(|_| next.store(episodes, Ordering::Relaxed))
    };
    let agents = (1..threads).map(|_| agent.try_clone()).collect::<Result<Vec<_>>>()?;
    let mut played = std::thread::scope(|scope| {
        let helpers: Vec<_> =
            agents.into_iter().zip(1..).map(|(agent, copy)| scope.spawn(move || work(copy, agent))).collect();
        let own = agent.try_clone().and_then(|agent| work(0, agent));
        let joined = helpers
            .into_iter()
            .map(|helper| helper.join().unwrap_or_else(|payload| Err(Error::environment(panic_message(&*payload)))));
        [own].into_iter().chain(joined).collect::<Result<Vec<_>>>()
    })?
    .concat();
    played.sort_by_key(|&(number, _)| number);
    Ok(Evaluation { episodes: played.into_iter().map(|(_, episode)| episode).collect() })
}

pub(super) fn episode_seed(seed: u64, number: u64) -> u64 {
    derive_seed(seed, "test", number)
}

fn play(agent: &mut TestAgent, player: &mut Player<impl Environment>, seed: u64, check: Check) -> Result<Episode> {
    agent.reseed(seed);
    let mut state = player.reset(seed)?;
    while !state.done {
        check()?;
        state = player.step(&agent.act_one(&state)?)?;
    }
    Ok(player.episode())
}
