//! CSV files as spreadsheets save them: with any usual separator, with titles above the header, and with decimal commas.

use std::io::Read;

use csv::{Reader, ReaderBuilder, StringRecord};

use crate::error::ensure;
use crate::{Error, Result};

/// How far down the header may be.
pub(crate) const MAX_TITLE_LINES: usize = 20;

/// A file that has been read up to the end of its header.
pub(crate) struct Sheet<R> {
    pub reader: Reader<R>,
    /// The cells above the header, and then the header's.
    pub title: Vec<String>,
    pub header: StringRecord,
    /// The place of each column that was asked for.
    pub columns: Vec<usize>,
    separator: u8,
}

impl<R: Read> Sheet<R> {
    /// Finds the first row that has all these names, in any letter case. They settle the separator, where a guess from the rows could
    /// be misled by decimal commas and padded cells.
    pub fn open(source: impl Fn() -> Result<R>, names: &[&str]) -> Result<Self> {
        // The row that comes nearest to being the header is the one that an error offers names from.
        let mut nearest = ((0, 0), StringRecord::new());
        for separator in *b",;\t" {
            let mut builder = ReaderBuilder::new();
            let mut reader = builder.has_headers(false).flexible(true).delimiter(separator).from_reader(source()?);
            let (mut title, mut header) = (Vec::new(), StringRecord::new());
            for _ in 0..MAX_TITLE_LINES {
                if !reader.read_record(&mut header).map_err(unreadable)? {
                    break;
                }
                title.extend(header.iter().map(str::to_owned));
                let columns = Vec::from_iter(names.iter().filter_map(|name| places_of(name, &header).first().copied()));
                if columns.len() == names.len() {
                    return Ok(Self { reader, title, header, columns, separator });
                }
                let words = header.iter().filter(|cell| cell.trim().starts_with(char::is_alphabetic)).count();
                if (columns.len(), words) > nearest.0 {
                    nearest = ((columns.len(), words), header.clone());
                }
            }
        }
        let missing = names.iter().find(|name| places_of(name, &nearest.1).is_empty()).unwrap_or(&"");
        Err(Error::unknown(format!("it has no column `{missing}`"), missing, nearest.1.iter().map(str::trim)))
    }

    /// Refuses a row whose cells may have slipped.
    pub fn check_width(&self, row: &StringRecord) -> Result<()> {
        let (cells, width) = (cells_in(row), cells_in(&self.header));
        ensure!(cells <= width, "it has {cells} cells under a header of {width}; a number with a comma needs quotes");
        Ok(())
    }

    /// The text of the column that was asked for at this index.
    pub fn cell<'a>(&self, row: &'a StringRecord, index: usize) -> &'a str {
        row.get(self.columns[index]).unwrap_or_default().trim()
    }

    /// A cell's number. An error completes "it is `CELL`, …".
    pub fn number(&self, cell: &str) -> Result<f64, &'static str> {
        number(cell, self.separator)
    }
}

/// The columns of exactly this name, or else those that have it in another letter case.
pub(crate) fn places_of(name: &str, header: &StringRecord) -> Vec<usize> {
    let places = |is_same: &dyn Fn(&str) -> bool| {
        Vec::from_iter(header.iter().enumerate().filter(|(_, cell)| is_same(cell.trim())).map(|(place, _)| place))
    };
    let exact = places(&|cell| cell == name.trim());
    if exact.is_empty() { places(&|cell| cell.to_lowercase() == name.trim().to_lowercase()) } else { exact }
}

pub(crate) fn unreadable(cause: csv::Error) -> Error {
    match cause.kind() {
        csv::ErrorKind::Utf8 { .. } => Error::invalid("it is not UTF-8; save it as UTF-8"),
        _ => Error::invalid(cause),
    }
}

/// Counts a row's cells, without the empty ones at its end.
pub(crate) fn cells_in(row: &StringRecord) -> usize {
    row.len() - row.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

/// The number of the line that ends at this byte.
pub(crate) fn line_at(text: &str, end: usize) -> usize {
    let before = text.get(..end).unwrap_or(text).trim_ascii_end();
    1 + before.matches(['\n', '\r']).count() - before.matches("\r\n").count()
}

/// Where cells are parted by semicolons, a comma is the decimal mark. Elsewhere it may also part thousands.
pub(crate) fn number(cell: &str, separator: u8) -> Result<f64, &'static str> {
    let split = cell.trim_start_matches('-').split_once(',');
    let may_part_thousands =
        split.is_some_and(|(left, right)| (1..=3).contains(&left.len()) && !left.starts_with('0') && right.len() == 3);
    if may_part_thousands && separator != b';' {
        return Err("whose comma may mark decimals or thousands; save numbers with a decimal point and no separators");
    }
    let number = cell.parse().or_else(|_| cell.replacen(',', ".", 1).replacen('−', "-", 1).parse());
    number.ok().filter(|number: &f64| number.is_finite()).ok_or("which is not a plain number")
}
