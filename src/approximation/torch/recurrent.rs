//! Recurrent layers, step by step. libtorch's own cannot start again within a sequence, and on a GPU they have no second derivative.

use tch::Tensor;

use super::pass::TorchPass;
use crate::Result;
use crate::approximation::plan::{Cell, Recurrent};

/// The state after each row.
pub fn unroll(pass: &TorchPass, layer: &Recurrent, start: &Tensor, input: &Tensor) -> Result<Tensor> {
    let (sequences, width) = (pass.batch.sequences, layer.width as i64);
    let (mut state, mut history) =
        (start.f_split(width, 1)?, Vec::from_iter((0..layer.cell.states()).map(|_| Vec::new())));
    for (step, input) in pass.dense(&layer.input, input)?.f_split(sequences as i64, 0)?.iter().enumerate() {
        let first = pass.batch.first.chunks(sequences).nth(step).unwrap_or_default();
        if first.contains(&true) {
            let kept = pass.upload(&Vec::from_iter(first.iter().map(|&first| f32::from(!first))), &[sequences, 1])?;
            state = state.iter().map(|block| block.f_mul(&kept)).collect::<Result<_, _>>()?;
        }
        let hidden = pass.dense(&layer.hidden, &state[0])?;
        state = next_state(layer.cell, &input.f_split(width, 1)?, &hidden.f_split(width, 1)?, &state)?;
        history.iter_mut().zip(&state).for_each(|(steps, block)| steps.push(block.shallow_clone()));
    }
    Ok(Tensor::f_cat(&history.iter().map(|steps| Tensor::f_cat(steps, 0)).collect::<Result<Vec<_>, _>>()?, 1)?)
}

/// Each argument and the result is a list of blocks of the layer's width.
fn next_state(cell: Cell, input: &[Tensor], hidden: &[Tensor], state: &[Tensor]) -> Result<Vec<Tensor>> {
    let sum = |gate: usize| input[gate].f_add(&hidden[gate]);
    let gate = |gate: usize| sum(gate)?.f_sigmoid();
    if cell == Cell::Gru {
        let n = input[2].f_addcmul(&gate(0)?, &hidden[2])?.f_tanh()?;
        return Ok(vec![n.f_addcmul(&gate(1)?, &state[0].f_sub(&n)?)?]);
    }
    let c = gate(1)?.f_mul(&state[1])?.f_addcmul(&gate(0)?, &sum(2)?.f_tanh()?)?;
    Ok(vec![gate(3)?.f_mul(&c.f_tanh()?)?, c])
}
