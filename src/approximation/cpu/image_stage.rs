//! The convolutions of a network. Each thread takes a share of the batch through all of them.

use super::chain::{Chain, Context, Motion, Wanted};
use super::fields::Fields;
use super::pool::Pool;
use super::vector::{add_rows, zeroed};
use crate::approximation::plan::{Operation, Window};
use crate::environments::Observations;

/// Fewer images than this repeat each other too little, and are too quickly done, to be worth a thread.
const SMALLEST_SHARE: usize = 4;

pub(super) struct ImageStage {
    operations: Vec<Operation>,
    shares: Vec<Share>,
    /// How many of the shares the last batch used.
    used: usize,
}

struct Share {
    fields: Fields,
    chain: Chain,
    /// Threads cannot add to one buffer, so each has its own, as long as the stage's part of the parameters.
    gradients: Vec<f32>,
}

impl ImageStage {
    pub fn new(operations: &[Operation]) -> Self {
        Self { operations: operations.to_vec(), shares: Vec::new(), used: 0 }
    }

    pub fn forward(&mut self, context: Context, images: &Observations, flat: &mut Vec<f32>) {
        let share_len = images.len().div_ceil(context.pool.threads()).max(SMALLEST_SHARE);
        self.used = images.len().div_ceil(share_len);
        while self.shares.len() < self.used {
            let fields = Fields::new(windows(&self.operations));
            self.shares.push(Share { fields, chain: Chain::new(&self.operations), gradients: Vec::new() });
        }
        let parts = images.raw().chunks(share_len * images.row_bytes());
        context.pool.run(self.shares.iter_mut().zip(parts), |(Share { fields, chain, .. }, part)| {
            fields.find(part, images.element(), images.shape());
            chain.forward(alone(context, fields), &fields.cells);
        });
        flat.clear();
        self.shares[..self.used].iter().for_each(|share| flat.extend_from_slice(share.chain.output(&[])));
    }

    pub fn backward(&mut self, context: Context, upstream: &[f32], gradients: &mut [f32]) {
        let gradients = &mut gradients[..parameter_count(&self.operations)];
        let (count, part_len) = (gradients.len(), self.shares[0].chain.output(&[]).len());
        context.pool.run(self.shares.iter_mut().zip(upstream.chunks(part_len)), |(share, upstream)| {
            let wanted = Wanted { parameters: Some(zeroed(&mut share.gradients, count)), input: None };
            share.chain.backward(alone(context, &share.fields), &share.fields.cells, upstream, wanted);
        });
        self.shares[..self.used].iter().for_each(|share| add_rows(gradients, &share.gradients));
    }

    pub fn tangent(&mut self, context: Context, direction: &[f32]) -> Vec<f32> {
        let mut parts = vec![Vec::new(); self.used];
        context.pool.run(self.shares.iter_mut().zip(&mut parts), |(Share { fields, chain, .. }, part)| {
            let motion = Motion { parameters: direction, input: &vec![0.0; fields.cells.len()] };
            *part = chain.tangent(alone(context, fields), &fields.cells, motion);
        });
        parts.concat()
    }
}

fn alone<'a>(context: Context<'a>, fields: &'a Fields) -> Context<'a> {
    Context { pool: Pool::SERIAL, sources: &fields.sources, ..context }
}

fn windows(operations: &[Operation]) -> Vec<Window> {
    let window =
        |operation: &Operation| if let Operation::Convolution(window, _) = operation { Some(*window) } else { None };
    operations.iter().filter_map(window).collect()
}

/// The stage's parameters are the first in the buffer.
fn parameter_count(operations: &[Operation]) -> usize {
    let end = |operation: &Operation| match operation {
        Operation::Convolution(_, affine) => affine.biases.end,
        Operation::Norm { biases, .. } => biases.end,
        _ => 0,
    };
    operations.iter().map(end).max().unwrap_or(0)
}
