//! Finishes a program: it drops what no output needs, gives each buffer a place, and joins loops that walk memory in order.

use std::ops::Range;

use autodidact_runtime::program::{Input, Instruction, MOST_MEMORY, Operation, Program, View};

use super::builder::{Buffer, Step};
use super::{Array, Builder};
use crate::Result;
use crate::error::ensure;

impl Step {
    fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.operands.iter().chain([&self.output])
    }

    /// Each loop's size, and the axis whose strides it has. Axes that every array walks as one are one loop.
    fn loops(&self, axes: Range<usize>) -> Vec<(usize, Option<usize>)> {
        let mut loops: Vec<(usize, Option<usize>)> = Vec::new();
        for axis in axes.filter(|&axis| self.output.shape[axis] > 1) {
            let size = self.output.shape[axis];
            match loops.last_mut() {
                Some((outer, Some(last)))
                    if self.arrays().all(|own| own.strides[*last] == size * own.strides[axis]) =>
                {
                    (*outer, *last) = (*outer * size, axis);
                }
                _ => loops.push((size, Some(axis))),
            }
        }
        if loops.is_empty() { vec![(1, None)] } else { loops }
    }
}

impl Builder {
    /// `choices` come with the number that each is counted from.
    pub fn finish(mut self, choices: Option<(&Array, &[i64])>, axes: Option<&Array>) -> Result<Program> {
        let results = Vec::from_iter(choices.map(|(array, _)| array).into_iter().chain(axes).map(|array| array.buffer));
        let last_uses = self.drop_unused(&results);
        let (mut constants, mut state_size, mut offsets) = (Vec::new(), 0, vec![None; self.buffers.len()]);
        for (index, buffer) in self.buffers.iter().enumerate().filter(|&(index, _)| last_uses[index].is_some()) {
            match buffer {
                Buffer::Constant(values) => {
                    offsets[index] = Some(constants.len());
                    constants.extend(values);
                }
                Buffer::State(size) => (offsets[index], state_size) = (Some(state_size), state_size + size),
                Buffer::Temporary(_) => {}
            }
        }
        // The ranges of memory that are in use, in order, each with the last step that needs it.
        let (mut taken, mut memory_size) = (Vec::<(Range<usize>, usize)>::new(), state_size);
        let written = self.steps.iter().enumerate().map(|(time, step)| (time, step.output.buffer));
        for (time, buffer) in self.inputs.iter().map(|&(.., buffer)| (0, buffer)).chain(written) {
            let (&Buffer::Temporary(size), None) = (&self.buffers[buffer], offsets[buffer]) else { continue };
            taken.retain(|(_, last_use)| *last_use >= time);
            let (mut start, mut index) = (state_size, 0);
            while let Some((range, _)) = taken.get(index).filter(|(range, _)| range.start < start + size) {
                (start, index) = (range.end, index + 1);
            }
            taken.insert(index, (start..start + size, last_uses[buffer].unwrap_or(0)));
            (offsets[buffer], memory_size) = (Some(start), memory_size.max(start + size));
        }
        ensure!(memory_size <= MOST_MEMORY, "the policy needs over 4 GiB to act, which is the limit of a compiled one");
        let offset = |buffer: usize| offsets[buffer].unwrap_or(0);
        let places = |array: &Array| Vec::from_iter(array.places().into_iter().map(|own| offset(array.buffer) + own));
        let input = |&(ref name, kind, buffer): &(String, _, usize)| {
            let size = if let Buffer::Temporary(size) = self.buffers[buffer] { size } else { 0 };
            Input { name: name.clone(), kind, size, offset: offset(buffer) }
        };
        let program = Program {
            inputs: self.inputs.iter().map(input).collect(),
            constants,
            memory_size,
            state_size,
            instructions: self.steps.iter().map(|step| self.instruction(step, offset)).collect(),
            choices: choices
                .iter()
                .flat_map(|&(array, starts)| places(array).into_iter().zip(starts.to_vec()))
                .collect(),
            axes: axes.map(places).unwrap_or_default(),
        };
        ensure!(
            program.is_sound(),
            "the policy has an array that is empty or has too many axes, so it cannot be compiled"
        );
        Ok(program)
    }

    /// Gives the last step that uses each buffer, if any does.
    fn drop_unused(&mut self, results: &[usize]) -> Vec<Option<usize>> {
        let mut is_needed = Vec::from_iter(self.buffers.iter().map(|buffer| matches!(buffer, Buffer::State(_))));
        results.iter().for_each(|&buffer| is_needed[buffer] = true);
        self.steps.reverse();
        self.steps.retain(|step| {
            let is_kept = is_needed[step.output.buffer] || matches!(step.operation, Operation::Require(_));
            step.operands.iter().for_each(|operand| is_needed[operand.buffer] |= is_kept);
            is_kept
        });
        self.steps.reverse();
        let mut last_uses = vec![None; self.buffers.len()];
        for (time, step) in self.steps.iter().enumerate() {
            step.arrays().for_each(|array| last_uses[array.buffer] = Some(time));
        }
        results.iter().for_each(|&buffer| last_uses[buffer] = Some(usize::MAX));
        last_uses
    }

    fn instruction(&self, step: &Step, offset: impl Fn(usize) -> usize) -> Instruction {
        let (rank, split) = (step.output.shape.len(), step.output.shape.len() - step.inner);
        let (outer, inner) = (step.loops(0..split), if step.inner > 0 { step.loops(split..rank) } else { Vec::new() });
        let view = |array: &Array| View {
            is_constant: matches!(self.buffers[array.buffer], Buffer::Constant(_)),
            offset: offset(array.buffer) + array.offset,
            strides: outer.iter().chain(&inner).map(|(_, axis)| axis.map_or(0, |axis| array.strides[axis])).collect(),
        };
        let sizes = |loops: &[(usize, _)]| loops.iter().map(|&(size, _)| size).collect();
        let (output, operands) = (view(&step.output), step.operands.iter().map(view).collect());
        Instruction { operation: step.operation, outer: sizes(&outer), inner: sizes(&inner), output, operands }
    }
}
