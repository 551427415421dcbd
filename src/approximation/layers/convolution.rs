use ndarray::ArrayView4;

use super::affine::Affine;
use super::input::{self, Bytes};
use super::prelude::*;
use super::window::Window;
use crate::approximation::cpu::fields::Fields;
use crate::approximation::cpu::gather::{gather, scatter};
use crate::approximation::cpu::matrix::rows;

/// The values that are gathered at a time, so that they are still in the second-level cache when they are multiplied.
const PIECE: usize = 1 << 16;

impl Layer {
    /// A square convolution. It has no border of zeros without [`padding`](Self::padding).
    pub fn convolution(channels: usize, kernel: usize, stride: usize) -> Self {
        Self(Kind::Convolution(Convolution { channels, kernel, stride, padding: 0, init: None }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Convolution {
    channels: usize,
    kernel: usize,
    stride: usize,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) padding: usize,
    #[serde(skip)]
    init: Option<Init>,
}

fn is_zero(padding: &usize) -> bool {
    *padding == 0
}

impl Blueprint for Convolution {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        let Self { channels, kernel, stride, padding, init } = *self;
        let window = Window::over("a convolution", name, graph.shape(input), [kernel, stride, padding])?;
        ensure!(padding < kernel, "the padding of layer {name} is {padding}; it must be less than its kernel");
        let divides = |side: &usize| padding == 0 && kernel.is_multiple_of(*side) && stride.is_multiple_of(*side);
        let (input, side) = match input {
            Flow::Node(node) => (node, 1),
            Flow::Observation { part } => {
                let side = (1..=kernel).rev().find(divides).unwrap_or(1);
                (input::image(graph, part, window.input, side, Bytes::Scaled)?, side)
            }
        };
        let affine = Affine::initialised(graph, name, &[kernel, kernel, window.input.channels, channels], init)?;
        let (fields, strips, [gathered, by_field]) = Default::default();
        let node = ConvolutionNode { window, side, affine, fields, strips, gathered, by_field };
        graph.add(node, &[input], Shape::Image(Grid { channels, ..window.output() })).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        let [channels, kernel, stride] =
            [call.required("channels")?, call.required("kernel")?, call.required("stride")?];
        Ok(Self {
            channels,
            kernel,
            stride,
            padding: call.optional("padding")?.unwrap_or(0),
            init: call.optional("init")?,
        })
    }

    fn write(&self) -> Call {
        let call = Call::new("convolution").with_all(&[self.channels, self.kernel, self.stride]);
        call.with_key("padding", (self.padding > 0).then_some(&self.padding)).with_key("init", self.init.as_ref())
    }

    fn init(&mut self) -> Option<&mut Option<Init>> {
        Some(&mut self.init)
    }
}

/// A dense layer over each distinct field, whose values are gathered as (row, column, channel).
#[derive(Clone)]
struct ConvolutionNode {
    window: Window,
    /// The pixels across a cell of the input. An observation is cut into the largest cells that make up the windows.
    side: usize,
    affine: Affine,
    fields: Fields,
    /// A field is read row by row, so each of its cells is taken as `side` strips of one pixel's height.
    strips: Vec<u32>,
    /// The values of one piece of the fields.
    gathered: Floats,
    /// The gradient, or the rate of change, of `gathered`.
    by_field: Floats,
}

impl ConvolutionNode {
    fn strip_width(&self) -> usize {
        self.window.input.channels * self.side
    }

    fn list_strips(&mut self) {
        let (side, across) = (self.side, self.window.kernel / self.side);
        self.strips.resize(self.fields.sources.len() * side, 0);
        match [side, across] {
            [1, _] => self.strips.copy_from_slice(&self.fields.sources),
            [4, 2] => cut_cells(&self.fields.sources, [4, 2], &mut self.strips),
            sizes => cut_cells(&self.fields.sources, sizes, &mut self.strips),
        }
    }

    /// The strips of a piece, and the values of its output.
    fn piece_lengths(&self) -> [usize; 2] {
        let fields = (PIECE / self.affine.inputs / 6).max(1) * 6;
        [fields * self.affine.inputs / self.strip_width(), fields * self.affine.outputs]
    }
}

#[inline(always)]
fn cut_cells(cells: &[u32], [side, across]: [usize; 2], strips: &mut [u32]) {
    for (cells, strips) in cells.chunks_exact(across).zip(strips.chunks_exact_mut(side * across)) {
        for (place, strip) in strips.iter_mut().enumerate() {
            *strip = cells[place % across] * side as u32 + (place / across) as u32;
        }
    }
}

impl Operation for ConvolutionNode {
    fn forward(&mut self, context: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        self.fields.find_windows(forward_inputs, self.window.in_cells(self.side), &mut output.map);
        self.list_strips();
        let ([strips, outputs], output) =
            (self.piece_lengths(), output.rows.sized(output.map.distinct * self.affine.outputs));
        for (strips, output) in self.strips.chunks(strips).zip(output.chunks_mut(outputs)) {
            gather(forward_inputs.rows(0), self.strip_width(), strips, &mut self.gathered);
            self.affine.apply_to(context, rows(&self.gathered, self.affine.inputs), output);
        }
    }

    fn backward(
        &mut self,
        context: Context,
        saved: SavedActivations,
        upstream: &[f32],
        gradient_outputs: GradientOutputs,
    ) {
        let ([strips, outputs], width) = (self.piece_lengths(), self.strip_width());
        let (mut parameters, mut downstream) =
            (gradient_outputs.parameters, gradient_outputs.input.map(|input| input.zeroed(saved.input.len())));
        for (strips, (output, upstream)) in
            self.strips.chunks(strips).zip(saved.output.chunks(outputs).zip(upstream.chunks(outputs)))
        {
            gather(saved.input, width, strips, &mut self.gathered);
            let gradient_outputs = GradientOutputs {
                parameters: parameters.as_deref_mut(),
                input: downstream.is_some().then_some(&mut self.by_field),
            };
            self.affine.backward(
                context,
                SavedActivations { input: &self.gathered, output, ..saved },
                upstream,
                gradient_outputs,
            );
            if let Some(downstream) = &mut downstream {
                scatter(&self.by_field, width, strips, downstream);
            }
        }
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let ([strips, outputs], width, mut rate) = (self.piece_lengths(), self.strip_width(), Floats::new());
        result.clear();
        for (strips, output) in self.strips.chunks(strips).zip(saved.output.chunks(outputs)) {
            gather(saved.input, width, strips, &mut self.gathered);
            gather(tangents.input, width, strips, &mut self.by_field);
            let (saved, tangents) = (
                SavedActivations { input: &self.gathered, output, ..saved },
                Tangents { input: &self.by_field, ..tangents },
            );
            self.affine.tangent(context, saved, tangents, &mut rate);
            result.extend_from_slice(&rate);
        }
    }

    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        use crate::approximation::torch::{channels_first, permuted};
        let [stride, padding] = [self.window.stride, self.window.padding].map(|size| [size as i64; 2]);
        self.affine.torch_product(pass, inputs[0], |[images, weights, biases]| {
            let weights = permuted(weights, [3, 2, 0, 1])?;
            channels_first(images, |images| images.f_conv2d(&weights, Some(biases), stride, padding, [1; 2], 1))
        })
    }

    fn onnx<'a>(&self, export: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        // Our weights are (row, column, input, output), and ONNX's (output, input, row, column).
        let shape = [self.window.kernel, self.window.kernel, self.window.input.channels, self.affine.outputs];
        let ours = ArrayView4::from_shape(shape, &export.parameters[self.affine.weights.clone()]);
        let theirs = ours.map_err(Error::invalid)?.permuted_axes([3, 2, 0, 1]);
        let weights = inputs[0].floats(theirs.shape(), &Vec::from_iter(theirs.iter().copied()));
        let others = [weights, export.vector(&self.affine.biases)];
        Ok(self.affine.onnx_relu(self.window.onnx(&inputs[0], "Conv", &others, None)))
    }

    fn absorb_relu(&mut self) -> bool {
        self.affine.absorb_relu()
    }
}
