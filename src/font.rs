//! The font of every picture. It is built in, so no machine needs one of its own.

use crate::{Error, Result};

/// Its names as an SVG gives them.
pub(crate) const SANS: &str = "DejaVu Sans, Verdana, sans-serif";

/// Makes it ready to draw with, and gives those.
pub(crate) fn sans() -> Result<&'static str> {
    let registered = plotters::style::register_font(SANS, plotters::style::FontStyle::Normal, dejavu::sans::regular());
    registered.map(|()| SANS).map_err(|_| Error::invalid("the font is damaged"))
}
