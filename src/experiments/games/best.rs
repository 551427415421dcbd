//! Choosing the best model of a run. In self-play, the whole ladder may come to be beaten, so each candidate also plays the best so far.

use std::cmp::Ordering;

use crate::Result;
use crate::agents::Body;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::Episode;
use crate::experiments::{Evaluation, Experiment, Listener};
use crate::policies::TestAgent;
use crate::random::derive_seed;

/// The chance of a random move in a match. Two greedy players would repeat one game for each seat.
const MATCH_EXPLORATION: f64 = 0.1;

/// The best model of a run of self-play.
pub(super) struct BestAgent {
    /// Until one has been chosen, this is only what a checkpoint is loaded into.
    pub agent: TestAgent,
    pub is_chosen: bool,
}

impl Checkpoint for BestAgent {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.unless_default("is_chosen", &mut self.is_chosen)?;
        if self.is_chosen { self.agent.checkpoint(archive) } else { Ok(()) }
    }
}

pub(super) fn contestant(body: &Body) -> Result<TestAgent> {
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
    let episodes = own.episodes.iter().zip(&mirrored.episodes).map(mean).collect();
    Evaluation::of_summary(episodes, Default::default())
}

impl Experiment {
    /// How the agent, which has just had this `evaluation` of so many `episodes`, compares with the run's best model. Unless
    /// it is `Less`, the caller keeps the agent as the best model. An error changes nothing.
    ///
    /// In self-play, the agent's lead is its mean return in a match against the best model, plus what it has gained or lost on the ladder.
    /// The lead must exceed the match's standard error. The match has a pair of games for each of the episodes.
    pub(in crate::experiments) fn compare_with_best(
        &mut self,
        evaluation: &Evaluation,
        episodes: u64,
        signals: &Listener,
    ) -> Result<Ordering> {
        if !evaluation.keeps_limits() {
            return Ok(Ordering::Less);
        }
        let ladder = Vec::from_iter(evaluation.details.ladder.iter().map(|(name, _)| name.clone()));
        let record = &self.run.record;
        // Means against other opponents cannot be compared, so the match alone decides.
        let best_mean = record.best_mean.map(|best| if record.ladder == ladder { best } else { evaluation.mean() });
        let gain = best_mean.map_or(f64::INFINITY, |best| evaluation.mean() - best);
        let mut order = gain.partial_cmp(&0.0).unwrap_or(Ordering::Less);
        let Some(best) = self.run.games.as_ref().and_then(|games| games.best.as_ref()) else { return Ok(order) };
        let (candidate, steps) = (contestant(&self.preset().body.borrow())?, self.run.steps());
        if best.is_chosen && gain.is_finite() {
            let seed = derive_seed(self.preset().seed(), "match", steps);
            let play = |one: &TestAgent, other: &TestAgent| {
                self.play(&one.try_clone()?.against(other.try_clone()?), episodes, seed, signals)
            };
            let result = paired(&play(&candidate, &best.agent)?, &play(&best.agent, &candidate)?);
            self.run.logs.evaluation(steps, "eval_against_best", &result)?;
            // An agent that is no stronger leads in half its matches by luck, so it must lead by more than the standard error.
            let luck = result.std() / (result.episodes.len() as f64).sqrt();
            order = if gain + result.mean() > luck { Ordering::Greater } else { Ordering::Less };
        }
        if let Some(games) = self.run.games.as_mut().filter(|_| order.is_ge()) {
            games.best = Some(BestAgent { agent: candidate, is_chosen: true });
            self.run.record.ladder = ladder;
        }
        Ok(order)
    }
}
