use std::path::{Path, PathBuf};

use super::shard::{self, RecordedEpisode};
use crate::environments::{EnvironmentFactory, Task, Transition, Transitions};
use crate::error::ensure;
use crate::{Error, Result};

/// A file is written once its episodes take this many bytes.
const FILE_BYTES: usize = 64 << 20;
/// An episode that takes more bytes than this is cut in two.
const EPISODE_BYTES: usize = 1 << 30;

/// Records episodes in a folder, as a [`Dataset`](super::Dataset).
#[derive(Debug)]
#[must_use = "the last episodes are written by `finish`"]
pub struct DatasetWriter {
    folder: PathBuf,
    task: Task,
    /// An episode for each parallel environment.
    under_way: Vec<RecordedEpisode>,
    unwritten: Vec<RecordedEpisode>,
    unwritten_bytes: usize,
    files: usize,
    episodes: u64,
}

impl DatasetWriter {
    /// Starts a dataset in a folder that is empty or not yet there.
    pub fn create(folder: impl AsRef<Path>, environment: &EnvironmentFactory) -> Result<Self> {
        let folder = folder.as_ref().to_owned();
        let entries = std::fs::create_dir_all(&folder).and_then(|()| std::fs::read_dir(&folder));
        let is_empty = entries.map_err(|cause| Error::io("create", &folder, cause))?.next().is_none();
        ensure!(is_empty, "{} is not empty; choose another folder for the dataset", folder.display());
        let task = environment.task().clone();
        Ok(Self { folder, task, under_way: vec![], unwritten: vec![], unwritten_bytes: 0, files: 0, episodes: 0 })
    }

    /// Adds a raw transition of each parallel environment. Each environment must keep its place in the batch.
    pub fn add(&mut self, transitions: &Transitions) -> Result<()> {
        transitions.iter().try_for_each(|step| self.check(step))?;
        transitions.iter().enumerate().try_for_each(|(env, step)| self.push(env, step))
    }

    /// Adds a raw transition of one parallel environment.
    pub(crate) fn add_to(&mut self, env: usize, step: &Transition) -> Result<()> {
        self.check(step).and_then(|()| self.push(env, step))
    }

    fn check(&self, step: &Transition) -> Result<()> {
        let Task { observation_space, action_space, .. } = &self.task;
        observation_space.check_observation(&step.state.observation)?;
        observation_space.check_observation(&step.next.observation)?;
        action_space.check_action(&step.action).and_then(|()| action_space.check_legal_actions(&step.state))
    }

    fn push(&mut self, env: usize, step: &Transition) -> Result<()> {
        self.under_way.resize_with(self.under_way.len().max(env + 1), RecordedEpisode::default);
        if step.state.idle {
            return Ok(());
        }
        if step.state.first {
            self.end_episode(env)?;
        }
        self.under_way[env].push(step);
        if step.next.done || self.under_way[env].bytes() > EPISODE_BYTES { self.end_episode(env) } else { Ok(()) }
    }

    /// Keeps a picture of each environment's state as a PNG, before the transitions from those states are added.
    #[cfg(feature = "cli")]
    pub(crate) fn add_pictures(&mut self, pictures: &[crate::environments::Image]) -> Result<()> {
        for (env, picture) in pictures.iter().enumerate() {
            let (folder, png) = (self.pictures_under_way(env), picture.to_png()?);
            let path = folder.join(format!("{:06}.png", self.under_way.get(env).map_or(0, RecordedEpisode::len)));
            let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, png));
            written.map_err(|cause| Error::io("write", &path, cause))?;
        }
        Ok(())
    }

    /// Writes the rest, with the episodes that are under way as truncated, and gives the number of episodes.
    pub fn finish(mut self) -> Result<u64> {
        self.flush()
    }

    pub(crate) fn flush(&mut self) -> Result<u64> {
        (0..self.under_way.len()).try_for_each(|env| self.end_episode(env))?;
        self.write().map(|()| self.episodes)
    }

    /// Removes the files that it has written, and its folder if that leaves it empty.
    pub(crate) fn discard(&self) {
        (0..self.files).for_each(|file| _ = std::fs::remove_file(self.path_of(file)));
        std::fs::remove_dir(&self.folder).ok();
    }

    fn path_of(&self, file: usize) -> PathBuf {
        self.folder.join(format!("episodes-{file:06}.safetensors"))
    }

    /// The folder for the pictures of an unfinished episode, whose number is known only when it ends.
    fn pictures_under_way(&self, env: usize) -> PathBuf {
        self.folder.join(format!("frames/unfinished-{env}"))
    }

    fn end_episode(&mut self, env: usize) -> Result<()> {
        if self.under_way[env].len() == 0 {
            return Ok(());
        }
        let pictures = self.pictures_under_way(env);
        if pictures.exists() {
            let numbered = pictures.with_file_name(format!("episode-{:06}", self.episodes));
            std::fs::rename(&pictures, &numbered).map_err(|cause| Error::io("create", &numbered, cause))?;
        }
        self.episodes += 1;
        self.unwritten_bytes += self.under_way[env].bytes();
        self.unwritten.push(std::mem::take(&mut self.under_way[env]));
        if self.unwritten_bytes >= FILE_BYTES { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> Result<()> {
        if !self.unwritten.is_empty() {
            shard::write(&self.path_of(self.files), &self.task, std::mem::take(&mut self.unwritten))?;
            (self.unwritten_bytes, self.files) = (0, self.files + 1);
        }
        Ok(())
    }
}
