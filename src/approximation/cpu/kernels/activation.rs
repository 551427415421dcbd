use multiversion::multiversion;

use crate::approximation::Activation;
use crate::approximation::cpu::chain::{Context, Kernel, Motion, Seen, Wanted};
use crate::approximation::cpu::vector::sized;

impl Kernel for Activation {
    fn forward(&mut self, _: Context, input: &[f32], output: &mut Vec<f32>) {
        activate(*self, input, sized(output, input.len()));
    }

    fn backward(&mut self, _: Context, seen: Seen, upstream: &[f32], wanted: Wanted) {
        if let Some(downstream) = wanted.input {
            times_slope(*self, seen.output, upstream, sized(downstream, upstream.len()));
        }
    }

    fn tangent(&mut self, _: Context, seen: Seen, motion: Motion, result: &mut Vec<f32>) {
        times_slope(*self, seen.output, motion.input, sized(result, motion.input.len()));
    }

    fn has_parameters(&self) -> bool {
        false
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub fn activate(activation: Activation, input: &[f32], output: &mut [f32]) {
    let pairs = output.iter_mut().zip(input);
    match activation {
        // Unlike `max`, this lets a NaN through to where it is caught.
        Activation::Relu => pairs.for_each(|(y, &x)| *y = if x < 0.0 { 0.0 } else { x }),
        Activation::Tanh => {
            for (y, &x) in pairs {
                *y = tanh(x);
            }
        }
    }
}

/// Both slopes follow from the output alone.
#[multiversion(targets("x86_64+avx2+fma"))]
fn times_slope(activation: Activation, output: &[f32], factors: &[f32], result: &mut [f32]) {
    let triples = result.iter_mut().zip(output.iter().zip(factors));
    match activation {
        Activation::Relu => triples.for_each(|(result, (&y, &factor))| *result = if y > 0.0 { factor } else { 0.0 }),
        Activation::Tanh => triples.for_each(|(result, (&y, &factor))| *result = factor * (1.0 - y * y)),
    }
}

/// tanh x = e / (e + 2), where e = exp 2x − 1. It has no branch and no call, so a loop over it uses vector instructions.
#[inline(always)]
fn tanh(x: f32) -> f32 {
    // Adding this leaves the nearest whole number in the low bits of the sum.
    const ROUNDER: f32 = 12_582_912.0;
    let doubled = 2.0 * x.clamp(-10.0, 10.0);
    // 2x = k ln 2 + r, with k whole and |r| at most ln 2 / 2.
    let shifted = doubled * std::f32::consts::LOG2_E + ROUNDER;
    let r = doubled - (shifted - ROUNDER) * std::f32::consts::LN_2;
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    let series = r + r * r * (1.0 / 2.0 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0)))));
    let e = power * series + (power - 1.0);
    e / (e + 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tanh_is_right_to_six_digits_everywhere() {
        let sweep = (-12_000..12_000).map(|step| step as f32 / 1000.0);
        for x in sweep.chain([1e-20, -1e-6, 1e30, f32::NEG_INFINITY]) {
            let exact = f64::from(x).tanh();
            assert!((f64::from(tanh(x)) - exact).abs() <= 1e-6 * exact.abs(), "tanh({x}) = {}, not {exact}", tanh(x));
        }
        assert!(tanh(f32::NAN).is_nan());
    }
}
