use ndarray::{Array2, s};

use super::{Support, epsilon_greedy};
use crate::Result;
use crate::approximation::Approximation;
use crate::environments::{Actions, Observations, Space, States};
use crate::error::ensure;
use crate::random::Random;

/// What a network's first outputs mean for the choice of an action. Any further outputs are passed over.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Decision {
    /// A value for each action.
    Values,
    /// For each action, logits over a support of returns.
    Returns(Support),
}

/// The part of a trained agent that chooses actions, as [`Agent::actor`](crate::agents::Agent::actor) gives it.
#[derive(Debug)]
pub struct Actor {
    network: Approximation,
    decision: Decision,
    pub(super) epsilon: f64,
}

impl Actor {
    /// An actor that takes the best action by a copy of `network`.
    pub fn new(network: &Approximation, decision: Decision) -> Result<Self> {
        Ok(Self { network: network.frozen()?, decision, epsilon: 0.0 })
    }

    /// The same actor, taking a random action with this chance.
    #[must_use]
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    pub(super) fn try_clone(&self) -> Result<Self> {
        Ok(Self { network: self.network.frozen()?, ..*self })
    }

    pub(super) fn outputs(&mut self, states: &States) -> Result<Array2<f32>> {
        self.network.predict(&Observations::of(states)?)
    }

    pub(super) fn act(&mut self, states: &States, space: &Space, random: &mut Random) -> Result<Actions> {
        let (decision, available) = (self.decision, self.network.outputs());
        let needed = space.size()
            * match decision {
                Decision::Values => 1,
                Decision::Returns(support) => support.atoms(),
            };
        ensure!(needed <= available, "an actor for {space} needs {needed} outputs, and its network has {available}");
        epsilon_greedy(states, space, self.epsilon, random, || {
            let outputs = self.outputs(states)?.slice_move(s![.., ..needed]);
            Ok(match decision {
                Decision::Values => outputs,
                Decision::Returns(support) => support.means(&outputs),
            })
        })
    }
}
