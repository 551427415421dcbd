//! The fixed opponents that self-play is rated against. Its return against itself stays at 0, and random play is soon always beaten.

use crate::Result;
use crate::environments::EnvironmentFactory;
use crate::experiments::{Evaluation, Experiment, Listener};
use crate::policies::TestAgent;
use crate::presets::Preset;

const SEARCHES: [&str; 3] = ["uct:20", "uct:200", "uct:2000"];
/// A script may have no randomness, and would then repeat one game for each seat.
const OPENING_MOVES: u64 = 2;

/// The opponents of an evaluation, by name. There are none unless the task is a zero-sum game of two.
pub(in crate::experiments) fn ladder(
    preset: &Preset,
    environment: &EnvironmentFactory,
) -> Result<Vec<(String, TestAgent)>> {
    if !environment.task().game.as_ref().is_some_and(|game| game.is_duel()) {
        return Ok(Vec::new());
    }
    let mut names = preset.game_settings()?.ladder;
    if names.is_empty() {
        let can_search = environment.check_search().is_ok();
        let searches = SEARCHES.into_iter().filter(|_| can_search);
        let own = environment.opponents.iter().map(|(name, _)| name.as_str());
        names.extend(["random"].into_iter().chain(searches).chain(own).map(str::to_owned));
    }
    let rung = |name: String| TestAgent::named(&name, environment).map(|opponent| (name, opponent));
    names.into_iter().map(rung).collect::<Result<_>>().map_err(|error| error.context("`ladder`"))
}

impl Experiment {
    /// Plays so many `episodes` against each opponent of the ladder, if the task has one.
    pub(in crate::experiments) fn play_ladder(
        &self,
        episodes: u64,
        seed: u64,
        signals: &Listener,
    ) -> Result<Option<Evaluation>> {
        let mut results = Vec::new();
        for (name, opponent) in ladder(self.preset(), &self.eval_environment)? {
            let is_script = self.eval_environment.opponents.iter().any(|(own, _)| own.eq_ignore_ascii_case(&name));
            let agent = self.preset().test_agent()?.against(opponent).with_opening_moves(if is_script {
                OPENING_MOVES
            } else {
                0
            });
            results.push((name, self.play(&agent, episodes, seed, signals)?));
        }
        Ok((!results.is_empty()).then(|| Evaluation::of_ladder(results)))
    }
}
