use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Action, Environment, EnvironmentFactory, ObservationView, State, Task};
use crate::error::{ensure, panic_message};
use crate::random::Random;
use crate::{Error, ErrorKind, Result};

/// Training draws seeds from the whole range, so the last is among them.
pub(super) const SEEDS: [u64; 5] = [0, 1, 2, 3, u64::MAX];
/// An episode is left after this many steps, since a task may have no end.
pub(super) const MAX_STEPS: u64 = 1000;
pub(super) const RESET_ADVICE: &str = "make `reset` set every field, and take all randomness from its seed";
pub(super) const INSTANCE_ADVICE: &str =
    "take all randomness from the seed of `reset`, and share no state between instances";

/// Plays a few episodes at random, and fails at the first breach of the [`Environment`] contract, saying what to mend.
///
/// It tries shapes, bounds, NaN, the flags of legal actions, that a seed and its actions give the same episode again
/// and on another instance, and that a step after the end is an error. A panic comes back as an error too. A game for several
/// players is also held to the rules of [`Turn`](super::Turn), and to what it says of itself.
///
/// ```
/// use autodidact::environments;
///
/// environments::check(&environments::named("Pendulum-v1")?)?;
/// # Ok::<(), autodidact::Error>(())
/// ```
pub fn check(factory: &EnvironmentFactory) -> Result<()> {
    if let Some(game) = &factory.task().game {
        let failed = |error| Error::environment(error).context(format!("{} fails its check", factory.name()));
        return super::games::check(factory, game).map_err(failed);
    }
    let mut checker = Checker { factory, place: "while making an instance".to_owned() };
    let outcome = catch_unwind(AssertUnwindSafe(|| checker.run())).unwrap_or_else(|payload| {
        Err(Error::invalid(format!("it panicked ({}); return an error instead", panic_message(&*payload))))
    });
    let place = format!("{} fails its check {}", factory.name(), checker.place);
    outcome.map_err(|error| Error::new(ErrorKind::Environment, error).context(place))
}

struct Checker<'a> {
    factory: &'a EnvironmentFactory,
    /// Completes "fails its check …".
    place: String,
}

struct PlayedEpisode {
    seed: u64,
    first: State,
    steps: Vec<(Action, State)>,
}

impl Checker<'_> {
    fn run(&mut self) -> Result<()> {
        let (mut env, mut other_env) = (self.make()?, self.make()?);
        let episodes: Vec<_> = SEEDS.iter().map(|&seed| self.record(&mut env, seed)).collect::<Result<_>>()?;
        for episode in episodes.iter().rev() {
            self.replay(&mut env, episode, "when the episode is played again", RESET_ADVICE)?;
        }
        self.replay(&mut other_env, &episodes[1], "on another instance", INSTANCE_ADVICE)
    }

    fn make(&self) -> Result<Box<dyn Environment>> {
        let env = self.factory.make()?;
        let Task { observation_space, action_space, .. } = self.factory.task();
        let is_alike = env.observation_space() == *observation_space && env.action_space() == *action_space;
        ensure!(is_alike, "its instances have different spaces; give them all the same");
        Ok(env)
    }

    fn record(&mut self, env: &mut impl Environment, seed: u64) -> Result<PlayedEpisode> {
        let actions = self.factory.action_space();
        let mut random = Random::named(seed, "check");
        self.place = format!("at the reset with seed {seed}");
        let first = env.reset(seed)?;
        ensure!(first.first && !first.done, "`reset` must return a `State::first`");
        self.inspect(&first)?;

        let mut steps: Vec<(Action, State)> = Vec::new();
        for step in 1..=MAX_STEPS {
            let state = steps.last().map_or(&first, |(_, state)| state);
            if state.done {
                self.place = format!("after the end of the episode of seed {seed}");
                let advice = "return an error until the next `reset`, or wrap it in `TimeLimit`, which does";
                ensure!(env.step(&actions.sample(&mut random)).is_err(), "`step` went on; {advice}");
                break;
            }
            let action = actions.sample_legal(state.legal_actions.as_deref(), &mut random);
            self.place = format!("at step {step} of seed {seed}, on the action {action}");
            let next = env.step(&action)?;
            ensure!(!next.first, "`step` returned a `State::first`; end the episode and wait for `reset`");
            self.inspect(&next)?;
            steps.push((action, next));
        }
        Ok(PlayedEpisode { seed, first, steps })
    }

    fn inspect(&self, state: &State) -> Result<()> {
        let space = self.factory.observation_space();
        space.check_observation(&state.observation).map_err(advise("make them agree"))?;
        ObservationView::from(&state.observation).check_finite(space).map_err(advise("keep it finite"))?;
        if let Some(excess) = space.find_excess(&state.observation) {
            return Err(Error::invalid(format!("{excess}; clip it or widen them")));
        }
        let State { reward, mask, done, .. } = *state;
        ensure!(reward.is_finite(), "the reward is {reward}; keep it finite");
        let advice = "make states with `State::running`, `terminal` or `truncated`";
        ensure!(mask == 1.0 || (mask == 0.0 && done), "`mask` is {mask} while `done` is {done}; {advice}");
        let legal = self.factory.action_space().check_legal_actions(state);
        legal.map_err(advise("give one flag for each discrete action, and leave one set until the end"))
    }

    fn replay(&mut self, env: &mut impl Environment, episode: &PlayedEpisode, when: &str, advice: &str) -> Result<()> {
        let compare = |before: &State, now: State| match difference(before, &now) {
            Some(part) => Err(Error::invalid(format!("the {part} differs {when}; {advice}"))),
            None => Ok(()),
        };
        let seed = episode.seed;
        self.place = format!("at the reset with seed {seed}");
        compare(&episode.first, env.reset(seed)?)?;
        for (step, (action, state)) in (1..).zip(&episode.steps) {
            self.place = format!("at step {step} of seed {seed}");
            compare(state, env.step(action)?)?;
        }
        Ok(())
    }
}

/// `info` may differ: it can hold such things as timings.
fn difference(before: &State, now: &State) -> Option<&'static str> {
    let parts = [
        ("observation", before.observation != now.observation),
        ("reward", before.reward != now.reward),
        ("ending", (before.done, before.mask) != (now.done, now.mask)),
        ("set of legal actions", before.legal_actions != now.legal_actions),
    ];
    parts.into_iter().find(|(_, differs)| *differs).map(|(part, _)| part)
}

fn advise(advice: &str) -> impl Fn(Error) -> Error {
    move |error| Error::invalid(format!("{error}; {advice}"))
}
