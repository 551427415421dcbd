//! An experiment's tests, and its evaluations during training.

use super::signals::{Listener, interrupt};
use super::{Evaluation, Evaluator, Experiment, Progress};
use crate::policies::TestAgent;
use crate::random::derive_seed;
use crate::run_files::BEST_FILE;
use crate::{ErrorKind, Result};

impl Experiment {
    /// Plays whole episodes with the agent as it is now, on environments of their own. Training is not disturbed.
    pub fn test(&mut self, episodes: u64) -> Result<Evaluation> {
        let (signals, steps, seed) =
            (Listener::new(self.options.handles_signals)?, self.run.steps(), self.preset().seed());
        let test = self.evaluate(episodes, seed, &signals).map_err(|error| self.stopped(error))?;
        // A program that is passing over what it has done before has logged its tests of those steps already.
        let is_new = (&self.run.record.test, &self.run.record.test_details) != (&test.episodes, &test.details);
        if self.is_consistent && !self.run.is_ahead_of_program() && is_new {
            self.run.logs.evaluation(steps, "test", &test)?;
            (self.run.record.test, self.run.record.test_details) = (test.episodes.clone(), test.details.clone());
            self.save_state()?;
            self.save_status()?;
            self.say_findings()?;
        }
        signals.check_all(self.preset().ranks()).map_err(|error| self.stopped(error))?;
        self.run.logs.failure.take().map_or(Ok(test), Err)
    }

    /// Plays an evaluation if one is due, and keeps the best model. Its episodes are not the test's, so that choosing the best model does not flatter that.
    pub(super) fn keep_if_best(&mut self, progress: Progress, signals: &Listener) -> Result<()> {
        if let Some((_, episodes)) = self.options.stored.eval_every.filter(|_| self.run.record.evaluation_is_due) {
            let seed = derive_seed(self.preset().seed(), "evaluation", 0);
            let evaluation = match self.play_ladder(episodes, seed, signals)? {
                Some(on_ladder) => on_ladder,
                None => self.evaluate(episodes, seed, signals)?,
            };
            let order = self.compare_with_best(&evaluation, episodes, signals)?;
            let (options, record) = (&self.options.stored, &mut self.run.record);
            // Until some model has kept the limits, there is none to improve on.
            let is_stale = order.is_le() && (evaluation.keeps_limits() || record.best_mean.is_some());
            record.stale_evaluations = if is_stale { record.stale_evaluations + 1 } else { 0 };
            self.requests.stop |=
                options.stop_at_score.is_some_and(|score| evaluation.mean() >= score && evaluation.keeps_limits())
                    || options.stop_without_improvement.is_some_and(|most| record.stale_evaluations >= most);
            if order.is_ge() {
                self.save_model(BEST_FILE)?;
                self.run.record.best_mean = Some(evaluation.mean());
            }
            self.run.logs.evaluation(self.run.steps(), "eval", &evaluation)?;
            self.call(progress, |named, run| named.callback.on_evaluation(run, &evaluation));
        }
        self.run.record.evaluation_is_due = false;
        Ok(())
    }

    /// The first rank plays, and tells the others its episodes or the signal that stopped it.
    fn evaluate(&self, episodes: u64, seed: u64, signals: &Listener) -> Result<Evaluation> {
        let play = || match self.play(&self.preset().test_agent()?, episodes, seed, signals) {
            Ok(evaluation) => Ok(Ok(evaluation)),
            Err(error) => match error.kind() {
                ErrorKind::Interrupted { signal } => Ok(Err(signal)),
                _ => Err(error),
            },
        };
        self.preset().ranks().announce(play)?.map_err(interrupt)
    }

    pub(super) fn play(&self, agent: &TestAgent, episodes: u64, seed: u64, signals: &Listener) -> Result<Evaluation> {
        let evaluator = Evaluator::new(&self.eval_environment).episodes(episodes, seed).n_envs(1);
        signals.waiting(0.0, || evaluator.threads(self.preset().threads()).play(agent, None, signals))
    }
}
