use crate::onnx::{Attribute, DataType, Tensor};
use crate::policies::{ActionScale, Decision};

/// The agent's action for each member of the batch.
pub(super) struct Chosen<'a> {
    /// A column of integers for each choice, if there are any.
    pub choices: Option<Tensor<'a>>,
    /// A column of floats for each continuous axis, if there are any.
    pub axes: Option<Tensor<'a>>,
}

/// Decides on the network's outputs. A `mask` has a 1 for each legal option, and otherwise a 0.
pub(super) fn choose<'a>(
    outputs: &Tensor<'a>,
    mask: Option<&Tensor<'a>>,
    decision: Decision,
    scale: &ActionScale,
) -> Chosen<'a> {
    let (actions, size) = (scale.environment_space(), scale.agent_space().size());
    let values = match decision {
        Decision::Returns(support) => {
            let atoms = Vec::from_iter((0..support.atoms()).map(|atom| support.value(atom)));
            let logits = outputs.select(1, 0..size * atoms.len()).reshape(&[size, atoms.len()]);
            logits.map("Softmax").with("MatMul", &atoms)
        }
        Decision::Quantiles { count } => {
            outputs.select(1, 0..size * count).reshape(&[size, count]).with("MatMul", &vec![1.0 / count as f32; count])
        }
        Decision::Squashed => outputs.select(1, 0..size).map("Tanh"),
        _ => outputs.select(1, 0..size),
    };
    let choices = if scale.joins() {
        Some(joint_choices(&values, mask, scale))
    } else {
        let best = |flags: std::ops::Range<usize>| {
            best(&values.select(1, flags.clone()), mask.map(|mask| mask.select(1, flags)), true)
        };
        Vec::from_iter(actions.flag_ranges().map(best)).split_first().map(|(first, rest)| first.beside(rest))
    };
    let axes = (actions.axes() > 0).then(|| {
        let (centres, reaches): (Vec<f32>, Vec<f32>) = scale.centres_and_reaches().unzip();
        let (low, high): (Vec<f32>, Vec<f32>) = actions.axis_bounds().unzip();
        let stretched = values.select(1, actions.flags()..size).with("Mul", &reaches).with("Add", &centres);
        stretched.with("Max", &low).with("Min", &high)
    });
    Chosen { choices, axes }
}

fn best<'a>(values: &Tensor<'a>, mask: Option<Tensor<'a>>, as_column: bool) -> Tensor<'a> {
    // The logarithm of a flag is 0 or −∞.
    let legal = mask.map_or_else(|| values.clone(), |mask| values.apply("Add", &[mask.map("Log")], []));
    legal.apply("ArgMax", &[], [Attribute::of_integer("axis", 1), Attribute::of_integer("keepdims", as_column.into())])
}

fn joint_choices<'a>(values: &Tensor<'a>, mask: Option<&Tensor<'a>>, scale: &ActionScale) -> Tensor<'a> {
    let (actions, combinations) = (scale.environment_space(), scale.agent_space().size());
    let table = Vec::from_iter((0..combinations).flat_map(|joint| scale.split(joint)));
    let count = table.len() / combinations;
    let of_choice = |(index, flags): (usize, std::ops::Range<usize>)| {
        Some(mask?.select(1, table[index..].iter().step_by(count).map(|choice| flags.start + choice)))
    };
    let mask = actions.flag_ranges().enumerate().filter_map(of_choice).reduce(|all, own| all.apply("Mul", &[own], []));
    let table = values.floats(&[combinations, count], &Vec::from_iter(table.iter().map(|&choice| choice as f32)));
    let choices = table.apply("Gather", &[best(values, mask, false)], []);
    choices.cast(DataType::I64)
}
