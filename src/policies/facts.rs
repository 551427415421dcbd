//! What the user has stated about a task, once it has been held against the task's spaces.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::environments::{Info, Space, is_present};
use crate::error::ensure_kind;
use crate::{Error, Result};

/// A number of `info` whose mean a step must not pass `most`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limit {
    /// The number's name in `info`.
    pub name: String,
    /// The highest mean that is allowed.
    pub most: f64,
}

impl Limit {
    /// Its name in the logs, after a prefix.
    pub(crate) fn label(&self, prefix: &str) -> String {
        crate::logging::label(prefix, &self.name)
    }

    /// The number in a step's `info`. It is an error if that lacks it.
    pub fn cost(&self, info: &Info) -> Result<f64> {
        let name = &self.name;
        let Some(cost) = info.step_mean(name) else {
            let cause =
                format!("`limits` needs `{name}` in the `info` of every step, even where it is 0, and one lacks it");
            let known = Vec::from_iter(info.iter().map(|(known, _)| known));
            return Err(if known.is_empty() { Error::invalid(cause) } else { Error::unknown(cause, name, known) });
        };
        ensure_kind!(NonFinite, (cost as f32).is_finite(), "`{name}` in `info` has a limit, and is {cost}");
        Ok(cost)
    }
}

/// Every name is that of a part of the observation, as a dictionary has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Facts {
    /// Each box whose rows are the members of a set, with the values of a row.
    pub padded_sets: Vec<(String, usize)>,
    /// They are in the order of the action's choices.
    pub picks: Vec<Pick>,
    /// The options of each of the task's choices, if any of them is a pick.
    pub choice_sizes: Vec<usize>,
    pub privileged: Vec<String>,
    pub limits: Vec<Limit>,
}

/// A choice whose first options are the members of a set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pick {
    pub set: String,
    pub choice: usize,
    pub members: usize,
}

impl Facts {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses a file whose picks do not go with the agent's observations and the task's actions.
    pub fn check(&self, observations: &Space, actions: &Space) -> Result<()> {
        for Pick { set, choice, members } in &self.picks {
            let most = observations.part_named(set)?.1.space().set_sizes().map(|[most, _]| most);
            let fits = most.zip(self.choice_sizes.get(*choice)).is_some_and(|(most, &size)| *members == most.min(size));
            ensure_kind!(Format, fits && actions.choice_sizes().eq(self.choice_sizes.clone()), "its picks are damaged");
        }
        ensure_kind!(Format, self.picks.is_empty() == self.choice_sizes.is_empty(), "its picks are damaged");
        Ok(())
    }

    pub fn is_privileged(&self, part: &str) -> bool {
        self.privileged.iter().any(|name| name == part)
    }

    /// The values of each member, if this part is a padded set.
    pub fn padded_size(&self, part: &str) -> Option<usize> {
        self.padded_sets.iter().find(|(name, _)| name == part).map(|&(_, size)| size)
    }

    /// Where the members that a pick chooses among lie in an action mask.
    pub fn flags_of(&self, pick: &Pick) -> Range<usize> {
        let start = self.choice_sizes.iter().take(pick.choice).sum();
        start..start + pick.members
    }

    /// Clears the flags of absent members in an action mask. `observation` has the bytes of one of the dictionary `parts`. Unless
    /// the episode has ended, it is an error if that leaves a pick no option.
    pub fn mask_absent(&self, parts: &Space, observation: &[u8], legal: &mut [bool], has_ended: bool) -> Result<()> {
        for pick in &self.picks {
            let (part, padded_size) = (parts.part_named(&pick.set)?.1, self.padded_size(&pick.set));
            let width = padded_size.unwrap_or_else(|| part.space().shape()[1]);
            let is_there = if padded_size.is_some() { is_padded_member } else { is_present };
            let present = observation[part.place()].chunks_exact(width * size_of::<f32>()).map(is_there);
            let options = &mut legal[self.flags_of(pick).start..][..self.choice_sizes[pick.choice]];
            options.iter_mut().zip(present.clone()).for_each(|(flag, is_there)| *flag &= is_there);
            if !has_ended && !options.contains(&true) {
                let state = if present.clone().any(|is_there| is_there) { "has no legal member" } else { "is empty" };
                return Err(Error::invalid(format!(
                    "the action picks from `{}`, which {state}; to let it do nothing, give the action more options than \
                     the set's limit, which is {}; for a Python task's `Sequence`, the option `max_members` states that",
                    pick.set,
                    present.count()
                )));
            }
        }
        Ok(())
    }
}

/// Whether the bytes of a padded box's row are a member, and not all zeros.
#[inline]
pub(super) fn is_padded_member(row: &[u8]) -> bool {
    row.as_chunks().0.iter().any(|&value| f32::from_ne_bytes(value) != 0.0)
}
