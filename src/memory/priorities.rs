use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::random::Random;

/// Keeps a transition with no error from never being drawn again.
const SMALLEST_ERROR: f64 = 1e-5;

/// The priority of each slot of a replay buffer, in a sum tree (Schaul et al. 2016).
#[derive(Debug)]
pub(super) struct Priorities {
    exponent: f64,
    /// Node n has children 2n and 2n + 1. The root is node 1, and the second half holds the slots.
    sums: Vec<f64>,
    largest: f64,
}

impl Priorities {
    pub fn new(exponent: f64) -> Self {
        Self { exponent, sums: vec![0.0; 2], largest: 1.0 }
    }

    /// A new transition gets the largest priority so far, so that it is soon drawn.
    pub fn set_new(&mut self, slot: usize) {
        self.set(slot, self.largest);
    }

    pub fn set_error(&mut self, slot: usize, error: f32) {
        let priority = f64::from(error.abs()).max(SMALLEST_ERROR).powf(self.exponent);
        self.largest = self.largest.max(priority);
        self.set(slot, priority);
    }

    fn set(&mut self, slot: usize, priority: f64) {
        while slot >= self.sums.len() / 2 {
            self.double();
        }
        let mut node = self.sums.len() / 2 + slot;
        self.sums[node] = priority;
        while node > 1 {
            node /= 2;
            // Summing the children afresh, and not adding the change, lets no rounding error build up.
            self.sums[node] = self.sums[2 * node] + self.sums[2 * node + 1];
        }
    }

    /// Makes room for twice the slots: the tree becomes the left subtree of a new root.
    fn double(&mut self) {
        let mut sums = vec![0.0; 2 * self.sums.len()];
        for first in (0..self.sums.len().ilog2()).map(|level| 1 << level) {
            sums[2 * first..3 * first].copy_from_slice(&self.sums[first..2 * first]);
        }
        sums[1] = sums[2];
        self.sums = sums;
    }

    /// The importance weights of a batch's slots, scaled so that the largest is 1.
    pub fn weights(&self, slots: &[usize], exponent: f64) -> impl Iterator<Item = f32> {
        let least = slots.iter().map(|&slot| self.get(slot)).fold(f64::INFINITY, f64::min);
        slots.iter().map(move |&slot| (least / self.get(slot)).powf(exponent) as f32)
    }

    fn get(&self, slot: usize) -> f64 {
        self.sums[self.sums.len() / 2 + slot]
    }

    /// A slot from the `index`th of `count` equal slices of the total priority.
    pub fn draw(&self, index: usize, count: usize, random: &mut Random) -> usize {
        let mut rest = self.sums[1] * (index as f64 + random.uniform(0.0, 1.0)) / count as f64;
        let mut node = 1;
        while node < self.sums.len() / 2 {
            node *= 2;
            // Rounding can leave a little over, which must not lead into an empty subtree.
            if rest >= self.sums[node] && self.sums[node + 1] > 0.0 {
                rest -= self.sums[node];
                node += 1;
            }
        }
        node - self.sums.len() / 2
    }
}

impl Checkpoint for Priorities {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("largest", &mut self.largest)?;
        archive.vec("sums", &mut self.sums)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_updates_leave_the_root_right_and_no_empty_slot_is_drawn() {
        let (mut priorities, mut random) = (Priorities::new(1.0), Random::new(0));
        for _ in 0..1_000_000 {
            priorities.set_error(random.below(500), 10.0_f64.powf(random.uniform(-6.0, 6.0)) as f32);
        }
        let total: f64 = (0..500).map(|slot| priorities.get(slot)).sum();
        approx::assert_relative_eq!(priorities.sums[1], total, max_relative = 1e-12);
        assert!((0..10_000).all(|index| priorities.draw(index, 10_000, &mut random) < 500));
    }
}
