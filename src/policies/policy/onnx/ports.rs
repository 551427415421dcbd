//! The graph's inputs and outputs, which hold the task's own values.

use super::choice::Chosen;
use crate::environments::{ElementType, Space};
use crate::onnx::{DataType, Graph, Tensor};
use crate::policies::Frames;
use crate::policies::policy::conversions::{
    ActionConversion, Array, Decoding, Encoding, NumberType, ObservationConversion, ObservationPart, Options,
};

/// Makes the inputs, and gives for each stage of `frames` the floats that it takes, with their frames stacked.
pub(super) fn observations<'a>(
    graph: &'a Graph,
    frames: &Frames,
    conversion: Option<&ObservationConversion>,
) -> Vec<Tensor<'a>> {
    let (stack, stages) = (frames.settings().frame_stack, frames.stages());
    let Some(conversion) = conversion else {
        let input = |(index, space): (usize, &Space)| {
            let name = if frames.is_split() { frames.input().parts()[index].name() } else { "" };
            let data_type = if space.element() == ElementType::U8 { DataType::U8 } else { DataType::F32 };
            graph.input(&port("observation", name), data_type, &stacked(space.shape(), stack)).cast(DataType::F32)
        };
        return stages.iter().map(|stage| &stage.input).enumerate().map(input).collect();
    };
    let mut rows = Vec::from_iter(conversion.parts.iter().map(|part| encoded(graph, part, stack)));
    if !frames.is_split() {
        rows = vec![rows[0].beside(&rows[1..])];
    }
    rows.iter().zip(stages).map(|(rows, stage)| rows.reshape(&stacked(stage.input.shape(), stack))).collect()
}

/// An input of one of the task's arrays, as a row of the agent's floats for each frame.
fn encoded<'a>(graph: &'a Graph, part: &ObservationPart, frames: usize) -> Tensor<'a> {
    let ObservationPart { array, encoding, encoded_size, .. } = part;
    let input = graph.input(&port("observation", &array.name), data_type(array), &stacked(&array.shape, frames));
    let floats = match encoding {
        Encoding::Plain => input.cast(DataType::F32),
        Encoding::ChannelsLast { area, channels } => {
            let images = frames * encoded_size / (area * channels);
            input.cast(DataType::F32).reshape(&[images, *area, *channels]).transpose(&[0, 1, 3, 2])
        }
        Encoding::OneHot(options) => one_hot(&input.cast(DataType::I64).reshape(&[frames, options.len()]), options),
    };
    floats.reshape(&[frames, *encoded_size])
}

fn one_hot<'a>(values: &Tensor<'a>, options: &[Options]) -> Tensor<'a> {
    let starts = Vec::from_iter(options.iter().map(|own| own.start));
    let counts = Vec::from_iter(options.iter().map(|own| own.count));
    let chosen = values.apply("Sub", &[values.signed_integers(&starts)], []);
    // ONNX has no assertion. A runtime does refuse to gather beyond a table, so a value that is no option is sent there.
    let table = Vec::from_iter(0..counts.iter().copied().max().unwrap_or(0));
    let is_above = chosen.apply("GreaterOrEqual", &[values.integers(&counts)], []);
    let is_outside = chosen.apply("Less", &[values.integers(&[0])], []).apply("Or", &[is_above], []);
    let places = is_outside.apply("Where", &[values.integers(&[table.len()]), chosen], []);
    let checked = values.integers(&table).apply("Gather", &[places], []);
    let flags = counts.iter().enumerate().flat_map(|(value, &count)| (0..count).map(move |option| (value, option)));
    let (sources, meanings): (Vec<usize>, Vec<usize>) = flags.unzip();
    checked.select(2, sources).apply("Equal", &[values.integers(&meanings)], []).cast(DataType::F32)
}

/// Makes the outputs: each of a Python task's arrays, and the action's numbers in a row.
pub(super) fn actions(mut chosen: Chosen, space: &Space, conversion: Option<&ActionConversion>) {
    if let Some(conversion) = conversion {
        chosen = converted(chosen, conversion);
        for (array, decoding) in &conversion.parts {
            let values = match decoding {
                Decoding::Choices(range) => chosen.choices.as_ref().map(|all| all.columns(range.clone())),
                Decoding::Axes(range) => chosen.axes.as_ref().map(|all| all.columns(range.clone())),
            };
            if let Some(values) = values {
                let (name, data_type) = (port("action", &array.name), data_type(array));
                values.reshape(&array.shape).cast(data_type).output(&name, data_type, &array.shape);
            }
        }
        if space.parts().is_empty() {
            return;
        }
    }
    match chosen.choices {
        Some(choices) if space.is_compound() => {
            choices.output("choices", DataType::I64, &[space.choice_sizes().count()]);
        }
        Some(choice) => choice.reshape(&[]).output("action", DataType::I64, &[]),
        None => {}
    }
    if let Some(axes) = chosen.axes {
        axes.output(if space.is_compound() { "axes" } else { "action" }, DataType::F32, &[space.axes()]);
    }
}

fn converted<'a>(Chosen { choices, mut axes }: Chosen<'a>, conversion: &ActionConversion) -> Chosen<'a> {
    if conversion.is_rounded.contains(&true) {
        axes = axes.map(|axes| axes.flags(&conversion.is_rounded).apply("Where", &[axes.map("Round"), axes], []));
    }
    Chosen { choices: choices.map(|choices| choices.plus(&choices.signed_integers(&conversion.starts))), axes }
}

fn port(whole: &str, part: &str) -> String {
    if part.is_empty() { whole.to_owned() } else { format!("{whole}.{part}") }
}

/// The shape of so many frames, joined along their first axis.
pub(super) fn stacked(shape: &[usize], frames: usize) -> Vec<usize> {
    match shape {
        [first, rest @ ..] => [&[first * frames], rest].concat(),
        [] if frames > 1 => vec![frames],
        [] => Vec::new(),
    }
}

fn data_type(array: &Array) -> DataType {
    match array.number_type {
        NumberType::Bool => DataType::Bool,
        NumberType::Int8 => DataType::I8,
        NumberType::Int16 => DataType::I16,
        NumberType::Int32 => DataType::I32,
        NumberType::Int64 => DataType::I64,
        NumberType::Uint8 => DataType::U8,
        NumberType::Uint16 => DataType::U16,
        NumberType::Uint32 => DataType::U32,
        NumberType::Uint64 => DataType::U64,
        NumberType::Float32 => DataType::F32,
    }
}
