//! A report's table as text: in sections for a terminal or a page, and as CSV.

use std::fmt;

use super::{Row, Scoring, Table};
use crate::experiments::Clock;
use crate::studies::candidate::Score;
use crate::{Error, Result};

const TEXT_COLUMNS: [&str; 4] = ["Environment", "Label", "Best run", "Beats"];

pub(super) struct Section {
    pub title: String,
    /// Whether each column holds numbers.
    pub is_numeric: Vec<bool>,
    /// The headings, then the rows.
    pub lines: Vec<Vec<String>>,
}

impl Section {
    /// Leaves out the columns that are empty in every row. There is no section without rows.
    fn new(title: &str, headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Option<Self> {
        let lines = Vec::from_iter([Vec::from_iter(headings.iter().map(ToString::to_string))].into_iter().chain(rows));
        let is_filled = |&column: &usize| lines[1..].iter().any(|row| !row[column].is_empty());
        let kept = Vec::from_iter((0..headings.len()).filter(is_filled));
        (lines.len() > 1).then(|| Self {
            title: title.to_owned(),
            is_numeric: kept.iter().map(|&column| !TEXT_COLUMNS.contains(&headings[column])).collect(),
            lines: lines.iter().map(|line| kept.iter().map(|&column| line[column].clone()).collect()).collect(),
        })
    }
}

pub(super) fn sections(table: &Table) -> impl Iterator<Item = Section> {
    let summary = ["Label", "Runs", "Mean", "IQM", "95% interval"];
    let summarise = |row: &Row, decimals: usize| {
        let interval = row.interval.map(|(low, high)| format!("{low:.decimals$} to {high:.decimals$}"));
        let [mean, iqm] = [row.mean, row.iqm].map(|score| format!("{score:.decimals$}"));
        vec![row.label.clone(), row.runs.to_string(), mean, iqm, interval.unwrap_or_default()]
    };
    let details = [&["Environment"], &summary[..], &["Human", "Steps", "Time", "Best", "Best run"]].concat();
    let detailed = |row: &Row| {
        let decimals = if row.best_score.abs().max(row.mean.abs()) < 10.0 { 3 } else { 1 };
        let human = row.human_normalized.map(|share| format!("{:.0}%", 100.0 * share)).unwrap_or_default();
        let (steps, time, best) = (format!("{:.0}", row.steps), Clock(row.seconds).to_string(), row.best_score);
        let details = vec![human, steps, time, format!("{best:.decimals$}"), row.best_run.clone()];
        [vec![row.environment.clone()], summarise(row, decimals), details].concat()
    };
    let scores = &match (table.scoring, &table.metric) {
        (Scoring::Test, None) => "Mean return in the final test".to_owned(),
        (Scoring::Training, None) => "Mean return of the last 100 training episodes".to_owned(),
        (Scoring::Test, Some(metric)) => format!("Mean of {} in the final test", metric.replace("rollout/", "")),
        (Scoring::Training, Some(metric)) => format!("Last value of {metric}"),
    };
    let overall = match table.overall.first().and_then(|row| row.human_normalized) {
        Some(_) => "All games, where random play is 0 and a human 1",
        None => "All environments, where random play is 0 and the reward threshold, or on Atari a human, 1",
    };
    let ranked = match &table.without_reference[..] {
        [] => "Ranks".to_owned(),
        names => format!("Ranks, with no overall score for want of reference scores on {}", names.join(", ")),
    };
    let ranks = table.ranks.iter().filter(|_| table.overall.is_empty());
    let ranks =
        ranks.map(|rank| vec![rank.label.clone(), rank.environments.to_string(), format!("{:.2}", rank.mean_rank)]);
    let pairs = table.comparisons.iter();
    let pairs = pairs.map(|pair| vec![pair.label.clone(), pair.against.clone(), format!("{:.2}", pair.probability)]);
    let baselines = table.baselines.iter();
    let baselines = baselines.map(|own| vec![own.environment.clone(), own.label.clone(), Score(own.score).to_string()]);
    let sections = [
        Section::new(scores, &details, table.rows.iter().map(detailed)),
        Section::new("Baselines", &["Environment", "Label", "Score"], baselines),
        Section::new(overall, &summary, table.overall.iter().map(|row| summarise(row, 3))),
        Section::new(&ranked, &["Label", "Environments", "Mean rank"], ranks),
        Section::new("Probability of improvement", &["Label", "Beats", "Probability"], pairs),
    ];
    sections.into_iter().flatten()
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |Section { title, is_numeric, lines }: Section| {
            let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
            let widths: Vec<usize> = (0..is_numeric.len()).map(|column| width(column).min(200)).collect();
            let line = |cells: &Vec<String>| {
                let cells = cells.iter().zip(&widths).zip(&is_numeric).map(|((cell, &width), &is_number)| {
                    if is_number { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
                });
                cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
            };
            format!("{title}\n{}", lines.iter().map(line).collect::<Vec<_>>().join("\n"))
        };
        let warnings = (!self.warnings.is_empty()).then(|| format!("Warnings\n{}", self.warnings.join("\n")));
        formatter.write_str(&sections(self).map(text).chain(warnings).collect::<Vec<_>>().join("\n\n"))
    }
}

/// The rows, then the overall ones, the baselines, the comparisons, the ranks and the warnings, each with the columns that it has.
pub(super) fn csv(table: &Table) -> Result<Vec<u8>> {
    const COLUMNS: &str = "environment,label,runs,steps,seconds,mean,iqm,iqm_low,iqm_high,human_normalized,best_score,\
                           best_run,against,probability_of_improvement,warning,mean_rank";
    let mut lines: Vec<Vec<(&str, String)>> = Vec::new();
    for row in table.rows.iter().chain(&table.overall) {
        let (low, high) = row.interval.unzip();
        let known = [row.runs as f64, row.steps, row.seconds, row.mean, row.iqm].map(Some).into_iter();
        let numbers = known.chain([low, high, row.human_normalized, Some(row.best_score)]);
        let numbers = numbers.map(|number| number.map(|number| number.to_string()).unwrap_or_default());
        let cells =
            [as_text(&row.environment), as_text(&row.label)].into_iter().chain(numbers).chain([as_text(&row.best_run)]);
        lines.push(COLUMNS.split(',').zip(cells).collect());
    }
    lines.extend(table.baselines.iter().map(|own| {
        vec![
            ("environment", as_text(&own.environment)),
            ("label", as_text(&own.label)),
            ("mean", own.score.to_string()),
        ]
    }));
    lines.extend(table.comparisons.iter().map(|pair| {
        let probability = ("probability_of_improvement", pair.probability.to_string());
        vec![("label", as_text(&pair.label)), ("against", as_text(&pair.against)), probability]
    }));
    let ranks = table.ranks.iter().filter(|_| table.overall.is_empty());
    lines.extend(ranks.map(|rank| vec![("label", as_text(&rank.label)), ("mean_rank", rank.mean_rank.to_string())]));
    lines.extend(table.warnings.iter().map(|warning| vec![("warning", as_text(warning))]));

    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS.split(',')).map_err(Error::invalid)?;
    for line in lines {
        let cell = |column| line.iter().find(|(name, _)| *name == column).map_or("", |(_, cell)| cell);
        writer.write_record(COLUMNS.split(',').map(cell)).map_err(Error::invalid)?;
    }
    writer.into_inner().map_err(Error::invalid)
}

/// A spreadsheet takes a cell that starts with one of these for a formula, unless an apostrophe comes first.
fn as_text(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.to_owned() }
}
