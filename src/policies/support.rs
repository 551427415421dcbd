use serde::{Deserialize, Serialize};

use super::softmax;
use crate::error::{ensure, ensure_within};
use crate::{Error, Result};

/// The evenly spaced returns, or atoms, of a categorical Q-learner's distribution (Bellemare et al. 2017).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Support {
    min: f32,
    max: f32,
    atoms: usize,
}

#[derive(Deserialize)]
struct Unchecked {
    min: f64,
    max: f64,
    atoms: usize,
}

impl TryFrom<Unchecked> for Support {
    type Error = Error;

    fn try_from(Unchecked { min, max, atoms }: Unchecked) -> Result<Self> {
        Self::new(min, max, atoms)
    }
}

impl Support {
    /// `atoms` returns from `min` to `max`, both included.
    pub fn new(min: f64, max: f64, atoms: usize) -> Result<Self> {
        ensure_within("atoms", atoms, 2..=10_000)?;
        let (min, max) = (min as f32, max as f32);
        let is_range = min < max && (max - min).is_finite();
        ensure!(is_range, "`value_min` is {min}; it must be finite and below `value_max`, which is {max}");
        Ok(Self { min, max, atoms })
    }

    /// The number of atoms.
    pub fn atoms(self) -> usize {
        self.atoms
    }

    /// The return at an atom.
    pub fn value(self, atom: usize) -> f32 {
        self.min + self.spacing() * atom as f32
    }

    /// Where a return falls, counted in atoms and clamped to the support.
    pub fn position(self, value: f32) -> f32 {
        ((value - self.min) / self.spacing()).clamp(0.0, (self.atoms - 1) as f32)
    }

    fn spacing(self) -> f32 {
        (self.max - self.min) / (self.atoms - 1) as f32
    }

    /// The mean return of the first logits, one for each atom. They are left as probabilities.
    pub(crate) fn mean(self, logits: &mut [f32]) -> f32 {
        let probabilities = &mut logits[..self.atoms];
        softmax(probabilities);
        self.expectation(probabilities)
    }

    /// The mean return under these probabilities.
    pub(crate) fn expectation(self, probabilities: &[f32]) -> f32 {
        let mut lanes = [0.0; 8];
        for (chunk, start) in probabilities.chunks(8).zip((0..).step_by(8)) {
            (0..chunk.len()).for_each(|lane| lanes[lane] += chunk[lane] * (start + lane as i32) as f32);
        }
        self.min + self.spacing() * lanes.iter().sum::<f32>()
    }
}
