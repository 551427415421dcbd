use std::path::PathBuf;

use clap::Args;

use super::arguments::{EnvironmentArguments, count, key_and_values};
use super::options::TrainOptions;
use super::output::print;
use super::registry::Registry;
use crate::error::{ensure, say, warn};
use crate::run_files::check_overwrite;
use crate::settings::variant;
use crate::studies::{Candidate, Method, Score, Search, SearchSettings};
use crate::{Error, Result};

const DEFAULT: SearchSettings = SearchSettings::DEFAULT;

#[derive(Args)]
pub(super) struct Tune {
    #[command(flatten)]
    environment: EnvironmentArguments,
    /// An agent, such as ppo
    #[arg(index = 2)]
    agent: String,
    /// What to search: a list (epochs=2,4,8), a range ('gae_lambda=uniform(0.8,1)') or a logarithmic one ('learning_rate=log(1e-5,1e-2)')
    #[arg(long, value_name = "KEY=VALUES", num_args = 1.., required = true, value_parser = key_and_values)]
    space: Vec<(String, String)>,
    /// Aim at a number of the environment's info, or any column of progress.csv, in place of the return
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// Count the lowest score as the best
    #[arg(long)]
    lowest: bool,
    /// genetic or random
    #[arg(long, default_value = "genetic", value_parser = |name: &str| variant::<Method>("method", name))]
    method: Method,
    /// The new candidates of each generation
    #[arg(long, value_name = "N", default_value_t = DEFAULT.population)]
    population: usize,
    /// The generations, the first included
    #[arg(long, value_name = "N", default_value_t = DEFAULT.generations)]
    generations: usize,
    /// Each parent is the best of this many, drawn from the best so far
    #[arg(long, value_name = "N", default_value_t = DEFAULT.tournament_size)]
    tournament_size: usize,
    /// The chance that a child has two parents
    #[arg(long, value_name = "P", default_value_t = DEFAULT.crossover_rate)]
    crossover_rate: f64,
    /// The chance that each of a child's values changes
    #[arg(long, value_name = "P", default_value_t = DEFAULT.mutation_rate)]
    mutation_rate: f64,
    /// The runs that score each candidate
    #[arg(long, value_name = "N", default_value_t = DEFAULT.scoring_seeds, value_parser = count)]
    scoring_seeds: u64,
    /// The runs, on fresh seeds, that check the winner
    #[arg(long, value_name = "N", default_value_t = DEFAULT.check_seeds, value_parser = count)]
    check_seeds: u64,
    /// Train every candidate to the end. Otherwise the worse half stop a third of the way
    #[arg(long)]
    no_pruning: bool,
    /// The seed of the search
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    seed: u64,
    /// How many runs go on at once [default: the cores]
    #[arg(long, value_name = "N")]
    jobs: Option<usize>,
    /// The preset file to write [default: best.toml in the search's folder]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    options: TrainOptions,
}

impl Tune {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let (search, runner) = (self.search(registry)?, self.options.runner(registry, self.jobs)?);
        let folder = search.folder(&runner);
        if self.options.dry_run {
            let counts = search.validate()?;
            let (runs, folder) = (search.most_runs(), folder.to_string_lossy());
            if let Err(refusal) = search.ensure_some_update(&counts) {
                warn(format!("this search would be refused: {refusal}"));
            }
            let summary = serde_json::json!({ "most_runs": runs, "folder": folder });
            return if self.options.json { print(summary) } else { print(format!("up to {runs} runs, in {folder}")) };
        }
        if let Some(out) = &self.out {
            let start = self.options.agent_options.preset.as_ref().and_then(|preset| preset.canonicalize().ok());
            let replaces_start = start.is_some() && start == out.canonicalize().ok();
            ensure!(!replaces_start, "`--out` would replace the `--preset` that the search starts from");
            check_overwrite(out, None)?;
        }
        let (result, out) = (search.run(&runner)?, self.out.unwrap_or_else(|| folder.join("best.toml")));
        result.save(&out)?;
        if self.options.json {
            let mut summary = serde_json::to_value(&result).map_err(Error::invalid)?;
            summary["preset"] = out.to_string_lossy().into();
            return print(summary);
        }
        print(format!("The best of {} candidates: {}", result.candidates.len(), result.winner.settings.join(" ")))?;
        if let pruned @ 1.. = result.candidates.iter().filter(|candidate| candidate.pruned_at.is_some()).count() {
            say(format!("{pruned} of them were stopped early"));
        }
        print(format!("In the search:   {}", scores(&result.candidates[0])))?;
        print(format!("On fresh seeds:  {}", scores(&result.winner)))?;
        print(format!("The start there: {}", scores(&result.start)))?;
        print(format!("Wrote {}, for `train --preset`", out.display()))
    }

    fn search(&self, registry: &Registry) -> Result<Search> {
        let EnvironmentArguments { env, env_options } = &self.environment;
        let environment = self.options.agent_options.environment(registry, env, env_options)?;
        let mut search = Search::new(self.options.preset(registry, &self.agent, &environment)?, &environment);
        search.settings = SearchSettings {
            method: self.method,
            population: self.population,
            generations: self.generations,
            tournament_size: self.tournament_size,
            crossover_rate: self.crossover_rate,
            mutation_rate: self.mutation_rate,
            scoring_seeds: self.scoring_seeds,
            check_seeds: self.check_seeds,
            prunes: !self.no_pruning,
        };
        for (key, values) in &self.space {
            search = search.vary(key, values.parse()?);
        }
        if let Some(metric) = &self.metric {
            search = search.metric(metric);
        }
        Ok(if self.lowest { search.lowest_first() } else { search }.seed(self.seed))
    }
}

fn scores(candidate: &Candidate) -> String {
    let show = |score: &Option<f64>| score.map_or("failed".to_owned(), |score| Score(score).to_string());
    format!("{} ({})", show(&candidate.mean), candidate.scores.iter().map(show).collect::<Vec<_>>().join(", "))
}
