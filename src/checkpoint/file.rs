//! Snapshots on disk: safetensors, with everything else as JSON in its metadata.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::Path;

use crc32c::crc32c_append;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tempfile::NamedTempFile;

use super::snapshot::Array;
use super::{Scope, Snapshot};
use crate::error::ensure_kind;
use crate::{Error, Result};

const FORMAT_VERSION: u64 = 1;
/// The only key of the metadata, since safetensors writes several keys in a random order.
const METADATA_KEY: &str = "autodidact";
/// What the name of a file starts with until it is whole.
const UNFINISHED: &str = ".autodidact-unfinished-";
/// Safetensors reads no longer header.
const MAX_HEADER_BYTES: usize = 100_000_000;
const MAX_FILE_BYTES: u64 = 16 << 30;

#[derive(Serialize, Deserialize)]
struct Metadata {
    version: u64,
    kind: Scope,
    checksum: u32,
    values: BTreeMap<String, Box<RawValue>>,
}

impl Snapshot {
    /// Writes the snapshot to `path`. If that fails, what was there before stays whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let header = self.header().map_err(|cause| Error::io("write", path, cause))?;
        let write = |mut file: NamedTempFile| {
            file.write_all(&header)?;
            self.arrays_in_order().try_for_each(|(_, array)| file.write_all(&array.bytes))?;
            put_in_place(file, path)
        };
        unfinished_file(path).and_then(write).map_err(|cause| Error::io("write", path, cause))
    }

    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = self.header()?;
        bytes.reserve_exact(self.arrays.values().map(|array| array.bytes.len()).sum());
        self.arrays_in_order().for_each(|(_, array)| bytes.extend_from_slice(&array.bytes));
        Ok(bytes)
    }

    /// The widest numbers come first, as safetensors has them, so that every array is aligned.
    fn arrays_in_order(&self) -> impl Iterator<Item = (&String, &Array)> {
        let mut arrays = Vec::from_iter(&self.arrays);
        arrays.sort_by_key(|(_, array)| Reverse(array.dtype));
        arrays.into_iter()
    }

    /// What comes before the arrays. The library's own writers would copy them all, or make the file private.
    fn header(&self) -> Result<Vec<u8>> {
        let checksum = self.checksum();
        let metadata = Metadata { version: FORMAT_VERSION, kind: self.scope, checksum, values: self.values.clone() };
        let entries =
            HashMap::from([(METADATA_KEY.to_owned(), serde_json::to_string(&metadata).map_err(Error::invalid)?)]);
        let mut end = 0;
        let tensors = self.arrays_in_order().map(|(name, Array { dtype, shape, bytes })| {
            end += bytes.len();
            (name.clone(), TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets: (end - bytes.len(), end) })
        });
        let header = safetensors::tensor::Metadata::new(Some(entries), tensors.collect()).map_err(Error::invalid)?;
        let mut json = serde_json::to_vec(&header).map_err(Error::invalid)?;
        ensure_kind!(Format, json.len() <= MAX_HEADER_BYTES, "its values are over the limit of 100 MB");
        json.resize(json.len().next_multiple_of(size_of::<u64>()), b' ');
        Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
    }

    /// Reads what [`save`](Self::save) wrote, and checks that it is undamaged.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        ensure_readable(path)?;
        let advice = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("onnx") => Some("ONNX is for other runtimes; use a .safetensors file here"),
            Some("bin") => Some("a compiled policy is for `autodidact-runtime`; use a .safetensors file here"),
            _ => None,
        };
        let snapshot = Self::from_bytes(&std::fs::read(path).map_err(|cause| Error::io("read", path, cause))?);
        let explain = |error| advice.map_or(error, Error::format);
        snapshot.map_err(|error| explain(error).context(path.display()))
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
        let (mut snapshot, checksum) = parse_header(&header)?;
        for (name, view) in SafeTensors::deserialize(bytes).map_err(damaged)?.iter() {
            let array = Array { dtype: view.dtype(), shape: view.shape().to_vec(), bytes: view.data().to_vec() };
            snapshot.arrays.insert(name.to_owned(), array);
        }
        ensure_checksum(snapshot.checksum(), checksum).map(|()| snapshot)
    }

    /// The CRC-32C of the values and then the arrays, each in the order of their names. A value gives its name and its JSON text. An array
    /// gives its name, its type's name, its shape as little-endian 64-bit numbers, and its bytes.
    pub(crate) fn checksum(&self) -> u32 {
        let mut checksum = 0;
        for (name, value) in &self.values {
            checksum = crc32c_append(crc32c_append(checksum, name.as_bytes()), value.get().as_bytes());
        }
        for (name, array) in &self.arrays {
            checksum = crc32c_append(with_array_header(checksum, name, array.dtype, &array.shape), &array.bytes);
        }
        checksum
    }
}

/// Refuses what is not a file, or is too large to load, and returns the file's length.
pub(super) fn ensure_readable(path: &Path) -> Result<u64> {
    let file = std::fs::metadata(path).map_err(|cause| Error::io("read", path, cause))?;
    ensure_kind!(Format, file.is_file(), "{} is not a file", path.display());
    ensure_kind!(Format, file.len() <= MAX_FILE_BYTES, "{} is over the limit of 16 GiB", path.display());
    Ok(file.len())
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::format(format!("it is damaged, or not a safetensors file ({cause})"))
}

/// A snapshot without its arrays, and the checksum that it should have with them.
pub(super) fn parse_header(header: &safetensors::tensor::Metadata) -> Result<(Snapshot, u32)> {
    #[derive(Deserialize)]
    struct Version {
        version: u64,
    }
    let json = header.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
    let json = json.ok_or_else(|| Error::format("it was not written by autodidact"))?;
    let damaged = |cause| Error::format(format!("its metadata is damaged ({cause})"));
    // The version is read alone first, since a later format may change all the rest.
    let Version { version } = serde_json::from_str(json).map_err(damaged)?;
    if version != FORMAT_VERSION {
        return Err(Error::format(format!(
            "it has format version {version}, and this release reads version {FORMAT_VERSION}; update autodidact"
        )));
    }
    let Metadata { kind, checksum, values, .. } = serde_json::from_str(json).map_err(damaged)?;
    Ok((Snapshot { values, ..Snapshot::empty(kind) }, checksum))
}

/// Adds to a checksum what comes before an array's bytes.
pub(super) fn with_array_header(checksum: u32, name: &str, dtype: Dtype, shape: &[usize]) -> u32 {
    let named = crc32c_append(checksum, format!("{name}{dtype}").as_bytes());
    shape.iter().fold(named, |checksum, &size| crc32c_append(checksum, &(size as u64).to_le_bytes()))
}

pub(super) fn ensure_checksum(found: u32, stored: u32) -> Result<()> {
    if found == stored { Ok(()) } else { Err(Error::format("it is damaged: its checksum does not match its contents")) }
}

/// Writes a temporary file beside `path` and renames it, so that a reader sees the old file or the new one, whole.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = |mut file: NamedTempFile| file.write_all(bytes).and_then(|()| put_in_place(file, path));
    unfinished_file(path).and_then(write).map_err(|cause| Error::io("write", path, cause))
}

/// A file beside `path`, which is removed unless it is [`put_in_place`].
pub(crate) fn unfinished_file(path: &Path) -> std::io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // `File::create_new` gives the file the usual permissions, where `tempfile` would make it private.
    tempfile::Builder::new().prefix(UNFINISHED).make_in(folder, |name| std::fs::File::create_new(name))
}

pub(crate) fn put_in_place(mut file: NamedTempFile, path: &Path) -> std::io::Result<()> {
    file.as_file().sync_all()?;
    // Unlike `persist`, this can replace a file that a reader has open on Windows.
    std::fs::rename(file.path(), path).map(|()| file.disable_cleanup(true))
}

/// Removes what [`write_atomically`] left in a folder when its process was killed. The caller must hold its lock.
pub(crate) fn remove_unfinished(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(UNFINISHED) {
            std::fs::remove_file(entry.path()).ok();
        }
    }
}

/// Makes the names in a folder outlast a power cut, on the systems that need this and allow it.
pub(super) fn sync_folder(folder: &Path) -> Result<()> {
    use std::io::ErrorKind::{InvalidInput, Unsupported};
    match std::fs::File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(cause) if cfg!(unix) && !matches!(cause.kind(), InvalidInput | Unsupported) => {
            Err(Error::io("write", folder, cause))
        }
        _ => Ok(()),
    }
}
