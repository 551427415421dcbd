use std::path::Path;
use std::sync::Arc;

use crate::program::{Input, InputKind, Program};
use crate::{Error, interpreter};

/// A trained actor with its preprocessing. It takes observations as its task gives them, and gives the best action.
///
/// Acting allocates nothing. A clone shares the weights and has an episode of its own, so give one to each thread or creature.
#[derive(Clone, Debug)]
pub struct Policy {
    program: Arc<Program>,
    memory: Vec<f32>,
    action: Action,
}

/// What a policy has chosen, in the order of the parts of its task's action.
#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    choices: Vec<i64>,
    axes: Vec<f32>,
}

impl Action {
    /// The value of each discrete choice, counted from its space's start. A discrete action has one.
    pub fn choices(&self) -> &[i64] {
        &self.choices
    }

    /// The continuous values.
    pub fn axes(&self) -> &[f32] {
        &self.axes
    }
}

/// An observation, or one part of it, as flat values.
#[derive(Clone, Copy, Debug)]
pub enum Values<'a> {
    /// Any numbers but bytes. A discrete value is its one number.
    Floats(&'a [f32]),
    /// Bytes, as most images are.
    Bytes(&'a [u8]),
}

macro_rules! values_from {
    ($($variant:ident: $element:ty),*) => {$(
        impl<'a> From<&'a [$element]> for Values<'a> {
            fn from(values: &'a [$element]) -> Self {
                Self::$variant(values)
            }
        }

        impl<'a, const N: usize> From<&'a [$element; N]> for Values<'a> {
            fn from(values: &'a [$element; N]) -> Self {
                Self::$variant(values)
            }
        }

        impl<'a> From<&'a Vec<$element>> for Values<'a> {
            fn from(values: &'a Vec<$element>) -> Self {
                Self::$variant(values)
            }
        }
    )*};
}
values_from!(Floats: f32, Bytes: u8);

impl Values<'_> {
    fn len(self) -> usize {
        match self {
            Self::Floats(floats) => floats.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    /// Splits off the first so many.
    fn take(&mut self, count: usize) -> Self {
        match self {
            Self::Floats(floats) => Self::Floats(floats.split_off(..count).unwrap_or_default()),
            Self::Bytes(bytes) => Self::Bytes(bytes.split_off(..count).unwrap_or_default()),
        }
    }
}

impl Input {
    fn part(&self) -> Option<&str> {
        let is_mask = matches!(self.kind, InputKind::Mask { .. });
        (!is_mask).then(|| self.name.strip_prefix("observation.").unwrap_or(&self.name))
    }
}

impl Policy {
    /// Reads a file from `autodidact export RUN --out policy.bin`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::from_bytes(&std::fs::read(path).map_err(|cause| Error::Io { path: path.into(), cause })?)
    }

    /// Reads the bytes of such a file, as `include_bytes!` or a download gives them.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let program = Program::from_bytes(bytes)?;
        let action = Action { choices: vec![0; program.choices.len()], axes: vec![0.0; program.axes.len()] };
        Ok(Self { memory: vec![0.0; program.memory_size], program: program.into(), action })
    }

    /// Makes the next observation the first of an episode, which clears the frame stack and any hidden state.
    pub fn reset(&mut self) {
        self.memory[..self.program.state_size].fill(0.0);
    }

    /// The name and the number of values of each part that it takes. An observation without parts is the one part `observation`.
    pub fn parts(&self) -> impl Iterator<Item = (&str, usize)> {
        self.program.inputs.iter().filter_map(|input| Some((input.part()?, input.size)))
    }

    /// The action for the episode's next observation, with any parts one after another. After an error the episode goes on as if that had not been given.
    pub fn act<'a>(&mut self, observation: impl Into<Values<'a>>) -> Result<&Action, Error> {
        self.act_on_whole(observation.into(), None)
    }

    /// As [`act`](Self::act), where `legal` says for each discrete action, or each option of each choice, whether it may be taken.
    pub fn act_among<'a>(&mut self, observation: impl Into<Values<'a>>, legal: &[bool]) -> Result<&Action, Error> {
        self.act_on_whole(observation.into(), Some(legal))
    }

    /// As [`act`](Self::act) or [`act_among`](Self::act_among), for an observation whose [parts](Self::parts) are given by name.
    pub fn act_on_parts(&mut self, parts: &[(&str, Values)], legal: Option<&[bool]>) -> Result<&Action, Error> {
        let is_given = |(name, _): (&str, usize)| parts.iter().any(|(given, _)| *given == name);
        if parts.len() != self.parts().count() || !self.parts().all(is_given) {
            let given = Vec::from_iter(parts.iter().map(|(name, _)| name));
            return Err(Error::Input(format!(
                "the policy takes the parts {:?}, and was given {given:?}",
                self.names()
            )));
        }
        self.run(|part, _| parts.iter().find(|(name, _)| *name == part).map_or(Values::Floats(&[]), |own| own.1), legal)
    }

    fn names(&self) -> Vec<&str> {
        self.parts().map(|(name, _)| name).collect()
    }

    fn act_on_whole(&mut self, observation: Values, legal: Option<&[bool]>) -> Result<&Action, Error> {
        let (given, needed) = (observation.len(), self.parts().map(|(_, size)| size).sum::<usize>());
        if self.parts().count() == 1 {
            return self.run(|_, _| observation, legal);
        }
        if given != needed {
            return Err(Error::Input(format!(
                "the observation has {given} values, and its parts {:?} have {needed}",
                self.names()
            )));
        }
        let mut rest = observation;
        self.run(|_, size| rest.take(size), legal)
    }

    fn run<'a>(
        &mut self,
        mut values_of: impl FnMut(&str, usize) -> Values<'a>,
        mut legal: Option<&[bool]>,
    ) -> Result<&Action, Error> {
        for input @ &Input { kind, size, offset, .. } in &self.program.inputs {
            let place = &mut self.memory[offset..][..size];
            let Some(part) = input.part() else {
                write_mask(legal.take(), kind, place)?;
                continue;
            };
            match (values_of(part, size), kind) {
                (Values::Floats(floats), InputKind::Floats) if floats.len() == size => place.copy_from_slice(floats),
                (Values::Bytes(bytes), InputKind::Bytes) if bytes.len() == size => {
                    place.iter_mut().zip(bytes).for_each(|(value, &byte)| *value = byte.into());
                }
                (given, _) => {
                    let needed = if kind == InputKind::Bytes { "bytes" } else { "floats" };
                    let given = match given {
                        Values::Floats(floats) => format!("{} floats", floats.len()),
                        Values::Bytes(bytes) => format!("{} bytes", bytes.len()),
                    };
                    return Err(Error::Input(format!("`{part}` is {given}, and the policy takes {size} {needed}")));
                }
            }
        }
        if legal.is_some() {
            return Err(Error::Input("continuous actions have no mask".to_owned()));
        }
        interpreter::run(&self.program, &mut self.memory)?;
        for (choice, &(place, start)) in self.action.choices.iter_mut().zip(&self.program.choices) {
            *choice = start.saturating_add(self.memory[place] as i64);
        }
        self.action.axes.iter_mut().zip(&self.program.axes).for_each(|(axis, &place)| *axis = self.memory[place]);
        Ok(&self.action)
    }
}

fn write_mask(legal: Option<&[bool]>, kind: InputKind, flags: &mut [f32]) -> Result<(), Error> {
    match legal {
        Some(legal) if legal.len() == flags.len() => {
            flags.iter_mut().zip(legal).for_each(|(flag, &is_legal)| *flag = is_legal.into());
        }
        Some(legal) => {
            return Err(Error::Input(format!(
                "the mask has {} flags, and the policy takes {}",
                legal.len(),
                flags.len()
            )));
        }
        None if kind == (InputKind::Mask { is_needed: true }) => {
            return Err(Error::Input(
                "this policy was trained with action masks; give one to `act_among` or `act_on_parts`".to_owned(),
            ));
        }
        None => flags.fill(1.0),
    }
    Ok(())
}
