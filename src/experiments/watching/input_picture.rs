//! Draws what a network is given.

use crate::environments::{Image, Observation};

pub(super) const BACKGROUND: [u8; 3] = [40, 44, 52];
pub(super) const POSITIVE: [u8; 3] = [235, 140, 50];
const NEGATIVE: [u8; 3] = [90, 150, 230];
pub(super) const AXIS: [u8; 3] = [200, 203, 208];
const MARGIN: usize = 3;

/// `scene`, with a square on its right that shows `input`.
pub(super) fn beside(scene: &Image, input: &Observation) -> Image {
    let (side, values) = (scene.height(), input.to_vec());
    let range = || values.iter().fold((f32::MAX, f32::MIN), |(low, high), &value| (low.min(value), high.max(value)));
    let square = match (input.shape(), input.as_bytes()) {
        (&[channels, height, width], Some(_)) => tiles(side, &values, [channels, height, width], (0.0, 255.0)),
        (&[channels, height, width], None) => tiles(side, &values, [channels, height, width], range()),
        (_, Some(_)) => bars(side, &Vec::from_iter(values.iter().map(|byte| byte / 255.0))),
        (_, None) => bars(side, &values),
    };
    let pixel = |x: usize, y| match x.checked_sub(scene.width()) {
        None => scene.pixel(x, y),
        Some(0) => AXIS,
        Some(x) => square.pixel(x, y),
    };
    Image::from_fn(scene.width() + side, side, pixel)
}

fn tiles(side: usize, values: &[f32], [channels, height, width]: [usize; 3], (black, white): (f32, f32)) -> Image {
    let across = (channels as f64).sqrt().ceil() as usize;
    let cell = (side / across).max(2 * MARGIN + 1);
    let source =
        |place: usize| (place % cell).checked_sub(MARGIN).map(|inset| inset * height.max(width) / (cell - 2 * MARGIN));
    Image::from_fn(side, side, |x, y| match (y / cell * across + x / cell, source(y), source(x)) {
        (channel, Some(row), Some(column))
            if x / cell < across && channel < channels && row < height && column < width =>
        {
            [(255.0 * (values[(channel * height + row) * width + column] - black) / (white - black)) as u8; 3]
        }
        _ => BACKGROUND,
    })
}

fn bars(side: usize, values: &[f32]) -> Image {
    Image::from_fn(side, side, |x, y| {
        let (index, within) = (y * values.len() / side, (y * values.len() % side) as f32 / side as f32);
        let is_gap = side >= 4 * values.len() && !(0.2..0.8).contains(&within);
        let (end, place) = (values[index] / (1.0 + values[index].abs()), 2.0 * x as f32 / side as f32 - 1.0);
        match place {
            _ if x == side / 2 => AXIS,
            0.0.. if place < end && !is_gap => POSITIVE,
            ..0.0 if place > end && !is_gap => NEGATIVE,
            _ => BACKGROUND,
        }
    })
}
