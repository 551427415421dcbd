//! Reads a `monitor.csv`: ours, Stable-Baselines3's or Baselines', as it was written or as a spreadsheet saved it again.

use std::path::Path;

use csv::StringRecord;
use serde_json::Value;

use crate::error::ensure;
use crate::settings::read_text;
use crate::settings::spreadsheet::{MAX_TITLE_LINES, Sheet, cells_in, line_at, number};
use crate::{Error, Result};

const MAX_BYTES: u64 = 1 << 30;
/// Past this no return, length or time is meant, and sums and axes would overflow.
pub(super) const MAX_MAGNITUDE: f64 = 1e15;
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
    /// When the run began, in seconds since 1970.
    pub start: Option<f64>,
    pub environment: Option<String>,
    /// Only Baselines puts a space after the `#`.
    pub is_from_baselines: bool,
    /// The episodes in the file's order, with times that never fall.
    pub episodes: Vec<Episode>,
    /// What was odd about its rows.
    pub warnings: Vec<String>,
}

impl Monitor {
    pub fn read(path: &Path) -> Result<Self> {
        let monitor = Self::parse(&read_text(path, MAX_BYTES)?);
        let mut monitor = monitor.map_err(|error| Error::format(error).context(path.display()))?;
        monitor.warnings.iter_mut().for_each(|warning| *warning = format!("{}: {warning}", path.display()));
        Ok(monitor)
    }

    fn parse(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            return Ok(Self::from_comment(text, &[]));
        }
        let headless = "it has no header with the columns r, l and t, parted by commas, semicolons or tabs";
        let mut sheet = Sheet::open(|| Ok(text.as_bytes()), &COLUMNS).map_err(|_| Error::invalid(headless))?;
        let (mut row, mut monitor, mut incomplete_rows) =
            (StringRecord::new(), Self::from_comment(text, &sheet.title), Vec::new());
        while sheet.reader.read_record(&mut row).map_err(Error::invalid)? {
            let (end, columns) = (sheet.reader.position().byte() as usize, &sheet.columns);
            let cell = |column| row.get(column).unwrap_or_default().trim();
            // Files that were joined end to end have their first two lines again.
            let is_comment = cell(0).strip_prefix('#').is_some_and(|rest| rest.trim_start().starts_with('{'));
            if cells_in(&row) == 0 || is_comment || cell(columns[0]).eq_ignore_ascii_case(COLUMNS[0]) {
                continue;
            }
            if columns.iter().any(|&column| cell(column).is_empty()) {
                // A run that is going on may be half way through its last row, which is no damage.
                incomplete_rows.extend((end < text.len() || text.ends_with(['\n', '\r'])).then_some(end));
                continue;
            }
            let episode = episode(&sheet, &row);
            monitor.episodes.push(episode.map_err(|error| error.context(format!("line {}", line_at(text, end))))?);
        }
        if let Some(&first) = incomplete_rows.first() {
            let count = incomplete_rows.len();
            let rows = if count == 1 { "a row that lacks".into() } else { format!("{count} rows that lack") };
            let problem = format!("line {}: {rows} `r`, `l` or `t`", line_at(text, first));
            ensure!(count == 1 || !monitor.episodes.is_empty(), "{problem}, and none that has them");
            monitor.warnings.push(format!("{problem}, left out"));
        }
        monitor.count_from_start();
        Ok(monitor)
    }

    /// A process that appends to a file starts its clock again, and the steps and the time go on from the row before.
    fn count_from_start(&mut self) {
        let falls = self.episodes.windows(2).filter(|pair| pair[1].time < pair[0].time).count();
        let (mut step, mut earlier_clocks, mut clock) = (0.0, 0.0, 0.0);
        for episode in &mut self.episodes {
            // A small fall is the system's clock being set, or two writers taking turns.
            if episode.time < clock / 2.0 {
                (earlier_clocks, clock) = (earlier_clocks + clock, 0.0);
            }
            (step, clock) = (step + episode.length, episode.time.max(clock));
            (episode.step, episode.time) = (step, earlier_clocks + clock);
        }
        if falls > (self.episodes.len() / 10).max(2) {
            let remedy = "if it has been sorted, sort it by `t` again";
            self.warnings.push(format!("`t` goes back in {falls} rows, which are taken in the file's order; {remedy}"));
        }
    }

    /// A monitor with what its JSON comment says, and no episodes yet. `title` has the cells up to the header.
    fn from_comment(text: &str, title: &[String]) -> Self {
        let mut comments = text.split(['\n', '\r']).take(MAX_TITLE_LINES).filter_map(|line| line.strip_prefix('#'));
        let whole = comments.find_map(|comment| serde_json::from_str::<Value>(comment).ok());
        // A spreadsheet cuts the JSON at its commas, and drops or doubles its quotes.
        let cut = |key: &str| {
            let cell = title.iter().flat_map(|cell| cell.split(',')).find_map(|part| part.split_once(key))?.1;
            let bare = cell.trim_matches(|letter: char| letter.is_whitespace() || "\":};".contains(letter));
            Some(serde_json::from_str(&format!("\"{bare}\"")).unwrap_or_else(|_| bare.to_owned()))
        };
        let value =
            |key: &str| whole.as_ref().and_then(|whole| Some(whole[key].as_str()?.to_owned())).or_else(|| cut(key));
        Self {
            start: value("t_start").and_then(|start| number(&start, b',').ok()),
            environment: value("env_id").filter(|name| !["None", "null", ""].contains(&&name[..])),
            is_from_baselines: title.iter().any(|cell| cell.starts_with("# {")),
            episodes: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

fn episode(sheet: &Sheet<&[u8]>, row: &StringRecord) -> Result<Episode> {
    sheet.check_width(row)?;
    let read = |index: usize| {
        let cell = sheet.cell(row, index);
        let within = |number: f64| {
            if number.abs() <= MAX_MAGNITUDE { Ok(number) } else { Err("which is past the limit of 1e15") }
        };
        let number = sheet.number(cell).and_then(within);
        number.map_err(|cause| Error::invalid(format!("`{}` is `{cell:.40}`, {cause}", COLUMNS[index])))
    };
    let (total_reward, length, time) = (read(0)?, read(1)?, read(2)?);
    let is_count = length >= 1.0 && length.fract() == 0.0;
    ensure!(is_count, "`l` is {length}, not a count; save it without thousands separators");
    Ok(Episode { total_reward, length, step: 0.0, time })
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
    fn an_environments_name_is_json() {
        for (comment, name) in [
            (r#"#{"t_start": 1.5, "env_id": "Caf\u00e9, \"\ud83c\udfae\" {v0}"}"#, "Café, \"🎮\" {v0}"),
            (r##""#{""t_start"": 1.5"," ""env_id"": ""Caf\u00e9\/v0""}","##, "Café/v0"),
        ] {
            let monitor = Monitor::parse(&format!("{comment}\nr,l,t\n")).unwrap();
            assert_eq!((monitor.start, monitor.environment.as_deref()), (Some(1.5), Some(name)));
        }
    }

    #[test]
    fn rows_keep_their_order_when_the_clock_goes_back() {
        let monitor = Monitor::parse(&format!("{CLEAN}1,1,1.4\n{CLEAN}")).unwrap();
        let each = |part: fn(&Episode) -> f64| monitor.episodes.iter().map(part).collect::<Vec<_>>();
        assert_eq!(each(|episode| episode.total_reward), [-23.5, 1200.0, 1.0, -23.5, 1200.0]);
        assert_eq!(each(|episode| episode.time), [0.104211, 1.5, 1.5, 1.5 + 0.104211, 3.0]);
        assert!(monitor.warnings.is_empty());
        let sorted = Monitor::parse("r,l,t\n9,9,4\n8,8,3\n7,7,2\n6,6,1\n").unwrap();
        assert!(sorted.warnings[0].starts_with("`t` goes back in 3 rows"));
    }

    #[test]
    fn incomplete_rows_are_left_out_wherever_they_are() {
        let monitor = Monitor::parse("r,l,t\r1,1,1\r20\r2,2,2\r,3,3\r\0\0\0\r4,4,4\r").unwrap();
        assert_eq!(monitor.episodes.iter().map(|episode| episode.step).collect::<Vec<_>>(), [1.0, 3.0, 7.0]);
        assert_eq!(monitor.warnings, ["line 3: 3 rows that lack `r`, `l` or `t`, left out"]);
        assert!(Monitor::parse("r,l,t\n1;1;1\n2;2;2\n").is_err());
    }

    #[test]
    fn what_is_ambiguous_or_damaged_is_refused_with_its_line() {
        for (row, cause) in [
            ("\"1,200\",1200,1.5", "line 5: `r` is `1,200`, whose comma may mark decimals or thousands"),
            ("23,5,23,1.5", "line 5: it has 4 cells under a header of 3"),
            ("1,1.25,2", "line 5: `l` is 1.25, not a count"),
            ("#DIV/0!,1,2", "line 5: `r` is `#DIV/0!`, which is not a plain number"),
            ("nan,1,2", "line 5: `r` is `nan`, which is not a plain number"),
            ("-1e308,1,2", "line 5: `r` is `-1e308`, which is past the limit of 1e15"),
            ("1,1,1.104.211", "line 5: `t` is `1.104.211`"),
        ] {
            let error = Monitor::parse(&format!("{CLEAN}{row}\n")).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
