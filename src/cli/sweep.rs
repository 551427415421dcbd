use std::ops::RangeInclusive;

use clap::Args;
use serde_json::json;

use super::arguments::{key_and_values, seeds};
use super::options::TrainOptions;
use super::output::print;
use super::registry::Registry;
use crate::error::{ensure, say};
use crate::machine::Bytes;
use crate::settings::split_list;
use crate::studies::{self, Outcome, Outcomes, SlurmExperiment, Submission, atari_57};
use crate::{Error, Result};

#[derive(Args)]
pub(super) struct Sweep {
    /// The environments. `atari57` stands for the 57 standard games
    #[arg(long, value_name = "ENV", num_args = 1.., value_delimiter = ',', required = true)]
    envs: Vec<String>,
    /// The agents
    #[arg(long, value_name = "AGENT", num_args = 1.., value_delimiter = ',', required = true)]
    agents: Vec<String>,
    /// The seeds, such as 1 2 3 or 1-5
    #[arg(long, value_name = "SEED", num_args = 1.., value_delimiter = ',', default_value = "0", value_parser = seeds)]
    seeds: Vec<RangeInclusive<u64>>,
    /// Settings to try in every combination, such as learning_rate=1e-3,3e-4
    #[arg(long, value_name = "KEY=V1,V2", num_args = 1.., value_parser = key_and_values)]
    grid: Vec<(String, String)>,
    /// Options of every environment, such as sticky=0.25
    #[arg(long, value_name = "KEY=VALUE", num_args = 1..)]
    env_options: Vec<String>,
    /// How many runs go on at once [default: the cores]
    #[arg(long, value_name = "N", conflicts_with = "slurm")]
    jobs: Option<usize>,
    /// Submit the runs to Slurm as array jobs. With --dry-run, print their scripts
    #[arg(long)]
    slurm: bool,
    /// Options of sbatch, such as time=4:00:00 mem=10G
    #[arg(long, value_name = "KEY=VALUE", num_args = 1.., requires = "slurm")]
    sbatch: Vec<String>,
    #[command(flatten)]
    options: TrainOptions,
}

impl Sweep {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let (sweep, runner) = (self.sweep(registry)?, self.options.runner(registry, self.jobs)?);
        if !self.slurm {
            let outcomes = if self.options.dry_run { sweep.dry_run(&runner) } else { sweep.run(&runner) }?;
            return self.conclude(&outcomes, &[]);
        }
        let experiment = SlurmExperiment::new("autodidact", sweep.clone(), runner.clone());
        let experiment = self.sbatch.iter().fold(experiment, SlurmExperiment::sbatch);
        if !self.options.dry_run {
            let Some(Submission { job_ids, runs, .. }) = experiment.submit()? else { return Ok(()) };
            return self.conclude(&runs, &job_ids);
        }
        // The script is for submitting as it is, so its tasks must not be dry runs too.
        let command = crate::host::own_command().map_err(|cause| Error::io("find", "this program".as_ref(), cause))?;
        let experiment = experiment.command(command.into_iter().filter(|argument| argument != "--dry-run"));
        let (scripts, outcomes) = (experiment.scripts()?, sweep.dry_run(&runner)?);
        if self.options.json {
            let runs: Vec<_> = outcomes.iter().map(outcome_json).collect();
            print(with_several(json!({ "script": scripts.first(), "runs": runs }), "scripts", &scripts))?;
        } else {
            scripts.iter().try_for_each(|script| print(script.trim_end()))?;
            if let count @ 2.. = scripts.len() {
                say(format!(
                    "The runs are too many for one array, so these are {count} scripts, each for its own sbatch."
                ));
            }
            say(sizing(&outcomes));
        }
        outcomes.check()
    }

    fn sweep(&self, registry: &Registry) -> Result<studies::Sweep> {
        let mut sweep = studies::Sweep::new().seeds(self.seeds.iter().cloned().flatten());
        for name in &self.envs {
            let names = if name.eq_ignore_ascii_case("atari57") { atari_57().collect() } else { vec![name.trim()] };
            for name in names {
                sweep = sweep.env(&self.options.agent_options.environment(registry, name, &self.env_options)?);
            }
        }
        for agent in &self.agents {
            let (agent, registry, options) = (agent.trim().to_lowercase(), registry.clone(), self.options.clone());
            registry.ensure_agent(&agent)?;
            sweep = sweep.agent_for(agent.clone(), move |environment| options.preset(&registry, &agent, environment));
        }
        for (key, values) in &self.grid {
            let is_list = values.parse().is_ok_and(|values: studies::Values| values.is_list());
            ensure!(is_list, "a grid takes a list, and `{key}={values}` is a range; `tune` takes those");
            sweep = sweep.grid(key, split_list(values));
        }
        Ok(sweep)
    }

    fn conclude(&self, outcomes: &Outcomes, job_ids: &[String]) -> Result<()> {
        let finished = outcomes.iter().filter(|outcome| outcome.finished).count();
        let failed = outcomes.iter().filter(|outcome| outcome.error.is_some()).count();
        if self.options.json {
            let runs: Vec<_> = outcomes.iter().map(outcome_json).collect();
            let summary = json!({ "finished": finished, "failed": failed, "job_id": job_ids.last(), "runs": runs });
            print(with_several(summary, "job_ids", job_ids))?;
        } else if self.options.dry_run {
            for outcome in outcomes.iter().filter(|outcome| outcome.error.is_none()) {
                print(format!("{outcome}: {}", if outcome.finished { "finished" } else { "to do" }))?;
            }
            print(sizing(outcomes))?;
        } else {
            let (others, jobs) = (outcomes.len() - finished - failed, if job_ids.len() > 1 { "jobs" } else { "job" });
            let submitted =
                (!job_ids.is_empty()).then(|| format!("; the other {others} are Slurm {jobs} {}", job_ids.join(",")));
            print(format!("{finished} of {} runs are finished{}", outcomes.len(), submitted.unwrap_or_default()))?;
        }
        outcomes.check()
    }
}

/// Adds a list with an entry for each Slurm array, if the sweep has more than one array.
fn with_several(mut summary: serde_json::Value, key: &str, each: &[String]) -> serde_json::Value {
    if each.len() > 1 {
        summary[key] = each.into();
    }
    summary
}

fn sizing(outcomes: &Outcomes) -> String {
    let needs = || outcomes.iter().filter(|outcome| !outcome.finished).filter_map(|outcome| outcome.needs);
    let memory = Bytes(needs().map(|needs| needs.memory).max().unwrap_or(0));
    let disk = Bytes(needs().map(|needs| needs.disk).fold(0, u64::saturating_add));
    let (left, all) = (needs().count(), outcomes.len());
    format!("{left} of {all} runs to do. The largest needs about {memory} of memory, and all together {disk} of disk.")
}

fn outcome_json(outcome: &Outcome) -> serde_json::Value {
    let mut json = json!({
        "environment": outcome.environment,
        "agent": outcome.agent,
        "settings": outcome.settings,
        "seed": outcome.seed,
        "run_dir": outcome.run_dir.as_ref().map(|folder| folder.to_string_lossy()),
        "finished": outcome.finished,
        "test_mean": outcome.test_mean,
        "error": outcome.error.as_ref().map(Error::to_string),
    });
    if outcome.breaks_limits {
        json["breaks_limits"] = true.into();
    }
    json
}
