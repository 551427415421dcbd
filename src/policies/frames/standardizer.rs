//! `normalize_observations` under `unit_free`. It is the last step of preprocessing, so that replay can keep what comes before it.

use std::ops::Range;

use super::{Pipeline, of_pipeline};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{ElementType, Space, goal_places, is_present, is_unbounded};
use crate::policies::RunningNormalizer;
use crate::policies::normalizer::Float;
use crate::{Ranks, Result};

/// An array with a side shorter than this, and no bounds, is a table of numbers and not a picture.
const LEAST_PICTURE_SIDE: usize = 16;

/// Standardises the floats of each frame of a stack.
#[derive(Clone, Debug)]
pub(crate) struct Standardizer {
    parts: Vec<StandardizedPart>,
    frame_bytes: usize,
    /// The bytes of the achieved goal and of the desired one, if a frame has those.
    goals: Option<[Range<usize>; 2]>,
}

#[derive(Clone, Debug)]
struct StandardizedPart {
    pipeline: usize,
    /// Its bytes within a frame.
    place: Range<usize>,
    /// The bytes of each row, if it is a set. Its members then share the statistics, and absent ones stay zeros.
    row_bytes: Option<usize>,
    normalizer: RunningNormalizer,
}

/// The floats of each of a set's members, and then its flag, which a normaliser does not reach; or else those of the whole part.
fn samples(part: &[u8], row_bytes: Option<usize>) -> impl Iterator<Item = &[Float]> {
    let rows = part.chunks_exact(row_bytes.unwrap_or(part.len()));
    rows.filter(move |row| row_bytes.is_none() || is_present(row)).map(|row| row.as_chunks().0)
}

impl StandardizedPart {
    #[inline]
    fn change(&self, frame: &mut [u8], change: impl Fn(&RunningNormalizer, &mut [Float])) {
        let part = &mut frame[self.place.clone()];
        let Some(row_bytes) = self.row_bytes else { return change(&self.normalizer, part.as_chunks_mut().0) };
        let members = part.chunks_exact_mut(row_bytes).filter(|row| is_present(row));
        members.for_each(|member| change(&self.normalizer, member.as_chunks_mut().0));
    }
}

impl Standardizer {
    /// `output` is the space of a whole stack. It is `None` if no pipeline gives floats.
    pub(super) fn new(pipelines: &[Pipeline], output: &Space, frame_stack: usize) -> Option<Self> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for (index, Pipeline { input, output, .. }) in pipelines.iter().enumerate() {
            let place = start..start + output.bytes_each();
            start = place.end;
            let area = match *output.shape() {
                _ if output.element() != ElementType::F32 => continue,
                [_, height, width] if height.min(width) >= LEAST_PICTURE_SIDE || has_bounds(input) => height * width,
                _ => 1,
            };
            let member_size = output.set_sizes().map(|[_, size]| size);
            let normalizer = RunningNormalizer::of_channels(member_size.unwrap_or(output.size() / area), area);
            let row_bytes = member_size.map(|size| (size + 1) * size_of::<f32>());
            parts.push(StandardizedPart { pipeline: index, place, row_bytes, normalizer });
        }
        let frame_bytes = output.bytes_each() / frame_stack;
        (!parts.is_empty()).then(|| Self { parts, frame_bytes, goals: goal_places(output) })
    }

    /// Adds the newest frame of a stack to the statistics.
    pub(super) fn update(&mut self, stack: &[u8]) {
        let (mut frame, mut swapped) = (&stack[stack.len() - self.frame_bytes..], Vec::new());
        // Hindsight puts achieved goals in the place of desired ones, so each place needs the statistics of both.
        if let Some([achieved, desired]) = self.goals.clone().filter(|_| self.parts[0].normalizer.count % 2.0 == 1.0) {
            swapped.extend_from_slice(frame);
            swapped[achieved.clone()].copy_from_slice(&frame[desired.clone()]);
            swapped[desired].copy_from_slice(&frame[achieved]);
            frame = &swapped;
        }
        self.parts
            .iter_mut()
            .for_each(|part| part.normalizer.add_each(samples(&frame[part.place.clone()], part.row_bytes)));
    }

    /// Standardises any number of frames.
    pub fn apply(&self, frames: &mut [u8]) {
        for part in &self.parts {
            frames.chunks_exact_mut(self.frame_bytes).for_each(|frame| part.change(frame, RunningNormalizer::apply));
        }
    }

    /// Whether some value of the first of these raw frames is well outside all that it has seen.
    pub fn is_out_of_range(&self, frames: &[u8]) -> bool {
        self.parts.iter().any(|part| {
            samples(&frames[part.place.clone()], part.row_bytes).any(|own| part.normalizer.is_out_of_range(own))
        })
    }

    /// The inverse of [`apply`](Self::apply), but for what that has clipped.
    pub fn undo(&self, frames: &mut [u8]) {
        for frame in frames.chunks_exact_mut(self.frame_bytes) {
            self.parts.iter().for_each(|part| part.change(frame, RunningNormalizer::undo));
        }
    }

    /// The normaliser of a pipeline's output.
    pub(in crate::policies) fn normalizer(&self, pipeline: usize) -> Option<&RunningNormalizer> {
        self.parts.iter().find(|part| part.pipeline == pipeline).map(|part| &part.normalizer)
    }

    /// Makes every float 0 if there are no statistics yet, so that what an untrained agent does cannot depend on units.
    pub(in crate::policies) fn hide_unknown_units(&mut self) {
        for part in self.parts.iter_mut().filter(|part| part.normalizer.count == 0.0) {
            part.normalizer.add(vec![0; part.place.len()].as_chunks().0);
        }
    }

    pub(super) fn average(&mut self, ranks: Ranks) {
        self.parts.iter_mut().for_each(|part| part.normalizer.average(ranks));
    }
}

fn has_bounds(space: &Space) -> bool {
    let (low, high) = space.hull();
    !is_unbounded(low) && !is_unbounded(high)
}

impl Checkpoint for Standardizer {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let mut parts = self.parts.iter_mut();
        parts.try_for_each(|part| archive.child(of_pipeline("normalizer", part.pipeline), &mut part.normalizer))
    }
}
