use super::input::{self, Bytes};
use super::prelude::*;
use crate::onnx::DataType;

impl Layer {
    /// As the first layer: a learned vector of `width` for each whole number below `count`. Bytes are not scaled, floats
    /// are rounded, and a number outside that range counts as the nearest inside it.
    ///
    /// In an image each channel has its own table, and a cell's vectors are summed, which gives an image of `width`
    /// channels. In a vector each value has its own table, and their vectors lie side by side.
    pub fn embedding(count: usize, width: usize) -> Self {
        Self(Kind::Embedding(Embedding { count, width }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Embedding {
    count: usize,
    width: usize,
}

impl Blueprint for Embedding {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        let Self { count, width } = *self;
        let Flow::Observation { part } = input else {
            return Err(Error::invalid(format!(
                "layer {name} is an embedding, which comes first in a trunk or a part"
            )));
        };
        [count, width].into_iter().try_for_each(ensure_width)?;
        let (tables, is_summed) = (graph.shape(input).width(), matches!(graph.shape(input), Shape::Image(_)));
        let (input, shape) = match graph.shape(input) {
            Shape::Image(grid) => {
                (input::image(graph, part, grid, 1, Bytes::Whole)?, Shape::Image(Grid { channels: width, ..grid }))
            }
            Shape::Vector(_) => {
                (input::vector(graph, part, Bytes::Whole)?, Shape::Vector(tables.saturating_mul(width)))
            }
        };
        // Each output starts with a variance of 1, as in PyTorch.
        let deviation = if is_summed { (tables as f32).sqrt().recip() } else { 1.0 };
        let vectors = graph.place(format!("{name}.weight"), &[tables, count, width], Fill::Normal { deviation })?;
        graph.add(Lookup { tables, count, width, is_summed, vectors }, &[input], shape).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        Ok(Self { count: call.required("count")?, width: call.required("width")? })
    }

    fn write(&self) -> Call {
        Call::new("embedding").with_all(&[self.count, self.width])
    }
}

/// Each row of its input has a number for each table.
#[derive(Clone)]
struct Lookup {
    tables: usize,
    count: usize,
    width: usize,
    is_summed: bool,
    vectors: Range<usize>,
}

impl Lookup {
    fn outputs(&self) -> usize {
        if self.is_summed { self.width } else { self.tables * self.width }
    }

    /// Visits each number, with where its vector lies among the parameters and where it goes in the output.
    #[inline]
    fn for_each(&self, numbers: &[f32], mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        for (row, numbers) in numbers.chunks_exact(self.tables).enumerate() {
            for (table, number) in numbers.iter().enumerate() {
                let index = table * self.count + (number.round_ties_even() as usize).min(self.count - 1);
                let vector = self.vectors.start + index * self.width;
                let place = row * self.outputs() + if self.is_summed { 0 } else { table * self.width };
                visit(vector..vector + self.width, place..place + self.width);
            }
        }
    }

    fn look_up(&self, parameters: &[f32], numbers: &[f32], output: &mut Floats) {
        let output = output.zeroed(numbers.len() / self.tables * self.outputs());
        self.for_each(numbers, |vector, place| add_scaled(&mut output[place], 1.0, &parameters[vector]));
    }

    /// Where each table starts, if they are all taken as one.
    fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..self.tables).map(|table| table * self.count)
    }
}

impl Operation for Lookup {
    fn forward(&mut self, context: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        self.look_up(context.parameters, forward_inputs.rows(0), &mut output.rows);
    }

    fn backward(&mut self, _: Context, saved: SavedActivations, upstream: &[f32], gradient_outputs: GradientOutputs) {
        if let Some(gradients) = gradient_outputs.parameters {
            self.for_each(saved.input, |vector, place| add_scaled(&mut gradients[vector], 1.0, &upstream[place]));
        }
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        self.look_up(tangents.parameters, saved.input, result);
    }

    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        let offsets = pass.upload(&Vec::from_iter(self.offsets().map(|offset| offset as i64)), &[self.tables])?;
        let numbers = inputs[0].f_nan_to_num(0.0, None, None)?.f_round()?.f_clamp(0.0, self.count as f64 - 1.0)?;
        let indices = numbers.f_to_kind(tch::Kind::Int64)?.f_add(&offsets)?;
        let vectors =
            tch::Tensor::f_embedding(&pass.array(&self.vectors).f_flatten(0, 1)?, &indices, -1, false, false)?;
        Ok(if self.is_summed {
            vectors.f_sum_dim_intlist(3, false, tch::Kind::Float)
        } else {
            vectors.f_flatten(1, -1)
        }?)
    }

    fn onnx<'a>(&self, export: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        let numbers = inputs[0].map("Round").with("Max", &[0.0]).with("Min", &[self.count as f32 - 1.0]);
        let whole = numbers.apply("Cast", &[], [Attribute::of_integer("to", DataType::I64 as i64)]);
        let indices = whole.apply("Add", &[whole.integers(&Vec::from_iter(self.offsets()))], []);
        let vectors =
            export.array(&[self.tables * self.count, self.width], &self.vectors).apply("Gather", &[indices], []);
        Ok(match self.is_summed {
            true => vectors.apply("ReduceSum", &[vectors.integers(&[3])], [Attribute::of_integer("keepdims", 0)]),
            false => vectors.map("Flatten"),
        })
    }
}
