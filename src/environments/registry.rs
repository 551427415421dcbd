//! Environments by the names that people type.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::atari::{self, AtariProtocol};
use super::batch::Queue;
use super::bit_flipping::BitFlipping;
use super::catch::Catch;
use super::classic_control::{Acrobot, CartPole, MountainCar, Pendulum};
use super::games::connect_four::{self, ConnectFour};
use super::lunar_lander::LunarLander;
use super::probes::{Challenge, Fact};
use super::wrappers::{BatchFactory, BatchKind, BatchWrappers, MapObservations, WrapperOptions};
use super::{Environment, EnvironmentFactory, Space};
use crate::host::by_interface;
use crate::{Error, ErrorKind, Result, settings};

type MakeTask = fn() -> Box<dyn Environment>;

/// Each task's id, its time limit, whether its steps are slow enough to be worth threads, and what makes it.
const TASKS: &[(&str, u64, bool, MakeTask)] = &[
    ("CartPole-v1", 500, false, || Box::<CartPole>::default()),
    ("CartPole-v0", 200, false, || Box::<CartPole>::default()),
    ("MountainCar-v0", 200, false, || Box::<MountainCar>::default()),
    ("MountainCarContinuous-v0", 999, false, || Box::new(MountainCar::continuous())),
    ("Pendulum-v1", 200, false, || Box::<Pendulum>::default()),
    ("Acrobot-v1", 500, false, || Box::<Acrobot>::default()),
    ("LunarLander-v3", 1000, true, || Box::<LunarLander>::default()),
    ("LunarLanderContinuous-v3", 1000, true, || Box::new(LunarLander::continuous())),
    ("CartPoleNoVel-v1", 500, false, cartpole_without_velocities),
    ("BitFlipping", 15, false, || Box::new(BitFlipping::new(15, -1.0))),
    ("Catch", 0, false, || Box::<Catch>::default()),
];

/// The cart's position and the pole's angle alone, so that only a policy with memory can balance it.
fn cartpole_without_velocities() -> Box<dyn Environment> {
    let shown = |values: Vec<f32>| [values[0], values[2]];
    let (task, space) = (CartPole::default(), CartPole::default().observation_space());
    let hidden = MapObservations::new(task, move |all, _| Ok(shown(all.to_vec()).into()));
    Box::new(hidden.with_space(Space::bounded(shown(space.low()), shown(space.high()))))
}

/// The ids of the built-in environments, other than the Atari games of [`atari_games`](super::atari_games).
pub fn names() -> impl Iterator<Item = &'static str> + Clone {
    TASKS.iter().map(|&(id, ..)| id)
}

/// The ids of the built-in games for several players.
pub fn game_names() -> impl Iterator<Item = &'static str> + Clone {
    [connect_four::NAME].into_iter()
}

/// A built-in environment, such as `CartPole-v1` or `Breakout`, in any letter case; or one that runs in Python, as
/// `gymnasium:ID`, `gymnasium:module:ID`, `pettingzoo:ID` or `pettingzoo:module:ID`.
pub fn named(name: &str) -> Result<EnvironmentFactory> {
    named_with(name, [""; 0])
}

/// A named environment with options, each written `key=value`, such as `sticky=0.25`.
///
/// Every environment takes `max_episode_steps`, `action_repeat`, `random_action_chance`, `action_bounds`, `rescale_actions`
/// and `clip_actions`, which add [`wrappers`](super::wrappers). Gymnasium's get any others as keyword arguments.
///
/// # Python environments
/// The options `process_per_env`, `leave_out` and `max_members` belong to the bridge. Any other keeps its letter case, and its value is
/// TOML or plain text. `None` is Python's, and a list becomes a tuple where the parameter's annotation or default is one. The ids of
/// ALE, MiniGrid, POPGym, MinAtar, highway-env and Gymnasium-Robotics need no module.
///
/// - An image's channels are the axis beside a square, or else the shorter end. A `Box` with four axes is a stack of images, whose
///   channels are joined.
/// - An image, or a vector outside a dictionary, stays bytes if it is `uint8` with an upper bound of 255. All else becomes `f32`.
/// - A `Discrete` action counts from 0, whatever its `start`. A `Box` action is rounded if its space holds integers.
/// - An action mask may be nested as the action is, or be flat in the order of the space's keys. A fall in `info["lives"]` sets
///   `life_lost`.
/// - `max_members` is one number, or a table by part such as `{jobs=200}`. It defaults to 64, or to the options of the largest discrete
///   action if those are more.
/// - `compute_reward` gets the step's `info` with its numbers, text, lists, dictionaries and arrays of up to 1,024 values. It gets batches
///   if it takes them. A dataset keeps no `info`.
/// - Seeds are passed modulo 2³². Environments that share a process each have the global generators to themselves, which needs NumPy 1.24.
/// - What a task prints goes to standard error. A worker and its process group end with the environment or with this program.
pub fn named_with<S: AsRef<str>>(name: &str, options: impl IntoIterator<Item = S>) -> Result<EnvironmentFactory> {
    make_factory(name, settings::parse_assignments(options)?).map(EnvironmentFactory::by_name)
}

fn make_factory(name: &str, options: toml::Table) -> Result<EnvironmentFactory> {
    if let Some((library, id)) = name.split_once(':')
        && let Some(library) = ["gymnasium", "pettingzoo"].into_iter().find(|known| known.eq_ignore_ascii_case(library))
    {
        return super::gymnasium::environment::factory(library, id, options);
    }
    if name.eq_ignore_ascii_case(connect_four::NAME) {
        let game = EnvironmentFactory::game(connect_four::NAME, || Ok(ConnectFour::default()))?;
        let game = game
            .with_opponent("lookahead", connect_four::lookahead)
            .with_opponent("alpha_beta", connect_four::alpha_beta);
        return wrapped(&game.threaded(false), options);
    }
    if let Some(&(id, limit, is_threaded, make)) = TASKS.iter().find(|(id, ..)| id.eq_ignore_ascii_case(name)) {
        let wrappers = settings::overridden(&WrapperOptions::with_limit(limit), options, id)?;
        let applied = wrappers.clone();
        let factory = EnvironmentFactory::new(id, move || applied.apply(make()))?;
        return factory.threaded(is_threaded).with_wrapper_options(&wrappers);
    }
    let is_named = |challenge: &&Challenge| name.eq_ignore_ascii_case(&format!("probe/{challenge:?}"));
    if let Some(challenge) = Challenge::ALL.iter().find(is_named) {
        return wrapped(&challenge.environment()?, options);
    }
    if let Some(fact) = Fact::ALL.iter().find(|fact| name.eq_ignore_ascii_case(&format!("probe/{fact:?}"))) {
        return wrapped(&fact.environment()?, options);
    }
    if atari::Id::parse(name).is_some() {
        return atari_factory(name, options);
    }
    Err(unknown(name))
}

/// An environment of the user's own, with the options that every environment takes.
#[cfg(feature = "cli")]
pub(crate) fn with_wrappers(factory: &EnvironmentFactory, options: &[String]) -> Result<EnvironmentFactory> {
    wrapped(factory, settings::parse_assignments(options)?)
}

fn wrapped(factory: &EnvironmentFactory, options: toml::Table) -> Result<EnvironmentFactory> {
    let name = factory.name();
    if let Some(key) = options.keys().next().filter(|_| factory.task.game.is_some()) {
        return Err(Error::invalid(format!("{name} is a game for several players, and takes no option `{key}`")));
    }
    let plain = WrapperOptions::with_limit(0);
    let wrappers = settings::overridden(&plain, options, name)?;
    if wrappers == plain {
        return Ok(factory.clone());
    }
    let applied = wrappers.clone();
    factory.clone().wrap(move |env| applied.apply(env))?.with_wrapper_options(&wrappers)
}

#[derive(Serialize, Deserialize)]
struct AtariOptions {
    #[serde(flatten)]
    protocol: AtariProtocol,
    #[serde(flatten)]
    wrappers: WrapperOptions,
}

/// As [`named_with`], for Atari games alone.
#[cfg(feature = "cli")]
pub(crate) fn atari_game(name: &str, options: &[String]) -> Result<EnvironmentFactory> {
    atari_factory(name, settings::parse_assignments(options)?).map(EnvironmentFactory::by_name)
}

fn atari_factory(name: &str, options: toml::Table) -> Result<EnvironmentFactory> {
    let id = atari::Id::named(name)?;
    let defaults = AtariOptions { protocol: id.protocol(), wrappers: WrapperOptions::with_limit(0) };
    let AtariOptions { protocol, wrappers } = settings::overridden(&defaults, options, &id.to_string())?;
    let recorded = settings::to_table(&protocol)?;
    protocol.validate()?;
    let (make, applied) = (move || atari::make(id, protocol), wrappers.clone());
    let mut factory = EnvironmentFactory::new(id.to_string(), move || applied.apply(make()?))?;
    let (fewest_frames, most_frames) = protocol.frame_skip.range();
    factory.frames_per_step = fewest_frames.midpoint(most_frames).into();
    if wrappers == defaults.wrappers {
        let queue = move |count, threads| Ok(Box::new(Queue::start(count, threads, make)?) as _);
        factory.batch =
            Some(BatchFactory { make: Arc::new(queue), takes: BatchWrappers::None, kind: BatchKind::Separate });
    }
    factory.with_options(recorded).with_wrapper_options(&wrappers)
}

fn unknown(name: &str) -> Error {
    let subject = format!("unknown environment `{name}`");
    let (family, version) = family_and_version(name);
    // The newest version of a task comes first.
    match (names().find(|id| family_and_version(id).0 == family), version) {
        (Some(today), Some(version)) if Some(version) < family_and_version(today).1 => {
            Error::invalid(format!("`{name}` is retired; use `{today}`"))
        }
        (Some(today), _) => Error::new(ErrorKind::UnknownEnvironment, format!("{subject}; did you mean `{today}`?")),
        (None, _) => {
            let known = names().chain(game_names()).map(str::to_owned).chain(atari::Id::all().map(|id| id.to_string()));
            let hint =
                if version.is_some() { format!(" (Python's would be `gymnasium:{name}`)") } else { String::new() };
            let list = by_interface(
                "`autodidact list environments` names those that are built in",
                "`environments::names` has those that are built in",
                "the command `autodidact list environments` names those that are built in",
            );
            Error::unknown_or(subject + &hint, name, known, list).with_kind(ErrorKind::UnknownEnvironment)
        }
    }
}

/// `Pendulum-v1` is version 1 of `pendulum`.
fn family_and_version(id: &str) -> (String, Option<u32>) {
    let id = id.to_lowercase();
    match id.rsplit_once("-v").and_then(|(family, version)| Some((family, version.parse().ok()?))) {
        Some((family, version)) => (family.to_owned(), Some(version)),
        None => (id, None),
    }
}
