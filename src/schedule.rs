//! Values that change over the steps of a run.

use std::f64::consts::PI;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{ensure, ensure_within};
use crate::settings::call::{Argument, Call};
use crate::{Error, Result, settings};

/// A value that changes over the steps of a run, and holds its last value from then on.
///
/// In a preset file and on the command line it is a number or one of these. A time is a count of steps or a
/// share of the run's `schedule_steps`; left out, it is `100%`.
///
/// | Text | Meaning |
/// |---|---|
/// | `linear(1, 0.01, 10%)` | a straight line from 1 to 0.01, over the first tenth of the run |
/// | `exponential(1, 0.01, 250000)` | the same factor every step, reaching 0.01 at step 250,000 |
/// | `cosine(1, 0)` | half a cosine wave, over the whole run |
/// | `piecewise(0: 1, 1e6: 0.1, 100%: 0.01)` | straight lines through these points |
/// | `constant`, `linear`, `cosine` | `1`, `linear(1, 0)` and `cosine(1, 0)`, for schedules that scale a value |
///
/// If a learning rate or `clip_range` comes to 0 during a rollout, that rollout's update takes the value from its start, so it
/// still learns.
///
/// ```
/// use autodidact::schedule::{Schedule, Time};
///
/// let exploration: Schedule = "linear(1, 0.5, 10%)".parse()?;
/// assert_eq!(exploration, Schedule::linear(1.0, 0.5, Time::Percent(10.0)));
/// assert_eq!(exploration.at(50, 1000), 0.75);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Schedule {
    curve: Curve,
    points: Vec<(Time, f64)>,
}

/// A moment in a run.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
#[non_exhaustive]
pub enum Time {
    /// After this many environment steps.
    Steps(u64),
    /// After this share of the run's `schedule_steps`.
    #[display("{_0}%")]
    Percent(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Curve {
    Constant,
    Linear,
    Exponential,
    Cosine,
    Piecewise,
}

const WHOLE_RUN: Time = Time::Percent(100.0);

impl Schedule {
    /// A value that never changes.
    pub fn constant(value: f64) -> Self {
        Self { curve: Curve::Constant, points: vec![(Time::Steps(0), value)] }
    }

    /// A straight line from `start` to `end`.
    pub fn linear(start: f64, end: f64, until: Time) -> Self {
        Self::between(Curve::Linear, start, end, until)
    }

    fn between(curve: Curve, start: f64, end: f64, until: Time) -> Self {
        Self { curve, points: vec![(Time::Steps(0), start), (until, end)] }
    }

    /// As [`at`](Self::at), for a schedule of exploration. A run that starts from a model explores no more than it will at its end.
    pub(crate) fn exploration_at(&self, step: u64, schedule_steps: u64, is_fine_tuning: bool) -> f64 {
        let now = self.at(step, schedule_steps);
        if is_fine_tuning { now.min(self.at(u64::MAX, schedule_steps)) } else { now }
    }

    /// The value after `step` steps of a run whose schedules span `schedule_steps`.
    pub fn at(&self, step: u64, schedule_steps: u64) -> f64 {
        let now = step as f64;
        let upcoming = self.points.iter().position(|(time, _)| now < time.in_steps(schedule_steps));
        let ((from, start), (to, end)) = match upcoming {
            None => return self.points.last().map_or(0.0, |&(_, value)| value),
            Some(0) => return self.points[0].1,
            Some(index) => (self.points[index - 1], self.points[index]),
        };
        let (from, to) = (from.in_steps(schedule_steps), to.in_steps(schedule_steps));
        let share = (now - from) / (to - from);
        match self.curve {
            Curve::Exponential => start * (end / start).powf(share),
            Curve::Cosine => end + (start - end) * (1.0 + (PI * share).cos()) / 2.0,
            Curve::Constant | Curve::Linear | Curve::Piecewise => start + (end - start) * share,
        }
    }

    /// Refuses a schedule that leaves `range`, calling it by `name`.
    pub fn ensure_within(&self, name: &str, range: std::ops::RangeInclusive<f64>) -> Result<()> {
        self.points.iter().try_for_each(|&(_, value)| ensure_within(name, value, range.clone()))
    }

    fn parse(text: &str) -> Result<Self> {
        let mut call = Call::parse(text, "schedule")?;
        if let Ok(value) = f64::read(call.clone()) {
            return Ok(Self::constant(value));
        }
        let curve = settings::variant("curve", call.name())?;
        let (arguments, points) = (call.unnamed::<Call>()?, call.named::<f64>()?);
        let number = |argument: &Call| f64::read(argument.clone());
        let schedule = match (curve, arguments.as_slice(), points.is_empty()) {
            (Curve::Constant, [], true) => Self::constant(1.0),
            (Curve::Constant, [value], true) => Self::constant(number(value)?),
            (Curve::Constant, ..) => return Err(Error::invalid("write it as constant(VALUE)")),
            (Curve::Piecewise, [], _) => {
                let points = points.iter().map(|(time, value)| Ok((Time::parse(time)?, *value)));
                Self { curve, points: points.collect::<Result<_>>()? }
            }
            (Curve::Piecewise, ..) => return Err(Error::invalid("write each point as TIME: VALUE")),
            (Curve::Linear | Curve::Cosine, [], true) => Self::between(curve, 1.0, 0.0, WHOLE_RUN),
            (_, [start, end], true) => Self::between(curve, number(start)?, number(end)?, WHOLE_RUN),
            (_, [start, end, until], true) => {
                Self::between(curve, number(start)?, number(end)?, Time::parse(&until.to_string())?)
            }
            _ => return Err(Error::invalid(format!("write it as {curve}(START, END) or {curve}(START, END, UNTIL)"))),
        };
        ensure!(!schedule.points.is_empty(), "it needs at least one point, as in piecewise(0: 1, 50%: 0.1)");
        let is_positive = schedule.points.iter().all(|&(_, value)| value > 0.0);
        ensure!(curve != Curve::Exponential || is_positive, "an exponential curve needs values above zero");
        ensure!(schedule.points.is_sorted_by(|a, b| !a.0.is_surely_after(b.0)), "its points must be in order of time");
        Ok(schedule)
    }
}

impl Time {
    fn in_steps(self, schedule_steps: u64) -> f64 {
        match self {
            Self::Steps(steps) => steps as f64,
            Self::Percent(percent) => percent / 100.0 * schedule_steps as f64,
        }
    }

    fn is_surely_after(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other) && self.in_steps(100) > other.in_steps(100)
    }

    fn parse(text: &str) -> Result<Self> {
        let value = f64::read(Call::new(text.trim_end_matches('%')))?;
        ensure!(value >= 0.0, "the time `{text}` is before the start");
        if text.ends_with('%') {
            return Ok(Self::Percent(value));
        }
        ensure!(value.fract() == 0.0, "the time `{text}` is neither a count of steps nor a share such as 10%");
        Ok(Self::Steps(value as u64))
    }
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).map_err(|error| error.context(format!("`{text}` is not a schedule")))
    }
}

impl From<f64> for Schedule {
    fn from(value: f64) -> Self {
        Self::constant(value)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.curve, self.points.as_slice()) {
            (Curve::Constant, [(_, value)]) => write!(formatter, "{value}"),
            (curve @ (Curve::Linear | Curve::Exponential | Curve::Cosine), [(_, start), (until, end)]) => {
                write!(formatter, "{curve}({start}, {end}, {until})")
            }
            (curve, points) => {
                let points: Vec<String> = points.iter().map(|(time, value)| format!("{time}: {value}")).collect();
                write!(formatter, "{curve}({})", points.join(", "))
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number, or a schedule such as \"linear(1, 0.01, 10%)\"")]
enum Written {
    Number(f64),
    Text(String),
}

impl From<Schedule> for Written {
    fn from(schedule: Schedule) -> Self {
        match schedule.curve {
            Curve::Constant => Self::Number(schedule.at(0, 0)),
            _ => Self::Text(schedule.to_string()),
        }
    }
}

impl TryFrom<Written> for Schedule {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self> {
        match written {
            Written::Number(value) => Ok(Self::constant(value)),
            Written::Text(text) => text.parse(),
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn each_curve_has_its_worked_values_and_holds_the_last() {
        for (text, expected) in [
            ("0.3", [0.3, 0.3, 0.3, 0.3]),
            ("linear(1, 0.2, 50%)", [1.0, 0.6, 0.2, 0.2]),
            (" LINEAR ( 1. , +.2 , 50 % ) ", [1.0, 0.6, 0.2, 0.2]),
            ("Linear", [1.0, 0.75, 0.5, 0.0]),
            ("exponential(1, 0.01, 5e2)", [1.0, 0.1, 0.01, 0.01]),
            ("cosine", [1.0, 0.853_553_390_593_273_7, 0.5, 0.0]),
            ("piecewise(100: 1, 40%: 4, 1_000: 1)", [1.0, 2.5, 3.5, 1.0]),
        ] {
            let schedule: Schedule = text.parse().unwrap();
            for (step, expected) in [0, 250, 500, 5000].into_iter().zip(expected) {
                assert_relative_eq!(schedule.at(step, 1000), expected, epsilon = 1e-12);
            }
            assert_eq!(schedule.to_string().parse::<Schedule>().unwrap(), schedule);
        }
    }

    #[test]
    fn a_wrong_schedule_says_why() {
        for (text, cause) in [
            ("linaer(1, 0)", "did you mean `linear`?"),
            ("linear(1, 0", "expected `,` or `)` at the end"),
            ("linear(1)", "linear(START, END)"),
            ("linear(1, 0, 0.1)", "a share such as 10%"),
            ("exponential(1, 0)", "above zero"),
            ("piecewise(10: 1, 5: 0)", "in order of time"),
            ("piecewise", "at least one point"),
            ("cosine(1, nan)", "`nan` is not a finite number"),
            ("piecewise(0: 1, 5)", "TIME: VALUE"),
            ("linear(0: 1, 5: 0)", "linear(START, END)"),
        ] {
            let error = text.parse::<Schedule>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
