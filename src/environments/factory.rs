use std::sync::Arc;

use super::batch::{BatchResult, EnvBatch, Lockstep, Make, Simulator, Single, Workers, without_panic};
use super::games::{Moves, Script, SingleGame};
use super::goals::rewards_goals;
use super::wrappers::{BatchFactory, BatchKind, BatchWrappers, MakeBatch, TimeLimit, Wrap, WrapperOptions};
use super::{Action, BatchEnvironment, Environment, Game, MultiAgentEnvironment, Space, State, Task, Turn};
use crate::error::ensure;
use crate::host::by_interface;
use crate::random::Random;
use crate::{Error, Result};

type MakeGames = MakeBatch<Moves, Turn>;

/// The steps after which an episode is taken to be endless, unless the environment says otherwise.
pub(crate) const LONGEST_EPISODE: u64 = 100_000;

/// The part that holds a PettingZoo game's `state()`.
pub(crate) const STATE_PART: &str = "state";

/// Makes instances of an environment, each on the thread that will step it.
#[derive(Clone, derive_more::Debug)]
#[debug("EnvironmentFactory {{ name: {:?}, .. }}", task.environment)]
pub struct EnvironmentFactory {
    pub(super) task: Task,
    pub(super) frames_per_step: u64,
    threaded: bool,
    pub(crate) longest_episode: u64,
    /// Whether its name and its options make it again.
    pub(crate) is_named: bool,
    pub(crate) is_stand_in: bool,
    /// Whether a `Trainer`'s caller steps the task, so that a run makes no environments.
    pub(crate) is_stepped_by_caller: bool,
    /// A hash of the source of a task that runs in Python.
    pub(crate) source_digest: Option<String>,
    make: Arc<Make<Box<dyn Environment>>>,
    /// Makes many of the same environments at once, where that is better than calling `make` for each.
    pub(super) batch: Option<BatchFactory>,
    pub(super) flattened: Option<Arc<Make<Self>>>,
    /// Makes a PettingZoo game whose observations also have its `state()`.
    pub(super) with_state: Option<Arc<Make<Self>>>,
    games: Option<Arc<MakeGames>>,
    /// The game's scripted players, by name.
    pub(crate) opponents: Vec<(String, Arc<Script>)>,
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
        let takes = if takes_wrappers { BatchWrappers::WithoutRepeats } else { BatchWrappers::None };
        let (make_one, actions) = (Arc::clone(&make), sample.action_space());
        // Even with no limit, `TimeLimit` refuses a step after the end.
        let make_one = move || Ok(TimeLimit::new(Single(make_one(1)?), u64::MAX));
        let make_all =
            move |count, _| Ok(Lockstep::boxed(Simulator(without_panic(|| make(count))?), count, actions.clone()));
        let batch = Some(BatchFactory { make: Arc::new(make_all), takes, kind: BatchKind::Vector });
        Ok(Self { batch, ..Self::from_sample(name.into(), &mut sample, make_one)? })
    }

    /// A factory of a game for several players. It calls `make` once now, to learn who they are. Its spaces are the first one's.
    pub fn game<E: MultiAgentEnvironment + 'static>(
        name: impl Into<String>,
        make: impl Fn() -> Result<E> + Send + Sync + 'static,
    ) -> Result<Self> {
        let name = name.into();
        let game = Game::of(&name, &make()?)?;
        let make: Arc<Make<E>> = Arc::new(make);
        Ok(Self::of_games(game, Arc::new(move |count, _| Ok(Box::new(Workers::start(count, 1, make.clone())?)))))
    }

    pub(super) fn of_games(game: Game, make: Arc<MakeGames>) -> Self {
        let first = game.players[0].task.clone();
        let task = Task { game: Some(game), ..first };
        let name = &task.environment;
        let refusal = format!("{name} is a game for several players, and this needs an environment for one");
        Self { games: Some(make), ..Self::of(task, Arc::new(move || Err(Error::invalid(&refusal)))) }
    }

    pub(super) fn games(&self) -> Result<(&Game, &MakeGames)> {
        let refusal = || Error::invalid(format!("{} is not a game for several players", self.name()));
        self.task.game.as_ref().zip(self.games.as_deref()).ok_or_else(refusal)
    }

    /// A new instance of a game for several players. It refuses a move that the mask forbids, and each state that it shows has all
    /// of that player's rewards since its last move.
    pub fn make_game(&self) -> Result<Box<dyn MultiAgentEnvironment>> {
        Ok(Box::new(SingleGame::new(self)?))
    }

    /// Gives a game of two a scripted player. Self-play is then rated against it, and its name can stand in the settings `ladder` and
    /// `pool_opponents`, and after `--opponent`. A script that looks ahead can use [`State::game`].
    #[must_use]
    pub fn with_opponent(
        mut self,
        name: impl Into<String>,
        choose: impl Fn(&State, &mut Random) -> Action + Send + Sync + 'static,
    ) -> Self {
        let name = name.into();
        self.opponents.retain(|(other, _)| !other.eq_ignore_ascii_case(&name));
        self.opponents.push((name, Arc::new(move |state, random| Ok(choose(state, random)))));
        self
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
        Ok(Self::of(Task { has_goals: rewards_goals(sample), ..task }, Arc::new(move || Ok(Box::new(make()?)))))
    }

    /// A task that your own program steps, for a preset that a [`Trainer`](crate::Trainer) will train. It makes no instances.
    pub fn from_spaces(name: impl Into<String>, observations: Space, actions: Space) -> Result<Self> {
        Task::new(name.into(), observations, actions).map(Self::of_spaces)
    }

    pub(crate) fn of_spaces(task: Task) -> Self {
        let absent = Error::invalid("it has only spaces and no environment, so only a `Trainer` can train on it");
        Self::of(task, Arc::new(move || Err(absent.clone())))
    }

    /// A factory that has a name and spaces, and makes no instances.
    pub(crate) fn stand_in(task: Task) -> Self {
        let name = &task.environment;
        let absent = Error::invalid(format!(
            "this only stands in for {name}, and has no environment to play; give the environment itself"
        ));
        Self { is_stand_in: true, ..Self::of(task, Arc::new(move || Err(absent.clone()))) }
    }

    fn of(task: Task, make: Arc<Make<Box<dyn Environment>>>) -> Self {
        Self {
            threaded: task.observation_space.has_images(),
            task,
            frames_per_step: 1,
            longest_episode: LONGEST_EPISODE,
            is_named: false,
            is_stand_in: false,
            is_stepped_by_caller: false,
            source_digest: None,
            make,
            batch: None,
            flattened: None,
            with_state: None,
            games: None,
            opponents: Vec::new(),
        }
    }

    /// A factory whose every instance has gone through `wrap`. The name stays, so a preset's overrides still apply.
    ///
    /// The crate's own wrappers go around a whole batch, or a Python process. One of your own calls `step` itself, so each gets a
    /// batch of one, or a process. So does `ActionRepeat` on a [`BatchEnvironment`], which cannot step only some of its environments.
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
        let batch = self.batch.and_then(|batch| batch.wrapped(&task, Arc::clone(&wrap)));
        let mut wrapped = Self::from_sample(task.environment, &mut sample, move || wrap(make()?))?;
        wrapped.task.environment_options = task.environment_options;
        wrapped.task.default_options = task.default_options;
        wrapped.task.is_ale = task.is_ale;
        let threaded = threaded || wrapped.threaded;
        Ok(Self { frames_per_step, longest_episode, source_digest, threaded, batch, ..wrapped })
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

    /// A Python task with its observations as release 0.1 laid them out: a dictionary, or a stack of colour images, as
    /// one vector. Models from then are tested and resumed on this without asking. Any other environment stays as it is.
    pub fn flattened(&self) -> Result<Self> {
        self.remade(self.flattened.as_deref())
    }

    /// A PettingZoo game with its `state()` as a part of each observation. Any other environment stays as it is.
    pub(crate) fn showing_state(&self) -> Result<Self> {
        self.remade(self.with_state.as_deref().filter(|_| self.observation_space().part_named(STATE_PART).is_err()))
    }

    fn remade(&self, make: Option<&Make<Self>>) -> Result<Self> {
        let Some(make) = make else { return Ok(self.clone()) };
        let (other, environment) = (make()?, self.name().to_owned());
        let task = Task { environment, environment_options: self.options().clone(), ..other.task };
        let opponents = self.opponents.clone();
        Ok(Self { task, is_named: self.is_named, longest_episode: self.longest_episode, opponents, ..other })
    }

    /// This factory, or its other form if only that has observations which `fit`.
    pub(crate) fn in_the_form(&self, fit: impl Fn(&Space) -> bool) -> Self {
        let make = self.flattened.as_deref().or(self.with_state.as_deref());
        let other = if fit(self.observation_space()) { None } else { self.remade(make).ok() };
        other.filter(|other| fit(other.observation_space())).unwrap_or_else(|| self.clone())
    }

    /// Whether it is a game of ALE's, which is seen as an image. The built-in games record their protocol among their options.
    pub(crate) fn is_arcade(&self) -> bool {
        let is_game = self.task.is_ale || self.options().contains_key("noop_max");
        is_game && self.observation_space().is_image() && self.action_space().choices().is_some()
    }

    pub(crate) fn by_name(self) -> Self {
        Self { is_named: true, ..self }
    }

    /// Whether all of its code is this crate's, so that its name and its options say what it does.
    pub(crate) fn is_built_in(&self) -> bool {
        self.is_named && !["gymnasium:", "pettingzoo:"].iter().any(|library| self.name().starts_with(library))
    }

    pub(crate) fn with_options(mut self, options: toml::Table) -> Self {
        for key in ["max_episode_steps", "max_episode_frames"] {
            let limit = options.get(key).and_then(toml::Value::as_integer).and_then(|limit| limit.try_into().ok());
            self.longest_episode = self.longest_episode.max(limit.unwrap_or(0));
        }
        self.task.environment_options.extend(options);
        self
    }

    /// Records the options of wrappers that have been put around it.
    pub(super) fn with_wrapper_options(mut self, wrappers: &WrapperOptions) -> Result<Self> {
        self.frames_per_step *= wrappers.action_repeat;
        Ok(self.with_options(wrappers.recorded()?))
    }

    /// Parallel environments, on up to so many threads or processes.
    pub(super) fn make_batch(&self, count: usize, threads: usize) -> BatchResult<Box<dyn EnvBatch>> {
        let threads = threads.clamp(1, count);
        match &self.batch {
            Some(batch) if count > 1 => (batch.make)(count, threads),
            _ => Ok(Box::new(Workers::start(count, threads, Arc::clone(&self.make))?)),
        }
    }

    /// Whether its parallel environments are one simulator, which steps them all at once.
    pub(crate) fn is_vectorised(&self) -> bool {
        self.batch.as_ref().is_some_and(|batch| batch.kind != BatchKind::Separate)
    }

    /// Whether its parallel environments are all reset from the first one's seed.
    pub(crate) fn has_one_seed(&self) -> bool {
        self.batch.as_ref().is_some_and(|batch| batch.kind == BatchKind::VectorWithOneSeed)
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
        let hint = super::limit_hint(observations, gives);
        ensure!(
            observations.is_shaped_like(gives) && actions.acts_like(takes),
            "the agent is for observations of {observations} and actions of {actions}, but {name} has {gives} and {takes}{hint}"
        );
        Ok(())
    }

    /// Refuses an agent of a task whose numbers mean something else.
    pub(crate) fn check_meaning(&self, trained_on: &Task) -> Result<()> {
        // The agent of a game's later player has that player's spaces.
        let is_first = trained_on.player.is_none_or(|player| player == 0);
        let Some(difference) = trained_on.misreading_of(&self.task).filter(|_| is_first) else { return Ok(()) };
        let name = self.name();
        Err(Error::invalid(format!("the agent was trained on other spaces than those of {name}: {difference}")))
    }

    /// The layout of this task for an agent of these observations. An agent that knows their parts by name must not be given others as a flat vector.
    pub(crate) fn for_observations(&self, observations: &Space) -> Self {
        match (observations.parts().is_empty(), &self.with_state) {
            (true, _) => self.in_the_form(|own| own.is_shaped_like(observations)),
            (false, Some(_)) => self.in_the_form(|own| own.is_shaped_like(observations) && !own.parts().is_empty()),
            (false, None) => self.clone(),
        }
    }

    /// How many of the `available` threads are worth using on parallel environments.
    pub(crate) fn useful_threads(&self, available: usize) -> usize {
        if self.threaded { available } else { 1 }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_hash_of_the_source_outlasts_renaming_wrapping_and_flattening() {
        let mut plain = crate::environments::named("CartPole-v1").unwrap();
        assert_eq!(plain.source_digest.as_deref(), None);
        plain.source_digest = Some("1a".to_owned());
        let changed = plain.renamed("Pole").wrap(Ok).unwrap().flattened().unwrap();
        assert_eq!(changed.source_digest.as_deref(), Some("1a"));
    }
}
