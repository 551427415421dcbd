use std::fmt;
use std::sync::Arc;

use super::batch::{Batch, BatchResult, Lockstep, Single, Workers, without_panic};
use super::games::{Moves, SingleGame};
use super::goals::rewards_goals;
use super::wrappers::{self, TimeLimit, Wrap};
use super::{BatchEnvironment, Environment, Game, MultiAgentEnvironment, Space, Task, Turn};
use crate::Result;
use crate::error::ensure;
use crate::host::by_interface;

type Make = dyn Fn() -> Result<Box<dyn Environment>> + Send + Sync;
/// It is given the number of environments, and the threads or processes that they may use.
pub(super) type MakeBatch = dyn Fn(usize, usize) -> BatchResult<Box<dyn Batch>> + Send + Sync;
type MakeGames = dyn Fn(usize, usize) -> BatchResult<Box<dyn Batch<Moves, Turn>>> + Send + Sync;
type MakeFactory = dyn Fn() -> Result<EnvironmentFactory> + Send + Sync;

/// The steps after which an episode is taken to be endless, unless the environment says otherwise.
pub(crate) const LONGEST_EPISODE: u64 = 100_000;

/// Makes instances of an environment, each on the thread that will step it.
#[derive(Clone)]
pub struct EnvironmentFactory {
    task: Task,
    frames_per_step: u64,
    threaded: bool,
    longest_episode: u64,
    /// Whether its name and its options make it again.
    is_named: bool,
    is_stand_in: bool,
    /// A hash of the source of a task that runs in Python.
    source_digest: Option<String>,
    make: Arc<Make>,
    /// Makes many of the same environments at once, where that is better than calling `make` for each.
    batch: Option<Arc<MakeBatch>>,
    /// Whether wrappers go around that batch. Otherwise each goes around an instance from `make`.
    batch_takes_wrappers: bool,
    flattened: Option<Arc<MakeFactory>>,
    games: Option<Arc<MakeGames>>,
}

impl EnvironmentFactory {
    /// A factory of what `make` returns. It calls `make` once now, to learn the spaces.
    pub fn new<E: Environment + 'static>(
        name: impl Into<String>,
        make: impl Fn() -> Result<E> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::from_sample(name.into(), &mut make()?, make)
    }

    /// A factory of a vectorised simulator. `make` is given the number of environments: `n_envs` for training, which steps them in one
    /// call on its own thread, and 1 for a test, for a [wrapper](Self::wrap) that cannot go around a batch, and now, to learn the spaces.
    pub fn batched<B: BatchEnvironment + 'static>(
        name: impl Into<String>,
        make: impl Fn(usize) -> Result<B> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (mut sample, make) = (Single(make(1)?), Arc::new(make));
        // A wrapper must be able to reset one environment, and a checkpoint has no place for its state beside a whole batch's.
        let takes_wrappers = !sample.0.resets_on_next_step() && sample.saved_state().is_none();
        let make_one = Arc::clone(&make);
        // Even with no limit, `TimeLimit` refuses a step after the end.
        let make_one = move || Ok(TimeLimit::new(Single(make_one(1)?), u64::MAX));
        let make_all = move |count, _| Ok(Lockstep::boxed(without_panic(|| make(count))?, count));
        Ok(Self::from_sample(name.into(), &mut sample, make_one)?.with_batch(Arc::new(make_all), takes_wrappers))
    }

    /// A factory of a game for several players. It calls `make` once now, to learn who they are. Its spaces are the first one's.
    pub fn game<E: MultiAgentEnvironment + 'static>(
        name: impl Into<String>,
        make: impl Fn() -> Result<E> + Send + Sync + 'static,
    ) -> Result<Self> {
        let name = name.into();
        let game = Game::of(&name, &make()?)?;
        let make = Arc::new(make);
        let make_all = move |count, _| {
            let make = Arc::clone(&make);
            Ok(Box::new(Workers::start(count, 1, move || make())?) as _)
        };
        Ok(Self::of_games(game, Arc::new(make_all)))
    }

    pub(super) fn of_games(game: Game, make: Arc<MakeGames>) -> Self {
        let task = game.players[0].task.clone();
        let refusal = crate::Error::invalid(format!(
            "{} is a game for several players, and this needs an environment for one",
            task.environment
        ));
        let stand_in = Self::stand_in(Task { game: Some(game), ..task });
        Self { make: Arc::new(move || Err(refusal.clone())), games: Some(make), is_stand_in: false, ..stand_in }
    }

    pub(super) fn games(&self) -> Result<(&Game, &MakeGames)> {
        let refusal = || crate::Error::invalid(format!("{} is not a game for several players", self.name()));
        self.task.game.as_ref().zip(self.games.as_deref()).ok_or_else(refusal)
    }

    /// A new instance of a game for several players. It refuses a move that the mask forbids, and each state that it shows has all
    /// of that player's rewards since its last move.
    pub fn make_game(&self) -> Result<Box<dyn MultiAgentEnvironment>> {
        Ok(Box::new(SingleGame::new(self)?))
    }

    /// The names of a game's players. An environment for one has none.
    pub fn players(&self) -> impl Iterator<Item = &str> {
        self.task.game.iter().flat_map(|game| &game.players).map(|seat| seat.name.as_str())
    }

    pub(super) fn from_sample<E: Environment + 'static>(
        name: String,
        sample: &mut impl Environment,
        make: impl Fn() -> Result<E> + Send + Sync + 'static,
    ) -> Result<Self> {
        let task = Task::new(name, sample.observation_space(), sample.action_space())?;
        let make: Arc<Make> = Arc::new(move || Ok(Box::new(make()?)));
        Ok(Self { make, is_stand_in: false, ..Self::stand_in(Task { has_goals: rewards_goals(sample), ..task }) })
    }

    /// A factory that has a name and spaces, and makes no instances.
    pub(crate) fn stand_in(task: Task) -> Self {
        let absent = crate::Error::invalid(format!(
            "this only stands in for {}; make that by its own factory",
            task.environment
        ));
        Self {
            threaded: task.observation_space.has_images(),
            task,
            frames_per_step: 1,
            longest_episode: LONGEST_EPISODE,
            is_named: false,
            is_stand_in: true,
            source_digest: None,
            make: Arc::new(move || Err(absent.clone())),
            batch: None,
            batch_takes_wrappers: false,
            flattened: None,
            games: None,
        }
    }

    /// A factory whose every instance has gone through `wrap`. The name stays, so a preset's overrides still apply.
    ///
    /// The crate's own wrappers go around a whole batch, or a Python process. One of your own calls `step` itself, so each gets a
    /// batch of one, or a process.
    ///
    /// ```
    /// use autodidact::environments::{self, wrappers::ActionRepeat};
    ///
    /// let slow_handed = environments::named("Acrobot-v1")?.wrap(|env| ActionRepeat::new(env, 4))?;
    /// assert_eq!(slow_handed.name(), "Acrobot-v1");
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn wrap<E: Environment + 'static>(
        self,
        wrap: impl Fn(Box<dyn Environment>) -> Result<E> + Send + Sync + 'static,
    ) -> Result<Self> {
        let sample = self.make()?;
        self.wrap_sample(sample, Arc::new(move |env| Ok(Box::new(wrap(env)?))))
    }

    /// As [`wrap`](Self::wrap), with an instance that has been made already.
    pub(super) fn wrap_sample(self, sample: Box<dyn Environment>, wrap: Arc<Wrap>) -> Result<Self> {
        let Self { task, frames_per_step, threaded, longest_episode, source_digest, make, .. } = self;
        let mut sample = wrap(sample)?;
        let batch = self.batch.filter(|_| self.batch_takes_wrappers);
        let batch = batch.and_then(|batch| wrappers::around_batch(batch, &task, Arc::clone(&wrap), &mut sample));
        let wrapped = Self::from_sample(task.environment, &mut sample, move || wrap(make()?))?;
        let wrapped = wrapped.with_options(task.environment_options).with_default_options(task.default_options);
        let (threaded, batch_takes_wrappers) = (threaded || wrapped.threaded, batch.is_some());
        Ok(Self { frames_per_step, longest_episode, source_digest, threaded, batch, batch_takes_wrappers, ..wrapped })
    }

    /// Gives the factory another name, which gives its runs folders of their own.
    #[must_use]
    pub fn renamed(self, name: impl Into<String>) -> Self {
        Self { task: Task { environment: name.into(), ..self.task }, is_named: false, ..self }
    }

    /// Says whether experiments should step environments on worker threads, which pays once a step takes some tens
    /// of microseconds. Unless told, they do so for environments whose observations are images.
    #[must_use]
    pub fn threaded(self, threaded: bool) -> Self {
        Self { threaded, ..self }
    }

    /// Says after how many steps a test gives up on an episode that has not ended. The default is 100,000, or the
    /// option `max_episode_steps` or `max_episode_frames` where that is more.
    #[must_use]
    pub fn with_longest_episode(self, longest_episode: u64) -> Self {
        Self { longest_episode: longest_episode.max(1), ..self }
    }

    pub(crate) fn longest_episode(&self) -> u64 {
        self.longest_episode
    }

    /// Completes "the episode …".
    pub(crate) fn describe_cut(&self) -> String {
        let how = by_interface(
            "`--env-options max_episode_steps=N`",
            "`TimeLimit` or the option `max_episode_steps`, or allow more with `EnvironmentFactory::with_longest_episode`",
            r#"`env_options={"max_episode_steps": N}`"#,
        );
        let (steps, name) = (self.longest_episode, self.name());
        format!("had not ended after {steps} steps and was cut; give {name} a time limit, with {how}")
    }

    #[cfg(unix)]
    pub(super) fn with_flattened(self, make: Arc<MakeFactory>) -> Self {
        Self { flattened: Some(make), ..self }
    }

    #[cfg(unix)]
    pub(super) fn with_space_descriptions(mut self, observations: Option<String>, actions: Option<String>) -> Self {
        (self.task.gymnasium_observations, self.task.gymnasium_actions) = (observations, actions);
        self
    }

    /// A Python task with its observations as release 0.1 laid them out: a dictionary, or a stack of colour images, as
    /// one vector. Models from then are tested and resumed on this without asking. Any other environment stays as it is.
    pub fn flattened(&self) -> Result<Self> {
        let flattened = self.flattened.as_ref().map_or_else(|| Ok(self.clone()), |make| make())?;
        let task = Task { environment: self.name().to_owned(), ..flattened.task };
        Ok(Self { task, is_named: self.is_named, longest_episode: self.longest_episode, ..flattened })
    }

    /// This factory, or its flattened form if only that has observations which `fit`.
    pub(crate) fn in_the_form(&self, fit: impl Fn(&Space) -> bool) -> Self {
        let other = if fit(self.observation_space()) { None } else { self.flattened().ok() };
        other.filter(|other| fit(other.observation_space())).unwrap_or_else(|| self.clone())
    }

    /// Whether it is a game of ALE's, or Catch, which stands in for one.
    pub(crate) fn is_arcade(&self) -> bool {
        let id = self.name().rsplit(':').next().unwrap_or_default();
        let is_game = id == "Catch" || super::AtariId::parse(id).is_some() || self.options().contains_key("noop_max");
        is_game && self.observation_space().is_image() && self.action_space().choices().is_some()
    }

    pub(crate) fn by_name(self) -> Self {
        Self { is_named: true, ..self }
    }

    pub(crate) fn is_named(&self) -> bool {
        self.is_named
    }

    /// Whether all of its code is this crate's, so that its name and its options say what it does.
    pub(crate) fn is_built_in(&self) -> bool {
        self.is_named && !["gymnasium:", "pettingzoo:"].iter().any(|library| self.name().starts_with(library))
    }

    /// Whether it has only a name and spaces, and makes no instances.
    pub(crate) fn is_stand_in(&self) -> bool {
        self.is_stand_in
    }

    pub(crate) fn source_digest(&self) -> Option<&str> {
        self.source_digest.as_deref()
    }

    #[cfg(unix)]
    pub(super) fn with_source_digest(self, digest: String) -> Self {
        Self { source_digest: Some(digest), ..self }
    }

    pub(super) fn with_default_options(mut self, defaults: toml::Table) -> Self {
        self.task.default_options = defaults;
        self
    }

    pub(crate) fn with_options(mut self, options: toml::Table) -> Self {
        for key in ["max_episode_steps", "max_episode_frames"] {
            let limit = options.get(key).and_then(toml::Value::as_integer).and_then(|limit| limit.try_into().ok());
            self.longest_episode = self.longest_episode.max(limit.unwrap_or(0));
        }
        self.task.environment_options.extend(options);
        self
    }

    pub(super) fn with_frames_per_step(self, frames_per_step: u64) -> Self {
        Self { frames_per_step, ..self }
    }

    pub(super) fn with_batch(self, make: Arc<MakeBatch>, batch_takes_wrappers: bool) -> Self {
        Self { batch: Some(make), batch_takes_wrappers, ..self }
    }

    /// Parallel environments, on up to so many threads or processes.
    pub(super) fn make_batch(&self, count: usize, threads: usize) -> BatchResult<Box<dyn Batch>> {
        let (make, threads) = (Arc::clone(&self.make), threads.clamp(1, count));
        match &self.batch {
            Some(make_batch) if count > 1 => make_batch(count, threads),
            _ => Ok(Box::new(Workers::start(count, threads, move || make())?)),
        }
    }

    /// A new instance.
    pub fn make(&self) -> Result<Box<dyn Environment>> {
        (self.make)()
    }

    /// The name that runs are filed under, and that a preset's overrides go by.
    pub fn name(&self) -> &str {
        &self.task.environment
    }

    /// The observations that each environment gives.
    pub fn observation_space(&self) -> &Space {
        &self.task.observation_space
    }

    /// The actions that each environment takes.
    pub fn action_space(&self) -> &Space {
        &self.task.action_space
    }

    /// The emulator frames in a step: 4 on Atari, as a rule, and 1 elsewhere.
    pub fn frames_per_step(&self) -> u64 {
        self.frames_per_step
    }

    pub(crate) fn task(&self) -> &Task {
        &self.task
    }

    pub(crate) fn options(&self) -> &toml::Table {
        &self.task.environment_options
    }

    /// Refuses an agent that was made for other spaces.
    pub(crate) fn check_spaces(&self, observations: &Space, actions: &Space) -> Result<()> {
        let Task { environment: name, observation_space: gives, action_space: takes, .. } = &self.task;
        ensure!(
            observations.is_shaped_like(gives) && actions.acts_like(takes),
            "the agent is for observations of {observations} and actions of {actions}, but {name} has {gives} and {takes}"
        );
        Ok(())
    }

    /// Refuses an agent of a task whose numbers mean something else.
    pub(crate) fn check_meaning(&self, trained_on: &Task) -> Result<()> {
        // The agent of a game's later player has that player's spaces.
        match trained_on.misreading_of(&self.task).filter(|_| trained_on.player.is_none_or(|player| player == 0)) {
            Some(difference) => Err(crate::Error::invalid(format!(
                "the agent was trained on other spaces than those of {}: {difference}",
                self.name()
            ))),
            None => Ok(()),
        }
    }

    /// The layout of this task for an agent of these observations. An agent that knows their parts by name must not be given others as a flat vector.
    pub(crate) fn for_observations(&self, observations: &Space) -> Self {
        match observations.parts().is_empty() {
            true => self.in_the_form(|own| own.is_shaped_like(observations)),
            false => self.clone(),
        }
    }

    /// The layout of this task that has these spaces.
    pub(crate) fn fitted_to(&self, observations: &Space, actions: &Space) -> Result<Self> {
        let fitted = self.for_observations(observations);
        fitted.check_spaces(observations, actions).map(|()| fitted)
    }

    /// How many of the `available` threads are worth using on parallel environments.
    pub(crate) fn useful_threads(&self, available: usize) -> usize {
        if self.threaded { available } else { 1 }
    }
}

impl fmt::Debug for EnvironmentFactory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("EnvironmentFactory").field("name", &self.name()).finish_non_exhaustive()
    }
}

#[cfg(all(test, unix))]
mod tests {
    #[test]
    fn a_hash_of_the_source_outlasts_renaming_wrapping_and_flattening() {
        let plain = crate::environments::named("CartPole-v1").unwrap();
        assert_eq!(plain.source_digest(), None);
        let changed = plain.with_source_digest("1a".to_owned()).renamed("Pole").wrap(Ok).unwrap().flattened().unwrap();
        assert_eq!(changed.source_digest(), Some("1a"));
    }
}
