//! The probabilities and the values that a trained agent gives a state, for people to read.

use ndarray::{Array2, Axis, s};

use super::{Actor, CriticActions, Exploration, Query, TestAgent, best_action, softmax};
use crate::environments::{Action, Observations, Space, State, States};
use crate::error::{ensure, ensure_kind};
use crate::random::Random;
use crate::{Error, Result};

/// These methods ask about the states as if they were the next to be acted on, and change nothing.
///
/// Values are discounted returns in the units of the task's rewards: any scaling or normalising of rewards is undone. Clipping is not,
/// and SAC's values include its entropy bonus. An agent that takes a compound action as one choice has a column for each combination.
impl TestAgent {
    /// The probability of each discrete action, which is 0 for an illegal one. A Q-learner's are ε-greedy. A compound action has each
    /// choice's options side by side.
    pub fn probabilities(&mut self, states: &States) -> Result<Array2<f32>> {
        let (seen, space) = (self.preprocess(Query::peek(states))?, &self.scale.agent_space);
        ensure_kind!(Unavailable, space.flags() > 0, "actions of {space} have no probabilities");
        let (mut rows, is_greedy, epsilon) = match &mut self.actor {
            Some(actor) => {
                let outputs = actor.outputs(Query::peek(&seen), space, &mut self.random.clone())?;
                (actor.decision.action_values(outputs), !actor.decision.is_stochastic(), actor.epsilon as f32)
            }
            None if self.script.is_some() => return Err(Error::unavailable("a scripted agent gives no probabilities")),
            None => (Array2::zeros((states.len(), space.flags())), false, 1.0),
        };
        for (mut row, state) in rows.outer_iter_mut().zip(&seen) {
            for flags in space.flag_ranges() {
                let mut own = row.slice_mut(s![flags.clone()]);
                let legal = Vec::from_iter(flags.map(|flag| is_legal(state, flag)));
                let (best, count) = (best_action(own.view(), Some(&legal)), legal.iter().filter(|&&flag| flag).count());
                let is_possible = |action: usize| if is_greedy { action == best } else { legal[action] };
                let mut probabilities =
                    Vec::from_iter((0..own.len()).map(|at| if is_possible(at) { own[at] } else { f32::MIN }));
                softmax(&mut probabilities);
                for ((place, probability), legal) in own.iter_mut().zip(probabilities).zip(legal) {
                    *place = if legal { (1.0 - epsilon) * probability + epsilon / count as f32 } else { 0.0 };
                }
            }
        }
        Ok(rows.slice_move(s![.., ..space.flags()]))
    }

    /// The Q-value of each discrete action, which is −∞ for an illegal one.
    pub fn action_values(&mut self, states: &States) -> Result<Array2<f32>> {
        self.ask(states, "value for each discrete action", |question| question.action_values())
    }

    /// The Q-value of one action in each state, discrete or continuous, in the environment's units.
    pub fn values_of(&mut self, states: &States, actions: &[Action]) -> Result<Vec<f32>> {
        ensure!(actions.len() == states.len(), "{} states were given {} actions", states.len(), actions.len());
        actions.iter().try_for_each(|action| self.scale.environment_space.check_action(action))?;
        let own = Vec::from_iter(actions.iter().map(|action| self.scale.to_agent(action)));
        self.ask(states, "value of actions", |question| question.values_of(&own)).map(Vec::from_iter)
    }

    /// The value of each state. For an agent that learns Q-values, it is that of the best action.
    pub fn values(&mut self, states: &States) -> Result<Vec<f32>> {
        self.ask(states, "values", |question| question.values()).map(Vec::from_iter)
    }

    /// Undoes the scaling of rewards in an answer. `kind` names the values, in case the agent learns none.
    fn ask(&mut self, states: &States, kind: &str, answer: impl Fn(&mut Question) -> Answer) -> Result<Array2<f32>> {
        let has_critic = self.actor.as_ref().is_some_and(|actor| actor.critic.is_some());
        let lacks_parts = has_critic && states.iter().any(|state| self.frames.is_deployed((&state.observation).into()));
        ensure!(!lacks_parts, "the critic reads the privileged parts, so values need observations that have them");
        let seen = self.preprocess(Query::peek(states))?;
        let not_learned = || Error::unavailable(format!("this agent learns no {kind}"));
        let actor = self.actor.as_mut().ok_or_else(not_learned)?;
        let exported = || Error::unavailable("an exported policy keeps no values; ask its model");
        let scale = self.reward_scale.ok_or_else(exported)?;
        let mut question = Question { actor, states: &seen, space: &self.scale.agent_space, random: &self.random };
        Ok(answer(&mut question)?.ok_or_else(not_learned)? / scale as f32)
    }
}

/// A row of values for each state, or `None` if the agent learns none of that kind.
type Answer = Result<Option<Array2<f32>>>;

/// An actor and the preprocessed states that it is asked about.
struct Question<'a> {
    actor: &'a mut Actor,
    states: &'a States,
    space: &'a Space,
    /// Each search gets a clone, so that asking leaves the agent's random stream as it is.
    random: &'a Random,
}

impl Question<'_> {
    fn outputs(&mut self) -> Result<Array2<f32>> {
        self.actor.outputs(Query::peek(self.states), self.space, &mut self.random.clone())
    }

    /// The values that the critic's first head gives.
    fn critic(&mut self, actions: Option<&Array2<f32>>) -> Answer {
        let Some(critic) = &mut self.actor.critic else { return Ok(None) };
        let (observations, query) = (Observations::of(self.states)?, Query::peek(self.states));
        let outputs = match actions {
            Some(actions) => critic.hidden_state.step(&mut critic.network, query, (&observations, actions))?,
            None => critic.predict(query)?,
        };
        let outputs = outputs.slice_move(s![.., ..critic.network.first_head_width()]);
        Ok(Some(self.actor.critic_outputs.action_values(outputs)))
    }

    fn action_values(&mut self) -> Answer {
        let values = match (self.space.choices(), self.actor.decision) {
            (None, _) => None,
            (Some(choices), decision) if decision.is_stochastic() => {
                self.critic(None)?.filter(|all| all.ncols() == choices)
            }
            (_, decision) => Some(decision.action_values(self.outputs()?)),
        };
        Ok(values.map(|mut values| {
            let illegal = values.indexed_iter_mut().filter(|&((row, action), _)| !is_legal(&self.states[row], action));
            illegal.for_each(|(_, value)| *value = f32::NEG_INFINITY);
            values
        }))
    }

    fn values_of(&mut self, actions: &[Action]) -> Answer {
        let rows = actions.len();
        if self.actor.critic.as_ref().is_some_and(|critic| critic.network.takes_actions()) {
            let actions = CriticActions::of(self.space, actions)?;
            let means = |outputs: Array2<f32>| outputs.sum_axis(Axis(1)).insert_axis(Axis(1)) / outputs.ncols() as f32;
            return Ok(self.critic(Some(&actions.inputs))?.map(|all| means(actions.pick(all.view(), 1))));
        }
        let pick =
            |all: Array2<f32>| Array2::from_shape_fn((rows, 1), |(row, _)| all[[row, actions[row].choices()[0]]]);
        Ok(self.action_values()?.map(pick))
    }

    fn values(&mut self) -> Answer {
        let (states, space, random) = (self.states, self.space, &mut self.random.clone());
        if self.actor.has_value_output {
            return Ok(Some(self.actor.raw_outputs(Query::peek(states), random)?.slice_move(s![.., -1..])));
        }
        let best = self.actor.decision.actions(states, space, Exploration::Greedy, random, || self.outputs())?;
        self.values_of(&best)?.map_or_else(|| self.critic(None), |values| Ok(Some(values)))
    }
}

fn is_legal(state: &State, flag: usize) -> bool {
    state.legal_actions.as_ref().is_none_or(|legal| legal[flag])
}
