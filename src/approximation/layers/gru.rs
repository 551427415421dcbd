//! The gated recurrent unit (Cho et al. 2014), with PyTorch's equations and order of gates:
//!
//! ```text
//! r, z = σ of (x · W + b + h · U + d)
//! n = tanh(x · W + b + r (h · U + d))
//! h ← n + z (h − n)
//! ```

use multiversion::multiversion;

use super::activation::{sigmoid, tanh};
use super::prelude::*;
use super::recurrent::{Cell, CellStep, Recurrent, blocks, blocks_mut};

impl Layer {
    /// A GRU, whose output is its state. It takes `width` values of the network's
    /// [memory](crate::approximation::Inputs::with_memory).
    pub fn gru(width: usize) -> Self {
        Self(Kind::Gru(Recurrent::new(width)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gru;

/// A step's notes stay the hidden state's product. Its last block is what r lets through.
impl Cell for Gru {
    const NAME: &str = "gru";
    const GATES: usize = 3;
    const STATES: usize = 1;

    fn forward(gates: &mut [f32], notes: &mut [f32], state: &mut [f32]) {
        forward(gates, notes, state);
    }

    fn backward(step: CellStep, by_state: &mut [f32], by_input: &mut [f32], by_hidden: &mut [f32]) {
        let width = by_state.len();
        let ([by_r, by_z, by_n], (by_both, by_recalled)) =
            (blocks_mut(by_input, width), by_hidden.split_at_mut(2 * width));
        backward(step, by_state, by_r, by_z, by_n, by_recalled);
        by_both.copy_from_slice(&by_input[..2 * width]);
    }

    fn tangent(step: CellStep, of_input: &[f32], of_hidden: &[f32], of_state: &mut [f32]) {
        let width = of_state.len();
        let ([r, z, n], [_, _, recalled]) = (blocks(step.gates, width), blocks(step.notes, width));
        let (of_input, of_hidden) = (blocks::<3>(of_input, width), blocks::<3>(of_hidden, width));
        for (at, of_h) in of_state.iter_mut().enumerate() {
            let (r, z, n) = (r[at], z[at], n[at]);
            let of_r = (of_input[0][at] + of_hidden[0][at]) * r * (1.0 - r);
            let of_z = (of_input[1][at] + of_hidden[1][at]) * z * (1.0 - z);
            let of_n = (of_input[2][at] + of_r * recalled[at] + r * of_hidden[2][at]) * (1.0 - n * n);
            *of_h = (1.0 - z) * of_n + z * *of_h + of_z * (step.before[at] - n);
        }
    }

    #[cfg(feature = "torch")]
    fn torch(input: &[tch::Tensor], hidden: &[tch::Tensor], state: &[tch::Tensor]) -> Result<Vec<tch::Tensor>> {
        let gate = |gate: usize| input[gate].f_add(&hidden[gate])?.f_sigmoid();
        let n = input[2].f_addcmul(&gate(0)?, &hidden[2])?.f_tanh()?;
        Ok(vec![n.f_addcmul(&gate(1)?, &state[0].f_sub(&n)?)?])
    }

    fn onnx<'a>(input: &[Tensor<'a>], hidden: &[Tensor<'a>], state: &[Tensor<'a>]) -> Vec<Tensor<'a>> {
        let gate = |gate: usize| input[gate].plus(&hidden[gate]).map("Sigmoid");
        let n = input[2].plus(&gate(0).times(&hidden[2])).map("Tanh");
        vec![n.plus(&gate(1).times(&state[0].apply("Sub", std::slice::from_ref(&n), [])))]
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn forward(gates: &mut [f32], notes: &[f32], h: &mut [f32]) {
    let width = h.len();
    for (gate, hidden) in gates[..2 * width].iter_mut().zip(notes) {
        *gate = sigmoid(*gate + hidden);
    }
    let ([r, z, n], [_, _, recalled]) = (blocks_mut(gates, width), blocks(notes, width));
    for at in 0..width {
        n[at] = tanh(n[at] + r[at] * recalled[at]);
        h[at] = n[at] + z[at] * (h[at] - n[at]);
    }
}

/// Each block is an argument of its own, which tells the compiler that none overlaps another.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn backward(
    step: CellStep,
    by_h: &mut [f32],
    by_r: &mut [f32],
    by_z: &mut [f32],
    by_n: &mut [f32],
    by_recalled: &mut [f32],
) {
    let width = by_h.len();
    let ([r, z, n], [_, _, recalled], [h]) =
        (blocks(step.gates, width), blocks(step.notes, width), blocks(step.before, width));
    assert!(by_r.len() == width && by_z.len() == width && by_n.len() == width && by_recalled.len() == width);
    for at in 0..width {
        let (r, z, n) = (r[at], z[at], n[at]);
        by_n[at] = by_h[at] * (1.0 - z) * (1.0 - n * n);
        by_z[at] = by_h[at] * (h[at] - n) * z * (1.0 - z);
        by_r[at] = by_n[at] * recalled[at] * r * (1.0 - r);
        by_recalled[at] = by_n[at] * r;
        by_h[at] *= z;
    }
}
