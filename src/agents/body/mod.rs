mod demonstrations;
mod saving;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ndarray::Array2;

use super::{Agent, Setup};
use crate::approximation::Approximation;
use crate::datasets::DatasetFiles;
use crate::environments::{Action, Actions, Observation, State, States, Task, Transition, Transitions};
use crate::error::ensure;
use crate::host::by_interface;
use crate::logging::{Averages, Scalars};
use crate::memory::{RawStep, ReplayBuffer, SharedNormalization};
use crate::policies::{ActionScale, Explorer, Frames, Novelty, Policy, Rewards, TestAgent, Visit};
use crate::threads::lock;
use crate::{Error, Ranks, Result};

/// An [`Agent`] inside its preprocessing: it takes raw states, and gives actions in the environment's units.
///
/// This is what a loop of your own drives.
///
/// ```
/// use autodidact::environments::{self, Transition};
/// use autodidact::presets::classic_control;
///
/// let factory = environments::named("CartPole-v1")?;
/// let mut preset = classic_control::dqn().env(&factory).build()?;
/// let (agent, mut environment) = (preset.agent_mut(), factory.make()?);
/// let mut state = environment.reset(0)?;
/// while !state.done {
///     let action = agent.act_one(&state)?;
///     let next = environment.step(&action)?;
///     agent.observe(&[Transition::new(state, action, next.clone())])?;
///     state = next;
/// }
/// assert!(agent.steps() > 0);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Body {{ steps: {steps}, .. }}")]
pub struct Body {
    pub(crate) agent: Box<dyn Agent>,
    pub(crate) frames: Frames,
    pub(crate) rewards: Rewards,
    pub(crate) scale: ActionScale,
    pub(crate) novelty: Option<Novelty>,
    /// Whether the agent takes raw states and gives the environment's actions, since it holds bodies of its own.
    pub(crate) is_transparent: bool,
    /// Whether `fine_tuning_steps` is on.
    pub(crate) explores_less_if_pretrained: bool,
    ranks: Ranks,
    /// It is `None` unless the agent has a replay buffer that keeps raw values.
    normalization: Option<SharedNormalization>,
    is_pretrained: Arc<AtomicBool>,
    steps: u64,
    averages: Averages,
    /// Demonstrations for the replay buffer. They are read at the first step, so a run that resumes never needs them.
    pub(crate) dataset: Option<DatasetFiles>,
    /// Whether the dataset gives their units to the axes of actions that lack a bound. Trained weights already have units.
    pub(crate) fits_open_axes: bool,
    /// The states of the last `act` as the agent saw them, and its own actions, until they are observed.
    seen: Vec<State>,
    chosen: Actions,
    /// The observations of `seen` before they were standardised, if there is a `normalization`.
    raw_observations: Vec<Observation>,
    transitions: Vec<Transition>,
    /// Whether `observe` has refused the transitions of the last `act`.
    was_refused: bool,
    /// The number of states in the last `act`, or 0 before the first.
    rows: usize,
    /// Whether idle states are kept out of the normaliser. It is false in a stored run that began by counting them.
    skips_idle: bool,
    /// In a game whose players have an agent each, those of the players after the first.
    pub(crate) others: Vec<Self>,
}

impl Body {
    pub(crate) fn new(
        agent: Box<dyn Agent>,
        frames: Frames,
        rewards: Rewards,
        scale: ActionScale,
        setup: &Setup,
    ) -> Self {
        Self {
            agent,
            frames,
            rewards,
            scale,
            novelty: None,
            is_transparent: false,
            explores_less_if_pretrained: true,
            ranks: setup.ranks,
            normalization: setup.normalization.clone().filter(|shared| lock(shared).is_used),
            is_pretrained: Arc::clone(&setup.is_pretrained),
            steps: 0,
            averages: Averages::default(),
            dataset: None,
            fits_open_axes: false,
            seen: Vec::new(),
            chosen: Vec::new(),
            raw_observations: Vec::new(),
            transitions: Vec::new(),
            was_refused: false,
            rows: 0,
            skips_idle: true,
            others: Vec::new(),
        }
    }

    /// Chooses an action for each parallel environment. [`observe`](Self::observe) must come next.
    ///
    /// Each environment keeps its row of the batch. States that are refused, as for a number that is not finite, change nothing.
    pub fn act(&mut self, states: &States) -> Result<Actions> {
        ensure!(self.chosen.is_empty() || self.was_refused, "`act` was called twice; `observe` must come between");
        self.check_batch(states)?;
        self.finish_idle()?;
        self.act_on_checked(states)
    }

    /// As [`act`](Self::act), for the states of a vector environment, which has checked them.
    pub(crate) fn act_on_checked(&mut self, states: &States) -> Result<Actions> {
        if self.steps == 0 {
            // Loaded weights may come from a task with masks, and this task may have none.
            self.frames.masks = Default::default();
            if self.is_pretrained.load(Ordering::Relaxed) {
                self.warn_of_other_units(&states[0])?;
            }
            self.read_dataset(states.len())?;
        }
        self.rows = states.len();
        self.seen.clear();
        if self.is_transparent {
            self.chosen = self.agent.act(states)?;
            self.seen.extend_from_slice(states);
            return Ok(self.chosen.clone());
        }
        for (row, state) in states.iter().enumerate() {
            let visit = if state.idle && self.skips_idle { Visit::Testing } else { Visit::Training };
            self.seen.push(self.scale.masked(self.frames.process_raw(row, state, visit)?));
        }
        self.raw_observations.clear();
        if self.normalization.is_some() {
            self.raw_observations.extend(self.seen.iter().map(|state| state.observation.clone()));
        }
        self.seen.iter_mut().for_each(|state| self.frames.standardize(&mut state.observation));
        let chosen = self.agent.act(&self.seen)?;
        ensure!(chosen.len() == states.len(), "the agent gave {} actions for {} states", chosen.len(), states.len());
        self.averages.add("rollout/action_saturation", self.scale.saturation(&chosen));
        self.chosen = chosen;
        Ok(self.chosen.iter().map(|action| self.scale.to_environment(action)).collect())
    }

    /// A model keeps its statistics, and spaces do not say what their units are, so only the first observation can show a change.
    #[cold]
    fn warn_of_other_units(&self, state: &State) -> Result<()> {
        let Some(standardizer) = self.frames.standardizer.as_ref().filter(|_| !state.idle) else { return Ok(()) };
        let raw = self.frames.without_history().process_raw(0, &State { first: true, ..state.clone() }, Visit::Peek)?;
        if standardizer.is_out_of_range(raw.observation.raw()) {
            crate::error::warn(
                "the first observation is outside all that the model has seen; if the task's units have changed, convert them \
                 back, or train from the start",
            );
        }
        Ok(())
    }

    fn check_batch(&mut self, states: &States) -> Result<()> {
        let (rows, given) = (self.rows, states.len());
        ensure!(given > 0, "`act` needs at least one state");
        let is_done = states.iter().any(|state| state.done);
        ensure!(!is_done, "`act` was given a state that is done; reset the environment first");
        // Frame stacks and a replay buffer's logs of frames are kept by row.
        ensure!(
            rows == given || rows == 0 || states.iter().all(|state| state.first) && self.agent.replay().is_none(),
            "this agent takes {rows} states at a time, and was given {given}; keep each environment at its place in the \
             batch, and mark the state of one that has finished as `idle`"
        );
        for (row, state) in states.iter().enumerate() {
            let checked = self.frames.check_state(state, &self.scale.environment_space);
            checked.map_err(|error| error.context(format!("state {row} of `act`")))?;
        }
        Ok(())
    }

    fn check_transitions(&self, transitions: &Transitions) -> Result<()> {
        let (acted, given) = (self.chosen.len(), transitions.len());
        ensure!(given == acted, "`act` chose {acted} actions, and `observe` was given {given} transitions");
        let (frames, actions) = (&self.frames, &self.scale.environment_space);
        let check = |Transition { state, action, next, .. }: &Transition| {
            frames.check_outcome(next, state.idle)?;
            actions.check_action(action)?;
            frames.check_state(next, actions)
        };
        for (row, transition) in transitions.iter().enumerate() {
            check(transition).map_err(|error| error.context(format!("transition {row} of `observe`")))?;
        }
        Ok(())
    }

    /// Chooses the action for a single environment.
    pub fn act_one(&mut self, state: &State) -> Result<Action> {
        Ok(self.act(std::slice::from_ref(state))?.remove(0))
    }

    /// Takes in the transitions that followed the last [`act`](Self::act), and learns if that is due.
    ///
    /// Transitions that are refused change nothing. Give them again, corrected, or go on to the next `act`: nothing is then
    /// learned from that step.
    pub fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        ensure!(!self.chosen.is_empty(), "`observe` must follow an `act`");
        self.check_transitions(transitions).inspect_err(|_| self.was_refused = true)?;
        self.observe_checked(transitions)
    }

    /// As [`observe`](Self::observe), for the transitions of a vector environment, which has checked them.
    pub(crate) fn observe_checked(&mut self, transitions: &Transitions) -> Result<()> {
        if self.is_transparent {
            (self.was_refused, self.steps) = (false, self.steps + Transition::count(transitions));
            self.chosen.clear();
            return self.agent.observe(transitions);
        }
        self.transitions.clear();
        let novelty_weight = self.novelty_weight();
        let (pending, mut raw_steps) = (self.seen.drain(..).zip(self.chosen.drain(..)), Vec::new());
        let mut bonuses = Vec::new();
        for (row, ((mut state, chosen), raw)) in pending.zip(transitions).enumerate() {
            if raw.state.idle {
                // A step that was acted on may have been given up since.
                (state.first, state.idle, state.is_vacant) = (true, true, raw.state.is_vacant);
            }
            let mut next = self.scale.masked(self.frames.process_raw(row, &raw.next, Visit::Peek)?);
            let raw_observations = self.raw_observations.get(row).map(|own| (own.clone(), next.observation.clone()));
            self.frames.standardize(&mut next.observation);
            // A final state may have no legal action, and an agent should not have to take a maximum over none.
            next.legal_actions.take_if(|legal| self.scale.agent_space.check_some_legal(legal).is_err());
            self.rewards.count(row, &next);
            let raw_reward = self.rewards.apply(&mut next);
            if let Some(novelty) = &mut self.novelty {
                let bonus = if raw.state.idle { 0.0 } else { novelty.bonus(row, raw) };
                next.reward += novelty_weight * bonus;
                bonuses.push(bonus);
            }
            raw_steps.extend(raw_observations.map(|(raw_state, raw_next)| RawStep {
                observations: [[state.observation.clone(), raw_state], [next.observation.clone(), raw_next]],
                reward: [next.reward, raw_reward],
            }));
            // Scaling clips, so the agent's own action is kept unless the caller took another.
            let action = if self.scale.gives(&chosen, &raw.action) { chosen } else { self.scale.to_agent(&raw.action) };
            self.transitions.push(Transition { state, action, next, ..*raw });
        }
        self.share_steps(raw_steps, bonuses);
        self.learn()
    }

    /// Takes in a step whose actions an [`Explorer`] chose. `chosen` has those as the agent gives them.
    pub(crate) fn follow(&mut self, transitions: &Transitions, chosen: Actions) -> Result<()> {
        self.act_on_checked(&Vec::from_iter(transitions.iter().map(|step| step.state.clone())))?;
        self.chosen = chosen;
        self.observe_checked(transitions)
    }

    /// A copy that acts with the agent's present exploration, and does not learn.
    pub(crate) fn explorer(&self) -> Result<Explorer> {
        let actor = self.agent.exploring_actor()?;
        Explorer::new(TestAgent::new(&self.frames, Some(actor), self.scale.clone()))
    }

    /// Whether `act` has been called, and `observe` has not followed yet.
    pub(crate) fn awaits_transitions(&self) -> bool {
        !self.chosen.is_empty()
    }

    fn novelty_weight(&self) -> f32 {
        let is_fine_tuning = || self.explores_less_if_pretrained && self.is_pretrained.load(Ordering::Relaxed);
        self.novelty.as_ref().map_or(0.0, |novelty| novelty.weight(self.steps, is_fine_tuning()))
    }

    /// Gives the agent's replay buffer the present statistics.
    fn share_normalization(&self) {
        self.share_steps(Vec::new(), Vec::new());
    }

    /// Also gives it the raw form of the steps that it is about to store, and their bonuses.
    fn share_steps(&self, latest: Vec<RawStep>, bonuses: Vec<f32>) {
        if let Some(mut shared) = self.normalization.as_deref().map(lock) {
            (shared.observations, shared.rewards) = (self.frames.standardizer.clone(), self.rewards.return_scale);
            shared.latest = latest;
            if let Some(shared) = &mut shared.bonuses {
                (shared.weight, shared.latest) = (self.novelty_weight(), bonuses);
            }
        }
    }

    /// Ends a step whose `observe` will not come, for every player's agent. Nothing is learned from it.
    pub(crate) fn abandon_step(&mut self) -> Result<()> {
        self.others.iter_mut().try_for_each(Self::finish_idle)?;
        self.finish_idle()
    }

    /// An agent counts on an `observe` after each `act`, so one that has had none is given idle transitions.
    fn finish_idle(&mut self) -> Result<()> {
        if self.chosen.is_empty() {
            return Ok(());
        }
        let pending = self.seen.drain(..).zip(self.chosen.drain(..));
        self.transitions = pending.map(|(state, action)| Transition::idle(state, action)).collect();
        self.share_normalization();
        self.learn()
    }

    fn learn(&mut self) -> Result<()> {
        self.was_refused = false;
        self.steps += Transition::count(&self.transitions) * self.ranks.count() as u64;
        let updates = self.agent.updates();
        self.agent.observe(&self.transitions)?;
        if self.ranks.count() > 1 && self.agent.updates() > updates {
            self.frames.average_statistics(self.ranks);
            self.rewards.average_statistics(self.ranks);
        }
        Ok(())
    }

    /// Takes one step of an [offline](super::Algorithm::is_offline) agent's learning, which counts as one of its [`steps`](Self::steps).
    pub fn learn_offline(&mut self) -> Result<()> {
        if self.steps == 0 {
            self.read_dataset(1)?;
        }
        self.steps += 1;
        self.agent.learn_offline()
    }

    /// The agent's replay buffer, if it has one. It takes and gives states as the agent sees them.
    pub fn replay(&mut self) -> Option<&mut ReplayBuffer> {
        self.share_normalization();
        self.agent.replay()
    }

    /// The network that chooses actions, for a method of your own that sets its parameters, such as an evolution strategy.
    pub fn acting_network(&mut self) -> Option<&mut Approximation> {
        self.agent.acting_network()
    }

    /// The discounted return that the agent expects from each state, were it the next to be acted on: a column for
    /// each action from a Q-learner, and otherwise one. Any scaling of rewards is undone; clipping is not.
    pub fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        if self.is_transparent {
            return self.agent.values(states);
        }
        let see = |(row, state)| Ok(self.scale.masked(self.frames.process(row, state, Visit::Peek)?));
        let seen = states.iter().enumerate().map(see).collect::<Result<Vec<_>>>()?;
        Ok(self.agent.values(&seen)? / self.rewards.scale() as f32)
    }

    /// The environment steps observed so far, over all environments and all ranks.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The updates so far.
    pub fn updates(&self) -> u64 {
        self.agent.updates()
    }

    /// Reports how learning has gone since the last call.
    pub fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        self.averages.report(scalars);
        if self.novelty.is_some() {
            scalars.set("rollout/novelty_weight", self.novelty_weight());
        }
        self.agent.diagnostics(scalars)
    }

    pub(crate) fn policy(&self, task: &Task) -> Result<Policy> {
        let mut frames = self.frames.without_history();
        if let Some(player) = task.player {
            frames.set_seat(player);
        }
        let needs_seat = frames.settings.observed_seats.is_some_and(|seats| seats.player.is_none());
        if let Some(game) = task.game.as_ref().filter(|_| needs_seat) {
            return Err(Error::invalid(format!(
                "the players of {} share an agent that acts by its seat, so each has a policy of its own; name one, such as \
                 `{}`, with {}",
                task.environment,
                game.players[0].name,
                by_interface("`--player`", "`Preset::policy_of`", "the argument `player`")
            )));
        }
        // The agent's own spaces have any huge bounds open, and its policy must scale as it does.
        let (observation_space, action_space) = (frames.input.clone(), self.scale.environment_space.clone());
        let task = Task { observation_space, action_space, ..task.clone() };
        Policy::of(&task, &frames, &self.scale, &self.agent.actor()?)
    }

    pub(crate) fn test_agent(&self) -> Result<TestAgent> {
        let actor = self.agent.actor()?;
        let reward_scale = actor.search.map_or(self.rewards.scale(), |search| f64::from(search.return_scale).recip());
        let mut agent = TestAgent::new(&self.frames, Some(actor), self.scale.clone());
        agent.reward_scale = Some(reward_scale);
        agent.others = self.others.iter().map(Self::test_agent).collect::<Result<_>>()?;
        Ok(agent)
    }

    /// Makes a run that has not begun a fine-tuning, as loading a model does.
    pub(crate) fn mark_as_pretrained(&mut self) {
        self.is_pretrained.fetch_or(self.steps == 0, Ordering::Relaxed);
    }

    /// The body of a player of a game, which is this one where the players share an agent.
    pub(crate) fn of_player(&mut self, player: usize) -> &mut Self {
        if (1..=self.others.len()).contains(&player) { &mut self.others[player - 1] } else { self }
    }
}
