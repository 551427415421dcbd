use std::sync::Arc;

use ndarray::Array2;

use super::players::Script;
use super::{ActionScale, Actor, Frames, Preprocessing, Visit, random_action};
use crate::Result;
use crate::environments::{Action, Actions, EnvironmentFactory, Observation, Space, State, States, Task};
use crate::error::{ensure, ensure_within};
use crate::random::Random;

/// A trained agent that only acts, with its preprocessing. It takes raw states, of one environment or of many.
///
/// With many, keep each environment at its place in the batch: frames are stacked, and memory is kept, by place.
#[derive(Debug)]
pub struct TestAgent {
    pub(super) frames: Frames,
    /// `None` acts by the script, or else at random.
    pub(super) actor: Option<Actor>,
    pub(super) scale: ActionScale,
    /// What the rewards that it learned from were multiplied by. An exported policy does not say.
    pub(super) reward_scale: Option<f64>,
    /// What it was trained on, if it was.
    task: Option<Arc<Task>>,
    pub(super) random: Random,
    pub(super) script: Option<Script>,
    /// In a game whose players have an agent each, those of the players after the first.
    pub(crate) others: Vec<Self>,
    pub(crate) opponent: Option<Box<Self>>,
}

impl TestAgent {
    pub(crate) fn new(frames: &Frames, actor: Option<Actor>, scale: ActionScale) -> Self {
        Self {
            frames: frames.without_history(),
            actor,
            scale,
            reward_scale: None,
            task: None,
            random: Random::named(0, "test agent"),
            script: None,
            others: Vec::new(),
            opponent: None,
        }
    }

    pub(crate) fn with_reward_scale(self, scale: f64) -> Self {
        Self { reward_scale: Some(scale), ..self }
    }

    pub(crate) fn trained_on(self, task: &Task) -> Self {
        Self { task: Some(task.clone().into()), ..self }
    }

    /// The baseline: any legal action, each as likely as another.
    pub fn random(environment: &EnvironmentFactory) -> Result<Self> {
        let of = |task: &Task| {
            let frames = Frames::new(&Preprocessing::default(), &task.observation_space)?;
            Ok(Self::new(&frames, None, ActionScale::new(&task.action_space)))
        };
        let others = environment.task().game.iter().flat_map(|game| &game.players[1..]).map(|seat| of(&seat.task));
        Ok(Self { others: others.collect::<Result<_>>()?, ..of(environment.task())? })
    }

    /// An action for each state.
    pub fn act(&mut self, states: &States) -> Result<Actions> {
        let seen = self.see(states, Visit::Testing)?;
        let Some(actor) = &mut self.actor else {
            let space = self.scale.environment_space();
            let act = |state| match &self.script {
                Some(Script(script)) => script(state, &mut self.random),
                None => random_action(space, state, &mut self.random),
            };
            return Ok(states.iter().map(act).collect());
        };
        let actions = actor.act(&seen, self.scale.agent_space(), &mut self.random)?;
        Ok(actions.iter().map(|action| self.scale.to_environment(action)).collect())
    }

    /// The action for the state of a single environment.
    pub fn act_one(&mut self, state: &State) -> Result<Action> {
        Ok(self.act(std::slice::from_ref(state))?.remove(0))
    }

    /// What the network gives for these states, were they the next to be acted on. The random agent has no outputs.
    ///
    /// They are raw: logits before the mask, or values of rewards as the preset scales them. [`probabilities`](Self::probabilities),
    /// [`action_values`](Self::action_values) and [`values`](Self::values) are in the task's terms.
    pub fn outputs(&mut self, states: &States) -> Result<Array2<f32>> {
        let seen = self.see(states, Visit::Peek)?;
        self.actor
            .as_mut()
            .map_or_else(|| Ok(Array2::zeros((states.len(), 0))), |actor| actor.outputs(&seen, Visit::Peek))
    }

    /// What the network is given for the state of a single environment, were it the next to be acted on.
    pub fn input(&mut self, state: &State) -> Result<Observation> {
        Ok(self.frames.process(0, state, Visit::Peek)?.observation)
    }

    pub(super) fn see(&mut self, states: &States, visit: Visit) -> Result<Vec<State>> {
        let see = |(copy, state)| {
            self.scale.environment_space().check_legal_actions(state)?;
            Ok(self.scale.masked(self.frames.process(copy, state, visit)?))
        };
        states.iter().enumerate().map(see).collect()
    }

    /// Takes a random action with this chance, in place of the preset's `test_exploration`.
    pub fn set_epsilon(&mut self, epsilon: f64) -> Result<()> {
        ensure_within("epsilon", epsilon, 0.0..=1.0)?;
        self.actor.iter_mut().for_each(|actor| actor.epsilon = epsilon);
        self.others.iter_mut().try_for_each(|other| other.set_epsilon(epsilon))
    }

    /// Draws from a stochastic policy, or takes its likeliest action, whatever the preset's `test_sampling`. An agent
    /// that has no distribution cannot draw from one.
    pub fn set_sampling(&mut self, sampling: bool) -> Result<()> {
        let Some(actor) = &mut self.actor else { return Ok(()) };
        ensure!(
            !sampling || actor.decision.is_stochastic(),
            "this agent has no distribution to sample actions from; `epsilon` makes some of them random"
        );
        actor.sampling = sampling;
        self.others.iter_mut().try_for_each(|other| other.set_sampling(sampling))
    }

    /// Whether it has a distribution to draw from, and its chance of a random action.
    #[cfg(all(feature = "cli", unix))]
    pub(crate) fn ways_to_vary(&self) -> (bool, f64) {
        self.actor.as_ref().map_or((false, 0.0), |actor| (actor.decision.is_stochastic(), actor.epsilon))
    }

    /// Its frames, its memory and its random state, so that a copy in another process can go on with its episodes.
    #[cfg(all(feature = "cli", unix))]
    pub(crate) fn checkpoint_episodes(&mut self, archive: &mut crate::checkpoint::Archive) -> Result<()> {
        archive.child("observations", &mut self.frames)?;
        archive.child("random", &mut self.random)?;
        self.actor.iter_mut().try_for_each(|actor| actor.checkpoint_memory(archive))
    }

    /// Starts its random choices again from a seed.
    pub fn reseed(&mut self, seed: u64) {
        self.random = Random::named(seed, "test agent");
    }

    /// A copy, with no episode under way.
    pub fn try_clone(&self) -> Result<Self> {
        let others = self.others.iter().map(Self::try_clone).collect::<Result<_>>()?;
        let opponent = self.opponent.as_ref().map(|opponent| opponent.try_clone().map(Box::new)).transpose()?;
        Ok(Self { others, opponent, ..self.alone()? })
    }

    /// The same with no other player's agent.
    pub(super) fn alone(&self) -> Result<Self> {
        let (script, task) = (self.script.clone(), self.task.clone());
        let actor = self.actor.as_ref().map(Actor::try_clone).transpose()?;
        Ok(Self { reward_scale: self.reward_scale, script, task, ..Self::new(&self.frames, actor, self.scale.clone()) })
    }

    /// The environment in the form that the agent was made for, or the reason why it does not fit.
    pub(crate) fn fitting(&self, environment: &EnvironmentFactory) -> Result<EnvironmentFactory> {
        let fitted = environment.fitted_to(self.frames.input(), self.scale.environment_space())?;
        self.check_fits(&fitted).map(|()| fitted)
    }

    /// What its network takes.
    pub(crate) fn input_space(&self) -> &Space {
        self.frames.output()
    }

    /// Refuses an environment whose observations or actions are not those that the agent was made for.
    pub fn check_fits(&self, environment: &EnvironmentFactory) -> Result<()> {
        environment.check_spaces(self.frames.input(), self.scale.environment_space())?;
        self.task.iter().try_for_each(|task| environment.check_meaning(task))
    }
}
