//! Turns layers into a plan: it works out their shapes, places their parameters and adds their nodes.

use super::Network;
use super::kind::{Encoder, Kind};
use crate::approximation::arithmetic::{Activation, Tape, formula};
use crate::approximation::plan::*;
use crate::environments::SEAT_PART;
use crate::error::{ensure, ensure_within};
use crate::settings::call::{Call, MAX_DEPTH};
use crate::{Error, Result};

const MAX_WIDTH: usize = 1 << 20;

impl Network {
    pub(in crate::approximation) fn plan(&self) -> Result<Plan> {
        self.observation_space.validate_for_observations()?;
        let mut graph = PlanBuilder::new(&self.observation_space);
        let trunk = graph.sequence("trunk", &self.trunk, Flow::Observation { part: None })?;
        let (features, in_trunk) = (graph.vector(trunk)?.0, graph.hidden_states.len());
        graph.plan.can_select_rows = in_trunk > 0 && graph.plan.input(FRACTIONS).is_none();
        // A pass that stops after the trunk must not need a later node for its hidden state.
        graph.join_hidden_states()?;
        let mut joined = vec![graph.selected_rows(features)?];
        for (name, size) in &self.inputs {
            let is_taken = graph.plan.input(name).is_some() || [FRACTIONS, HIDDEN_STATE].contains(&name.as_str());
            ensure!(!is_taken, "the name `{name}` is taken by another input of the network");
            joined.push(graph.read_input(name, *size, false)?);
        }
        graph.plan.features_node = joined[0];
        let joined = Flow::Node(graph.concatenate(&joined)?);
        let heads = graph.branches("head", &self.heads, joined)?;
        graph.plan.head_widths = heads.iter().map(|&head| graph.shape(head).size()).collect();
        graph.plan.output_node =
            graph.concatenate_vectors(if heads.is_empty() { std::slice::from_ref(&joined) } else { &heads })?;
        if graph.hidden_states.len() > in_trunk {
            graph.plan.can_select_rows = false;
            graph.join_hidden_states()?;
        }
        ensure!(!graph.plan.parameters.is_empty(), "a network needs at least one layer with parameters");
        Ok(graph.plan)
    }
}

fn checked_width(width: usize) -> Result<usize> {
    ensure_within("the size of a layer", width, 1..=MAX_WIDTH).map(|()| width)
}

fn fills(init: Option<Init>, inputs: usize, outputs: usize) -> Result<[Fill; 2]> {
    Ok(init.unwrap_or(Init::Uniform).fills(inputs, checked_width(outputs)?))
}

impl PlanBuilder<'_> {
    /// Adds layers one after another. Each is named by its index, after the prefix.
    pub(super) fn sequence(&mut self, prefix: &str, layers: &[Kind], mut flow: Flow) -> Result<Flow> {
        ensure!(self.depth <= MAX_DEPTH, "layers lie more than {MAX_DEPTH} deep within others, which is the limit");
        self.depth += 1;
        let first_own = self.plan.nodes.len();
        for (index, layer) in layers.iter().enumerate() {
            // Only a node of this sequence's own can have no other reader.
            let is_fused = matches!(layer, Kind::Activation { function: Activation::Relu })
                && matches!(flow, Flow::Node(node) if node >= first_own && self.plan.nodes[node].operation.fuse_relu());
            if !is_fused {
                flow = Flow::Node(self.layer(layer, &format!("{prefix}.{index}"), flow)?);
            }
        }
        self.depth -= 1;
        Ok(flow)
    }

    /// Adds several sequences on one input, and returns their ends.
    fn branches(&mut self, prefix: &str, branches: &[Vec<Kind>], input: Flow) -> Result<Vec<Flow>> {
        let numbered = branches.iter().enumerate();
        numbered.map(|(index, layers)| self.sequence(&format!("{prefix}{index}"), layers, input)).collect()
    }

    /// Adds a layer's parameters, whose names start with `name`, and its nodes. Returns the last.
    pub(super) fn layer(&mut self, layer: &Kind, name: &str, input: Flow) -> Result<usize> {
        match *layer {
            Kind::Dense { outputs, init, ref biases } => {
                let (input, shape) = self.vector_or_members(input)?;
                let inputs = shape.width();
                let [weight_fill, mut bias_fill] = fills(init, inputs, outputs)?;
                if let Some(values) = biases.clone() {
                    let fit = values.len() == outputs && values.iter().all(|value| value.is_finite());
                    ensure!(fit, "layer {name} needs {outputs} finite biases, and was given {values:?}");
                    bias_fill = Fill::Given { values, in_place_of: bias_fill.into() };
                }
                let affine = self.place_affine(name, &[inputs, outputs], [weight_fill, bias_fill])?;
                self.add(Operation::Dense(affine), &[input], shape.with_width(outputs))
            }
            Kind::Noisy { outputs, sigma, init } => {
                let (input, given) = self.vector_or_members(input)?;
                let inputs = given.width();
                let (shape, fill) = ([inputs, outputs], Fill::Constant(sigma / (inputs as f32).sqrt()));
                let mean = self.place_affine(name, &shape, fills(init, inputs, outputs)?)?;
                let deviation = self.place_affine(&format!("{name}.sigma"), &shape, [fill.clone(), fill])?;
                let noise = self.plan.noise_len..self.plan.noise_len + inputs + outputs;
                self.plan.noise_len = noise.end;
                self.add(Operation::Noisy { mean, deviation, noise }, &[input], given.with_width(outputs))
            }
            Kind::Constant { outputs, initial } => {
                let values =
                    self.place(format!("{name}.value"), &[checked_width(outputs)?], Fill::Constant(initial))?;
                let node = self.add(Operation::Constant(values), &[], Shape::Vector(outputs))?;
                self.selected_rows(node)
            }
            Kind::Activation { function } => {
                let (input, shape) = self.rows(input)?;
                self.add(Operation::Activation(function), &[input], shape)
            }
            Kind::Norm {} => {
                let (input, shape) = self.rows(input)?;
                let [gains, biases] = self.gains_and_biases(name, shape.width())?;
                self.add(Operation::LayerNorm(LayerNorm { gains, biases, has_relu: false }), &[input], shape)
            }
            Kind::Convolution { channels, kernel, stride, padding, init } => {
                let window = Window::over("a convolution", name, self.shape(input), [kernel, stride, padding])?;
                ensure!(padding < kernel, "the padding of layer {name} is {padding}; it must be less than its kernel");
                let (input, fills) =
                    (self.node(input)?, fills(init, kernel * kernel * window.input.channels, channels)?);
                let affine = self.place_affine(name, &[kernel, kernel, window.input.channels, channels], fills)?;
                let shape = Shape::Image(window.output()).with_width(channels);
                self.add(Operation::Convolution(window, affine), &[input], shape)
            }
            Kind::Pooling { takes, kernel, stride, padding } => {
                let window = Window::over("pooling", name, self.shape(input), [kernel, stride, padding])?;
                let fits = padding <= kernel / 2;
                ensure!(fits, "the padding of layer {name} is {padding}; it can be half its kernel at most");
                let input = self.node(input)?;
                self.add(Operation::Pooling(window, takes), &[input], Shape::Image(window.output()))
            }
            Kind::Custom(ref trunk) => {
                ensure!(name == "trunk.0", "layer {name} is a custom trunk, and that comes first in the trunk");
                let ((input, _), shape) = (self.vector(input)?, trunk.shape(self.space)?);
                for (variable, shape) in &shape.arrays {
                    self.place(format!("{name}.{variable}"), shape, Fill::Constant(0.0))?;
                }
                self.plan.custom_trunk = Some(trunk.clone());
                self.add(Operation::CustomTrunk, &[input], Shape::Vector(shape.features))
            }
            Kind::BatchNorm { renormalize_after } => self.batch_norm(name, input, renormalize_after),
            Kind::Embedding { count, width } => self.embedding(name, input, count, width),
            Kind::Lstm { width, init } => self.recurrent(name, input, Cell::Lstm, checked_width(width)?, init),
            Kind::Gru { width, init } => self.recurrent(name, input, Cell::Gru, checked_width(width)?, init),
            Kind::Arithmetic { ref formula, ref branches } => self.arithmetic(name, input, formula, branches),
            Kind::Residual { ref layers } => self.residual(name, input, layers),
            Kind::Concatenate { ref branches } => self.side_by_side(name, input, branches),
            Kind::Parts { ref encoders } => self.parts(name, input, encoders),
            Kind::Pool {} => self.pool(name, input),
            Kind::Pick { ref set, members, width, ref layers, init } => {
                self.pick(name, input, (set, members), &Kind::Dense { outputs: width, init, biases: None }, layers)
            }
            Kind::Picked { ref set, members, start } => self.picked(name, input, (set, members), start),
            Kind::Dueling { ref value, ref advantage } => self.dueling(name, input, value, advantage),
            Kind::ImplicitQuantiles { count, ref layers } => self.implicit_quantiles(name, input, count, layers),
        }
    }

    fn join_hidden_states(&mut self) -> Result<()> {
        if !self.hidden_states.is_empty() {
            self.plan.hidden_state_node = Some(self.concatenate(&self.hidden_states.clone())?);
        }
        Ok(())
    }

    /// Once a recurrent trunk has ended, a node that has a row for each observation must keep only the selected ones.
    pub(super) fn selected_rows(&mut self, node: usize) -> Result<usize> {
        if !self.plan.can_select_rows {
            return Ok(node);
        }
        self.add(Operation::SelectRows, &[node], self.plan.nodes[node].shape)
    }

    fn gains_and_biases(&mut self, name: &str, width: usize) -> Result<[std::ops::Range<usize>; 2]> {
        let gains = self.place(format!("{name}.weight"), &[width], Fill::Constant(1.0))?;
        Ok([gains, self.place(format!("{name}.bias"), &[width], Fill::Constant(0.0))?])
    }

    fn batch_norm(&mut self, name: &str, input: Flow, renormalize_after: Option<usize>) -> Result<usize> {
        // The count is a float, like all else in the buffer.
        ensure_within("`renormalize_after`", renormalize_after.unwrap_or(0), 0..=1 << f32::MANTISSA_DIGITS)?;
        let (input, width) = self.vector(input)?;
        let [gains, biases] = self.gains_and_biases(name, width)?;
        let norm = BatchNorm {
            gains,
            biases,
            means: self.place_statistic(format!("{name}.running_mean"), width, 0.0)?,
            variances: self.place_statistic(format!("{name}.running_var"), width, 1.0)?,
            count: self.place_statistic(format!("{name}.batches"), 1, 0.0)?,
            renormalize_after: renormalize_after.map_or(f32::INFINITY, |batches| batches as f32),
            has_relu: false,
        };
        self.add(Operation::BatchNorm(norm), &[input], Shape::Vector(width))
    }

    fn embedding(&mut self, name: &str, input: Flow, count: usize, width: usize) -> Result<usize> {
        let (count, width) = (checked_width(count)?, checked_width(width)?);
        let Flow::Observation { part } = input else {
            return Err(Error::invalid(format!(
                "layer {name} is an embedding, which comes first in a trunk or a part"
            )));
        };
        let given = self.shape(input);
        let (input, tables, is_summed) =
            (self.read_observation(part, given, false)?, given.width(), matches!(given, Shape::Image(_)));
        // Each output starts with a variance of 1, as in PyTorch.
        let deviation = if is_summed { (tables as f32).sqrt().recip() } else { 1.0 };
        let vectors = self.place(format!("{name}.weight"), &[tables, count, width], Fill::Normal(deviation))?;
        let shape = given.with_width(if is_summed { width } else { tables * width });
        self.add(Operation::Embedding(Embedding { tables, count, width, is_summed, vectors }), &[input], shape)
    }

    fn recurrent(&mut self, name: &str, input: Flow, cell: Cell, width: usize, init: Option<Init>) -> Result<usize> {
        let ((source, inputs), gates, states) = (self.vector(input)?, cell.gates() * width, cell.states() * width);
        let start = self.read_input(HIDDEN_STATE, states, true)?;
        // As in PyTorch, the bound of uniform weights follows from the layer's width, and not from its inputs.
        let input = self.place_affine(&format!("{name}.input"), &[inputs, gates], fills(init, width, gates)?)?;
        let hidden = self.place_affine(&format!("{name}.hidden"), &[width, gates], fills(init, width, gates)?)?;
        let operation = Operation::Recurrent(Recurrent { cell, width, input, hidden });
        let node = self.add(operation, &[start, source], Shape::Vector(states))?;
        self.hidden_states.push(node);
        if states == width { Ok(node) } else { self.add(Operation::Columns(0..width), &[node], Shape::Vector(width)) }
    }

    /// The node takes the input and the branches' outputs side by side, and its expression parts them again.
    fn arithmetic(&mut self, name: &str, input: Flow, text: &str, branches: &[Vec<Kind>]) -> Result<usize> {
        let flows = [vec![input], self.branches(&format!("{name}.branch"), branches, input)?].concat();
        let joined = if branches.is_empty() { self.rows(input)?.0 } else { self.concatenate_vectors(&flows)? };
        let (shape, mut start) = (self.shape(Flow::Node(joined)), 0);
        let expression = Tape::trace(formula::SUBJECT, shape.width(), |all| {
            let own = |&flow: &Flow| {
                let width = self.shape(flow).size();
                start += width;
                if branches.is_empty() { all } else { all.columns(start - width..start) }
            };
            formula::evaluate(&Call::parse(text, "layer")?, &Vec::from_iter(flows.iter().map(own)))
        });
        let expression = expression.map_err(|error| error.context(format!("layer {name}, tried on 2 rows")))?;
        let shape = shape.with_width(expression.output().shape.1);
        self.add(Operation::Arithmetic(expression), &[joined], shape)
    }

    fn residual(&mut self, name: &str, input: Flow, layers: &[Kind]) -> Result<usize> {
        let input = self.node(input)?;
        let change = self.sequence(name, layers, Flow::Node(input))?;
        let (shape, found) = (self.shape(Flow::Node(input)), self.shape(change));
        let cure = match shape {
            Shape::Vector(width) | Shape::Members { width, .. } => format!("end them with `dense({width})`"),
            Shape::Image(_) => "keep the channels, with a stride of 1 and a padding of half the kernel".to_owned(),
        };
        ensure!(found == shape, "the residual layer {name} takes {shape}, and its layers give {found}; {cure}");
        let change = self.node(change)?;
        self.add(Operation::Sum, &[input, change], shape)
    }

    fn side_by_side(&mut self, name: &str, input: Flow, branches: &[Vec<Kind>]) -> Result<usize> {
        ensure!(!branches.is_empty(), "layer {name} has no branch to concatenate");
        let ends = self.branches(&format!("{name}.branch"), branches, input)?;
        let grid = self.shape(ends[0]).with_width(1);
        if grid == Shape::Vector(1) || ends.iter().any(|&end| self.shape(end).with_width(1) != grid) {
            return self.concatenate_vectors(&ends);
        }
        let images = ends.iter().map(|&end| self.node(end)).collect::<Result<Vec<_>>>()?;
        self.concatenate(&images)
    }

    fn parts(&mut self, name: &str, input: Flow, encoders: &[Encoder]) -> Result<usize> {
        let (space, names) = (self.space, Vec::from_iter(self.space.parts().iter().map(|part| part.name())));
        ensure!(input == Flow::Observation { part: None }, "layer {name} is `parts`, which comes first in the trunk");
        ensure!(!names.is_empty(), "`parts` needs a dictionary observation, not {space}; list its layers directly");
        ensure!(!encoders.is_empty(), "`parts` names no part; the observation has {}", names.join(", "));
        let find = |part: &str| Some(Flow::Observation { part: Some(names.iter().position(|&known| known == part)?) });
        let mut ends = Vec::new();
        for (number, Encoder { part, layers }) in encoders.iter().enumerate() {
            let input = find(part)
                .ok_or_else(|| Error::unknown(format!("the observation has no part `{part}`"), part, &names))?;
            let end = self.encode_part(&format!("{name}.part{number}"), layers, input);
            ends.push(end.map_err(|error| error.context(format!("the part `{part}`")))?);
        }
        // Preprocessing adds the seat, so no user names it.
        ends.extend(find(SEAT_PART));
        self.concatenate_vectors(&ends)
    }

    fn dueling(&mut self, name: &str, input: Flow, value: &[Kind], advantage: &[Kind]) -> Result<usize> {
        let input = Flow::Node(self.vector(input)?.0);
        let value = self.sequence(&format!("{name}.value"), value, input)?;
        let advantage = self.sequence(&format!("{name}.advantage"), advantage, input)?;
        let (atoms, outputs) = (self.shape(value).size(), self.shape(advantage).size());
        ensure!(outputs % atoms == 0, "a dueling layer's {outputs} advantages are no multiple of its {atoms} values");
        let streams = self.concatenate_vectors(&[value, advantage])?;
        self.add(Operation::Dueling { actions: outputs / atoms, atoms }, &[streams], Shape::Vector(outputs))
    }

    fn implicit_quantiles(&mut self, name: &str, input: Flow, count: usize, layers: &[Kind]) -> Result<usize> {
        ensure_within("the number of quantiles", count, 1..=1000)?;
        ensure!(self.plan.input(FRACTIONS).is_none(), "a network can have only one layer of implicit quantiles");
        let ((input, width), (fractions, _)) = (self.vector(input)?, self.widen_input(FRACTIONS, count, true)?);
        let embedding =
            self.place_affine(&format!("{name}.embedding"), &[COSINES, width], fills(None, COSINES, width)?)?;
        let embedding = Affine { has_relu: true, ..embedding };
        let first =
            self.add(Operation::QuantileEmbedding { count, embedding, fractions }, &[input], Shape::Vector(width))?;
        self.repeats = count;
        let rows =
            self.sequence(name, layers, Flow::Node(first)).map_err(|error| error.context(format!("layer {name}")))?;
        self.repeats = 1;
        // A node without inputs would give a row for each observation, and not one for each fraction.
        let all_follow = self.plan.nodes[first..].iter().all(|node| !node.inputs.is_empty());
        ensure!(all_follow, "layer {name}: implicit quantiles cannot hold a recurrent or a constant layer");
        let (rows, width) = self.vector(rows)?;
        self.add(Operation::QuantileTranspose { count }, &[rows], Shape::Vector(width * count))
    }
}
