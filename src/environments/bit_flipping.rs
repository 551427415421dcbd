//! The task that hindsight was invented on (Andrychowicz et al. 2017): flip one bit a step until all match a goal.

use super::canvas::{Canvas, INK, PAPER, rectangle};
use super::{Action, Environment, Goals, Image, Space, State};
use crate::Result;
use crate::random::Random;

pub(super) struct BitFlipping {
    bits: Vec<f32>,
    goal: Vec<f32>,
    /// For a step that does not reach the goal. One that does pays 1 more.
    step_reward: f32,
    observations: Space,
}

impl BitFlipping {
    pub fn new(bits: usize, step_reward: f32) -> Self {
        let parts =
            ["achieved_goal", "desired_goal", "observation"].map(|name| (name, Space::floats(&[bits], 0.0, 1.0)));
        Self { bits: vec![0.0; bits], goal: vec![0.0; bits], step_reward, observations: Space::dictionary(parts) }
    }

    fn observation(&self) -> Vec<f32> {
        [&self.bits[..], &self.goal, &self.bits].concat()
    }
}

impl Environment for BitFlipping {
    fn observation_space(&self) -> Space {
        self.observations.clone()
    }

    fn action_space(&self) -> Space {
        Space::discrete(self.bits.len())
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let mut random = Random::new(seed);
        self.bits.fill_with(|| random.below(2) as f32);
        self.goal.clone_from(&self.bits);
        while self.goal == self.bits {
            self.goal.fill_with(|| random.below(2) as f32);
        }
        Ok(State::first(self.observation()))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.action_space().check_action(action)?;
        let bit = &mut self.bits[action.discrete()?];
        *bit = 1.0 - *bit;
        let is_reached = self.bits == self.goal;
        let mut state = State::after_step(self.observation(), self.step_reward + f32::from(is_reached), is_reached);
        state.info.set_flag("is_success", is_reached);
        Ok(state)
    }

    /// The bits, under the goal's.
    fn render(&mut self) -> Result<Image> {
        let width = self.bits.len() as f64;
        let mut canvas = Canvas::new([480, 120], [width / 2.0, 1.0], width, INK)?;
        for (bottom, row) in [(0.0, &self.bits), (1.0, &self.goal)] {
            for (left, _) in (0..).map(f64::from).zip(row).filter(|&(_, &bit)| bit > 0.0) {
                canvas.polygon(rectangle([left + 0.1, bottom + 0.1], [left + 0.9, bottom + 0.9]), PAPER);
            }
        }
        canvas.finish()
    }

    fn goal_rewards(&mut self, achieved: Goals, desired: Goals) -> Result<Vec<f32>> {
        let rows = achieved.outer_iter().zip(desired.outer_iter());
        Ok(rows.map(|(bits, goal)| self.step_reward + f32::from(bits == goal)).collect())
    }
}
