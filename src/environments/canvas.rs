//! Drawing for the built-in tasks, in the task's own units, with y pointing up.

use tiny_skia::{Color, FillRule, LineCap, Paint, PathBuilder, Pixmap, Stroke, Transform};

use super::Image;
use crate::{Error, Result};

pub(super) type Colour = [u8; 3];
pub(super) type Point = [f64; 2];

pub(super) const PAPER: Colour = [250, 250, 247];
pub(super) const INK: Colour = [40, 44, 52];
pub(super) const BLUE: Colour = [52, 110, 190];
pub(super) const ORANGE: Colour = [235, 140, 50];
pub(super) const GREY: Colour = [200, 203, 208];

pub(super) struct Canvas {
    pixmap: Pixmap,
    view: Transform,
}

impl Canvas {
    /// A picture of `[width, height]` pixels with `centre` in its middle, and `span` units from left to right.
    pub fn new([width, height]: [u32; 2], centre: Point, span: f64, [red, green, blue]: Colour) -> Result<Self> {
        let mut pixmap = Pixmap::new(width, height).ok_or_else(|| Error::invalid("a picture cannot be empty"))?;
        pixmap.fill(Color::from_rgba8(red, green, blue, 255));
        let scale = width as f32 / span as f32;
        let view = Transform::from_translate(-centre[0] as f32, -centre[1] as f32)
            .post_scale(scale, -scale)
            .post_translate(width as f32 / 2.0, height as f32 / 2.0);
        Ok(Self { pixmap, view })
    }

    pub fn polygon(&mut self, corners: impl IntoIterator<Item = Point>, colour: Colour) {
        if let Some(path) = path_through(corners).finish() {
            self.pixmap.fill_path(&path, &paint(colour), FillRule::Winding, self.view, None);
        }
    }

    pub fn line(&mut self, points: impl IntoIterator<Item = Point>, width: f64, colour: Colour) {
        let stroke = Stroke { width: width as f32, line_cap: LineCap::Round, ..Stroke::default() };
        if let Some(path) = path_through(points).finish() {
            self.pixmap.stroke_path(&path, &paint(colour), &stroke, self.view, None);
        }
    }

    pub fn disc(&mut self, [x, y]: Point, radius: f64, colour: Colour) {
        if let Some(path) = PathBuilder::from_circle(x as f32, y as f32, radius as f32) {
            self.pixmap.fill_path(&path, &paint(colour), FillRule::Winding, self.view, None);
        }
    }

    /// A pennant on a pole that stands at `foot`.
    pub fn flag(&mut self, foot @ [x, y]: Point, height: f64, pole: Colour) {
        self.line([foot, [x, y + height]], height / 25.0, pole);
        self.polygon([[x, y + height], [x + 0.5 * height, y + 0.85 * height], [x, y + 0.7 * height]], ORANGE);
    }

    pub fn finish(self) -> Result<Image> {
        let pixels = self.pixmap.pixels().iter().flat_map(|pixel| [pixel.red(), pixel.green(), pixel.blue()]);
        Image::new(self.pixmap.width() as usize, self.pixmap.height() as usize, pixels.collect())
    }
}

/// Where a point of a body lies, if the body is at `origin` and turned anticlockwise by `angle`.
pub(super) fn placed([x, y]: Point, origin: Point, angle: f64) -> Point {
    let (sin, cos) = angle.sin_cos();
    [origin[0] + x * cos - y * sin, origin[1] + x * sin + y * cos]
}

pub(super) fn rectangle([left, bottom]: Point, [right, top]: Point) -> [Point; 4] {
    [[left, bottom], [right, bottom], [right, top], [left, top]]
}

fn path_through(points: impl IntoIterator<Item = Point>) -> PathBuilder {
    let mut path = PathBuilder::new();
    for [x, y] in points {
        if path.is_empty() { path.move_to(x as f32, y as f32) } else { path.line_to(x as f32, y as f32) }
    }
    path
}

fn paint([red, green, blue]: Colour) -> Paint<'static> {
    let mut paint = Paint::default();
    paint.set_color_rgba8(red, green, blue, 255);
    paint
}
