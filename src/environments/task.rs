use serde::{Deserialize, Serialize};
use toml::Value;

use super::wrappers::WrapperOptions;
use super::{Game, Space};
use crate::error::ensure;

/// What a file records of the environment that it came from.
#[derive(Clone, Debug, Serialize, Deserialize, derive_more::Display)]
#[display("{environment}, with observations of {observation_space} and actions of {action_space}")]
pub(crate) struct Task {
    pub environment: String,
    /// Every option, defaults included, that would make the environment again.
    pub environment_options: toml::Table,
    /// The values of the keyword arguments that a Python task has not been given, where they are known. No file has them.
    #[serde(skip)]
    pub default_options: toml::Table,
    pub observation_space: Space,
    pub action_space: Space,
    /// Whether it rewards goals, so that hindsight can.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_goals: bool,
    /// Whether it is a Python task that runs on ALE.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ale: bool,
    /// Gymnasium's own spaces, as `bridge/descriptions.py` writes them. With these, Python gives and takes values in its forms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gymnasium_observations: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gymnasium_actions: Option<String>,
    /// Present in a game for several players. The spaces above are then the first player's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub game: Option<Game>,
    /// The player whose spaces they are, if one has been named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub player: Option<usize>,
    /// For a player of a game, whether its observations say which player it is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shows_seat: bool,
}

impl Task {
    pub fn new(environment: String, observation_space: Space, action_space: Space) -> crate::Result<Self> {
        let valid = observation_space.validate_for_observations().and_then(|()| action_space.validate_for_actions());
        valid.map_err(|error| error.context(&environment))?;
        Ok(Self {
            environment,
            environment_options: toml::Table::new(),
            default_options: toml::Table::new(),
            observation_space,
            action_space,
            has_goals: false,
            is_ale: false,
            gymnasium_observations: None,
            gymnasium_actions: None,
            game: None,
            player: None,
            shows_seat: false,
        })
    }

    /// The task of a game, with the spaces of this player.
    pub fn of_player(&self, player: usize) -> Self {
        let own = self.game.as_ref().map_or(self, |game| &game.players[player].task);
        let (environment, environment_options) = (self.environment.clone(), self.environment_options.clone());
        Self { environment, environment_options, game: self.game.clone(), player: Some(player), ..own.clone() }
    }

    /// Whether a network made for one fits the other.
    pub fn is_shaped_like(&self, other: &Self) -> bool {
        self.observation_space.is_shaped_like(&other.observation_space)
            && self.action_space.acts_like(&other.action_space)
    }

    /// Refuses to use steps that were recorded on this task, which errors call `what`, for another. A time limit may differ, since it
    /// changes no step.
    pub fn ensure_steps_serve(&self, other: &Self, what: &str) -> crate::Result<()> {
        let [name, other_name] = [self, other].map(|task| task.bare_name());
        ensure!(name == other_name, "{what} is of {}, not of {}", self.environment, other.environment);
        ensure!(self.is_shaped_like(other), "{what} is of {self}, but this is {other}");
        match self.misreading_of(other).or_else(|| self.option_that_differs(other)) {
            Some(difference) => Err(crate::Error::invalid(format!("{what} is of another task: {difference}"))),
            None => Ok(()),
        }
    }

    /// Its name without the library, or the module, that a Gymnasium id is found in.
    fn bare_name(&self) -> &str {
        let id = self.environment.strip_prefix("gymnasium:");
        id.and_then(|id| id.rsplit(':').next()).unwrap_or(&self.environment)
    }

    /// An option by which the steps that were recorded on this task differ from those of `other`, as in "`g` is 1.62 there
    /// and 10.0 here".
    pub fn option_that_differs(&self, other: &Self) -> Option<String> {
        let (there, here) = (&self.environment_options, &other.environment_options);
        // With no options at all, a task is known by its name alone.
        if there.is_empty() || here.is_empty() {
            return None;
        }
        let mut defaults = WrapperOptions::with_limit(0).recorded().unwrap_or_default();
        defaults.extend(other.default_options.clone());
        let number = |value: &Value| value.as_float().or(value.as_integer().map(|whole| whole as f64));
        let keys = there.keys().chain(here.keys());
        keys.filter(|key| !key.starts_with("max_episode_") && !HARMLESS_OPTIONS.contains(&key.as_str())).find_map(
            |key| {
                let there = there.get(key).or(defaults.get(key))?;
                match here.get(key).or(defaults.get(key)) {
                    Some(here) if here == there || number(here).is_some() && number(here) == number(there) => None,
                    Some(here) => Some(format!("`{key}` is {there} there and {here} here")),
                    None => Some(format!("`{key}` is {there} there and not set here")),
                }
            },
        )
    }

    /// How to name this environment on a command line, as far as it differs from `other`, if it does.
    #[cfg(feature = "cli")]
    pub fn difference_from(&self, other: &Self) -> Option<String> {
        if self.environment != other.environment {
            return Some(self.environment.clone());
        }
        let differing =
            self.environment_options.iter().filter(|&(key, value)| other.environment_options.get(key) != Some(value));
        let options = Vec::from_iter(differing.map(|(key, value)| format!("{key}={value}")));
        if options.is_empty() {
            return self.option_that_differs(other).map(|option| format!("{}, where {option}", self.environment));
        }
        Some(format!("{} --env-options {}", self.environment, options.join(" ")))
    }
}

/// The options that change nothing of what happens in an episode.
pub(crate) const HARMLESS_OPTIONS: [&str; 6] =
    ["disable_env_checker", "process_per_env", "python_objects", "render_mode", "vector_kwargs", "vectorization_mode"];
