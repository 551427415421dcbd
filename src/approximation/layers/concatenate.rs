use super::prelude::*;
use crate::approximation::cpu::alignment::Alignment;

impl Layer {
    /// Several branches on one input, with their outputs side by side. Images of one height and width are joined along
    /// their channels, and anything else as vectors. An empty branch passes the input on.
    pub fn concatenate<B: IntoIterator<Item = Layer>>(branches: impl IntoIterator<Item = B>) -> Self {
        Self(Kind::Concatenate(Concatenate { branches: branches.into_iter().map(kinds).collect() }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Concatenate {
    branches: Vec<Vec<Kind>>,
}

impl Blueprint for Concatenate {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        ensure!(!self.branches.is_empty(), "layer {name} has no branch to concatenate");
        let mut ends = Vec::new();
        for (index, layers) in self.branches.iter().enumerate() {
            ends.push(graph.sequence(&format!("{name}.branch{index}"), layers, input)?);
        }
        let Shape::Image(first) = graph.shape(ends[0]) else { return vectors(graph, &ends) };
        let fits =
            |shape| matches!(shape, Shape::Image(grid) if (grid.height, grid.width) == (first.height, first.width));
        if !ends.iter().all(|&end| fits(graph.shape(end))) {
            return vectors(graph, &ends);
        }
        let images = ends.iter().map(|&end| graph.node(end)).collect::<Result<Vec<_>>>()?;
        join(graph, &images, |channels| Shape::Image(Grid { channels, ..first }))
    }

    fn read(call: &mut Call) -> Result<Self> {
        Ok(Self { branches: call.unnamed()? })
    }

    fn write(&self) -> Call {
        Call::new("concatenate").with_all(&self.branches)
    }

    fn children(&mut self) -> Vec<&mut Vec<Kind>> {
        self.branches.iter_mut().collect()
    }
}

/// Flattens each flow, and sets them side by side.
pub fn vectors(graph: &mut Graph, flows: &[Flow]) -> Result<Flow> {
    let nodes = flows.iter().map(|&flow| Ok(graph.vector(flow)?.0)).collect::<Result<Vec<_>>>()?;
    join(graph, &nodes, Shape::Vector)
}

fn join(graph: &mut Graph, nodes: &[usize], shape_of_width: impl Fn(usize) -> Shape) -> Result<Flow> {
    if let &[only] = nodes {
        return Ok(Flow::Node(only));
    }
    let mut width: usize = 0;
    let mut place = |&node: &usize| {
        let start = width;
        width = width.saturating_add(graph.shape(Flow::Node(node)).width());
        start..width
    };
    let columns = nodes.iter().map(&mut place).collect();
    let shape = shape_of_width(width);
    graph.add(Join { columns, width, alignment: Alignment::new(shape, nodes.len()) }, nodes, shape).map(Flow::Node)
}

#[derive(Clone)]
struct Join {
    /// Those of each input.
    columns: Vec<Range<usize>>,
    width: usize,
    alignment: Alignment,
}

impl Operation for Join {
    fn forward(&mut self, _: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        let rows = self.alignment.find(forward_inputs, self.columns[0].len(), &mut output.map);
        let joined = output.rows.sized(rows * self.width);
        for (which, columns) in self.columns.iter().enumerate() {
            put_columns(
                joined,
                self.width,
                columns.clone(),
                self.alignment.aligned(which, forward_inputs.rows(which), columns.len()),
            );
        }
    }

    fn backward(&mut self, _: Context, saved: SavedActivations, upstream: &[f32], gradient_outputs: GradientOutputs) {
        if let Some(downstream) = gradient_outputs.input {
            self.alignment.pass_back(saved, upstream, self.width, self.columns[saved.which].clone(), downstream);
        }
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let columns = self.columns[saved.which].clone();
        let rates = self.alignment.aligned(saved.which, tangents.input, columns.len());
        put_columns(result.zeroed(saved.output.len()), self.width, columns, rates);
    }

    #[cfg(feature = "torch")]
    fn torch(&self, _: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        Ok(tch::Tensor::f_cat(inputs, -1)?)
    }

    fn onnx<'a>(&self, _: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        Ok(inputs[0].beside(&inputs[1..]))
    }
}
