//! Long short-term memory (Hochreiter and Schmidhuber 1997), with PyTorch's equations and order of gates:
//!
//! ```text
//! i, f, g, o = σ, σ, tanh, σ of (x · W + b + h · U + d)
//! c ← f c + i g
//! h ← o tanh c
//! ```

use multiversion::multiversion;

use super::recurrent::{CellKernel, CellStep, blocks, blocks_mut};
use crate::approximation::arithmetic::{sigmoid, tanh};

pub struct Lstm;

/// The first block of a step's `recurrent` values becomes tanh c.
impl CellKernel for Lstm {
    fn forward(gates: &mut [f32], recurrent: &mut [f32], state: &mut [f32]) {
        forward(gates, recurrent, state);
    }

    fn backward(step: CellStep, by_state: &mut [f32], by_input: &mut [f32], by_hidden: &mut [f32]) {
        let width = by_state.len() / 2;
        let ([by_h, by_c], [by_i, by_f, by_g, by_o]) = (blocks_mut(by_state, width), blocks_mut(by_input, width));
        backward(step, by_h, by_c, by_i, by_f, by_g, by_o);
        by_hidden.copy_from_slice(by_input);
    }

    fn tangent(step: CellStep, of_input: &[f32], of_hidden: &[f32], of_state: &mut [f32]) {
        let width = of_state.len() / 2;
        let ([i, f, g, o], [squashed], [_, c]) =
            (blocks(step.gates, width), blocks(step.recurrent, width), blocks(step.before, width));
        let [of_h, of_c] = blocks_mut(of_state, width);
        for at in 0..width {
            let [of_i, of_f, of_g, of_o] =
                [0, 1, 2, 3].map(|gate| of_input[gate * width + at] + of_hidden[gate * width + at]);
            let (i, f, g, o, squashed) = (i[at], f[at], g[at], o[at], squashed[at]);
            of_c[at] =
                f * of_c[at] + of_f * f * (1.0 - f) * c[at] + of_i * i * (1.0 - i) * g + of_g * (1.0 - g * g) * i;
            of_h[at] = of_o * o * (1.0 - o) * squashed + o * (1.0 - squashed * squashed) * of_c[at];
        }
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn forward(gates: &mut [f32], recurrent: &mut [f32], state: &mut [f32]) {
    let width = state.len() / 2;
    for (index, (gate, hidden)) in gates.chunks_exact_mut(width).zip(recurrent.chunks_exact(width)).enumerate() {
        for (gate, hidden) in gate.iter_mut().zip(hidden) {
            *gate = if index == 2 { tanh(*gate + hidden) } else { sigmoid(*gate + hidden) };
        }
    }
    let ([i, f, g, o], [squashed], [h, c]) =
        (blocks(gates, width), blocks_mut(recurrent, width), blocks_mut(state, width));
    // An index's check would leave the last register's worth of values to a scalar loop.
    let gates = i.iter().zip(f).zip(g).zip(o);
    for (((c, h), squashed), (((i, f), g), o)) in c.iter_mut().zip(h).zip(squashed).zip(gates) {
        *c = f * *c + i * g;
        *squashed = tanh(*c);
        *h = o * *squashed;
    }
}

/// Each block is an argument of its own, which tells the compiler that none overlaps another.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn backward(
    step: CellStep,
    by_h: &mut [f32],
    by_c: &mut [f32],
    by_i: &mut [f32],
    by_f: &mut [f32],
    by_g: &mut [f32],
    by_o: &mut [f32],
) {
    let width = by_h.len();
    let ([i, f, g, o], [squashed], [_, c]) =
        (blocks(step.gates, width), blocks(step.recurrent, width), blocks(step.before, width));
    assert!(
        by_c.len() == width && by_i.len() == width && by_f.len() == width && by_g.len() == width && by_o.len() == width
    );
    for at in 0..width {
        let (i, f, g, o, squashed) = (i[at], f[at], g[at], o[at], squashed[at]);
        let by_cell = by_c[at] + by_h[at] * o * (1.0 - squashed * squashed);
        by_i[at] = by_cell * g * i * (1.0 - i);
        by_f[at] = by_cell * c[at] * f * (1.0 - f);
        by_g[at] = by_cell * i * (1.0 - g * g);
        by_o[at] = by_h[at] * squashed * o * (1.0 - o);
        (by_h[at], by_c[at]) = (0.0, by_cell * f);
    }
}
