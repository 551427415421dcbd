//! The settings that state facts about a task, and their check against its spaces.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use toml::Value;

use crate::environments::{Part, Space, Task, WHOLE_OBSERVATION};
use crate::error::ensure;
use crate::policies::{Facts, Limit, Pick};
use crate::settings::split_list;
use crate::{Error, Result};

/// The keys of [`FactSettings`].
pub(super) const FACTS: [&str; 4] = ["sets", "picks", "privileged", "limits"];
/// Each limit has a critic of its own.
const MOST_LIMITS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FactSettings {
    /// The boxes whose rows are members, and whose rows of zeros are absent.
    #[serde(deserialize_with = "names")]
    sets: Vec<String>,
    /// The sets that the action picks from, each as `SET` or as `CHOICE:SET`. The choices of a `MultiDiscrete` are named by their
    /// places, from 0. A box that is picked from needs no entry in `sets`.
    #[serde(deserialize_with = "names")]
    picks: Vec<String>,
    /// The parts that only critics read. With any, the actor shares no layers with the critic, whatever `shared_layers` says.
    #[serde(deserialize_with = "names")]
    pub privileged: Vec<String>,
    pub limits: BTreeMap<String, f64>,
}

/// Reads a list of names, or text that has them between commas, or a table as `key:value`. The name of a tuple's part is a number.
fn names<'de, D: Deserializer<'de>>(given: D) -> Result<Vec<String>, D::Error> {
    let name = |value: &Value| match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Integer(number) => Ok(number.to_string()),
        other => Err(serde::de::Error::custom(format!("{other} is not the name of a part"))),
    };
    match Value::deserialize(given)? {
        Value::Array(items) => items.iter().map(name).collect(),
        Value::Table(table) => table.iter().map(|(key, value)| Ok(format!("{key}:{}", name(value)?))).collect(),
        Value::String(text) => {
            // A shell strips the quotes from a table, which is then no longer TOML.
            let items = split_list(text.trim_matches(['[', ']', '{', '}'])).into_iter();
            Ok(items.map(|item| Vec::from_iter(item.split('=').map(str::trim)).join(":")).collect())
        }
        other => Ok(vec![name(&other)?]),
    }
}

/// The parts that a name stands for: the one of that name, in any letter case if none has its own, or those nested in it.
fn parts_named<'a>(space: &'a Space, name: &str) -> Vec<(usize, &'a Part)> {
    let find = |spell: fn(&str) -> String| {
        let is_named = |part: &Part| format!("{}.", spell(part.name())).starts_with(&format!("{}.", spell(name)));
        Vec::from_iter(space.parts().iter().enumerate().filter(|(_, part)| is_named(part)))
    };
    Some(find(str::to_owned)).filter(|found| !found.is_empty()).unwrap_or_else(|| find(str::to_lowercase))
}

impl FactSettings {
    pub fn names_sets(&self) -> bool {
        !self.sets.is_empty() || !self.picks.is_empty()
    }

    /// The facts of a task, or of one player's. In a game, a fact about a part that only other players have is theirs.
    pub fn of(&self, task: &Task) -> Result<Facts> {
        let space = task.observation_space.as_dictionary();
        let find = |key: &str, name: &str| {
            let (found, mut seats) = (parts_named(&space, name), task.game.iter().flat_map(|game| &game.players));
            if !found.is_empty() || seats.any(|seat| !parts_named(&seat.task.observation_space, name).is_empty()) {
                return Ok(found);
            }
            let cause = format!("`{key}` names `{name}`, and the observation has no such part");
            Err(match task.observation_space.parts() {
                [] => {
                    Error::invalid(format!("{cause}; it has no parts, and the whole is called `{WHOLE_OBSERVATION}`"))
                }
                parts => Error::unknown(cause, name, parts.iter().map(Part::name)),
            })
        };
        let mut facts = Facts { limits: self.checked_limits(task)?, ..Facts::default() };
        for name in &self.privileged {
            facts.privileged.extend(find("privileged", name)?.iter().map(|(_, part)| part.name().to_owned()));
        }
        let is_blind = space.parts().iter().all(|part| facts.is_privileged(part.name()));
        ensure!(
            !is_blind,
            "`privileged` names every part of the observation, which leaves the policy nothing to act on"
        );
        let picks = self.picks.iter().map(|text| text.split_once(':').unwrap_or(("", text)));
        // A box that is picked from is a set, whether or not `sets` says so.
        let sets = self.sets.iter().map(|name| ("sets", &name[..])).chain(picks.clone().map(|(_, set)| ("picks", set)));
        for (key, name) in sets {
            for (index, part) in find(key, name)?.into_iter().filter(|(_, part)| !part.space().has_sets()) {
                let (name, shape) = (part.name(), task.original_shape(index)?);
                ensure!(
                    shape.len() == 2 && part.space().is_continuous(),
                    "`{key}` names `{name}`, which is {}; a set is a box of floats with a row for each member",
                    part.space()
                );
                facts.padded_sets.push((name.to_owned(), shape[1]));
            }
        }
        for (choice, set) in picks {
            for (_, part) in find("picks", set)? {
                facts.picks.push(pick(&facts, part, choice, &task.action_space)?);
                facts.choice_sizes = task.action_space.choice_sizes().collect();
            }
        }
        facts.picks.sort_by_key(|pick| pick.choice);
        Ok(facts)
    }

    fn checked_limits(&self, task: &Task) -> Result<Vec<Limit>> {
        let count = self.limits.len();
        ensure!(count <= MOST_LIMITS, "`limits` has {count} entries, and {MOST_LIMITS} is the most");
        ensure!(count == 0 || task.game.is_none(), "a game for several players cannot have `limits`");
        let limit = |(name, &most): (&String, &f64)| {
            ensure!((most as f32).is_finite(), "the limit on `{name}` is {most}; it must be a finite number");
            Ok(Limit { name: name.clone(), most })
        };
        self.limits.iter().map(limit).collect()
    }
}

/// Without the `name` of a choice, it is the only one, or the only one that has an option for each possible member.
fn pick(facts: &Facts, part: &Part, name: &str, actions: &Space) -> Result<Pick> {
    let set = part.name();
    ensure!(!facts.is_privileged(set), "the action cannot pick from `{set}`, which is privileged");
    let most = part
        .space()
        .set_sizes()
        .map_or_else(|| part.space().size() / facts.padded_size(set).unwrap_or(1), |sizes| sizes[0]);
    let all = actions.as_dictionary();
    let choices = all.parts().iter().filter_map(|part| Some((part.name(), part.space().choices()?)));
    let mut found = Vec::from_iter(choices.clone().enumerate());
    ensure!(!found.is_empty(), "`picks` needs a discrete action to pick from `{set}`, and the actions are {actions}");
    if !name.is_empty() {
        found.retain(|(_, (own, _))| own.eq_ignore_ascii_case(name.trim()));
        if found.is_empty() {
            let cause = format!("`picks` names the choice `{name}`, which the action lacks");
            return Err(Error::unknown(cause, name, choices.map(|(own, _)| own)));
        }
    } else if found.len() > 1 {
        found.retain(|&(_, (_, options))| options == most);
    }
    let [(choice, (own, options))] = found[..] else {
        return Err(Error::invalid(format!(
            "the action has several choices, so say which picks from `{set}`, as in picks=CHOICE:{set}; their names are {}",
            Vec::from_iter(choices.map(|(own, _)| own)).join(", ")
        )));
    };
    ensure!(facts.picks.iter().all(|pick| pick.choice != choice), "the choice `{own}` cannot pick from two sets");
    Ok(Pick { set: set.to_owned(), choice, members: most.min(options) })
}
