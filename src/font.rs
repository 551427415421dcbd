//! The font of every picture. It is built in, so no machine needs one of its own.

use crate::{Error, Result};

/// The font's family and its fallbacks, as an SVG names them.
pub(crate) const SANS: &str = "DejaVu Sans, Verdana, sans-serif";

/// Registers the font for drawing, and gives its family.
pub(crate) fn sans() -> Result<&'static str> {
    let registered = plotters::style::register_font(SANS, plotters::style::FontStyle::Normal, dejavu::sans::regular());
    registered.map(|()| SANS).map_err(|_| Error::invalid("the font is damaged"))
}
