//! An export's network and its rule, which the graph takes as one instruction.

use crate::approximation::{Standalone, Tape};
use crate::environments::{Observation, Space};
use crate::onnx::Tensor;
use crate::policies::rule::Stack;
use crate::policies::{Actor, Decision, Rule};
use crate::{Device, Error, Result};

pub(super) struct Network {
    pub standalone: Standalone,
    pub rule: Option<Rule>,
}

/// What a [`Network`] writes to as it runs. The buffers reach their full size in the first pass, and a clone keeps that size.
#[derive(Clone, Default)]
pub(super) struct NetworkBuffers(Tape, Stack);

impl Network {
    /// As much of an actor as its best actions need, and the decision that gives them.
    pub fn of(actor: &Actor, actions: &Space) -> Result<(Self, Decision)> {
        let exported = if actor.network().is_some() { None } else { Some(actor.acting.export()?) };
        let actor = exported.as_ref().unwrap_or(actor);
        let own =
            actor.network().ok_or_else(|| Error::invalid("`Acting::export` must give an actor from `Actor::new`"))?;
        let (decision, all) = (actor.decision.greedy(actions), own.network.outputs());
        let outputs = if actor.rule.is_some() { all } else { decision.width(actions, all)? };
        let standalone = Standalone::of(own.encoder.as_ref(), &own.network, outputs)?;
        Ok((Self { standalone, rule: actor.rule.clone() }, decision))
    }

    /// An actor with the same weights, for batches.
    pub fn actor(&self, decision: Decision, device: Device) -> Result<Actor> {
        Ok(Actor { rule: self.rule.clone(), ..Actor::new(&self.standalone.approximation(device)?, decision)? })
    }

    pub fn outputs(&self) -> Result<usize> {
        let outputs = self.standalone.outputs();
        self.rule.as_ref().map_or(Ok(outputs), |rule| rule.width(outputs))
    }

    pub fn hidden_size(&self) -> usize {
        self.standalone.memory_size()
    }

    /// Gives the outputs, and moves `hidden_state` on by a step.
    #[inline]
    pub fn run<'a>(
        &self,
        input: &Observation,
        hidden_state: &mut [f32],
        buffers: &'a mut NetworkBuffers,
    ) -> &'a mut [f32] {
        let outputs = self.standalone.predict(input, hidden_state, &mut buffers.0);
        if let Some(rule) = &self.rule { rule.run(outputs, &mut buffers.1) } else { outputs }
    }

    /// Gives the outputs, and the next hidden state if there is one.
    pub fn to_onnx<'a>(
        &self,
        inputs: &[Tensor<'a>],
        hidden_state: Option<Tensor<'a>>,
    ) -> Result<(Tensor<'a>, Option<Tensor<'a>>)> {
        let (outputs, next) = self.standalone.to_onnx(inputs, hidden_state)?;
        let Some(rule) = &self.rule else { return Ok((outputs, next)) };
        Ok((rule.to_onnx(&outputs, self.standalone.outputs())?, next))
    }
}
