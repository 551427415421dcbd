//! A bonus for novelty, from counts of hashed observations (Tang et al. 2017). A cell pays once an episode, and less the more
//! episodes have reached it (Henaff et al. 2023).
//!
//! Observations are projected at random into four grids, so no network is trained. A cell pays one over the square root of the episodes
//! that have reached it. The counts take 4 MB, and are saved in checkpoints but not in models.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{ElementType, ObservationView, Space, Transition};
use crate::random::Random;
use crate::schedule::Schedule;

const PROJECTIONS: usize = 8;
/// The side of a cell in each grid, as a share of the values' ranges. No one size suits both two values and an image. A grid that is
/// too fine pays every step alike, and one that is too coarse pays none, so neither misleads.
const CELL_SIDES: [f32; 4] = [16.0, 4.0, 1.0, 0.25];
const COUNT_BITS: u32 = 20;
/// Of a larger observation, evenly spaced values are read.
const MOST_VALUES: usize = 8192;
/// The steps over which the bonus's mean and deviation are taken.
const MOMENT_STEPS: f64 = 5000.0;
const MOST_DEVIATIONS: f64 = 10.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NoveltySettings {
    /// The deviation of the bonus, in the units of the scaled rewards.
    pub novelty: Schedule,
}

impl Default for NoveltySettings {
    fn default() -> Self {
        Self { novelty: Schedule::constant(0.0) }
    }
}

#[derive(Debug)]
pub(crate) struct Novelty {
    pub schedule: Schedule,
    pub schedule_steps: u64,
    /// The type and the bytes of each part of an observation.
    parts: Vec<(ElementType, Range<usize>)>,
    stride: usize,
    /// A row of random weights for each value that is read.
    weights: Vec<[f32; PROJECTIONS]>,
    /// The first observation. Values are measured from it, so one that has never changed moves no cell.
    origin: Vec<f32>,
    /// The largest distance of each value from the origin, rounded up to a power of two so that cells seldom move.
    ranges: Vec<f32>,
    /// The episodes that have reached each cell.
    counts: Vec<u32>,
    /// The cells that each parallel environment has reached in its episode.
    reached: Vec<BTreeSet<u32>>,
    /// The number of bonuses so far, their running mean, and that of their squares.
    moments: [f64; 3],
}

impl Novelty {
    /// It is `None` if the setting is off.
    pub fn new(settings: NoveltySettings, space: &Space, seed: u64, schedule_steps: u64) -> Result<Option<Self>> {
        settings.novelty.ensure_within("novelty", 0.0..=1000.0)?;
        if settings == NoveltySettings::default() {
            return Ok(None);
        }
        let dictionary = space.as_dictionary();
        let parts = Vec::from_iter(dictionary.parts().iter().map(|part| (part.space().element(), part.place())));
        let values: usize = parts.iter().map(|(element, place)| place.len() / element.bytes()).sum();
        // An even stride would read the same columns of every row of most images.
        let (stride, mut random) = (values.div_ceil(MOST_VALUES) | 1, Random::named(seed, "novelty"));
        let weights = Vec::from_iter((0..values.div_ceil(stride)).map(|_| std::array::from_fn(|_| random.normal())));
        Ok(Some(Self {
            schedule: settings.novelty,
            schedule_steps,
            parts,
            stride,
            origin: Vec::new(),
            ranges: vec![0.0; weights.len()],
            weights,
            counts: vec![0; 1 << COUNT_BITS],
            reached: Vec::new(),
            moments: [0.0; 3],
        }))
    }

    /// What a [`bonus`](Self::bonus) is multiplied by.
    pub fn weight(&self, steps: u64, is_fine_tuning: bool) -> f32 {
        self.schedule.exploration_at(steps, self.schedule_steps, is_fine_tuning) as f32
    }

    /// Counts the raw step of one parallel environment, and gives its standardised bonus. Since the mean is 0, the bonus pays neither
    /// for ending an episode nor for drawing it out.
    pub fn bonus(&mut self, environment: usize, step: &Transition) -> f32 {
        self.reached.resize(self.reached.len().max(environment + 1), BTreeSet::new());
        if step.state.first {
            self.reached[environment] = self.cells(step.state.observation.raw()).into();
        }
        let mut bonus = 0.0;
        for cell in self.cells(step.next.observation.raw()) {
            if self.reached[environment].insert(cell) {
                let count = &mut self.counts[cell as usize];
                *count = count.saturating_add(1);
                bonus += f64::from(*count).sqrt().recip();
            }
        }
        let [count, mean, square] = &mut self.moments;
        *count += 1.0;
        let share = count.min(MOMENT_STEPS).recip();
        (*mean, *square) = (*mean + share * (bonus - *mean), *square + share * (bonus * bonus - *square));
        // A bonus that hardly varies says nothing, and must not be magnified.
        let deviation = (*square - *mean * *mean).max(0.01 * *square).sqrt();
        if deviation > 0.0 {
            ((bonus - *mean) / deviation).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS) as f32
        } else {
            0.0
        }
    }

    /// The place in `counts` of an observation's cell in each grid.
    fn cells(&mut self, observation: &[u8]) -> [u32; CELL_SIDES.len()] {
        let of_part = |(element, place): &(_, Range<usize>)| {
            ObservationView::of_raw(*element, &observation[place.clone()]).numbers()
        };
        let values = || self.parts.iter().flat_map(of_part).step_by(self.stride);
        if self.origin.is_empty() {
            self.origin = values().collect();
        }
        let mut point = [0.0; PROJECTIONS];
        for ((value, origin), (range, weights)) in
            values().zip(&self.origin).zip(self.ranges.iter_mut().zip(&self.weights))
        {
            let distance = value - origin;
            if distance.is_normal() {
                if distance.abs() > *range {
                    *range = power_of_two_above(distance.abs());
                }
                let share = distance / *range;
                point.iter_mut().zip(weights).for_each(|(coordinate, weight)| *coordinate += share * weight);
            }
        }
        CELL_SIDES.map(|side| {
            let indices = point.map(|coordinate| (coordinate / side).round() as i32);
            let hash = crc32c::crc32c_append(side.to_bits(), bytemuck::cast_slice(&indices));
            // A CRC is linear, so neighbouring cells would collide in patterns.
            hash.wrapping_mul(0x9E37_79B1) >> (u32::BITS - COUNT_BITS)
        })
    }
}

/// The least power of two that is at least a positive normal number, or the largest float if there is none.
fn power_of_two_above(number: f32) -> f32 {
    const FRACTION: u32 = (1 << (f32::MANTISSA_DIGITS - 1)) - 1;
    f32::from_bits((number.to_bits() + FRACTION) & !FRACTION).min(f32::MAX)
}

impl Checkpoint for Novelty {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.vec("origin", &mut self.origin)?;
        archive.array("ranges", &mut self.ranges)?;
        archive.array("counts", &mut self.counts)?;
        archive.array("moments", &mut self.moments)?;
        archive.value("reached", &mut self.reached)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::environments::{Observation, State};

    /// The bonuses of the last of these episodes, each of which is a walk over one-hot states.
    fn last_bonuses(episodes: &[&[usize]]) -> Vec<f32> {
        let settings = NoveltySettings { novelty: Schedule::constant(1.0) };
        let mut novelty = Novelty::new(settings, &Space::vector(5), 0, 1).unwrap().unwrap();
        let state = |place| State::running(Observation::one_hot(place, 5), 0.0);
        let play = |places: &&[usize]| {
            let step = |(time, pair): (usize, &[usize])| {
                novelty
                    .bonus(0, &Transition::new(State { first: time == 0, ..state(pair[0]) }, 0.into(), state(pair[1])))
            };
            Vec::from_iter(places.windows(2).enumerate().map(step))
        };
        Vec::from_iter(episodes.iter().map(play)).pop().unwrap()
    }

    #[test]
    fn a_new_state_pays_more_than_a_known_one_and_a_second_visit_least() {
        let known: &[usize] = &[0, 1, 2, 1];
        let [_, familiar, new, again] = last_bonuses(&[&[known; 100][..], &[&[0, 1, 2, 3, 2]]].concat())[..] else {
            panic!()
        };
        assert!(new > 3.0 && familiar.abs() < 1.0 && again < familiar && again < 0.0, "{familiar} {new} {again}");
    }

    #[test]
    fn an_observation_that_never_changes_earns_nothing() {
        assert_eq!(last_bonuses(&[&[2, 2, 2][..]; 10]), [0.0; 2]);
    }

    #[test]
    fn ranges_are_rounded_up_to_a_power_of_two() {
        assert_eq!([0.3, 0.5, 1.0, 255.0, f32::MAX].map(power_of_two_above), [0.5, 0.5, 1.0, 256.0, f32::MAX]);
    }
}
