use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use safetensors::Dtype;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::footprint::Growth;
use super::parts::{Index, PartWriter, SMALLEST_ARRAY_BYTES};
use super::snapshot::take_entry;
use super::{Element, Footprint, Scope, Snapshot};
use crate::error::{ensure, ensure_kind};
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
    pub(super) snapshot: Snapshot,
    pub(super) mode: Mode,
    prefix: String,
}

#[derive(Debug)]
pub(super) enum Mode {
    /// Large arrays go to the writer, if there is one.
    Saving(Option<PartWriter>),
    /// The arrays in the index come from part files in the folder.
    Loading(PathBuf, Index),
    Measuring(Footprint),
}

impl Archive {
    pub(super) fn walk(snapshot: Snapshot, mode: Mode, state: &mut (impl Checkpoint + ?Sized)) -> Result<Self> {
        let mut archive = Self { snapshot, mode, prefix: String::new() };
        state.checkpoint(&mut archive).map(|()| archive)
    }

    /// Refuses state that the walk has had no place for.
    pub(super) fn ensure_all_loaded(self) -> Result<()> {
        let large = if let Mode::Loading(_, index) = &self.mode { index.keys().next() } else { None };
        match self.snapshot.arrays.keys().chain(self.snapshot.values.keys()).chain(large).next() {
            Some(name) => Err(Error::format(format!("it holds `{name}`, for which there is no place"))),
            None => Ok(()),
        }
    }

    /// Whether this walk overwrites the state, so that whatever follows from it must be worked out again.
    pub fn is_loading(&self) -> bool {
        matches!(self.mode, Mode::Loading(..))
    }

    /// Whether to walk a value, an array or a child that older files lack. It is false only when loading a file with
    /// nothing of this name, and the state then stays as it was made.
    ///
    /// ```
    /// # use autodidact::checkpoint::{Archive, Checkpoint};
    /// # struct Learner { weights: Vec<f32>, momentum: Vec<f32> }
    /// impl Checkpoint for Learner {
    ///     fn checkpoint(&mut self, archive: &mut Archive) -> autodidact::Result<()> {
    ///         if archive.holds("momentum") {
    ///             archive.array("momentum", &mut self.momentum)?;
    ///         }
    ///         archive.learned("weights", &[self.weights.len()], &mut self.weights)
    ///     }
    /// }
    /// ```
    pub fn holds(&self, name: &str) -> bool {
        let Mode::Loading(_, index) = &self.mode else { return true };
        let path = self.path(name);
        has(&self.snapshot.values, &path) || has(&self.snapshot.arrays, &path) || has(index, &path)
    }

    /// For state that grows with each environment step, up to a limit. If this walk only estimates the memory that a
    /// run needs, it notes that and returns true, and the state itself should be passed over.
    pub fn estimates_growth(&mut self, bytes_per_step: usize, most_steps: usize) -> bool {
        let Mode::Measuring(footprint) = &mut self.mode else { return false };
        footprint.growing.push(Growth { bytes_per_step, most_steps });
        true
    }

    /// If this walk only estimates the memory that a run needs, it notes that an update takes up to so many rows through the
    /// networks at once.
    pub fn note_update_rows(&mut self, rows: usize) {
        if let Some(footprint) = self.footprint() {
            footprint.update_rows = footprint.update_rows.max(rows as u64);
        }
    }

    /// The estimate of memory so far, if this walk only estimates it.
    pub(crate) fn footprint(&mut self) -> Option<&mut Footprint> {
        if let Mode::Measuring(footprint) = &mut self.mode { Some(footprint) } else { None }
    }

    /// Whether this walk is for a model, which passes over everything but [`learned`](Self::learned) values.
    pub fn is_model(&self) -> bool {
        self.snapshot.scope != Scope::Checkpoint
    }

    /// The state of a part, under its name.
    pub fn child(&mut self, name: impl Display, part: &mut (impl Checkpoint + ?Sized)) -> Result<()> {
        self.within(name, |archive| part.checkpoint(archive))
    }

    pub(crate) fn within(&mut self, name: impl Display, walk: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let inner = format!("{}{name}.", self.prefix);
        let outer = std::mem::replace(&mut self.prefix, inner);
        let result = walk(self);
        self.prefix = outer;
        result
    }

    /// A small value, stored as JSON. JSON has no NaN or infinity: floats that may be either go in an array.
    pub fn value<T: Serialize + DeserializeOwned>(&mut self, name: &str, value: &mut T) -> Result<()> {
        match self.mode {
            _ if self.is_model() => Ok(()),
            Mode::Loading(..) => self.snapshot.take(&self.path(name)).map(|stored| *value = stored),
            _ => self.snapshot.insert(self.path(name), value),
        }
    }

    /// A value that is stored only once it is not its default, which is also what older files mean by lacking it.
    pub(crate) fn unless_default<T>(&mut self, name: &str, value: &mut T) -> Result<()>
    where
        T: Serialize + DeserializeOwned + Default + PartialEq,
    {
        if self.is_loading() && !self.is_model() {
            *value = T::default();
        }
        let is_stored = if self.is_loading() { self.holds(name) } else { *value != T::default() };
        if is_stored { self.value(name, value) } else { Ok(()) }
    }

    /// Numbers whose count is fixed by the settings.
    pub fn array<T: Element>(&mut self, name: &str, values: &mut [T]) -> Result<()> {
        if self.is_model() { Ok(()) } else { self.learned(name, &[values.len()], values) }
    }

    /// Numbers whose count changes as the run goes on.
    pub fn vec<T: Element>(&mut self, name: &str, values: &mut Vec<T>) -> Result<()> {
        if let (Mode::Loading(_, index), false) = (&self.mode, self.is_model()) {
            let path = self.path(name);
            let small = self.snapshot.arrays.get(&path).map(|array| array.bytes.len());
            let bytes = small.or(index.get(&path).map(|stored| stored.bytes())).unwrap_or(0);
            *values = bytemuck::zeroed_vec(bytes / size_of::<T>());
        }
        self.array(name, values)
    }

    /// Numbers that a trained agent needs to act, such as weights. Models keep these too.
    pub fn learned<T: Element>(&mut self, name: &str, shape: &[usize], values: &mut [T]) -> Result<()> {
        let path = self.path(name);
        let count = values.len();
        ensure!(shape.iter().product::<usize>() == count, "`{path}` has {count} values, which is not {shape:?}");
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
        let needed = (T::DTYPE, shape, bytes.len());
        match &mut self.mode {
            Mode::Saving(Some(parts)) if bytes.len() >= SMALLEST_ARRAY_BYTES => {
                parts.write(path, T::DTYPE, shape, bytes)
            }
            Mode::Saving(_) => self.snapshot.insert_array(path, T::DTYPE, shape, bytes),
            Mode::Loading(folder, index) => match index.remove(&path) {
                Some(stored) => {
                    ensure_alike(&path, (stored.dtype, &stored.shape, stored.bytes()), needed)?;
                    stored.read(folder, bytes)
                }
                None => {
                    let array = take_entry(&mut self.snapshot.arrays, &path)?;
                    ensure_alike(&path, (array.dtype, &array.shape, array.bytes.len()), needed)?;
                    bytes.copy_from_slice(&array.bytes);
                    Ok(())
                }
            },
            Mode::Measuring(footprint) => {
                footprint.fixed += bytes.len() as u64;
                Ok(())
            }
        }
    }

    fn path(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

/// Whether there is an entry at `path`, or under it.
fn has<T>(entries: &BTreeMap<String, T>, path: &str) -> bool {
    let inside = format!("{path}.");
    entries.contains_key(path)
        || entries.range(inside.clone()..).next().is_some_and(|(name, _)| name.starts_with(&inside))
}

/// Refuses a stored array that is not what is needed. Each is given as its type, its shape and its count of bytes.
fn ensure_alike(name: &str, found: (Dtype, &[usize], usize), needed: (Dtype, &[usize], usize)) -> Result<()> {
    ensure_kind!(Format, found.0 == needed.0, "`{name}` holds {} where {} is needed", found.0, needed.0);
    ensure_kind!(Format, found == needed, "`{name}` has shape {:?} where {:?} is needed", found.1, needed.1);
    Ok(())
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
    fn a_checkpoint_keeps_everything_and_a_model_only_what_was_learned() {
        let learned = Learner { weights: trained().weights, ..Learner::default() };
        let (checkpoint, model) = (Snapshot::of(&mut trained()), Snapshot::within(Scope::Model, &mut trained()));
        for (snapshot, expected) in [(checkpoint, trained()), (model, learned)] {
            let mut restored = Learner::default();
            snapshot.unwrap().restore(&mut restored).unwrap();
            assert_eq!(restored, expected);
        }
    }

    #[test]
    fn a_part_that_a_file_lacks_can_be_passed_over() {
        struct Asking(Vec<bool>);
        impl Checkpoint for Asking {
            fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
                self.0 = ["0", "0.steps", "0.history", "0.hist", "1"].map(|name| archive.holds(name)).into();
                [trained()].checkpoint(archive)
            }
        }
        let mut asking = Asking(Vec::new());
        let snapshot = Snapshot::of(&mut asking).unwrap();
        assert_eq!(asking.0, [true; 5]);
        snapshot.restore(&mut asking).unwrap();
        assert_eq!(asking.0, [true, true, true, false, false]);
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
