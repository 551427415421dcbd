use super::genetic::GeneticOperators;
use super::pruning::{early_score, early_step, threshold};
use super::statistics::mean;
use super::sweep::{MAX_RUNS, ensure_varied};
use super::trial::Trial;
use super::{Candidate, Runner, SearchResult, Values};
use crate::environments::EnvironmentFactory;
use crate::error::{ensure, say};
use crate::experiments::{config, portable};
use crate::presets::{Preset, PresetBuilder};
use crate::random::Random;
use crate::settings::{normal_key, parse_document};
use crate::{Error, Result, ensure_within};

/// How often a child is made again because it has been tried before.
const RETRIES: usize = 20;
/// How many random candidates are looked at before a budget is found too small for them all.
const PROBES: usize = 50;

/// How a search makes each generation after the first.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Method {
    Genetic,
    Random,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SearchSettings {
    pub method: Method,
    pub population: usize,
    pub generations: usize,
    pub operators: GeneticOperators,
    pub scoring_seeds: u64,
    pub check_seeds: u64,
    /// Whether the median rule stops candidates early.
    pub prunes: bool,
}

impl SearchSettings {
    pub const DEFAULT: Self = Self {
        method: Method::Genetic,
        population: 12,
        generations: 4,
        operators: GeneticOperators { tournament_size: 3, crossover_rate: 0.7, mutation_rate: 0.3 },
        scoring_seeds: 3,
        check_seeds: 5,
        prunes: true,
    };
}

/// Looks for the settings with the highest mean test return, and checks the winner on seeds that played no part.
///
/// All its choices follow from its seed and its runs' scores, so a search that is started again passes over the runs
/// that it has finished, and more generations extend it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Search {
    start: Trial,
    space: Vec<(String, Values)>,
    pub(crate) settings: SearchSettings,
}

impl Search {
    /// A genetic search from this preset: 4 generations of 12, each candidate on 3 seeds and the winner on 5 others.
    pub fn new<H>(preset: PresetBuilder<H>, environment: &EnvironmentFactory) -> Self {
        let start = Trial::new(environment, preset.name().to_owned(), Ok(preset.erase()));
        Self { start, space: Vec::new(), settings: SearchSettings::DEFAULT }
    }

    /// Adds a setting to search over.
    pub fn vary(mut self, key: &str, values: Values) -> Self {
        self.space.push((normal_key(key), values));
        self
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

    /// The folder of its runs, under the runner's.
    pub(crate) fn folder(&self, runner: &Runner) -> std::path::PathBuf {
        runner.logdir.join(format!("tune_{}_{}", portable(self.start.environment.name()), portable(&self.start.agent)))
    }

    /// Searches, and checks the winner. A candidate that fails, or whose budget ends before its first update, ranks last.
    pub fn run(&self, runner: &Runner) -> Result<SearchResult> {
        ensure!(runner.test_episodes > 0, "a search scores by the final test, so `test_episodes` cannot be 0");
        self.ensure_some_update()?;
        let (counts, runner) = (self.validate()?, runner.clone().logdir(self.folder(runner)));
        let (mut random, first_seed) = (Random::named(self.start.seed, "search"), self.start.seed + 1);
        let (mut tried, mut failure): (Vec<Candidate>, _) = (Vec::new(), None);
        for generation in 1..=self.settings.generations {
            let mut children = self.generation(&tried, &counts, &mut random);
            if children.is_empty() {
                continue;
            }
            if self.settings.prunes {
                self.prune(&mut children, &tried, first_seed, &runner)?;
            }
            tried.extend(self.score(children, first_seed, self.settings.scoring_seeds, &runner, &mut failure)?);
            tried.sort_by(Candidate::order);
            if let Some(best) = tried[0].mean.filter(|_| !runner.quiet) {
                say(format!("generation {generation}: the best has {best:.2}, with {}", tried[0].settings.join(" ")));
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
        let mut checked = self.score(
            finalists,
            first_seed + self.settings.scoring_seeds,
            self.settings.check_seeds,
            &runner,
            &mut failure,
        )?;
        let (start, winner) = (checked.remove(1), checked.remove(0));
        Ok(SearchResult { preset: self.preset_file(&winner)?, candidates: tried, winner, start })
    }

    pub(crate) fn most_runs(&self) -> u64 {
        let SearchSettings { population, generations, scoring_seeds, check_seeds, .. } = self.settings;
        (population * generations) as u64 * scoring_seeds + 2 * check_seeds
    }

    /// Checks the search, and says for each setting whether it is a count.
    pub(crate) fn validate(&self) -> Result<Vec<bool>> {
        ensure!(!self.space.is_empty(), "a search needs a setting to vary");
        ensure_within("population", self.settings.population, 1..=10_000)?;
        ensure_within("generations", self.settings.generations, 1..=10_000)?;
        self.settings.operators.validate()?;
        ensure_within("scoring_seeds", self.settings.scoring_seeds, 1..=1000)?;
        ensure_within("check_seeds", self.settings.check_seeds, 1..=1000)?;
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
    pub(crate) fn ensure_some_update(&self) -> Result<()> {
        let (counts, mut random) = (&self.validate()?, Random::named(self.start.seed, "search"));
        let between = (0..PROBES).map(|_| self.settings.operators.child(&self.space, &[], &mut random));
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
            let make = |_| self.candidate(self.settings.operators.child(&self.space, &parents, random), counts);
            let is_new =
                |child: &Candidate| tried.iter().chain(&children).all(|other| other.settings != child.settings);
            let child = (0..RETRIES).map(make).find(is_new);
            children.extend(child);
        }
        children
    }

    /// Trains the children for the first part of their budgets, and marks those that are to go no further.
    fn prune(&self, children: &mut [Candidate], tried: &[Candidate], first_seed: u64, runner: &Runner) -> Result<()> {
        let (untested, seeds) = (runner.clone().test_episodes(0), first_seed..first_seed + self.settings.scoring_seeds);
        let early = |child: &Candidate| early_step(&self.trial(child, first_seed).preview().ok()?);
        let mut prunable = Vec::from_iter(children.iter_mut().filter_map(|child| Some((early(child)?, child))));
        let (trials, steps): (Vec<Trial>, Vec<u64>) = prunable
            .iter()
            .flat_map(|(step, child)| seeds.clone().map(|seed| (self.trial(child, seed), *step)))
            .unzip();
        let plans =
            trials.iter().zip(steps).map(|(trial, step)| trial.plan_for(&trial.preview()?, &untested, Some(step)));
        let outcomes = untested.run(&trials, plans.collect())?;
        for ((step, child), runs) in prunable.iter_mut().zip(outcomes.chunks(self.settings.scoring_seeds as usize)) {
            let scores =
                runs.iter().map(|run| run.run_dir.as_ref().map_or(Ok(None), |folder| early_score(folder, *step)));
            child.early_mean = scores.collect::<Result<Option<Vec<f64>>>>()?.map(mean);
        }
        let all = tried.iter().chain(prunable.iter().map(|(_, child)| &**child));
        let threshold = threshold(all.filter_map(|candidate| candidate.early_mean).collect());
        for (step, child) in prunable {
            child.pruned_at = child.early_mean.is_some_and(|score| score < threshold).then_some(step);
        }
        Ok(())
    }

    /// Trains and tests the candidates on `count` seeds. `failure` keeps the first error of any run.
    fn score(
        &self,
        candidates: Vec<Candidate>,
        first_seed: u64,
        count: u64,
        runner: &Runner,
        failure: &mut Option<Error>,
    ) -> Result<Vec<Candidate>> {
        let seeds: Vec<u64> = (first_seed..first_seed + count).collect();
        let trials: Vec<Trial> =
            candidates.iter().flat_map(|candidate| seeds.iter().map(|&seed| self.trial(candidate, seed))).collect();
        let plan = |(index, trial): (usize, &Trial)| {
            let preset = trial.preview()?;
            // The starting settings are only compared with, and cannot win.
            if !trial.settings.is_empty() {
                ensure_updates(&preset)?;
            }
            trial.plan_for(&preset, runner, candidates[index / seeds.len()].pruned_at)
        };
        let outcomes = runner.run(&trials, trials.iter().enumerate().map(plan).collect())?;
        *failure = failure.take().or(outcomes.iter().find_map(|outcome| outcome.error.clone()));
        let scored = candidates.into_iter().zip(outcomes.chunks(seeds.len())).map(|(candidate, runs)| {
            let scores: Vec<Option<f64>> = runs.iter().map(|run| run.test_mean).collect();
            let all: Option<Vec<f64>> = scores.iter().copied().collect();
            let training_mean = mean(runs.iter().map(|run| run.recent_return.unwrap_or(f64::NEG_INFINITY)));
            Candidate { seeds: seeds.clone(), scores, mean: all.map(mean), training_mean, ..candidate }
        });
        Ok(scored.collect())
    }

    fn preset_file(&self, winner: &Candidate) -> Result<String> {
        let trial = self.trial(winner, self.start.seed);
        let preset = trial.builder()?.on_cpu().build()?;
        let mut settings = parse_document(&config(&preset, &trial.environment))?;
        let follows_budget = preset.schedule_steps() == preset.steps();
        settings.retain(|key, _| key != "seed" && !(key == "schedule_steps" && follows_budget));
        let keys: Vec<&str> = self.space.iter().map(|(key, _)| key.as_str()).collect();
        let score = winner.mean.map_or("failed".to_owned(), |mean| format!("scored {mean:.2}"));
        Ok(format!(
            "# A search over {} found these. On the fresh seeds {:?} they {score}.\n{settings}",
            keys.join(", "),
            winner.seeds
        ))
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
