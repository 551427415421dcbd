//! The rows of a log that is a CSV file.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use csv::StringRecord;

use super::{LogFormat, LogImporter};
use crate::error::ensure;
use crate::settings::spreadsheet::{Sheet, cells_in, line_at, places_of, unreadable};
use crate::{Error, Result};

impl LogImporter {
    /// Adds the rows of a CSV file, whose header has the format's columns among any others. Cells may be parted by commas, semicolons
    /// or tabs, `true` and `false` are 1 and 0, and an episode's name is any text. An error names the line.
    pub fn add_csv(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let (path, format) = (path.as_ref(), self.reader.format.clone());
        ensure!(path.is_file(), "{} is not a file", path.display());
        let (names, mut row) = (Vec::from_iter(format.columns().map(String::as_str)), StringRecord::new());
        let open = || File::open(path).map_err(|cause| Error::io("read", path, cause));
        let mut sheet = Sheet::open(open, &names).map_err(|error| error.context(path.display()))?;
        if let Some(name) = names.iter().find(|name| places_of(name, &sheet.header).len() > 1) {
            return Err(Error::invalid(format!("{} has several columns called `{name}`", path.display())));
        }
        // Each file's episodes are its own.
        (self.episode, self.waiting, self.reached) = (None, None, None);
        self.earlier_episodes.clear();
        let (mut values, mut episodes) = (Vec::new(), HashMap::new());
        while sheet.reader.read_record(&mut row).map_err(|cause| unreadable(cause).context(path.display()))? {
            // Files that were joined end to end have their header again.
            if cells_in(&row) == 0 || row == sheet.header {
                continue;
            }
            read_row(&sheet, &row, &format, &mut episodes, &mut values).and_then(|()| self.push(&values)).map_err(
                |error| {
                    let text = std::fs::read_to_string(path).unwrap_or_default();
                    error.context(format!(
                        "{}, line {}",
                        path.display(),
                        line_at(&text, sheet.reader.position().byte() as usize)
                    ))
                },
            )?;
        }
        Ok(())
    }
}

/// `episodes` numbers the names of the episodes so far.
fn read_row(
    sheet: &Sheet<File>,
    row: &StringRecord,
    format: &LogFormat,
    episodes: &mut HashMap<String, usize>,
    values: &mut Vec<f64>,
) -> Result<()> {
    sheet.check_width(row)?;
    values.clear();
    let episode = format.episode.as_ref().map(|_| sheet.columns.len() - format.next_observations.len() - 1);
    for (index, name) in format.columns().enumerate() {
        let (cell, count) = (sheet.cell(row, index), episodes.len());
        ensure!(!cell.is_empty(), "`{name}` is empty; fill it in, or end the episode before this row and drop it");
        values.push(match cell {
            _ if Some(index) == episode => *episodes.entry(cell.to_owned()).or_insert(count) as f64,
            _ if cell.eq_ignore_ascii_case("true") => 1.0,
            _ if cell.eq_ignore_ascii_case("false") => 0.0,
            _ => sheet.number(cell).map_err(|cause| Error::invalid(format!("`{name}` is `{cell:.40}`, {cause}")))?,
        });
    }
    Ok(())
}
