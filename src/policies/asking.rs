//! What a trained agent makes of a state, for people to read.

use ndarray::{Array2, Axis, s};

use super::critic::Critic;
use super::{Actor, Decision, TestAgent, Visit, best_action, softmax};
use crate::environments::{Action, Space, State, States};
use crate::error::ensure;
use crate::{Error, ErrorKind, Result};

/// Each asks about the states as if they were the next to be acted on, and changes nothing.
///
/// Values are discounted returns in the units of the task's rewards: any scaling or normalising of rewards is undone. Clipping is not,
/// and SAC's values include its entropy bonus. An agent that takes a compound action as one choice has a column for each combination.
impl TestAgent {
    /// The probability of each discrete action, which is 0 for an illegal one. A Q-learner's are ε-greedy. A compound action has each
    /// choice's options side by side.
    pub fn probabilities(&mut self, states: &States) -> Result<Array2<f32>> {
        let (seen, space) = (self.see(states, Visit::Peek)?, self.scale.agent_space());
        if space.flags() == 0 {
            return Err(unavailable(format!("actions of {space} have no probabilities")));
        }
        let (mut rows, is_greedy, epsilon) = match &mut self.actor {
            Some(actor) => {
                (actor.decided(&seen, space)?, actor.decision != Decision::Distribution, actor.epsilon as f32)
            }
            None => (Array2::zeros((states.len(), space.flags())), false, 1.0),
        };
        for (mut row, state) in rows.outer_iter_mut().zip(&seen) {
            for flags in space.flag_ranges() {
                let mut own = row.slice_mut(s![flags.clone()]);
                let legal = Vec::from_iter(flags.map(|flag| is_legal(state, flag)));
                let (best, count) = (best_action(own.view(), Some(&legal)), legal.iter().filter(|&&flag| flag).count());
                let is_possible = |action: usize| if is_greedy { action == best } else { legal[action] };
                let mut chances =
                    Vec::from_iter((0..own.len()).map(|at| if is_possible(at) { own[at] } else { f32::MIN }));
                softmax(&mut chances);
                for ((place, chance), legal) in own.iter_mut().zip(chances).zip(legal) {
                    *place = if legal { (1.0 - epsilon) * chance + epsilon / count as f32 } else { 0.0 };
                }
            }
        }
        Ok(rows.slice_move(s![.., ..space.flags()]))
    }

    /// The Q-value of each discrete action, which is −∞ for an illegal one.
    pub fn action_values(&mut self, states: &States) -> Result<Array2<f32>> {
        let values = self.ask(states, |actor, seen, space| actor.action_values(seen, space))?;
        values.ok_or_else(|| unavailable("this agent learns no value for each discrete action"))
    }

    /// The Q-value of one action in each state, discrete or continuous, in the environment's units.
    pub fn values_of(&mut self, states: &States, actions: &[Action]) -> Result<Vec<f32>> {
        ensure!(actions.len() == states.len(), "{} states were given {} actions", states.len(), actions.len());
        actions.iter().try_for_each(|action| self.scale.environment_space().check_action(action))?;
        let own = Vec::from_iter(actions.iter().map(|action| self.scale.to_agent(action)));
        let values = self.ask(states, |actor, seen, space| actor.values_of(seen, space, &own))?;
        values.map(Vec::from_iter).ok_or_else(|| unavailable("this agent learns no value of actions"))
    }

    /// The value of each state. For an agent that learns Q-values, it is that of the action which it likes best.
    pub fn values(&mut self, states: &States) -> Result<Vec<f32>> {
        let values = self.ask(states, |actor, seen, space| actor.values(seen, space))?;
        values.map(Vec::from_iter).ok_or_else(|| unavailable("this agent learns no values"))
    }

    fn ask(
        &mut self,
        states: &States,
        question: impl FnOnce(&mut Actor, &States, &Space) -> Result<Option<Array2<f32>>>,
    ) -> Result<Option<Array2<f32>>> {
        let seen = self.see(states, Visit::Peek)?;
        let Some(actor) = &mut self.actor else { return Ok(None) };
        let scale =
            self.reward_scale.ok_or_else(|| unavailable("an exported policy keeps no values; ask its model"))?;
        Ok(question(actor, &seen, self.scale.agent_space())?.map(|values| values / scale as f32))
    }
}

impl Actor {
    /// Its outputs after its rule, as far as its decision reads them, and with distributions of returns made into means.
    fn decided(&mut self, states: &States, space: &Space) -> Result<Array2<f32>> {
        let outputs = self.ruled(states, space, Visit::Peek)?;
        Ok(self.decision.action_values(outputs))
    }

    fn action_values(&mut self, states: &States, space: &Space) -> Result<Option<Array2<f32>>> {
        let values = match (space.choices(), self.decision) {
            (None, _) => None,
            (Some(choices), Decision::Distribution) => {
                self.critic.judge(states, None)?.filter(|all| all.ncols() == choices)
            }
            _ => Some(self.decided(states, space)?),
        };
        Ok(values.map(|mut values| {
            let illegal = values.indexed_iter_mut().filter(|&((row, action), _)| !is_legal(&states[row], action));
            illegal.for_each(|(_, value)| *value = f32::NEG_INFINITY);
            values
        }))
    }

    fn values_of(&mut self, states: &States, space: &Space, actions: &[Action]) -> Result<Option<Array2<f32>>> {
        if self.critic.takes_actions() {
            let rows = Array2::from_shape_fn((actions.len(), space.axes()), |(row, axis)| actions[row].axes()[axis]);
            let means = |outputs: Array2<f32>| outputs.sum_axis(Axis(1)).insert_axis(Axis(1)) / outputs.ncols() as f32;
            return Ok(self.critic.judge(states, Some(&rows))?.map(means));
        }
        let pick = |all: Array2<f32>| {
            Array2::from_shape_fn((all.nrows(), 1), |(row, _)| all[[row, actions[row].choices()[0]]])
        };
        Ok(self.action_values(states, space)?.map(pick))
    }

    fn values(&mut self, states: &States, space: &Space) -> Result<Option<Array2<f32>>> {
        if matches!(self.critic, Critic::LastOutput) {
            return Ok(Some(self.outputs(states, Visit::Peek)?.slice_move(s![.., -1..])));
        }
        let outputs = self.decided(states, space)?;
        let best = |(row, state): (ndarray::ArrayView1<f32>, &State)| match self.decision {
            _ if space.choices().is_some() => best_action(row, state.legal_actions.as_deref()).into(),
            Decision::Squashed => Vec::from_iter(row.iter().take(space.axes()).map(|mean| mean.tanh())).into(),
            _ => Action::from(Vec::from_iter(row.iter().take(space.axes()).copied())),
        };
        let best = Vec::from_iter(outputs.outer_iter().zip(states).map(best));
        self.values_of(states, space, &best)?.map_or_else(|| self.critic.judge(states, None), |values| Ok(Some(values)))
    }
}

fn is_legal(state: &State, flag: usize) -> bool {
    state.legal_actions.as_ref().is_none_or(|legal| legal[flag])
}

fn unavailable(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}
