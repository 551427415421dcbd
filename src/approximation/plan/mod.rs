//! A network as a static graph, with its shapes worked out and each parameter given a place in one flat buffer. Every
//! back end runs the same plan, which is why a buffer saved by one means the same to another.

mod builder;
mod cosines;
mod initial;
mod operation;
mod shape;

use std::ops::Range;

pub use self::builder::{Flow, PlanBuilder};
pub use self::cosines::{COSINES, write_cosines};
pub use self::initial::{Fill, Init};
pub use self::operation::*;
pub use self::shape::{Grid, Shape, Window};
use super::arithmetic::Activation;
use super::device::CustomTrunk;
use crate::Result;
use crate::environments::Space;
use crate::random::Random;

/// The most named inputs of a network.
pub const MAX_INPUTS: usize = 6;
pub const ACTIONS: &str = "actions";
pub const FRACTIONS: &str = "fractions";
pub const HIDDEN_STATE: &str = "hidden_state";

pub struct Plan {
    pub observation_space: Space,
    pub inputs: Vec<Input>,
    /// Its variables are the first parameters.
    pub custom_trunk: Option<CustomTrunk>,
    /// Each comes after its inputs.
    pub nodes: Vec<Node>,
    /// The node that ends the trunk. The trunk needs no later one.
    pub features_node: usize,
    pub output_node: usize,
    /// The node that has the state of all the recurrent layers after each row.
    pub hidden_state_node: Option<usize>,
    pub head_widths: Vec<usize>,
    pub parameters: Vec<Parameter>,
    pub noise_len: usize,
    /// Whether some layer has running statistics, and so in learning mixes the rows of a batch.
    pub has_statistics: bool,
    /// Whether the trunk has all the recurrent layers, so that the heads can take only some rows of its sequences.
    pub can_select_rows: bool,
}

/// A matrix that a network takes beside its observations. It has a row for each of them, but a hidden state has one for each sequence.
pub struct Input {
    pub name: String,
    pub width: usize,
    pub is_optional: bool,
}

pub struct Node {
    pub operation: Operation,
    pub inputs: Vec<usize>,
    pub shape: Shape,
    /// Its part of the flat buffer.
    pub parameters: Range<usize>,
}

pub struct Parameter {
    pub name: String,
    pub shape: Vec<usize>,
    pub range: Range<usize>,
    /// Passes change it, and the optimiser does not.
    pub is_statistic: bool,
    fill: Fill,
}

impl Plan {
    /// The space of the observation, or of one of its parts.
    pub fn space_of(&self, part: Option<usize>) -> &Space {
        part.map_or(&self.observation_space, |index| self.observation_space.parts()[index].space())
    }

    pub fn width(&self, node: usize) -> usize {
        self.nodes[node].shape.width()
    }

    pub fn outputs(&self) -> usize {
        self.width(self.output_node)
    }

    pub fn input(&self, name: &str) -> Option<usize> {
        self.inputs.iter().position(|input| input.name == name)
    }

    /// It is 0 for an input that the network does not take.
    pub fn input_width(&self, name: &str) -> usize {
        self.input(name).map_or(0, |index| self.inputs[index].width)
    }

    pub fn hidden_state_size(&self) -> usize {
        self.hidden_state_node.map_or(0, |node| self.width(node))
    }

    /// The nodes that read a named input, or the observation, each with its columns of that. It is `None` if no gradient reaches it.
    pub fn readers(&self, input: Option<usize>) -> Option<Vec<(usize, Range<usize>)>> {
        let mut readers = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            match (&node.operation, input) {
                (Operation::Observation { part: None, .. }, None) if self.observation_space.shape().len() == 1 => {
                    readers.push((index, 0..node.shape.width()));
                }
                (Operation::Observation { .. }, None) => return None,
                (Operation::QuantileEmbedding { fractions, .. }, Some(input)) if *fractions == input => return None,
                (Operation::Input { input: read, columns }, Some(input)) if *read == input => {
                    readers.push((index, columns.clone()))
                }
                _ => {}
            }
        }
        Some(readers)
    }

    /// Whether any node reads this part of the observation.
    pub fn reads(&self, index: usize) -> bool {
        let reads = |node: &Node| matches!(node.operation, Operation::Observation { part, .. } if part.is_none_or(|own| own == index));
        self.nodes.iter().any(reads)
    }

    pub fn has_picks(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.operation, Operation::Set(SetOperation::Place(_))))
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.range.end)
    }

    pub fn dense_layers(&self) -> impl Iterator<Item = &Affine> {
        self.nodes
            .iter()
            .filter_map(|node| if let Operation::Dense(affine) = &node.operation { Some(affine) } else { None })
    }

    /// About how many values a pass holds for each observation.
    pub fn activations(&self) -> usize {
        let size = |node: &Node| match node.shape {
            Shape::Vector(width) => width * self.input_width(FRACTIONS).max(1),
            other => other.size(),
        };
        // A recurrent layer also keeps its gates, and the state that each step began with.
        self.nodes.iter().map(size).sum::<usize>() + 5 * self.hidden_state_size()
    }

    pub fn initial_parameters(&self, random: &mut Random) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.parameter_count()];
        self.parameters.iter().for_each(|array| array.fill.apply(&mut values[array.range.clone()], random));
        if let Some(trunk) = &self.custom_trunk {
            let own = trunk.initial_values(&self.observation_space, random.next_seed())?;
            values.iter_mut().zip(own).for_each(|(value, own)| *value = own);
        }
        Ok(values)
    }

    /// Leaves `random` where `initial_parameters` would.
    pub fn skip_initial_parameters(&self, random: &mut Random) {
        self.parameters.iter().for_each(|array| array.fill.skip(array.range.len(), random));
        if self.custom_trunk.is_some() {
            random.next_seed();
        }
    }

    /// Whether a node's values come straight from a ReLU, which passes back no gradient where they are zero.
    pub fn ends_in_relu(&self, node: usize) -> bool {
        match &self.nodes[node].operation {
            Operation::Flatten => self.ends_in_relu(self.nodes[node].inputs[0]),
            Operation::Dense(affine) | Operation::Convolution(_, affine) => affine.has_relu,
            Operation::LayerNorm(norm) => norm.has_relu,
            Operation::BatchNorm(norm) => norm.has_relu,
            operation => matches!(operation, Operation::Activation(Activation::Relu)),
        }
    }

    /// For each node, whether `last` is that node or depends on it.
    pub fn ancestors(&self, last: usize) -> Vec<bool> {
        let mut found = Vec::from_iter((0..self.nodes.len()).map(|node| node == last));
        for node in (0..=last).rev() {
            let is_found = found[node];
            self.nodes[node].inputs.iter().for_each(|&input| found[input] |= is_found);
        }
        found
    }

    /// Whether a node gives an image or takes one. No such node takes a vector, so they can all run first.
    pub fn works_on_images(&self, node: usize) -> bool {
        let is_image = |&node: &usize| matches!(self.nodes[node].shape, Shape::Image(_));
        is_image(&node) || self.nodes[node].inputs.iter().any(is_image)
    }

    /// Below this size, handing a part of one product or of an optimiser's step to another thread costs more than it saves.
    pub fn is_small(&self) -> bool {
        self.parameter_count() < 50_000 && !self.observation_space.has_images()
    }

    /// Whether it works on images, and has so few weights that they stay in one core's cache. Bringing them to a second core after each
    /// update would cost more than that core saves in the dense layers of a small batch.
    pub fn is_small_on_images(&self) -> bool {
        self.parameter_count() < 1 << 18 && self.observation_space.has_images()
    }
}
