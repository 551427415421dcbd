//! What is done to one frame, or to one part of it, before frames are stacked.

use bytemuck::{cast_slice, cast_slice_mut};

use super::Visit;
use crate::Result;
use crate::environments::{AreaResize, ElementType, Room, Space};
use crate::error::ensure;
use crate::policies::Preprocessing;
use crate::policies::moments::Moments;

pub(crate) const NORMALIZED_LIMIT: f64 = 10.0;
const TIME_PER_STEP: f32 = 1e-3;
/// Of red, green and blue (ITU-R BT.601).
pub(crate) const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

#[derive(Clone, Debug)]
pub(crate) struct PartPreprocessor {
    pub input: Space,
    /// After grey and resizing.
    pub picture: Space,
    pub output: Space,
    /// Room for an image that has been greyed and is still to be resized.
    pub grey: Option<Room>,
    pub resize: Option<AreaResize>,
    /// What is taken from each value of an image, and what the rest is multiplied by.
    pub scaling: Option<(f32, f32)>,
    pub takes_differences: bool,
    pub moments: Option<Moments>,
}

impl PartPreprocessor {
    pub fn new(settings: &Preprocessing, input: &Space) -> Result<Self> {
        let (element, mut shape, mut resize) = (input.element(), input.shape().to_vec(), None);
        let needs_image = settings.grey || settings.resize > 0;
        ensure!(
            input.is_image() || !needs_image,
            "`grey` and `resize` need images of (channels, height, width), not {input}"
        );
        let grey = (settings.grey && shape[0] == LUMA.len()).then(|| {
            shape[0] = 1;
            Room::of(&Space::of(element, &shape))
        });
        if let [_, height, width] = &mut shape[..] {
            let old = (*height, *width);
            (*height, *width) = settings.image_size(old);
            resize = ((*height, *width) != old).then(|| AreaResize::new(old, (*height, *width)));
        }
        let hull = (settings.scale_images && input.is_image() && element == ElementType::F32).then(|| input.hull());
        let scaling = hull
            .map(|(low, high)| (low, (high - low).recip()))
            .filter(|&(low, factor)| factor.is_normal() && (low, factor) != (0.0, 1.0));
        let picture = Space::of(element, &shape);
        if settings.time_feature {
            ensure!(
                element == ElementType::F32 && shape.len() == 1,
                "`time_feature` needs vectors of floats, not {input}"
            );
            shape[0] += 1;
        }
        ensure!(
            element == ElementType::F32 || !settings.normalize_observations,
            "`normalize_observations` needs floats, not {input}; networks already scale bytes"
        );
        let moments = settings.normalize_observations.then(|| Moments::new(shape.iter().product()));
        let (output, takes_differences) = (Space::of(element, &shape), settings.frame_difference);
        Ok(Self { input: input.clone(), picture, output, grey, resize, scaling, takes_differences, moments })
    }

    pub fn changes_nothing(&self) -> bool {
        self.output.shape() == self.input.shape()
            && self.scaling.is_none()
            && self.moments.is_none()
            && !self.takes_differences
    }

    /// `previous` is the picture before, if differences are taken, and `visits` counts the episode's states so far.
    pub fn see(&mut self, input: &[u8], frame: &mut [u8], previous: Option<&mut Room>, visits: u64, visit: Visit) {
        let element = self.input.element();
        let (picture, time) = frame.split_at_mut(self.picture.bytes_each());
        self.draw(input, picture);
        if let Some(previous) = previous {
            subtract(element, picture, previous.raw_mut(), visits == 0, visit != Visit::Peek);
        }
        if !time.is_empty() {
            time.copy_from_slice(&(TIME_PER_STEP * visits as f32).to_ne_bytes());
        }
        if let Some(moments) = &mut self.moments {
            normalize(moments, cast_slice_mut(frame), visit);
        }
    }

    fn draw(&mut self, input: &[u8], picture: &mut [u8]) {
        let element = self.input.element();
        let source = self.grey.as_mut().map_or(input, |grey| {
            match grey.as_floats_mut() {
                Some(levels) => make_grey(cast_slice(input), levels, |level| level),
                None => make_grey(input, grey.raw_mut(), |level| (level + 0.5) as u8),
            }
            grey.raw()
        });
        match &mut self.resize {
            Some(resize) => resize.image(element, source, picture),
            None => picture.copy_from_slice(source),
        }
        if let Some((low, factor)) = self.scaling {
            cast_slice_mut::<u8, f32>(picture).iter_mut().for_each(|value| *value = (*value - low) * factor);
        }
    }
}

fn make_grey<T: Copy + Into<f32>>(image: &[T], levels: &mut [T], round: impl Fn(f32) -> T) {
    let area = levels.len();
    for (pixel, level) in levels.iter_mut().enumerate() {
        *level = round((0..LUMA.len()).map(|channel| LUMA[channel] * image[channel * area + pixel].into()).sum());
    }
}

/// Takes `previous` from `picture`, or else, `afresh`, the picture itself.
fn subtract(element: ElementType, picture: &mut [u8], previous: &mut [u8], afresh: bool, remembers: bool) {
    fn each<T: Copy>(picture: &mut [T], previous: &mut [T], [afresh, remembers]: [bool; 2], less: fn(T, T) -> T) {
        for (value, previous) in picture.iter_mut().zip(previous) {
            let now = std::mem::replace(value, less(*value, if afresh { *value } else { *previous }));
            *previous = if remembers { now } else { *previous };
        }
    }
    let (flags, halved) = ([afresh, remembers], |now, before| ((256 + u16::from(now) - u16::from(before)) / 2) as u8);
    match element {
        ElementType::F32 => each::<f32>(cast_slice_mut(picture), cast_slice_mut(previous), flags, std::ops::Sub::sub),
        ElementType::U8 => each::<u8>(picture, previous, flags, halved),
    }
}

fn normalize(moments: &mut Moments, values: &mut [f32], visit: Visit) {
    if visit == Visit::Training {
        let sample = values.iter().map(|&value| f64::from(value));
        moments.centre_on(sample.clone());
        moments.add(sample);
    }
    for (index, value) in values.iter_mut().enumerate() {
        let standard = (f64::from(*value) - moments.mean(index)) / moments.deviation(index);
        *value = standard.clamp(-NORMALIZED_LIMIT, NORMALIZED_LIMIT) as f32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_of_bytes_stays_within_a_byte() {
        let mut picture = [0, 9, 255];
        subtract(ElementType::U8, &mut picture, &mut [255, 9, 0], false, true);
        assert_eq!(picture, [0, 128, 255]);
    }
}
