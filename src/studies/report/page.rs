//! A report as one HTML page, which needs no other file and runs no script.

use html_escape::encode_text;

use super::Report;
use super::layout::{Section, sections};
use crate::Result;

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Results</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 80rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; } h2 { font-size: 1.1rem; margin: 2rem 0 .5rem; }
figure { margin: 0; } svg { max-width: 100%; height: auto; } figcaption, footer { color: #555; font-size: .9rem; max-width: 50rem; }
section { overflow-x: auto; } footer { margin-top: 2rem; }
table { border-collapse: collapse; border-block: 2px solid #222; font-size: .85rem; white-space: nowrap; }
th { border-bottom: 1px solid #222; } th, td { padding: .2rem .7rem; text-align: left; vertical-align: top; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
tbody tr:nth-child(even) { background: #f6f6f6; } li { color: #8a3b00; }
</style>
<h1>Results</h1>
"#;
const CAPTION: &str = "in training, smoothed over 4% of the run. Each line is the mean over seeds, and \
                       its band the 95% bootstrap interval of that mean.";
const FOOTER: &str = "IQM is the interquartile mean. Its interval is a percentile bootstrap over runs, stratified by \
                      environment (Agarwal et al. 2021).";

pub(super) fn html(report: &Report) -> Result<String> {
    let (table, svg) = (report.table(), report.svg()?);
    let measure = encode_text(table.metric.as_deref().unwrap_or("Return"));
    let mut page = format!("{HEAD}<figure>\n{svg}<figcaption>{measure} {CAPTION}</figcaption>\n</figure>\n");
    if !table.warnings.is_empty() {
        let items: String = table.warnings.iter().map(|warning| format!("<li>{}\n", encode_text(warning))).collect();
        page += &format!("<h2>Warnings</h2>\n<ul>\n{items}</ul>\n");
    }
    for Section { title, is_numeric, lines } in sections(table) {
        let row = |tag: &str, cells: &[String]| {
            let cells = cells.iter().zip(&is_numeric).map(|(cell, &is_number)| {
                format!("<{tag}{}>{}", if is_number { " class=\"number\"" } else { "" }, encode_text(cell))
            });
            format!("<tr>{}\n", cells.collect::<String>())
        };
        let head = row("th", &lines[0]);
        let body: String = lines[1..].iter().map(|cells| row("td", cells)).collect();
        let title = encode_text(&title);
        page += &format!("<h2>{title}</h2>\n<section><table>\n<thead>{head}<tbody>{body}</table></section>\n");
    }
    Ok(page + &format!("<footer>{FOOTER}</footer>\n</html>\n"))
}
