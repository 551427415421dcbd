//! The returns of some episodes, and whether they are better than others.

use serde::{Deserialize, Serialize};

/// A difference counts if it is this many standard errors.
const STANDARD_ERRORS: f64 = 2.5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub episodes: u64,
    pub mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
    pub longest: u64,
    last: f64,
    /// The episodes whose return was not that of the one before.
    changes: u64,
}

impl Tally {
    pub fn add(&mut self, total_reward: f64, length: u64) {
        self.changes += u64::from(self.episodes > 0 && total_reward != self.last);
        self.episodes += 1;
        let distance = total_reward - self.mean;
        self.mean += distance / self.episodes as f64;
        self.squares += distance * (total_reward - self.mean);
        (self.longest, self.last) = (self.longest.max(length), total_reward);
    }

    /// Whether nearly all the episodes had one return, which leaves an agent nothing to learn from.
    pub fn is_uninformative(&self) -> bool {
        self.episodes > 1 && self.changes * 5 < self.episodes
    }

    fn squared_error(&self) -> f64 {
        self.squares / (self.episodes * self.episodes.saturating_sub(1)).max(1) as f64
    }

    /// Whether its mean is higher by more than chance would make it.
    pub fn beats(&self, other: &Self) -> bool {
        let error = (self.squared_error() + other.squared_error()).sqrt();
        self.episodes > 0 && other.episodes > 0 && self.mean - other.mean > STANDARD_ERRORS * error
    }

    /// The mean and the deviation of the episodes of both.
    pub fn joined(self, other: Self) -> Self {
        let (episodes, distance) = (self.episodes + other.episodes, other.mean - self.mean);
        let share = other.episodes as f64 / episodes.max(1) as f64;
        let squares = self.squares + other.squares + distance * distance * share * self.episodes as f64;
        Self { episodes, mean: self.mean + share * distance, squares, ..Self::default() }
    }

    #[cfg(test)]
    pub fn of(returns: impl IntoIterator<Item = f64>) -> Self {
        let mut tally = Self::default();
        returns.into_iter().for_each(|total_reward| tally.add(total_reward, 1));
        tally
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mean_must_be_higher_by_more_than_chance() {
        // Each has a standard error of 1, so the difference must be over 2.5 · √2.
        let around = |mean: f64| Tally::of([mean - 1.0, mean + 1.0]);
        assert_eq!([3.5, 3.6].map(|mean| around(mean).beats(&around(0.0))), [false, true]);
        assert!(!around(9.0).beats(&Tally::default()));
        let (joined, whole) = (around(0.0).joined(around(4.0)), Tally::of([-1.0, 1.0, 3.0, 5.0]));
        assert_eq!((joined.mean, joined.squared_error()), (whole.mean, whole.squared_error()));
    }
}
