use ndarray::{Array2, s};

use super::critic::Critic;
use super::{Decision, Distribution, HiddenState, Rule, SquashedSample, Visit, best_action, random_action};
use crate::approximation::{Approximation, Standalone};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, Observations, Space, State, States};
use crate::error::ensure;
use crate::random::Random;
use crate::{Error, ErrorKind, Result};

/// The part of a trained agent that chooses actions, as [`Agent::actor`](crate::agents::Agent::actor) gives it.
#[derive(Debug)]
pub struct Actor {
    encoder: Option<Approximation>,
    network: Approximation,
    hidden: HiddenState,
    pub(super) critic: Critic,
    pub(super) rule: Option<Rule>,
    pub(super) decision: Decision,
    pub(super) epsilon: f64,
    pub(super) sampling: bool,
}

impl Actor {
    /// An actor that takes the best action by a copy of `network`.
    pub fn new(network: &Approximation, decision: Decision) -> Result<Self> {
        Ok(Self {
            encoder: None,
            network: network.frozen()?,
            hidden: HiddenState::default(),
            critic: Critic::None,
            rule: None,
            decision,
            epsilon: 0.0,
            sampling: false,
        })
    }

    /// The same actor, taking a random action with this chance.
    #[must_use]
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// The same actor, drawing from its distribution, if it has one, and not taking the likeliest action.
    #[must_use]
    pub fn with_sampling(self, sampling: bool) -> Self {
        Self { sampling, ..self }
    }

    /// The same actor, for a network that takes the [`features`](Approximation::features) of another.
    pub fn with_encoder(self, encoder: &Approximation) -> Result<Self> {
        Ok(Self { encoder: Some(encoder.frozen()?), ..self })
    }

    /// The same actor, deciding on what a rule of your own makes of the network's outputs.
    pub fn with_rule(self, rule: Rule) -> Result<Self> {
        rule.width(self.network.outputs())?;
        Ok(Self { rule: Some(rule), ..self })
    }

    /// The same actor with a copy of the agent's critic, so that it can be [asked for values](super::TestAgent::values). The critic's
    /// first head gives the state's value, each discrete action's, or that of the continuous action which it is given.
    pub fn with_critic(self, critic: &Approximation) -> Result<Self> {
        Ok(Self { critic: Critic::of(critic)?, ..self })
    }

    /// The same for a network whose last output is the state's value.
    #[must_use]
    pub fn with_value_output(self) -> Self {
        Self { critic: Critic::LastOutput, ..self }
    }

    pub(crate) fn has_value_output(&self) -> bool {
        matches!(self.critic, Critic::LastOutput)
    }

    /// Its decision, if that reads the network's outputs as they are.
    pub(crate) fn plain_decision(&self) -> Result<Decision> {
        ensure!(self.rule.is_none(), "this agent acts by a `Rule` of its own, which imitation cannot train through");
        ensure!(self.network.memory_size() == 0, "imitation cannot train a recurrent policy; try ppo");
        Ok(self.decision)
    }

    /// Its layers, on one line.
    pub(crate) fn describe(&self) -> String {
        Vec::from_iter(self.encoder.iter().chain([&self.network]).map(Approximation::describe)).join("; then ")
    }

    pub(super) fn try_clone(&self) -> Result<Self> {
        let encoder = self.encoder.as_ref().map(Approximation::frozen).transpose()?;
        Ok(Self {
            encoder,
            network: self.network.frozen()?,
            hidden: HiddenState::default(),
            critic: self.critic.try_clone()?,
            rule: self.rule.clone(),
            ..*self
        })
    }

    /// No more of it than its best actions need.
    pub(super) fn standalone(&self, actions: &Space) -> Result<(Standalone, Decision)> {
        let decision = self.decision.greedy(actions);
        let outputs = if self.rule.is_some() {
            self.network.outputs()
        } else {
            decision.width(actions, self.network.outputs())?
        };
        Ok((Standalone::of(self.encoder.as_ref(), &self.network, outputs)?, decision))
    }

    pub(super) fn outputs(&mut self, states: &States, visit: Visit) -> Result<Array2<f32>> {
        let observations = Observations::of(states)?;
        let features = self.encoder.as_mut().map(|encoder| encoder.features(&observations)).transpose()?;
        self.hidden.predict(&mut self.network, (states, features.as_ref().unwrap_or(&observations)), visit)
    }

    /// The outputs that its decision reads, after its rule.
    pub(super) fn ruled(&mut self, states: &States, space: &Space, visit: Visit) -> Result<Array2<f32>> {
        let outputs = self.outputs(states, visit)?;
        let outputs = self.rule.iter().try_fold(outputs, |outputs, rule| rule.apply(&outputs))?;
        if !outputs.iter().all(|output| output.is_finite()) {
            return Err(Error::new(ErrorKind::NonFinite, "the actor's rule gives a number that is not finite"));
        }
        let needed = self.decision.width(space, outputs.ncols())?;
        Ok(outputs.slice_move(s![.., ..needed]))
    }

    /// As `act`, for states that are at these places of a larger batch.
    pub(super) fn act_at(
        &mut self,
        places: &[usize],
        states: &States,
        space: &Space,
        random: &mut Random,
    ) -> Result<Actions> {
        let (mut all, size) = (std::mem::take(&mut self.hidden), self.network.memory_size());
        all.exchange(&mut self.hidden, places, size);
        let actions = self.act(states, space, random);
        all.exchange(&mut self.hidden, places, size);
        self.hidden = all;
        actions
    }

    pub(super) fn act(&mut self, states: &States, space: &Space, random: &mut Random) -> Result<Actions> {
        let (size, distribution) = (space.size(), Distribution::over(space));
        let outputs = self.ruled(states, space, Visit::Testing)?;
        self.critic.follow(states)?;
        let outputs = match self.decision {
            Decision::Squashed if self.sampling => SquashedSample::draw(&outputs, random).actions,
            Decision::Squashed => outputs.slice(s![.., ..size]).mapv(f32::tanh),
            decision => decision.action_values(outputs),
        };
        let choose = |(state, row): (&State, ndarray::ArrayView1<f32>)| {
            let legal = state.legal_actions.as_deref();
            match self.decision {
                _ if random.chance(self.epsilon) => random_action(space, state, random),
                Decision::Values | Decision::Returns(_) | Decision::Quantiles { .. } => best_action(row, legal).into(),
                Decision::Distribution if self.sampling => distribution.sample(&row.to_vec(), legal, random),
                Decision::Distribution => distribution.mode(&row.to_vec(), legal),
                Decision::Action | Decision::Squashed => row.to_vec().into(),
            }
        };
        Ok(states.iter().zip(outputs.outer_iter()).map(choose).collect())
    }
}

impl Actor {
    /// Its memory and its critic's.
    #[cfg(all(feature = "cli", unix))]
    pub(super) fn checkpoint_memory(&mut self, archive: &mut Archive) -> Result<()> {
        if let Some(hidden) = self.critic.hidden_state() {
            archive.child("critic", hidden)?;
        }
        archive.child("actor", &mut self.hidden)
    }

    /// Its weights and its memory. Its networks do not learn, so they have nothing else to keep.
    pub(super) fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        for (name, network) in
            self.encoder.iter_mut().map(|own| ("encoder", own)).chain([("network", &mut self.network)])
        {
            let mut parameters = network.parameters()?;
            archive.array(name, &mut parameters)?;
            archive.is_loading().then(|| network.set_parameters(&parameters)).transpose()?;
        }
        self.hidden.checkpoint(archive)
    }
}
