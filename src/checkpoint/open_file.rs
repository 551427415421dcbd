//! A snapshot's file whose arrays stay on the disk until parts of them are asked for.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use safetensors::tensor::{Metadata, TensorInfo};

use super::Snapshot;
use super::file::{damaged, ensure_checksum, ensure_readable, parse_header, with_array_header};
use crate::{Error, Result};

/// The limit that the safetensors crate sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const PIECE_BYTES: usize = 1 << 18;

pub(crate) struct OpenFile {
    path: PathBuf,
    file: File,
    /// Where the first array starts.
    start: u64,
    /// The file's values, without its arrays.
    pub snapshot: Snapshot,
    pub arrays: BTreeMap<String, TensorInfo>,
    /// The checksum that the header states.
    pub checksum: u32,
}

impl OpenFile {
    /// Reads the header alone.
    pub fn new(path: &Path) -> Result<Self> {
        let length = ensure_readable(path)?;
        let mut file = File::open(path).map_err(|cause| Error::io("read", path, cause))?;
        let mut header = || -> Result<_> {
            let mut size = [0; size_of::<u64>()];
            file.read_exact(&mut size).map_err(damaged)?;
            let mut json = Vec::new();
            (&file).take(u64::from_le_bytes(size).min(MAX_HEADER_BYTES)).read_to_end(&mut json).map_err(damaged)?;
            let (header, start) =
                (serde_json::from_slice::<Metadata>(&json).map_err(damaged)?, (size.len() + json.len()) as u64);
            if start + header.data_len() as u64 != length {
                return Err(damaged("its length is not what its header says"));
            }
            Ok((parse_header(&header)?, header, start))
        };
        let ((snapshot, checksum), header, start) = header().map_err(|error| error.context(path.display()))?;
        let arrays = header.tensors().into_iter().map(|(name, array)| (name, array.clone())).collect();
        Ok(Self { path: path.to_owned(), file, start, snapshot, arrays, checksum })
    }

    /// Some bytes of an array, or `None` if the array is shorter.
    pub fn read(&self, name: &str, bytes: Range<usize>) -> Result<Option<Vec<u8>>> {
        let (first, end) = self.arrays.get(name).map_or((0, 0), |array| array.data_offsets);
        if bytes.end > end - first {
            return Ok(None);
        }
        let (mut file, mut found) = (&self.file, vec![0; bytes.len()]);
        let start = SeekFrom::Start(self.start + (first + bytes.start) as u64);
        let read = file.seek(start).and_then(|_| file.read_exact(&mut found));
        read.map(|()| Some(found)).map_err(|cause| Error::io("read", &self.path, cause))
    }

    /// Reads the whole file, a piece at a time, and checks that it is undamaged.
    pub fn verify(&self) -> Result<()> {
        let mut checksum = self.snapshot.checksum();
        for (name, TensorInfo { dtype, shape, data_offsets: (first, end) }) in &self.arrays {
            checksum = with_array_header(checksum, name, *dtype, shape);
            for start in (0..end - first).step_by(PIECE_BYTES) {
                let piece = self.read(name, start..(start + PIECE_BYTES).min(end - first))?.unwrap_or_default();
                checksum = crc32c::crc32c_append(checksum, &piece);
            }
        }
        ensure_checksum(checksum, self.checksum).map_err(|error| error.context(self.path.display()))
    }
}
