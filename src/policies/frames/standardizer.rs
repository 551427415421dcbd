//! `normalize_observations` under `unit_free`. It is the last step of preprocessing, so that replay can keep what comes before it.

use std::ops::Range;

use super::{Pipeline, of_pipeline};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{ElementType, Space, goal_places, is_unbounded};
use crate::policies::RunningNormalizer;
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
    normalizer: RunningNormalizer,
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
            let normalizer = RunningNormalizer::of_channels(output.size() / area, area);
            parts.push(StandardizedPart { pipeline: index, place, normalizer });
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
        self.parts.iter_mut().for_each(|part| part.normalizer.add(frame[part.place.clone()].as_chunks().0));
    }

    /// Standardises any number of frames.
    pub fn apply(&self, frames: &mut [u8]) {
        for StandardizedPart { place, normalizer, .. } in &self.parts {
            let frames = frames.chunks_exact_mut(self.frame_bytes);
            frames.for_each(|frame| normalizer.apply(frame[place.clone()].as_chunks_mut().0));
        }
    }

    /// Whether some value of the first of these raw frames is well outside all that it has seen.
    pub fn is_out_of_range(&self, frames: &[u8]) -> bool {
        self.parts.iter().any(|part| part.normalizer.is_out_of_range(frames[part.place.clone()].as_chunks().0))
    }

    /// The inverse of [`apply`](Self::apply), but for what that has clipped.
    pub fn undo(&self, frames: &mut [u8]) {
        for frame in frames.chunks_exact_mut(self.frame_bytes) {
            self.parts.iter().for_each(|part| part.normalizer.undo(frame[part.place.clone()].as_chunks_mut().0));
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
