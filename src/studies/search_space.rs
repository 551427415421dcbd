use std::fmt;
use std::str::FromStr;

use crate::error::ensure;
use crate::settings::call::{Argument, Call};
use crate::settings::split_list;
use crate::{Error, Result};

/// What a [`Search`](super::Search) may choose for one setting.
///
/// As text it is a list, `16,64,256` or `[64],[64,64]`; a range, `uniform(0.8,1)` or `0.8..1`; or a range that is searched
/// evenly in the logarithm, `log(1e-5,1e-2)` or `1e-5..1e-2:log`.
///
/// `parse` reads that text. A range includes both ends, and gives whole numbers to a setting that is a count.
#[derive(Clone, Debug, PartialEq)]
pub struct Values(Kind);

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    List(Vec<String>),
    Range { low: f64, high: f64, is_logarithmic: bool },
}

impl Values {
    /// Any of these, as [`PresetBuilder::set`](crate::presets::PresetBuilder::set) would take them.
    pub fn list(values: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        Self(Kind::List(values.into_iter().map(|value| value.to_string()).collect()))
    }

    pub(super) fn validate(&self) -> Result<()> {
        match self.0 {
            Kind::List(ref values) => {
                ensure!(!values.is_empty(), "its list has no values");
            }
            Kind::Range { low, high, is_logarithmic } => {
                ensure!(low < high && (high - low).is_finite(), "its range must rise, and {low}..{high} does not");
                ensure!(low > 0.0 || !is_logarithmic, "a logarithmic range must start above 0");
            }
        }
        Ok(())
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self.0, Kind::List(_))
    }

    /// The value at `position`, which is from 0 to 1.
    pub(super) fn at(&self, position: f64, is_count: bool) -> String {
        let (low, high, is_logarithmic) = match self.0 {
            Kind::List(ref values) => {
                return values[((position * values.len() as f64) as usize).min(values.len() - 1)].clone();
            }
            Kind::Range { low, high, is_logarithmic } => (low, high, is_logarithmic),
        };
        let value = if is_logarithmic { low * (high / low).powf(position) } else { low + position * (high - low) };
        // A hundredth of the range is as fine as a search can tell, and further digits only clutter the result.
        let resolution = if is_logarithmic { value * (high / low).ln() } else { high - low } / 100.0;
        let decimals = if is_count { 0 } else { -resolution.log10().floor() as usize };
        format!("{value:.decimals$}").parse().unwrap_or(value).clamp(low, high).to_string()
    }
}

impl FromStr for Values {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let plain = text.trim().to_lowercase();
        let (ends, is_logarithmic) = match plain.split_once('(').map(|(name, _)| name.trim()) {
            Some(name @ ("uniform" | "log" | "loguniform")) => (ends_of_call(&plain), name != "uniform"),
            _ if plain.contains("..") => (ends_of_dots(plain.trim_end_matches(":log")), plain.ends_with(":log")),
            _ => return Ok(Self::list(split_list(text))),
        };
        let refusal = || Error::invalid(format!("`{text}` is not a range, such as uniform(0.8,1) or log(1e-5,1e-2)"));
        let (low, high) = ends.ok_or_else(refusal)?;
        Ok(Self(Kind::Range { low, high, is_logarithmic }))
    }
}

fn ends_of_call(text: &str) -> Option<(f64, f64)> {
    let mut call = Call::parse(text, "range").ok()?;
    let ends = (call.required("low").ok()?, call.required("high").ok()?);
    call.finish().ok().and(Some(ends))
}

fn ends_of_dots(text: &str) -> Option<(f64, f64)> {
    let number = |end: &str| f64::read(Call::new(end.trim_start_matches('=').trim())).ok();
    let (low, high) = text.split_once("..")?;
    number(low).zip(number(high))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_and_drawn_as_written() {
        let at = |text: &str, position, is_count| text.parse::<Values>().unwrap().at(position, is_count);
        assert_eq!(at("1e-5..1e-1:log", 0.5, false), "0.001");
        assert_eq!(at("0.999..0.9999", 0.5, false), "0.99945");
        assert_eq!([at(" Log (1e-5, 1e-1)", 0.5, false), at("uniform(1,10)", 0.3, true)], ["0.001", "4"]);
        assert!("log(1e-5)".parse::<Values>().is_err());
        assert_eq!(at("1..10", 0.3, true), "4");
        assert_eq!(at("[64,64], [32]", 0.0, false), "[64,64]");
        assert_eq!(at("[64,64], [32]", 1.0, false), "[32]");
        assert!("0..1:log".parse::<Values>().unwrap().validate().is_err());
    }
}
