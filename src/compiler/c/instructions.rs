//! Each instruction as loops whose bounds are literals, which a compiler can then unroll and make vector instructions of.

use autodidact_runtime::program::{Fault, Function, Instruction, Operation, View};

use super::Printer;

pub(super) fn literal(value: f32) -> String {
    match value {
        f32::INFINITY => "INFINITY".to_owned(),
        f32::NEG_INFINITY => "-INFINITY".to_owned(),
        _ if value.is_nan() => "NAN".to_owned(),
        _ => format!("{value:e}f"),
    }
}

fn expression(function: Function, operands: &[String]) -> String {
    let [x, y, z] = [0, 1, 2].map(|index| operands.get(index).map_or("", String::as_str));
    match function {
        Function::Copy => x.to_owned(),
        Function::Abs => format!("fabsf({x})"),
        Function::Round => format!("rintf({x})"),
        Function::Tanh => format!("tanh_within_9({x})"),
        Function::Add => format!("{x} + {y}"),
        Function::Sub => format!("{x} - {y}"),
        Function::Mul => format!("{x} * {y}"),
        Function::Div => format!("{x} / {y}"),
        Function::Min => format!("{y} < {x} ? {y} : {x}"),
        Function::Max => format!("{x} < {y} ? {y} : {x}"),
        Function::Less => format!("{x} < {y} ? 1.0f : 0.0f"),
        Function::Equal => format!("{x} == {y} ? 1.0f : 0.0f"),
        Function::Select => format!("{x} != 0.0f ? {y} : {z}"),
        Function::Pow
        | Function::Sqrt
        | Function::Exp
        | Function::Expm1
        | Function::Log
        | Function::Log1p
        | Function::Sin
        | Function::Cos
        | Function::Erf
        | Function::Floor => format!("{}f({})", format!("{function:?}").to_lowercase(), operands.join(", ")),
    }
}

/// The heads of loops of these sizes, whose variables are numbered from `first`.
fn loops(first: usize, sizes: &[usize]) -> String {
    sizes.iter().zip(first..).map(|(size, at)| format!("for (long i{at} = 0; i{at} < {size}; i{at}++) ")).collect()
}

/// A view's value at the present point of its first so many loops, and `more` places on.
fn element(view: &View, depth: usize, more: &str) -> String {
    let steps = view.strides[..depth].iter().enumerate().filter(|(_, stride)| **stride > 0);
    let terms = String::from_iter(steps.map(|(at, stride)| format!(" + {stride} * i{at}")));
    format!("{}[{}{terms}{more}]", if view.is_constant { "constants" } else { "memory" }, view.offset)
}

impl Printer<'_> {
    pub(super) fn instruction(
        &self,
        Instruction { operation, outer, inner, output, operands }: &Instruction,
    ) -> String {
        let (depth, inner_loops) = (outer.len(), loops(outer.len(), inner));
        let within = |operand: usize, more: &str| element(&operands[operand], depth + inner.len(), more);
        let (x, result) = (within(0, ""), element(output, depth, ""));
        let statements = match *operation {
            Operation::Map(function) => {
                let values = Vec::from_iter((0..operands.len()).map(|operand| within(operand, "")));
                vec![format!("{result} = {};", expression(function, &values))]
            }
            Operation::Reduce(function) => {
                let start =
                    if function == Function::Add { "0.0f".to_owned() } else { element(&operands[0], depth, "") };
                vec![
                    format!("float total = {start};"),
                    format!("{inner_loops}total = {};", expression(function, &["total".to_owned(), x])),
                    format!("{result} = total;"),
                ]
            }
            Operation::ArgMax => vec![
                "float highest = -INFINITY, best = 0.0f;".to_owned(),
                format!("{inner_loops}if ({x} > highest) highest = {x}, best = (float)i{depth};"),
                format!("{result} = best;"),
            ],
            Operation::Product { width } => {
                let each = format!("for (long j = 0; j < {width}; j++)");
                vec![
                    format!("float sums[{width}];"),
                    format!("{each} sums[j] = 0.0f;"),
                    format!("{inner_loops}{each} sums[j] += {x} * {};", within(1, " + j")),
                    format!(
                        "{each} {} = sums[j] + {};",
                        element(output, depth, " + j"),
                        element(&operands[2], depth, " + j")
                    ),
                ]
            }
            Operation::Gather { count, step } => vec![
                format!("const float index = {};", within(1, "")),
                format!(
                    "if (!(index >= 0.0f && index < {count}.0f && index == (float)(long)index)) return {};",
                    self.fault(Fault::OutsideSpace)
                ),
                format!("{result} = {};", within(0, &format!(" + {step} * (long)index"))),
            ],
            Operation::Require(fault) => vec![format!("if ({x} == 0.0f) return {};", self.fault(fault))],
        };
        match &statements[..] {
            [only] => format!("    {}{only}\n", loops(0, outer)),
            _ => format!("    {}{{\n        {}\n    }}\n", loops(0, outer), statements.join("\n        ")),
        }
    }
}
