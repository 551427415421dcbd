//! The gated recurrent unit (Cho et al. 2014), with PyTorch's equations and order of gates:
//!
//! ```text
//! r, z = σ of (x · W + b + h · U + d)
//! n = tanh(x · W + b + r (h · U + d))
//! h ← n + z (h − n)
//! ```

use multiversion::multiversion;

use super::recurrent::{CellKernel, CellStep, blocks, blocks_mut};
use crate::approximation::arithmetic::{sigmoid, tanh};

pub struct Gru;

/// A step's `recurrent` values stay h · U + d, whose last block the reset gate scales.
impl CellKernel for Gru {
    fn forward(gates: &mut [f32], recurrent: &mut [f32], state: &mut [f32]) {
        forward(gates, recurrent, state);
    }

    fn backward(step: CellStep, by_state: &mut [f32], by_input: &mut [f32], by_hidden: &mut [f32]) {
        let width = by_state.len();
        let ([by_r, by_z, by_n], (by_both, by_candidate)) =
            (blocks_mut(by_input, width), by_hidden.split_at_mut(2 * width));
        backward(step, by_state, by_r, by_z, by_n, by_candidate);
        by_both.copy_from_slice(&by_input[..2 * width]);
    }

    fn tangent(step: CellStep, of_input: &[f32], of_hidden: &[f32], of_state: &mut [f32]) {
        let width = of_state.len();
        let ([r, z, n], [_, _, candidate]) = (blocks(step.gates, width), blocks(step.recurrent, width));
        let (of_input, of_hidden) = (blocks::<3>(of_input, width), blocks::<3>(of_hidden, width));
        for (at, of_h) in of_state.iter_mut().enumerate() {
            let (r, z, n) = (r[at], z[at], n[at]);
            let of_r = (of_input[0][at] + of_hidden[0][at]) * r * (1.0 - r);
            let of_z = (of_input[1][at] + of_hidden[1][at]) * z * (1.0 - z);
            let of_n = (of_input[2][at] + of_r * candidate[at] + r * of_hidden[2][at]) * (1.0 - n * n);
            *of_h = (1.0 - z) * of_n + z * *of_h + of_z * (step.before[at] - n);
        }
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn forward(gates: &mut [f32], recurrent: &[f32], h: &mut [f32]) {
    let width = h.len();
    for (gate, hidden) in gates[..2 * width].iter_mut().zip(recurrent) {
        *gate = sigmoid(*gate + hidden);
    }
    let ([r, z, n], [_, _, candidate]) = (blocks_mut(gates, width), blocks(recurrent, width));
    for at in 0..width {
        n[at] = tanh(n[at] + r[at] * candidate[at]);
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
    by_candidate: &mut [f32],
) {
    let width = by_h.len();
    let ([r, z, n], [_, _, candidate], [h]) =
        (blocks(step.gates, width), blocks(step.recurrent, width), blocks(step.before, width));
    assert!(by_r.len() == width && by_z.len() == width && by_n.len() == width && by_candidate.len() == width);
    for at in 0..width {
        let (r, z, n) = (r[at], z[at], n[at]);
        by_n[at] = by_h[at] * (1.0 - z) * (1.0 - n * n);
        by_z[at] = by_h[at] * (h[at] - n) * z * (1.0 - z);
        by_r[at] = by_n[at] * candidate[at] * r * (1.0 - r);
        by_candidate[at] = by_n[at] * r;
        by_h[at] *= z;
    }
}
