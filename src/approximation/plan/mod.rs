//! A network as a static graph, with its shapes worked out and each parameter given a place in one flat buffer. Both
//! back ends run the same plan, which is why a buffer saved by one means the same to the other.

mod graph;
mod operation;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use self::graph::{Flow, Graph, Grid, Shape};
pub use self::operation::Operation;
use super::initial::Fill;
use super::layers::{Kind, concatenate, input};
use super::{CustomTrunk, Network};
use crate::Result;
use crate::environments::Space;
use crate::error::ensure;
use crate::random::Random;

pub struct Plan {
    pub network: Network,
    pub input: Space,
    /// Its variables are the first parameters.
    pub custom_trunk: Option<CustomTrunk>,
    /// Each comes after its inputs.
    pub nodes: Vec<Node>,
    /// The node that ends the trunk. The trunk needs no later one.
    pub features_node: usize,
    pub output_node: usize,
    /// The node that `input_gradient` is for: the actions, or else the observations if they are read as one vector.
    pub input_node: Option<usize>,
    pub action_inputs: usize,
    pub head_widths: Vec<usize>,
    pub outputs: usize,
    pub parameters: Vec<Parameter>,
    pub noise_len: usize,
    pub memory_size: usize,
    /// Those of its implicit quantiles, for each observation.
    pub fractions: usize,
    /// Whether some layer has running statistics, and so in learning mixes the rows of a batch.
    pub has_statistics: bool,
}

pub struct Node {
    pub operation: Box<dyn Operation>,
    pub inputs: Vec<usize>,
    pub shape: Shape,
    /// Its part of the flat buffer.
    pub parameters: Range<usize>,
}

pub struct Parameter {
    pub name: String,
    pub shape: Vec<usize>,
    pub range: Range<usize>,
    pub is_statistic: bool,
    fill: Fill,
}

impl Plan {
    pub fn new(network: &Network) -> Result<Self> {
        network.input.validate_for_observations()?;
        let space = Arc::new(network.input.clone());
        let mut graph = Graph::new(&space);
        let trunk = graph.sequence("trunk", &network.trunk, Flow::Observation { part: None })?;
        let (features_node, _) = graph.vector(trunk)?;
        let (mut joined, mut input_node) = (Flow::Node(features_node), graph.whole_vector());
        if network.action_inputs > 0 {
            let actions = input::actions(&mut graph, network.action_inputs)?;
            (joined, input_node) = (concatenate::vectors(&mut graph, &[joined, Flow::Node(actions)])?, Some(actions));
        }
        let mut heads = Vec::new();
        for (index, layers) in network.heads.iter().enumerate() {
            heads.push(graph.sequence(&format!("head{index}"), layers, joined)?);
        }
        let head_widths = heads.iter().map(|&head| Ok(graph.vector(head)?.1)).collect::<Result<_>>()?;
        let output = if heads.is_empty() { joined } else { concatenate::vectors(&mut graph, &heads)? };
        let (output_node, outputs) = graph.vector(output)?;
        ensure!(!graph.parameters.is_empty(), "a network needs at least one layer with parameters");
        Ok(Self {
            network: network.clone(),
            input: network.input.clone(),
            custom_trunk: network.trunk.first().and_then(Kind::custom_trunk).cloned(),
            nodes: graph.nodes,
            features_node,
            output_node,
            input_node,
            action_inputs: network.action_inputs,
            head_widths,
            outputs,
            has_statistics: graph.parameters.iter().any(|array| array.is_statistic),
            parameters: graph.parameters,
            noise_len: graph.noise_len,
            memory_size: graph.memory_size,
            fractions: graph.fractions,
        })
    }

    pub fn parameter_count(&self) -> usize {
        end_of(&self.parameters)
    }

    /// About how many values a pass holds for each observation.
    pub fn activations(&self) -> usize {
        let size = |node: &Node| match node.shape {
            Shape::Vector(width) => width * self.fractions.max(1),
            image @ Shape::Image(_) => image.size(),
        };
        // A recurrent layer also keeps its gates, and the state that each step began with.
        self.nodes.iter().map(size).sum::<usize>() + 6 * self.memory_size
    }

    pub fn initial_parameters(&self, random: &mut Random) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.parameter_count()];
        self.parameters.iter().for_each(|array| array.fill.apply(&mut values[array.range.clone()], random));
        if let Some(trunk) = &self.custom_trunk {
            let own = trunk.initial_values(&self.input, random.next_seed())?;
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

    /// Whether a node gives an image or takes one. No such node takes a vector, so they can all run first.
    pub fn works_on_images(&self, node: usize) -> bool {
        let is_image = |&node: &usize| matches!(self.nodes[node].shape, Shape::Image(_));
        is_image(&node) || self.nodes[node].inputs.iter().any(is_image)
    }

    /// Below this size, handing work to another thread costs more than it saves.
    pub fn is_small(&self) -> bool {
        self.parameter_count() < 50_000 && !self.input.has_images()
    }
}

fn end_of(parameters: &[Parameter]) -> usize {
    parameters.last().map_or(0, |last| last.range.end)
}

impl fmt::Debug for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Plan").field(&self.network).finish()
    }
}
