use super::prelude::*;
use crate::approximation::cpu::alignment::Alignment;

impl Layer {
    /// Its input plus what these layers make of it (He et al. 2016), which must be a vector or an image of that shape.
    pub fn residual(layers: impl IntoIterator<Item = Layer>) -> Self {
        Self(Kind::Residual(Residual { layers: kinds(layers) }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Residual {
    layers: Vec<Kind>,
}

impl Blueprint for Residual {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        let input = graph.node(input)?;
        let change = graph.sequence(name, &self.layers, Flow::Node(input))?;
        let (shape, found) = (graph.shape(Flow::Node(input)), graph.shape(change));
        let cure = match shape {
            Shape::Vector(width) => format!("end them with `dense({width})`"),
            Shape::Image(_) => "keep the channels, with a stride of 1 and a padding of half the kernel".to_owned(),
        };
        ensure!(found == shape, "the residual layer {name} takes {shape}, and its layers give {found}; {cure}");
        let (inputs, node) =
            ([input, graph.node(change)?], Sum { width: shape.width(), alignment: Alignment::new(shape, 2) });
        graph.add(node, &inputs, shape).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        Ok(Self { layers: call.unnamed::<Vec<Kind>>()?.concat() })
    }

    fn write(&self) -> Call {
        Call::new("residual").with_all(&self.layers)
    }

    fn children(&mut self) -> Vec<&mut Vec<Kind>> {
        vec![&mut self.layers]
    }
}

#[derive(Clone)]
struct Sum {
    width: usize,
    alignment: Alignment,
}

impl Operation for Sum {
    fn forward(&mut self, _: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        self.alignment.find(forward_inputs, self.width, &mut output.map);
        let sums = output.rows.copied(self.alignment.aligned(0, forward_inputs.rows(0), self.width));
        add_rows(sums, self.alignment.aligned(1, forward_inputs.rows(1), self.width));
    }

    fn backward(&mut self, _: Context, saved: SavedActivations, upstream: &[f32], gradient_outputs: GradientOutputs) {
        if let Some(downstream) = gradient_outputs.input {
            self.alignment.pass_back(saved, upstream, self.width, 0..self.width, downstream);
        }
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        result.copied(self.alignment.aligned(saved.which, tangents.input, self.width));
    }

    #[cfg(feature = "torch")]
    fn torch(&self, _: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        Ok(inputs[0].f_add(inputs[1])?)
    }

    fn onnx<'a>(&self, _: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        Ok(inputs[0].apply("Add", &inputs[1..], []))
    }
}
