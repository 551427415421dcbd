//! Huge numbers that tasks write in place of an infinite bound.

use super::{Kind, Space};

/// The largest 64-bit integer is above this, and so is every float whose square overflows.
const HUGE: f32 = 1e18;

/// Whether a bound is infinite, or stands for that, as the largest value of a float or an integer type does.
pub(crate) fn is_unbounded(bound: f32) -> bool {
    bound.abs() >= HUGE || bound.abs() == i32::MAX as f32 || bound == u32::MAX as f32
}

/// The bounds of an axis, with infinities for those that stand for them.
pub(super) fn opened((low, high): (f32, f32)) -> (f32, f32) {
    let or = |bound: f32, infinity: f32| if is_unbounded(bound) && bound * infinity > 0.0 { infinity } else { bound };
    (or(low, f32::NEG_INFINITY), or(high, f32::INFINITY))
}

impl Space {
    /// Replaces each bound that stands for an infinity by that infinity.
    pub(crate) fn with_huge_bounds_open(&self) -> Self {
        match &self.0 {
            Kind::Floats { shape, low, high } => {
                let (low, high) = low.iter().copied().zip(high.iter().copied()).map(opened).unzip();
                Self(Kind::Floats { shape: shape.clone(), low, high })
            }
            Kind::Parts(_) => {
                Self::dictionary(self.parts().iter().map(|part| (part.name(), part.space().with_huge_bounds_open())))
            }
            Kind::Discrete { .. } | Kind::Bytes { .. } | Kind::Set(_) => self.clone(),
        }
    }
}
