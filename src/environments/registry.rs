//! Environments by the names that people type.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::atari::{self, AtariProtocol};
use super::batch::Queue;
use super::bit_flipping::BitFlipping;
use super::catch::Catch;
use super::classic_control::{Acrobot, CartPole, ContinuousMountainCar, MountainCar, Pendulum};
use super::games::connect_four::{self, ConnectFour};
use super::lunar_lander::LunarLander;
use super::probes::Challenge;
use super::wrappers::{MapObservations, WrapperOptions};
use super::{Environment, EnvironmentFactory, Space, gymnasium};
use crate::host::by_interface;
use crate::{Error, ErrorKind, Result, settings};

struct BuiltInTask {
    id: &'static str,
    max_episode_steps: u64,
    make: fn() -> Box<dyn Environment>,
}

const TASKS: &[BuiltInTask] = &[
    BuiltInTask { id: "CartPole-v1", max_episode_steps: 500, make: || Box::<CartPole>::default() },
    BuiltInTask { id: "CartPole-v0", max_episode_steps: 200, make: || Box::<CartPole>::default() },
    BuiltInTask { id: "MountainCar-v0", max_episode_steps: 200, make: || Box::<MountainCar>::default() },
    BuiltInTask {
        id: "MountainCarContinuous-v0",
        max_episode_steps: 999,
        make: || Box::<ContinuousMountainCar>::default(),
    },
    BuiltInTask { id: "Pendulum-v1", max_episode_steps: 200, make: || Box::<Pendulum>::default() },
    BuiltInTask { id: "Acrobot-v1", max_episode_steps: 500, make: || Box::<Acrobot>::default() },
    BuiltInTask { id: "LunarLander-v3", max_episode_steps: 1000, make: || Box::new(LunarLander::discrete()) },
    BuiltInTask {
        id: "LunarLanderContinuous-v3",
        max_episode_steps: 1000,
        make: || Box::new(LunarLander::continuous()),
    },
    BuiltInTask { id: "CartPoleNoVel-v1", max_episode_steps: 500, make: cartpole_without_velocities },
    BuiltInTask { id: "BitFlipping", max_episode_steps: 15, make: || Box::new(BitFlipping::new(15, -1.0)) },
    BuiltInTask { id: "Catch", max_episode_steps: 0, make: || Box::<Catch>::default() },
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
    TASKS.iter().map(|task| task.id)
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
pub fn named_with<S: AsRef<str>>(name: &str, options: impl IntoIterator<Item = S>) -> Result<EnvironmentFactory> {
    make_factory(name, settings::parse_assignments(options)?).map(EnvironmentFactory::by_name)
}

fn make_factory(name: &str, options: toml::Table) -> Result<EnvironmentFactory> {
    if let Some((library, id)) = name.split_once(':')
        && let Some(library) = ["gymnasium", "pettingzoo"].into_iter().find(|known| known.eq_ignore_ascii_case(library))
    {
        return gymnasium::factory(library, id, options);
    }
    if name.eq_ignore_ascii_case(connect_four::NAME) {
        return wrapped(
            &EnvironmentFactory::game(connect_four::NAME, || Ok(ConnectFour::default()))?.threaded(false),
            options,
        );
    }
    if let Some(task) = TASKS.iter().find(|task| task.id.eq_ignore_ascii_case(name)) {
        let wrappers = settings::overridden(&WrapperOptions::with_limit(task.max_episode_steps), options, task.id)?;
        let (recorded, repeat) = (wrappers.recorded()?, wrappers.action_repeat);
        let factory = EnvironmentFactory::new(task.id, move || wrappers.apply((task.make)()))?;
        return Ok(factory.with_options(recorded).with_frames_per_step(repeat));
    }
    if let Some(challenge) =
        Challenge::ALL.iter().find(|challenge| name.eq_ignore_ascii_case(&format!("probe/{challenge:?}")))
    {
        return wrapped(&challenge.environment()?, options);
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
    if let Some(key) = options.keys().next().filter(|_| factory.task().game.is_some()) {
        return Err(Error::invalid(format!(
            "{} is a game for several players, and takes no option `{key}`",
            factory.name()
        )));
    }
    let plain = WrapperOptions::with_limit(0);
    let wrappers = settings::overridden(&plain, options, factory.name())?;
    if wrappers == plain {
        return Ok(factory.clone());
    }
    let (recorded, repeat) = (wrappers.recorded()?, wrappers.action_repeat);
    let wrapped = factory.clone().wrap(move |env| wrappers.apply(env))?.with_options(recorded);
    Ok(wrapped.with_frames_per_step(factory.frames_per_step() * repeat))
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
    let id: atari::Id = name.parse()?;
    let defaults = AtariOptions { protocol: id.protocol(), wrappers: WrapperOptions::with_limit(0) };
    let AtariOptions { protocol, wrappers } = settings::overridden(&defaults, options, &id.to_string())?;
    let recorded = settings::to_table(&protocol)?.into_iter().chain(wrappers.recorded()?).collect();
    protocol.validate()?;
    let (frames, is_bare) = (protocol.frame_skip.mean() * wrappers.action_repeat, wrappers == defaults.wrappers);
    let bare = Arc::new(move || atari::make(id, &protocol));
    let make = bare.clone();
    let mut factory = EnvironmentFactory::new(id.to_string(), move || wrappers.apply(make()?))?;
    if is_bare {
        factory = factory
            .with_batch(Arc::new(move |count, threads| Ok(Box::new(Queue::start(count, threads, &*bare)?))), false);
    }
    Ok(factory.with_options(recorded).with_frames_per_step(frames))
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
