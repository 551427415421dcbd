//! The cosines by which an implicit quantile network describes a fraction.

use std::f32::consts::PI;

use crate::approximation::linalg::Floats;

/// The number for each fraction, as in the paper.
pub const COSINES: usize = 64;

/// Writes a row for each fraction, or for each of `count` evenly spaced ones if `fractions` is empty.
pub fn write_cosines(count: usize, fractions: &[f32], cosines: &mut Floats) {
    let rows = if fractions.is_empty() { count } else { fractions.len() };
    for (row, cosines) in cosines.sized(rows * COSINES).chunks_exact_mut(COSINES).enumerate() {
        let fraction = fractions.get(row).copied().unwrap_or((row as f32 + 0.5) / count as f32);
        // Chebyshev's recurrence, in double precision, is as exact as a call for each and far quicker.
        let first = f64::from(PI * fraction).cos();
        let (mut before, mut cosine) = (first, 1.0);
        for value in cosines {
            *value = cosine as f32;
            (before, cosine) = (cosine, 2.0 * first * cosine - before);
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;

    #[test]
    fn the_cosines_are_those_of_the_fractions_or_of_the_midpoints() {
        for (given, fractions) in [(&[][..], [0.25, 0.75]), (&[0.001, 0.6], [0.001, 0.6])] {
            let mut cosines = Floats::new();
            write_cosines(2, given, &mut cosines);
            let exact =
                fractions.map(|fraction| std::array::from_fn::<_, COSINES, _>(|i| (PI * fraction * i as f32).cos()));
            assert_abs_diff_eq!(&cosines[..], exact.as_flattened(), epsilon = 2e-5);
        }
    }
}
