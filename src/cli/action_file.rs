//! A file with one JSON action a line.

use std::path::Path;

use crate::environments::{Action, Space};
use crate::error::ensure;
use crate::{Error, Result};

const MAX_BYTES: u64 = 256 << 20;

pub(super) fn read(path: &Path, space: &Space) -> Result<Vec<Action>> {
    let text = crate::settings::read_text(path, MAX_BYTES)?;
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let read = |(line, number)| {
        parse_action(line, space).map_err(|error| error.context(format!("{}, line {number}", path.display())))
    };
    let actions = lines.map(read).collect::<Result<Vec<_>>>()?;
    ensure!(!actions.is_empty(), "{} holds no actions", path.display());
    Ok(actions)
}

/// The space says what the numbers mean, so `1`, `1.0` and `[1]` are all the same action. A compound one is its
/// choices and then its continuous values, or the object that `--trace` prints.
fn parse_action(line: &str, space: &Space) -> Result<Action> {
    if let Ok(compound @ Action::Compound(_)) = serde_json::from_str(line) {
        return space.check_action(&compound).map(|()| compound);
    }
    let numbers =
        serde_json::from_str::<Vec<f64>>(line).or_else(|_| serde_json::from_str(line).map(|number| vec![number]));
    let numbers = numbers
        .map_err(|_| Error::invalid(format!("`{:.40}` is not a JSON number or list of numbers", line.trim())))?;
    let floats = |numbers: &[f64]| Vec::from_iter(numbers.iter().map(|&number| number as f32));
    let is_choice = |&number: &f64| number >= 0.0 && number.fract() == 0.0;
    let action = match numbers.split_at_checked(space.choice_sizes().count()) {
        Some((choices, axes)) if axes.len() == space.axes() && choices.iter().all(is_choice) => {
            space.action(choices.iter().map(|&choice| choice as usize), floats(axes))
        }
        _ => floats(&numbers).into(),
    };
    space.check_action(&action).map(|()| action)
}
