use std::slice::ChunksExact;

use multiversion::multiversion;

use super::prelude::*;
use crate::approximation::cpu::fields::{BORDER, Fields};

pub struct Pooling {
    takes: Statistic,
    window: Window,
    fields: Fields,
    /// For each value of the output, the input row that held the largest. Of equals it is the first, as in PyTorch.
    winners: Vec<u32>,
}

impl Pooling {
    pub fn new(window: Window, takes: Statistic) -> Self {
        Self { takes, window, fields: Fields::default(), winners: Vec::new() }
    }

    fn area(&self) -> usize {
        self.window.kernel * self.window.kernel
    }

    /// For each distinct field, where the input's rows that lie in it start.
    fn starts(&self) -> impl Iterator<Item = impl Iterator<Item = usize>> {
        let channels = self.window.input.channels;
        let inside = move |&row: &u32| (row != BORDER).then(|| row as usize * channels);
        self.fields.sources.chunks_exact(self.area()).map(move |rows| rows.iter().filter_map(inside))
    }

    /// For each value of the output, where in the input it came from.
    fn winning_places(&self) -> impl Iterator<Item = usize> {
        let channels = self.window.input.channels;
        let places = move |(channel, &row): (usize, &u32)| row as usize * channels + channel;
        self.winners.chunks_exact(channels).flat_map(move |rows| rows.iter().enumerate().map(places))
    }

    fn average(&self, input: &[f32], output: &mut Floats) {
        let (channels, share) = (self.window.input.channels, (self.area() as f32).recip());
        let output = output.zeroed(self.fields.sources.len() / self.area() * channels);
        for (mean, starts) in output.chunks_exact_mut(channels).zip(self.starts()) {
            starts.for_each(|start| add_scaled(mean, share, &input[start..]));
        }
    }
}

impl Kernel for Pooling {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        self.fields.find_windows(inputs, self.window, &mut output.map);
        if self.takes == Statistic::Average {
            return self.average(inputs.rows(0), &mut output.rows);
        }
        let (area, channels) = (self.area(), self.window.input.channels);
        self.winners.resize(self.fields.sources.len() / area * channels, 0);
        let largest = output.rows.sized(self.winners.len());
        find_largest(inputs.rows(0), channels, self.fields.sources.chunks_exact(area), largest, &mut self.winners);
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        let downstream = downstream.zeroed(saved.input.len());
        if self.takes == Statistic::Max {
            return self.winning_places().zip(upstream).for_each(|(place, gradient)| downstream[place] += gradient);
        }
        let (channels, share) = (self.window.input.channels, (self.area() as f32).recip());
        for (gradient, starts) in upstream.chunks_exact(channels).zip(self.starts()) {
            starts.for_each(|start| add_scaled(&mut downstream[start..], share, gradient));
        }
    }

    fn tangent(&mut self, _: Context, _: SavedActivations, tangents: Tangents, result: &mut Floats) {
        match self.takes {
            Statistic::Max => {
                let rates = result.sized(self.winners.len()).iter_mut();
                rates.zip(self.winning_places()).for_each(|(rate, place)| *rate = tangents.input[place]);
            }
            Statistic::Average => self.average(tangents.input, result),
        }
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn find_largest(table: &[f32], channels: usize, fields: ChunksExact<u32>, largest: &mut [f32], winners: &mut [u32]) {
    let outputs = largest.chunks_exact_mut(channels).zip(winners.chunks_exact_mut(channels));
    for ((largest, winners), rows) in outputs.zip(fields) {
        for (order, &row) in rows.iter().filter(|&&row| row != BORDER).enumerate() {
            let values = &table[row as usize * channels..];
            for ((largest, winner), &value) in largest.iter_mut().zip(&mut *winners).zip(values) {
                // A NaN is let through to where it is caught.
                let wins = (order == 0) | (value > *largest) | value.is_nan();
                (*largest, *winner) = if wins { (value, row) } else { (*largest, *winner) };
            }
        }
    }
}
