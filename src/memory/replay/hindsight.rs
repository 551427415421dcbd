//! Hindsight experience replay (Andrychowicz et al. 2017), with its "future" strategy. Transitions are relabelled as they
//! are drawn, so the buffer stores nothing more, but for what a task attaches to its steps.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;

use super::{Entry, ReplayBuffer};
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
    /// hovering by a goal could seem worth more than reaching it. It stands in where a task cannot say which goals end an episode.
    winning_reward: Option<f32>,
    /// The attachments of the latest transitions, the newest first. The list is empty until a step has one.
    attachments: VecDeque<Arc<[u8]>>,
}

/// The rows of one batch that have been given other goals.
#[derive(Default)]
pub(super) struct Relabelling<'a> {
    /// Each relabelled row, with its new goal.
    goals: Vec<(usize, &'a [u8])>,
    terms: Vec<RewardTerm>,
    /// The bytes of two pairs of goals for each term: with the new goal, and with the one that its step arrived at. Where that
    /// goal has moved, a third has the one that the step set out for.
    achieved: Vec<u8>,
    desired: Vec<u8>,
    attachments: Vec<Arc<[u8]>>,
}

/// One step's reward in a relabelled row, to be worked out again.
struct RewardTerm {
    row: usize,
    weight: f32,
    stored: Entry,
    has_goal_moved: bool,
}

impl ReplayBuffer {
    /// Hindsight experience replay (HER), which the setting `hindsight_goals` turns on.
    /// For each transition that is drawn as it happened, `goals` are drawn as if their
    /// `desired_goal` had been the `achieved_goal` of a later step of their episode, with their `rewards` worked out again.
    /// A relabelled step ends its episode if the task says so or, where it cannot, if it pays as much as one that ended by success.
    /// The goals must be stored as the environment gives them.
    #[doc(alias("HER", "hindsight experience replay"))]
    pub fn with_hindsight(self, goals: usize, rewards: GoalRewards) -> Result<Self> {
        let space = &self.observation_space;
        let needs = "hindsight needs the parts `achieved_goal` and `desired_goal`, as floats of one size";
        let [achieved, desired] = goal_places(space).ok_or_else(|| Error::invalid(format!("{needs}, not {space}")))?;
        ensure!(self.frame_stack == 1, "hindsight needs a `frame_stack` of 1");
        let share = goals as f64 / (goals as f64 + 1.0);
        let hindsight =
            Hindsight { share, achieved, desired, rewards, winning_reward: None, attachments: VecDeque::new() };
        Ok(Self { hindsight: Some(hindsight), ..self })
    }

    /// How many transitions of its episode, from a slot's own on, are held.
    fn rest_of_episode(&self, slot: usize) -> usize {
        // Each episode begins with a frame of its own, so frames and steps keep pace only within one.
        let first = self.entries[slot].frame;
        let is_same = |ahead: usize| self.entries[self.slot_after(slot, ahead)].frame == first + ahead as u64;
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
        archive.value("winning_reward", &mut self.winning_reward)?;
        if !archive.is_loading() && self.attachments.is_empty() || !archive.holds("attachments") {
            self.attachments.clear();
            return Ok(());
        }
        let mut lengths = Vec::from_iter(self.attachments.iter().map(|bytes| bytes.len() as u64));
        let mut joined = self.attachments.make_contiguous().concat();
        archive.vec("attachment_lengths", &mut lengths)?;
        archive.vec("attachments", &mut joined)?;
        if archive.is_loading() {
            let mut rest = joined.as_slice();
            let split: Option<_> =
                lengths.iter().map(|&length| rest.split_off(..length as usize).map(Arc::from)).collect();
            self.attachments = split.ok_or_else(|| Error::format("its attachments are shorter than their lengths"))?;
        }
        Ok(())
    }
}

impl Hindsight {
    pub fn record(&mut self, next: &State, capacity: usize) {
        if next.info.attachment().is_some() || !self.attachments.is_empty() {
            self.attachments.truncate(capacity - 1);
            self.attachments.push_front(next.info.attachment().cloned().unwrap_or_default());
        }
        if next.mask == 0.0 && SUCCESS.iter().any(|name| next.info.flag(name)) {
            self.winning_reward = Some(self.winning_reward.map_or(next.reward, |most| most.max(next.reward)));
        }
    }
}

impl<'a> Relabelling<'a> {
    /// May give a row another goal. The row came from `slot`, and sums so many `steps`.
    pub fn consider(&mut self, replay: &'a ReplayBuffer, row: usize, slot: usize, steps: usize, random: &mut Random) {
        let Some(Hindsight { share, achieved, desired, attachments, .. }) = &replay.hindsight else { return };
        if !random.chance(*share) {
            return;
        }
        let log = replay.locate(slot).1;
        let achieved_after = |steps: usize| &log.get(replay.entries[slot].frame + steps as u64)[achieved.clone()];
        let goal = achieved_after(steps + random.below(replay.rest_of_episode(slot) + 1 - steps));
        self.goals.push((row, goal));
        for step in 0..steps {
            let slot = replay.slot_after(slot, step);
            let (entry, weight) = (replay.entries[slot], replay.discount_factor.powi(step as i32));
            let [before, after] = [entry.frame, entry.frame + 1].map(|frame| &log.get(frame)[desired.clone()]);
            let has_goal_moved = before != after;
            self.terms.push(RewardTerm { row, weight, stored: entry, has_goal_moved });
            let attachment = attachments.get(replay.age(slot)).cloned().unwrap_or_default();
            for goal in &[goal, after, before][..2 + usize::from(has_goal_moved)] {
                self.achieved.extend(achieved_after(step + 1));
                self.desired.extend(*goal);
                self.attachments.push(Arc::clone(&attachment));
            }
        }
    }

    /// Writes the new goals into the batch, and asks the task for all their rewards at once.
    pub fn apply(self, replay: &ReplayBuffer, batch: &mut Batch) -> Result<()> {
        let Some(hindsight) = replay.hindsight.as_ref().filter(|_| !self.terms.is_empty()) else { return Ok(()) };
        for (row, goal) in self.goals {
            batch.states.row_mut(row)[hindsight.desired.clone()].copy_from_slice(goal);
            batch.next_states.row_mut(row)[hindsight.desired.clone()].copy_from_slice(goal);
            batch.rewards[row] = 0.0;
        }
        let shape = (self.attachments.len(), hindsight.achieved.len() / size_of::<f32>());
        let matrix =
            |bytes: &[u8]| Array2::from_shape_vec(shape, bytemuck::pod_collect_to_vec(bytes)).map_err(Error::invalid);
        let request = (matrix(&self.achieved)?, matrix(&self.desired)?, self.attachments);
        let (outcomes, mut first, mut ended) = (hindsight.rewards.outcomes(request)?, 0, None);
        let unit = replay.return_scale().map_or(1.0, |scale| scale.unit() as f32);
        for RewardTerm { row, weight, stored, has_goal_moved } in self.terms {
            let (relabelled, after) = (outcomes[first], outcomes[first + 1]);
            let before = outcomes[first + 1 + usize::from(has_goal_moved)];
            first += 2 + usize::from(has_goal_moved);
            if ended == Some(row) {
                continue;
            }
            // By the contract, a step is paid for the goal that it arrives at. Some tasks move the goal after they have paid.
            let explains = |reward: f32| (reward - stored.reward).abs() <= 1e-5 * stored.reward.abs().max(unit);
            let own = if explains(before.reward) && !explains(after.reward) { before } else { after };
            // What the goal does not explain stays. Without its cost, a crash would be a cheap way to end an episode.
            batch.rewards[row] += weight * (relabelled.reward + (stored.reward - own.reward));
            let wins = || hindsight.winning_reward.is_some_and(|winning| relabelled.reward >= winning);
            if relabelled.terminated.unwrap_or_else(wins) {
                (batch.discounts[row], ended) = (0.0, Some(row));
            } else if stored.mask == 0.0 && own.terminated == Some(true) {
                // Only its own goal had ended it.
                batch.discounts[row] = weight * replay.discount_factor;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use ndarray::ArrayView2;

    use super::*;
    use crate::environments::{Action, Environment, EnvironmentFactory, GoalOutcome, Space, Transition};

    /// It pays 10 at its goal, which ends an episode, less the cost that a step has attached.
    struct Line;

    impl Environment for Line {
        fn observation_space(&self) -> Space {
            Space::dictionary(["achieved_goal", "desired_goal"].map(|name| (name, Space::vector(1))))
        }

        fn action_space(&self) -> Space {
            Space::discrete(2)
        }

        fn reset(&mut self, _: u64) -> Result<State> {
            Ok(State::first([0.0, 1.0]))
        }

        fn step(&mut self, _: &Action) -> Result<State> {
            Ok(State::terminal([1.0, 1.0], 10.0))
        }

        fn goal_outcomes(
            &mut self,
            achieved: ArrayView2<f32>,
            desired: ArrayView2<f32>,
            attachments: &[&[u8]],
        ) -> Result<Vec<GoalOutcome>> {
            let outcome = |((achieved, desired), cost): ((&f32, &f32), &&[u8])| {
                let is_there = achieved == desired;
                let cost = cost.first().copied().map_or(0.0, f32::from);
                GoalOutcome::new(if is_there { 10.0 - cost } else { 0.0 }, Some(is_there))
            };
            Ok(achieved.iter().zip(&desired).zip(attachments).map(outcome).collect())
        }
    }

    /// The place, the goal, the reward and whether it goes on, for each transition that is drawn with another goal.
    fn relabelled(steps: &[([f32; 2], f32)]) -> Vec<(u8, u8, i8, bool)> {
        let task = EnvironmentFactory::new("Line", || Ok(Line)).unwrap();
        let replay = ReplayBuffer::new(task.observation_space(), task.action_space(), 2, 1, 0.5).unwrap();
        let mut replay = replay.with_hindsight(1 << 30, GoalRewards::new(&task)).unwrap();
        let mut state = State::first([0.0, 9.0]);
        for &(seen, reward) in steps {
            let mut next = State::running(seen, reward);
            next.info.attach(&[seen[0] as u8]);
            replay.store(&[Transition::new(state, 0.into(), next.clone())]).unwrap();
            state = next;
        }
        let batch = replay.sample(100, &mut Random::new(0)).unwrap();
        let states = batch.states.as_floats().unwrap().as_chunks().0;
        let drawn = |(row, &[place, goal]): (usize, &[f32; 2])| {
            (place as u8, goal as u8, batch.rewards[row] as i8, batch.discounts[row] > 0.0)
        };
        Vec::from_iter(BTreeSet::from_iter(states.iter().enumerate().map(drawn)))
    }

    #[test]
    fn the_task_says_what_a_relabelled_step_pays_and_whether_it_ends_though_its_goal_has_moved() {
        let expected = [(1, 2, 8, false), (1, 3, 0, true), (2, 3, 7, false)];
        let still = [([1.0, 9.0], 0.0), ([2.0, 9.0], 0.0), ([3.0, 9.0], 0.0)];
        let moves_before_it_pays = [([1.0, 2.0], 0.0), ([2.0, 3.0], 0.0), ([3.0, 4.0], 0.0)];
        let moves_after_it_pays = [([1.0, 2.0], 0.0), ([2.0, 3.0], 8.0), ([3.0, 4.0], 7.0)];
        for steps in [still, moves_before_it_pays, moves_after_it_pays] {
            assert_eq!(relabelled(&steps), expected);
        }
    }
}
