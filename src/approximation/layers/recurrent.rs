//! What the LSTM and the GRU share: their weights, the loop over time, and backpropagation through it.
//!
//! The input's products are made for all the steps at once, and so are the weights' gradients. Only the hidden state's
//! product is made step by step.

use std::marker::PhantomData;

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::affine::Affine;
use super::prelude::*;
use crate::approximation::cpu::matrix::{Write, multiply, rows, rows_mut, transpose};

/// A gradient that fades over many steps would end in denormals, on which many CPUs are far slower.
const NEGLIGIBLE: f32 = 1e-20;

/// The equations of one step of one sequence. Every slice is some blocks of the layer's width.
pub trait Cell: Clone + Send + Sync + 'static {
    const NAME: &str;
    /// The blocks in each of the two products.
    const GATES: usize;
    /// The blocks in the state. The first is the hidden state, which is also the output.
    const STATES: usize;

    /// `gates` holds the input's product, and `notes` the hidden state's. Both are left holding what derivatives need.
    fn forward(gates: &mut [f32], notes: &mut [f32], state: &mut [f32]);

    /// From the gradient of the state after the step, gives those of the two products, and leaves that of the state
    /// before it, apart from what passes through its product.
    fn backward(step: CellStep, by_state: &mut [f32], by_input: &mut [f32], by_hidden: &mut [f32]);

    /// From the rates of change of the two products and of the state before the step, leaves that of the state after.
    fn tangent(step: CellStep, of_input: &[f32], of_hidden: &[f32], of_state: &mut [f32]);

    /// Each argument and the result is a list of blocks.
    #[cfg(feature = "torch")]
    fn torch(input: &[tch::Tensor], hidden: &[tch::Tensor], state: &[tch::Tensor]) -> Result<Vec<tch::Tensor>>;

    fn onnx<'a>(input: &[Tensor<'a>], hidden: &[Tensor<'a>], state: &[Tensor<'a>]) -> Vec<Tensor<'a>>;
}

/// What the forward pass left of one step.
#[derive(Clone, Copy)]
pub struct CellStep<'a> {
    pub gates: &'a [f32],
    pub notes: &'a [f32],
    pub before: &'a [f32],
}

/// Cuts a slice into equal blocks. Given their width, the compiler can drop the checks of a loop's indices.
#[inline(always)]
pub fn blocks<const N: usize>(values: &[f32], width: usize) -> [&[f32]; N] {
    std::array::from_fn(|index| &values[index * width..][..width])
}

#[inline(always)]
pub fn blocks_mut<const N: usize>(mut values: &mut [f32], width: usize) -> [&mut [f32]; N] {
    std::array::from_fn(|_| {
        let (block, rest) = std::mem::take(&mut values).split_at_mut(width);
        values = rest;
        block
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recurrent<C> {
    width: usize,
    #[serde(skip)]
    init: Option<Init>,
    #[serde(skip)]
    cell: PhantomData<C>,
}

impl<C> Recurrent<C> {
    pub fn new(width: usize) -> Self {
        Self { width, init: None, cell: PhantomData }
    }
}

impl<C: Cell> Blueprint for Recurrent<C> {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        let ((source, inputs), width) = (graph.vector(input)?, self.width);
        ensure_width(width)?;
        // As in PyTorch, the bound of uniform weights follows from the layer's width, and not from its inputs.
        let fills = |_| self.init.unwrap_or(Init::Uniform).fills(width, C::GATES * width);
        let input = Affine::place(graph, &format!("{name}.input"), &[inputs, C::GATES * width], fills)?;
        let hidden = Affine::place(graph, &format!("{name}.hidden"), &[width, C::GATES * width], fills)?;
        let (memory, (trace, state, scratch)) = (graph.place_memory(C::STATES * width), Default::default());
        let node = Unrolled::<C> { width, input, hidden, memory, trace, state, scratch, cell: PhantomData };
        graph.add(node, &[source], Shape::Vector(width)).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        Ok(Self { width: call.required("width")?, init: call.optional("init")?, cell: PhantomData })
    }

    fn write(&self) -> Call {
        Call::new(C::NAME).with(&self.width).with_key("init", self.init.as_ref())
    }

    fn init(&mut self) -> Option<&mut Option<Init>> {
        Some(&mut self.init)
    }

    /// A larger gain is meant for ReLUs, and here it would compound from step to step.
    fn default_init(&mut self, default: Init) {
        self.init.get_or_insert(if let Init::Orthogonal(_) = default { Init::Orthogonal(1.0) } else { default });
    }
}

#[derive(Clone)]
struct Unrolled<C> {
    width: usize,
    input: Affine,
    hidden: Affine,
    memory: Range<usize>,
    trace: Trace,
    /// Of each sequence, after the latest step.
    state: Floats,
    scratch: [Floats; 4],
    cell: PhantomData<C>,
}

/// The last forward pass, with a row for each of the batch's.
#[derive(Clone, Default)]
struct Trace {
    gates: Floats,
    notes: Floats,
    before: Floats,
    first: Vec<bool>,
    sequences: usize,
}

impl<C: Cell> Unrolled<C> {
    /// The rows of each step in turn.
    fn steps(&self) -> impl DoubleEndedIterator<Item = Range<usize>> + use<C> {
        let sequences = self.trace.sequences;
        (0..self.trace.first.len() / sequences).map(move |step| step * sequences..(step + 1) * sequences)
    }

    fn step(&self, row: usize) -> CellStep<'_> {
        let (Trace { gates, notes, before, .. }, span) = (&self.trace, span(row..row + 1, self.hidden.outputs));
        CellStep {
            gates: &gates[span.clone()],
            notes: &notes[span],
            before: &before[row * self.memory.len()..][..self.memory.len()],
        }
    }

    /// Zeroes the states of the sequences that start again at these rows.
    fn forget(&self, states: &mut [f32], step: Range<usize>) {
        let states = states.chunks_exact_mut(self.memory.len()).zip(&self.trace.first[step]);
        states.filter(|(_, first)| **first).for_each(|(state, _)| state.fill(0.0));
    }

    fn hidden_of<'a>(&self, states: &'a [f32]) -> ArrayView2<'a, f32> {
        rows(states, self.memory.len()).split_at(Axis(1), self.width).0
    }

    fn hidden_of_mut<'a>(&self, states: &'a mut [f32]) -> ArrayViewMut2<'a, f32> {
        rows_mut(states, self.memory.len()).split_at(Axis(1), self.width).0
    }
}

/// Where some rows of a matrix lie.
fn span(rows: Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}

impl<C: Cell> Operation for Unrolled<C> {
    fn forward(&mut self, context: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        let (batch, width, gates, states) = (forward_inputs.batch, self.width, self.hidden.outputs, self.memory.len());
        let mut state = std::mem::take(&mut self.state);
        take_columns(&mut state, batch.memory, batch.memory.len() / batch.sequences, self.memory.clone());
        self.trace.sequences = batch.sequences;
        batch.first.clone_into(&mut self.trace.first);
        self.trace.first.resize(batch.rows, false);
        self.input.apply(context, forward_inputs.rows(0), &mut self.trace.gates);
        self.trace.notes.sized(batch.rows * gates);
        self.trace.before.clear();
        output.rows.clear();
        for step in self.steps() {
            self.forget(&mut state, step.clone());
            self.trace.before.extend_from_slice(&state);
            let hidden = self.hidden_of(&state);
            let notes = &mut self.trace.notes[span(step.clone(), gates)];
            self.hidden.product(context, hidden, false, notes);
            let products =
                self.trace.gates[span(step, gates)].chunks_exact_mut(gates).zip(notes.chunks_exact_mut(gates));
            for ((gates, notes), state) in products.zip(state.chunks_exact_mut(states)) {
                C::forward(gates, notes, state);
                output.rows.extend_from_slice(&state[..width]);
            }
        }
        self.state = state;
    }

    fn backward(
        &mut self,
        context: Context,
        saved: SavedActivations,
        upstream: &[f32],
        mut gradient_outputs: GradientOutputs,
    ) {
        let (width, gates, states) = (self.width, self.hidden.outputs, self.memory.len());
        let mut scratch = std::mem::take(&mut self.scratch);
        let [by_state, by_input, by_hidden, transposed] = &mut scratch;
        let (by_input, by_hidden) = (by_input.sized(self.trace.gates.len()), by_hidden.sized(self.trace.gates.len()));
        let (by_state, weights) = (by_state.zeroed(self.state.len()), self.hidden.weights_in(context.parameters));
        let weights =
            if self.steps().nth(1).is_some() { transpose(weights, transposed) } else { weights.reversed_axes() };
        for step in self.steps().rev() {
            for (row, by_state) in step.clone().zip(by_state.chunks_exact_mut(states)) {
                by_state.iter_mut().for_each(|value| *value = if value.abs() < NEGLIGIBLE { 0.0 } else { *value });
                add_rows(&mut by_state[..width], &upstream[span(row..row + 1, width)]);
                let place = span(row..row + 1, gates);
                C::backward(self.step(row), by_state, &mut by_input[place.clone()], &mut by_hidden[place]);
            }
            if step.start > 0 {
                let by_hidden = rows(&by_hidden[span(step.clone(), gates)], gates);
                multiply(context.pool, by_hidden, weights, Write::Add, self.hidden_of_mut(by_state));
                self.forget(by_state, step);
            }
        }
        if let Some(gradients) = &mut gradient_outputs.parameters {
            add_rows(&mut gradients[self.hidden.biases.clone()], by_hidden);
            self.hidden.add_weight_gradient(context, self.hidden_of(&self.trace.before), by_hidden, gradients);
        }
        self.input.backward(context, saved, by_input, gradient_outputs);
        self.scratch = scratch;
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let (gates, states) = (self.hidden.outputs, self.memory.len());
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
                result.extend_from_slice(&of_state[..self.width]);
            }
        }
    }

    /// libtorch's own cells cannot start again within a sequence, and on a GPU they have no second derivative.
    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        let (start, width) = (pass.start_state(&self.memory)?, self.width as i64);
        let (sequences, mut state, mut outputs) = (start.size()[0] as usize, start.f_split(width, 1)?, Vec::new());
        for (step, input) in self.input.torch(pass, inputs)?.f_split(sequences as i64, 0)?.iter().enumerate() {
            let first = pass.inputs.first().get(span(step..step + 1, sequences)).unwrap_or_default();
            if first.contains(&true) {
                let kept =
                    pass.upload(&Vec::from_iter(first.iter().map(|&first| f32::from(!first))), &[sequences, 1])?;
                state = state.iter().map(|block| block.f_mul(&kept)).collect::<Result<_, _>>()?;
            }
            let hidden = self.hidden.torch(pass, &[&state[0]])?;
            state = C::torch(&input.f_split(width, 1)?, &hidden.f_split(width, 1)?, &state)?;
            outputs.push(state[0].shallow_clone());
        }
        pass.keep_state(&self.memory, tch::Tensor::f_cat(&state, 1)?);
        Ok(tch::Tensor::f_cat(&outputs, 0)?)
    }

    fn onnx<'a>(&self, export: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        let cut = |tensor: &Tensor<'a>, columns: Range<usize>| {
            Vec::from_iter(columns.step_by(self.width).map(|start| tensor.columns(start..start + self.width)))
        };
        let state = cut(&export.memory()?, self.memory.clone());
        let [input, hidden] = [self.input.onnx(export, inputs)?, self.hidden.onnx(export, &state)?];
        let state = C::onnx(&cut(&input, 0..self.input.outputs), &cut(&hidden, 0..self.hidden.outputs), &state);
        export.next_memory.extend_from_slice(&state);
        Ok(state[0].clone())
    }

    fn final_state(&self) -> Option<(Range<usize>, &[f32])> {
        Some((self.memory.clone(), &self.state))
    }
}
