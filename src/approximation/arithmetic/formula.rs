//! Arithmetic as text, such as `mul(x, tanh(softplus(x)))`, which holds for rows of any width. The inputs are `x`, `x1`, `x2` and so on.

use std::collections::HashMap;

use super::{Expression, Function, Origin, Primitive, Selection, Tape, Variable};
use crate::error::ensure;
use crate::settings::call::{Argument, Call};
use crate::{Error, Result};

pub const SUBJECT: &str = "a layer's arithmetic";
/// A value that is used twice is written out twice, so a short closure could make an endless formula.
const MAX_TERMS: usize = 1000;
/// This leaves the parser room for the layers that the formula lies within.
const MAX_DEPTH: usize = 24;
const NAMES: &str = "add sub mul div min max relu tanh elu gelu silu sigmoid neg exp ln sqrt square powf abs softplus sin cos clamp \
                     huber is_negative sums means minima maxima columns select tile repeat concatenate detach";

/// The formula of what `arithmetic` does to so many inputs.
pub fn record(inputs: usize, arithmetic: impl for<'t> FnOnce(&[Variable<'t>]) -> Result<Variable<'t>>) -> Result<Call> {
    let tape = Tape::symbolic(SUBJECT);
    let last = arithmetic(&Vec::from_iter((0..inputs).map(|_| tape.push(Origin::External, (1, 1), vec![0.0]))))?.node;
    let formula = write(&tape.finish()?, last, 0, &mut 0)?;
    let text = formula.to_string();
    let is_read = |name: &String| text.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == name);
    match (1..inputs).map(input_name).find(|name| !is_read(name)) {
        Some(name) => Err(Error::invalid(format!("{SUBJECT} never reads its branch `{name}`"))),
        None => Ok(formula),
    }
}

fn input_name(index: usize) -> String {
    if index == 0 { "x".to_owned() } else { format!("x{index}") }
}

fn write(expression: &Expression, index: usize, depth: usize, terms: &mut usize) -> Result<Call> {
    *terms += 1;
    let fits = *terms <= MAX_TERMS && depth <= MAX_DEPTH;
    ensure!(fits, "{SUBJECT} has over {MAX_TERMS} terms or {MAX_DEPTH} levels; use two layers");
    let node = &expression.nodes[index];
    let (primitive, operands) = match (&node.origin, node.matrix.shape, &node.matrix.values[..]) {
        (Origin::External, ..) => return Ok(Call::new(input_name(index))),
        (Origin::Primitive(primitive, operands), ..) => (primitive, &operands[..primitive.operand_count()]),
        (_, _, [number]) => return Ok(Call::new(number)),
        (_, (1, _), row) => return Ok(Call::default().with_all(row)),
        (_, shape, _) => {
            return Err(Error::invalid(format!("a constant in {SUBJECT} must be a number or one row, not {shape:?}")));
        }
    };
    let operands =
        operands.iter().map(|&operand| write(expression, operand, depth + 1, terms)).collect::<Result<Vec<_>>>()?;
    let call = |name: &dyn ToString| Call::new(name.to_string()).with_all(&operands);
    Ok(match primitive {
        Primitive::Map(Function::Activation(activation)) => call(activation),
        Primitive::Map(function @ (Function::Powf(number) | Function::Huber(number))) => call(function).with(number),
        Primitive::Map(function @ Function::Clamp(low, high)) => call(function).with(low).with(high),
        Primitive::Map(function) => call(function),
        Primitive::Combine(operator) => call(operator),
        Primitive::Reduce(reduction, group) => call(reduction).with_all(group.as_slice()),
        Primitive::Select(Selection::Columns(range)) => call(&"columns").with(&range.start).with(&range.end),
        Primitive::Select(Selection::Places(places)) => call(&"select").with(places),
        Primitive::Select(Selection::Tile(times)) => call(&"tile").with(times),
        Primitive::Select(Selection::Repeat(times)) => call(&"repeat").with(times),
        Primitive::Concatenate => call(&"concatenate"),
        Primitive::Detach => call(&"detach"),
    })
}

/// Does the arithmetic of a formula. Equal terms are computed once.
pub fn evaluate<'t>(formula: &Call, inputs: &[Variable<'t>]) -> Result<Variable<'t>> {
    let mut known = HashMap::from_iter(inputs.iter().enumerate().map(|(index, &input)| (input_name(index), input)));
    term(formula.clone(), inputs[0], &mut known)
}

fn term<'t>(mut call: Call, x: Variable<'t>, known: &mut HashMap<String, Variable<'t>>) -> Result<Variable<'t>> {
    let (text, name) = (call.to_string(), call.name().to_owned());
    if let Some(&variable) = known.get(&text) {
        return Ok(variable);
    }
    ensure!(known.len() < MAX_TERMS, "{SUBJECT} has over {MAX_TERMS} terms; use two layers");
    if call.is_list() || name.parse::<f32>().is_ok() {
        let row: Vec<f32> = Argument::read(call)?;
        return Ok(x.constant((1, row.len()), row));
    }
    if !NAMES.split(' ').any(|known| known == name) {
        let inputs = (0..).map(input_name).take_while(|input| known.contains_key(input));
        let names = inputs.chain(NAMES.split(' ').map(str::to_owned));
        return Err(Error::unknown(format!("{SUBJECT} has no `{name}`"), &name, names));
    }
    let left = term(call.required("operand")?, x, known)?;
    let primitive = primitive(&name, &mut call)?;
    let right = if primitive.operand_count() == 2 { term(call.required("other")?, x, known)? } else { left };
    call.finish()?;
    Ok(*known.entry(text).or_insert(left.binary(primitive, right)))
}

/// Reads the settings that follow the first operand.
fn primitive(name: &str, call: &mut Call) -> Result<Primitive> {
    Ok(match name {
        "powf" => Primitive::Map(Function::Powf(call.required("power")?)),
        "huber" => Primitive::Map(Function::Huber(call.required("threshold")?)),
        "clamp" => Primitive::Map(Function::Clamp(call.required("low")?, call.required("high")?)),
        "columns" => Primitive::Select(Selection::Columns(call.required("start")?..call.required("end")?)),
        "select" => Primitive::Select(Selection::Places(call.required("places")?)),
        "tile" => Primitive::Select(Selection::Tile(call.required("times")?)),
        "repeat" => Primitive::Select(Selection::Repeat(call.required("times")?)),
        "concatenate" => Primitive::Concatenate,
        "detach" => Primitive::Detach,
        _ => match (name.parse(), name.parse(), name.parse()) {
            (Ok(operator), ..) => Primitive::Combine(operator),
            (_, Ok(reduction), _) => Primitive::Reduce(reduction, call.optional("group")?),
            (.., Ok(activation)) => Primitive::Map(Function::Activation(activation)),
            _ => Primitive::Map(name.parse().map_err(Error::invalid)?),
        },
    })
}
