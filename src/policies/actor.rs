use std::any::Any;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::acting::FrozenNetwork;
use super::{Acting, ActionNoise, ColoredNoise, Decision, Exploration, Frames, Query, Rule, Search, random_action};
use crate::approximation::{Approximation, all_finite, row_major};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Actions, Space, States};
use crate::error::{ensure, ensure_kind};
use crate::random::Random;
use crate::{Error, Result};

/// The part of a trained agent that chooses actions, as [`Agent::actor`](crate::agents::Agent::actor) gives it. It holds an
/// [`Acting`], which gives outputs, and the [`Decision`] that turns those into actions.
#[derive(derive_more::Debug)]
#[debug("Actor({:?}, {decision:?})", acting.describe())]
pub struct Actor {
    pub(crate) acting: Box<dyn Acting>,
    pub(super) rule: Option<Rule>,
    pub(super) decision: Decision,
    pub(super) epsilon: f64,
    pub(super) sampling: bool,
    pub(super) critic: Option<FrozenNetwork>,
    /// What the critic's outputs for each action are.
    pub(super) critic_outputs: Decision,
    pub(crate) has_value_output: bool,
    /// How it searches, if its network was trained by search.
    pub(crate) search: Option<Search>,
    pub(super) noise: Option<Noise>,
}

/// How an actor explores, if not by ε or plain sampling.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Noise {
    Colored(ColoredNoise),
    Action(ActionNoise, f64),
    OfLayers,
}

impl Actor {
    /// An actor that takes the best action by a copy of `network`.
    pub fn new(network: &Approximation, decision: Decision) -> Result<Self> {
        Ok(Self::custom(FrozenNetwork::of(network)?, decision))
    }

    /// An actor that takes the best action by outputs that your own code gives, such as the results of a search.
    pub fn custom(acting: impl Acting, decision: Decision) -> Self {
        let (acting, critic_outputs) = (Box::new(acting), Decision::Values);
        Self {
            acting,
            rule: None,
            decision,
            epsilon: 0.0,
            sampling: false,
            critic: None,
            critic_outputs,
            has_value_output: false,
            search: None,
            noise: None,
        }
    }

    /// Takes a random action with this probability.
    #[must_use]
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Samples from the policy's distribution, if it has one, instead of taking the likeliest action.
    #[must_use]
    pub fn with_sampling(self, sampling: bool) -> Self {
        Self { sampling, ..self }
    }

    /// Samples from the policy's distribution with this noise, as [`Exploration::Colored`] does.
    #[must_use]
    pub fn with_colored_noise(self, noise: ColoredNoise) -> Self {
        Self { noise: Some(Noise::Colored(noise)), ..self }
    }

    /// Adds this noise to its actions, as [`Exploration::Perturbed`] does.
    #[must_use]
    pub fn with_action_noise(self, noise: ActionNoise, deviation: f64) -> Self {
        Self { noise: Some(Noise::Action(noise, deviation)), ..self }
    }

    /// Draws new noise for the network's noisy layers before each step.
    #[must_use]
    pub fn with_noisy_layers(self) -> Self {
        Self { noise: Some(Noise::OfLayers), ..self }
    }

    /// Gives the network the [`features`](Approximation::features) of `encoder` in place of observations.
    pub fn with_encoder(mut self, encoder: &Approximation) -> Result<Self> {
        let custom = || Error::invalid("an actor from `Actor::custom` takes no encoder; run it in `Acting::outputs`");
        let own = self.network_mut().ok_or_else(custom)?;
        encoder.check_encoder_of(&own.network)?;
        own.encoder = Some(encoder.frozen()?);
        Ok(self)
    }

    /// Applies a rule of your own to the outputs before the decision reads them.
    pub fn with_rule(self, rule: Rule) -> Result<Self> {
        if let Some(own) = self.network() {
            rule.expression(own.network.outputs())?;
        }
        Ok(Self { rule: Some(rule), ..self })
    }

    /// Keeps a copy of the agent's critic, so that the actor can be [asked for values](super::TestAgent::values). The critic's
    /// first head gives the state's value, or those of [`CriticActions`](super::CriticActions).
    pub fn with_critic(self, critic: &Approximation) -> Result<Self> {
        Ok(Self { critic: Some(FrozenNetwork::of(critic)?), has_value_output: false, ..self })
    }

    /// Says that the critic gives a distribution of returns, in the form of [`Decision::Returns`] or [`Decision::Quantiles`].
    #[must_use]
    pub fn with_critic_outputs(self, critic_outputs: Decision) -> Self {
        Self { critic_outputs, ..self }
    }

    /// Says that the last output is the state's value, so that the actor can be asked for values without a critic.
    #[must_use]
    pub fn with_value_output(self) -> Self {
        Self { critic: None, has_value_output: true, ..self }
    }

    /// `None` for an actor from [`custom`](Self::custom).
    pub(super) fn network(&self) -> Option<&FrozenNetwork> {
        (&*self.acting as &dyn Any).downcast_ref()
    }

    pub(super) fn network_mut(&mut self) -> Option<&mut FrozenNetwork> {
        (&mut *self.acting as &mut dyn Any).downcast_mut()
    }

    /// The decision, or the reason why imitation cannot train through this actor.
    pub(crate) fn decision_for_imitation(&self) -> Result<Decision> {
        let custom =
            || Error::invalid("this agent acts by an `Acting` of its own, which imitation cannot train through");
        let network = self.network().ok_or_else(custom)?;
        ensure!(!network.is_recurrent(), "imitation cannot train a recurrent policy; try ppo");
        ensure!(self.rule.is_none(), "this agent acts by a `Rule` of its own, which imitation cannot train through");
        Ok(self.decision)
    }

    /// Refuses networks that would ignore what the user has stated. `space` is that of the observations which they take.
    pub(crate) fn check_facts(&self, facts: &super::Facts, space: &Space) -> Result<()> {
        let Some(own) = self.network() else { return Ok(()) };
        let first = own.encoder.as_ref().unwrap_or(&own.network);
        for name in &facts.privileged {
            let is_read = first.reads_part(space.part_named(name)?.0);
            ensure!(!is_read, "its actor would read `{name}`, which is privileged; a custom trunk reads every part");
        }
        ensure!(
            facts.picks.is_empty() || own.network.has_picks(),
            "it cannot score the members of a set, as `picks` needs"
        );
        Ok(())
    }

    pub(super) fn try_clone(&self) -> Result<Self> {
        let critic = self.critic.as_ref().map(|critic| FrozenNetwork::of(&critic.network)).transpose()?;
        Ok(Self {
            acting: self.acting.try_clone()?,
            rule: self.rule.clone(),
            critic,
            noise: self.noise.clone(),
            ..*self
        })
    }

    /// The outputs before any rule.
    pub(super) fn raw_outputs(&mut self, query: Query, random: &mut Random) -> Result<Array2<f32>> {
        let (outputs, states) = (self.acting.outputs(query, random)?, query.states().len());
        let (rows, columns) = outputs.dim();
        ensure!(rows == states && columns > 0, "the actor gave outputs of ({rows}, {columns}) for {states} states");
        Ok(outputs)
    }

    /// The outputs that the decision reads.
    pub(super) fn outputs(&mut self, query: Query, space: &Space, random: &mut Random) -> Result<Array2<f32>> {
        let mut outputs = self.raw_outputs(query, random)?;
        if let Some(rule) = &self.rule {
            outputs = rule.apply(&outputs)?;
        }
        let source = if self.rule.is_some() { "the actor's rule" } else { "the actor" };
        ensure_kind!(NonFinite, all_finite(&row_major(&outputs)), "{source} gives a number that is not finite");
        let width = self.decision.width(space, outputs.ncols())?;
        Ok(outputs.slice_move(ndarray::s![.., ..width]))
    }

    pub(super) fn act(&mut self, query: Query, space: &Space, random: &mut Random) -> Result<Actions> {
        let outputs = self.step(query, space, random)?;
        self.decide(query.states(), outputs, space, random)
    }

    /// The outputs for states that are acted on.
    pub(super) fn step(&mut self, query: Query, space: &Space, random: &mut Random) -> Result<Array2<f32>> {
        if let (true, Some(own)) = (matches!(self.noise, Some(Noise::OfLayers)), self.network_mut()) {
            own.network.draw_noise_from(random)?;
        }
        let outputs = self.outputs(query, space, random)?;
        // A recurrent critic must see every state of an episode to value a later one.
        if let Some(critic) = &mut self.critic {
            critic.hidden_state.follow(&mut critic.network, query)?;
        }
        Ok(outputs)
    }

    pub(super) fn decide(
        &mut self,
        states: &States,
        outputs: Array2<f32>,
        space: &Space,
        random: &mut Random,
    ) -> Result<Actions> {
        let exploration = match &mut self.noise {
            Some(Noise::Colored(noise)) => Exploration::Colored(noise),
            Some(Noise::Action(noise, deviation)) => Exploration::Perturbed(noise, *deviation),
            _ if self.sampling => Exploration::EpsilonSample(self.epsilon),
            _ if self.epsilon == 0.0 => Exploration::Greedy,
            _ => Exploration::EpsilonGreedy(self.epsilon),
        };
        self.decision.actions(states, space, exploration, random, || Ok(outputs))
    }

    /// The moves that a search finds, if the actor has any simulations. `frames` preprocesses the positions that it meets.
    pub(super) fn act_by_search(
        &mut self,
        states: &States,
        frames: &mut Frames,
        space: &Space,
        random: &mut Random,
    ) -> Result<Option<Actions>> {
        let (epsilon, sampling, search) = (self.epsilon, self.sampling, self.search.filter(|own| own.simulations > 0));
        let (Some(search), Some(own)) = (search, self.network_mut()) else { return Ok(None) };
        let roots = states.iter().map(|state| state.position()).collect::<Result<Vec<_>>>()?;
        let results = search.run_with((frames, &mut own.network), &roots, sampling.then_some(&mut *random))?;
        let act = |(state, result): (_, &super::SearchResult)| match random.chance(epsilon) {
            true => random_action(space, state, random),
            false => Action::Discrete(result.action),
        };
        Ok(Some(states.iter().zip(&results).map(act).collect()))
    }

    /// Walks the hidden states of the actor and its critic. A custom actor's walk has its weights too.
    pub(super) fn checkpoint_episodes(&mut self, archive: &mut Archive) -> Result<()> {
        if let Some(critic) = &mut self.critic {
            archive.child("critic", &mut critic.hidden_state)?;
        }
        match self.network_mut() {
            Some(own) => {
                archive.child("encoder", &mut own.encoder_state)?;
                archive.child("actor", &mut own.hidden_state)
            }
            None => self.checkpoint(archive),
        }
    }

    /// Walks the weights and the hidden state, without the critic's.
    pub(super) fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        self.search.iter_mut().try_for_each(|search| archive.value("search", search))?;
        match self.network_mut() {
            Some(own) => own.checkpoint(archive),
            // The prefix keeps an author's names apart from the test agent's own, such as `random`.
            None => archive.child("actor", &mut *self.acting),
        }
    }
}
