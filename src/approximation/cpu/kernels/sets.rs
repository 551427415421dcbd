//! The kernels on sets. Only the members that are present have rows, and a place holds the number of its member's row.
//!
//! A batch without any member still has one row, which no place names, so that no other kernel meets an empty matrix.

use multiversion::multiversion;

use super::prelude::*;
use crate::approximation::cpu::gather::{gather, scatter};

/// A source past any table, which stands for zeros.
const ABSENT: u32 = u32::MAX;

pub fn of(plan: &Plan, node: &Node, operation: SetOperation) -> Box<dyn Kernel> {
    let input_width = |which: usize| plan.width(node.inputs[which]);
    let (width, buffer) = (input_width(0), Floats::new());
    match operation {
        SetOperation::Members => Box::new(Members { width: node.shape.width() }),
        SetOperation::Places => Box::new(Places { row_width: width / node.shape.width() }),
        SetOperation::Pool => Box::new(Pool { width, most: input_width(1), groups: Vec::new(), largest: Vec::new() }),
        SetOperation::Pair(pairs) => {
            Box::new(Pair { width, most: input_width(1), pairs, sources: Default::default(), buffer })
        }
        SetOperation::Place(pairs) => Box::new(Place { width, most: input_width(1), pairs, sources: Vec::new() }),
        SetOperation::Weigh => {
            let [members, weights] = Default::default();
            Box::new(Weigh { width, most: input_width(1), count: input_width(2), terms: Vec::new(), members, weights })
        }
    }
}

/// The pass that sizes a `Policy`'s buffers counts every member as present.
fn is_present(row: &[f32], inputs: ForwardInputs) -> bool {
    row[row.len() - 1] > 0.0 || !inputs.shares_fields
}

struct Members {
    width: usize,
}

impl Kernel for Members {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        let present = inputs.rows(0).chunks_exact(self.width + 1).filter(|row| is_present(row, inputs));
        let rows = output.rows.zeroed(present.clone().count().max(1) * self.width).chunks_exact_mut(self.width);
        rows.zip(present).for_each(|(row, member)| row.copy_from_slice(&member[..self.width]));
    }
}

struct Places {
    row_width: usize,
}

impl Kernel for Places {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        let (rows, mut next) = (inputs.rows(0).chunks_exact(self.row_width), 0_u32);
        for (place, row) in output.rows.sized(rows.len()).iter_mut().zip(rows) {
            let is_present = is_present(row, inputs);
            // A float cannot count all the rows of a large batch, so it carries the number's bits.
            *place = f32::from_bits(if is_present { next } else { ABSENT });
            next += u32::from(is_present);
        }
    }
}

fn rows_of(places: &[f32]) -> &[u32] {
    bytemuck::cast_slice(places)
}

struct Pool {
    width: usize,
    most: usize,
    /// The rows of each observation's members.
    groups: Vec<Range<usize>>,
    /// The row that each maximum came from.
    largest: Vec<u32>,
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn find_maxima(members: &[f32], first_row: u32, maxima: &mut [f32], rows: &mut [u32]) {
    maxima.fill(f32::NEG_INFINITY);
    rows.fill(first_row);
    for (member, row) in members.chunks_exact(maxima.len()).zip(first_row..) {
        for ((maximum, source), &value) in maxima.iter_mut().zip(rows.iter_mut()).zip(member) {
            let is_larger = value > *maximum;
            (*maximum, *source) = (if is_larger { value } else { *maximum }, if is_larger { row } else { *source });
        }
    }
}

impl Pool {
    /// Writes each observation's means into rows of zeros.
    fn write_means(&self, members: &[f32], output: &mut [f32]) {
        for (group, row) in self.groups.iter().zip(output.chunks_exact_mut(2 * self.width + 1)) {
            let (means, share) = (&mut row[..self.width], (group.len().max(1) as f32).recip());
            add_rows(means, &members[group.start * self.width..group.end * self.width]);
            means.iter_mut().for_each(|sum| *sum *= share);
        }
    }

    /// Visits each maximum of a set that is not empty, with its index in the output and in the input.
    fn for_each_maximum(&self, mut visit: impl FnMut(usize, usize)) {
        let observations = self.largest.chunks_exact(self.width).enumerate();
        for (index, rows) in observations.filter(|&(index, _)| !self.groups[index].is_empty()) {
            let start = index * (2 * self.width + 1) + self.width;
            rows.iter()
                .enumerate()
                .for_each(|(column, &row)| visit(start + column, row as usize * self.width + column));
        }
    }
}

impl Kernel for Pool {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        let (members, width, mut end) = (inputs.rows(0), self.width, 0);
        self.groups.clear();
        self.groups.extend(rows_of(inputs.rows(1)).chunks_exact(self.most).map(|places| {
            let start = end;
            end += places.iter().filter(|&&row| row != ABSENT).count();
            start..end
        }));
        self.largest.resize(self.groups.len() * width, 0);
        let output = output.rows.zeroed(self.groups.len() * (2 * width + 1));
        self.write_means(members, output);
        let rows = output.chunks_exact_mut(2 * width + 1).zip(self.largest.chunks_exact_mut(width));
        for (group, (row, largest)) in self.groups.iter().zip(rows).filter(|(group, _)| !group.is_empty()) {
            let own = &members[group.start * width..group.end * width];
            find_maxima(own, group.start as u32, &mut row[width..2 * width], largest);
            row[2 * width] = (group.len() as f32).ln_1p();
        }
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        let (downstream, width) = (downstream.zeroed(saved.input.len()), self.width);
        for (group, upstream) in self.groups.iter().zip(upstream.chunks_exact(2 * width + 1)) {
            let share = (group.len() as f32).recip();
            for member in downstream[group.start * width..group.end * width].chunks_exact_mut(width) {
                member.iter_mut().zip(upstream).for_each(|(slope, of_mean)| *slope = share * of_mean);
            }
        }
        self.for_each_maximum(|output, input| downstream[input] += upstream[output]);
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let result = result.zeroed(saved.output.len());
        if saved.which == 0 {
            self.write_means(tangents.input, result);
            self.for_each_maximum(|output, input| result[output] = tangents.input[input]);
        }
    }
}

/// For each vector in turn, the places that are paired with it.
fn paired_places(places: &[f32], most: usize, pairs: Pairs) -> impl Iterator<Item = &[u32]> {
    rows_of(places).chunks_exact(most).flat_map(move |own| std::iter::repeat_n(&own[..pairs.members], pairs.repeats))
}

struct Pair {
    width: usize,
    most: usize,
    pairs: Pairs,
    /// For each input, its row in each pair. The places have none.
    sources: [Vec<u32>; 3],
    buffer: Floats,
}

impl Kernel for Pair {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        let [members, _, vectors] = &mut self.sources;
        members.clear();
        vectors.clear();
        for (places, vector) in paired_places(inputs.rows(1), self.most, self.pairs).zip(0..) {
            members.extend(places.iter().filter(|&&row| row != ABSENT));
            vectors.resize(members.len(), vector);
        }
        [&mut *members, &mut *vectors].into_iter().for_each(|rows| rows.resize(rows.len().max(1), ABSENT));
        gather(inputs.rows(0), self.width, members, &mut output.rows);
        gather(inputs.rows(2), self.width, vectors, &mut self.buffer);
        add_scaled(&mut output.rows, 1.0, &self.buffer);
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        scatter(upstream, self.width, &self.sources[saved.which], downstream.zeroed(saved.input.len()));
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        match saved.which {
            1 => _ = result.zeroed(saved.output.len()),
            which => gather(tangents.input, self.width, &self.sources[which], result),
        }
    }
}

struct Place {
    width: usize,
    most: usize,
    pairs: Pairs,
    /// The pair that stands at each place of each vector.
    sources: Vec<u32>,
}

impl Kernel for Place {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        let mut pairs = 0..;
        self.sources.clear();
        for places in paired_places(inputs.rows(1), self.most, self.pairs) {
            self.sources
                .extend(places.iter().map(|&row| if row == ABSENT { row } else { pairs.next().unwrap_or(row) }));
        }
        gather(inputs.rows(0), self.width, &self.sources, &mut output.rows);
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        scatter(upstream, self.width, &self.sources, downstream.zeroed(saved.input.len()));
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        match saved.which {
            0 => gather(tangents.input, self.width, &self.sources, result),
            _ => _ = result.zeroed(saved.output.len()),
        }
    }
}

struct Weigh {
    width: usize,
    most: usize,
    /// The weights of each observation.
    count: usize,
    /// For each member that has a weight: the index of that, the member's values, and those of the output that it adds to.
    terms: Vec<(usize, Range<usize>, Range<usize>)>,
    members: Floats,
    weights: Floats,
}

impl Weigh {
    fn write_sums(&self, members: &[f32], weights: &[f32], output: &mut Floats) {
        let output = output.zeroed(weights.len() / self.count * self.width);
        for (weight, member, sum) in self.terms.iter().filter(|&&(weight, ..)| weights[weight] != 0.0).cloned() {
            add_scaled(&mut output[sum], weights[weight], &members[member]);
        }
    }
}

impl Kernel for Weigh {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        let (row, count) = (|index: usize| index * self.width..(index + 1) * self.width, self.count);
        self.terms.clear();
        for (index, places) in rows_of(inputs.rows(1)).chunks_exact(self.most).enumerate() {
            let present = places[..count].iter().enumerate().filter(|&(_, &member)| member != ABSENT);
            self.terms
                .extend(present.map(|(place, &member)| (index * count + place, row(member as usize), row(index))));
        }
        self.members.copied(inputs.rows(0));
        self.weights.copied(inputs.rows(2));
        self.write_sums(&self.members, &self.weights, &mut output.rows);
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        let downstream = downstream.zeroed(saved.input.len());
        for (weight, member, sum) in self.terms.iter().cloned() {
            match saved.which {
                0 => add_scaled(&mut downstream[member], self.weights[weight], &upstream[sum]),
                _ => downstream[weight] = dot(&self.members[member], &upstream[sum]),
            }
        }
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        match saved.which {
            0 => self.write_sums(tangents.input, &self.weights, result),
            1 => _ = result.zeroed(saved.output.len()),
            _ => self.write_sums(&self.members, tangents.input, result),
        }
    }
}
