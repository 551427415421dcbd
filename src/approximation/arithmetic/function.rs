//! Functions of one value, and their slopes.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use multiversion::multiversion;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

/// A function applied to each value alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Activation {
    /// max(x, 0).
    Relu,
    /// The hyperbolic tangent.
    Tanh,
    /// x above 0, and exp x − 1 below (Clevert, Unterthiner and Hochreiter 2016).
    Elu,
    /// x Φ(x), where Φ is the normal distribution function (Hendrycks and Gimpel 2016).
    Gelu,
    /// x σ(x), which is also called swish.
    Silu,
    /// σ(x) = 1 / (1 + exp −x).
    Sigmoid,
}

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Function {
    #[strum(disabled)]
    Activation(Activation),
    Neg,
    Exp,
    Ln,
    Sqrt,
    Square,
    Powf(f32),
    Abs,
    Softplus,
    Sin,
    Cos,
    Clamp(f32, f32),
    Huber(f32),
    IsNegative,
}

/// Makes a loop for each function's values, and one for its slopes. A closure might not be inlined, and would then lack the vector
/// instructions. `x` is an input, `y` its output, and `factor` what the slope is multiplied by.
macro_rules! loops {
    (|$x:ident, $y:ident, $factor:ident| $($function:pat => $value:expr, $product:expr;)*) => {
        #[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
        #[allow(unused_variables)]
        fn apply(function: Function, inputs: &[f32], outputs: &mut [f32]) {
            match function {$(
                $function => for (output, &$x) in outputs.iter_mut().zip(inputs) {
                    *output = $value;
                },
            )*}
        }

        #[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
        #[allow(unused_variables)]
        fn times_slope(function: Function, inputs: &[f32], outputs: &[f32], factors: &[f32], results: &mut [f32]) {
            match function {$(
                $function => for ((result, &$factor), (&$x, &$y)) in results.iter_mut().zip(factors).zip(inputs.iter().zip(outputs)) {
                    *result = $product;
                },
            )*}
        }
    };
}

loops! { |x, y, factor|
    // Unlike `max`, this comparison lets a NaN through to where it is caught.
    Function::Activation(Activation::Relu) => if x < 0.0 { 0.0 } else { x }, if y > 0.0 { factor } else { 0.0 };
    Function::Activation(Activation::Tanh) => tanh(x), factor * (1.0 - y * y);
    Function::Activation(Activation::Elu) =>
        if x > 0.0 { x } else { exp_m1(x.clamp(-20.0, 0.0)) }, if y > 0.0 { factor } else { factor * (y + 1.0) };
    Function::Activation(Activation::Gelu) => x * normal(x).0, factor * (normal(x).0 + x * normal(x).1);
    Function::Activation(Activation::Silu) => x * sigmoid(x), factor * sigmoid(x) * (1.0 + x * (1.0 - sigmoid(x)));
    Function::Activation(Activation::Sigmoid) => sigmoid(x), factor * y * (1.0 - y);
    Function::Neg => -x, -factor;
    Function::Exp => x.exp(), factor * y;
    Function::Ln => x.ln(), factor * x.recip();
    Function::Sqrt => x.sqrt(), factor * (0.5 / y);
    Function::Square => x * x, factor * (2.0 * x);
    Function::Powf(power) => x.powf(power), factor * (power * x.powf(power - 1.0));
    Function::Abs => x.abs(), factor * (f32::from(x > 0.0) - f32::from(x < 0.0));
    Function::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(), factor * (1.0 + (-x).exp()).recip();
    Function::Sin => x.sin(), factor * x.cos();
    Function::Cos => x.cos(), factor * -x.sin();
    Function::Clamp(low, high) =>
        if x < low { low } else if x > high { high } else { x }, factor * f32::from(!(x < low || x > high));
    Function::Huber(threshold) => huber_slope(x, threshold) * (x - huber_slope(x, threshold) / 2.0), factor * huber_slope(x, threshold);
    Function::IsNegative => f32::from(x < 0.0), factor * 0.0;
}

impl Function {
    pub const RELU: Self = Self::Activation(Activation::Relu);

    pub fn apply(self, inputs: &[f32], outputs: &mut [f32]) {
        apply(self, inputs, outputs);
    }

    /// Multiplies each factor by the slope where these inputs gave these outputs. ReLU's slope needs only its outputs.
    pub fn times_slope(self, inputs: &[f32], outputs: &[f32], factors: &[f32], results: &mut [f32]) {
        times_slope(self, inputs, outputs, factors, results);
    }
}

#[inline(always)]
fn huber_slope(x: f32, threshold: f32) -> f32 {
    x.min(threshold).max(-threshold)
}

/// A power of two and a series, such that exp x = power · (1 + series), for x from −87 to 87. It has no branch and no call, so a loop
/// over it uses vector instructions.
#[inline(always)]
fn exp_factors(x: f32) -> [f32; 2] {
    // Adding this leaves the nearest whole number in the low bits of the sum.
    const ROUNDER: f32 = 12_582_912.0;
    // x = k ln 2 + r, with k whole and |r| at most ln 2 / 2.
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let r = x - (shifted - ROUNDER) * std::f32::consts::LN_2;
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    let series = r + r * r * (1.0 / 2.0 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0)))));
    [power, series]
}

/// exp x − 1, for x from −20 to 20.
#[inline(always)]
fn exp_m1(x: f32) -> f32 {
    let [power, series] = exp_factors(x);
    power * series + (power - 1.0)
}

/// exp x, for x of at most 0. It is 0 below −60, since products of such small numbers would be denormal, and slow.
#[inline(always)]
pub fn exp_of_negative(x: f32) -> f32 {
    let [power, series] = exp_factors(x);
    if x < -60.0 { 0.0 } else { power * series + power }
}

/// tanh x = e / (e + 2), where e = exp 2x − 1.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let e = exp_m1(2.0 * x.clamp(-10.0, 10.0));
    e / (e + 2.0)
}

/// The normal distribution function and its density, by formula 7.1.26 of Abramowitz and Stegun 1964.
#[inline(always)]
fn normal(x: f32) -> (f32, f32) {
    let z = x.abs() * FRAC_1_SQRT_2;
    let (bell, t) = (1.0 + exp_m1((-z * z).clamp(-20.0, 0.0)), 1.0 / (1.0 + 0.327_591_1 * z));
    let series = t * (0.254_829_6 + t * (-0.284_496_72 + t * (1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4))));
    let tail = 0.5 * series * bell;
    (if x < 0.0 { tail } else { 1.0 - tail }, 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * bell)
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    0.5 + 0.5 * tanh(0.5 * x)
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

    #[test]
    fn each_function_has_its_known_values_and_lets_a_nan_through() {
        let inputs = [-1e30, -3.0, -1.0, 0.0, 0.5, 2.0, 1e30, f32::NAN];
        for (function, expected) in [
            (Activation::Elu, [-1.0, -0.950_213, -0.632_121, 0.0, 0.5, 2.0, 1e30]),
            (Activation::Gelu, [0.0, -0.004_050, -0.158_655, 0.0, 0.345_731, 1.954_5, 1e30]),
            (Activation::Silu, [0.0, -0.142_278, -0.268_941, 0.0, 0.311_23, 1.761_594, 1e30]),
            (Activation::Sigmoid, [0.0, 0.047_426, 0.268_941, 0.5, 0.622_459, 0.880_797, 1.0]),
        ] {
            let mut outputs = [0.0; 8];
            Function::Activation(function).apply(&inputs, &mut outputs);
            approx::assert_abs_diff_eq!(&outputs[..7], &expected[..], epsilon = 2e-6);
            assert!(outputs[7].is_nan(), "{function:?}");
        }
    }
}
