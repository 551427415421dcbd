//! The shapes of what layers give, and of the windows that slide over images.

use crate::error::ensure;
use crate::{Error, Result};

/// The most values under all the windows of one image, each counted as often as it is read.
const MAX_VALUES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub enum Shape {
    #[display("a vector of {_0}")]
    Vector(usize),
    #[display("an image of ({}, {}, {})", _0.channels, _0.height, _0.width)]
    Image(Grid),
    /// A row for each member of a set that is present. `set` is the index of its part, unless the rows are those of a pick.
    #[display("members of {width} values each")]
    Members { set: Option<usize>, most: usize, width: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Shape {
    /// The values of a vector, of one cell of an image, or of one member of a set.
    pub fn width(self) -> usize {
        match self {
            Self::Vector(width) | Self::Members { width, .. } => width,
            Self::Image(grid) => grid.channels,
        }
    }

    pub fn with_width(self, width: usize) -> Self {
        match self {
            Self::Vector(_) => Self::Vector(width),
            Self::Members { set, most, .. } => Self::Members { set, most, width },
            Self::Image(grid) => Self::Image(Grid { channels: width, ..grid }),
        }
    }

    pub fn size(self) -> usize {
        match self {
            Self::Vector(width) => width,
            Self::Members { most, width, .. } => most.saturating_mul(width),
            Self::Image(grid) => grid.channels.saturating_mul(grid.height).saturating_mul(grid.width),
        }
    }
}

/// The square that a convolution or a pooling slides over an image.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub input: Grid,
}

impl Window {
    /// `what` is the kind of the layer `name`.
    pub fn over(what: &str, name: &str, input: Shape, [kernel, stride, padding]: [usize; 3]) -> Result<Self> {
        let Shape::Image(input @ Grid { channels, height, width }) = input else {
            return Err(Error::invalid(format!(
                "{what} needs images of (channels, height, width), and layer {name} is given {input}; layers on images \
                 come first in the trunk"
            )));
        };
        let padded = height.min(width).saturating_add(padding.saturating_mul(2));
        let fits = stride >= 1 && (1..=padded).contains(&kernel);
        ensure!(fits, "{what} of kernel {kernel} and stride {stride} does not fit an image of {height}×{width}");
        ensure!(padding <= height.max(width), "a padding of {padding} is wider than an image of {height}×{width}");
        let window = Self { kernel, stride, padding, input };
        let sizes = [kernel, kernel, channels, window.output().height, window.output().width];
        let values = sizes.into_iter().fold(1, usize::saturating_mul);
        ensure!(values <= MAX_VALUES, "layer {name} reads over {MAX_VALUES} values of an image, which is the limit");
        Ok(window)
    }

    /// The grid of the windows' positions, with the input's channels.
    #[inline]
    pub fn output(self) -> Grid {
        let along = |side: usize| (side + 2 * self.padding - self.kernel) / self.stride + 1;
        Grid { height: along(self.input.height), width: along(self.input.width), ..self.input }
    }

    /// This window, counted in cells of `side` pixels across.
    pub fn in_cells(self, side: usize) -> Self {
        let input = Grid { height: self.input.height / side, width: self.input.width / side, ..self.input };
        Self { kernel: self.kernel / side, stride: self.stride / side, padding: self.padding / side, input }
    }
}
