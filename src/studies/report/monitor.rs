//! Reads a `monitor.csv`: ours, Stable-Baselines3's or Baselines', as it was written or as a spreadsheet saved it again.

use std::path::Path;

use csv::{ReaderBuilder, StringRecord};

use crate::error::ensure;
use crate::settings::read_text;
use crate::{Error, Result};

const MAX_BYTES: u64 = 1 << 30;
/// How far down the header may be.
const MAX_TITLE_LINES: usize = 20;
const COLUMNS: [&str; 3] = ["r", "l", "t"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Episode {
    pub total_reward: f64,
    pub length: f64,
    /// The steps of the file's episodes up to its end.
    pub step: f64,
    /// The seconds from the start to its end.
    pub time: f64,
}

#[derive(Debug, PartialEq)]
pub(super) struct Monitor {
    /// In seconds since 1970.
    pub start: Option<f64>,
    pub environment: Option<String>,
    /// Only Baselines puts a space after the `#`.
    pub is_from_baselines: bool,
    pub episodes: Vec<Episode>,
}

impl Monitor {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path, MAX_BYTES)?).map_err(|error| Error::format(format!("{}: {error}", path.display())))
    }

    fn parse(text: &str) -> Result<Self> {
        let reader = |separator: u8| {
            ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes())
        };
        let find_header = |separator: u8| {
            let (mut reader, mut title) = (reader(separator), Vec::new());
            let columns = reader.records().take(MAX_TITLE_LINES).flatten().find_map(|row| {
                let column = |name| row.iter().position(|cell| cell.trim().eq_ignore_ascii_case(name));
                let found = COLUMNS.map(column).into_iter().collect::<Option<Vec<usize>>>();
                title.extend(row.iter().map(str::to_owned));
                found.map(|columns| (columns, cells_in(&row)))
            })?;
            Some((separator, reader, title, columns))
        };
        if text.trim().is_empty() {
            return Ok(Self::described(&[], Vec::new()));
        }
        let (separator, mut reader, title, (columns, width)) =
            b",;\t".iter().copied().find_map(find_header).ok_or_else(|| {
                Error::invalid("it has no header with the columns r, l and t, parted by commas, semicolons or tabs")
            })?;
        let (mut row, mut episodes) = (StringRecord::new(), Vec::new());
        while reader.read_record(&mut row).map_err(Error::invalid)? {
            // A run that is going on, or was killed, can leave half a row.
            let is_cut_short = reader.position().byte() as usize == text.len() && !text.ends_with(['\n', '\r']);
            let is_blank = |&column: &usize| row.get(column).is_none_or(|cell| cell.trim().is_empty());
            if cells_in(&row) == 0 || is_cut_short && columns.iter().any(is_blank) {
                continue;
            }
            let line = || {
                text.as_bytes()[..reader.position().byte() as usize]
                    .trim_ascii_end()
                    .split(|&byte| byte == b'\n')
                    .count()
            };
            let episode = episode(&row, &columns, width, separator);
            episodes.push(episode.map_err(|error| error.context(format!("line {}", line())))?);
        }
        episodes.sort_by(|left: &Episode, right| left.time.total_cmp(&right.time));
        episodes.iter_mut().fold(0.0, |before, episode| {
            episode.step = before + episode.length;
            episode.step
        });
        Ok(Self::described(&title, episodes))
    }

    /// A spreadsheet cuts the JSON of the first line at its commas, and drops or doubles its quotes.
    fn described(title: &[String], episodes: Vec<Episode>) -> Self {
        let value = |key: &str| {
            let cell = title.iter().flat_map(|cell| cell.split(',')).find_map(|part| part.split_once(key))?.1;
            Some(cell.trim_matches(|letter: char| letter.is_whitespace() || "\":};".contains(letter)))
        };
        Self {
            start: value("t_start").and_then(|start| start.parse().ok()),
            environment: value("env_id").filter(|name| !["None", "null", ""].contains(name)).map(str::to_owned),
            is_from_baselines: title.iter().any(|cell| cell.starts_with("# {")),
            episodes,
        }
    }
}

/// Without the empty ones at the end.
fn cells_in(row: &StringRecord) -> usize {
    row.len() - row.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

fn episode(row: &StringRecord, columns: &[usize], width: usize, separator: u8) -> Result<Episode> {
    let cells = cells_in(row);
    ensure!(cells <= width, "it has {cells} cells under a header of {width}; a number with a comma needs quotes");
    let read = |index: usize| {
        let cell = row.get(columns[index]).unwrap_or_default().trim();
        number(cell, separator)
            .map_err(|cause| Error::invalid(format!("`{}` is `{cell:.40}`, {cause}", COLUMNS[index])))
    };
    let (total_reward, length, time) = (read(0)?, read(1)?, read(2)?);
    ensure!(
        length >= 1.0 && length.fract() == 0.0,
        "`l` is {length}, not a count; save it without thousands separators"
    );
    Ok(Episode { total_reward, length, step: 0.0, time })
}

/// Where cells are parted by semicolons, a comma is the decimal mark. Elsewhere it may also part thousands.
fn number(cell: &str, separator: u8) -> Result<f64, &'static str> {
    let parts_thousands = |mark: char| {
        let split = cell.trim_start_matches('-').split_once(mark);
        split.is_some_and(|(left, right)| (1..=3).contains(&left.len()) && !left.starts_with('0') && right.len() == 3)
    };
    if parts_thousands(',') && separator != b';' {
        return Err("whose comma may mark decimals or thousands; save numbers with a decimal point and no separators");
    }
    let number = cell.parse().or_else(|_| cell.replacen(',', ".", 1).replacen('−', "-", 1).parse());
    number.ok().filter(|number: &f64| number.is_finite()).ok_or("which is not a plain number")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "#{\"t_start\": 1700000000.25, \"env_id\": \"CartPole-v1\"}\nr,l,t\r\n-23.5,23,0.104211\r\n1200.0,1200,1.5\r\n";

    #[test]
    fn what_spreadsheets_save_reads_the_same() {
        let clean = Monitor::parse(CLEAN).unwrap();
        assert_eq!((clean.start, clean.environment.as_deref()), (Some(1_700_000_000.25), Some("CartPole-v1")));
        assert_eq!(clean.episodes[0], Episode { total_reward: -23.5, length: 23.0, step: 23.0, time: 0.104211 });
        for saved in [
            "\"#{\"\"t_start\"\": 1700000000.25\",\" \"\"env_id\"\": \"\"CartPole-v1\"\"}\",\r\nr,l,t\r\n-23.5,23,0.104211\r\n1200,1200,1.5\r\n,,\r\n",
            "\"#{\"\"env_id\"\":\"\"CartPole-v1\"\"\";t_start:1700000000.25};\nR;L;T\n-23,5;23;0,104211\n\n1,2E+03;1200;1,5",
            "sep=;\n#{\"t_start\": 1700000000.25, \"env_id\": \"CartPole-v1\"};;\nt; r; l\n0.104211; -23.5; 23\n1.5; 1200; 1200\n",
            "#{\"t_start\": 1700000000.25\t\"env_id\": \"CartPole-v1\"}\rr\tl\tt\r-23,5\t23\t0,104211\r1200\t1200\t1,5\r17\t1",
        ] {
            assert_eq!(Monitor::parse(saved).unwrap(), clean, "{saved}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_damaged_is_refused_with_its_line() {
        for (row, cause) in [
            ("\"1,200\",1200,1.5", "line 5: `r` is `1,200`, whose comma may mark decimals or thousands"),
            ("23,5,23,1.5", "line 5: it has 4 cells under a header of 3"),
            ("1,1.25,2", "line 5: `l` is 1.25, not a count"),
            ("nan,1,2", "line 5: `r` is `nan`, which is not a plain number"),
            ("1,1,1.104.211", "line 5: `t` is `1.104.211`"),
        ] {
            let error = Monitor::parse(&format!("{CLEAN}{row}\n")).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
