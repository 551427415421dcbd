//! A plan while layers add their nodes and their parameters to it.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Node, Operation, Parameter, end_of};
use crate::Result;
use crate::approximation::Activation;
use crate::approximation::initial::Fill;
use crate::approximation::layers::{Kind, MAX_DEPTH, input};
use crate::environments::Space;
use crate::error::ensure;

const MAX_PARAMETERS: usize = 1 << 30;
const MAX_ARRAYS: usize = 4096;
const MAX_NODES: usize = 1 << 14;
/// Of one node, for one observation.
const MAX_VALUES: usize = 1 << 28;

/// What one layer hands to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    /// The observation, or one of its parts, not yet read. The layer that takes it decides how.
    Observation {
        part: Option<usize>,
    },
    Node(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Vector(usize),
    Image(Grid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Shape {
    /// The values of a vector, or of one cell of an image.
    pub fn width(self) -> usize {
        match self {
            Self::Vector(width) => width,
            Self::Image(grid) => grid.channels,
        }
    }

    pub fn size(self) -> usize {
        match self {
            Self::Vector(width) => width,
            Self::Image(grid) => grid.channels.saturating_mul(grid.height).saturating_mul(grid.width),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vector(width) => write!(formatter, "a vector of {width}"),
            Self::Image(Grid { channels, height, width }) => {
                write!(formatter, "an image of ({channels}, {height}, {width})")
            }
        }
    }
}

pub struct Graph<'a> {
    pub input: &'a Arc<Space>,
    pub(super) nodes: Vec<Node>,
    pub(super) parameters: Vec<Parameter>,
    pub(super) noise_len: usize,
    pub(super) memory_size: usize,
    pub(super) fractions: usize,
    /// The nodes that have made vectors of other things, so that none is made twice.
    flattened: HashMap<Flow, usize>,
    depth: usize,
}

impl<'a> Graph<'a> {
    pub(super) fn new(input: &'a Arc<Space>) -> Self {
        let (nodes, parameters, flattened) = Default::default();
        Self { input, nodes, parameters, noise_len: 0, memory_size: 0, fractions: 0, flattened, depth: 0 }
    }

    /// Adds layers one after another. Each is named by its index, after the prefix.
    pub fn sequence(&mut self, prefix: &str, layers: &[Kind], mut flow: Flow) -> Result<Flow> {
        ensure!(self.depth <= MAX_DEPTH, "layers lie more than {MAX_DEPTH} deep within others, which is the limit");
        self.depth += 1;
        let first_own = self.nodes.len();
        for (index, layer) in layers.iter().enumerate() {
            // Only a node of this sequence's own can have no other reader.
            let is_absorbed = layer.is(Activation::Relu)
                && matches!(flow, Flow::Node(node) if node >= first_own && self.nodes[node].operation.absorb_relu());
            if !is_absorbed {
                flow = layer.blueprint().build(self, &format!("{prefix}.{index}"), flow)?;
            }
        }
        self.depth -= 1;
        Ok(flow)
    }

    /// Adds layers that are given `count` rows for each observation.
    pub fn for_each_fraction(&mut self, count: usize, build: impl FnOnce(&mut Self) -> Result<Flow>) -> Result<Flow> {
        ensure!(self.fractions == 0, "a network can have only one layer of implicit quantiles");
        self.fractions = count;
        let (first, memory_size) = (self.nodes.len(), self.memory_size);
        let flow = build(self)?;
        ensure!(
            self.memory_size == memory_size && self.nodes[first..].iter().all(|node| !node.inputs.is_empty()),
            "implicit quantiles cannot hold a recurrent or a constant layer"
        );
        Ok(flow)
    }

    /// The new node owns the parameters that have been placed since the last one.
    pub fn add(&mut self, operation: impl Operation + 'static, inputs: &[usize], shape: Shape) -> Result<usize> {
        ensure!(self.nodes.len() < MAX_NODES, "the network has more than {MAX_NODES} layers, which is the limit");
        ensure!(shape.size() <= MAX_VALUES, "a layer gives {shape}, and the limit is {MAX_VALUES} values");
        let parameters = self.nodes.last().map_or(0, |last| last.parameters.end)..end_of(&self.parameters);
        self.nodes.push(Node { operation: Box::new(operation), inputs: inputs.to_vec(), shape, parameters });
        Ok(self.nodes.len() - 1)
    }

    pub fn place(&mut self, name: String, shape: &[usize], fill: Fill) -> Result<Range<usize>> {
        let start = end_of(&self.parameters);
        let end = shape.iter().fold(1usize, |size, &axis| size.saturating_mul(axis)).saturating_add(start);
        ensure!(end <= MAX_PARAMETERS, "the network has more than {MAX_PARAMETERS} parameters, which is the limit");
        ensure!(
            self.parameters.len() < MAX_ARRAYS,
            "the network has more than {MAX_ARRAYS} arrays, which is the limit"
        );
        self.parameters.push(Parameter { name, shape: shape.to_vec(), range: start..end, is_statistic: false, fill });
        Ok(start..end)
    }

    /// An array that is stored among the parameters, and that passes change and the optimiser does not.
    pub fn place_statistic(&mut self, name: String, len: usize, value: f32) -> Result<Range<usize>> {
        let range = self.place(name, &[len], Fill::Constant(value))?;
        self.parameters.last_mut().into_iter().for_each(|array| array.is_statistic = true);
        Ok(range)
    }

    pub fn place_noise(&mut self, len: usize) -> Range<usize> {
        self.noise_len += len;
        self.noise_len - len..self.noise_len
    }

    pub fn place_memory(&mut self, len: usize) -> Range<usize> {
        self.memory_size += len;
        self.memory_size - len..self.memory_size
    }

    /// The space of the observation, or of one of its parts.
    pub fn space(&self, part: Option<usize>) -> &'a Space {
        part.map_or(&**self.input, |index| self.input.parts()[index].space())
    }

    /// What a flow is, or could be read as.
    pub fn shape(&self, flow: Flow) -> Shape {
        match flow {
            Flow::Node(node) => self.nodes[node].shape,
            Flow::Observation { part } => match *self.space(part).shape() {
                [channels, height, width] => Shape::Image(Grid { channels, height, width }),
                _ => Shape::Vector(self.space(part).size()),
            },
        }
    }

    /// A node that gives the flow as a vector, and its width.
    pub fn vector(&mut self, flow: Flow) -> Result<(usize, usize)> {
        let node = match (flow, self.shape(flow), self.flattened.get(&flow)) {
            (_, _, Some(&node)) | (Flow::Node(node), Shape::Vector(_), _) => node,
            (Flow::Node(image), shape, None) => input::flatten(self, image, shape)?,
            (Flow::Observation { part }, ..) => input::vector(self, part, input::Bytes::Scaled)?,
        };
        self.flattened.insert(flow, node);
        Ok((node, self.nodes[node].shape.width()))
    }

    /// A node that gives the flow as an image if it is one, and otherwise as a vector.
    pub fn node(&mut self, flow: Flow) -> Result<usize> {
        match (flow, self.shape(flow)) {
            (Flow::Node(node), _) => Ok(node),
            (Flow::Observation { part }, Shape::Image(grid)) => input::image(self, part, grid, 1, input::Bytes::Scaled),
            _ => Ok(self.vector(flow)?.0),
        }
    }

    /// For a layer that works on vectors and on cells alike. An observation that no layer has made an image is flat.
    pub fn rows(&mut self, flow: Flow) -> Result<(usize, Shape)> {
        let node = if let Flow::Node(node) = flow { node } else { self.vector(flow)?.0 };
        Ok((node, self.nodes[node].shape))
    }

    pub(super) fn whole_vector(&self) -> Option<usize> {
        self.flattened.get(&Flow::Observation { part: None }).copied().filter(|_| self.input.shape().len() == 1)
    }
}
