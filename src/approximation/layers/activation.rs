use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use multiversion::multiversion;
use serde::de::value::StrDeserializer;

use super::prelude::*;

/// A function applied to each value alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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

impl Layer {
    /// max(x, 0).
    pub fn relu() -> Self {
        Activation::Relu.into()
    }

    /// The hyperbolic tangent.
    pub fn tanh() -> Self {
        Activation::Tanh.into()
    }
}

impl From<Activation> for Layer {
    fn from(function: Activation) -> Self {
        Self(Kind::Activation(Activate { function }))
    }
}

impl Kind {
    pub fn is(&self, function: Activation) -> bool {
        matches!(self, Self::Activation(layer) if layer.function == function)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Activate {
    function: Activation,
}

impl Blueprint for Activate {
    fn build(&self, graph: &mut Graph, _: &str, input: Flow) -> Result<Flow> {
        let (input, shape) = graph.rows(input)?;
        graph.add(*self, &[input], shape).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        let function = Activation::deserialize(StrDeserializer::<serde::de::value::Error>::new(call.name()));
        Ok(Self { function: function.map_err(crate::Error::invalid)? })
    }

    fn write(&self) -> Call {
        Call::new(format!("{:?}", self.function).to_lowercase())
    }
}

impl Activate {
    /// The slopes of GELU and SiLU follow from their inputs, and the others' from their outputs.
    fn argument_of_slope(self, saved: SavedActivations<'_>) -> &[f32] {
        if matches!(self.function, Activation::Gelu | Activation::Silu) { saved.input } else { saved.output }
    }
}

impl Operation for Activate {
    fn forward(&mut self, _: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        let input = forward_inputs.rows(0);
        activate(self.function, input, output.rows.sized(input.len()));
    }

    fn backward(&mut self, _: Context, saved: SavedActivations, upstream: &[f32], gradient_outputs: GradientOutputs) {
        if let Some(downstream) = gradient_outputs.input {
            self.function.times_slope(self.argument_of_slope(saved), upstream, downstream.sized(upstream.len()));
        }
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        self.function.times_slope(self.argument_of_slope(saved), tangents.input, result.sized(tangents.input.len()));
    }

    #[cfg(feature = "torch")]
    fn torch(&self, _: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        Ok(match self.function {
            Activation::Relu => inputs[0].f_relu(),
            Activation::Tanh => inputs[0].f_tanh(),
            Activation::Elu => inputs[0].f_elu(),
            Activation::Gelu => inputs[0].f_gelu("none"),
            Activation::Silu => inputs[0].f_silu(),
            Activation::Sigmoid => inputs[0].f_sigmoid(),
        }?)
    }

    fn onnx<'a>(&self, _: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        let input = &inputs[0];
        // Operator set 17 has no operator for GELU or SiLU.
        Ok(match self.function {
            Activation::Gelu => {
                input.times(&input.with("Mul", &[FRAC_1_SQRT_2]).map("Erf").with("Add", &[1.0]).with("Mul", &[0.5]))
            }
            Activation::Silu => input.times(&input.map("Sigmoid")),
            function => input.map(&format!("{function:?}")),
        })
    }
}

impl Activation {
    pub(super) fn times_slope(self, arguments: &[f32], factors: &[f32], result: &mut [f32]) {
        times_slope(self, arguments, factors, result);
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn activate(activation: Activation, input: &[f32], output: &mut [f32]) {
    // A closure might not be inlined, and would then lack the vector instructions.
    macro_rules! each {
        ($x:ident => $y:expr) => {
            for (y, &$x) in output.iter_mut().zip(input) {
                *y = $y;
            }
        };
    }
    match activation {
        // Unlike `max`, this lets a NaN through to where it is caught.
        Activation::Relu => each!(x => if x < 0.0 { 0.0 } else { x }),
        Activation::Tanh => each!(x => tanh(x)),
        Activation::Elu => each!(x => if x > 0.0 { x } else { exp_m1(x.clamp(-20.0, 0.0)) }),
        Activation::Gelu => each!(x => x * normal(x).0),
        Activation::Silu => each!(x => x * sigmoid(x)),
        Activation::Sigmoid => each!(x => sigmoid(x)),
    }
}

/// The `arguments` are those of [`Activate::argument_of_slope`].
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn times_slope(activation: Activation, arguments: &[f32], factors: &[f32], result: &mut [f32]) {
    macro_rules! each {
        ($argument:ident, $factor:ident => $product:expr) => {
            for (result, (&$argument, &$factor)) in result.iter_mut().zip(arguments.iter().zip(factors)) {
                *result = $product;
            }
        };
    }
    match activation {
        Activation::Relu => each!(y, factor => if y > 0.0 { factor } else { 0.0 }),
        Activation::Tanh => each!(y, factor => factor * (1.0 - y * y)),
        Activation::Elu => each!(y, factor => if y > 0.0 { factor } else { factor * (y + 1.0) }),
        Activation::Gelu => each!(x, factor => factor * (normal(x).0 + x * normal(x).1)),
        Activation::Silu => each!(x, factor => factor * sigmoid(x) * (1.0 + x * (1.0 - sigmoid(x)))),
        Activation::Sigmoid => each!(y, factor => factor * y * (1.0 - y)),
    }
}

/// exp x − 1, for x from −20 to 20. It has no branch and no call, so a loop over it uses vector instructions.
#[inline(always)]
fn exp_m1(x: f32) -> f32 {
    // Adding this leaves the nearest whole number in the low bits of the sum.
    const ROUNDER: f32 = 12_582_912.0;
    // x = k ln 2 + r, with k whole and |r| at most ln 2 / 2.
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let r = x - (shifted - ROUNDER) * std::f32::consts::LN_2;
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    let series = r + r * r * (1.0 / 2.0 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0)))));
    power * series + (power - 1.0)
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
            activate(function, &inputs, &mut outputs);
            approx::assert_abs_diff_eq!(&outputs[..7], &expected[..], epsilon = 2e-6);
            assert!(outputs[7].is_nan(), "{function:?}");
        }
    }
}
