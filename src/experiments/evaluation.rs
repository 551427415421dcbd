use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::Listener;
use super::episode_runner::{EpisodeRunner, Outcome};
use super::metrics::InfoSums;
use crate::environments::{EnvironmentFactory, Episode, SUCCESS};
use crate::error::{panic_message, warn};
use crate::policies::{Limit, TestAgent};
use crate::{Error, Result, ensure_within};

const MAX_EPISODES: u64 = 10_000_000;

/// The results of some test episodes. It prints as a one-line summary.
#[derive(Clone, Debug, PartialEq)]
pub struct Evaluation {
    pub(super) episodes: Vec<Episode>,
    pub(super) details: Details,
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
    /// `played` has each episode's outcome under its number.
    fn of(played: BTreeMap<u64, Outcome>, limits: &[Limit]) -> Self {
        let mut played = Vec::from_iter(played.into_values());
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
        played.iter().for_each(|outcome| step_info.merge(&outcome.step_info));
        let info = means.filter(|(_, mean)| mean.is_finite()).collect();
        let steps = played.iter().map(|outcome| outcome.episode.length).sum::<u64>() as f64;
        let measure = |(index, limit): (usize, &Limit)| {
            let cost: f64 = played.iter().filter_map(|outcome| outcome.costs.get(index)).sum();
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
        Self { episodes: played.iter().map(|outcome| outcome.episode).collect(), details }
    }

    /// All the games against each opponent of a ladder, by name.
    pub(super) fn of_ladder(results: Vec<(String, Self)>) -> Self {
        let (mut all, share) = (Self { episodes: Vec::new(), details: Details::default() }, 1.0 / results.len() as f64);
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

    /// In how many games the agent's return was higher than its [opponent](TestAgent::against)'s, if it had one.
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

/// Plays whole episodes with `agent`, on up to `threads` threads.
///
/// Each episode has a seed of its own, derived from `seed`, and all are played to their ends. The result therefore
/// favours no short episodes, and does not depend on the number of threads. An episode that has not ended by the
/// environment's [longest](EnvironmentFactory::with_longest_episode) is cut, with a warning, and is the test's last.
pub fn evaluate(
    agent: &TestAgent,
    environment: &EnvironmentFactory,
    episodes: u64,
    seed: u64,
    threads: usize,
) -> Result<Evaluation> {
    evaluate_until(agent, environment, episodes, seed, threads, None)
}

/// Evaluates until a signal comes, if there is a listener.
pub(super) fn evaluate_until(
    agent: &TestAgent,
    environment: &EnvironmentFactory,
    episodes: u64,
    seed: u64,
    threads: usize,
    signals: Option<&Listener>,
) -> Result<Evaluation> {
    ensure_within("episodes", episodes, 1..=MAX_EPISODES)?;
    let environment = &agent.fitting(environment)?;
    if agent.searches() && environment.ensure_searchable().is_ok() {
        environment.check_search()?;
    }
    // A search takes far longer than a step of its game, whatever the environment says of itself.
    let may_search = environment.ensure_searchable().is_ok();
    let threads = if may_search { threads } else { environment.useful_threads(threads) }.clamp(1, episodes as usize);
    // Episodes from the number `end` on are not wanted, once one has failed or has been cut.
    let (next, end) = (AtomicU64::new(0), AtomicU64::new(episodes));
    let is_wanted = |number: &u64| *number < end.load(Ordering::Relaxed);
    let work = |index: usize, agent: TestAgent| {
        let mut runner = EpisodeRunner::new(agent, environment, index)?;
        let play = |number| {
            runner.begin(seed, number)?;
            while !runner.is_over() && runner.steps() < environment.longest_episode && is_wanted(&number) {
                signals.map_or(Ok(()), Listener::check)?;
                runner.step()?;
            }
            if !runner.is_over() {
                end.fetch_min(number + 1, Ordering::Relaxed);
            }
            Ok((number, runner.outcome()))
        };
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(is_wanted);
        numbers.map(play).collect::<Result<Vec<_>>>().inspect_err(|_| end.store(0, Ordering::Relaxed))
    };
    let agents = (1..threads).map(|_| agent.try_clone()).collect::<Result<Vec<_>>>()?;
    let played = std::thread::scope(|scope| {
        let helpers: Vec<_> =
            agents.into_iter().zip(1..).map(|(agent, index)| scope.spawn(move || work(index, agent))).collect();
        let own = agent.try_clone().and_then(|agent| work(0, agent));
        let panicked = |payload: Box<_>| Err(Error::environment(panic_message(&*payload)));
        let joined = helpers.into_iter().map(|helper| helper.join().unwrap_or_else(panicked));
        [own].into_iter().chain(joined).collect::<Result<Vec<_>>>()
    })?;
    let evaluation = Evaluation::of(played.into_iter().flatten().collect(), &agent.frames.settings.facts.limits);
    if evaluation.is_cut() {
        let number = evaluation.episodes.len();
        warn(format!("the test ends at episode {number} of {episodes}, which {}", environment.describe_cut()));
    }
    Ok(evaluation)
}
