use std::path::PathBuf;

use clap::{ArgGroup, Args};

use super::output::print;
use super::registry::Registry;
use crate::Result;
use crate::datasets::DatasetFiles;
use crate::environments::{EnvironmentFactory, Space};
use crate::error::ensure;
use crate::experiments::{LogFormat, LogImporter};

#[derive(Args)]
#[command(group(ArgGroup::new("task").required(true)))]
pub(super) struct Import {
    /// CSV files with a row for each step: an observation, the action that was taken there, and the reward that followed
    #[arg(value_name = "CSV", required = true)]
    files: Vec<PathBuf>,
    /// The dataset's folder, which is empty or not yet there
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The columns of the observation
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', required = true)]
    observations: Vec<String>,
    /// The columns of the action
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', required = true)]
    actions: Vec<String>,
    /// The column of the reward
    #[arg(long, value_name = "COLUMN")]
    rewards: String,
    /// A column that is 1 where the row's action has brought the task to a true end
    #[arg(long, value_name = "COLUMN")]
    terminated: Option<String>,
    /// A column that is 1 in the last row of an episode that was cut short
    #[arg(long, value_name = "COLUMN")]
    truncated: Option<String>,
    /// A column that names each row's episode [default: each file is one]
    #[arg(long, value_name = "COLUMN")]
    episode: Option<String>,
    /// The columns of the observation that each action led to [default: the next row's]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    next_observations: Vec<String>,
    /// The environment that the log is of, which gives the spaces
    #[arg(long, group = "task")]
    env: Option<String>,
    /// Options of that environment
    #[arg(long, value_name = "KEY=VALUE", num_args = 1.., requires = "env")]
    env_options: Vec<String>,
    /// Without an environment, the bounds of continuous actions: one pair for them all, or a pair for each
    #[arg(long, value_name = "LOW,HIGH", value_delimiter = ',', allow_hyphen_values = true, group = "task")]
    action_bounds: Vec<f32>,
    /// Without an environment, the number of options of each discrete action, which count from 0
    #[arg(long, value_name = "N", value_delimiter = ',', group = "task")]
    choices: Vec<usize>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Import {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let task = match &self.env {
            Some(name) => registry.environment(name, &self.env_options)?,
            None => self.task_of_spaces()?,
        };
        let mut format =
            LogFormat::new(self.observations, self.actions, self.rewards).next_observations(self.next_observations);
        (format.terminated, format.truncated, format.episode) = (self.terminated, self.truncated, self.episode);
        let mut importer = LogImporter::create(&self.out, &task, format)?;
        self.files.iter().try_for_each(|file| importer.add_csv(file))?;
        let (episodes, steps) = (importer.finish()?, DatasetFiles::open(&self.out)?.steps);
        if self.json {
            return print(serde_json::json!({ "steps": steps, "episodes": episodes }));
        }
        print(format!("Wrote {steps} steps of {episodes} episodes to {}", self.out.display()))
    }

    /// The task is named after the first file.
    fn task_of_spaces(&self) -> Result<EnvironmentFactory> {
        let (columns, (pairs, rest)) = (self.actions.len(), self.action_bounds.as_chunks());
        let actions = match self.choices[..] {
            [] => {
                let fits = rest.is_empty() && [1, columns].contains(&pairs.len());
                ensure!(fits, "`--action-bounds` takes LOW,HIGH once, or once for each of the {columns} actions");
                let each = pairs.iter().cycle().take(columns);
                let (low, high): (Vec<_>, Vec<_>) = each.map(|&[low, high]| (low, high)).unzip();
                Space::bounded(low, high)
            }
            [choices] => Space::discrete(choices),
            _ => Space::multi_discrete(&self.choices),
        };
        let name = self.files[0].file_stem().unwrap_or_default().to_string_lossy();
        EnvironmentFactory::from_spaces(name, Space::vector(self.observations.len()), actions)
    }
}
