mod shard;
mod writer;

use std::path::{Path, PathBuf};

use shard::Steps;
pub use writer::DatasetWriter;

use crate::environments::{EnvironmentFactory, Episode, Task, Transition};
use crate::error::ensure;
use crate::machine::ensure_fits;
use crate::{Error, Result};

/// Recorded episodes, with raw observations and rewards, and actions in the environment's units.
///
/// ```
/// use autodidact::environments::{self, VectorEnvironment};
/// use autodidact::experiments::{Dataset, DatasetWriter};
/// use autodidact::policies::TestAgent;
///
/// # let folder = tempfile::tempdir().unwrap();
/// let env = environments::named("CartPole-v1")?;
/// let (mut copies, mut agent) = (VectorEnvironment::new(&env, 1, 0)?, TestAgent::random(&env)?);
/// let mut writer = DatasetWriter::create(&folder, &env)?;
/// for _ in 0..100 {
///     writer.add(copies.step(agent.act(copies.states())?)?)?;
/// }
/// writer.finish()?;
/// assert_eq!(Dataset::load(&folder)?.steps(), 100);
/// # Ok::<(), autodidact::Error>(())
/// ```
pub struct Dataset {
    task: Task,
    episodes: Vec<Steps>,
}

impl Dataset {
    /// Reads into memory every `episodes-*.safetensors` under a folder, or one such file. Recordings of one task can
    /// therefore be joined by putting their folders in one.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (path, files) = (path.as_ref(), files(path.as_ref())?);
        let bytes = files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
        ensure_fits(&format!("the dataset {}", path.display()), bytes, "use some of its files")?;
        let mut parts = files.iter().map(|file| shard::read(file));
        let none =
            || Error::invalid(format!("{} holds no episodes; `autodidact rollout --out` records some", path.display()));
        let (task, mut episodes) = parts.next().ok_or_else(none)??;
        for (part, file) in parts.zip(&files[1..]) {
            let (own, more) = part?;
            let [first, file] = [&files[0], file].map(|path| path.display());
            let is_alike = own.environment == task.environment && own.action_space == task.action_space;
            ensure!(is_alike && own.is_shaped_like(&task), "{first} is of {task}, but {file} is of {own}");
            episodes.extend(more);
        }
        Ok(Self { task, episodes })
    }

    /// A stand-in for the environment, with its name and its spaces, to choose and build a preset by. It makes no copies.
    pub fn environment(&self) -> EnvironmentFactory {
        EnvironmentFactory::stand_in(self.task.clone())
    }

    /// The return and the length of each episode.
    pub fn episodes(&self) -> impl ExactSizeIterator<Item = Episode> {
        self.episodes.iter().map(Steps::summary)
    }

    /// The steps of them all.
    pub fn steps(&self) -> u64 {
        self.episodes.iter().map(|steps| steps.len() as u64).sum()
    }

    /// The steps of the episode with this index, or none if there is no such episode. Their states have no `info`.
    pub fn transitions(&self, episode: usize) -> impl Iterator<Item = Transition> {
        self.episodes.get(episode).into_iter().flat_map(|steps| steps.transitions(&self.task))
    }
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    let is_part = |name: &str| name.starts_with("episodes-") && name.ends_with(".safetensors");
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|cause| {
            Error::io("read", path, cause.io_error().map_or(cause.to_string(), ToString::to_string))
        })?;
        if entry.file_type().is_file() && (entry.depth() == 0 || is_part(&entry.file_name().to_string_lossy())) {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Dataset");
        fields.field("environment", &self.task.environment).field("episodes", &self.episodes.len()).finish()
    }
}
