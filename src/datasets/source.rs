//! A dataset on the disk, whose episodes are read one at a time.

use std::path::{Path, PathBuf};

use super::shard::{RecordedEpisode, Shard};
use crate::environments::Task;
use crate::error::ensure;
use crate::host::by_interface;
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct DatasetFiles {
    pub path: PathBuf,
    pub files: Vec<PathBuf>,
    pub task: Task,
    pub steps: u64,
    /// The checksum of all the files' contents, in their order.
    pub checksum: u32,
}

impl DatasetFiles {
    /// Reads the headers of every `episodes-*.safetensors` under a folder, or of one such file.
    pub fn open(path: &Path) -> Result<Self> {
        let is_log = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
        let importer = by_interface("`autodidact import`", "a `LogImporter`", "`dataset_from_arrays`");
        ensure!(!is_log, "{} is no dataset; {importer} makes one of a log", path.display());
        let files = files(path)?;
        let remedy = by_interface(
            "`autodidact rollout --out` records some, and `autodidact import` reads a log",
            "a `DatasetWriter` records some",
            "`record`, `dataset_from_arrays` and `from_minari` make some",
        );
        let none = || Error::invalid(format!("{} holds no episodes; {remedy}", path.display()));
        let task = Shard::open(files.first().ok_or_else(none)?)?.task;
        let (mut steps, mut checksum) = (0, 0);
        for file in &files {
            let shard = Shard::open(file)?;
            let (own, [first, file]) = (&shard.task, [&files[0], file].map(|path| path.display()));
            let is_alike = own.environment == task.environment && own.action_space == task.action_space;
            ensure!(is_alike && own.is_shaped_like(&task), "{first} is of {task}, but {file} is of {own}");
            steps += shard.file.arrays["rewards"].shape[0] as u64;
            checksum = crc32c::crc32c_append(checksum, &shard.file.checksum.to_le_bytes());
        }
        Ok(Self { path: path.to_owned(), files, task, steps, checksum })
    }

    /// Refuses a task other than the one that the dataset was recorded on.
    pub fn ensure_is_of(&self, task: &Task) -> Result<()> {
        let remedy = by_interface("`--env`", "the task's own factory", "`env`");
        let served = self.task.ensure_steps_serve(task, &format!("the dataset {}", self.path.display()));
        served.map_err(|error| {
            Error::invalid(format!("{error}; record it on this task, or import its log with {remedy}"))
        })
    }

    /// Reads the episodes one at a time. Each file is checked before any of its episodes is given.
    pub fn episodes(&self) -> impl Iterator<Item = Result<RecordedEpisode>> {
        self.files.iter().flat_map(|file| {
            let (episodes, fault) = match Shard::open(file).and_then(Shard::episodes) {
                Ok(episodes) => (Some(episodes), None),
                Err(error) => (None, Some(Err(error))),
            };
            episodes.into_iter().flatten().chain(fault)
        })
    }
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    let is_part = |name: &str| name.starts_with("episodes-") && name.ends_with(".safetensors");
    let reason = |cause: walkdir::Error| cause.io_error().map_or(cause.to_string(), ToString::to_string);
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|cause| Error::io("read", path, reason(cause)))?;
        if entry.file_type().is_file() && (entry.depth() == 0 || is_part(&entry.file_name().to_string_lossy())) {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}
