//! A folder that holds one checkpoint, and holds a whole one at every moment.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use super::archive::Mode;
use super::file::{remove_unfinished, sync_folder};
use super::parts::{self, Index, PartWriter};
use super::{Archive, Checkpoint, Scope, Snapshot};
use crate::error::ensure_kind;
use crate::{Error, Result};

const MAIN_FILE: &str = "state.safetensors";
const INDEX: &str = "parts";

#[derive(Debug)]
pub(crate) struct Store {
    folder: PathBuf,
    /// Where the large arrays of the checkpoint on the disk are.
    index: Index,
    /// The system frees this lock when its process ends, however it ends.
    lock: File,
}

impl Store {
    /// Makes the folder if need be, and keeps others out of it for as long as the store lives.
    pub fn open(folder: &Path) -> Result<Self> {
        std::fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, cause))?;
        let path = folder.join("lock");
        let lock = File::create(&path).map_err(|cause| Error::io("create", &path, cause))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let remedy = "stop that, or choose another folder";
                Err(Error::unavailable(format!("{} is in use by another run; {remedy}", folder.display())))
            }
            // Some cluster file systems have no locks.
            Err(TryLockError::Error(cause)) if cause.kind() != std::io::ErrorKind::Unsupported => {
                Err(Error::io("lock", &path, cause))
            }
            _ => Ok(Self { folder: folder.to_owned(), index: Index::new(), lock }),
        }
    }

    pub fn main_file(folder: &Path) -> PathBuf {
        folder.join(MAIN_FILE)
    }

    /// All but the large arrays of the checkpoint in a folder, if it has one.
    pub fn read(folder: &Path) -> Result<Option<Snapshot>> {
        let path = Self::main_file(folder);
        if !path.exists() {
            return Ok(None);
        }
        let snapshot = Snapshot::load(&path)?;
        snapshot.ensure_scope(Scope::Checkpoint).map_err(|error| error.context(path.display()))?;
        Ok(Some(snapshot))
    }

    /// Puts what [`read`](Self::read) gave, and the large arrays with it, into `target`.
    pub fn restore(&mut self, mut saved: Snapshot, target: &mut impl Checkpoint) -> Result<()> {
        let in_context = |error: Error| error.context(Self::main_file(&self.folder).display());
        let index: Index = saved.take(INDEX).map_err(in_context)?;
        for (part, (used, end)) in parts::usage(&index) {
            let path = parts::path(&self.folder, part);
            let length = std::fs::metadata(&path).map_err(|cause| Error::io("read", &path, cause))?.len();
            ensure_kind!(Format, length >= end.max(used), "{} is damaged: it has been cut short", path.display());
        }
        let mode = Mode::Loading(self.folder.clone(), index.clone());
        Archive::walk(saved, mode, target).and_then(Archive::ensure_all_loaded).map_err(in_context)?;
        self.index = index;
        self.remove_stale();
        Ok(())
    }

    /// Puts what a folder's checkpoint holds under `name` into `target`, and changes nothing there. Says whether it holds anything so named.
    pub fn restore_part(folder: &Path, name: &str, target: &mut impl Checkpoint) -> Result<bool> {
        let Some(mut saved) = Self::read(folder)? else { return Ok(false) };
        let in_context = |error: Error| error.context(Self::main_file(folder).display());
        let (index, prefix) = (saved.take(INDEX).map_err(in_context)?, format!("{name}."));
        let (values, arrays) = (under(&prefix, saved.values), under(&prefix, saved.arrays));
        if values.is_empty() {
            return Ok(false);
        }
        let (part, mode) =
            (Snapshot { values, arrays, ..saved }, Mode::Loading(folder.to_owned(), under(&prefix, index)));
        Archive::walk(part, mode, target).and_then(Archive::ensure_all_loaded).map_err(in_context).map(|()| true)
    }

    /// Replaces the checkpoint. If that fails, the one before stays whole.
    pub fn save(&mut self, source: &mut impl Checkpoint) -> Result<()> {
        let written = self.write(source).map(|index| self.index = index);
        // The old parts must not go before the new main file is sure to outlast a power cut.
        sync_folder(&self.folder)?;
        self.remove_stale();
        written
    }

    fn write(&self, source: &mut impl Checkpoint) -> Result<Index> {
        let mode = Mode::Saving(Some(PartWriter::new(&self.folder, &self.index)));
        let Archive { mut snapshot, mode, .. } = Archive::walk(Snapshot::empty(Scope::Checkpoint), mode, source)?;
        let index = if let Mode::Saving(Some(writer)) = mode { writer.finish()? } else { Index::new() };
        snapshot.insert(INDEX.to_owned(), &index)?;
        sync_folder(&self.folder)?;
        snapshot.save(Self::main_file(&self.folder))?;
        Ok(index)
    }

    /// Removes the part files that are no longer used. One that cannot be removed only takes room, and is tried again next time.
    fn remove_stale(&self) {
        let used = parts::usage(&self.index);
        for entry in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name().into_string().unwrap_or_default();
            let part = name.strip_prefix("part-").and_then(|rest| rest.strip_suffix(".bin")?.parse().ok());
            if part.is_some_and(|part| !used.contains_key(&part)) {
                std::fs::remove_file(entry.path()).ok();
            }
        }
        remove_unfinished(&self.folder);
    }
}

/// The entries whose names start with `prefix`, without it.
fn under<T>(prefix: &str, entries: BTreeMap<String, T>) -> BTreeMap<String, T> {
    entries.into_iter().filter_map(|(name, entry)| Some((name.strip_prefix(prefix)?.to_owned(), entry))).collect()
}

impl Drop for Store {
    fn drop(&mut self) {
        // Closing is not enough while a process that another thread is starting has a copy of the descriptor.
        self.lock.unlock().ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default, PartialEq)]
    struct Blocks(Vec<Vec<u8>>);

    impl Checkpoint for Blocks {
        fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
            self.0.iter_mut().enumerate().try_for_each(|(index, block)| archive.vec(&index.to_string(), block))
        }
    }

    fn part_sizes(folder: &Path) -> Vec<u64> {
        (0..100).filter_map(|part| Some(std::fs::metadata(parts::path(folder, part)).ok()?.len())).collect()
    }

    fn restored(folder: &Path, count: usize) -> Blocks {
        let (mut blocks, saved) = (Blocks(vec![Vec::new(); count]), Store::read(folder).unwrap().unwrap());
        Store::open(folder).unwrap().restore(saved, &mut blocks).unwrap();
        blocks
    }

    #[test]
    fn only_what_changed_is_written_and_stale_bytes_are_freed() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, mut blocks) =
            (Store::open(folder.path()).unwrap(), Blocks(vec![vec![1; 3 << 20], vec![2; 20_000]]));
        store.save(&mut blocks).unwrap();
        blocks.0[0][1 << 20] = 7;
        store.save(&mut blocks).and_then(|()| store.save(&mut blocks)).unwrap();
        assert_eq!(part_sizes(folder.path()), [(3 << 20) + 20_000, 1 << 20]);
        blocks.0[0].clear();
        store.save(&mut blocks).and_then(|()| store.save(&mut blocks)).unwrap();
        assert_eq!(part_sizes(folder.path()), [20_000]);
        drop(store);
        assert!(restored(folder.path(), 2) == blocks);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_full_disk_is_an_error_and_leaves_the_checkpoint_before() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, mut blocks) = (Store::open(folder.path()).unwrap(), Blocks(vec![vec![1; 50_000]]));
        store.save(&mut blocks).unwrap();
        std::os::unix::fs::symlink("/dev/full", parts::path(folder.path(), 1)).unwrap();
        let error = store.save(&mut Blocks(vec![vec![2; 50_000]])).unwrap_err().to_string();
        assert!(error.contains("part-1.bin: No space left on device"), "{error}");
        drop(store);
        assert!(restored(folder.path(), 1) == blocks && part_sizes(folder.path()) == [50_000]);
    }
}
