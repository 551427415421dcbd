//! Operations on arrays, each of which adds instructions to a program. Their buffers get places in memory only at the end.

use autodidact_runtime::program::{Fault, Function, InputKind, Operation, WIDEST_PRODUCT};

use super::Array;

#[derive(Default)]
pub struct Builder {
    pub(super) buffers: Vec<Buffer>,
    pub(super) steps: Vec<Step>,
    pub(super) inputs: Vec<(String, InputKind, usize)>,
}

pub(super) enum Buffer {
    Constant(Vec<f32>),
    /// So many floats that last from one run of the program to the next.
    State(usize),
    Temporary(usize),
}

/// An instruction whose arrays all have the shape of its loops, the last so many of which are `inner`.
pub(super) struct Step {
    pub operation: Operation,
    pub inner: usize,
    pub output: Array,
    pub operands: Vec<Array>,
}

impl Builder {
    fn add(&mut self, buffer: Buffer, shape: &[usize]) -> Array {
        self.buffers.push(buffer);
        Array::dense(self.buffers.len() - 1, 0, shape)
    }

    fn temporary(&mut self, shape: &[usize]) -> Array {
        self.add(Buffer::Temporary(shape.iter().product()), shape)
    }

    pub fn constant(&mut self, shape: &[usize], values: Vec<f32>) -> Array {
        self.add(Buffer::Constant(values), shape)
    }

    pub fn number(&mut self, value: f32) -> Array {
        self.constant(&[1], vec![value])
    }

    pub fn state(&mut self, shape: &[usize]) -> Array {
        self.add(Buffer::State(shape.iter().product()), shape)
    }

    /// One row of values that the caller gives.
    pub fn input(&mut self, name: &str, kind: InputKind, size: usize) -> Array {
        self.inputs.push((name.to_owned(), kind, self.buffers.len()));
        self.temporary(&[1, size])
    }

    /// The values of an array, if it is constant.
    pub(super) fn values(&self, array: &Array) -> Option<Vec<f32>> {
        let Buffer::Constant(values) = &self.buffers[array.buffer] else { return None };
        Some(array.places().into_iter().map(|place| values[place]).collect())
    }

    pub fn copy(&mut self, from: &Array, to: &Array) {
        let (operation, operands) = (Operation::Map(Function::Copy), vec![from.broadcast(&to.shape)]);
        self.steps.push(Step { operation, inner: 0, output: to.clone(), operands });
    }

    /// Applies a function to operands that are broadcast to one shape.
    pub fn map(&mut self, function: Function, operands: &[&Array]) -> Array {
        let rank = operands.iter().map(|operand| operand.shape.len()).max().unwrap_or(0);
        let size =
            |back| operands.iter().filter_map(|own| own.shape.iter().rev().nth(back).copied()).max().unwrap_or(1);
        let output = self.temporary(&Vec::from_iter((0..rank).rev().map(size)));
        let operands = operands.iter().map(|operand| operand.broadcast(&output.shape)).collect();
        self.steps.push(Step { operation: Operation::Map(function), inner: 0, output: output.clone(), operands });
        output
    }

    /// Applies a function to an array and a number.
    pub fn with(&mut self, function: Function, array: &Array, number: f32) -> Array {
        let number = self.number(number);
        self.map(function, &[array, &number])
    }

    /// Stops the program with a fault unless every value is other than 0.
    pub fn require(&mut self, truths: &Array, fault: Fault) {
        let (output, operands) = (truths.clone(), vec![truths.clone()]);
        self.steps.push(Step { operation: Operation::Require(fault), inner: 0, output, operands });
    }

    pub fn require_finite(&mut self, array: &Array, fault: Fault) {
        let sizes = self.map(Function::Abs, &[array]);
        let truths = self.with(Function::Less, &sizes, f32::INFINITY);
        self.require(&truths, fault);
    }

    /// It copies the values only if they are not in order already.
    pub fn reshape(&mut self, array: &Array, shape: &[usize]) -> Array {
        let dense = match array.is_dense() {
            true => array.clone(),
            false => match self.values(array) {
                Some(values) => self.constant(shape, values),
                None => self.map(Function::Copy, &[array]),
            },
        };
        Array::dense(dense.buffer, dense.offset, shape)
    }

    pub fn concatenate(&mut self, axis: usize, parts: &[Array]) -> Array {
        if let [only] = parts {
            return only.clone();
        }
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let (whole, mut start) = (self.temporary(&shape), 0);
        for part in parts {
            self.copy(part, &whole.slice(axis, start..start + part.shape[axis]));
            start += part.shape[axis];
        }
        whole
    }

    /// Surrounds an array with `value`. `pads` has the count before each axis, and then that after each.
    pub(super) fn pad(&mut self, array: &Array, pads: &[usize], value: f32) -> Array {
        if pads.iter().all(|&count| count == 0) {
            return array.clone();
        }
        let (before, after) = pads.split_at(array.shape.len());
        let shape = Vec::from_iter((0..before.len()).map(|axis| before[axis] + array.shape[axis] + after[axis]));
        let (padded, value) = (self.temporary(&shape), self.number(value));
        let within = |view: Array, axis: usize| view.slice(axis, before[axis]..before[axis] + array.shape[axis]);
        self.copy(&value, &padded);
        self.copy(array, &(0..shape.len()).fold(padded.clone(), within));
        padded
    }

    /// Reduces the last so many axes, which the result lacks.
    pub(super) fn reduce_last(&mut self, operation: Operation, array: &Array, inner: usize) -> Array {
        let (kept, reduced) = array.shape.split_at(array.shape.len() - inner);
        let (result, repeats) = (self.temporary(kept), Vec::from_iter(reduced.iter().map(|&size| (size, 0))));
        let output = result.replace_axes(kept.len()..kept.len(), &repeats);
        self.steps.push(Step { operation, inner, output, operands: vec![array.clone()] });
        result
    }

    /// Reduces one axis to a size of 1.
    pub fn reduce(&mut self, operation: Operation, array: &Array, axis: usize) -> Array {
        let order = Vec::from_iter((0..array.shape.len()).filter(|&other| other != axis).chain([axis]));
        self.reduce_last(operation, &array.transpose(&order), 1).replace_axes(axis..axis, &[(1, 0)])
    }

    pub(super) fn mean(&mut self, array: &Array, axis: usize) -> Array {
        let sums = self.reduce(Operation::Reduce(Function::Add), array, axis);
        self.with(Function::Div, &sums, array.shape[axis] as f32)
    }

    /// Takes some indices of an axis, which is replaced by the axes of `indices`.
    pub(super) fn gather(&mut self, table: &Array, axis: usize, indices: &Array) -> Array {
        if let (Some(known), [count]) = (self.values(indices), &indices.shape[..]) {
            let step = known.get(1).map_or(0.0, |second| second - known[0]);
            if step >= 0.0 && known.windows(2).all(|pair| pair[1] - pair[0] == step) {
                return table.every(axis, known[0] as usize, step as usize, *count);
            }
        }
        let repeats = |sizes: &[usize]| Vec::from_iter(sizes.iter().map(|&size| (size, 0)));
        let rows = table.replace_axes(axis..axis + 1, &repeats(&indices.shape));
        let (rank, output) = (indices.shape.len(), self.temporary(&rows.shape));
        let indices = indices.replace_axes(rank..rank, &repeats(&table.shape[axis + 1..])).broadcast(&rows.shape);
        let operation = Operation::Gather { count: table.shape[axis], step: table.strides[axis] };
        self.steps.push(Step { operation, inner: 0, output: output.clone(), operands: vec![rows, indices] });
        output
    }

    /// Multiplies the last axes of `values` by constant `weights`, which have those axes and then one of outputs, and adds the biases.
    pub(super) fn product(&mut self, values: &Array, weights: &Array, biases: &Array) -> Array {
        let (weights, inner, outputs) = (self.reshape(weights, &weights.shape), weights.last_axis(), biases.size());
        let outer = values.shape.len() - inner;
        let result = self.temporary(&[&values.shape[..outer], &[outputs]].concat());
        let whole = outputs / WIDEST_PRODUCT;
        for (first, blocks, width) in
            [(0, whole, WIDEST_PRODUCT), (whole * WIDEST_PRODUCT, 1, outputs % WIDEST_PRODUCT)]
        {
            if blocks * width == 0 {
                continue;
            }
            // The blocks of outputs are the last of the outer loops.
            let values = values.replace_axes(outer..outer, &[(blocks, 0)]);
            let view = |array: &Array, of_outer: &[usize], of_inner: &[usize]| Array {
                offset: array.offset + first,
                shape: values.shape.clone(),
                strides: [of_outer, &[width], of_inner].concat(),
                ..*array
            };
            let (no_outer, no_inner) = (vec![0; outer], vec![0; inner]);
            let output = view(&result, &result.strides[..outer], &no_inner);
            let (weights, biases) =
                (view(&weights, &no_outer, &weights.strides[..inner]), view(biases, &no_outer, &no_inner));
            let operands = vec![values, weights, biases];
            self.steps.push(Step { operation: Operation::Product { width }, inner, output, operands });
        }
        result
    }
}
