use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use super::progress_csv::cell;
use super::unix_time;
use crate::checkpoint::write_atomically;
use crate::{Error, Result};

const COLUMNS: [&str; 3] = ["r", "l", "t"];

/// Writes a row for each episode to a `monitor.csv`, which Stable-Baselines3's `load_results` reads. A column for each metric follows
/// the return, the length and the time.
const BUFFER_BYTES: usize = 8192;

#[derive(Debug)]
pub(crate) struct Monitor {
    path: PathBuf,
    /// The rows that have not been written. The file is not kept open, since Windows could then not replace it for a new column.
    rows: String,
    start: f64,
    metrics: Vec<String>,
}

impl Monitor {
    /// Starts the file, or goes on at its end. Its clock goes on from the last row, so a pause in a run does not count.
    pub fn open(path: PathBuf, environment: &str) -> Result<Self> {
        let unopened = |cause| Error::io("open", &path, cause);
        let file = File::options().create(true).read(true).append(true).open(&path).map_err(unopened)?;
        let last_line = BufReader::new(&file).lines().try_fold(None, |_, line| line.map(Some)).map_err(unopened)?;
        let elapsed = last_line.as_ref().and_then(|row| row.split(',').nth(2)?.parse().ok()).unwrap_or(0.0);
        let mut monitor = Self { metrics: metrics_in(&path)?, path, rows: String::new(), start: unix_time() - elapsed };
        if last_line.is_none() {
            let header = serde_json::json!({ "t_start": monitor.start, "env_id": environment });
            // The comment ends in LF and the rows in CRLF, as in Stable-Baselines3's own files.
            monitor.write(format!("#{header}\nr,l,t\r\n"))?;
            monitor.flush()?;
        }
        Ok(monitor)
    }

    /// Adds an episode's raw return, its length in steps, and its metrics, whose names hold no line break.
    pub fn episode(&mut self, episode_return: f64, length: u64, metrics: &[(String, f64)]) -> Result<()> {
        let (rounded, known) = (|value: f64| (value * 1e6).round() / 1e6, self.metrics.len());
        for (name, _) in metrics {
            if !self.metrics.contains(name) {
                self.metrics.push(name.clone());
            }
        }
        if self.metrics.len() > known {
            self.flush()?;
            set_metrics(&self.path, &self.metrics)?;
        }
        let value = |column: &String| metrics.iter().find(|(name, _)| name == column).map(|&(_, value)| cell(value));
        let cells =
            String::from_iter(self.metrics.iter().map(|column| format!(",{}", value(column).unwrap_or_default())));
        let seconds = unix_time() - self.start;
        self.write(format!("{:?},{length},{seconds:.6}{cells}\r\n", rounded(episode_return)))
    }

    /// Hands the rows so far to the operating system.
    pub fn flush(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        let append = || File::options().append(true).open(&self.path)?.write_all(rows.as_bytes());
        if rows.is_empty() { Ok(()) } else { append().map_err(|cause| Error::io("write", &self.path, cause)) }
    }

    fn write(&mut self, text: String) -> Result<()> {
        self.rows += &text;
        if self.rows.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.flush().ok();
    }
}

/// The names of the columns after the first three.
pub(super) fn metrics_in(path: &Path) -> Result<Vec<String>> {
    let reader = csv::ReaderBuilder::new().comment(Some(b'#')).from_path(path);
    let header =
        reader.and_then(|mut reader| reader.headers().cloned()).map_err(|cause| Error::io("read", path, cause))?;
    Ok(header.iter().skip(COLUMNS.len()).map(str::to_owned).collect())
}

/// Pads or cuts every row to these columns. Cutting undoes padding to the byte.
pub(super) fn set_metrics(path: &Path, metrics: &[String]) -> Result<()> {
    let text = std::fs::read_to_string(path).map_err(|cause| Error::io("read", path, cause))?;
    let (mut lines, width) = (text.lines(), COLUMNS.len() + metrics.len());
    let title = format!("{}\n", lines.next().unwrap_or_default());
    let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(title.into_bytes());
    let header = Vec::from_iter(COLUMNS.into_iter().chain(metrics.iter().map(String::as_str)));
    let rows = lines.skip(1).map(|row| Vec::from_iter(row.split(',').chain(std::iter::repeat("")).take(width)));
    for row in std::iter::once(header).chain(rows) {
        writer.write_record(row).map_err(|cause| Error::io("rewrite", path, cause))?;
    }
    write_atomically(path, &writer.into_inner().map_err(|cause| Error::io("rewrite", path, cause))?)
}
