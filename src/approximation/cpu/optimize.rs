//! The optimiser, as one pass over the flat buffers.

use multiversion::multiversion;

use super::factors::Gradients;
use crate::approximation::linalg::vector::{add_products, dot, scale_rows};
use crate::approximation::linalg::{Floats, Pool};
use crate::approximation::optimizer::{CLIP_EPSILON, LEAST_LENGTH, OptimizerStep};
use crate::approximation::plan::Plan;

/// The fewest values that are worth a thread.
const SMALLEST_SHARE: usize = 1 << 14;

/// The values of a product of factors that are made at a time, so that they are used while they are in the cache.
const BAND: usize = 1 << 15;

fn shard_len(pool: Pool, len: usize) -> usize {
    len.div_ceil(pool.threads).max(SMALLEST_SHARE)
}

pub(super) fn norm(pool: Pool, parts: usize, gradients: &Gradients) -> f32 {
    let squares = Gradients::parts(gradients.flat.len(), &gradients.factored).map(|(range, factors)| {
        factors.map_or_else(|| square(pool, parts, &gradients.flat[range]), |factors| factors.square)
    });
    squares.sum::<f32>().sqrt()
}

fn square(pool: Pool, parts: usize, gradients: &[f32]) -> f32 {
    if gradients.len() <= SMALLEST_SHARE {
        return dot(gradients, gradients);
    }
    let mut sums = vec![0.0; parts];
    let len = shard_len(Pool::new(parts), gradients.len());
    pool.run(gradients.chunks(len).zip(&mut sums), |(part, sum)| *sum = dot(part, part));
    sums.iter().sum()
}

/// The buffers are the parameters, and the running means of the gradients and of their squares.
pub(super) fn step(pool: Pool, step: OptimizerStep, norm: f32, gradients: &mut Gradients, buffers: [&mut [f32]; 3]) {
    let (clip, [parameters, means, squares]) = ((step.max_gradient_norm / (norm + CLIP_EPSILON)).min(1.0), buffers);
    let (count, mut rest) = (parameters.len(), [parameters, &mut gradients.flat, means, squares]);
    let shards = Gradients::parts(count, &gradients.factored).flat_map(|(range, factors)| {
        let len = shard_len(pool, range.len()).next_multiple_of(factors.map_or(1, |factors| factors.outputs));
        range.clone().step_by(len).map(move |start| (start, len.min(range.end - start), factors))
    });
    let shards = shards.map(|(start, len, factors)| {
        (start, factors, rest.each_mut().map(|buffer| buffer.split_off_mut(..len).unwrap_or_default()))
    });
    pool.run(shards, |(start, factors, [parameters, gradients, means, squares])| {
        let Some(factors) = factors else { return step_share(step, clip, parameters, gradients, means, squares) };
        let (len, mut band) = (BAND.next_multiple_of(factors.outputs), Floats::new());
        let bands = parameters.chunks_mut(len).zip(means.chunks_mut(len).zip(squares.chunks_mut(len)));
        for (index, (parameters, (means, squares))) in bands.enumerate() {
            factors.write(Pool { threads: 1, ..pool }, start + index * len, band.sized(parameters.len()));
            step_share(step, clip, parameters, &mut band, means, squares);
        }
    });
    gradients.forget();
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn step_share(
    step: OptimizerStep,
    clip: f32,
    parameters: &mut [f32],
    gradients: &mut [f32],
    means: &mut [f32],
    squares: &mut [f32],
) {
    // The moments of an idle unit decay into denormals, on which many CPUs are a hundred times slower.
    let flush = |value: f32| if value.abs() < 1e-30 { 0.0 } else { value };
    let (mean_decay, mean_rate) = (step.mean_decay as f32, (1.0 - step.mean_decay) as f32);
    let (square_decay, square_rate) = (step.square_decay as f32, (1.0 - step.square_decay) as f32);
    let moments = means.iter_mut().zip(squares);
    for ((parameter, gradient), (mean, square)) in parameters.iter_mut().zip(gradients).zip(moments) {
        let clipped = clip * std::mem::take(gradient);
        *mean = flush(mean_decay * *mean + mean_rate * clipped);
        *square = flush(square_decay * *square + square_rate * clipped * clipped);
        *parameter -= step.size * *mean / ((*square + step.inner_epsilon).sqrt() + step.outer_epsilon);
    }
}

/// Scales the weights of each unit of each dense layer to a length of 1.
pub(super) fn normalize_weights(pool: Pool, plan: &Plan, mut parameters: &mut [f32]) {
    let mut start = 0;
    let layers = plan.dense_layers().filter_map(|layer| {
        let own = parameters.split_off_mut(..layer.weights.end - start)?;
        let skipped = layer.weights.start - std::mem::replace(&mut start, layer.weights.end);
        Some((&mut own[skipped..], layer.outputs))
    });
    pool.run(layers, |(weights, units)| {
        let mut factors = vec![0.0; units];
        weights.chunks_exact(units).for_each(|row| add_products(&mut factors, row, row));
        factors.iter_mut().for_each(|square| *square = square.sqrt().max(LEAST_LENGTH).recip());
        scale_rows(weights, &factors);
    });
}

pub(super) fn move_towards(pool: Pool, target: &mut [f32], parameters: &[f32], rate: f32) {
    let shard_len = shard_len(pool, target.len());
    let shards = target.chunks_mut(shard_len).zip(parameters.chunks(shard_len));
    pool.run(shards, |(target, parameters)| move_share(target, parameters, rate));
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn move_share(target: &mut [f32], parameters: &[f32], rate: f32) {
    target.iter_mut().zip(parameters).for_each(|(target, parameter)| *target += rate * (parameter - *target));
}
