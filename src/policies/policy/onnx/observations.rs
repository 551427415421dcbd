//! The ONNX inputs, and a graph's conversions and preprocessing.

use super::port;
use crate::environments::{ElementType, Tap};
use crate::onnx::{self, Attribute, DataType, Tensor};
use crate::policies::frames::{FrameOperation, LUMA, Pipeline};
use crate::policies::policy::conversions::{Encoding, ObservationConversion, ObservationPart, Options};
use crate::policies::{Frames, RunningNormalizer};
use crate::{Error, Result};

/// Makes the inputs, whose frames the caller has stacked, and gives what the network takes.
pub(super) fn preprocessed<'a>(
    graph: &'a onnx::Graph,
    frames: &Frames,
    conversion: Option<&ObservationConversion>,
) -> Result<Vec<Tensor<'a>>> {
    let (stack, pipelines) = (frames.settings.frame_stack, &frames.pipelines);
    let inputs = inputs(graph, frames, conversion).into_iter().zip(pipelines);
    let mut parts = inputs.map(|(input, pipeline)| translate(pipeline, input, stack)).collect::<Result<Vec<_>>>()?;
    for (index, (part, pipeline)) in parts.iter_mut().zip(pipelines).enumerate() {
        if let Some(normalizer) = frames.standardizer.as_ref().and_then(|all| all.normalizer(index)) {
            if let Some([most, size]) = pipeline.output.set_sizes() {
                let rows = part.reshape(&[stack * most, size + 1]);
                let flags = rows.select(2, [size]);
                let values = rows.select(2, 0..size).with("Sub", &normalizer.centres).with("Mul", &normalizer.factors);
                *part = clipped(&values.times(&flags).beside(&[flags]), pipeline, stack);
                continue;
            }
            let shape = [normalizer.centres.len(), 1];
            let channels = part.reshape(&[stack, shape[0], normalizer.area]);
            let centred = channels.apply("Sub", &[part.floats(&shape, &normalizer.centres)], []);
            *part = clipped(&centred.times(&part.floats(&shape, &normalizer.factors)), pipeline, stack);
        }
    }
    let Some(seat) = frames.seat_values() else { return Ok(parts) };
    // Adding the code to a column of zeros gives it a row for each observation.
    let code = parts[0].map("Flatten").columns(0..1).with("Mul", &[0.0]).with("Add", &seat.repeat(stack));
    if frames.is_split() {
        parts.push(code);
    } else {
        let each_frame = parts[0].reshape(&[stack, pipelines[0].output.size()]);
        parts[0] = each_frame.beside(&[code.reshape(&[stack, seat.len()])]).reshape(frames.output.shape());
    }
    Ok(parts)
}

/// Makes the inputs, and gives for each pipeline of `frames` the floats that it takes, with their frames stacked.
fn inputs<'a>(graph: &'a onnx::Graph, frames: &Frames, conversion: Option<&ObservationConversion>) -> Vec<Tensor<'a>> {
    let (stack, pipelines) = (frames.settings.frame_stack, &frames.pipelines);
    let name = |index: usize| if frames.is_split() { frames.parts.parts()[index].name() } else { "" };
    let input = |index: usize| match conversion {
        _ if frames.settings.facts.is_privileged(name(index)) => None,
        Some(conversion) => Some(encoded(graph, &conversion.parts[index], stack)),
        None => {
            let space = &pipelines[index].input;
            let data_type = if space.element() == ElementType::U8 { DataType::Uint8 } else { DataType::Float32 };
            let shape = stacked(space.shape(), stack);
            Some(graph.input(&port("observation", name(index)), data_type, &shape).cast(DataType::Float32))
        }
    };
    let given = Vec::from_iter((0..conversion.map_or(pipelines.len(), |own| own.parts.len())).map(input));
    // A privileged part has no input. The network does not read it, so zeros keep its place.
    let zeros = |index: usize| {
        let column = given.iter().flatten().next()?.map("Flatten").columns(0..1);
        Some(column.with("Mul", &vec![0.0; stack * pipelines[index].input.size()]))
    };
    let mut rows = Vec::from_iter((0..given.len()).filter_map(|index| given[index].clone().or_else(|| zeros(index))));
    if !frames.is_split() {
        rows = vec![rows[0].beside(&rows[1..])];
    }
    rows.iter().zip(pipelines).map(|(rows, pipeline)| rows.reshape(&stacked(pipeline.input.shape(), stack))).collect()
}

/// An input of one of the task's arrays, as a row of the agent's floats for each frame.
fn encoded<'a>(graph: &'a onnx::Graph, part: &ObservationPart, frames: usize) -> Tensor<'a> {
    let ObservationPart { array, encoding, encoded_size, .. } = part;
    let input = graph.input(&port("observation", &array.name), array.data_type, &stacked(&array.shape, frames));
    let floats = match encoding {
        Encoding::Plain => input.cast(DataType::Float32),
        Encoding::ChannelsLast { area, channels } => {
            let images = frames * encoded_size / (area * channels);
            input.cast(DataType::Float32).reshape(&[images, *area, *channels]).transpose(&[0, 1, 3, 2])
        }
        Encoding::OneHot(options) => one_hot(&input.cast(DataType::Int64).reshape(&[frames, options.len()]), options),
    };
    floats.reshape(&[frames, *encoded_size])
}

fn one_hot<'a>(values: &Tensor<'a>, options: &[Options]) -> Tensor<'a> {
    let starts = Vec::from_iter(options.iter().map(|own| own.start));
    let counts = Vec::from_iter(options.iter().map(|own| own.count));
    let chosen = values.apply("Sub", &[values.signed_integers(&starts)], []);
    // ONNX has no assertion. A runtime does refuse a `Gather` beyond its table, so an invalid value is given such an index.
    let table = Vec::from_iter(0..counts.iter().copied().max().unwrap_or(0));
    let is_above = chosen.apply("GreaterOrEqual", &[values.integers(&counts)], []);
    let is_outside = chosen.apply("Less", &[values.integers(&[0])], []).apply("Or", &[is_above], []);
    let places = is_outside.apply("Where", &[values.integers(&[table.len()]), chosen], []);
    let checked = values.integers(&table).apply("Gather", &[places], []);
    let flags = counts.iter().enumerate().flat_map(|(value, &count)| (0..count).map(move |option| (value, option)));
    let (sources, meanings): (Vec<usize>, Vec<usize>) = flags.unzip();
    checked.select(2, sources).apply("Equal", &[values.integers(&meanings)], []).cast(DataType::Float32)
}

/// Applies a pipeline's operations to floats that hold so many stacked `frames`.
fn translate<'a>(pipeline: &Pipeline, input: Tensor<'a>, frames: usize) -> Result<Tensor<'a>> {
    let is_bytes = pipeline.input.element() == ElementType::U8;
    pipeline.operations.iter().try_fold(input, |x, operation| match operation {
        FrameOperation::Grey(_) => {
            let of_channel = |(channel, weight)| Tap {
                sources: (0..frames).map(|frame| frame * LUMA.len() + channel).collect(),
                weights: vec![weight; frames],
            };
            let grey = blend(&x, 1, LUMA.into_iter().enumerate().map(of_channel));
            Ok(if is_bytes { grey.with("Add", &[0.5]).map("Floor") } else { grey })
        }
        FrameOperation::Resize(resize) => {
            let [rows, columns] = resize.taps();
            let resized = blend(&blend(&x, 2, rows), 3, columns);
            Ok(if is_bytes { resized.map("Round") } else { resized })
        }
        FrameOperation::Copy => Ok(x),
        &FrameOperation::MarkMembers(size) => {
            let rows = x.reshape(&[frames * pipeline.input.size() / size, size]);
            let flags = rows.map("Abs").apply("ReduceMax", &[], [Attribute::of_integers("axes", &[2])]).map("Sign");
            Ok(rows.beside(&[flags]))
        }
        &FrameOperation::Rescale { low, factor } => Ok(x.with("Sub", &[low]).with("Mul", &[factor])),
        FrameOperation::Difference | FrameOperation::AppendTime => Err(Error::invalid(
            "`frame_difference` and `time_feature` depend on the episode so far, which ONNX, C and a compiled \
             policy do not keep; export this policy as .safetensors",
        )),
        FrameOperation::Normalize(normalizer) => {
            // One float has too few digits for a mean that is far larger than its deviation, so it is subtracted in two parts.
            let (means, remainders): (Vec<f32>, Vec<f32>) =
                normalizer.means.iter().map(|&mean| (mean as f32, (mean - f64::from(mean as f32)) as f32)).unzip();
            let centred = x.reshape(&[frames, means.len()]).with("Sub", &means).with("Sub", &remainders);
            let standard = centred.with("Div", &Vec::from_iter(normalizer.deviations().map(|own| own as f32)));
            Ok(clipped(&standard, pipeline, frames))
        }
    })
}

/// Clips standardised values, and gives them the shape of so many of a pipeline's frames.
fn clipped<'a>(standard: &Tensor<'a>, pipeline: &Pipeline, frames: usize) -> Tensor<'a> {
    let clip = RunningNormalizer::CLIP;
    standard.with("Max", &[-clip]).with("Min", &[clip]).reshape(&stacked(pipeline.output.shape(), frames))
}

/// A weighted sum along an axis of images. It adds in the pipeline's own order, so that bytes round alike.
fn blend<'a>(x: &Tensor<'a>, axis: usize, taps: impl IntoIterator<Item = Tap>) -> Tensor<'a> {
    let term = |Tap { sources, weights }| {
        let shape = [vec![weights.len()], vec![1; 3 - axis]].concat();
        x.select(axis as i64, sources).times(&x.floats(&shape, &weights))
    };
    taps.into_iter().map(term).reduce(|sum, term| sum.plus(&term)).unwrap_or_else(|| x.clone())
}

/// The shape of so many frames, joined along their first axis.
fn stacked(shape: &[usize], frames: usize) -> Vec<usize> {
    match shape {
        [first, rest @ ..] => [&[first * frames], rest].concat(),
        [] if frames > 1 => vec![frames],
        [] => Vec::new(),
    }
}
