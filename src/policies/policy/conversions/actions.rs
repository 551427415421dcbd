//! From the agent's action to the task's.

use std::ops::Range;

use super::description::{Array, Kind, Options};
use crate::Result;
use crate::environments::{Action, Signed, Space};
use crate::error::ensure_kind;
use crate::onnx::DataType;

#[derive(Clone, Debug, derive_more::Display)]
#[display("{}", super::describe(parts.iter().map(|(array, _)| array)))]
pub(crate) struct ActionConversion {
    /// Each array, with the agent's continuous axes that it holds if it is a `Box`, and otherwise the agent's choices.
    pub parts: Vec<(Array, Range<usize>)>,
    /// What is added to each choice.
    pub starts: Vec<i64>,
    /// For each continuous axis, whether it is rounded to a whole number. A half goes to the even one, as in NumPy.
    pub is_rounded: Vec<bool>,
    /// Whether any choice is counted from other than 0.
    pub shifts_choices: bool,
    pub changes_nothing: bool,
}

impl ActionConversion {
    pub(super) fn new(arrays: Vec<Array>, space: &Space) -> Result<Self> {
        let misfit = format!("its Gymnasium actions do not fit {space}");
        let (mut parts, mut options, mut is_rounded) = (Vec::new(), Vec::new(), Vec::new());
        for array in arrays {
            let (size, choices, axes) = (array.size(), options.len(), is_rounded.len());
            ensure_kind!(Format, size <= space.size(), "{misfit}");
            match &array.kind {
                Kind::Box => is_rounded.resize(axes + size, array.data_type != DataType::Float32),
                Kind::MultiBinary => options.resize(choices + size, Options { start: 0, count: 2 }),
                Kind::Choices(own) => options.extend(own),
            }
            let columns = if matches!(array.kind, Kind::Box) { axes..is_rounded.len() } else { choices..options.len() };
            parts.push((array, columns));
        }
        let has_choices = options.iter().map(|own| own.count).eq(space.choice_sizes());
        ensure_kind!(Format, has_choices && is_rounded.len() == space.axes(), "{misfit}");
        let starts = Vec::from_iter(options.iter().map(|own| own.start));
        let shifts_choices = starts.iter().any(|&start| start != 0);
        let changes_nothing = !shifts_choices && !is_rounded.contains(&true);
        Ok(Self { parts, starts, is_rounded, shifts_choices, changes_nothing })
    }

    /// A buffer for [`write`](Self::write) to fill, for actions of the kind of `action`.
    pub fn room_for(&self, action: &Action) -> Action {
        // On `wasm32` a `usize` has 32 bits, and the kind should not depend on the machine.
        if self.starts.iter().all(|start| (0..=i64::from(i32::MAX)).contains(start)) {
            return action.clone();
        }
        Action::Signed(Box::new(Signed { integers: self.starts.clone(), axes: action.axes().into() }))
    }

    pub fn write(&self, action: &Action, out: &mut Action) {
        let integers = action.integers().zip(&self.starts).map(|(choice, start)| start.saturating_add(choice));
        if let Action::Signed(signed) = out {
            signed.integers.iter_mut().zip(integers).for_each(|(place, integer)| *place = integer);
        } else {
            out.numbers_mut().0.iter_mut().zip(integers).for_each(|(place, integer)| *place = integer as usize);
        }
        for ((place, &value), &is_rounded) in out.numbers_mut().1.iter_mut().zip(action.axes()).zip(&self.is_rounded) {
            *place = if is_rounded { value.round_ties_even() } else { value };
        }
    }
}
