use std::ops::Range;

use crate::approximation::cpu::chain::{Chain, Context, Kernel, Motion, Seen, Wanted};
use crate::approximation::cpu::vector::{add_rows, put_columns, sized, take_columns, zeroed};
use crate::approximation::plan::Branch;

/// Several chains on one input, each filling its own columns of the output.
pub(super) struct Branches {
    inputs: usize,
    outputs: usize,
    chains: Vec<(Chain, Range<usize>)>,
    upstream_part: Vec<f32>,
    downstream_part: Vec<f32>,
}

impl Branches {
    pub fn new(inputs: usize, branches: &[Branch]) -> Self {
        let mut outputs = 0;
        let place = |branch: &Branch| {
            outputs += branch.outputs;
            (Chain::new(&branch.operations), outputs - branch.outputs..outputs)
        };
        let chains = branches.iter().map(place).collect();
        Self { inputs, outputs, chains, upstream_part: Vec::new(), downstream_part: Vec::new() }
    }
}

impl Kernel for Branches {
    fn forward(&mut self, context: Context, input: &[f32], output: &mut Vec<f32>) {
        let output = sized(output, input.len() / self.inputs * self.outputs);
        for (chain, columns) in &mut self.chains {
            put_columns(output, self.outputs, columns.clone(), chain.forward(context, input));
        }
    }

    fn backward(&mut self, context: Context, seen: Seen, upstream: &[f32], wanted: Wanted) {
        let Wanted { mut parameters, mut input } = wanted;
        let mut is_written = false;
        for (chain, columns) in &mut self.chains {
            take_columns(&mut self.upstream_part, upstream, self.outputs, columns.clone());
            let part = input.as_deref_mut().filter(|_| chain.reads_input());
            let part = part.map(|downstream| if is_written { &mut self.downstream_part } else { downstream });
            let wanted = Wanted { parameters: parameters.as_deref_mut(), input: part };
            chain.backward(context, seen.input, &self.upstream_part, wanted);
            if let Some(downstream) = input.as_deref_mut().filter(|_| is_written && chain.reads_input()) {
                add_rows(downstream, &self.downstream_part);
            }
            is_written |= chain.reads_input();
        }
        if let Some(downstream) = input.filter(|_| !is_written) {
            zeroed(downstream, seen.input.len());
        }
    }

    fn tangent(&mut self, context: Context, seen: Seen, motion: Motion, result: &mut Vec<f32>) {
        let result = sized(result, seen.output.len());
        for (chain, columns) in &mut self.chains {
            put_columns(result, self.outputs, columns.clone(), &chain.tangent(context, seen.input, motion));
        }
    }

    fn has_parameters(&self) -> bool {
        self.chains.iter().any(|(chain, _)| chain.has_parameters())
    }
}
