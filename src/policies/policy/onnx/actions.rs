//! A graph's action operations and conversions, and the ONNX outputs.

use super::port;
use crate::environments::Space;
use crate::onnx::{Attribute, DataType, Tensor};
use crate::policies::action_operation::ActionOperation;
use crate::policies::policy::conversions::{ActionConversion, Kind};

/// A batch of actions.
pub struct Actions<'a> {
    /// A column of integers for each choice, if there are any.
    pub choices: Option<Tensor<'a>>,
    /// A column of floats for each continuous axis, if there are any.
    pub axes: Option<Tensor<'a>>,
}

/// Translates the operations. A `mask` has a 1 for each legal option, and otherwise a 0.
pub(super) fn choose<'a>(
    operations: &[ActionOperation],
    mut values: Tensor<'a>,
    mut mask: Option<Tensor<'a>>,
) -> Actions<'a> {
    let (mut choices, mut axes) = (Vec::new(), None);
    for operation in operations {
        let groups = |actions, size| values.columns(0..actions * size).reshape(&[actions, size]);
        match *operation {
            ActionOperation::Expectation { support, actions } => {
                let atoms = Vec::from_iter((0..support.atoms()).map(|atom| support.value(atom)));
                values = groups(actions, atoms.len()).map("Softmax").with("MatMul", &atoms);
            }
            ActionOperation::Mean { count, actions } => {
                values = groups(actions, count).with("MatMul", &vec![1.0 / count as f32; count]);
            }
            ActionOperation::Tanh { ref columns } => {
                let squashed = values.columns(columns.clone()).map("Tanh");
                values =
                    if columns.start == 0 { squashed } else { values.columns(0..columns.start).beside(&[squashed]) };
            }
            ActionOperation::MaskCombinations(ref all) => {
                let flags = (0..all.count).flat_map(|combination| all.flags(combination));
                let each = mask.map(|mask| mask.select(1, flags).reshape(&[all.count, all.sizes.len()]));
                mask = each
                    .map(|each| each.apply("ReduceMin", &[], [Attribute::of_integers("axes", &[2])]).map("Flatten"));
            }
            ActionOperation::ArgMax { ref columns, .. } => {
                let mut own = values.columns(columns.clone());
                if let Some(mask) = &mask {
                    // The logarithm of a flag is 0 or −∞.
                    own = own.plus(&mask.columns(columns.clone()).map("Log"));
                }
                choices.push(own.apply("ArgMax", &[], [Attribute::of_integer("axis", 1)]));
            }
            ActionOperation::Axes { ref columns } => axes = Some(values.columns(columns.clone())),
            ActionOperation::Split(ref all) => {
                let table = Vec::from_iter((0..all.count).flat_map(|combination| all.split(combination)));
                let table = values.integers(&table).regroup(&[all.sizes.len()]);
                choices = vec![table.apply("Gather", &choices, []).reshape(&[all.sizes.len()])];
            }
            ActionOperation::Scale(ref scales) => {
                let (centres, half_widths): (Vec<_>, Vec<_>) =
                    scales.iter().map(|scale| scale.affine.unwrap_or((0.0, 1.0))).unzip();
                let (low, high): (Vec<_>, Vec<_>) = scales.iter().map(|scale| (scale.low, scale.high)).unzip();
                axes = axes
                    .map(|x| x.with("Mul", &half_widths).with("Add", &centres).with("Max", &low).with("Min", &high));
            }
        }
    }
    Actions { choices: choices.split_first().map(|(first, rest)| first.beside(rest)), axes }
}

/// Makes the outputs: each of a Python task's arrays, and the action's numbers in a row.
pub(super) fn output(Actions { mut choices, mut axes }: Actions, space: &Space, conversion: Option<&ActionConversion>) {
    if let Some(ActionConversion { parts, starts, is_rounded, .. }) = conversion {
        choices = choices.map(|choices| choices.plus(&choices.signed_integers(starts)));
        if is_rounded.contains(&true) {
            axes = axes.map(|axes| axes.flags(is_rounded).apply("Where", &[axes.map("Round"), axes], []));
        }
        for (array, columns) in parts {
            if let Some(all) = if matches!(array.kind, Kind::Box) { &axes } else { &choices } {
                let values = all.columns(columns.clone()).reshape(&array.shape).cast(array.data_type);
                values.output(&port("action", &array.name), array.data_type, &array.shape);
            }
        }
        if space.parts().is_empty() {
            return;
        }
    }
    match choices {
        Some(choices) if space.is_compound() => {
            choices.output("choices", DataType::Int64, &[space.choice_sizes().count()]);
        }
        Some(choice) => choice.reshape(&[]).output("action", DataType::Int64, &[]),
        None => {}
    }
    if let Some(axes) = axes {
        axes.output(if space.is_compound() { "axes" } else { "action" }, DataType::Float32, &[space.axes()]);
    }
}
