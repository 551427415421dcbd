use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use crate::checkpoint::{put_in_place, unfinished_file};
use crate::environments::Image;
use crate::error::ensure;
use crate::{Error, ErrorKind, Result};

/// The shortest delay of a GIF's frame, in hundredths of a second. Browsers slow down any that is shorter.
const SHORTEST_DELAY: u64 = 2;

/// Writes pictures of one size as a `.gif`, or as an `.mp4` through `ffmpeg`. It needs no display.
#[derive(derive_more::Debug)]
#[debug("Recording {{ path: {path:?}, .. }}")]
#[must_use = "the file appears with `finish`"]
pub struct Recording {
    path: PathBuf,
    file: NamedTempFile,
    fps: f64,
    size: (usize, usize),
    encoder: Encoder,
}

enum Encoder {
    Gif(Gif),
    Ffmpeg(Ffmpeg),
}

impl Recording {
    /// Starts with this picture. The kind of file follows from its name.
    pub fn create(path: impl AsRef<Path>, fps: f64, first: &Image) -> Result<Self> {
        let (path, size) = (path.as_ref(), (first.width(), first.height()));
        super::check_fps(fps)?;
        let is = |kind: &str| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(kind));
        ensure!(is("gif") || is("mp4"), "{} must end in .gif or .mp4", path.display());
        let is_possible = |side| (1..=usize::from(u16::MAX)).contains(&side);
        ensure!(is_possible(size.0) && is_possible(size.1), "a picture of {}×{} cannot be recorded", size.0, size.1);
        let unwritable = |cause| Error::io("write", path, cause);
        let file = unfinished_file(path).map_err(unwritable)?;
        let encoder = match is("gif") {
            true => Encoder::Gif(Gif::start(&file, size).map_err(unwritable)?),
            false => Encoder::Ffmpeg(Ffmpeg::start(file.path(), fps, size)?),
        };
        let mut recording = Self { path: path.to_owned(), file, fps, size, encoder };
        recording.add(first).map(|()| recording)
    }

    /// Adds the next picture.
    pub fn add(&mut self, picture: &Image) -> Result<()> {
        let size = (picture.width(), picture.height());
        ensure!(size == self.size, "a recording of {:?} pixels cannot take a picture of {size:?}", self.size);
        let added = match &mut self.encoder {
            Encoder::Gif(gif) => gif.add(picture, self.fps),
            Encoder::Ffmpeg(ffmpeg) => ffmpeg.add(picture),
        };
        added.map_err(|cause| Error::io("write", &self.path, cause))
    }

    /// Ends the file, and gives it its name.
    pub fn finish(self) -> Result<()> {
        let ended = match self.encoder {
            Encoder::Gif(gif) => gif.encoder.into_inner().map_err(io::Error::other).and_then(|mut file| file.flush()),
            Encoder::Ffmpeg(mut ffmpeg) => ffmpeg.end(),
        };
        ended.and_then(|()| put_in_place(self.file, &self.path)).map_err(|cause| Error::io("write", &self.path, cause))
    }
}

struct Gif {
    encoder: gif::Encoder<BufWriter<File>>,
    shown: Option<Image>,
    pictures: u64,
    /// The length so far, in hundredths of a second.
    time: u64,
}

impl Gif {
    fn start(file: &NamedTempFile, (width, height): (usize, usize)) -> io::Result<Self> {
        let encoder = gif::Encoder::new(BufWriter::new(file.reopen()?), width as u16, height as u16, &[]);
        let mut encoder = encoder.map_err(io::Error::other)?;
        encoder.set_repeat(gif::Repeat::Infinite).map_err(io::Error::other)?;
        Ok(Self { encoder, shown: None, pictures: 0, time: 0 })
    }

    /// Above 50 a second, pictures are left out so that the speed stays right. Only what has changed is stored.
    fn add(&mut self, picture: &Image, fps: f64) -> io::Result<()> {
        self.pictures += 1;
        let delay = ((100.0 * self.pictures as f64 / fps).round() as u64).saturating_sub(self.time);
        if delay == 0 && self.shown.is_some() {
            return Ok(());
        }
        let whole = [0, 0, picture.width(), picture.height()];
        let [left, top, right, bottom] = self.shown.as_ref().map_or(whole, |shown| changed(shown, picture));
        let part = Image::from_fn(right - left, bottom - top, |x, y| picture.pixel(left + x, top + y));
        let mut frame = gif::Frame::from_rgb_speed(part.width() as u16, part.height() as u16, part.pixels(), 10);
        (frame.left, frame.top, frame.delay) = (left as u16, top as u16, delay.max(SHORTEST_DELAY) as u16);
        frame.dispose = gif::DisposalMethod::Keep;
        (self.time, self.shown) = (self.time + u64::from(frame.delay), Some(picture.clone()));
        self.encoder.write_frame(&frame).map_err(io::Error::other)
    }
}

/// The left, top, right and bottom of a rectangle that holds every difference, and at least one pixel.
fn changed(before: &Image, after: &Image) -> [usize; 4] {
    let places = (0..after.height()).flat_map(|y| (0..after.width()).map(move |x| (x, y)));
    let differences =
        places.filter(|&(x, y)| before.pixel(x, y) != after.pixel(x, y)).map(|(x, y)| [x, y, x + 1, y + 1]);
    let both = |a: [usize; 4], b: [usize; 4]| [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])];
    differences.reduce(both).unwrap_or([0, 0, 1, 1])
}

/// A running `ffmpeg`, whose messages go to standard error.
struct Ffmpeg(Child);

impl Ffmpeg {
    fn start(output: &Path, fps: f64, (width, height): (usize, usize)) -> Result<Self> {
        let mut command = Command::new("ffmpeg");
        command.args(["-loglevel", "error", "-y", "-f", "rawvideo", "-pix_fmt", "rgb24"]);
        command.args(["-s", &format!("{width}x{height}"), "-r", &fps.to_string(), "-i", "pipe:"]);
        // Most players take only this format of pixels, and it needs even sides.
        command.args(["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", "-f", "mp4"]);
        // Otherwise a colon in the name would be read as a protocol.
        command.arg(std::ffi::OsString::from_iter(["file:".as_ref(), output.as_os_str()]));
        // In its own process group, ffmpeg misses the terminal's Ctrl-C and can finish the file.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().map(Self).map_err(|cause| {
            Error::new(ErrorKind::Unavailable, format!("cannot run `ffmpeg`: {cause}; install it, or record a .gif"))
        })
    }

    fn add(&mut self, picture: &Image) -> io::Result<()> {
        let written = self.0.stdin.iter_mut().try_for_each(|input| input.write_all(picture.pixels()));
        written.or_else(|cause| self.end().and(Err(cause)))
    }

    /// Waits for ffmpeg to finish. `Child::wait` closes its input first.
    fn end(&mut self) -> io::Result<()> {
        let status = self.0.wait()?;
        if status.success() { Ok(()) } else { Err(io::Error::other(format!("ffmpeg failed ({status})"))) }
    }
}

impl Drop for Ffmpeg {
    fn drop(&mut self) {
        self.end().ok();
    }
}
