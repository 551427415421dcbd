use std::path::PathBuf;

use clap::Args;

use super::output::print;
use crate::Result;
use crate::experiments::diagnose;

#[derive(Args)]
pub(super) struct Diagnose {
    /// A run's folder
    run: PathBuf,
    /// Print the findings as one JSON object
    #[arg(long)]
    json: bool,
}

impl Diagnose {
    pub fn run(self) -> Result<()> {
        let findings = diagnose(&self.run)?;
        if self.json {
            return print(serde_json::json!({ "diagnosis": findings }));
        }
        if findings.is_empty() {
            return print("the logs match no known fault");
        }
        findings.iter().try_for_each(print)
    }
}
