//! Hindsight experience replay (Andrychowicz et al. 2017), with its "future" strategy. Transitions are relabelled as they
//! are drawn, so the buffer stores nothing more.

use std::ops::Range;

use ndarray::Array2;

use super::ReplayBuffer;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{GoalRewards, SUCCESS, State, goal_places};
use crate::error::ensure;
use crate::memory::Batch;
use crate::random::Random;
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Hindsight {
    /// The chance that a transition is relabelled.
    share: f64,
    achieved: Range<usize>,
    desired: Range<usize>,
    rewards: GoalRewards,
    /// The most that a step has paid which ended its episode by success. Were a relabelled step that pays as much to go on,
    /// hovering by a goal could seem worth more than reaching it.
    winning_reward: Option<f32>,
}

/// The rows of one batch that have been given other goals.
pub(super) struct Relabelling<'a> {
    hindsight: &'a Hindsight,
    terms: Vec<Term>,
    /// The bytes of two pairs of goals for each term: with the new goal, and with the one that it had.
    achieved: Vec<u8>,
    desired: Vec<u8>,
}

/// A reward to be summed again.
struct Term {
    row: usize,
    weight: f32,
    as_stored: f32,
}

impl ReplayBuffer {
    /// Hindsight experience replay (HER), which the setting `hindsight_goals` turns on.
    /// For each transition that is drawn as it happened, `goals` are drawn as if their
    /// `desired_goal` had been the `achieved_goal` of a later step of their episode, with their `rewards` worked out again.
    /// Once an episode has ended by success, a relabelled step that pays as much ends too. The goals must be stored as the environment gives them.
    #[doc(alias("HER", "hindsight experience replay"))]
    pub fn with_hindsight(self, goals: usize, rewards: GoalRewards) -> Result<Self> {
        let space = &self.observation_space;
        let none = || {
            Error::invalid(format!(
                "hindsight needs the parts `achieved_goal` and `desired_goal`, as floats of one size, not {space}"
            ))
        };
        let [achieved, desired] = goal_places(space).ok_or_else(none)?;
        ensure!(self.frame_stack == 1, "hindsight needs a `frame_stack` of 1");
        let share = goals as f64 / (goals as f64 + 1.0);
        Ok(Self { hindsight: Some(Hindsight { share, achieved, desired, rewards, winning_reward: None }), ..self })
    }

    /// How many transitions of its episode, from a slot's own on, are held.
    fn rest_of_episode(&self, slot: usize) -> usize {
        // Each episode begins with a frame of its own, so frames and steps keep pace only within one.
        let is_same = |ahead: usize| {
            self.entries[(slot + ahead * self.frames.len()) % self.capacity].frame
                == self.entries[slot].frame + ahead as u64
        };
        let (mut within, mut beyond) = (0, self.locate(slot).0 + 1);
        while beyond - within > 1 {
            let middle = within.midpoint(beyond);
            *(if is_same(middle) { &mut within } else { &mut beyond }) = middle;
        }
        beyond
    }
}

impl Checkpoint for Hindsight {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("winning_reward", &mut self.winning_reward)
    }
}

impl Hindsight {
    pub fn note(&mut self, next: &State) {
        if next.mask == 0.0 && SUCCESS.iter().any(|name| next.info.flag(name)) {
            self.winning_reward = Some(self.winning_reward.map_or(next.reward, |most| most.max(next.reward)));
        }
    }

    pub fn begin(&self) -> Relabelling<'_> {
        Relabelling { hindsight: self, terms: Vec::new(), achieved: Vec::new(), desired: Vec::new() }
    }
}

impl Relabelling<'_> {
    /// May give the batch's last row another goal. It came from `slot`, and sums so many `steps`.
    pub fn consider(
        &mut self,
        replay: &ReplayBuffer,
        batch: &mut Batch,
        (slot, steps): (usize, usize),
        random: &mut Random,
    ) {
        let Hindsight { share, achieved, desired, .. } = self.hindsight;
        if !random.chance(*share) {
            return;
        }
        let (row, log) = (batch.slots.len() - 1, replay.locate(slot).1);
        let achieved_after = |steps: usize| &log.get(replay.entries[slot].frame + steps as u64)[achieved.clone()];
        let goal = achieved_after(steps + random.below(replay.rest_of_episode(slot) + 1 - steps));
        for states in [&mut batch.states, &mut batch.next_states] {
            states.row_mut(row)[desired.clone()].copy_from_slice(goal);
        }
        batch.rewards[row] = 0.0;
        for step in 0..steps {
            let entry = replay.entries[(slot + step * replay.frames.len()) % replay.capacity];
            self.terms.push(Term { row, weight: replay.discount_factor.powi(step as i32), as_stored: entry.reward });
            for goal in [goal, &log.get(entry.frame)[desired.clone()]] {
                self.achieved.extend(achieved_after(step + 1));
                self.desired.extend(goal);
            }
        }
    }

    /// Asks for all the new rewards at once.
    pub fn reward(self, batch: &mut Batch) -> Result<()> {
        if self.terms.is_empty() {
            return Ok(());
        }
        let shape = (2 * self.terms.len(), self.hindsight.achieved.len() / size_of::<f32>());
        let matrix =
            |bytes: &[u8]| Array2::from_shape_vec(shape, bytemuck::pod_collect_to_vec(bytes)).map_err(Error::invalid);
        let rewards = self.hindsight.rewards.of(matrix(&self.achieved)?, matrix(&self.desired)?)?;
        let mut ended = None;
        for (&Term { row, weight, as_stored }, &[reward, of_own_goal]) in self.terms.iter().zip(rewards.as_chunks().0) {
            if ended == Some(row) {
                continue;
            }
            // What the goal does not explain stays. Without its cost, a crash would be a cheap way to end an episode.
            batch.rewards[row] += weight * (reward + (as_stored - of_own_goal));
            if self.hindsight.winning_reward.is_some_and(|winning| reward >= winning) {
                (batch.discounts[row], ended) = (0.0, Some(row));
            }
        }
        Ok(())
    }
}
