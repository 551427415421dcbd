//! The large arrays of a checkpoint on disk. They go straight between their owners and part files, in pieces, and a
//! piece that has not changed stays where the last checkpoint put it, unless its file is more than half stale. The main file holds each
//! piece's hash, so its checksum covers the part files too. A replay buffer's extra column is the array `replay.columns.NAME` under its
//! agent, with the floats of one transition after another.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::ensure_kind;
use crate::{Error, Result};

/// Smaller arrays stay in the checkpoint's main file.
pub(super) const SMALLEST_ARRAY_BYTES: usize = 1 << 14;
const PIECE_BYTES: usize = 1 << 20;
/// Files are few, for the sake of a cluster's file system, yet small enough to be freed as a replay buffer moves on.
const FILE_BYTES: u64 = 1 << 27;

/// Where each large array is, by its name.
pub(super) type Index = BTreeMap<String, Stored>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Stored {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pieces: Vec<Piece>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Piece {
    part: u64,
    offset: u64,
    length: usize,
    hash: u64,
}

pub(super) fn path(folder: &Path, part: u64) -> PathBuf {
    folder.join(format!("part-{part}.bin"))
}

/// For each part file, the bytes that an index uses, and where the last of them ends.
pub(super) fn usage(index: &Index) -> BTreeMap<u64, (u64, u64)> {
    let mut usage = BTreeMap::new();
    for piece in index.values().flat_map(|stored| &stored.pieces) {
        let (used, end): &mut (u64, u64) = usage.entry(piece.part).or_default();
        let length = piece.length as u64;
        (*used, *end) = (used.saturating_add(length), piece.offset.saturating_add(length).max(*end));
    }
    usage
}

impl Stored {
    pub fn bytes(&self) -> usize {
        self.pieces.iter().fold(0, |sum, piece| sum.saturating_add(piece.length))
    }

    /// Reads the array into `bytes`, which must be as long, and checks each piece's hash.
    pub fn read(&self, folder: &Path, mut bytes: &mut [u8]) -> Result<()> {
        for piece in &self.pieces {
            let (path, place) = (path(folder, piece.part), bytes.split_off_mut(..piece.length).unwrap_or_default());
            let read = |mut file: File| file.seek(SeekFrom::Start(piece.offset)).and_then(|_| file.read_exact(place));
            File::open(&path).and_then(read).map_err(|cause| Error::io("read", &path, cause))?;
            let is_whole = xxh3_64(place) == piece.hash;
            ensure_kind!(Format, is_whole, "{} is damaged: its checksum does not match its contents", path.display());
        }
        Ok(())
    }
}

/// Writes the parts of one checkpoint.
#[derive(Debug, Default)]
pub(super) struct PartWriter {
    folder: PathBuf,
    previous: Index,
    /// The files of the previous checkpoint whose pieces may be used again.
    kept: Vec<u64>,
    index: Index,
    part: u64,
    /// The file numbered `part`, once it has been begun, and its length.
    open: Option<(File, u64)>,
}

impl PartWriter {
    pub fn new(folder: &Path, previous: &Index) -> Self {
        let usage = usage(previous);
        // What is still wanted from a file that is mostly stale is written again, which frees the rest.
        let is_worth_keeping = |part, (used, end): (u64, u64)| {
            std::fs::metadata(path(folder, part)).is_ok_and(|file| (end..=2 * used).contains(&file.len()))
        };
        let kept = usage.iter().filter(|&(&part, &usage)| is_worth_keeping(part, usage));
        let kept = kept.map(|(&part, _)| part).collect();
        let part = usage.keys().last().map_or(0, |last| last + 1);
        Self { folder: folder.to_owned(), previous: previous.clone(), kept, part, ..Self::default() }
    }

    pub fn write(&mut self, name: String, dtype: Dtype, shape: &[usize], bytes: &[u8]) -> Result<()> {
        let earlier = self.previous.remove(&name).map(|stored| stored.pieces).unwrap_or_default();
        let mut pieces = Vec::new();
        for (number, bytes) in bytes.chunks(PIECE_BYTES).enumerate() {
            let hash = xxh3_64(bytes);
            let same = earlier.get(number).filter(|piece| (piece.hash, piece.length) == (hash, bytes.len()));
            pieces.push(match same.filter(|piece| self.kept.binary_search(&piece.part).is_ok()) {
                Some(piece) => *piece,
                None => self.append(bytes, hash).map_err(|cause| self.failed(cause))?,
            });
        }
        super::snapshot::insert_once(&mut self.index, name, Stored { dtype, shape: shape.to_vec(), pieces })
    }

    fn append(&mut self, bytes: &[u8], hash: u64) -> std::io::Result<Piece> {
        if self.open.as_ref().is_some_and(|&(_, length)| length >= FILE_BYTES) {
            self.close()?;
        }
        let (file, length) = match &mut self.open {
            Some(open) => open,
            none => none.insert((File::create(path(&self.folder, self.part))?, 0)),
        };
        file.write_all(bytes)?;
        let offset = std::mem::replace(length, *length + bytes.len() as u64);
        Ok(Piece { part: self.part, offset, length: bytes.len(), hash })
    }

    fn close(&mut self) -> std::io::Result<()> {
        self.open.take().map_or(Ok(()), |(file, _)| file.sync_all())?;
        self.part += 1;
        Ok(())
    }

    /// Returns the index, once every part is on the disk.
    pub fn finish(mut self) -> Result<Index> {
        self.close().map_err(|cause| self.failed(cause))?;
        Ok(self.index)
    }

    fn failed(&self, cause: std::io::Error) -> Error {
        Error::io("write", &path(&self.folder, self.part), cause)
    }
}
