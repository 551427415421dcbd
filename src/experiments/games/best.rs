//! Choosing the best model of a run. In self-play, random play is soon always beaten, so each candidate also plays the best so far.

use std::cmp::Ordering;

use crate::Result;
use crate::agents::Body;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::Episode;
use crate::experiments::evaluation::evaluate_until;
use crate::experiments::{Evaluation, Experiment, Listener};
use crate::policies::TestAgent;
use crate::random::derive_seed;

/// The chance of a random move in a match. Two greedy players would repeat one game for each seat.
const MATCH_EXPLORATION: f64 = 0.1;

/// The best model of a run of self-play.
pub(super) struct BestAgent {
    /// Until one has been chosen, this is only what a checkpoint is loaded into.
    agent: TestAgent,
    is_chosen: bool,
}

impl BestAgent {
    pub fn new(body: &Body) -> Result<Self> {
        Ok(Self { agent: contestant(body)?, is_chosen: false })
    }
}

impl Checkpoint for BestAgent {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.unless_default("is_chosen", &mut self.is_chosen)?;
        if self.is_chosen { self.agent.checkpoint(archive) } else { Ok(()) }
    }
}

fn contestant(body: &Body) -> Result<TestAgent> {
    let mut agent = body.test_agent()?;
    agent.set_epsilon(MATCH_EXPLORATION)?;
    Ok(agent)
}

/// One agent's mean result in each pair of games, from its `own` games and from the `mirrored` ones of its opponent. The two
/// of a pair have the same seed and the same random moves, with the seats swapped, so the luck of both cancels.
fn paired(own: &Evaluation, mirrored: &Evaluation) -> Evaluation {
    let mean = |(own, other): (&Episode, &Episode)| Episode {
        total_reward: (own.total_reward - other.total_reward) / 2.0,
        length: own.length.midpoint(other.length),
    };
    Evaluation {
        episodes: own.episodes.iter().zip(&mirrored.episodes).map(mean).collect(),
        details: Default::default(),
    }
}

impl Experiment {
    /// How the agent, which has just had this `evaluation` of so many `episodes`, compares with the run's best model. Unless
    /// it is `Less`, the caller keeps the agent as the best model. An error changes nothing.
    pub(in crate::experiments) fn compare_with_best(
        &mut self,
        evaluation: &Evaluation,
        episodes: u64,
        signals: &Listener,
    ) -> Result<Ordering> {
        let gain = self.run.record.best_mean.map_or(f64::INFINITY, |best| evaluation.mean() - best);
        let mut order = gain.partial_cmp(&0.0).unwrap_or(Ordering::Less);
        let (seed, threads, steps) = (self.preset().seed(), self.preset().threads(), self.run.steps());
        let Some(best) = self.run.games.as_mut().and_then(|games| games.best.as_mut()) else {
            return Ok(order);
        };
        let candidate = contestant(self.run.preset.agent_mut())?;
        if best.is_chosen && gain.is_finite() {
            let (environment, seed) = (&self.eval_environment, derive_seed(seed, "match", steps));
            let play = |one: &TestAgent, other: &TestAgent| {
                let players = one.try_clone()?.against(other.try_clone()?);
                signals.waiting(0.0, || {
                    evaluate_until(&players, environment, episodes, seed, threads, &|| signals.check())
                })
            };
            let result = paired(&play(&candidate, &best.agent)?, &play(&best.agent, &candidate)?);
            self.run.logs.evaluation(steps, "eval_against_best", &result)?;
            // An agent that is no stronger leads in half its matches by luck, so it must lead by more than the standard error.
            let luck = result.std() / (result.episodes.len() as f64).sqrt();
            order = if gain + result.mean() > luck { Ordering::Greater } else { Ordering::Less };
        }
        if order.is_ge() {
            *best = BestAgent { agent: candidate, is_chosen: true };
        }
        Ok(order)
    }
}
