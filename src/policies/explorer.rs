//! A copy of an agent's actor that explores on one thread while the agent learns on another.

use serde::{Deserialize, Serialize};

use super::actor::Noise;
use super::{ActionScale, Actor, Decision, Distribution, Frames, Query, TestAgent, Visit};
use crate::approximation::row_major;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, States};
use crate::random::Random;
use crate::{Error, Result};

pub(crate) struct Explorer {
    frames: Frames,
    actor: Actor,
    scale: ActionScale,
    pub random: Random,
}

/// An action, with what an agent needs in order to learn from it later.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Choice {
    /// It is as the environment takes it.
    pub action: Action,
    /// The action before it was scaled and clipped. It is `None` if the agent itself has chosen it.
    pub unscaled: Option<Action>,
    pub log_probability: Option<f32>,
}

impl Explorer {
    pub fn new(TestAgent { mut frames, actor, scale, random, .. }: TestAgent) -> Result<Self> {
        let actor = Actor { critic: None, ..actor.ok_or_else(|| Error::invalid("the agent has no actor"))? };
        frames.standardizer.iter_mut().for_each(|standardizer| standardizer.hide_unknown_units());
        Ok(Self { frames, actor, scale, random })
    }

    /// Whether its episodes can be handed on, which those of an actor from [`Actor::custom`] cannot.
    pub fn is_one_network(&self) -> bool {
        self.actor.network().is_some()
    }

    /// The states must have been checked.
    pub fn act(&mut self, states: &States) -> Result<Vec<Choice>> {
        let Self { frames, actor, scale, random } = self;
        let see = |(row, state)| Ok(scale.masked(frames.process(row, state, Visit::Testing)?));
        let (seen, space) = (states.iter().enumerate().map(see).collect::<Result<Vec<_>>>()?, &scale.agent_space);
        let outputs = actor.step(Query::act(&seen), space, random)?;
        let (values, width) = (row_major(&outputs).into_owned(), outputs.ncols());
        let chosen = actor.decide(&seen, outputs, space, random)?;
        let distribution = (actor.decision == Decision::Distribution).then(|| Distribution::over(space));
        let mut scorer = distribution.as_ref().map(Distribution::scorer);
        let choices = chosen.into_iter().zip(&seen).zip(values.chunks_exact(width)).map(|((own, state), row)| {
            let score = scorer.as_mut().map(|scorer| scorer.score(row, state.legal_actions.as_deref(), &own));
            let log_probability = score.map(|score| score.log_probability);
            Choice { action: scale.to_environment(&own), unscaled: Some(own), log_probability }
        });
        Ok(choices.collect())
    }

    /// Goes on with the frame stacks, the hidden states, the noise and the random stream of the copy before it.
    pub fn take_over(&mut self, earlier: &mut Self) {
        self.frames.take_histories(&mut earlier.frames);
        self.random.clone_from(&earlier.random);
        if let Some((own, other)) = self.actor.network_mut().zip(earlier.actor.network_mut()) {
            std::mem::swap(&mut own.hidden_state, &mut other.hidden_state);
            std::mem::swap(&mut own.encoder_state, &mut other.encoder_state);
        }
        match (&mut self.actor.noise, earlier.actor.noise.take()) {
            (Some(Noise::Colored(own)), Some(Noise::Colored(other))) => *own = other,
            (Some(Noise::Action(own, _)), Some(Noise::Action(other, _))) => *own = other,
            _ => {}
        }
    }
}

impl Checkpoint for Explorer {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("observations", &mut self.frames)?;
        archive.child("random", &mut self.random)?;
        archive.value("epsilon", &mut self.actor.epsilon)?;
        archive.value("sampling", &mut self.actor.sampling)?;
        archive.value("noise", &mut self.actor.noise)?;
        self.actor.checkpoint(archive)
    }
}
