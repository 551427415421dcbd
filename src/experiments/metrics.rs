//! The numbers that an environment or a callback reports, summed up for the logs.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::environments::Info;
use crate::error::warn;
use crate::logging::{Scalars, label};

pub(super) const RECENT_EPISODES: usize = 100;
/// The most metrics of one kind, each of which is a column of the CSV files.
pub(super) const MOST_NAMES: usize = 100;

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Metrics {
    all: Vec<Metric>,
    is_overfull: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Metric {
    name: String,
    /// Its values at the ends of the latest episodes that had one.
    at_ends: VecDeque<f64>,
    /// The sum of its values since the last row of the logs.
    sum: f64,
    count: u64,
}

/// The values under each name of some steps' `info`: their sum, their count, and their sum with the steps that an action was repeated for.
#[derive(Clone, Default)]
pub(super) struct InfoSums(BTreeMap<String, [f64; 3]>);

impl InfoSums {
    /// A mean passes over a value that is not finite, and a total is then unknown.
    pub fn add(&mut self, info: &Info) {
        for (name, value) in info.iter() {
            let [sum, count] = if value.is_finite() { [value, 1.0] } else { [0.0; 2] };
            self.add_sums(name, [sum, count, value + info.skipped_sum(name).0]);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, &sums)| self.add_sums(name, sums));
    }

    fn add_sums(&mut self, name: &str, sums: [f64; 3]) {
        if let Some(totals) = self.0.get_mut(name) {
            totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        } else if self.0.len() < MOST_NAMES {
            self.0.insert(name.to_owned(), sums);
        }
    }

    pub fn means(&self) -> BTreeMap<String, f64> {
        let means = self.0.iter().map(|(name, [sum, count, _])| (name.clone(), sum / count));
        means.filter(|(_, mean)| mean.is_finite()).collect()
    }

    pub fn totals(&self) -> BTreeMap<String, Option<f64>> {
        self.0.iter().map(|(name, &[.., total])| (name.clone(), total.is_finite().then_some(total))).collect()
    }
}

impl Metrics {
    /// A value that is not finite in 32 bits is passed over, so that no sum overflows.
    pub fn add(&mut self, name: &str, value: f64, ends_episode: bool) {
        let Some(metric) = (value as f32).is_finite().then(|| self.find(name)).flatten() else { return };
        (metric.sum, metric.count) = (metric.sum + value, metric.count + 1);
        if ends_episode {
            metric.at_ends.drain(..(metric.at_ends.len() + 1).saturating_sub(RECENT_EPISODES));
            metric.at_ends.push_back(value);
        }
    }

    fn find(&mut self, name: &str) -> Option<&mut Metric> {
        let place = self.all.iter().position(|metric| metric.name == name).unwrap_or(self.all.len());
        if place == MOST_NAMES && !std::mem::replace(&mut self.is_overfull, true) {
            warn(format!("{MOST_NAMES} metrics is the limit, so {:?} and any others are not logged", label("", name)));
        } else if place == self.all.len() && place < MOST_NAMES {
            self.all.push(Metric { name: name.to_owned(), at_ends: VecDeque::new(), sum: 0.0, count: 0 });
        }
        self.all.get_mut(place)
    }

    pub fn has(&self, name: &str) -> bool {
        self.all.iter().any(|metric| metric.name == name)
    }

    /// Its mean over the ends of the recent episodes.
    pub fn recent(&self, name: &str) -> Option<f64> {
        let values = &self.all.iter().find(|metric| metric.name == name)?.at_ends;
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    }

    pub fn report_recent(&self, prefix: &str, scalars: &mut Scalars) {
        for Metric { name, .. } in &self.all {
            if let Some(mean) = self.recent(name) {
                scalars.set(&label(prefix, name), mean);
            }
        }
    }

    /// Moves the mean of every value since the last call into `scalars`.
    pub fn report_means(&mut self, prefix: &str, scalars: &mut Scalars) {
        for Metric { name, sum, count, .. } in self.all.iter_mut().filter(|metric| metric.count > 0) {
            scalars.set(&label(prefix, name), std::mem::take(sum) / std::mem::take(count) as f64);
        }
    }
}
