//! A plan while layers add their nodes and their parameters to it.

use std::collections::HashMap;
use std::ops::Range;

use super::{Affine, Fill, Grid, Input, MAX_INPUTS, Node, Operation, Parameter, Plan, Shape};
use crate::environments::Space;
use crate::error::ensure;
use crate::{Error, Result};

const MAX_PARAMETERS: usize = 1 << 30;
const MAX_ARRAYS: usize = 4096;
const MAX_NODES: usize = 1 << 14;
/// The most values of one node, for one observation.
const MAX_VALUES: usize = 1 << 28;
const BYTE_RANGE: f32 = 255.0;

/// What one layer hands to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    /// The observation, or one of its parts, not yet read. The layer that takes it decides how.
    Observation { part: Option<usize> },
    /// The output of a node.
    Node(usize),
}

pub struct PlanBuilder<'a> {
    pub space: &'a Space,
    pub plan: Plan,
    /// How many sequences of layers the next one lies within.
    pub depth: usize,
    /// The node of each recurrent layer so far.
    pub hidden_states: Vec<usize>,
    /// For each part that is a set and has been read, the node of its places and that of its members as they were last pooled.
    pub sets: HashMap<usize, [usize; 2]>,
    /// The rows that a vector has for each observation.
    pub repeats: usize,
    /// The nodes that have made vectors of other things, so that none is made twice.
    flattened: HashMap<Flow, usize>,
}

impl<'a> PlanBuilder<'a> {
    pub fn new(space: &'a Space) -> Self {
        let plan = Plan {
            observation_space: space.clone(),
            inputs: Vec::new(),
            custom_trunk: None,
            nodes: Vec::new(),
            features_node: 0,
            output_node: 0,
            hidden_state_node: None,
            head_widths: Vec::new(),
            parameters: Vec::new(),
            noise_len: 0,
            has_statistics: false,
            can_select_rows: false,
        };
        Self {
            space,
            plan,
            depth: 0,
            hidden_states: Vec::new(),
            sets: HashMap::new(),
            repeats: 1,
            flattened: HashMap::new(),
        }
    }

    /// The new node owns the parameters that have been placed since the last one.
    pub fn add(&mut self, operation: Operation, inputs: &[usize], shape: Shape) -> Result<usize> {
        let (end, nodes) = (self.plan.parameter_count(), &mut self.plan.nodes);
        ensure!(nodes.len() < MAX_NODES, "the network has more than {MAX_NODES} layers, which is the limit");
        ensure!(shape.size() <= MAX_VALUES, "a layer gives {shape}, and the limit is {MAX_VALUES} values");
        let parameters = nodes.last().map_or(0, |last| last.parameters.end)..end;
        nodes.push(Node { operation, inputs: inputs.to_vec(), shape, parameters });
        Ok(nodes.len() - 1)
    }

    pub fn place(&mut self, name: String, shape: &[usize], fill: Fill) -> Result<Range<usize>> {
        let (start, parameters) = (self.plan.parameter_count(), &mut self.plan.parameters);
        let end = product(shape).saturating_add(start);
        ensure!(end <= MAX_PARAMETERS, "the network has more than {MAX_PARAMETERS} parameters, which is the limit");
        ensure!(parameters.len() < MAX_ARRAYS, "the network has more than {MAX_ARRAYS} arrays, which is the limit");
        parameters.push(Parameter { name, shape: shape.to_vec(), range: start..end, is_statistic: false, fill });
        Ok(start..end)
    }

    pub fn place_statistic(&mut self, name: String, len: usize, value: f32) -> Result<Range<usize>> {
        let (index, range) = (self.plan.parameters.len(), self.place(name, &[len], Fill::Constant(value))?);
        (self.plan.parameters[index].is_statistic, self.plan.has_statistics) = (true, true);
        Ok(range)
    }

    /// The last axis of `shape` is the outputs. `fills` are those of the weights and of the biases.
    pub fn place_affine(&mut self, name: &str, shape: &[usize], [weight_fill, bias_fill]: [Fill; 2]) -> Result<Affine> {
        let (inputs, outputs) = (product(&shape[..shape.len() - 1]), shape[shape.len() - 1]);
        let weights = self.place(format!("{name}.weight"), shape, weight_fill)?;
        let biases = self.place(format!("{name}.bias"), &[outputs], bias_fill)?;
        Ok(Affine { inputs, outputs, weights, biases, has_relu: false })
    }

    /// Adds so many columns to a named input, which is made if it is new. Returns its index and those columns.
    pub fn widen_input(&mut self, name: &str, width: usize, is_optional: bool) -> Result<(usize, Range<usize>)> {
        let index = self.plan.input(name).unwrap_or(self.plan.inputs.len());
        ensure!(index < MAX_INPUTS, "the network has more than {MAX_INPUTS} named inputs, which is the limit");
        if index == self.plan.inputs.len() {
            self.plan.inputs.push(Input { name: name.to_owned(), width: 0, is_optional });
        }
        let start = self.plan.inputs[index].width;
        self.plan.inputs[index].width = start.saturating_add(width);
        Ok((index, start..self.plan.inputs[index].width))
    }

    /// A node that reads so many new columns of a named input.
    pub fn read_input(&mut self, name: &str, width: usize, is_optional: bool) -> Result<usize> {
        let (input, columns) = self.widen_input(name, width, is_optional)?;
        self.add(Operation::Input { input, columns }, &[], Shape::Vector(width))
    }

    /// A node that reads the observation, or a part of it, in this shape.
    pub fn read_observation(&mut self, part: Option<usize>, shape: Shape, scales_bytes: bool) -> Result<usize> {
        if part.is_none() && (self.space.has_bytes_among_parts() || self.space.has_sets()) {
            let example =
                Vec::from_iter(self.space.parts().iter().map(|part| format!("{}=[..]", part.name()))).join(", ");
            return Err(Error::invalid(format!(
                "an observation with bytes or a set among its parts is not one vector; start the layers with `parts({example})`"
            )));
        }
        self.add(Operation::Observation { part, divisor: if scales_bytes { BYTE_RANGE } else { 1.0 } }, &[], shape)
    }

    /// What a flow is, or could be read as.
    pub fn shape(&self, flow: Flow) -> Shape {
        let space = match flow {
            Flow::Node(node) => return self.plan.nodes[node].shape,
            Flow::Observation { part } => self.plan.space_of(part),
        };
        match *space.shape() {
            [channels, height, width] => Shape::Image(Grid { channels, height, width }),
            _ => Shape::Vector(space.size()),
        }
    }

    /// A node that gives the flow as a vector, and its width.
    pub fn vector(&mut self, flow: Flow) -> Result<(usize, usize)> {
        let is_set = matches!(self.shape(flow), Shape::Members { .. });
        ensure!(!is_set, "a layer that needs one vector is given the members of a set; put `pool` before it");
        let flat = Shape::Vector(self.shape(flow).size());
        let node = match (flow, self.flattened.get(&flow)) {
            (_, Some(&node)) => node,
            (Flow::Node(node), None) if self.shape(flow) == flat => node,
            (Flow::Node(image), None) => self.add(Operation::Flatten, &[image], flat)?,
            (Flow::Observation { part }, None) => self.read_observation(part, flat, true)?,
        };
        self.flattened.insert(flow, node);
        Ok((node, flat.width()))
    }

    /// A node that gives the flow as an image if it is one, and otherwise as a vector.
    pub fn node(&mut self, flow: Flow) -> Result<usize> {
        match (flow, self.shape(flow)) {
            (Flow::Node(node), _) => Ok(node),
            (Flow::Observation { part }, image @ Shape::Image(_)) => self.read_observation(part, image, true),
            _ => Ok(self.vector(flow)?.0),
        }
    }

    /// The input of a layer that works on vectors and on cells alike. An observation that no layer has made an image is flat.
    pub fn rows(&mut self, flow: Flow) -> Result<(usize, Shape)> {
        let node = if let Flow::Node(node) = flow { node } else { self.vector(flow)?.0 };
        Ok((node, self.plan.nodes[node].shape))
    }

    /// The input of a dense layer, which takes a vector, or each member of a set.
    pub fn vector_or_members(&mut self, flow: Flow) -> Result<(usize, Shape)> {
        let node = if let Shape::Members { .. } = self.shape(flow) { self.node(flow)? } else { self.vector(flow)?.0 };
        Ok((node, self.plan.nodes[node].shape))
    }

    /// Flattens each flow, and sets them side by side.
    pub fn concatenate_vectors(&mut self, flows: &[Flow]) -> Result<usize> {
        let nodes = flows.iter().map(|&flow| Ok(self.vector(flow)?.0)).collect::<Result<Vec<_>>>()?;
        self.concatenate(&nodes)
    }

    /// Joins vectors, or images of one height and width along their channels.
    pub fn concatenate(&mut self, nodes: &[usize]) -> Result<usize> {
        if let &[only] = nodes {
            return Ok(only);
        }
        let width = nodes.iter().map(|&node| self.plan.width(node)).fold(0, usize::saturating_add);
        self.add(Operation::Concatenate, nodes, self.plan.nodes[nodes[0]].shape.with_width(width))
    }
}

fn product(shape: &[usize]) -> usize {
    shape.iter().copied().fold(1, usize::saturating_mul)
}
