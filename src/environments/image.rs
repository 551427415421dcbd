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

    pub(crate) fn from_fn(width: usize, height: usize, pixel: impl Fn(usize, usize) -> [u8; 3]) -> Self {
        let pixels = Vec::from_iter((0..width * height).map(|index| pixel(index % width, index / width)));
        Self { width, height, pixels: pixels.into_flattened() }
    }

    pub(crate) fn pixel(&self, x: usize, y: usize) -> [u8; 3] {
        self.pixels.as_chunks().0[y * self.width + x]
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

    /// The bytes of a PNG file.
    #[cfg(feature = "cli")]
    pub fn to_png(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.width as u32, self.height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(&self.pixels));
        written.map_err(|cause| crate::Error::invalid(format!("cannot make a PNG of this picture: {cause}")))?;
        Ok(bytes)
    }

    /// Each new pixel is the mean of the area that it covers.
    #[cfg(feature = "cli")]
    pub(crate) fn resized(&self, width: usize, height: usize) -> Self {
        let mut resize = super::AreaResize::new((self.height, self.width), (height, width));
        let (mut pixels, mut plane) = (vec![0; 3 * width * height], vec![0; width * height]);
        for channel in 0..3 {
            resize.bytes(&self.pixels[channel..].iter().step_by(3).copied().collect::<Vec<_>>(), &mut plane);
            pixels[channel..].iter_mut().step_by(3).zip(&plane).for_each(|(pixel, &value)| *pixel = value);
        }
        Self { width, height, pixels }
    }
}
