//! The logged numbers of a run that a diagnosis reads.

use std::collections::BTreeMap;
use std::path::Path;

use crate::Result;
use crate::logging::{ProgressTable, Scalars};

const NAMES: [&str; 14] = [
    "rollout/action_saturation",
    "rollout/ep_len_mean",
    "rollout/ep_rew_mean",
    "rollout/exploration_rate",
    "time/episodes",
    "train/approx_kl",
    "train/clip_fraction",
    "train/critic_loss",
    "train/entropy",
    "train/explained_variance",
    "train/gradient_norm",
    "train/loss",
    "train/n_updates",
    "train/q_value",
];

/// The step and the value of each finite number, under its name.
#[derive(Debug, Default)]
pub(in crate::experiments) struct History(BTreeMap<&'static str, Vec<(u64, f64)>>);

impl History {
    /// Reads a run's `progress.csv`. Without one the history is empty.
    pub fn read(folder: &Path) -> Result<Self> {
        let table = ProgressTable::read(folder)?;
        let column = |name| (name, table.column(name).filter(|(_, value)| value.is_finite()).collect());
        Ok(Self(NAMES.map(column).into()))
    }

    pub fn add(&mut self, step: u64, scalars: &Scalars) {
        for name in NAMES {
            if let Some(value) = scalars.get(name).filter(|value| value.is_finite()) {
                self.0.entry(name).or_default().push((step, value));
            }
        }
    }

    /// It is `None` for a name with too few numbers to show a trend.
    pub(super) fn curve(&self, name: &str) -> Option<Curve<'_>> {
        debug_assert!(NAMES.contains(&name));
        self.0.get(name).filter(|points| points.len() >= Curve::FEWEST_POINTS).map(|points| Curve(points))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Curve<'a>(pub &'a [(u64, f64)]);

impl Curve<'_> {
    pub const FEWEST_POINTS: usize = 10;

    /// The values from one share of the curve to another. There is at least one.
    pub fn between(self, from: f64, to: f64) -> impl Iterator<Item = f64> + Clone {
        let [start, end] = [from, to].map(|share| (share * self.0.len() as f64) as usize);
        self.0[start..end.max(start + 1)].iter().map(|&(_, value)| value)
    }

    pub fn mean(self, from: f64, to: f64) -> f64 {
        self.between(from, to).sum::<f64>() / self.between(from, to).count() as f64
    }

    pub fn first(self) -> f64 {
        self.0[0].1
    }

    pub fn last(self) -> f64 {
        self.0[self.0.len() - 1].1
    }

    /// The mean of the last tenth.
    pub fn late(self) -> f64 {
        self.mean(0.9, 1.0)
    }

    /// The deviation of the last half about its straight line, which is taken through the means of that half's two halves.
    pub fn noise(self) -> f64 {
        let (earlier, later, count) =
            (self.mean(0.5, 0.75), self.mean(0.75, 1.0), self.between(0.5, 1.0).count() as f64);
        let line = |index: usize| earlier + (later - earlier) * (2.0 * (index as f64 + 0.5) / count - 0.5);
        let squares = self.between(0.5, 1.0).enumerate().map(|(index, value)| (value - line(index)).powi(2));
        (squares.sum::<f64>() / count).sqrt()
    }

    /// The step at which the value first differs from the first one.
    pub fn first_change(self) -> Option<u64> {
        self.0.iter().find(|&&(_, value)| value != self.first()).map(|&(step, _)| step)
    }
}
