use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use minifb::{InputCallback, Key, ScaleMode, WindowOptions};

use crate::environments::Image;
use crate::host::by_interface;
use crate::{Error, ErrorKind, Result};

/// A small picture is enlarged, by a whole number, to at most this height.
const HEIGHT: usize = 640;
/// How often a window that is waiting looks for keys and clicks.
const POLLING: Duration = Duration::from_millis(50);

/// Shows pictures at a steady rate. It opens with the first, and on Linux needs X11 or XWayland.
#[derive(Debug)]
pub struct Window {
    title: String,
    period: Duration,
    /// The earliest time for the next picture.
    pub(super) due: Instant,
    window: Option<minifb::Window>,
    escape: Escape,
}

/// Whether Escape has been pressed. Polling would miss a tap that falls between two pictures.
#[derive(Clone, Debug, Default)]
struct Escape(Rc<Cell<bool>>);

impl InputCallback for Escape {
    fn add_char(&mut self, _: u32) {}

    fn set_key_state(&mut self, key: Key, is_down: bool) {
        self.0.update(|was| was || key == Key::Escape && is_down);
    }
}

impl Window {
    /// A window that shows at most `fps` pictures a second.
    pub fn new(title: impl Into<String>, fps: f64) -> Result<Self> {
        super::check_fps(fps)?;
        // X11 takes a title as a C string.
        let title = title.into().replace('\0', " ");
        let period = Duration::from_secs_f64(fps.recip());
        Ok(Self { title, period, due: Instant::now(), window: None, escape: Escape::default() })
    }

    /// Waits until the picture is due, and shows it. Gives false once the window has been closed, or Escape pressed.
    pub fn show(&mut self, picture: &Image) -> Result<bool> {
        let zoom = (HEIGHT / picture.height().max(1)).max(1);
        let (width, height) = (zoom * picture.width(), zoom * picture.height());
        let window = match &mut self.window {
            Some(window) => window,
            none => none.insert(open(&self.title, width, height, self.escape.clone())?),
        };
        let is_open = |window: &minifb::Window| window.is_open() && !self.escape.0.get();
        while let Some(wait) = self.due.checked_duration_since(Instant::now()).filter(|_| is_open(window)) {
            std::thread::sleep(wait.min(POLLING));
            window.update();
        }
        if !is_open(window) {
            return Ok(false);
        }
        // A picture that is late delays the rest by no more than it must, and they do not rush to catch up.
        self.due = (self.due + self.period).max(Instant::now());
        let packed = |[red, green, blue]: [u8; 3]| u32::from_be_bytes([0, red, green, blue]);
        let pixels = (0..height).flat_map(|y| (0..width).map(move |x| packed(picture.pixel(x / zoom, y / zoom))));
        let failed = |cause| Error::new(ErrorKind::Unavailable, format!("cannot draw in the window: {cause}"));
        window.update_with_buffer(&Vec::from_iter(pixels), width, height).map_err(failed)?;
        Ok(is_open(window))
    }
}

fn open(title: &str, width: usize, height: usize, escape: Escape) -> Result<minifb::Window> {
    let options = WindowOptions { resize: true, scale_mode: ScaleMode::AspectRatioStretch, ..WindowOptions::default() };
    let mut window = minifb::Window::new(title, width, height, options).map_err(|cause| {
        let command = "`autodidact watch ENV MODEL --record FILE`";
        let remedy =
            format!("with no display, {} writes a .gif or an .mp4", by_interface(command, "a `Recording`", command));
        Error::new(ErrorKind::Unavailable, format!("cannot open a window ({cause}); {remedy}"))
    })?;
    window.set_target_fps(0);
    window.set_input_callback(Box::new(escape));
    Ok(window)
}
