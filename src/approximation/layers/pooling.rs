use multiversion::multiversion;

use super::prelude::*;
use super::window::Window;
use crate::approximation::cpu::fields::{BORDER, Fields};

impl Layer {
    /// The largest value of each channel in each square window. Its [`padding`](Self::padding) is never the largest.
    pub fn max_pool(kernel: usize, stride: usize) -> Self {
        Self(Kind::Pooling(Pooling { takes: Statistic::Max, kernel, stride, padding: 0 }))
    }

    /// The mean of each channel in each square window. Its [`padding`](Self::padding) counts as zeros.
    pub fn average_pool(kernel: usize, stride: usize) -> Self {
        Self(Kind::Pooling(Pooling { takes: Statistic::Average, kernel, stride, padding: 0 }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pooling {
    takes: Statistic,
    kernel: usize,
    stride: usize,
    pub(super) padding: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Statistic {
    Max,
    Average,
}

impl Blueprint for Pooling {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        let Self { takes, kernel, stride, padding } = *self;
        let window = Window::over("pooling", name, graph.shape(input), [kernel, stride, padding])?;
        ensure!(padding <= kernel / 2, "the padding of layer {name} is {padding}; it can be half its kernel at most");
        let (input, node) =
            (graph.node(input)?, PoolingNode { takes, window, fields: Fields::default(), winners: Vec::new() });
        graph.add(node, &[input], Shape::Image(window.output())).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        let takes = if call.name() == "max_pool" { Statistic::Max } else { Statistic::Average };
        let (kernel, stride) = (call.required("kernel")?, call.required("stride")?);
        Ok(Self { takes, kernel, stride, padding: call.optional("padding")?.unwrap_or(0) })
    }

    fn write(&self) -> Call {
        let call = Call::new(if self.takes == Statistic::Max { "max_pool" } else { "average_pool" });
        call.with_all(&[self.kernel, self.stride]).with_key("padding", (self.padding > 0).then_some(&self.padding))
    }
}

#[derive(Clone)]
struct PoolingNode {
    takes: Statistic,
    window: Window,
    fields: Fields,
    /// For each value of the output, the input row that held the largest. Of equals it is the first, as in PyTorch.
    winners: Vec<u32>,
}

impl PoolingNode {
    fn area(&self) -> usize {
        self.window.kernel * self.window.kernel
    }

    /// For each distinct field, where the input's rows that lie in it start.
    fn starts(&self) -> impl Iterator<Item = impl Iterator<Item = usize>> {
        let channels = self.window.input.channels;
        let inside = move |&row: &u32| (row != BORDER).then(|| row as usize * channels);
        self.fields.sources.chunks_exact(self.area()).map(move |rows| rows.iter().filter_map(inside))
    }

    /// For each value of the output, where in the input it came from.
    fn winning_places(&self) -> impl Iterator<Item = usize> {
        let channels = self.window.input.channels;
        let places = move |(channel, &row): (usize, &u32)| row as usize * channels + channel;
        self.winners.chunks_exact(channels).flat_map(move |rows| rows.iter().enumerate().map(places))
    }

    fn average(&self, input: &[f32], output: &mut Floats) {
        let (channels, share) = (self.window.input.channels, (self.area() as f32).recip());
        let output = output.zeroed(self.fields.sources.len() / self.area() * channels);
        for (mean, starts) in output.chunks_exact_mut(channels).zip(self.starts()) {
            starts.for_each(|start| add_scaled(mean, share, &input[start..]));
        }
    }
}

impl Operation for PoolingNode {
    fn forward(&mut self, _: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        self.fields.find_windows(forward_inputs, self.window, &mut output.map);
        if self.takes == Statistic::Average {
            return self.average(forward_inputs.rows(0), &mut output.rows);
        }
        let (area, channels) = (self.area(), self.window.input.channels);
        self.winners.resize(self.fields.sources.len() / area * channels, 0);
        let largest = output.rows.sized(self.winners.len());
        find_largest(
            forward_inputs.rows(0),
            channels,
            self.fields.sources.chunks_exact(area),
            largest,
            &mut self.winners,
        );
    }

    fn backward(&mut self, _: Context, saved: SavedActivations, upstream: &[f32], gradient_outputs: GradientOutputs) {
        let Some(downstream) = gradient_outputs.input.map(|downstream| downstream.zeroed(saved.input.len())) else {
            return;
        };
        if self.takes == Statistic::Max {
            return self.winning_places().zip(upstream).for_each(|(place, gradient)| downstream[place] += gradient);
        }
        let (channels, share) = (self.window.input.channels, (self.area() as f32).recip());
        for (gradient, starts) in upstream.chunks_exact(channels).zip(self.starts()) {
            starts.for_each(|start| add_scaled(&mut downstream[start..], share, gradient));
        }
    }

    fn tangent(&mut self, _: Context, _: SavedActivations, tangents: Tangents, result: &mut Floats) {
        match self.takes {
            Statistic::Max => {
                let rates = result.sized(self.winners.len()).iter_mut();
                rates.zip(self.winning_places()).for_each(|(rate, place)| *rate = tangents.input[place]);
            }
            Statistic::Average => self.average(tangents.input, result),
        }
    }

    #[cfg(feature = "torch")]
    fn torch(&self, _: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        let Window { kernel, stride, padding, .. } = self.window;
        let [kernel, stride, padding] = [kernel, stride, padding].map(|size| [size as i64; 2]);
        crate::approximation::torch::channels_first(inputs[0], |images| match self.takes {
            Statistic::Max => images.f_max_pool2d(kernel, stride, padding, [1; 2], false),
            // With padding, PyTorch 2.11 gives a channels-last view a wrong gradient on CUDA (its issue 188344).
            Statistic::Average => images.f_contiguous()?.f_avg_pool2d(kernel, stride, padding, false, true, None),
        })
    }

    fn onnx<'a>(&self, _: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        let (operator, attribute) = match self.takes {
            Statistic::Max => ("MaxPool", None),
            Statistic::Average => ("AveragePool", Some(Attribute::of_integer("count_include_pad", 1))),
        };
        Ok(self.window.onnx(&inputs[0], operator, &[], attribute))
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn find_largest(
    table: &[f32],
    channels: usize,
    fields: std::slice::ChunksExact<u32>,
    largest: &mut [f32],
    winners: &mut [u32],
) {
    for ((largest, winners), rows) in
        largest.chunks_exact_mut(channels).zip(winners.chunks_exact_mut(channels)).zip(fields)
    {
        for (order, &row) in rows.iter().filter(|&&row| row != BORDER).enumerate() {
            for ((largest, winner), &value) in
                largest.iter_mut().zip(&mut *winners).zip(&table[row as usize * channels..])
            {
                // A NaN is let through to where it is caught.
                let wins = (order == 0) | (value > *largest) | value.is_nan();
                (*largest, *winner) = if wins { (value, row) } else { (*largest, *winner) };
            }
        }
    }
}
