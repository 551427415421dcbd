use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::{Logger, Scalars};
use crate::checkpoint::write_atomically;
use crate::{Error, Result};

const STEP_COLUMN: &str = "time/total_timesteps";

/// Writes a `progress.csv` as Stable-Baselines3 does: a column for each name, and an empty cell for a missing value.
#[derive(Debug)]
pub struct CsvLogger {
    path: PathBuf,
    columns: Vec<String>,
}

impl CsvLogger {
    /// Starts the file, replacing any that is there.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let logger = Self { path: path.as_ref().to_owned(), columns: vec![STEP_COLUMN.to_owned()] };
        std::fs::write(&logger.path, format!("{STEP_COLUMN}\n"))
            .map_err(|cause| Error::io("create", &logger.path, cause))?;
        Ok(logger)
    }

    /// The file's rows under the present header, padded to its width.
    fn widened(&self) -> csv::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut writer = csv::Writer::from_writer(&mut bytes);
        writer.write_record(&self.columns)?;
        for row in csv::Reader::from_path(&self.path)?.records() {
            writer.write_record(row?.iter().chain(std::iter::repeat("")).take(self.columns.len()))?;
        }
        drop(writer);
        Ok(bytes)
    }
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
            write_atomically(&self.path, &self.widened().map_err(|cause| Error::io("rewrite", &self.path, cause))?)?;
        }
        let cells = self.columns[1..].iter().map(|name| scalars.get(name).map(cell).unwrap_or_default());
        let row = std::iter::once(step.to_string()).chain(cells).collect::<Vec<_>>().join(",") + "\n";
        let append = || File::options().append(true).open(&self.path)?.write_all(row.as_bytes());
        append().map_err(|cause| Error::io("write", &self.path, cause))
    }
}

fn cell(value: f64) -> String {
    if value.fract() == 0.0 && value.abs() < 1e15 { format!("{value}") } else { format!("{value:?}").to_lowercase() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_name_joins_the_header_and_old_rows_are_padded() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("progress.csv");
        let mut logger = CsvLogger::create(&path).unwrap();
        for (step, name, value) in [(10, "a", 1.0), (20, "b,c", 1e-7), (30, "a", f64::NAN)] {
            let mut scalars = Scalars::default();
            scalars.set(name, value);
            logger.scalars(step, &scalars).unwrap();
        }
        let expected = "time/total_timesteps,a,\"b,c\"\n10,1,\n20,,1e-7\n30,nan,\n";
        assert_eq!(std::fs::read_to_string(path).unwrap(), expected);
    }
}
