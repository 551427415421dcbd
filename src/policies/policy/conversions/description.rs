//! Reads Gymnasium's spaces, as `autodidact_descriptions.py` writes them.

use serde::Deserialize;
use serde_json::Value;

use crate::{Error, Result};

/// The type of the numbers in one of a task's arrays, by NumPy's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum NumberType {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    /// Floats of any width, which a policy takes and gives in 32 bits.
    #[serde(other)]
    Float32,
}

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
    pub number_type: NumberType,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// A `Box`.
    Numbers,
    /// A `MultiBinary`.
    Switches,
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
        let number_type = format!("{:?}", self.number_type).to_lowercase();
        let shape = Vec::from_iter(self.shape.iter().map(usize::to_string)).join(", ");
        let separator = if self.name.is_empty() { "" } else { ": " };
        write!(formatter, "{}{separator}{number_type} ({shape})", self.name)
    }
}

/// The arrays of a space, in order. A part that is no array, such as text, is passed over.
pub(super) fn arrays(description: &str) -> Result<Vec<Array>> {
    // Python writes a missing bound as `Infinity`, which is not JSON. No bound is read here.
    let description = description.replace("Infinity,", "0,").replace("Infinity]", "0]");
    let mut arrays = Vec::new();
    let outcome = serde_json::from_str(&description).ok().and_then(|space| gather(&space, &[], &mut arrays));
    outcome.map(|()| arrays).ok_or_else(|| Error::format("its Gymnasium spaces are damaged"))
}

fn gather(space: &Value, path: &[&str], arrays: &mut Vec<Array>) -> Option<()> {
    let (shape, number_type, kind) = match space[0].as_str()? {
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
        "Box" => (sizes(&space[3])?, NumberType::deserialize(&space[4]).ok()?, Kind::Numbers),
        "MultiBinary" => (sizes(&space[1])?, NumberType::Int8, Kind::Switches),
        "Discrete" => (Vec::new(), NumberType::Int64, choices(&space[1], &space[2])?),
        "MultiDiscrete" => {
            (shape_of(&space[1]), NumberType::deserialize(&space[3]).ok()?, choices(&space[1], &space[2])?)
        }
        _ => return Some(()),
    };
    arrays.push(Array { name: path.join("."), shape, number_type, kind });
    Some(())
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
