use std::ops::Range;

use super::candidate::Score;
use super::genetic::{Method, SearchSettings};
use super::metric::final_values;
use super::pruning::{early_score, early_step, spare_better_half};
use super::statistics::mean;
use super::sweep::{MAX_RUNS, ensure_varied};
use super::trial::Trial;
use super::{Candidate, Outcomes, Runner, SearchResult, Values};
use crate::Result;
use crate::environments::EnvironmentFactory;
use crate::error::{ensure, say, warn};
use crate::experiments::{config, portable};
use crate::presets::{Preset, PresetBuilder};
use crate::random::Random;
use crate::settings::{normal_key, parse_document};

/// How often a child is made again because it has been tried before.
const RETRIES: usize = 20;
/// How many random candidates are looked at before a budget is found too small for them all.
const PROBES: usize = 50;

/// Looks for the settings with the highest mean test return or the best [metric](Self::metric), and checks the winner on seeds that played no part.
///
/// All its choices follow from its seed and its runs' scores, so a search that is started again passes over the runs
/// that it has finished, and more generations extend it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Search {
    start: Trial,
    space: Vec<(String, Values)>,
    pub(crate) settings: SearchSettings,
    /// A logged number, in place of the return.
    metric: Option<String>,
    is_lowest_best: bool,
}

impl Search {
    /// A genetic search from this preset: 4 generations of 12, each candidate on 3 seeds and the winner on 5 others.
    pub fn new<H>(preset: PresetBuilder<H>, environment: &EnvironmentFactory) -> Self {
        let start = Trial::new(environment, preset.name().to_owned(), Ok(preset.erase()));
        Self { start, space: Vec::new(), settings: SearchSettings::DEFAULT, metric: None, is_lowest_best: false }
    }

    /// Adds a setting to search over.
    pub fn vary(mut self, key: &str, values: Values) -> Self {
        self.space.push((normal_key(key), values));
        self
    }

    /// Scores each run by a logged number in place of its return, as [`Report::of_metric`](super::Report::of_metric) does. No
    /// candidate is then pruned, since its early return says little of that number.
    pub fn metric(self, name: impl Into<String>) -> Self {
        Self { metric: Some(name.into()), ..self }
    }

    /// Counts the lowest score as the best, as for a cost.
    pub fn lowest_first(self) -> Self {
        Self { is_lowest_best: true, ..self }
    }

    /// The new candidates of each generation. As many of the best so far are the parents of the next.
    pub fn population(self, population: usize) -> Self {
        Self { settings: SearchSettings { population, ..self.settings }, ..self }
    }

    /// The generations, the first included.
    pub fn generations(self, generations: usize) -> Self {
        Self { settings: SearchSettings { generations, ..self.settings }, ..self }
    }

    /// The runs that score each candidate.
    pub fn scoring_seeds(self, scoring_seeds: u64) -> Self {
        Self { settings: SearchSettings { scoring_seeds, ..self.settings }, ..self }
    }

    /// The runs that check the winner.
    pub fn check_seeds(self, check_seeds: u64) -> Self {
        Self { settings: SearchSettings { check_seeds, ..self.settings }, ..self }
    }

    /// The seed of its choices. The runs that score have the seeds after it, and those that check the ones after those.
    pub fn seed(self, seed: u64) -> Self {
        Self { start: Trial { seed, ..self.start }, ..self }
    }

    pub(crate) fn folder(&self, runner: &Runner) -> std::path::PathBuf {
        runner.logdir.join(format!("tune_{}_{}", portable(self.start.environment.name()), portable(&self.start.agent)))
    }

    /// Searches, and checks the winner. A candidate that fails, or whose budget ends before its first update, ranks last.
    pub fn run(&self, runner: &Runner) -> Result<SearchResult> {
        ensure!(runner.test_episodes > 0, "a search scores by the final test, so `test_episodes` cannot be 0");
        let (counts, runner) = (self.validate()?, runner.clone().logdir(self.folder(runner)));
        self.ensure_some_update(&counts)?;
        let mut random = Random::named(self.start.seed, "search");
        let seeds = self.start.seed + 1..self.start.seed + 1 + self.settings.scoring_seeds;
        let (mut tried, mut failure): (Vec<Candidate>, _) = (Vec::new(), None);
        for generation in 1..=self.settings.generations {
            let mut children = self.generation(&tried, &counts, &mut random);
            if children.is_empty() {
                continue;
            }
            if self.settings.prunes && self.metric.is_none() && !self.is_lowest_best {
                self.score_early(&mut children, &seeds, &runner)?;
                spare_better_half(&mut children, &tried);
            }
            tried.extend(self.score(children, &seeds, &runner)?);
            failure = failure.or(tried.iter().find_map(|candidate| candidate.error.clone()));
            tried.sort_by(|left, right| left.order(right, self.is_lowest_best));
            if let Some(best) = tried[0].mean.filter(|_| !runner.quiet) {
                say(format!(
                    "generation {generation}: the best has {}, with {}",
                    Score(best),
                    tried[0].settings.join(" ")
                ));
            }
        }
        if let Some(error) = failure.clone().filter(|_| tried[0].mean.is_none()) {
            return Err(error.context("every candidate failed"));
        }
        if let Some(error) = failure.as_ref().filter(|_| !runner.quiet) {
            let failed = tried.iter().filter(|candidate| candidate.mean.is_none()).count();
            say(format!("{failed} of {} candidates failed, the first of them so: {error}", tried.len()));
        }
        let finalists = vec![Candidate { pruned_at: None, ..tried[0].clone() }, Candidate::default()];
        let fresh_seeds = seeds.end..seeds.end + self.settings.check_seeds;
        let mut checked = self.score(finalists, &fresh_seeds, &runner)?;
        let (start, winner) = (checked.remove(1), checked.remove(0));
        if winner.broken_limits > 0 {
            warn(format!(
                "the winner broke a limit in {} of its {} fresh runs",
                winner.broken_limits,
                winner.seeds.len()
            ));
        }
        Ok(SearchResult { preset: self.preset_file(&winner)?, candidates: tried, winner, start })
    }

    pub(crate) fn most_runs(&self) -> u64 {
        let SearchSettings { population, generations, scoring_seeds, check_seeds, .. } = self.settings;
        (population * generations) as u64 * scoring_seeds + 2 * check_seeds
    }

    /// Checks the search, and says for each setting whether it is a count.
    pub(crate) fn validate(&self) -> Result<Vec<bool>> {
        ensure!(!self.space.is_empty(), "a search needs a setting to vary");
        self.settings.validate()?;
        ensure!(self.most_runs() <= MAX_RUNS as u64, "this search has more than {MAX_RUNS} runs, which is the limit");
        let builder = self.start.builder()?;
        let check = |(index, (key, values)): (usize, &(String, Values))| {
            ensure_varied(key, self.space[..index].iter().map(|(key, _)| key))?;
            values.validate().map_err(|error| error.context(format!("`{key}`")))?;
            let takes = |value: &str| builder.clone().set(&format!("{key}={value}")).config();
            let is_count = takes("0.5").is_err();
            takes(&values.at(0.0, is_count)).map(|_| is_count)
        };
        self.space.iter().enumerate().map(check).collect()
    }

    /// Refuses a search in which no candidate would update within the budget. The varied settings may delay the first update,
    /// so both ends of the space and random points between are tried.
    pub(crate) fn ensure_some_update(&self, counts: &[bool]) -> Result<()> {
        let mut random = Random::named(self.start.seed, "search");
        let between = (0..PROBES).map(|_| self.settings.child(&self.space, &[], &mut random));
        let genes = [0.0, 1.0].map(|end| vec![end; counts.len()]).into_iter().chain(between);
        let presets = genes.filter_map(|genes| self.trial(&self.candidate(genes, counts), 0).preview().ok());
        let mut refusal = None;
        for preset in presets {
            let Err(error) = ensure_updates(&preset) else { return Ok(()) };
            refusal.get_or_insert(error);
        }
        refusal.map_or(Ok(()), Err)
    }

    fn candidate(&self, genes: Vec<f64>, counts: &[bool]) -> Candidate {
        let each = self.space.iter().zip(&genes).zip(counts);
        let settings = each.map(|(((key, values), &gene), &is_count)| format!("{key}={}", values.at(gene, is_count)));
        Candidate { settings: settings.collect(), genes, ..Candidate::default() }
    }

    fn trial(&self, candidate: &Candidate, seed: u64) -> Trial {
        Trial { settings: candidate.settings.clone(), seed, ..self.start.clone() }
    }

    /// Makes new candidates from `tried`, which has the best first. A small space may give fewer than the population.
    fn generation(&self, tried: &[Candidate], counts: &[bool], random: &mut Random) -> Vec<Candidate> {
        let count = if self.settings.method == Method::Genetic { self.settings.population } else { 0 };
        let parents: Vec<&[f64]> = tried.iter().take(count).map(|parent| &parent.genes[..]).collect();
        let mut children: Vec<Candidate> = Vec::new();
        for _ in 0..self.settings.population {
            let make = |_| self.candidate(self.settings.child(&self.space, &parents, random), counts);
            let is_new =
                |child: &Candidate| tried.iter().chain(&children).all(|other| other.settings != child.settings);
            let child = (0..RETRIES).map(make).find(is_new);
            children.extend(child);
        }
        children
    }

    /// Trains each candidate on every seed, as far as its `pruned_at` if it has one.
    fn train(&self, candidates: &[Candidate], seeds: &Range<u64>, runner: &Runner) -> Result<Outcomes> {
        let runs = candidates.iter().flat_map(|candidate| seeds.clone().map(move |seed| (candidate, seed)));
        let trials = Vec::from_iter(runs.clone().map(|(candidate, seed)| self.trial(candidate, seed)));
        let plans = trials.iter().zip(runs).map(|(trial, (candidate, _))| {
            let preset = trial.preview()?;
            // The starting settings are only compared with, and cannot win.
            if !trial.settings.is_empty() {
                ensure_updates(&preset)?;
            }
            trial.plan_for(&preset, runner, candidate.pruned_at)
        });
        runner.run(&trials, plans.collect())
    }

    /// Trains the children for the first part of their budgets, and marks them all as pruned there.
    fn score_early(&self, children: &mut [Candidate], seeds: &Range<u64>, runner: &Runner) -> Result<()> {
        for child in &mut *children {
            child.pruned_at = self.trial(child, seeds.start).preview().ok().as_ref().and_then(early_step);
        }
        let prunable = Vec::from_iter(children.iter().filter(|child| child.pruned_at.is_some()).cloned());
        let outcomes = self.train(&prunable, seeds, &runner.clone().test_episodes(0))?;
        let prunable = children.iter_mut().filter_map(|child| Some((child.pruned_at?, child)));
        for ((step, child), runs) in prunable.zip(outcomes.chunks(seeds.clone().count())) {
            let scores =
                runs.iter().map(|run| run.run_dir.as_ref().map_or(Ok(None), |folder| early_score(folder, step)));
            child.early_mean = scores.collect::<Result<Option<Vec<f64>>>>()?.map(mean);
        }
        Ok(())
    }

    fn score(&self, candidates: Vec<Candidate>, seeds: &Range<u64>, runner: &Runner) -> Result<Vec<Candidate>> {
        let outcomes = self.train(&candidates, seeds, runner)?;
        let mut scores = self.scores(&outcomes)?.into_iter();
        let scored = candidates.into_iter().zip(outcomes.chunks(seeds.clone().count())).map(|(candidate, runs)| {
            let scores = Vec::from_iter(scores.by_ref().take(runs.len()));
            let all: Option<Vec<f64>> = scores.iter().copied().collect();
            let training_mean = mean(runs.iter().map(|run| run.recent_return.unwrap_or(f64::NEG_INFINITY)));
            let error = runs.iter().find_map(|run| run.error.clone());
            let broken_limits = runs.iter().filter(|run| run.breaks_limits).count();
            Candidate {
                seeds: seeds.clone().collect(),
                broken_limits,
                scores,
                mean: all.map(mean),
                training_mean,
                error,
                ..candidate
            }
        });
        Ok(scored.collect())
    }

    /// A run that has failed has no score.
    fn scores(&self, outcomes: &Outcomes) -> Result<Vec<Option<f64>>> {
        let tested = outcomes.iter().filter(|run| run.test_mean.is_some());
        let folders = Vec::from_iter(tested.filter_map(|run| run.run_dir.as_deref()));
        let Some(name) = self.metric.as_ref().filter(|_| !folders.is_empty()) else {
            return Ok(outcomes.iter().map(|run| run.test_mean).collect());
        };
        let mut values = final_values(name, &folders)?.into_iter();
        Ok(outcomes.iter().map(|run| run.test_mean.and_then(|_| values.next()?)).collect())
    }

    fn preset_file(&self, winner: &Candidate) -> Result<String> {
        let trial = self.trial(winner, self.start.seed);
        let preset = trial.builder()?.on_cpu().build()?;
        let mut settings = parse_document(&config(&preset, &trial.environment))?;
        let follows_budget = preset.schedule_steps() == preset.steps();
        settings.retain(|key, _| key != "seed" && !(key == "schedule_steps" && follows_budget));
        let keys = Vec::from_iter(self.space.iter().map(|(key, _)| key.as_str())).join(", ");
        let measure = self.metric.as_ref().map(|name| format!(" in {name:?}")).unwrap_or_default();
        let score = winner.mean.map_or("failed".to_owned(), |mean| format!("scored {}{measure}", Score(mean)));
        let seeds = &winner.seeds;
        Ok(format!("# A search over {keys} found these. On the fresh seeds {seeds:?} they {score}.\n{settings}"))
    }
}

/// An agent that never updates is scored on its first weights, which says nothing of its settings.
fn ensure_updates(preset: &Preset) -> Result<()> {
    let (budget, idle) = (preset.steps(), preset.steps_before_learning());
    ensure!(
        budget > idle,
        "{} first updates after step {idle}, so in a budget of {budget} steps it would learn nothing; raise `steps`, or \
         lower `replay_start_size` or `n_steps`",
        preset.name()
    );
    Ok(())
}
