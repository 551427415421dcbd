use std::sync::Arc;

use ndarray::Array2;

use super::{ActionScale, Actor, Frames, Preprocessing, Query, Visit, ensure_simulations, random_action};
use crate::Result;
use crate::environments::{Action, Actions, EnvironmentFactory, Observation, Script, State, States, Task};
use crate::error::{ensure, ensure_within};
use crate::random::Random;

/// A trained agent that only acts, with its preprocessing. It takes raw states, of one environment or of many.
///
/// With many, keep each environment in its row of the batch: frame stacks and hidden states are kept by row.
#[derive(derive_more::Debug)]
pub struct TestAgent {
    pub(crate) frames: Frames,
    /// Without an actor the agent follows its script, or else acts at random.
    pub(super) actor: Option<Actor>,
    pub(super) scale: ActionScale,
    /// The factor that rewards were scaled by in training. An exported policy does not keep it.
    pub(crate) reward_scale: Option<f64>,
    /// The task that the agent was trained on.
    task: Option<Arc<Task>>,
    pub(super) random: Random,
    #[debug(skip)]
    pub(super) script: Option<Arc<Script>>,
    /// In a game whose players have an agent each, those of the players after the first.
    pub(crate) others: Vec<Self>,
    pub(crate) opponent: Option<Box<Self>>,
    /// The turns that a game begins with, in which all move at random.
    pub(crate) opening_moves: u64,
}

impl TestAgent {
    pub(crate) fn new(frames: &Frames, actor: Option<Actor>, scale: ActionScale) -> Self {
        Self {
            frames: frames.without_history(),
            actor,
            scale,
            reward_scale: None,
            task: None,
            random: Self::random_of(0),
            script: None,
            others: Vec::new(),
            opponent: None,
            opening_moves: 0,
        }
    }

    pub(crate) fn trained_on(self, task: &Task) -> Self {
        Self { task: Some(task.clone().into()), ..self }
    }

    /// The baseline, which takes a uniformly random legal action.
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
        self.act_on(Query::act(states))
    }

    pub(super) fn act_on(&mut self, query: Query) -> Result<Actions> {
        let seen = self.preprocess(query)?;
        self.act_on_seen(query, &seen)
    }

    /// `seen` are the query's states after preprocessing.
    fn act_on_seen(&mut self, query: Query, seen: &States) -> Result<Actions> {
        let Some(actor) = &mut self.actor else {
            let space = &self.scale.environment_space;
            let act = |state| match &self.script {
                Some(script) => script(state, &mut self.random),
                None => Ok(random_action(space, state, &mut self.random)),
            };
            // Preprocessing masks the picks of members that are absent.
            let states = if self.frames.settings.facts.picks.is_empty() { query.states() } else { seen };
            return states.iter().map(act).collect();
        };
        if let Some(actions) = actor.act_by_search(seen, &mut self.frames, &self.scale.agent_space, &mut self.random)? {
            return Ok(actions);
        }
        let mut actions = actor.act(Query { states: seen, ..query }, &self.scale.agent_space, &mut self.random)?;
        if self.scale.environment_space.choices().is_none() {
            actions.iter_mut().for_each(|action| *action = self.scale.to_environment(action));
        }
        Ok(actions)
    }

    /// Whether the agent can [`act_on_stacked`](Self::act_on_stacked): it needs nothing of a state but the observation as it is.
    #[cfg(feature = "cli")]
    pub(crate) fn takes_stacked(&self) -> bool {
        let is_plain = |actor: &Actor| actor.network().is_some_and(|own| !own.is_recurrent());
        self.frames.only_copies
            && self.frames.settings.facts.picks.is_empty()
            && self.actor.as_ref().is_some_and(is_plain)
    }

    /// Acts as [`act`](Self::act) would on states that have these checked observations and no masks, and standardises them in place.
    /// `placeholders` are as many states with no masks.
    #[cfg(feature = "cli")]
    pub(crate) fn act_on_stacked(
        &mut self,
        observations: &mut crate::environments::Observations,
        placeholders: &States,
    ) -> Result<Actions> {
        self.frames.standardizer.iter().for_each(|standardizer| standardizer.apply(observations.raw_mut()));
        self.act_on_seen(Query { stacked: Some(observations), ..Query::act(placeholders) }, placeholders)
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
        let seen = self.preprocess(Query::peek(states))?;
        let Some(actor) = &mut self.actor else { return Ok(Array2::zeros((states.len(), 0))) };
        actor.raw_outputs(Query::peek(&seen), &mut self.random.clone())
    }

    /// What the network is given for the state of a single environment, were it the next to be acted on.
    pub fn input(&mut self, state: &State) -> Result<Observation> {
        Ok(self.frames.process(0, state, Visit::Peek)?.observation)
    }

    pub(super) fn preprocess(&mut self, query: Query) -> Result<Vec<State>> {
        let visit = if query.is_peek() { Visit::Peek } else { Visit::Testing };
        let mut seen = Vec::with_capacity(query.states().len());
        for (environment, state) in query.rows() {
            self.scale.environment_space.check_legal_actions(state)?;
            seen.push(self.scale.masked(self.frames.process(environment, state, visit)?));
        }
        Ok(seen)
    }

    /// Takes a random action with this probability, in place of the preset's `test_exploration`.
    pub fn set_epsilon(&mut self, epsilon: f64) -> Result<()> {
        ensure_within("epsilon", epsilon, 0.0..=1.0)?;
        self.actor.iter_mut().for_each(|actor| actor.epsilon = epsilon);
        self.others.iter_mut().try_for_each(|other| other.set_epsilon(epsilon))
    }

    /// Draws from a stochastic policy, or takes its likeliest action, whatever the preset's `test_sampling`. An agent
    /// that has no distribution cannot draw from one.
    pub fn set_sampling(&mut self, sampling: bool) -> Result<()> {
        let Some(actor) = &mut self.actor else { return Ok(()) };
        let fits = !sampling || actor.decision.is_stochastic();
        ensure!(fits, "this agent has no distribution to sample actions from; `epsilon` makes some of them random");
        actor.sampling = sampling;
        self.others.iter_mut().try_for_each(|other| other.set_sampling(sampling))
    }

    /// Sets the simulations of search for each move of `alphazero`, in place of the preset's `test_simulations`. With 0 its network
    /// plays alone, as every other agent's does.
    pub fn set_simulations(&mut self, simulations: usize) -> Result<()> {
        ensure_simulations("simulations", simulations, 0)?;
        match self.actor.as_mut().and_then(|actor| actor.search.as_mut()) {
            Some(search) => search.simulations = simulations,
            None if simulations == 0 => {}
            None => return Err(crate::Error::invalid("only `alphazero` can search, and this is another agent")),
        }
        Ok(())
    }

    /// Whether its network, or its opponent's, plays with a search.
    pub(crate) fn searches(&self) -> bool {
        let search = self.actor.as_ref().and_then(|actor| actor.search);
        search.is_some_and(|own| own.simulations > 0) || self.opponent.as_ref().is_some_and(|other| other.searches())
    }

    /// Whether the agent has a distribution to sample, and its ε.
    #[cfg(feature = "cli")]
    pub(crate) fn exploration(&self) -> (bool, f64) {
        self.actor.as_ref().map_or((false, 0.0), |actor| (actor.decision.is_stochastic(), actor.epsilon))
    }

    /// Walks the frame stacks, hidden states and random state, so that a copy in another process can go on with the episodes.
    pub(crate) fn checkpoint_episodes(&mut self, archive: &mut crate::checkpoint::Archive) -> Result<()> {
        archive.child("observations", &mut self.frames)?;
        archive.child("random", &mut self.random)?;
        self.actor.iter_mut().try_for_each(|actor| actor.checkpoint_episodes(archive))
    }

    /// Seeds the agent's random choices.
    pub fn reseed(&mut self, seed: u64) {
        self.random = Self::random_of(seed);
    }

    pub(crate) fn random_of(seed: u64) -> Random {
        Random::named(seed, "test agent")
    }

    /// Actions for the states of only these parallel environments. Each has its own one of `randoms`, so no episode depends on another.
    pub(crate) fn act_in_episodes(
        &mut self,
        environments: &[usize],
        states: &States,
        randoms: &mut [Random],
    ) -> Result<Actions> {
        if self.actor.as_ref().is_some_and(|actor| actor.network().is_some() && !actor.sampling && actor.epsilon == 0.0)
        {
            return self.act_as(0, environments, states);
        }
        let mut actions = Actions::new();
        for (&environment, state) in environments.iter().zip(states) {
            std::mem::swap(&mut self.random, &mut randoms[environment]);
            actions.extend(self.act_as(0, &[environment], std::slice::from_ref(state))?);
            std::mem::swap(&mut self.random, &mut randoms[environment]);
        }
        Ok(actions)
    }

    /// A copy, with no episode under way.
    pub fn try_clone(&self) -> Result<Self> {
        let others = self.others.iter().map(Self::try_clone).collect::<Result<_>>()?;
        let opponent = self.opponent.as_ref().map(|opponent| opponent.try_clone().map(Box::new)).transpose()?;
        Ok(Self { others, opponent, opening_moves: self.opening_moves, ..self.clone_own_player()? })
    }

    /// A copy without the other players' agents or the opponent.
    pub(super) fn clone_own_player(&self) -> Result<Self> {
        let (script, task) = (self.script.clone(), self.task.clone());
        let actor = self.actor.as_ref().map(Actor::try_clone).transpose()?;
        Ok(Self { reward_scale: self.reward_scale, script, task, ..Self::new(&self.frames, actor, self.scale.clone()) })
    }

    /// The environment in the form that the agent was made for, or the reason why it does not fit.
    pub(crate) fn fitting(&self, environment: &EnvironmentFactory) -> Result<EnvironmentFactory> {
        if self.frames.is_deployed_space(environment.observation_space()) {
            environment.check_spaces(environment.observation_space(), &self.scale.environment_space)?;
            return Ok(environment.clone());
        }
        let fitted = environment.for_observations(&self.frames.input);
        fitted.check_spaces(&self.frames.input, &self.scale.environment_space)?;
        self.task.as_ref().map_or(Ok(()), |task| fitted.check_meaning(task)).map(|()| fitted)
    }
}
