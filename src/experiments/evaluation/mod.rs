//! Playing whole episodes to score an agent, and what they come to.

mod batches;
mod comparison;
mod evaluator;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::comparison::Difference;
pub use self::evaluator::{Evaluator, evaluate};
use super::episode_runner::Outcome;
use super::metrics::{InfoSums, MOST_NAMES};
use crate::environments::{EnvironmentFactory, Episode, HARMLESS_OPTIONS, SUCCESS};
use crate::logging::{Scalars, label};
use crate::policies::Limit;

/// The results of some test episodes. It prints as a one-line summary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    pub(crate) environment: String,
    /// The environment's options, as text.
    pub(crate) options: BTreeMap<String, String>,
    pub(super) episodes: Vec<Episode>,
    pub(super) details: Details,
    /// One for each episode. A checkpoint does not keep them.
    infos: Vec<EpisodeInfo>,
}

/// The seed of an episode, and the numbers of its `info`. One that is not finite is `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct EpisodeInfo {
    seed: u64,
    last: BTreeMap<String, Option<f64>>,
    sums: BTreeMap<String, Option<f64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Details {
    is_cut: bool,
    info: BTreeMap<String, f64>,
    /// The mean of each number in `info`, over every step that had it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub step_info: BTreeMap<String, f64>,
    /// The losses, the draws and the wins against an opponent.
    #[serde(skip_serializing_if = "Option::is_none")]
    standings: Option<[u64; 3]>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    limits: Vec<MeasuredLimit>,
    /// The score against each opponent of a ladder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ladder: Vec<(String, f64)>,
}

/// A limit, and what a test has measured of it. It prints as a verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MeasuredLimit {
    /// The limit.
    pub limit: Limit,
    /// The number's mean over all the test's steps.
    pub mean: f64,
}

impl MeasuredLimit {
    /// Whether the mean is at most the limit.
    pub fn is_kept(&self) -> bool {
        self.mean <= self.limit.most
    }
}

impl fmt::Display for MeasuredLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.is_kept() { "kept" } else { "BROKEN" };
        let (name, mean) = (self.limit.label(""), self.mean as f32);
        write!(formatter, "the limit of {} on `{name}` is {verdict}, at {mean} a step", self.limit.most)
    }
}

impl Evaluation {
    /// `played` has the outcomes in the order of their seeds.
    fn of(environment: &EnvironmentFactory, mut played: Vec<Outcome>, limits: &[Limit]) -> Self {
        let cut = played.iter().position(|outcome| !outcome.is_over);
        played.truncate(cut.map_or(usize::MAX, |cut| cut + 1));
        let mut sums = BTreeMap::<&str, (f64, f64)>::new();
        for (name, value) in played.iter().flat_map(|outcome| outcome.info.iter()) {
            let (sum, count) = sums.entry(name).or_default();
            (*sum, *count) = (*sum + value, *count + 1.0);
        }
        let means = sums.into_iter().map(|(name, (sum, count))| (name.to_owned(), sum / count));
        let mut standings = None;
        for standing in played.iter().filter_map(|outcome| outcome.standing) {
            standings.get_or_insert([0; 3])[(standing as i8 + 1) as usize] += 1;
        }
        let mut step_info = InfoSums::default();
        played.iter().for_each(|outcome| step_info.merge(&outcome.tally.info));
        let info = means.filter(|(_, mean)| mean.is_finite()).collect();
        let steps = played.iter().map(|outcome| outcome.episode.length).sum::<u64>() as f64;
        let measure = |(index, limit): (usize, &Limit)| {
            let cost: f64 = played.iter().filter_map(|outcome| outcome.tally.costs.get(index)).sum();
            MeasuredLimit { limit: limit.clone(), mean: cost / steps }
        };
        let limits = limits.iter().enumerate().map(measure).collect();
        let details = Details {
            is_cut: cut.is_some(),
            info,
            step_info: step_info.means(),
            standings,
            limits,
            ladder: Vec::new(),
        };
        let info_of = |outcome: &Outcome| {
            let numbers = outcome.info.iter().take(MOST_NAMES);
            let last = numbers.map(|(name, value)| (name.to_owned(), value.is_finite().then_some(value))).collect();
            EpisodeInfo { seed: outcome.seed, last, sums: outcome.tally.info.totals() }
        };
        let (episodes, infos) = played.iter().map(|outcome| (outcome.episode, info_of(outcome))).unzip();
        let options = environment.options().iter().map(|(key, value)| (key.clone(), value.to_string())).collect();
        Self { environment: environment.name().to_owned(), options, episodes, details, infos }
    }

    /// An evaluation that knows no seed or `info` of any one episode.
    pub(super) fn of_summary(episodes: Vec<Episode>, details: Details) -> Self {
        Self { episodes, details, ..Self::default() }
    }

    /// An option that has another value in `there` than in its own environment, as in "`g` is 1.6 there and 10.0 here".
    pub(crate) fn option_that_differs<'a>(&self, there: impl Fn(&str) -> Option<&'a String>) -> Option<String> {
        let mut options = self.options.iter().filter(|(key, _)| !HARMLESS_OPTIONS.contains(&key.as_str()));
        options.find_map(|(key, here)| {
            let number = |text: &String| text.parse::<f64>().ok();
            let there = there(key)
                .filter(|&there| there != here && (number(here).is_none() || number(here) != number(there)))?;
            Some(format!("`{key}` is {there} there and {here} here"))
        })
    }

    /// Its row of a run's logs. `stage` is `eval` or `test`.
    pub(crate) fn scalars(&self, stage: &str) -> Scalars {
        let mut scalars = Scalars::default();
        scalars.set(&format!("{stage}/mean_reward"), self.mean());
        scalars.set(&format!("{stage}/std_reward"), self.std());
        scalars.set(&format!("{stage}/mean_ep_length"), self.mean_length());
        self.success_rate().iter().for_each(|&rate| scalars.set(&format!("{stage}/success_rate"), rate));
        self.limits().iter().for_each(|own| scalars.set(&own.limit.label(&format!("{stage}/limits/")), own.mean));
        if let Some(score) = self.score().filter(|_| !self.details.ladder.is_empty()) {
            scalars.set(&format!("{stage}/rating"), 100.0 * score);
        }
        for (name, score) in &self.details.ladder {
            scalars.set(&label(&format!("{stage}/score_against/"), name), 100.0 * score);
        }
        let info = self.info().iter().take(MOST_NAMES);
        info.for_each(|(name, &mean)| scalars.set(&label(&format!("{stage}/info/"), name), mean));
        for (name, &mean) in &self.details.step_info {
            scalars.set(&label(&format!("{stage}/step_info/"), name), mean);
        }
        scalars
    }

    /// All the games against each opponent of a ladder, by name.
    pub(super) fn of_ladder(results: Vec<(String, Self)>) -> Self {
        let (mut all, share) = (Self::default(), 1.0 / results.len() as f64);
        for (name, own) in results {
            all.details.ladder.push((name, own.score().unwrap_or(0.0)));
            let standings = all.details.standings.get_or_insert_default();
            standings.iter_mut().zip(own.details.standings.unwrap_or_default()).for_each(|(sum, count)| *sum += count);
            for (means, own) in
                [(&mut all.details.info, own.details.info), (&mut all.details.step_info, own.details.step_info)]
            {
                own.into_iter().for_each(|(name, mean)| *means.entry(name).or_default() += share * mean);
            }
            all.details.is_cut |= own.details.is_cut;
            all.episodes.extend(own.episodes);
            all.infos.extend(own.infos);
            (all.environment, all.options) = (own.environment, own.options);
        }
        all
    }

    /// The share of the games against an opponent that were won, with a draw as half.
    pub fn score(&self) -> Option<f64> {
        self.details
            .standings
            .map(|[losses, draws, wins]| (wins as f64 + draws as f64 / 2.0) / (losses + draws + wins) as f64)
    }

    /// Whether its last episode was cut at the [longest](EnvironmentFactory::with_longest_episode) that is played,
    /// which ended the test early.
    pub fn is_cut(&self) -> bool {
        self.details.is_cut
    }

    /// The mean of each number in the last `info` of an episode, over the episodes that have it.
    pub fn info(&self) -> &BTreeMap<String, f64> {
        &self.details.info
    }

    /// Each of the agent's `limits`, with its measured value.
    pub fn limits(&self) -> &[MeasuredLimit] {
        &self.details.limits
    }

    /// Whether every limit was kept, as it is if there are none.
    pub fn keeps_limits(&self) -> bool {
        self.limits().iter().all(MeasuredLimit::is_kept)
    }

    /// The share of episodes whose last `info` has `is_success` or `success` set, if the environment reports either.
    pub fn success_rate(&self) -> Option<f64> {
        SUCCESS.iter().find_map(|&name| self.info().get(name).copied())
    }

    /// In how many games the agent's return was higher than its [opponent](crate::policies::TestAgent::against)'s, if it had one.
    pub fn wins(&self) -> Option<u64> {
        self.details.standings.map(|[_, _, wins]| wins)
    }

    /// In how many it was the same.
    pub fn draws(&self) -> Option<u64> {
        self.details.standings.map(|[_, draws, _]| draws)
    }

    /// In how many it was lower.
    pub fn losses(&self) -> Option<u64> {
        self.details.standings.map(|[losses, ..]| losses)
    }

    /// Each episode, in the order of their seeds.
    pub fn episodes(&self) -> &[Episode] {
        &self.episodes
    }

    /// The mean return. In a game it is the agent's own against an opponent, and otherwise the mean over the players.
    pub fn mean(&self) -> f64 {
        self.average(|episode| episode.total_reward)
    }

    /// The returns' standard deviation, as NumPy's `std` gives it.
    pub fn std(&self) -> f64 {
        let mean = self.mean();
        self.average(|episode| (episode.total_reward - mean).powi(2)).sqrt()
    }

    /// The lowest return.
    pub fn min(&self) -> f64 {
        self.episodes.iter().map(|episode| episode.total_reward).fold(f64::INFINITY, f64::min)
    }

    /// The highest return.
    pub fn max(&self) -> f64 {
        self.episodes.iter().map(|episode| episode.total_reward).fold(f64::NEG_INFINITY, f64::max)
    }

    /// The mean number of steps.
    pub fn mean_length(&self) -> f64 {
        self.average(|episode| episode.length as f64)
    }

    /// All the reward, over all the steps.
    pub fn reward_per_step(&self) -> f64 {
        self.mean() / self.mean_length()
    }

    fn average(&self, measure: impl Fn(&Episode) -> f64) -> f64 {
        self.episodes.iter().map(measure).sum::<f64>() / self.episodes.len() as f64
    }
}

impl fmt::Display for Evaluation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "mean return {:.2} ± {:.2} over {} episodes", self.mean(), self.std(), self.episodes.len())?;
        write!(formatter, " (min {:.2}, max {:.2}, mean length {:.1}", self.min(), self.max(), self.mean_length())?;
        self.success_rate().iter().try_for_each(|rate| write!(formatter, ", success rate {rate:.2}"))?;
        write!(formatter, ", reward per step {:.4})", self.reward_per_step())?;
        if let Some([losses, draws, wins]) = self.details.standings {
            write!(formatter, "; won {wins}, drew {draws}, lost {losses}")?;
        }
        self.limits().iter().try_for_each(|limit| write!(formatter, "; {limit}"))?;
        if self.is_cut() { formatter.write_str("; the last was cut short") } else { Ok(()) }
    }
}
