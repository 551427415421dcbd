//! From the numbers in a row of a log to the observation and the action that an agent takes.

use super::LogFormat;
use crate::environments::{Action, ElementType, EnvironmentFactory, Observation, ObservationView, Space};
use crate::error::{ensure, warn};
use crate::policies::Conversions;
use crate::{Error, Result};

/// A logged action may pass its bound by this share of it, which covers the rounding of either to 32 bits.
const ROUNDING: f32 = 1e-6;

pub(super) struct Row {
    pub observation: Observation,
    pub action: Action,
    pub reward: f32,
    pub is_terminated: bool,
    pub is_truncated: bool,
    pub episode: Option<f64>,
    pub next_observation: Option<Observation>,
}

/// What a column of actions may hold.
enum ActionColumn {
    Choice { start: i64, count: usize },
    Axis { low: f32, high: f32 },
}

pub(super) struct RowReader {
    pub format: LogFormat,
    observation_space: Space,
    action_space: Space,
    conversions: Conversions,
    /// For each part of an observation, its number of columns and the bytes that it becomes.
    parts: Vec<(usize, ElementType, std::ops::Range<usize>)>,
    actions: Vec<ActionColumn>,
    width: usize,
    /// The bounds of each column of an observation. They are emptied once one has been passed, and warned of.
    bounds: Vec<(f32, f32)>,
}

impl RowReader {
    pub fn new(format: LogFormat, task: &EnvironmentFactory) -> Result<Self> {
        let (name, observation_space, action_space) = (task.name(), task.observation_space(), task.action_space());
        ensure!(task.players().count() == 0, "{name} is a game for several players, which no dataset holds");
        ensure!(!observation_space.has_sets(), "the observations of {name} have sets, which a row cannot hold");
        let conversions = Conversions::of(task.task())?;
        let (mut parts, mut bounds) = (Vec::new(), Vec::new());
        for (index, part) in observation_space.as_dictionary().parts().iter().enumerate() {
            let (size, space) = (task.task().original_shape(index)?.iter().product(), part.space());
            // A choice, which becomes a flag for each option, is checked as it is converted.
            let own = (space.size() == size).then(|| space.bounds()).into_iter().flatten();
            bounds.extend(own.chain(std::iter::repeat((f32::MIN, f32::MAX))).take(size));
            parts.push((size, space.element(), part.place()));
        }
        let mut starts = conversions.actions.iter().flat_map(|own| own.starts.iter().copied());
        let mut actions = Vec::new();
        for leaf in action_space.leaves() {
            match leaf.choices() {
                Some(count) => actions.push(ActionColumn::Choice { start: starts.next().unwrap_or(0), count }),
                None => actions.extend(leaf.bounds().map(|(low, high)| ActionColumn::Axis { low, high })),
            }
        }
        let (size, next) = (parts.iter().map(|(size, ..)| size).sum(), format.next_observations.len());
        for (what, given, needed) in [
            ("an observation", format.observations.len(), size),
            ("an action", format.actions.len(), actions.len()),
            ("a next observation", next, if next > 0 { size } else { 0 }),
        ] {
            ensure!(given == needed, "{what} of {name} has {needed} values, and the log has {given} columns for it");
        }
        let (observation_space, action_space, width) =
            (observation_space.clone(), action_space.clone(), format.columns().count());
        Ok(Self { format, observation_space, action_space, conversions, parts, actions, width, bounds })
    }

    /// Environments pass their bounds too, so this is only a warning. Columns in the wrong order are the likelier cause.
    fn warn_if_outside(&mut self, observation: &[f64]) {
        let mut columns = observation.iter().zip(&self.bounds).zip(&self.format.observations);
        if let Some(((value, (low, high)), name)) =
            columns.find(|((value, (low, high)), _)| !(*low..=*high).contains(&(**value as f32)))
        {
            warn(format!(
                "`{name}` has {value}, and that value of the observation is from {low} to {high}; check the columns' order and units"
            ));
            self.bounds.clear();
        }
    }

    pub fn read(&mut self, values: &[f64]) -> Result<Row> {
        self.row(values).inspect(|_| self.warn_if_outside(values))
    }

    fn row(&self, mut values: &[f64]) -> Result<Row> {
        let format = &self.format;
        ensure!(values.len() == self.width, "it has {} values for {} columns", values.len(), self.width);
        for (&value, name) in values.iter().zip(format.columns()) {
            ensure!(!value.is_nan(), "`{name}` is NaN; fill it in, or end the episode before this row and drop it");
            ensure!((value as f32).is_finite(), "`{name}` is {value:e}, which no 32-bit float holds");
        }
        let mut take = |count: usize| values.split_off(..count).unwrap_or_default();
        let observation = self.observation(take(format.observations.len()), &format.observations)?;
        let (action, reward) = (self.action(take(format.actions.len()))?, take(1)[0] as f32);
        let mut flag = |column: &Option<String>| match column.as_ref().map(|name| (name, take(1)[0])) {
            None | Some((_, 0.0)) => Ok(false),
            Some((_, 1.0)) => Ok(true),
            Some((name, value)) => Err(Error::invalid(format!("`{name}` is {value}, and must be 0 or 1"))),
        };
        let (is_terminated, is_truncated) = (flag(&format.terminated)?, flag(&format.truncated)?);
        let episode = format.episode.as_ref().map(|_| take(1)[0]);
        let next_observation =
            if values.is_empty() { None } else { Some(self.observation(values, &format.next_observations)?) };
        Ok(Row { observation, action, reward, is_terminated, is_truncated, episode, next_observation })
    }

    fn observation(&self, values: &[f64], names: &[String]) -> Result<Observation> {
        let (mut whole, mut first) =
            (Observation::zeros(self.observation_space.element(), self.observation_space.shape()), 0);
        for (index, (size, element, place)) in self.parts.iter().enumerate() {
            let (own, names) = (&values[first..][..*size], &names[first..][..*size]);
            let (mut floats, mut bytes) = (Vec::new(), Vec::new());
            let view = if *element == ElementType::U8 {
                for (&value, name) in own.iter().zip(names) {
                    ensure!(f64::from(value as u8) == value, "`{name}` is {value}, and must be a byte");
                    bytes.push(value as u8);
                }
                ObservationView::of_raw(*element, &bytes)
            } else {
                floats.extend(own.iter().map(|&value| value as f32));
                ObservationView::of_raw(*element, bytemuck::cast_slice(&floats))
            };
            match &self.conversions.observations {
                Some(conversion) => conversion.write_part(index, view, whole.raw_mut()).map_err(|error| {
                    error.context(if *size == 1 {
                        format!("`{}`", names[0])
                    } else {
                        format!("from `{}` on", names[0])
                    })
                })?,
                None => whole.raw_mut()[place.clone()].copy_from_slice(view.raw()),
            }
            first += size;
        }
        Ok(whole)
    }

    fn action(&self, values: &[f64]) -> Result<Action> {
        let (mut choices, mut axes) = (Vec::new(), Vec::new());
        for ((&value, column), name) in values.iter().zip(&self.actions).zip(&self.format.actions) {
            match *column {
                ActionColumn::Choice { start, count } => {
                    let (option, last) = (value - start as f64, start + count as i64 - 1);
                    ensure!(
                        option.fract() == 0.0 && (0.0..count as f64).contains(&option),
                        "`{name}` is {value}, and the action must be a whole number from {start} to {last}"
                    );
                    choices.push(option as usize);
                }
                ActionColumn::Axis { low, high } => {
                    let within = (value as f32).clamp(low, high);
                    let is_within = (within - value as f32).abs() <= ROUNDING * within.abs();
                    ensure!(is_within, "`{name}` is {value}, and the action must be from {low} to {high}");
                    axes.push(within);
                }
            }
        }
        Ok(self.action_space.action(choices, axes))
    }
}
