use ndarray::Array2;

use crate::environments::{Observations, Space};

/// Transitions drawn from a [`ReplayBuffer`](super::ReplayBuffer). The target of each is its reward plus its discount times the value of
/// its next state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// What was seen.
    pub states: Observations,
    /// What was done, if actions are discrete.
    pub actions: Vec<usize>,
    /// What was done, if actions are continuous.
    pub continuous_actions: Array2<f32>,
    /// The discounted sum of up to `return_steps` rewards.
    pub rewards: Vec<f32>,
    /// The discount factor to the power of the steps that were summed, or 0 if nothing can follow.
    pub discounts: Vec<f32>,
    /// What was seen after those steps.
    pub next_states: Observations,
    /// The importance weights, scaled so that the largest is 1. Without priorities all are 1.
    pub weights: Vec<f32>,
    /// For each row, the flags of its state and then those of its next state.
    pub(super) legal: Vec<bool>,
    pub(super) slots: Vec<usize>,
}

impl Batch {
    /// The actions that were legal in a row's state. `None` allows them all.
    pub fn legal_actions(&self, row: usize) -> Option<&[bool]> {
        self.flags(2 * row)
    }

    /// The same for its next state.
    pub fn next_legal_actions(&self, row: usize) -> Option<&[bool]> {
        self.flags(2 * row + 1)
    }

    fn flags(&self, place: usize) -> Option<&[bool]> {
        let choices = self.legal.len() / (2 * self.slots.len()).max(1);
        self.legal.get(place * choices..(place + 1) * choices).filter(|legal| !legal.is_empty())
    }

    pub(super) fn new(observation_space: &Space) -> Self {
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
        }
    }

    /// Sizes the matrices, to be overwritten, and empties the lists, to be pushed to.
    pub(super) fn prepare(&mut self, rows: usize, action_space: &Space) {
        self.states.resize(rows);
        self.next_states.resize(rows);
        let shape = (rows, if action_space.choices().is_some() { 0 } else { action_space.size() });
        if self.continuous_actions.dim() != shape {
            self.continuous_actions = Array2::zeros(shape);
        }
        self.actions.clear();
        self.rewards.clear();
        self.discounts.clear();
        self.weights.clear();
        self.legal.clear();
        self.slots.clear();
    }
}
