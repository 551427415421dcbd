//! Environments by the names that people type.

use toml::Table;

use super::atari::{self, AtariProtocol};
use super::classic_control::CartPole;
use super::wrappers::TimeLimit;
use super::{Environment, EnvironmentFactory};
use crate::{Error, Result, settings};

struct Task {
    id: &'static str,
    max_episode_steps: u64,
    make: fn() -> Box<dyn Environment>,
}

const TASKS: &[Task] = &[Task { id: "CartPole-v1", max_episode_steps: 500, make: || Box::<CartPole>::default() }];

/// The built-in environments, Atari's games aside.
pub fn names() -> impl Iterator<Item = &'static str> {
    TASKS.iter().map(|task| task.id)
}

/// A built-in environment, such as `CartPole-v1` or `Breakout`. Letter case does not matter.
pub fn named(name: &str) -> Result<EnvironmentFactory> {
    named_with_table(name, Table::new())
}

/// A built-in environment with options, each written `key=value`, such as `sticky=0.25`.
pub fn named_with<S: AsRef<str>>(name: &str, options: impl IntoIterator<Item = S>) -> Result<EnvironmentFactory> {
    let options = options.into_iter().map(|text| settings::parse_assignment(text.as_ref()));
    named_with_table(name, options.collect::<Result<_>>()?)
}

pub(crate) fn named_with_table(name: &str, options: Table) -> Result<EnvironmentFactory> {
    if let Some(task) = TASKS.iter().find(|task| task.id.eq_ignore_ascii_case(name)) {
        settings::overridden(&Table::new(), options, task.id)?;
        return EnvironmentFactory::new(task.id, || Ok(TimeLimit::new((task.make)(), task.max_episode_steps)));
    }
    if atari::Id::parse(name).is_some() {
        return atari_with(name, options);
    }
    let known = TASKS.iter().map(|task| task.id.to_owned()).chain(atari::Id::all().map(|id| id.to_string()));
    Err(Error::unknown(format!("unknown environment `{name}`"), name, known))
}

pub(crate) fn atari_with(name: &str, options: Table) -> Result<EnvironmentFactory> {
    let id: atari::Id = name.parse()?;
    let protocol: AtariProtocol = settings::overridden(&id.protocol(), options, &id.to_string())?;
    protocol.validate()?;
    let (options, frames_per_step) = (settings::to_table(&protocol)?, protocol.frame_skip.mean());
    let factory = EnvironmentFactory::new(id.to_string(), move || atari::make(id, &protocol))?;
    Ok(factory.with_options(options).with_frames_per_step(frames_per_step))
}
