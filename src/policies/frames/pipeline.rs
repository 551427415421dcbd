//! The preprocessing of one frame, or of one part of it, as a list of operations. Training and `Policy` run the list, and
//! ONNX translates it.

use bytemuck::{cast_slice, cast_slice_mut};

use super::Visit;
use crate::Result;
use crate::environments::{AreaResize, ElementType, ObservationBuffer, Space};
use crate::error::ensure;
use crate::policies::Preprocessing;
use crate::policies::facts::is_padded_member;
use crate::policies::moments::Moments;

const TIME_PER_STEP: f32 = 1e-3;
/// The weights of red, green and blue in a grey level (ITU-R BT.601).
pub(crate) const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

/// `Resize`, `Copy` or `MarkMembers` fills the frame from the input, and the operations after that work in place.
#[derive(Clone, Debug)]
pub(crate) enum FrameOperation {
    /// Converts RGB to grey, in its own buffer, which then stands for the input.
    Grey(ObservationBuffer),
    Resize(AreaResize),
    Copy,
    /// Copies a padded box, whose rows have so many values, and ends each with whether it is a member.
    MarkMembers(usize),
    /// Subtracts `low` from each value, and multiplies by `factor`.
    Rescale {
        low: f32,
        factor: f32,
    },
    /// Subtracts the episode's previous frame.
    Difference,
    /// Appends the number of steps in the episode so far, scaled down.
    AppendTime,
    Normalize(Moments),
}

#[derive(Clone, Debug)]
pub(crate) struct Pipeline {
    pub input: Space,
    /// The output without any time feature.
    pub resized: Space,
    pub output: Space,
    pub operations: Vec<FrameOperation>,
}

impl Pipeline {
    pub fn new(settings: &Preprocessing, input: &Space) -> Result<Self> {
        let (element, mut shape, mut operations) = (input.element(), input.shape().to_vec(), Vec::new());
        let (needs_image, is_image) = (settings.grey || settings.resize > 0, input.is_image());
        ensure!(is_image || !needs_image, "`grey` and `resize` need images of (channels, height, width), not {input}");
        let is_floats = element == ElementType::F32;
        if settings.grey && shape[0] == LUMA.len() {
            shape[0] = 1;
            operations.push(FrameOperation::Grey(ObservationBuffer::of(&Space::of(element, &shape))));
        }
        operations.push(match &mut shape[..] {
            [_, height, width] if settings.image_size((*height, *width)) != (*height, *width) => {
                let old = (*height, *width);
                (*height, *width) = settings.image_size(old);
                FrameOperation::Resize(AreaResize::new(old, (*height, *width)))
            }
            _ => FrameOperation::Copy,
        });
        if settings.scale_images && is_image && is_floats && !settings.standardizes() {
            let (low, high) = input.hull();
            let factor = (high - low).recip();
            if factor.is_normal() && (low, factor) != (0.0, 1.0) {
                operations.push(FrameOperation::Rescale { low, factor });
            }
        }
        if settings.frame_difference {
            operations.push(FrameOperation::Difference);
        }
        let resized = Space::of(element, &shape);
        if settings.time_feature {
            ensure!(is_floats && shape.len() == 1, "`time_feature` needs vectors of floats, not {input}");
            shape[0] += 1;
            operations.push(FrameOperation::AppendTime);
        }
        if settings.normalize_observations && !settings.unit_free {
            ensure!(is_floats, "`normalize_observations` needs floats, not {input}; networks already scale bytes");
            operations.push(FrameOperation::Normalize(Moments::new(shape.iter().product())));
        }
        Ok(Self { input: input.clone(), resized, output: Space::of(element, &shape), operations })
    }

    /// The pipeline of a set, or of a padded box whose members have `padded_size` values.
    pub fn of_set(settings: &Preprocessing, input: &Space, padded_size: Option<usize>) -> Result<Self> {
        ensure!(settings.unit_free || !settings.normalize_observations, "a set is normalised only under `unit_free`");
        let fits =
            padded_size.is_none_or(|size| input.is_continuous() && size > 0 && input.size().is_multiple_of(size));
        ensure!(fits, "{input} is not a box of floats with a row for each member");
        let output = padded_size.map_or_else(|| input.clone(), |size| Space::set(input.size() / size, size));
        let operations = vec![padded_size.map_or(FrameOperation::Copy, FrameOperation::MarkMembers)];
        Ok(Self { input: input.clone(), resized: output.clone(), output, operations })
    }

    pub fn normalizer(&mut self) -> Option<&mut Moments> {
        let FrameOperation::Normalize(normalizer) = self.operations.last_mut()? else { return None };
        Some(normalizer)
    }

    /// Writes `frame`. `previous` is the last frame, where differences are taken, and `steps` counts the episode's earlier states.
    pub fn run(
        &mut self,
        input: &[u8],
        frame: &mut [u8],
        mut previous: Option<&mut ObservationBuffer>,
        steps: u64,
        visit: Visit,
    ) {
        let (element, size, mut source) = (self.input.element(), self.resized.bytes_each(), input);
        for operation in &mut self.operations {
            let (image, time) = frame.split_at_mut(size);
            match operation {
                FrameOperation::Grey(grey) => {
                    match grey.as_floats_mut() {
                        Some(levels) => make_grey(cast_slice(source), levels, |level| level),
                        None => make_grey(source, grey.raw_mut(), |level| (level + 0.5) as u8),
                    }
                    source = grey.raw();
                }
                FrameOperation::Resize(resize) => resize.image(element, source, image),
                FrameOperation::Copy => image.copy_from_slice(source),
                &mut FrameOperation::MarkMembers(size) => mark_members(source, size * size_of::<f32>(), image),
                &mut FrameOperation::Rescale { low, factor } => {
                    cast_slice_mut::<u8, f32>(image).iter_mut().for_each(|value| *value = (*value - low) * factor);
                }
                FrameOperation::Difference => {
                    let Some(previous) = &mut previous else { continue };
                    subtract(element, image, previous.raw_mut(), steps == 0, visit != Visit::Peek);
                }
                FrameOperation::AppendTime => time.copy_from_slice(&(TIME_PER_STEP * steps as f32).to_ne_bytes()),
                FrameOperation::Normalize(normalizer) => {
                    if visit == Visit::Training {
                        normalizer.update(cast_slice(frame));
                    }
                    normalizer.normalize(cast_slice_mut(frame));
                }
            }
        }
    }
}

fn mark_members(padded: &[u8], member_bytes: usize, rows: &mut [u8]) {
    for (row, member) in rows.chunks_exact_mut(member_bytes + size_of::<f32>()).zip(padded.chunks_exact(member_bytes)) {
        row[..member_bytes].copy_from_slice(member);
        row[member_bytes..].copy_from_slice(&f32::from(is_padded_member(member)).to_ne_bytes());
    }
}

fn make_grey<T: Copy + Into<f32>>(image: &[T], levels: &mut [T], round: impl Fn(f32) -> T) {
    let area = levels.len();
    for (pixel, level) in levels.iter_mut().enumerate() {
        *level = round((0..LUMA.len()).map(|channel| LUMA[channel] * image[channel * area + pixel].into()).sum());
    }
}

/// Subtracts `previous` from `frame`, or the frame itself at an episode's first state. With `advances`, the frame replaces `previous`.
fn subtract(element: ElementType, frame: &mut [u8], previous: &mut [u8], is_first: bool, advances: bool) {
    fn each<T: Copy>(frame: &mut [T], previous: &mut [T], [is_first, advances]: [bool; 2], less: fn(T, T) -> T) {
        for (value, previous) in frame.iter_mut().zip(previous) {
            let now = std::mem::replace(value, less(*value, if is_first { *value } else { *previous }));
            *previous = if advances { now } else { *previous };
        }
    }
    let (flags, halved) = ([is_first, advances], |now, before| ((256 + u16::from(now) - u16::from(before)) / 2) as u8);
    match element {
        ElementType::F32 => each::<f32>(cast_slice_mut(frame), cast_slice_mut(previous), flags, std::ops::Sub::sub),
        ElementType::U8 => each::<u8>(frame, previous, flags, halved),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_of_bytes_stays_within_a_byte() {
        let mut frame = [0, 9, 255];
        subtract(ElementType::U8, &mut frame, &mut [255, 9, 0], false, true);
        assert_eq!(frame, [0, 128, 255]);
    }
}
