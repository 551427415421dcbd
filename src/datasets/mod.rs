//! Recorded episodes, and the files that hold them.

mod shard;
mod source;
mod writer;

use std::path::Path;

use shard::RecordedEpisode;
pub(crate) use source::DatasetFiles;
pub use writer::DatasetWriter;

use crate::Result;
use crate::environments::{EnvironmentFactory, Episode, Task, Transition};
use crate::machine::ensure_fits;

/// Recorded episodes, with raw observations and rewards, and actions in the environment's units.
///
/// ```
/// use autodidact::environments::{self, VectorEnvironment};
/// use autodidact::experiments::{Dataset, DatasetWriter};
/// use autodidact::policies::TestAgent;
///
/// # let folder = tempfile::tempdir().unwrap();
/// let env = environments::named("CartPole-v1")?;
/// let (mut envs, mut agent) = (VectorEnvironment::new(&env, 1, 0)?, TestAgent::random(&env)?);
/// let mut writer = DatasetWriter::create(&folder, &env)?;
/// for _ in 0..100 {
///     writer.add(envs.step(agent.act(envs.states())?)?)?;
/// }
/// writer.finish()?;
/// assert_eq!(Dataset::load(&folder)?.steps(), 100);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Dataset {{ environment: {:?}, episodes: {} }}", task.environment, episodes.len())]
pub struct Dataset {
    task: Task,
    episodes: Vec<RecordedEpisode>,
}

impl Dataset {
    /// Reads into memory every `episodes-*.safetensors` under a folder, or one such file. Recordings of one task can
    /// therefore be joined by putting their folders in one.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let source = DatasetFiles::open(path.as_ref())?;
        let bytes = source.files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
        ensure_fits(&format!("the dataset {}", source.path.display()), bytes, "use some of its files")?;
        Ok(Self { episodes: source.episodes().collect::<Result<_>>()?, task: source.task })
    }

    /// A stand-in for the environment, with its name and its spaces, to choose and build a preset by. It makes no instances.
    pub fn environment(&self) -> EnvironmentFactory {
        EnvironmentFactory::stand_in(self.task.clone())
    }

    /// The return and the length of each episode.
    pub fn episodes(&self) -> impl ExactSizeIterator<Item = Episode> {
        self.episodes.iter().map(RecordedEpisode::summary)
    }

    /// The steps of all the episodes.
    pub fn steps(&self) -> u64 {
        self.episodes.iter().map(|steps| steps.len() as u64).sum()
    }

    /// The same steps, with each episode cut into pieces of at most this length.
    pub(crate) fn cut(&self, length: usize) -> Self {
        let mut episodes = Vec::<RecordedEpisode>::new();
        for (index, step) in (0..self.episodes.len()).flat_map(|episode| self.transitions(episode).enumerate()) {
            episodes.extend((index % length == 0).then(RecordedEpisode::default));
            episodes.last_mut().into_iter().for_each(|piece| piece.push(&step));
        }
        Self { task: self.task.clone(), episodes }
    }

    /// The steps of the episode with this index, or none if there is no such episode. Their states have no `info`.
    pub fn transitions(&self, episode: usize) -> impl Iterator<Item = Transition> {
        self.episodes.get(episode).into_iter().flat_map(|steps| steps.clone().into_transitions(&self.task))
    }
}
