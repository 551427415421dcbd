//! Scores that were not learned, such as a rule's, to hold the runs against.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Report;
use super::groups::{Group, one_line};
use super::monitor::MAX_MAGNITUDE;
use super::runs::canonical_name;
use crate::error::ensure;
use crate::experiments::Evaluation;
use crate::studies::metric::test_column;
use crate::{Error, Result};

const MOST_BASELINES: usize = 10;

/// A score that a [`Report`] draws as a line, and compares the runs with.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Baseline {
    /// The environment, as in [`Row::environment`](super::Row::environment).
    pub environment: String,
    /// What it is called.
    pub label: String,
    /// Its return, or its value of the report's metric.
    pub score: f64,
}

impl Report {
    /// Adds a baseline's evaluation, on the environment that it has played. Choose any [metric](Self::of_metric) first.
    pub fn with_baseline(self, label: &str, evaluation: &Evaluation) -> Result<Self> {
        let score = match &self.metric {
            None => evaluation.mean(),
            Some(metric) => test_column(metric)
                .and_then(|column| evaluation.scalars("test").get(&column))
                .ok_or_else(|| Error::invalid(format!("the baseline `{label}` has not measured `{metric}`")))?,
        };
        let name = one_line(&canonical_name(&evaluation.environment));
        // A run that is tested on a variant of its task has a baseline on that variant.
        let runs = self.groups.iter().filter(|group| group.environment == name).flat_map(Group::runs);
        let differences = runs.map(|run| {
            let is_trained_on = !run.settings.contains_key("eval_env");
            evaluation.option_that_differs(|key| run.settings.get(&format!("options.{key}")).filter(|_| is_trained_on))
        });
        if let Some(difference) = differences.collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()) {
            let remedy = "evaluate it with the runs' options, or give its score as a number";
            return Err(Error::invalid(format!(
                "the runs are of another task than the baseline `{label}`: {difference}; {remedy}"
            )));
        }
        self.with_baseline_score(label, Some(&evaluation.environment), score)
    }

    /// Adds a baseline by its score. The environment must be named if the runs are on several.
    pub fn with_baseline_score(mut self, label: &str, environment: Option<&str>, score: f64) -> Result<Self> {
        ensure!(score.abs() <= MAX_MAGNITUDE, "the baseline `{label}` is {score}, and must be within ±1e15");
        let known = BTreeSet::from_iter(self.groups.iter().map(|group| &group.environment));
        let environment = match (environment.map(|name| one_line(&canonical_name(name))), known.first()) {
            (Some(name), _) if known.contains(&name) => name,
            (Some(name), _) => {
                return Err(Error::unknown(
                    format!("the baseline `{label}` is on {name}, and no run is"),
                    &name,
                    known,
                ));
            }
            (None, Some(&only)) if known.len() == 1 => only.clone(),
            (None, _) => {
                let cause =
                    format!("the runs are on {} environments, so the baseline `{label}` must name one", known.len());
                return Err(Error::invalid(cause));
            }
        };
        let label = one_line(label);
        let mut others = self.baselines.iter().filter(|other| other.environment == environment);
        ensure!(others.clone().count() < MOST_BASELINES, "an environment can have {MOST_BASELINES} baselines");
        let is_new = others.all(|other| other.label != label) && self.groups.iter().all(|group| group.label != label);
        ensure!(is_new, "`{label}` is already the label of some runs or of a baseline; choose another");
        self.baselines.push(Baseline { environment, label, score });
        Ok(Self { table: Default::default(), ..self })
    }
}
