use ndarray::Array2;

use super::Agent;
use super::demonstrations::{Demonstrations, replay_for};
use crate::approximation::Approximation;
use crate::checkpoint::{Archive, Checkpoint};
use crate::datasets::Source;
use crate::environments::{Action, Actions, State, States, Task, Transition, Transitions};
use crate::error::ensure;
use crate::logging::{Averages, Scalars};
use crate::memory::ReplayBuffer;
use crate::policies::{ActionScale, Frames, Policy, Rewards, TestAgent, Visit};
use crate::{Ranks, Result};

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
pub struct Body {
    agent: Box<dyn Agent>,
    frames: Frames,
    rewards: Rewards,
    scale: ActionScale,
    ranks: Ranks,
    steps: u64,
    averages: Averages,
    /// It is read at the first step, so a run that resumes never needs it.
    dataset: Option<Source>,
    /// The states of the last `act` as the agent saw them, and its own actions, until they are observed.
    seen: Vec<State>,
    chosen: Actions,
    transitions: Vec<Transition>,
    /// In a game whose players have an agent each, those of the players after the first.
    pub(crate) others: Vec<Self>,
}

impl Body {
    pub(crate) fn new(
        agent: Box<dyn Agent>,
        frames: Frames,
        rewards: Rewards,
        scale: ActionScale,
        ranks: Ranks,
    ) -> Self {
        Self {
            agent,
            frames,
            rewards,
            scale,
            ranks,
            steps: 0,
            averages: Averages::default(),
            dataset: None,
            seen: Vec::new(),
            chosen: Vec::new(),
            transitions: Vec::new(),
            others: Vec::new(),
        }
    }

    /// Chooses an action for each parallel environment. [`observe`](Self::observe) must come next.
    pub fn act(&mut self, states: &States) -> Result<Actions> {
        ensure!(self.chosen.is_empty(), "`act` was called twice; `observe` must come between");
        ensure!(!states.is_empty(), "`act` needs at least one state");
        ensure!(
            !states.iter().any(|state| state.done),
            "`act` was given a state that is done; reset the environment first"
        );
        if self.steps == 0 {
            self.read_dataset(states.len())?;
        }
        self.seen.clear();
        for (copy, state) in states.iter().enumerate() {
            self.scale.environment_space().check_legal_actions(state)?;
            self.seen.push(self.scale.masked(self.frames.process(copy, state, Visit::Training)?));
        }
        let chosen = self.agent.act(&self.seen)?;
        ensure!(chosen.len() == states.len(), "the agent gave {} actions for {} states", chosen.len(), states.len());
        self.averages.add("rollout/action_saturation", self.scale.saturation(&chosen));
        self.chosen = chosen;
        Ok(self.chosen.iter().map(|action| self.scale.to_environment(action)).collect())
    }

    /// Chooses the action for a single environment.
    pub fn act_one(&mut self, state: &State) -> Result<Action> {
        Ok(self.act(std::slice::from_ref(state))?.remove(0))
    }

    /// Takes in the transitions that followed the last [`act`](Self::act), and learns if that is due.
    pub fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        ensure!(!self.chosen.is_empty(), "`observe` must follow an `act`");
        let (acted, given) = (self.chosen.len(), transitions.len());
        ensure!(given == acted, "`act` chose {acted} actions, and `observe` was given {given} transitions");
        self.transitions.clear();
        let pending = self.seen.drain(..).zip(self.chosen.drain(..));
        for (copy, ((state, chosen), raw)) in pending.zip(transitions).enumerate() {
            self.scale.environment_space().check_action(&raw.action)?;
            self.scale.environment_space().check_legal_actions(&raw.next)?;
            let mut next = self.scale.masked(self.frames.process(copy, &raw.next, Visit::Peek)?);
            // A final state may have no legal action, and an agent should not have to take a maximum over none.
            next.legal_actions.take_if(|legal| self.scale.agent_space().check_some_legal(legal).is_err());
            self.rewards.process(copy, &mut next);
            // Scaling clips, so the agent's own action is kept unless the caller took another.
            let action = if self.scale.gives(&chosen, &raw.action) { chosen } else { self.scale.to_agent(&raw.action) };
            self.transitions.push(Transition::new(state, action, next));
        }
        self.steps += (given * self.ranks.count()) as u64;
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

    pub(crate) fn start_from(&mut self, dataset: Source) -> Result<()> {
        replay_for(self.agent.as_mut(), &dataset)?;
        self.dataset = Some(dataset);
        Ok(())
    }

    pub(crate) fn dataset(&self) -> Option<&Source> {
        self.dataset.as_ref()
    }

    fn read_dataset(&mut self, copies: usize) -> Result<()> {
        let Self { agent, frames, rewards, scale, dataset: Some(dataset), .. } = self else { return Ok(()) };
        let replay = replay_for(agent.as_mut(), dataset)?;
        Demonstrations { dataset, frames, rewards, scale }.store(replay, copies)
    }

    /// The agent's replay buffer, if it has one. It holds states as the agent sees them.
    pub fn replay(&mut self) -> Option<&mut ReplayBuffer> {
        self.agent.replay()
    }

    /// The network that chooses actions, for a method of your own that sets its parameters, such as an evolution strategy.
    pub fn acting_network(&mut self) -> Option<&mut Approximation> {
        self.agent.acting_network()
    }

    /// The discounted return that the agent expects from each state, were it the next to be acted on: a column for
    /// each action from a Q-learner, and otherwise one. Any scaling of rewards is undone; clipping is not.
    pub fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        let see = |(copy, state)| Ok(self.scale.masked(self.frames.process(copy, state, Visit::Peek)?));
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
        self.agent.diagnostics(scalars)
    }

    pub(crate) fn replace_agent(&mut self, agent: Box<dyn Agent>) {
        self.agent = agent;
    }

    pub(crate) fn policy(&self, task: &Task) -> Result<Policy> {
        Policy::of(task, &self.frames, &self.scale, &self.agent.actor()?)
    }

    /// The agent, and what comes before and after it.
    pub(crate) fn parts(&mut self) -> (&mut Frames, &mut dyn Agent, &ActionScale, &mut Rewards) {
        (&mut self.frames, self.agent.as_mut(), &self.scale, &mut self.rewards)
    }

    pub(crate) fn test_agent(&self) -> Result<TestAgent> {
        let mut agent = TestAgent::new(&self.frames, Some(self.agent.actor()?), self.scale.clone());
        agent.others = self.others.iter().map(Self::test_agent).collect::<Result<_>>()?;
        Ok(agent.with_reward_scale(self.rewards.scale()))
    }

    /// The one that a player of a game has.
    pub(crate) fn of_player(&mut self, player: usize) -> &mut Self {
        if (1..=self.others.len()).contains(&player) { &mut self.others[player - 1] } else { self }
    }
}

impl Checkpoint for Body {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        ensure!(self.chosen.is_empty() || archive.is_model(), "a checkpoint cannot come between `act` and `observe`");
        archive.value("steps", &mut self.steps)?;
        archive.child("averages", &mut self.averages)?;
        archive.child("observations", &mut self.frames)?;
        archive.child("rewards", &mut self.rewards)?;
        self.others
            .iter_mut()
            .zip(1..)
            .try_for_each(|(other, player)| archive.child(format!("player{player}"), other))?;
        archive.child("agent", self.agent.as_mut())
    }
}

impl std::fmt::Debug for Body {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Body").field("steps", &self.steps).finish_non_exhaustive()
    }
}
