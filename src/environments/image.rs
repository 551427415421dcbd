use crate::Result;
use crate::error::ensure;

/// A picture: rows from top to bottom, and red, green and blue for each pixel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    width: usize,
    height: usize,
    pixels: Vec<u8>,
}

impl Image {
    /// A picture of `width` × `height` × 3 bytes.
    pub fn new(width: usize, height: usize, pixels: Vec<u8>) -> Result<Self> {
        let count = pixels.len();
        let needed = width.saturating_mul(height).saturating_mul(3);
        ensure!(count == needed, "an RGB image of {width}×{height} needs {needed} bytes, not {count}");
        Ok(Self { width, height, pixels })
    }

    /// The pixels in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// The bytes.
    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }
}
