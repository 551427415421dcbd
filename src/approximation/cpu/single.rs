//! Predicts from one observation at a time, and allocates nothing after the first.

use std::ops::Range;

use multiversion::multiversion;

use super::kernels::{activate, combine_streams, standardise};
use super::vector::{add_rows, scale_rows};
use crate::approximation::plan::{Affine, Operation, Plan, Window};
use crate::environments::Observation;

/// The outputs of every operation of a pass, one after another. An image is (row, column, channel).
#[derive(Clone, Debug, Default)]
pub(crate) struct Tape {
    values: Vec<f32>,
    used: usize,
    /// The columns of the latest image.
    width: usize,
}

impl Tape {
    /// Noisy layers have no noise.
    pub(in crate::approximation) fn run(&mut self, plan: &Plan, parameters: &[f32], input: &Observation) -> &mut [f32] {
        self.used = 0;
        let mut place = self.read(input, !plan.image_stage.is_empty());
        for operations in [&plan.image_stage, &plan.trunk, &plan.heads] {
            place = self.sequence(operations, parameters, place);
        }
        &mut self.values[place]
    }

    /// Makes room for an output, and gives it with the values at `input`.
    fn push(&mut self, input: Range<usize>, len: usize) -> (&[f32], &mut [f32]) {
        let start = self.used;
        self.used += len;
        self.values.resize(self.values.len().max(self.used), 0.0);
        let (earlier, output) = self.values[..self.used].split_at_mut(start);
        (&earlier[input], output)
    }

    fn read(&mut self, input: &Observation, channels_last: bool) -> Range<usize> {
        let (size, shape) = (input.shape().iter().product(), input.shape());
        self.width = shape[shape.len() - 1];
        let (channels, (_, output)) = (if channels_last { shape[0] } else { 1 }, self.push(0..0, size));
        for channel in 0..channels {
            let (places, start) = (output[channel..].iter_mut().step_by(channels), channel * size / channels);
            match input.as_floats() {
                Some(floats) => places.zip(&floats[start..]).for_each(|(place, &value)| *place = value),
                None => places.zip(&input.raw()[start..]).for_each(|(place, &byte)| *place = f32::from(byte) / 255.0),
            }
        }
        0..size
    }

    fn sequence(&mut self, operations: &[Operation], parameters: &[f32], input: Range<usize>) -> Range<usize> {
        operations.iter().fold(input, |input, operation| self.operation(operation, parameters, input))
    }

    fn operation(&mut self, operation: &Operation, parameters: &[f32], input: Range<usize>) -> Range<usize> {
        let (start, len) = (self.used, input.len());
        match operation {
            Operation::Dense(affine) | Operation::Noisy { mean: affine, .. } => {
                let (input, output) = self.push(input, affine.outputs);
                output.copy_from_slice(&parameters[affine.biases.clone()]);
                add_product(output, input, &parameters[affine.weights.clone()]);
            }
            Operation::Convolution(window, affine) => self.convolve(*window, affine, parameters, input),
            Operation::Flatten { .. } => return input,
            Operation::Norm { gains, biases } => {
                let (input, output) = self.push(input, len);
                output.copy_from_slice(input);
                output.chunks_exact_mut(gains.len()).for_each(|row| standardise(row, &mut [0.0]));
                scale_rows(output, &parameters[gains.clone()]);
                output.chunks_exact_mut(gains.len()).for_each(|row| add_rows(row, &parameters[biases.clone()]));
            }
            Operation::Activation(activation) => {
                let (input, output) = self.push(input, len);
                activate(*activation, input, output);
            }
            Operation::Branches { branches, .. } => {
                self.push(0..0, branches.iter().map(|branch| branch.outputs).sum());
                let mut end = start;
                for branch in branches {
                    let outputs = self.sequence(&branch.operations, parameters, input.clone());
                    self.values.copy_within(outputs, end);
                    end += branch.outputs;
                }
                return start..end;
            }
            Operation::Dueling { atoms, .. } => {
                let (input, output) = self.push(input, len - atoms);
                output.copy_from_slice(&input[*atoms..]);
                combine_streams(&input[..*atoms], output);
            }
            Operation::Constant { values, .. } => {
                self.push(0..0, values.len()).1.copy_from_slice(&parameters[values.clone()])
            }
        }
        start..self.used
    }

    fn convolve(&mut self, window: Window, affine: &Affine, parameters: &[f32], input: Range<usize>) {
        let (Window { kernel, stride, channels }, line) = (window, self.width * window.channels);
        let [rows, columns] = [input.len() / line, self.width].map(|side| (side - kernel) / stride + 1);
        self.width = columns;
        let (input, output) = self.push(input, rows * columns * affine.outputs);
        for (pixel, sums) in output.chunks_exact_mut(affine.outputs).enumerate() {
            let corner = stride * (pixel / columns * line + pixel % columns * channels);
            sums.copy_from_slice(&parameters[affine.biases.clone()]);
            for (row, weights) in parameters[affine.weights.clone()].chunks(affine.weights.len() / kernel).enumerate() {
                add_product(sums, &input[corner + row * line..][..kernel * channels], weights);
            }
        }
    }
}

/// `weights` has a row for each input.
#[multiversion(targets("x86_64+avx2+fma"))]
fn add_product(sums: &mut [f32], input: &[f32], weights: &[f32]) {
    for (row, &value) in weights.chunks_exact(sums.len()).zip(input).filter(|(_, value)| **value != 0.0) {
        sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += value * weight);
    }
}
