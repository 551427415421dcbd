use std::fmt;

use super::text::summary;
use super::{Kind, Layer, kinds};
use crate::approximation::plan::ACTIONS;
use crate::environments::Space;

/// A network, as data: a trunk of layers, and any number of heads that each take the trunk's features.
///
/// Its outputs are those of its heads, side by side, or the trunk's own if it has no head.
/// A network has at most 2³⁰ parameters in 4,096 arrays, and its layers lie at most 16 deep within others.
///
/// ```
/// use autodidact::approximation::{Layer, Network};
/// use autodidact::environments::Space;
///
/// let trunk = [Layer::convolution(16, 8, 4), Layer::relu(), Layer::dense(256)];
/// let actor_critic = Network::new(&Space::bytes(&[4, 84, 84]), trunk).head([Layer::dense(6)]).head([Layer::dense(1)]);
/// assert_eq!(actor_critic.outputs()?, 7);
/// assert_eq!(actor_critic.to_string(), "convolution(16, 8, 4), relu, dense(256) -> dense(6) | dense(1)");
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Network {
    pub(in crate::approximation) observation_space: Space,
    pub(in crate::approximation) trunk: Vec<Kind>,
    pub(in crate::approximation) inputs: Vec<(String, usize)>,
    pub(in crate::approximation) heads: Vec<Vec<Kind>>,
}

impl Network {
    /// A trunk over observations of a space. Bytes are divided by 255. An image is flattened, channels last, at the
    /// first layer that takes a vector, or at the end of the trunk.
    pub fn new(observations: &Space, trunk: impl IntoIterator<Item = Layer>) -> Self {
        Self { observation_space: observations.clone(), trunk: kinds(trunk), inputs: Vec::new(), heads: Vec::new() }
    }

    /// Adds a head.
    #[must_use]
    pub fn head(mut self, layers: impl IntoIterator<Item = Layer>) -> Self {
        self.heads.push(kinds(layers));
        self
    }

    /// Gives the heads an input of `size` values after the trunk's features, such as a goal. Each pass is
    /// [given it](crate::approximation::Inputs::with) under this name.
    #[must_use]
    pub fn with_input(mut self, name: &str, size: usize) -> Self {
        if size > 0 {
            self.inputs.push((name.to_owned(), size));
        }
        self
    }

    /// Gives the heads the [input](Self::with_input) named `actions`, as Q(s, a) needs.
    #[must_use]
    pub fn with_actions(self, size: usize) -> Self {
        self.with_input(ACTIONS, size)
    }

    /// The number of outputs, or the reason why these layers do not make a network.
    pub fn outputs(&self) -> crate::Result<usize> {
        Ok(self.plan()?.outputs())
    }

    pub(crate) fn hidden_state_size(&self) -> crate::Result<usize> {
        Ok(self.plan()?.hidden_state_size())
    }
}

/// Its layers on one line, without their initial weights.
impl fmt::Display for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let trunk = if self.trunk.is_empty() { "observation".to_owned() } else { summary(&self.trunk) };
        let inputs = String::from_iter(self.inputs.iter().map(|(name, _)| format!(" + {name}")));
        let heads = Vec::from_iter(self.heads.iter().map(|head| summary(head))).join(" | ");
        write!(formatter, "{trunk}{inputs}{}{heads}", if self.heads.is_empty() { "" } else { " -> " })
    }
}

/// What a network is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It chooses actions.
    Actor,
    /// It judges states or actions.
    Critic,
    /// It does both, as a Q-network or a shared trunk does.
    Both,
}
