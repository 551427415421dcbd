//! What the LSTM and the GRU share: their weights, the loop over time, and backpropagation through it.
//!
//! The input's products are made for all the steps at once, and so are the weights' gradients. Only the hidden state's
//! product is made step by step.

use std::marker::PhantomData;

use ndarray::Axis;

use super::affine::Linear;
use super::prelude::*;
use crate::approximation::linalg::matrix::{View, ViewMut, Write, multiply, rows, rows_mut, transpose};

/// A gradient that fades over many steps would end in denormals, on which many CPUs are far slower.
const NEGLIGIBLE: f32 = 1e-20;

/// The equations of one step of one sequence. Every slice is some blocks of the layer's width.
pub trait CellKernel: Send + Sync {
    /// `gates` holds the input's product, and `recurrent` the hidden state's. Both are left holding what derivatives need.
    fn forward(gates: &mut [f32], recurrent: &mut [f32], state: &mut [f32]);

    /// From the gradient of the state after the step, gives those of the two products, and leaves that of the state
    /// before it, apart from what passes through its product.
    fn backward(step: CellStep, by_state: &mut [f32], by_input: &mut [f32], by_hidden: &mut [f32]);

    /// From the rates of change of the two products and of the state before the step, leaves that of the state after.
    fn tangent(step: CellStep, of_input: &[f32], of_hidden: &[f32], of_state: &mut [f32]);
}

/// What the forward pass left of one step.
#[derive(Clone, Copy)]
pub struct CellStep<'a> {
    pub gates: &'a [f32],
    pub recurrent: &'a [f32],
    pub before: &'a [f32],
}

/// Cuts a slice into equal blocks. Given their width, the compiler can drop the checks of a loop's indices. `array::from_fn` is not always inlined.
#[inline(always)]
pub fn blocks<const N: usize>(mut values: &[f32], width: usize) -> [&[f32]; N] {
    let mut blocks = [values; N];
    for block in &mut blocks {
        (*block, values) = values.split_at(width);
    }
    blocks
}

#[inline(always)]
pub fn blocks_mut<const N: usize>(mut values: &mut [f32], width: usize) -> [&mut [f32]; N] {
    let mut blocks = [(); N].map(|()| &mut [][..]);
    for block in &mut blocks {
        (*block, values) = values.split_at_mut(width);
    }
    blocks
}

pub struct Unrolled<C> {
    width: usize,
    /// The values of one sequence's state.
    states: usize,
    input: Linear,
    hidden: Linear,
    trace: Trace,
    /// The state of each sequence, or its gradient, at the step that a pass has reached.
    state: Floats,
    scratch: [Floats; 3],
    cell: PhantomData<C>,
}

/// The last forward pass, with a row for each of the batch's.
#[derive(Default)]
struct Trace {
    gates: Floats,
    recurrent: Floats,
    before: Floats,
    first: Vec<bool>,
    sequences: usize,
}

impl<C: CellKernel> Unrolled<C> {
    pub fn new(Recurrent { cell, width, input, hidden }: &Recurrent) -> Self {
        let ([input, hidden], (trace, state, scratch)) = ([input, hidden].map(Linear::new), Default::default());
        Self { width: *width, states: cell.states() * width, input, hidden, trace, state, scratch, cell: PhantomData }
    }

    /// The rows of each step in turn.
    fn steps(&self) -> impl DoubleEndedIterator<Item = Range<usize>> + use<C> {
        let sequences = self.trace.sequences;
        (0..self.trace.first.len() / sequences).map(move |step| step * sequences..(step + 1) * sequences)
    }

    fn step(&self, row: usize) -> CellStep<'_> {
        let (Trace { gates, recurrent, before, .. }, span) = (&self.trace, span(row..row + 1, self.hidden.outputs));
        let before = &before[row * self.states..][..self.states];
        CellStep { gates: &gates[span.clone()], recurrent: &recurrent[span], before }
    }

    /// Zeroes the states of the sequences that start again at these rows.
    fn forget(&self, states: &mut [f32], step: Range<usize>) {
        let states = states.chunks_exact_mut(self.states).zip(&self.trace.first[step]);
        states.filter(|(_, first)| **first).for_each(|(state, _)| state.fill(0.0));
    }

    fn hidden_of<'a>(&self, states: &'a [f32]) -> View<'a> {
        rows(states, self.states).split_at(Axis(1), self.width).0
    }

    fn hidden_of_mut<'a>(&self, states: &'a mut [f32]) -> ViewMut<'a> {
        rows_mut(states, self.states).split_at(Axis(1), self.width).0
    }
}

/// Where some rows of a matrix lie.
fn span(rows: Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}

impl<C: CellKernel> Kernel for Unrolled<C> {
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value) {
        let (batch, gates, states) = (inputs.batch, self.hidden.outputs, self.states);
        let mut state = std::mem::take(&mut self.state);
        state.copied(inputs.rows(0));
        self.trace.sequences = batch.sequences;
        batch.first.clone_into(&mut self.trace.first);
        self.trace.first.resize(batch.rows, false);
        self.input.apply(context, inputs.rows(1), &mut self.trace.gates);
        self.trace.recurrent.sized(batch.rows * gates);
        self.trace.before.clear();
        output.rows.clear();
        for step in self.steps() {
            self.forget(&mut state, step.clone());
            self.trace.before.extend_from_slice(&state);
            let hidden = self.hidden_of(&state);
            let recurrent = &mut self.trace.recurrent[span(step.clone(), gates)];
            self.hidden.product(context, hidden, false, recurrent);
            let products =
                self.trace.gates[span(step, gates)].chunks_exact_mut(gates).zip(recurrent.chunks_exact_mut(gates));
            for ((gates, recurrent), state) in products.zip(state.chunks_exact_mut(states)) {
                C::forward(gates, recurrent, state);
            }
            output.rows.extend_from_slice(&state);
        }
        self.state = state;
    }

    fn backward(&mut self, context: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        let GradientOutputs { mut parameters, input } = gradients;
        let (gates, states) = (self.hidden.outputs, self.states);
        if saved.which == 0 {
            // The call for the rows of input came first, and stopped just short of the starting state.
            let Some(by_start) = input.map(|downstream| downstream.copied(&self.state)) else { return };
            let (first_step, weights) = (0..self.trace.sequences, self.hidden.weights_in(context.parameters));
            let by_hidden = rows(&self.scratch[1][span(first_step.clone(), gates)], gates);
            multiply(context.pool, by_hidden, weights.t(), Write::Add, self.hidden_of_mut(by_start));
            return self.forget(by_start, first_step);
        }
        let (mut scratch, mut state) = (std::mem::take(&mut self.scratch), std::mem::take(&mut self.state));
        let [by_input, by_hidden, transposed] = &mut scratch;
        let (by_input, by_hidden) = (by_input.sized(self.trace.gates.len()), by_hidden.sized(self.trace.gates.len()));
        let (by_state, weights) =
            (state.zeroed(self.trace.sequences * states), self.hidden.weights_in(context.parameters));
        let weights =
            if self.steps().nth(1).is_some() { transpose(weights, transposed) } else { weights.reversed_axes() };
        for step in self.steps().rev() {
            for (row, by_state) in step.clone().zip(by_state.chunks_exact_mut(states)) {
                by_state.iter_mut().for_each(|value| *value = if value.abs() < NEGLIGIBLE { 0.0 } else { *value });
                add_rows(by_state, &upstream[span(row..row + 1, states)]);
                let place = span(row..row + 1, gates);
                C::backward(self.step(row), by_state, &mut by_input[place.clone()], &mut by_hidden[place]);
            }
            if step.start > 0 {
                let by_hidden = rows(&by_hidden[span(step.clone(), gates)], gates);
                multiply(context.pool, by_hidden, weights, Write::Add, self.hidden_of_mut(by_state));
                self.forget(by_state, step);
            }
        }
        if let Some(gradients) = &mut parameters {
            add_rows(&mut gradients[self.hidden.biases.clone()], by_hidden);
            self.hidden.add_weight_gradient(context, self.hidden_of(&self.trace.before), by_hidden, gradients);
        }
        self.input.backward(context, saved, by_input, GradientOutputs { parameters, input });
        (self.scratch, self.state) = (scratch, state);
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let (gates, states) = (self.hidden.outputs, self.states);
        if saved.which == 0 {
            // The starting state does not move with the parameters.
            result.zeroed(saved.output.len());
            return;
        }
        let (mut of_input, mut of_hidden) = (Floats::new(), vec![0.0; self.trace.gates.len()]);
        self.input.tangent(context, saved, tangents, &mut of_input);
        let moving = Context { parameters: tangents.parameters, ..context };
        self.hidden.product(moving, self.hidden_of(&self.trace.before), false, &mut of_hidden);
        let mut of_state = vec![0.0; self.state.len()];
        result.clear();
        for step in self.steps() {
            self.forget(&mut of_state, step.clone());
            self.hidden.add_product(context, self.hidden_of(&of_state), &mut of_hidden[span(step.clone(), gates)]);
            for (row, of_state) in step.zip(of_state.chunks_exact_mut(states)) {
                let place = span(row..row + 1, gates);
                C::tangent(self.step(row), &of_input[place.clone()], &of_hidden[place], of_state);
                result.extend_from_slice(of_state);
            }
        }
    }
}
