use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Element, Scope, Snapshot};
use crate::{Error, Result};

/// State that can be saved and loaded again.
pub trait Checkpoint {
    /// Hands every piece of state to `archive`, which reads it when saving and overwrites it when loading.
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()>;
}

impl<T: Checkpoint> Checkpoint for [T] {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        self.iter_mut().enumerate().try_for_each(|(index, item)| archive.child(index, item))
    }
}

impl<T: Checkpoint> Checkpoint for Option<T> {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        self.as_mut().map_or(Ok(()), |item| item.checkpoint(archive))
    }
}

/// What a [`Checkpoint`] hands its state to.
///
/// A model keeps only what is handed to [`learned`](Self::learned). A checkpoint keeps everything.
#[derive(Debug)]
pub struct Archive {
    snapshot: Snapshot,
    loading: bool,
    prefix: String,
}

impl Archive {
    pub(super) fn saving(snapshot: Snapshot) -> Self {
        Self { snapshot, loading: false, prefix: String::new() }
    }

    pub(super) fn loading(snapshot: Snapshot) -> Self {
        Self { snapshot, loading: true, prefix: String::new() }
    }

    pub(super) fn into_snapshot(self) -> Snapshot {
        self.snapshot
    }

    /// Whether this walk overwrites the state, so that whatever follows from it must be worked out again.
    pub fn is_loading(&self) -> bool {
        self.loading
    }

    /// Whether this walk is for a model, which passes over everything but [`learned`](Self::learned) values.
    pub fn is_model(&self) -> bool {
        self.snapshot.scope == Scope::Model
    }

    /// The state of a part, under its name.
    pub fn child(&mut self, name: impl Display, part: &mut (impl Checkpoint + ?Sized)) -> Result<()> {
        let inner = format!("{}{name}.", self.prefix);
        let outer = std::mem::replace(&mut self.prefix, inner);
        let result = part.checkpoint(self);
        self.prefix = outer;
        result
    }

    /// A small value, stored as JSON. JSON has no NaN or infinity: floats that may be either go in an array.
    pub fn value<T: Serialize + DeserializeOwned>(&mut self, name: &str, value: &mut T) -> Result<()> {
        if self.is_model() {
            return Ok(());
        }
        if self.loading {
            *value = self.snapshot.take(&self.path(name))?;
            return Ok(());
        }
        self.snapshot.insert(self.path(name), value)
    }

    /// Numbers whose count is fixed by the settings.
    pub fn array<T: Element>(&mut self, name: &str, values: &mut [T]) -> Result<()> {
        if self.is_model() {
            return Ok(());
        }
        self.learned(name, &[values.len()], values)
    }

    /// Numbers whose count changes as the run goes on.
    pub fn vec<T: Element>(&mut self, name: &str, values: &mut Vec<T>) -> Result<()> {
        if self.loading && !self.is_model() {
            *values = bytemuck::pod_collect_to_vec(&self.snapshot.take_array::<T>(&self.path(name))?.bytes);
            return Ok(());
        }
        self.array(name, values)
    }

    /// Numbers that a trained agent needs to act, such as weights. Models keep these too.
    pub fn learned<T: Element>(&mut self, name: &str, shape: &[usize], values: &mut [T]) -> Result<()> {
        let path = self.path(name);
        if shape.iter().product::<usize>() != values.len() {
            return Err(Error::invalid(format!("`{path}` has {} values, which is not {shape:?}", values.len())));
        }
        if !self.loading {
            return self.snapshot.insert_array(path, shape, values);
        }
        let array = self.snapshot.take_array::<T>(&path)?;
        if array.shape != shape {
            return Err(Error::format(format!("`{path}` has shape {:?} where {shape:?} is needed", array.shape)));
        }
        bytemuck::cast_slice_mut(values).copy_from_slice(&array.bytes);
        Ok(())
    }

    fn path(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Debug, Default, PartialEq)]
    struct Learner {
        weights: [f32; 2],
        history: Vec<u8>,
        steps: u128,
    }

    impl Checkpoint for Learner {
        fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
            archive.learned("weights", &[2], &mut self.weights)?;
            archive.vec("history", &mut self.history)?;
            archive.value("steps", &mut self.steps)
        }
    }

    fn trained() -> Learner {
        Learner { weights: [1.5, f32::INFINITY], history: vec![1, 2, 3], steps: u128::MAX }
    }

    #[test]
    fn a_checkpoint_keeps_everything() {
        let mut restored = Learner::default();
        Snapshot::of(&mut trained()).unwrap().restore(&mut restored).unwrap();
        assert_eq!(restored, trained());
    }

    #[test]
    fn a_model_keeps_only_what_was_learned() {
        let mut restored = Learner::default();
        Snapshot::within(Scope::Model, &mut trained()).unwrap().restore(&mut restored).unwrap();
        assert_eq!(restored, Learner { weights: trained().weights, ..Learner::default() });
    }

    #[test]
    fn missing_and_spare_state_are_named() {
        let one = || Snapshot::of(&mut [trained()][..]).unwrap();
        let error = one().restore(&mut [trained(), trained()][..]).unwrap_err();
        assert_eq!(error.to_string(), "it lacks `1.weights`");
        let error = one().restore(&mut None::<Learner>).unwrap_err();
        assert_eq!(error.to_string(), "it holds `0.history`, for which there is no place");
    }
}
