//! Replay keeps raw values, and normalises them by the present statistics when they are drawn. An agent sees normalised values
//! alone, so its `Body` gives the raw ones and the statistics to its buffer directly.

use std::sync::{Arc, Mutex};

use ndarray::Array2;

use crate::environments::{Observation, State, Transition, Transitions};
use crate::memory::Batch;
use crate::policies::{ReturnScale, Standardizer};

pub(super) const BONUS_COLUMN: &str = "novelty_bonus";

/// What a `Body` and its agent's replay buffers have in common.
pub(crate) type SharedNormalization = Arc<Mutex<Normalization>>;

#[derive(Debug, Default)]
pub(crate) struct Normalization {
    /// Whether the agent has made a buffer that reads this.
    pub is_used: bool,
    pub observations: Option<Standardizer>,
    pub rewards: Option<ReturnScale>,
    /// The step of each parallel environment that the agent is observing.
    pub latest: Vec<RawStep>,
    pub bonuses: Option<Bonuses>,
}

/// Bonuses for novelty are stored beside the rewards, and get the present weight as they are drawn.
#[derive(Debug, Default)]
pub(crate) struct Bonuses {
    pub weight: f32,
    /// Those of the `latest` steps.
    pub latest: Vec<f32>,
}

/// The observations of a transition's two states and its reward, each first as the agent was given it and then raw.
#[derive(Debug)]
pub(crate) struct RawStep {
    pub observations: [[Observation; 2]; 2],
    pub reward: [f32; 2],
}

impl Normalization {
    pub(super) fn latest_bonuses(&self, rows: usize) -> Option<Array2<f32>> {
        let latest = &self.bonuses.as_ref()?.latest;
        Some(Array2::from_shape_fn((rows, 1), |(row, _)| latest.get(row).copied().unwrap_or(0.0)))
    }

    /// The raw form of the transitions that an agent stores. What it has changed, as by a bonus, is scaled back.
    pub(super) fn raw(&self, transitions: &Transitions) -> Vec<Transition> {
        let raw_of = |(env, Transition { state, action, next, .. }): (usize, &Transition)| {
            let latest = self.latest.get(env);
            let raw_state = |index: usize, state: &State| match latest.map(|step| &step.observations[index]) {
                Some([given, raw]) if *given == state.observation => state.with_observation(raw.clone()),
                _ => {
                    let mut raw = state.clone();
                    self.observations.iter().for_each(|standardizer| standardizer.undo(raw.observation.raw_mut()));
                    raw
                }
            };
            let (state, mut next) = (raw_state(0, state), raw_state(1, next));
            if let Some(scale) = self.rewards {
                next.reward = match latest.map(|step| step.reward) {
                    Some([given, raw]) if given == next.reward => raw,
                    _ => (f64::from(next.reward) / scale.factor()) as f32,
                };
            }
            Transition::new(state, action.clone(), next)
        };
        transitions.iter().enumerate().map(raw_of).collect()
    }

    pub(super) fn apply(&self, batch: &mut Batch) {
        if let Some(standardizer) = &self.observations {
            standardizer.apply(batch.states.raw_mut());
            standardizer.apply(batch.next_states.raw_mut());
            batch.history.iter_mut().for_each(|history| standardizer.apply(history.observations.raw_mut()));
        }
        if let Some(scale) = self.rewards {
            let factor = scale.factor_for(&batch.rewards);
            batch.rewards.iter_mut().for_each(|reward| *reward = (factor * f64::from(*reward)) as f32);
        }
        let column = batch.columns.iter().find(|(name, _)| **name == *BONUS_COLUMN);
        if let Some((Bonuses { weight, .. }, (_, column))) = self.bonuses.as_ref().zip(column) {
            batch.rewards.iter_mut().zip(column).for_each(|(reward, bonus)| *reward += weight * bonus);
        }
    }
}
