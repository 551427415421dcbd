use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::{Logger, PROGRESS_FILE, Scalars};
use crate::checkpoint::write_atomically;
use crate::{Error, Result};

const STEP_COLUMN: &str = "time/total_timesteps";

/// Writes a `progress.csv` as Stable-Baselines3 does: a column for each name, and an empty cell for a missing value.
#[derive(Debug)]
pub(crate) struct CsvLogger {
    path: PathBuf,
    columns: Vec<String>,
}

impl CsvLogger {
    /// Goes on at the end of the file, or starts it if it is missing.
    pub fn open(path: PathBuf) -> Result<Self> {
        let mut columns = if path.exists() { read(&path, 1)?.concat() } else { Vec::new() };
        if columns.is_empty() {
            columns.push(STEP_COLUMN.to_owned());
            write_atomically(&path, format!("{STEP_COLUMN}\n").as_bytes())?;
        }
        Ok(Self { path, columns })
    }
}

/// The first `count` rows, of which the header is one.
fn read(path: &Path, count: usize) -> Result<Vec<Vec<String>>> {
    let rows = || -> csv::Result<_> {
        let reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_path(path)?;
        reader.into_deserialize().take(count).collect()
    };
    rows().map_err(|cause| Error::io("read", path, cause))
}

/// A `progress.csv` that has been read, ours or Stable-Baselines3's. One that is missing is empty.
pub(crate) struct ProgressTable(Vec<Vec<String>>);

impl ProgressTable {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(PROGRESS_FILE);
        Ok(Self(if path.exists() { read(&path, usize::MAX)? } else { Vec::new() }))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.first().into_iter().flatten().map(String::as_str)
    }

    /// The step and the value of each row that has a number under this name.
    pub fn column(&self, name: &str) -> impl Iterator<Item = (u64, f64)> + use<'_> {
        let [steps, own] = [STEP_COLUMN, name].map(|name| self.names().position(|known| known == name));
        let rows = self.0.iter().skip(1);
        rows.filter_map(move |row| Some((row.get(steps?)?.parse().ok()?, row.get(own?)?.parse().ok()?)))
    }
}

/// The number of rows, with the header, and the number of columns.
pub(super) fn size(path: &Path) -> Result<(usize, usize)> {
    read(path, usize::MAX).map(|rows| (rows.len(), rows.first().map_or(0, Vec::len)))
}

/// Cuts the file to at most this many rows, and cuts or pads it to this many columns, under a new header if given.
pub(super) fn reshape(path: &Path, (height, width): (usize, usize), header: Option<&[String]>) -> Result<()> {
    let (rows, mut writer) = (read(path, height)?, csv::Writer::from_writer(Vec::new()));
    let width = width.min(header.or(rows.first().map(Vec::as_slice)).map_or(0, <[String]>::len));
    for row in header.into_iter().chain(rows.iter().map(Vec::as_slice).skip(usize::from(header.is_some()))) {
        let cells = row.iter().map(String::as_str).chain(std::iter::repeat("")).take(width);
        writer.write_record(cells).map_err(|cause| Error::io("rewrite", path, cause))?;
    }
    let bytes = writer.into_inner().map_err(|cause| Error::io("rewrite", path, cause))?;
    if std::fs::read(path).is_ok_and(|present| present == bytes) { Ok(()) } else { write_atomically(path, &bytes) }
}

impl Logger for CsvLogger {
    fn scalars(&mut self, step: u64, scalars: &Scalars) -> Result<()> {
        let width = self.columns.len();
        for (name, _) in scalars.iter() {
            if !self.columns.iter().any(|column| column == name) {
                self.columns.push(name.to_owned());
            }
        }
        if self.columns.len() > width {
            reshape(&self.path, (usize::MAX, self.columns.len()), Some(&self.columns))?;
        }
        let cells = self.columns[1..].iter().map(|name| scalars.get(name).map(cell).unwrap_or_default());
        let row = std::iter::once(step.to_string()).chain(cells).collect::<Vec<_>>().join(",") + "\n";
        let append = || File::options().append(true).open(&self.path)?.write_all(row.as_bytes());
        append().map_err(|cause| Error::io("write", &self.path, cause))
    }
}

/// Writes a number as Python would read it, and a whole one without a point.
pub(super) fn cell(value: f64) -> String {
    if value.fract() == 0.0 && value.abs() < 1e15 { format!("{value}") } else { format!("{value:?}").to_lowercase() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_name_joins_the_header_and_old_rows_are_padded() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("progress.csv");
        let mut logger = CsvLogger::open(path.clone()).unwrap();
        for (step, name, value) in [(10, "a", 1.0), (20, "b,c", 1e-7), (30, "a", f64::NAN)] {
            let mut scalars = Scalars::default();
            scalars.set(name, value);
            logger.scalars(step, &scalars).unwrap();
        }
        let expected = "time/total_timesteps,a,\"b,c\"\n10,1,\n20,,1e-7\n30,nan,\n";
        assert_eq!(std::fs::read_to_string(path).unwrap(), expected);
    }
}
