//! Draws the learning curves: a panel for each environment, and one legend under them.

use std::collections::BTreeSet;

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use rayon::prelude::*;

use super::curves::{Point, curve};
use super::table::ranks;
use super::{Axis, Report};
use crate::environments::Image;
use crate::{Error, Result, font};

/// Okabe and Ito's colours, which the colour-blind can tell apart, then three of Paul Tol's.
const COLOURS: [u32; 10] =
    [0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x222222, 0x882255, 0x999933, 0x332288];
const INK: RGBColor = RGBColor(40, 40, 40);
/// The least that a tick can show. The search for ticks never ends on a range that is all but empty.
const FINEST: f64 = 1e-6;
const LEGEND_ROW: u32 = 22;
/// A generous width for one letter of the legend.
const LETTER: u32 = 8;

pub(super) struct Figure {
    axis: Axis,
    /// What the curves are of.
    measure: String,
    /// The labels that are drawn. The index of each chooses its colour.
    labels: Vec<String>,
    /// The baselines' labels. The index of each chooses its dashes.
    baselines: Vec<String>,
    note: Option<String>,
    panels: Vec<Panel>,
}

struct Panel {
    title: String,
    /// The curves, each with the index of its label.
    curves: Vec<(usize, Vec<Point>)>,
    /// The baselines' scores, each with the index of its label.
    baselines: Vec<(usize, f64)>,
}

impl Figure {
    pub fn of(report: &Report) -> Self {
        let table = report.table();
        let all = BTreeSet::from_iter(report.groups.iter().map(|group| group.label.as_str()));
        let ranks = ranks(&table.rows);
        let ranked: Vec<&str> = ranks.iter().map(|rank| &rank.label[..]).collect();
        let unranked = all.iter().copied().filter(|label| !ranked.contains(label));
        let mut labels: Vec<String> =
            ranked.iter().copied().chain(unranked).take(COLOURS.len()).map(str::to_owned).collect();
        labels.sort();
        let names = Vec::from_iter(BTreeSet::from_iter(table.baselines.iter().map(|own| own.label.clone())));
        let panel = |groups: &[super::Group]| {
            let drawn = groups.iter().filter_map(|group| Some((labels.binary_search(&group.label).ok()?, group)));
            let curves = drawn.map(|(index, group)| (index, curve(group, report.axis)));
            let curves = curves.filter(|(_, points)| !points.is_empty()).collect();
            let baselines = table.baselines.iter().filter(|own| own.environment == groups[0].environment);
            let baselines =
                baselines.filter_map(|own| Some((names.binary_search(&own.label).ok()?, own.score))).collect();
            Panel { title: groups[0].environment.clone(), curves, baselines }
        };
        let panels =
            report.groups.par_chunk_by(|left, right| left.environment == right.environment).map(panel).collect();
        let note = (all.len() > labels.len()).then(|| format!("The best {} of {}", labels.len(), all.len()));
        Self {
            axis: report.axis,
            measure: table.metric.clone().unwrap_or("Return".to_owned()),
            labels,
            baselines: names,
            note,
            panels,
        }
    }

    pub fn svg(&self) -> Result<String> {
        // The back end keeps to whole units, so it is given small ones.
        const FINENESS: u32 = 4;
        let ((width, height), mut svg) = (self.size(), String::new());
        let (fine_width, fine_height) = (FINENESS * width, FINENESS * height);
        self.draw(SVGBackend::with_string(&mut svg, (fine_width, fine_height)), FINENESS, true)?;
        let size = |width, height| format!("width=\"{width}\" height=\"{height}\"");
        Ok(svg.replacen(&size(fine_width, fine_height), &(size(width, height) + " stroke-linejoin=\"round\""), 1))
    }

    /// The figure is drawn at twice its size and then shrunk, which smooths the lines.
    pub fn png(&self) -> Result<Vec<u8>> {
        let ((width, height), scale) = (self.size(), if self.panels.len() > 9 { 2 } else { 6 });
        let (width, height) = ((scale * width) as usize, (scale * height) as usize);
        crate::machine::ensure_fits("this figure", 4 * (width * height) as u64, "report on fewer environments")?;
        let mut pixels = vec![0; 3 * width * height];
        let backend = BitMapBackend::with_buffer(&mut pixels, (width as u32, height as u32));
        self.draw(backend, scale, false)?;
        Image::new(width, height, pixels)?.resized(width / 2, height / 2).to_png()
    }

    /// The rows and columns of panels, and the size of each.
    fn grid(&self) -> ((u32, u32), (u32, u32)) {
        let count = self.panels.len() as u32;
        let columns = if count <= 3 { count } else { count.isqrt() + u32::from(count.isqrt().pow(2) < count) };
        ((count.div_ceil(columns), columns), if count == 1 { (640, 400) } else { (400, 290) })
    }

    /// The lines of each entry, and how many entries stand side by side.
    fn legend(&self) -> (Vec<Vec<String>>, u32, u32) {
        let ((_, columns), (width, _)) = self.grid();
        let room = columns * width - 60;
        let wrap = |label: &String| {
            let mut lines: Vec<String> = Vec::new();
            let most = ((room - 40) / LETTER) as usize;
            for word in label.split(' ').map(|word| word.chars().take(most).collect::<String>()) {
                match lines.last_mut().filter(|line| line.chars().count() + word.chars().count() < most) {
                    Some(line) => *line += &format!(" {word}"),
                    None => lines.push(word),
                }
            }
            lines
        };
        let entries: Vec<Vec<String>> = self.labels.iter().chain(&self.baselines).chain(&self.note).map(wrap).collect();
        let entry_width =
            50 + LETTER * entries.iter().flatten().map(|line| line.chars().count()).max().unwrap_or(0) as u32;
        let across = (room / entry_width).clamp(1, entries.len() as u32);
        (entries, across, entry_width)
    }

    fn size(&self) -> (u32, u32) {
        let (((rows, columns), (width, height)), (entries, across, _)) = (self.grid(), self.legend());
        let lines: usize = entries.chunks(across as usize).filter_map(|row| row.iter().map(Vec::len).max()).sum();
        (columns * width, rows * height + LEGEND_ROW * lines as u32 + 12)
    }

    fn draw<B: DrawingBackend>(&self, backend: B, scale: u32, rounds_corners: bool) -> Result<()> {
        font::sans()?;
        let draw = || -> DrawResult<(), B> {
            let ((rows, columns), (_, height)) = self.grid();
            let whole = backend.into_drawing_area();
            whole.fill(&WHITE)?;
            let (above, below) = whole.split_vertically(scale * rows * height);
            for (area, panel) in above.split_evenly((rows as usize, columns as usize)).iter().zip(&self.panels) {
                self.draw_panel(area, panel, scale, rounds_corners)?;
            }
            self.draw_legend(&below, scale)?;
            whole.present()
        };
        draw().map_err(|cause| Error::invalid(format!("cannot draw the figure: {cause}")))
    }

    fn draw_panel<B: DrawingBackend>(
        &self,
        area: &DrawingArea<B, Shift>,
        panel: &Panel,
        scale: u32,
        rounds_corners: bool,
    ) -> DrawResult<(), B> {
        let points = || panel.curves.iter().flat_map(|(_, points)| points);
        let end = points().map(|point| point.x).reduce(f64::max).filter(|&end| end >= FINEST).unwrap_or(1.0);
        let levels = || panel.baselines.iter().map(|&(_, score)| score);
        let low = points().map(|point| point.band.0).chain(levels()).reduce(f64::min).unwrap_or(0.0);
        let high = points().map(|point| point.band.1).chain(levels()).reduce(f64::max).unwrap_or(1.0);
        let margin = (0.05 * (high - low)).max(1e-6 * high.abs()).max(if high - low < FINEST { 0.5 } else { 0.0 });
        let (unit, title) = match self.axis {
            Axis::Steps => (1.0, "Environment steps"),
            Axis::Time if end < 300.0 => (1.0, "Time (seconds)"),
            Axis::Time if end < 3.0 * 3600.0 => (60.0, "Time (minutes)"),
            Axis::Time => (3600.0, "Time (hours)"),
        };
        // The ticks are round numbers, so they have no more digits than the ends have at their spacing.
        let (largest, step) =
            (high.abs().max(low.abs()), 10_f64.powf(((high - low + 2.0 * margin) / 7.0).log10().floor()));
        let width = |end: f64| tick((end / step).round() * step, largest).chars().count() as u32;
        let widest_tick = width(low).max(width(high)).max(3);
        let mut chart = ChartBuilder::on(area)
            .caption(format!("{:.40}", panel.title), text(19, scale))
            .margin(8 * scale)
            .margin_right(22 * scale)
            .x_label_area_size(42 * scale)
            .y_label_area_size((30 + 9 * widest_tick) * scale)
            .build_cartesian_2d(0.0..end / unit, low - margin..high + margin)?;
        chart
            .configure_mesh()
            .x_labels(7)
            .y_labels(7)
            .max_light_lines(0)
            .bold_line_style(RGBColor(232, 232, 232).stroke_width(scale))
            .axis_style(INK.stroke_width(scale))
            .set_all_tick_mark_size(4 * scale)
            .label_style(text(15, scale))
            .axis_desc_style(text(16, scale))
            .x_label_formatter(&|&x| tick(x, end / unit))
            .y_label_formatter(&|&y| tick(y, largest))
            .x_desc(title)
            .y_desc(format!("{:.32}", self.measure))
            .draw()?;
        let opacity = (0.7 / panel.curves.len() as f64).min(0.17);
        for (index, points) in &panel.curves {
            let upper = points.iter().map(|point| (point.x / unit, point.band.1));
            let outline = upper.chain(points.iter().rev().map(|point| (point.x / unit, point.band.0)));
            chart.draw_series([Polygon::new(outline.collect::<Vec<_>>(), colour(*index).mix(opacity))])?;
        }
        for (index, points) in &panel.curves {
            let line: Vec<(f64, f64)> = points.iter().map(|point| (point.x / unit, point.mean)).collect();
            // In a bitmap a line's corners would grow spikes, so there it is drawn in pieces, with a dot at each joint.
            let pieces = line.windows(if rounds_corners { line.len() } else { 2 });
            chart.draw_series(pieces.map(|piece| PathElement::new(piece, colour(*index).stroke_width(2 * scale))))?;
            let joints = line.iter().filter(|_| !rounds_corners);
            chart.draw_series(joints.map(|&joint| Circle::new(joint, scale, colour(*index).filled())))?;
        }
        for &(index, score) in &panel.baselines {
            let ((dash, gap), line) = (dashes(index), [(0.0, score), (end / unit, score)]);
            chart.draw_series(DashedLineSeries::new(line, dash * scale, gap * scale, INK.stroke_width(scale)))?;
        }
        Ok(())
    }

    fn draw_legend<B: DrawingBackend>(&self, area: &DrawingArea<B, Shift>, scale: u32) -> DrawResult<(), B> {
        let (entries, across, entry_width) = self.legend();
        let left = self.size().0.saturating_sub(across * entry_width) / 2 + 20;
        let (at, mut top) = (|x: u32, y: u32| ((scale * x) as i32, (scale * y) as i32), LEGEND_ROW / 2 + 2);
        let style = text(16, scale).pos(Pos::new(HPos::Left, VPos::Center));
        for (row, entries) in entries.chunks(across as usize).enumerate() {
            for (column, lines) in entries.iter().enumerate() {
                let (x, index) = (left + column as u32 * entry_width, row * across as usize + column);
                if index < self.labels.len() {
                    area.draw(&PathElement::new([at(x, top), at(x + 22, top)], colour(index).stroke_width(3 * scale)))?;
                } else if index < self.labels.len() + self.baselines.len() {
                    let ((dash, gap), line) = (dashes(index - self.labels.len()), [at(x, top), at(x + 24, top)]);
                    area.draw(&DashedPathElement::new(line, dash * scale, gap * scale, INK.stroke_width(scale)))?;
                }
                for (line, y) in lines.iter().zip((top..).step_by(LEGEND_ROW as usize)) {
                    area.draw_text(line, &style, at(x + 28, y))?;
                }
            }
            top += LEGEND_ROW * entries.iter().map(Vec::len).max().unwrap_or(0) as u32;
        }
        Ok(())
    }
}

fn colour(index: usize) -> RGBColor {
    let [_, red, green, blue] = COLOURS[index].to_be_bytes();
    RGBColor(red, green, blue)
}

/// The length of a baseline's dashes, and of the gaps between them.
fn dashes(index: usize) -> (u32, u32) {
    ([6, 2, 14, 24][index % 4], [3, 8, 14][index / 4 % 3])
}

fn text(size: u32, scale: u32) -> TextStyle<'static> {
    (font::SANS, size * scale).into_font().color(&INK)
}

/// Writes a number as `250k` or `1.5M`, in the unit that suits the axis's largest value.
fn tick(value: f64, largest: f64) -> String {
    let units = [(1e9, (1e9, "G")), (1e6, (1e6, "M")), (1e4, (1e3, "k"))];
    let (unit, suffix) = units.into_iter().find(|&(least, _)| largest >= least).map_or((1.0, ""), |(_, unit)| unit);
    match (value / unit * 1e6).round() / 1e6 {
        0.0 => "0".to_owned(),
        rounded => format!("{rounded}{suffix}").replace('-', "−"),
    }
}
