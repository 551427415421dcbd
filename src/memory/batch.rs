use std::sync::Arc;

use ndarray::Array2;

use crate::approximation::Inputs;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Observations, Space, Transition};
use crate::error::ensure;
use crate::{Error, Result};

/// Transitions drawn from a [`ReplayBuffer`](super::ReplayBuffer). The target of each is its reward plus its discount times the value of
/// its next state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The observations that were acted on.
    pub states: Observations,
    /// The actions, if they are discrete. Of compound actions, it has each row's choices in turn.
    pub actions: Vec<usize>,
    /// The actions' continuous axes.
    pub continuous_actions: Array2<f32>,
    /// The discounted sum of up to `return_steps` rewards.
    pub rewards: Vec<f32>,
    /// The discount factor to the power of the steps that were summed, or 0 if nothing can follow.
    pub discounts: Vec<f32>,
    /// The observations after those steps.
    pub next_states: Observations,
    /// The importance weights, scaled so that the largest is 1. Without priorities all are 1. In a step of [`Sequences`], a row
    /// past its sequence's end has 0.
    pub weights: Vec<f32>,
    /// For each row, the action mask of its state and then that of its next state.
    pub(super) legal: Vec<bool>,
    pub(super) slots: Vec<usize>,
    pub(super) columns: Vec<(Arc<str>, Array2<f32>)>,
    pub(super) history: Option<History>,
}

/// The sequences of states that a batch's transitions lie in, for recurrent networks.
#[derive(Clone, Debug)]
pub(super) struct History {
    /// They are time-major.
    pub observations: Observations,
    pub first: Vec<bool>,
    pub sequences: usize,
    /// Each network's name, and its hidden state before each sequence.
    pub starts: Vec<(String, Vec<f32>)>,
    /// The place of each row's state among the observations, and then that of each row's next state.
    pub places: Vec<usize>,
}

impl History {
    pub fn empty(observations: Observations) -> Self {
        Self { observations, first: Vec::new(), sequences: 0, starts: Vec::new(), places: Vec::new() }
    }

    fn inputs(&self, rows: std::ops::Range<usize>) -> Inputs<'_> {
        Inputs::from(&self.observations).in_sequences(self.sequences, &self.starts, &self.first, &self.places[rows])
    }
}

impl Batch {
    /// A batch of one-step transitions, for a memory of your own. Every weight is 1, and any field may then be changed.
    pub fn of<'a>(transitions: impl IntoIterator<Item = &'a Transition>, discount_factor: f64) -> Result<Self> {
        let steps = Vec::from_iter(transitions);
        let states = Observations::stack(steps.iter().map(|step| &step.state.observation))?;
        let (mut actions, mut axes) = (Vec::new(), Vec::new());
        for step in &steps {
            match steps[0].action {
                Action::Discrete(_) => actions.push(step.action.discrete()?),
                Action::Compound(_) => {
                    actions.extend(step.action.choices());
                    axes.extend(step.action.axes());
                }
                _ => axes.extend(step.action.continuous()?),
            }
        }
        let masks = || steps.iter().flat_map(|step| [&step.state.legal_actions, &step.next.legal_actions]);
        let all_legal = vec![true; masks().flatten().next().map_or(0, Vec::len)];
        ensure!(masks().flatten().all(|mask| mask.len() == all_legal.len()), "the masks of a batch differ in length");
        let uneven = |_| Error::invalid("the actions of a batch differ in length");
        Ok(Self {
            states,
            actions,
            continuous_actions: Array2::from_shape_vec((steps.len(), axes.len() / steps.len()), axes)
                .map_err(uneven)?,
            rewards: steps.iter().map(|step| step.next.reward).collect(),
            discounts: steps.iter().map(|step| discount_factor as f32 * step.next.mask).collect(),
            next_states: Observations::stack(steps.iter().map(|step| &step.next.observation))?,
            weights: vec![1.0; steps.len()],
            legal: masks().flat_map(|mask| mask.as_ref().unwrap_or(&all_legal)).copied().collect(),
            // These transitions are in no buffer, so they have no priorities.
            slots: vec![usize::MAX; steps.len()],
            columns: Vec::new(),
            history: None,
        })
    }

    /// What a network is given for its outputs on the `states`. If the batch was [drawn for recurrent
    /// networks](super::ReplayBuffer::sample_with_history), that includes the states before them.
    pub fn inputs(&self) -> Inputs<'_> {
        self.history.as_ref().map_or((&self.states).into(), |history| history.inputs(0..self.slots.len()))
    }

    /// The [`inputs`](Self::inputs) for the `next_states`.
    pub fn next_inputs(&self) -> Inputs<'_> {
        let rows = self.slots.len();
        self.history.as_ref().map_or((&self.next_states).into(), |history| history.inputs(rows..2 * rows))
    }

    /// Calls `pass` with the [`inputs`](Self::inputs) for the `states` followed by the `next_states`, as one batch.
    pub fn with_joint_inputs<T>(&self, pass: impl FnOnce(Inputs) -> Result<T>) -> Result<T> {
        match &self.history {
            Some(history) => pass(history.inputs(0..history.places.len())),
            None => pass((&self.states.followed_by(&self.next_states)?).into()),
        }
    }

    /// The actions that were legal in a row's state. `None` allows them all.
    pub fn legal_actions(&self, row: usize) -> Option<&[bool]> {
        self.action_mask(2 * row)
    }

    /// The actions that were legal in a row's next state. `None` allows them all.
    pub fn next_legal_actions(&self, row: usize) -> Option<&[bool]> {
        self.action_mask(2 * row + 1)
    }

    fn action_mask(&self, index: usize) -> Option<&[bool]> {
        let actions = self.legal.len() / (2 * self.slots.len()).max(1);
        self.legal.get(index * actions..(index + 1) * actions).filter(|legal| !legal.is_empty())
    }

    /// The values of an [extra column](super::ReplayBuffer::add_column) that were stored with each row's first transition.
    pub fn column(&self, name: &str) -> Result<&Array2<f32>> {
        let names = self.columns.iter().map(|(name, _)| name);
        let unknown = || Error::unknown(format!("this batch has no column `{name}`"), name, names);
        self.columns.iter().find(|(known, _)| **known == *name).map(|(_, values)| values).ok_or_else(unknown)
    }

    pub(super) fn empty(observation_space: &Space) -> Self {
        let empty = Observations::empty(observation_space.element(), observation_space.shape());
        Self {
            states: empty.clone(),
            actions: Vec::new(),
            continuous_actions: Array2::default((0, 0)),
            rewards: Vec::new(),
            discounts: Vec::new(),
            next_states: empty,
            weights: Vec::new(),
            legal: Vec::new(),
            slots: Vec::new(),
            columns: Vec::new(),
            history: None,
        }
    }

    /// Sizes the matrices, to be overwritten, and empties the lists, to be pushed to.
    pub(super) fn prepare(&mut self, rows: usize, action_space: &Space) {
        self.states.resize(rows);
        self.next_states.resize(rows);
        let shape = (rows, action_space.axes());
        if self.continuous_actions.dim() != shape {
            self.continuous_actions = Array2::zeros(shape);
        }
        self.actions.clear();
        self.rewards.clear();
        self.discounts.clear();
        self.weights.clear();
        self.legal.clear();
        self.slots.clear();
        self.history = None;
    }
}

/// An agent that holds a batch from one step to the next saves it. One to load into comes from
/// [`ReplayBuffer::empty_batch`](super::ReplayBuffer::empty_batch).
impl Checkpoint for Batch {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("slots", &mut self.slots)?;
        archive.value("actions", &mut self.actions)?;
        archive.value("legal", &mut self.legal)?;
        let rows = self.slots.len();
        for (name, observations) in [("states", &mut self.states), ("next_states", &mut self.next_states)] {
            observations.resize(rows);
            archive.array(name, observations.raw_mut())?;
        }
        for (name, list) in
            [("rewards", &mut self.rewards), ("discounts", &mut self.discounts), ("weights", &mut self.weights)]
        {
            list.resize(rows, 0.0);
            archive.array(name, list)?;
        }
        let columns = self.columns.iter_mut().map(|(name, values)| (format!("column_{name}"), values));
        for (name, matrix) in columns.chain([("continuous_actions".to_owned(), &mut self.continuous_actions)]) {
            let mut values = Vec::from_iter(matrix.iter().copied());
            values.resize(rows * matrix.ncols(), 0.0);
            archive.array(&name, &mut values)?;
            *matrix = Array2::from_shape_vec((rows, matrix.ncols()), values).map_err(Error::invalid)?;
        }
        if archive.is_loading() {
            self.history = archive.holds("history").then(|| History::empty(self.states.clone()));
        }
        let Some(History { observations, first, sequences, starts, places }) = &mut self.history else { return Ok(()) };
        archive.value("history.first", first)?;
        archive.value("history.sequences", sequences)?;
        archive.value("history.starts", starts)?;
        archive.value("history.places", places)?;
        observations.resize(first.len());
        archive.array("history.observations", observations.raw_mut())
    }
}

/// Windows of consecutive steps from [`ReplayBuffer::sample_sequences`](super::ReplayBuffer::sample_sequences). Row `r` of every
/// batch here belongs to one sequence, which is part of one episode.
///
/// A sequence is cut short by its episode's end, or by the newest transition. The rest of it is padding with a weight, a reward and a
/// discount of 0. Padding repeats the last state, action and extra columns, and allows every action, so a loss on it is finite.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sequences {
    /// Where the sequences start, as [`sample`](super::ReplayBuffer::sample) gives it: with up to `return_steps` rewards summed.
    /// Priorities are updated through this batch.
    pub start: Batch,
    /// A batch of one-step transitions for each step in time. `steps[0].states` is `start.states`, and `steps[t].next_states`
    /// is `steps[t + 1].states`. After a time limit that is the episode's true final state.
    pub steps: Vec<Batch>,
    /// The steps of each sequence that are not padding, from 1 to `steps.len()`.
    pub lengths: Vec<usize>,
}
