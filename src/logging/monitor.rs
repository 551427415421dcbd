use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::unix_time;
use crate::{Error, Result};

/// Writes a row for each episode to a `monitor.csv`, which Stable-Baselines3's `load_results` reads.
#[derive(Debug)]
pub(crate) struct Monitor {
    path: PathBuf,
    file: BufWriter<File>,
    start: f64,
}

impl Monitor {
    /// Starts the file, or goes on at its end. Its clock goes on from the last row, so a pause in a run does not count.
    pub fn open(path: impl AsRef<Path>, environment: &str) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let file = File::options().create(true).read(true).append(true).open(&path);
        let file =
            file.and_then(|file| Ok((BufReader::new(&file).lines().try_fold(None, |_, line| line.map(Some))?, file)));
        let (last_line, file) = file.map_err(|cause| Error::io("open", &path, cause))?;
        let elapsed = last_line.as_ref().and_then(|row| row.rsplit(',').next()?.parse().ok()).unwrap_or(0.0);
        let mut monitor = Self { path, file: BufWriter::new(file), start: unix_time() - elapsed };
        if last_line.is_some() {
            return Ok(monitor);
        }
        let header = serde_json::json!({ "t_start": monitor.start, "env_id": environment });
        // The comment ends in LF and the rows in CRLF, as in Stable-Baselines3's own files.
        monitor.write(format_args!("#{header}\nr,l,t\r\n"))?;
        monitor.flush()?;
        Ok(monitor)
    }

    /// Adds an episode's raw return and its length in steps.
    pub fn episode(&mut self, episode_return: f64, length: u64) -> Result<()> {
        let rounded = |value: f64| (value * 1e6).round() / 1e6;
        let seconds = unix_time() - self.start;
        self.write(format_args!("{:?},{length},{seconds:.6}\r\n", rounded(episode_return)))
    }

    /// Hands the rows so far to the operating system.
    pub fn flush(&mut self) -> Result<()> {
        self.file.flush().map_err(|cause| Error::io("write", &self.path, cause))
    }

    fn write(&mut self, text: std::fmt::Arguments) -> Result<()> {
        // One call for the whole row, so that the buffer never spills half of one.
        self.file.write_all(text.to_string().as_bytes()).map_err(|cause| Error::io("write", &self.path, cause))
    }
}
