//! Settings as people write them: `key=value` on a command line, and tables in a file.
//!
//! Each setting has a default, and the default's type decides what the text means: `1e6` is a count where a count
//! is expected, and `1` a float where a float is.

pub(crate) mod call;
mod counterparts;
pub(crate) mod spreadsheet;

use std::io::Read;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::error::ensure;
use crate::{Error, Result};

/// Splits `key=value`, and reads the value as TOML or, failing that, as text.
pub(crate) fn parse_assignment(assignment: &str) -> Result<(String, Value)> {
    let Some((key, text)) = assignment.split_once('=') else {
        return Err(Error::invalid(format!("`{assignment}` has no value; write it as {assignment}=VALUE")));
    };
    Ok((key.trim().to_owned(), parse_value(text.trim())))
}

/// Reads several assignments. Of two for one key, the later wins.
pub(crate) fn parse_assignments<S: AsRef<str>>(assignments: impl IntoIterator<Item = S>) -> Result<Table> {
    assignments.into_iter().map(|assignment| parse_assignment(assignment.as_ref())).collect()
}

fn parse_value(text: &str) -> Value {
    let as_boolean = || text.to_lowercase().parse().map(Value::Boolean).ok();
    // Rust takes `.5` and `5.`, which TOML refuses.
    let as_float = || text.parse().map(Value::Float).ok();
    let value = text.parse::<Value>().ok().filter(|value| !value.is_datetime());
    value.or_else(as_boolean).or_else(as_float).unwrap_or_else(|| Value::String(text.to_owned()))
}

/// Reads a count that may be written `1000000`, `1_000_000` or `1e6`.
#[cfg(feature = "cli")]
pub(crate) fn parse_count(text: &str) -> Result<u64> {
    let count = convert(parse_value(text.trim()), &Value::Integer(0)).try_into();
    count.map_err(|_| Error::invalid(format!("`{text}` is not a count, such as 50000, 50_000 or 5e4")))
}

/// Splits at the commas that are outside brackets and quotes, so that `[64,64],[32]` is two values.
pub(crate) fn split_list(text: &str) -> Vec<&str> {
    let (mut depth, mut is_quoted) = (0, false);
    let is_separator = |letter| {
        is_quoted ^= letter == '"';
        depth += i32::from("([{".contains(letter)) - i32::from(")]}".contains(letter));
        letter == ',' && depth <= 0 && !is_quoted
    };
    text.split(is_separator).map(str::trim).filter(|value| !value.is_empty()).collect()
}

/// Reads a list, or text that has its items between commas, which is what a shell leaves of a list.
pub(crate) fn texts<'de, D: serde::Deserializer<'de>>(given: D) -> Result<Vec<String>, D::Error> {
    match serde::Deserialize::deserialize(given)? {
        Value::String(text) => {
            let items = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(&text);
            Ok(split_list(items).into_iter().map(str::to_owned).collect())
        }
        list => list.try_into().map_err(serde::de::Error::custom),
    }
}

/// The variant of this name, in any letter case. `what` completes "unknown …".
pub(crate) fn variant<T: strum::IntoEnumIterator + Copy + Into<&'static str>>(what: &str, name: &str) -> Result<T> {
    let found = T::iter().find(|&variant| variant.into().eq_ignore_ascii_case(name.trim()));
    found.ok_or_else(|| Error::unknown(format!("unknown {what} `{name}`"), name, T::iter().map(Into::<&str>::into)))
}

/// The name under which `key` is known: letter case does not matter, and `-` is `_`.
pub(crate) fn normal_key(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}

/// Replaces the value of `key` in `table`, which holds every setting. `unknown` words the error for any other key,
/// and `check` says whether the table still has the right types.
pub(crate) fn assign(
    table: &mut Table,
    (key, value): (&str, &Value),
    unknown: impl FnOnce() -> String,
    check: impl FnOnce(&Table) -> Result<()>,
) -> Result<()> {
    let Some(current) = table.get_mut(&normal_key(key)) else {
        return Err(counterparts::unknown_key(unknown(), &normal_key(key), table));
    };
    let converted = convert(value.clone(), current);
    // A stored run sets every key, most of them to what they are, and a check reads the whole table.
    if std::mem::replace(current, converted) == *current {
        return Ok(());
    }
    check(table)
        .map_err(|error| error.context(format!("`{key}` cannot be {:.100}", value.to_string().replace('\n', " "))))
}

/// Gives `value` the type of `example` where that loses nothing. What does not fit is left for serde to refuse.
fn convert(value: Value, example: &Value) -> Value {
    const LARGEST_EXACT: f64 = (1u64 << 53) as f64;
    match (value, example) {
        (Value::Float(number), Value::Integer(_)) if number.fract() == 0.0 && number.abs() <= LARGEST_EXACT => {
            Value::Integer(number as i64)
        }
        (Value::Integer(number), Value::Float(_)) => Value::Float(number as f64),
        (Value::Integer(number @ (0 | 1)), Value::Boolean(_)) => Value::Boolean(number == 1),
        (Value::String(text), Value::String(_)) => Value::String(text.to_lowercase()),
        (Value::String(text), Value::Array(_)) => match format!("[{text}]").parse::<Value>() {
            Ok(list) => convert(list, example),
            // A shell has taken the quotes from a list of layers.
            Err(_) if text.contains('(') => {
                split_list(text.trim().trim_start_matches('[').trim_end_matches(']')).into()
            }
            Err(_) => Value::String(text),
        },
        (Value::String(text), _) => match parse_value(text.trim()) {
            Value::String(text) => Value::String(text),
            parsed => convert(parsed, example),
        },
        (number @ Value::Integer(_), Value::Array(_)) => Value::Array(vec![number]),
        (Value::Array(items), Value::Array(examples)) => {
            let example = examples.first().unwrap_or(&Value::Integer(0));
            Value::Array(items.into_iter().map(|item| convert(item, example)).collect())
        }
        (value, _) => value,
    }
}

pub(crate) fn to_table(settings: &impl Serialize) -> Result<Table> {
    Table::try_from(settings)
        .map_err(|cause| Error::invalid(format!("the settings cannot be written as TOML: {cause}")))
}

/// Reads settings from a table, and ignores the keys that `T` does not have.
pub(crate) fn from_table<T: DeserializeOwned>(table: &Table) -> Result<T> {
    let settings = T::deserialize(table.clone());
    settings.map_err(|cause| Error::invalid(cause.message().replace("usize", "a count").replace("u64", "a count")))
}

/// `defaults` with some values replaced. `owner` completes "unknown option `x` for …".
pub(crate) fn overridden<T: Serialize + DeserializeOwned>(defaults: &T, changes: Table, owner: &str) -> Result<T> {
    let mut table = to_table(defaults)?;
    for (key, value) in &changes {
        let unknown = || format!("unknown option `{key}` for {owner}");
        assign(&mut table, (key, value), unknown, |table| from_table::<T>(table).map(drop))?;
    }
    from_table(&table)
}

/// Converts a value to JSON. That has no infinity, which becomes the text `inf` or `-inf`.
pub(crate) fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Float(number) if !number.is_finite() => number.to_string().into(),
        Value::Array(items) => items.iter().map(to_json).collect(),
        Value::Table(table) => table.iter().map(|(key, value)| (key.clone(), to_json(value))).collect(),
        _ => serde_json::to_value(value).unwrap_or_default(),
    }
}

/// Undoes [`to_json`], once serde has read the JSON as a TOML value.
pub(crate) fn restore_infinities(value: &mut Value) {
    match value {
        Value::String(text) if text == "inf" || text == "-inf" => *value = parse_value(text),
        Value::Array(items) => items.iter_mut().for_each(restore_infinities),
        Value::Table(table) => table.iter_mut().for_each(|(_, value)| restore_infinities(value)),
        _ => {}
    }
}

/// Reads a UTF-8 file of at most `max_bytes`, without any byte-order mark, and with `\n` at the end of each line.
pub(crate) fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes));
    let length = read.map_err(|cause| Error::io("read", path, cause))?;
    ensure!(length as u64 <= max_bytes, "{} is over the limit of {} MiB", path.display(), max_bytes >> 20);
    let text = str::from_utf8(&bytes)
        .map_err(|_| Error::invalid(format!("{} is not UTF-8; save it as UTF-8", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads a TOML document, in which `True` and `False` may be spelt as Python spells them.
pub(crate) fn parse_document(text: &str) -> Result<Table> {
    const MAX_RESPELLINGS: usize = 1000;
    let mut text = text.to_owned();
    for _ in 0..MAX_RESPELLINGS {
        let error = match text.parse::<Table>() {
            Ok(table) => return Ok(table),
            Err(error) => error,
        };
        let span = error.span().unwrap_or_default();
        let word = text.get(span.clone()).unwrap_or_default();
        let lowered = word.to_lowercase();
        if lowered == word || lowered.parse::<bool>().is_err() {
            let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
            return Err(Error::invalid(format!("line {line}: {}", error.message().trim().replace('\n', ", "))));
        }
        text.replace_range(span, &lowered);
    }
    Err(Error::invalid("write `true` and `false` in lower case"))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Example {
        size: usize,
        rate: f64,
        double: bool,
        layers: Vec<usize>,
    }

    fn with(assignments: &[&str]) -> Result<Example> {
        overridden(&Example::default(), parse_assignments(assignments)?, "example")
    }

    #[test]
    fn values_take_the_type_of_their_setting() {
        let clean = Example { size: 1_000_000, rate: 1.0, double: true, layers: vec![64, 32] };
        assert_eq!(with(&["size=1e6", "rate=1", "double=True", "layers=[64, 32]"]).unwrap(), clean);
        assert_eq!(with(&["SIZE = 1_000_000", "rate=1.", "double=1", "layers=64,32"]).unwrap(), clean);
        assert!(!with(&["double=False"]).unwrap().double);
    }

    #[test]
    fn a_wrong_value_names_its_key_on_one_line() {
        for assignment in ["size=1.5", "size=-1", "size=many", "size=1e30"] {
            let error = with(&[assignment]).unwrap_err().to_string();
            assert!(error.contains("`size`") && !error.contains('\n'), "{error}");
        }
        let error = with(&["siez=1"]).unwrap_err().to_string();
        assert_eq!(error, "unknown option `siez` for example; did you mean `size`?");
    }

    #[test]
    fn a_document_reads_the_same_as_people_save_it() {
        let clean = parse_document("a = true\nb = false\nc = \"True\"\n").unwrap();
        assert_eq!(parse_document("\u{feff}a = True\r\n\r\nb = FALSE\r\nc = \"True\"").unwrap(), clean);
        assert!(parse_document("a = 1\nb = = 2").unwrap_err().to_string().starts_with("line 2: "));
    }
}
