//! Which episodes an evaluation plays, and on how many threads.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Evaluation;
use crate::approximation::{MAX_THREADS, available_threads};
use crate::datasets::DatasetWriter;
use crate::environments::{EnvironmentFactory, VectorEnvironment};
use crate::error::{ensure, panic_message, warn};
use crate::experiments::Listener;
use crate::experiments::episode_runner::{EpisodeRunner, EpisodeSeeds, Outcome};
use crate::policies::{Limit, TestAgent};
use crate::{Error, Result, ensure_within};

const MAX_EPISODES: u64 = 10_000_000;
/// The parallel environments of a vectorised task, unless the user gives a number.
const BATCH_SIZE: usize = 32;

/// Scores agents on the same episodes, so that they can be [compared](Evaluation::compare), or records what one does.
///
/// Every episode is played to its end, so the result favours no short ones. An episode that has not ended by the environment's
/// [longest](EnvironmentFactory::with_longest_episode) is cut, with a warning, and is the last.
///
/// ```
/// use autodidact::environments::{self, Action};
/// use autodidact::experiments::Evaluator;
/// use autodidact::policies::TestAgent;
///
/// let env = environments::named("CartPole-v1")?;
/// let rule = TestAgent::scripted(&env, |state, _| Action::Discrete((state.observation.to_vec()[3] > 0.0).into()))?;
/// let evaluator = Evaluator::new(&env).seeds(0..20);
/// let difference = evaluator.run(&rule)?.compare(&evaluator.run(&TestAgent::random(&env)?)?, "return")?;
/// assert!(difference.interval.is_some_and(|(low, _)| low > 100.0));
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Evaluator {
    environment: EnvironmentFactory,
    pub(super) episodes: u64,
    seed: u64,
    /// The seed of each episode, in place of those that follow from `seed`.
    seeds: Option<Vec<u64>>,
    pub(super) threads: usize,
    n_envs: Option<usize>,
    limits: Vec<Limit>,
}

impl Evaluator {
    /// An evaluator of 100 episodes, whose seeds follow from 0.
    pub fn new(environment: &EnvironmentFactory) -> Self {
        let (environment, threads) = (environment.clone(), available_threads());
        Self { environment, episodes: 100, seed: 0, seeds: None, threads, n_envs: None, limits: Vec::new() }
    }

    /// Plays so many episodes, each with a seed of its own that follows from `seed`, as the test of a run with that seed does.
    pub fn episodes(self, episodes: u64, seed: u64) -> Self {
        Self { episodes, seed, seeds: None, ..self }
    }

    /// Plays one episode for each of these seeds, with which the environment is reset.
    pub fn seeds(self, seeds: impl IntoIterator<Item = u64>) -> Self {
        let seeds = Vec::from_iter(seeds.into_iter().take(MAX_EPISODES as usize + 1));
        Self { episodes: seeds.len() as u64, seeds: Some(seeds), ..self }
    }

    /// The most threads, which never change the result. The default is the number of cores, up to eight.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Plays so many episodes side by side, with one pass of the network for them all. The default is 32 on a vectorised task, and
    /// otherwise 1. A game is played one at a time, and so are given [`seeds`](Self::seeds) on a vector environment that has only one.
    pub fn n_envs(self, n_envs: usize) -> Self {
        Self { n_envs: Some(n_envs), ..self }
    }

    /// Measures a limit on the mean of a number in `info`. Without any, those that the agent was trained under are measured.
    pub fn limit(mut self, name: &str, most: f64) -> Self {
        self.limits.push(Limit { name: name.to_owned(), most });
        self
    }

    /// Holds every agent to the limits that this one was trained under, unless others have been given.
    #[cfg(feature = "cli")]
    pub(crate) fn limits_of(self, agent: &TestAgent) -> Self {
        if self.limits.is_empty() { Self { limits: agent.frames.settings.facts.limits.clone(), ..self } } else { self }
    }

    /// Plays the episodes with this agent.
    pub fn run(&self, agent: &TestAgent) -> Result<Evaluation> {
        self.play(agent, None, &Listener::new(false)?)
    }

    /// Plays the episodes, and writes them as a [`Dataset`](crate::experiments::Dataset) in a folder that is empty or not yet there.
    /// What was played before a failure is kept.
    pub fn record(&self, agent: &TestAgent, folder: impl AsRef<Path>) -> Result<Evaluation> {
        let name = self.environment.name();
        ensure!(
            self.environment.players().count() == 0,
            "{name} is a game for several players, which no dataset holds"
        );
        let mut writer = DatasetWriter::create(folder, &agent.fitting(&self.environment)?)?;
        let played = self.play(agent, Some(&mut writer), &Listener::new(false)?);
        let finished = writer.finish();
        played.and_then(|evaluation| finished.map(|_| evaluation))
    }

    pub(in crate::experiments) fn play(
        &self,
        agent: &TestAgent,
        writer: Option<&mut DatasetWriter>,
        signals: &Listener,
    ) -> Result<Evaluation> {
        ensure_within("episodes", self.episodes, 1..=MAX_EPISODES)?;
        ensure_within("threads", self.threads, 1..=MAX_THREADS)?;
        let (environment, mut agent) = (&agent.fitting(&self.environment)?, agent.try_clone()?);
        if !self.limits.is_empty() {
            ensure!(environment.players().count() == 0, "limits cannot be measured in a game for several players");
            ensure!(self.limits.iter().all(|limit| limit.most.is_finite()), "a limit must be a finite number");
            agent.frames.settings.facts.limits.clone_from(&self.limits);
        }
        let (limits, n_envs) = (agent.frames.settings.facts.limits.clone(), self.batch_size(environment)?);
        let mut played = match (n_envs, writer) {
            (1, None) => self.play_on_threads(agent, environment, signals)?,
            (_, writer) => self.play_in_batches(agent, (environment, n_envs), writer, signals)?,
        };
        if environment.source_digest.is_some() {
            // A Python task is given only the lower half of a seed.
            played.iter_mut().for_each(|outcome| outcome.seed %= 1 << 32);
        }
        let evaluation = Evaluation::of(environment, played, &limits);
        if evaluation.is_cut() {
            let (number, episodes) = (evaluation.episodes.len(), self.episodes);
            warn(format!("the test ends at episode {number} of {episodes}, which {}", environment.describe_cut()));
        }
        Ok(evaluation)
    }

    fn batch_size(&self, environment: &EnvironmentFactory) -> Result<usize> {
        let usual = if environment.is_vectorised() { BATCH_SIZE.min(self.episodes as usize) } else { 1 };
        let n_envs = self.n_envs.unwrap_or(usual);
        ensure_within("n_envs", n_envs, 1..=VectorEnvironment::MAX_ENVS)?;
        let is_alone = environment.players().count() > 0 || self.seeds.is_some() && environment.has_one_seed();
        Ok(if is_alone { 1 } else { n_envs })
    }

    pub(super) fn seeds_of(&self, number: u64) -> EpisodeSeeds {
        match &self.seeds {
            Some(seeds) => EpisodeSeeds::given(seeds, number),
            None => EpisodeSeeds::derived(self.seed, number),
        }
    }

    /// Each thread has an environment and a copy of the agent, and takes the next episode when it has finished one.
    fn play_on_threads(
        &self,
        agent: TestAgent,
        environment: &EnvironmentFactory,
        signals: &Listener,
    ) -> Result<Vec<Outcome>> {
        // A search takes far longer than a step of its game, whatever the environment says of itself.
        let may_search = environment.ensure_searchable().is_ok();
        if agent.searches() && may_search {
            environment.check_search()?;
        }
        let threads = if may_search { self.threads } else { environment.useful_threads(self.threads) };
        // Episodes from the number `end` on are not wanted, once one has failed or has been cut.
        let (next, end) = (AtomicU64::new(0), AtomicU64::new(self.episodes));
        let is_wanted = |number: &u64| *number < end.load(Ordering::Relaxed);
        let work = |index: usize, agent: TestAgent| {
            let mut runner = EpisodeRunner::new(agent, environment, index)?;
            let play = |number| {
                runner.begin(self.seeds_of(number))?;
                while !runner.is_over() && runner.steps() < environment.longest_episode && is_wanted(&number) {
                    signals.check()?;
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
        let copies = (1..threads.min(self.episodes as usize)).map(|_| agent.try_clone()).collect::<Result<Vec<_>>>()?;
        let played = std::thread::scope(|scope| {
            let helpers: Vec<_> =
                copies.into_iter().zip(1..).map(|(agent, index)| scope.spawn(move || work(index, agent))).collect();
            let own = work(0, agent);
            let panicked = |payload: Box<_>| Err(Error::environment(panic_message(&*payload)));
            let joined = helpers.into_iter().map(|helper| helper.join().unwrap_or_else(panicked));
            [own].into_iter().chain(joined).collect::<Result<Vec<_>>>()
        })?;
        let mut played = Vec::from_iter(played.into_iter().flatten());
        played.sort_by_key(|&(number, _)| number);
        Ok(played.into_iter().map(|(_, outcome)| outcome).collect())
    }
}

/// Plays whole episodes with `agent`, one at a time on each of up to `threads` threads. An [`Evaluator`] has more options.
///
/// Each episode has a seed of its own, derived from `seed`, so the result does not depend on the number of threads.
pub fn evaluate(
    agent: &TestAgent,
    environment: &EnvironmentFactory,
    episodes: u64,
    seed: u64,
    threads: usize,
) -> Result<Evaluation> {
    Evaluator::new(environment).episodes(episodes, seed).threads(threads.clamp(1, MAX_THREADS)).n_envs(1).run(agent)
}
