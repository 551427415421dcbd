//! How a Python task's own values become those that its agent learned on, and how the agent's actions become the task's.
//!
//! An agent sees a choice one-hot and an image with its channels first, and counts options from 0. In training the bridge
//! converts. An export has no bridge, so its graph holds these conversions.

mod actions;
mod description;
mod observations;

pub(super) use actions::ActionConversion;
use description::Array;
pub(super) use description::{Kind, Options};
pub(super) use observations::{Encoding, ObservationConversion, ObservationPart};

use crate::Result;
use crate::environments::Task;

/// A task that was written in Rust has neither conversion, since its values are the agent's.
#[derive(Clone, Debug, Default)]
pub(crate) struct Conversions {
    pub observations: Option<ObservationConversion>,
    pub actions: Option<ActionConversion>,
}

impl Conversions {
    pub fn of(task: &Task) -> Result<Self> {
        let mut conversions = Self::default();
        if let Some(description) = &task.gymnasium_observations {
            let arrays = description::arrays(description)?;
            conversions.observations = Some(ObservationConversion::new(arrays, &task.observation_space)?);
        }
        if let Some(description) = &task.gymnasium_actions {
            conversions.actions = Some(ActionConversion::new(description::arrays(description)?, &task.action_space)?);
        }
        Ok(conversions)
    }
}

impl Task {
    /// The shape of a part of the observation, or of the whole, as the task gives it. The bridge sends a box of two axes flat.
    pub(crate) fn original_shape(&self, index: usize) -> Result<Vec<usize>> {
        let of_python = Conversions::of(self)?.observations.map(|own| own.parts[index].array.shape.clone());
        Ok(of_python.unwrap_or_else(|| self.observation_space.as_dictionary().parts()[index].space().shape().to_vec()))
    }
}

/// One array, or several in braces.
fn describe<'a>(arrays: impl Iterator<Item = &'a Array>) -> String {
    let arrays = Vec::from_iter(arrays);
    match arrays[..] {
        [whole] if whole.name.is_empty() => whole.to_string(),
        _ => format!("{{{}}}", Vec::from_iter(arrays.iter().map(|array| array.to_string())).join(", ")),
    }
}
