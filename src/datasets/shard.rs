//! One file of a dataset: whole episodes, as flat arrays.

use std::path::{Path, PathBuf};

use safetensors::Dtype;

use crate::checkpoint::{OpenFile, Scope, Snapshot};
use crate::environments::{ElementType, Episode, Observation, State, Task, Transition};
use crate::error::ensure_kind;
use crate::{Error, Result};

/// The steps of one episode, as the bytes of its part of each array.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecordedEpisode {
    observations: Vec<u8>,
    choices: Vec<u8>,
    axes: Vec<u8>,
    rewards: Vec<u8>,
    /// The action masks, which are empty unless some state has had one.
    legal_actions: Vec<u8>,
    final_observation: Vec<u8>,
    is_terminal: bool,
}

impl RecordedEpisode {
    pub fn len(&self) -> usize {
        self.rewards.len() / size_of::<f32>()
    }

    pub fn bytes(&self) -> usize {
        let arrays = [&self.observations, &self.choices, &self.axes, &self.rewards, &self.final_observation];
        arrays.into_iter().map(Vec::len).sum()
    }

    pub fn push(&mut self, Transition { state, action, next, .. }: &Transition) {
        if let Some(legal) = &state.legal_actions {
            self.legal_actions.resize(self.len() * legal.len(), 1);
            self.legal_actions.extend(legal.iter().map(|&flag| u8::from(flag)));
        }
        self.observations.extend(state.observation.raw());
        self.choices.extend(action.choices().iter().flat_map(|&choice| (choice as i64).to_le_bytes()));
        self.axes.extend(action.axes().iter().flat_map(|axis| axis.to_le_bytes()));
        self.rewards.extend(next.reward.to_le_bytes());
        next.observation.raw().clone_into(&mut self.final_observation);
        self.is_terminal = next.done && next.mask == 0.0;
    }

    pub fn summary(&self) -> Episode {
        let rewards = self.rewards.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        Episode { total_reward: rewards.map(f64::from).sum(), length: self.len() as u64 }
    }

    fn state(&self, task: &Task, step: usize) -> State {
        let (space, choices, size) = (&task.observation_space, task.action_space.flags(), self.final_observation.len());
        let mut observation = Observation::zeros(space.element(), space.shape());
        let bytes = self.observations.get(step * size..(step + 1) * size);
        observation.raw_mut().copy_from_slice(bytes.unwrap_or(&self.final_observation));
        let make = match step {
            _ if step < self.len() => State::running,
            _ if self.is_terminal => State::terminal,
            _ => State::truncated,
        };
        let reward = step.checked_sub(1).map_or(0.0, |before| f32::from_le_bytes(self.rewards.as_chunks().0[before]));
        let flags = self.legal_actions.get(step * choices..(step + 1) * choices).filter(|_| choices > 0);
        let legal_actions = flags.map(|flags| flags.iter().map(|&flag| flag != 0).collect());
        State { first: step == 0, legal_actions, ..make(observation, reward) }
    }

    pub fn into_transitions(self, task: &Task) -> impl Iterator<Item = Transition> {
        let (mut state, len) = (self.state(task, 0), self.len());
        (0..len).map(move |step| {
            let [choices, axes] =
                [&self.choices, &self.axes].map(|all| &all[step * (all.len() / len)..][..all.len() / len]);
            let choices = choices.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes) as usize);
            let action = task.action_space.action(choices, axes.as_chunks().0.iter().copied().map(f32::from_le_bytes));
            let next = self.state(task, step + 1);
            Transition::new(std::mem::replace(&mut state, next.clone()), action, next)
        })
    }
}

/// An array's name, its type and the shape of each of its rows.
type Column = (&'static str, Dtype, Vec<usize>);

fn columns(task: &Task) -> [Column; 9] {
    let (frame, actions) = (task.observation_space.shape().to_vec(), &task.action_space);
    let number = if task.observation_space.element() == ElementType::U8 { Dtype::U8 } else { Dtype::F32 };
    let count = actions.choice_sizes().count();
    let is_discrete = actions.choices().is_some();
    [
        ("observations", number, frame.clone()),
        if is_discrete { ("actions", Dtype::I64, vec![]) } else { ("choices", Dtype::I64, vec![count]) },
        ("rewards", Dtype::F32, vec![]),
        ("legal_actions", Dtype::BOOL, vec![actions.flags()]),
        ("terminated", Dtype::BOOL, vec![]),
        ("truncated", Dtype::BOOL, vec![]),
        ("final_observations", number, frame),
        ("episode_lengths", Dtype::I64, vec![]),
        (if actions.is_continuous() { "actions" } else { "axes" }, Dtype::F32, vec![actions.axes()]),
    ]
}

fn row_bytes((_, dtype, shape): &Column) -> usize {
    shape.iter().product::<usize>() * dtype.bitsize() / 8
}

/// Each episode's arrays are moved into the file's, so that a long episode is never held twice.
pub(super) fn write(path: &Path, task: &Task, episodes: Vec<RecordedEpisode>) -> Result<()> {
    let flags = if episodes.iter().all(|steps| steps.legal_actions.is_empty()) { 0 } else { task.action_space.flags() };
    let mut arrays: [Vec<u8>; 9] = Default::default();
    for mut steps in episodes {
        let len = steps.len();
        let ends = |is_terminal| [vec![0; len - 1], vec![(steps.is_terminal == is_terminal).into()]].concat();
        steps.legal_actions.resize(len * flags, 1);
        let parts = [
            steps.observations,
            steps.choices,
            steps.rewards,
            steps.legal_actions,
            ends(true),
            ends(false),
            steps.final_observation,
            (len as i64).to_le_bytes().to_vec(),
            steps.axes,
        ];
        for (array, part) in arrays.iter_mut().zip(parts) {
            if array.is_empty() { *array = part } else { array.extend(part) }
        }
    }
    let mut snapshot = Snapshot::empty(Scope::Dataset).described(task)?;
    for (column, bytes) in columns(task).iter().zip(arrays).filter(|(_, bytes)| !bytes.is_empty()) {
        let shape = [&[bytes.len() / row_bytes(column)], &column.2[..]].concat();
        snapshot.insert_array(column.0.to_owned(), column.1, &shape, bytes)?;
    }
    snapshot.save(path)
}

/// The task that a file describes, if its arrays are those of that task.
fn checked_task(file: &OpenFile) -> Result<Task> {
    let task: Task = file.snapshot.clone().take_description(Scope::Dataset)?;
    task.observation_space.validate_for_observations()?;
    task.action_space.validate_for_actions()?;
    for (name, dtype, row) in columns(&task) {
        let array = file.arrays.get(name);
        ensure_kind!(Format, array.is_some() || name == "legal_actions" || row == [0], "it lacks `{name}`");
        let fits = array.is_none_or(|array| array.dtype == dtype && array.shape.get(1..) == Some(&row));
        ensure_kind!(Format, fits, "`{name}` must hold rows of {dtype} {row:?}");
    }
    Ok(task)
}

/// A file of which only the header has been read.
pub(super) struct Shard {
    path: PathBuf,
    pub file: OpenFile,
    pub task: Task,
}

impl Shard {
    pub fn open(path: &Path) -> Result<Self> {
        let file = OpenFile::new(path)?;
        let task = checked_task(&file).map_err(|error| error.context(path.display()))?;
        Ok(Self { path: path.to_owned(), file, task })
    }

    pub fn episodes(self) -> Result<impl Iterator<Item = Result<RecordedEpisode>>> {
        self.file.verify()?;
        let [observations, choices, rewards, legal_actions, terminated, _, final_observations, episode_lengths, axes] =
            columns(&self.task);
        let mut first_step = 0_usize;
        let uneven = Error::format("its arrays do not agree with `episode_lengths`").context(self.path.display());
        Ok((0..self.file.arrays["episode_lengths"].shape[0]).map(move |episode| {
            let read = |column: &Column, first: usize, rows: usize| {
                let (name, size) = (column.0, row_bytes(column));
                let size = if self.file.arrays.contains_key(name) { size } else { 0 };
                let end = first.saturating_add(rows).saturating_mul(size);
                self.file.read(name, first.saturating_mul(size)..end)?.ok_or_else(|| uneven.clone())
            };
            let length = usize::try_from(i64::from_le_bytes(read(&episode_lengths, episode, 1)?.as_chunks().0[0]));
            let length = length.ok().filter(|&length| length > 0).ok_or_else(|| uneven.clone())?;
            let steps = RecordedEpisode {
                observations: read(&observations, first_step, length)?,
                choices: read(&choices, first_step, length)?,
                axes: read(&axes, first_step, length)?,
                rewards: read(&rewards, first_step, length)?,
                legal_actions: read(&legal_actions, first_step, length)?,
                is_terminal: read(&terminated, first_step, length)?.last() != Some(&0),
                final_observation: read(&final_observations, episode, 1)?,
            };
            first_step += length;
            Ok(steps)
        }))
    }
}
