//! Reads Gymnasium's spaces, as `bridge/descriptions.py` writes them.

use serde_json::Value;

use crate::onnx::DataType;
use crate::{Error, Result};

/// The values of a discrete choice: `count` whole numbers from `start`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub start: i64,
    pub count: usize,
}

/// One array of a task's observation or action.
#[derive(Clone, Debug)]
pub(crate) struct Array {
    /// Its path within a `Dict` or a `Tuple`, as in `arm.0`. It is empty where the array is the whole.
    pub name: String,
    pub shape: Vec<usize>,
    pub data_type: DataType,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Box,
    MultiBinary,
    /// A `Discrete` or a `MultiDiscrete`, with the options of each of its values.
    Choices(Vec<Options>),
}

impl Array {
    pub fn size(&self) -> usize {
        self.shape.iter().fold(1, |size, &axis| size.saturating_mul(axis))
    }
}

impl std::fmt::Display for Array {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shape = Vec::from_iter(self.shape.iter().map(usize::to_string)).join(", ");
        let separator = if self.name.is_empty() { "" } else { ": " };
        write!(formatter, "{}{separator}{} ({shape})", self.name, self.data_type)
    }
}

/// The arrays of a space, in order. A part that is no array, such as text, is skipped.
pub(super) fn arrays(description: &str) -> Result<Vec<Array>> {
    // Python writes a missing bound as `Infinity`, which is not JSON. No bound is read here.
    let description = description.replace("Infinity,", "0,").replace("Infinity]", "0]");
    let mut arrays = Vec::new();
    let outcome = serde_json::from_str(&description).ok().and_then(|space| gather(&space, &[], &mut arrays));
    outcome.map(|()| arrays).ok_or_else(|| Error::format("its Gymnasium spaces are damaged"))
}

fn gather(space: &Value, path: &[&str], arrays: &mut Vec<Array>) -> Option<()> {
    let (shape, data_type, kind) = match space[0].as_str()? {
        "Dict" => {
            return space[1].as_array()?.iter().try_for_each(|pair| {
                let key = pair[0].as_str().map_or_else(|| pair[0].to_string(), str::to_owned);
                gather(&pair[1], &[path, &[&key]].concat(), arrays)
            });
        }
        "Tuple" => {
            let mut parts = space[1].as_array()?.iter().enumerate();
            return parts.try_for_each(|(index, part)| gather(part, &[path, &[&index.to_string()]].concat(), arrays));
        }
        "Box" => (sizes(&space[3])?, data_type_of(&space[4])?, Kind::Box),
        // An export takes a set as an agent does, with a row for each possible member and a flag at its end.
        "Sequence" => (
            vec![*sizes(&space[3])?.first()?, sizes(&space[4])?.first()?.checked_add(1)?],
            DataType::Float32,
            Kind::Box,
        ),
        "MultiBinary" => (sizes(&space[1])?, DataType::Int8, Kind::MultiBinary),
        "Discrete" => (Vec::new(), DataType::Int64, choices(&space[1], &space[2])?),
        "MultiDiscrete" => (shape_of(&space[1]), data_type_of(&space[3])?, choices(&space[1], &space[2])?),
        _ => return Some(()),
    };
    arrays.push(Array { name: path.join("."), shape, data_type, kind });
    Some(())
}

/// A float of any width is taken and given in 32 bits.
fn data_type_of(name: &Value) -> Option<DataType> {
    Some(name.as_str()?.parse().unwrap_or(DataType::Float32))
}

fn choices(counts: &Value, starts: &Value) -> Option<Kind> {
    let options = sizes(counts)?.into_iter().zip(integers(starts)?).map(|(count, start)| Options { start, count });
    Some(Kind::Choices(options.collect()))
}

/// One whole number, or all those of nested lists.
fn integers(value: &Value) -> Option<Vec<i64>> {
    match value.as_array() {
        Some(rows) => Some(rows.iter().map(integers).collect::<Option<Vec<_>>>()?.concat()),
        None => Some(vec![value.as_i64()?]),
    }
}

fn sizes(value: &Value) -> Option<Vec<usize>> {
    integers(value)?.into_iter().map(|size| size.try_into().ok()).collect()
}

fn shape_of(nested: &Value) -> Vec<usize> {
    std::iter::successors(nested.as_array(), |rows| rows.first()?.as_array()).map(Vec::len).collect()
}
