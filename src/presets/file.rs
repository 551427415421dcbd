use std::path::Path;

use strum::{IntoStaticStr, VariantArray};
use toml::{Table, Value};

use super::catalog;
use super::facts::FactSettings;
use crate::environments::Task;
use crate::error::ensure;
use crate::settings::{from_table, normal_key, parse_document, read_text};
use crate::{Error, Result};

const MAX_BYTES: u64 = 1 << 20;
const LONG_OBSERVATION: usize = 64;

/// Settings in TOML, to lay over a preset. Whatever the file leaves out keeps the preset's value. A file with every
/// setting of its release, as a run's `config.toml` has, gives those that were added later the values that it ran under.
///
/// ```toml
/// inherits = "classic_control/dqn"    # optional: a built-in preset whose values come first
/// steps = 1e5
/// learning_rate = 5e-4
///
/// [goals]                             # for tasks with goals
/// hindsight_goals = 8
///
/// [self_play]                         # for zero-sum games of two; `[games]` is for all others
/// opponent_pool_size = 8
///
/// [with_sets]                         # for any other task that has a set
/// member_layers = [64, 64]
///
/// [long_observations]                 # for any other task that shows a vector of 64 values or more
/// hidden_layers = [256, 256]
///
/// [environments.CartPole-v1]          # for this environment alone
/// hidden_layers = [64, 64]
///
/// [environments.Breakout.options]     # what `--env-options` would say
/// sticky = 0.25
/// ```
///
/// `[with_limits]` is for tasks with `limits`, and `[with_memory]` for runs with `recurrent`. A game takes only its own table, and so
/// does a task with goals. Any other task takes the first that fits of sets, limits, memory and long observations.
#[derive(Clone, Debug)]
pub struct PresetFile {
    /// What errors call the file.
    pub(super) source: String,
    /// Later sections win.
    pub(super) sections: Vec<Section>,
}

#[derive(Clone, Debug)]
pub(super) struct Section {
    pub scope: Scope,
    pub values: Table,
    options: Table,
}

/// The tasks that some settings are for.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Scope {
    All,
    Kind(TaskKind),
    Environment(String),
}

/// A kind of task that a preset file can have a table for.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum TaskKind {
    Goals,
    /// Zero-sum games of two.
    SelfPlay,
    /// Any other game.
    Games,
    /// Tasks whose observation has a set.
    WithSets,
    WithLimits,
    /// Tasks for which `recurrent` has been set.
    WithMemory,
    /// Any other task whose observation is a vector of at least `LONG_OBSERVATION` values.
    LongObservations,
}

impl TaskKind {
    /// The kinds that a task is of, under these settings. The first that a preset has a table for applies.
    pub fn of(task: &Task, settings: &Table) -> Vec<Self> {
        let of_game = task.game.as_ref().map(|game| if game.is_duel() { Self::SelfPlay } else { Self::Games });
        if let Some(only) = of_game.or(task.has_goals.then_some(Self::Goals)) {
            return vec![only];
        }
        let (space, facts) = (&task.observation_space, from_table::<FactSettings>(settings).unwrap_or_default());
        let has_sets = space.has_sets() || facts.names_sets();
        let kinds = [
            (Self::WithSets, has_sets),
            (Self::WithLimits, !facts.limits.is_empty()),
            (Self::WithMemory, settings.get("recurrent").and_then(Value::as_str).is_some_and(|kind| kind != "none")),
            (Self::LongObservations, !has_sets && !space.has_images() && space.size() >= LONG_OBSERVATION),
        ];
        kinds.into_iter().filter_map(|(kind, applies)| applies.then_some(kind)).collect()
    }
}

impl PresetFile {
    /// Reads a file of at most 1 MiB.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&path.display().to_string(), &read_text(path, MAX_BYTES)?)
    }

    /// Reads the text of a file. Errors call it `source`.
    pub fn parse(source: &str, text: &str) -> Result<Self> {
        Ok(Self { source: source.to_owned(), sections: sections(text).map_err(|error| error.context(source))? })
    }

    /// The options that the file gives for the environment of this name, each as `key=value`.
    pub fn environment_options(&self, name: &str) -> Vec<String> {
        let is_own = |section: &&Section| matches!(&section.scope, Scope::Environment(key) if same_name(key, name));
        let own = self.sections.iter().filter(is_own);
        own.flat_map(|section| &section.options).map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// The budget that the file gives every task, if any.
    pub(crate) fn steps(&self) -> Option<u64> {
        let mut general = self.sections.iter().rev().filter(|section| section.scope == Scope::All);
        general.find_map(|section| section.values.get("steps")?.as_integer()?.try_into().ok())
    }
}

pub(super) fn same_name(left: &str, right: &str) -> bool {
    let plain = |name: &str| name.to_lowercase().replace('_', "");
    plain(left) == plain(right)
}

fn sections(text: &str) -> Result<Vec<Section>> {
    let mut values = with_normal_keys(parse_document(text)?)?;
    let mut sections = match values.remove("inherits") {
        Some(Value::String(parent)) => sections(catalog::entry(&parent)?.text)?,
        Some(other) => {
            return Err(Error::invalid(format!("`inherits` is {other}; it must name a preset, such as \"atari/dqn\"")));
        }
        None => Vec::new(),
    };
    let environments = as_table("environments", values.remove("environments"))?;
    let mut of_kinds = Vec::new();
    for &kind in TaskKind::VARIANTS {
        let name: &str = kind.into();
        // A user's own hyperparameter may have such a name.
        if kind == TaskKind::Goals || values.get(name).is_some_and(Value::is_table) {
            let values = with_normal_keys(as_table(name, values.remove(name))?)?;
            of_kinds.push(Section { scope: Scope::Kind(kind), values, options: Table::new() });
        }
    }
    sections.push(Section { scope: Scope::All, values, options: Table::new() });
    sections.extend(of_kinds);
    for (name, overrides) in environments {
        let mut values = with_normal_keys(as_table(&format!("environments.{name}"), Some(overrides))?)?;
        let options = as_table("options", values.remove("options"))?;
        sections.push(Section { scope: Scope::Environment(name), values, options });
    }
    Ok(sections)
}

fn with_normal_keys(table: Table) -> Result<Table> {
    let mut normal = Table::new();
    for (key, value) in table {
        ensure!(normal.insert(normal_key(&key), value).is_none(), "`{key}` is set twice, in two spellings");
    }
    Ok(normal)
}

/// The table that `key` holds. A key that is absent holds an empty one.
fn as_table(key: &str, value: Option<Value>) -> Result<Table> {
    match value {
        None => Ok(Table::new()),
        Some(Value::Table(table)) => Ok(table),
        Some(other) => Err(Error::invalid(format!("`{key}` must be a table, not {}", other.type_str()))),
    }
}
