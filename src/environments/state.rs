use super::games::SharedPosition;
use super::{Action, Info, Observation};
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::error::ensure_kind;

/// Where an episode stands.
///
/// | Made by | `first` | `done` | `mask` |
/// |---|---|---|---|
/// | [`State::first`] | true | false | 1 |
/// | [`State::running`] | false | false | 1 |
/// | [`State::terminal`] | false | true | 0 |
/// | [`State::truncated`] | false | true | 1 |
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct State {
    /// What the agent sees.
    pub observation: Observation,
    /// The reward for arriving here.
    pub reward: f32,
    /// Whether the episode ends here, for whatever reason.
    pub done: bool,
    /// 0 if no reward can follow, and otherwise 1. The value of what follows is multiplied by it.
    pub mask: f32,
    /// Whether the episode starts here.
    pub first: bool,
    /// Whatever else the environment reports.
    pub info: Info,
    /// The action mask: for each discrete action, whether it may be taken here. A compound action has a flag for each
    /// option of each choice, one choice after another. `None` allows them all.
    pub legal_actions: Option<Vec<bool>>,
    /// Whether the environment is between episodes, and ignores its action, as under next-step autoreset. That step looks like an
    /// episode of one step with no reward. It is not logged, and nothing should be learned from it.
    pub idle: bool,
    /// Whether it is idle in a row of a `Trainer` that no creature has. A step from it is no step of the run.
    pub(crate) is_vacant: bool,
    /// The player that it is shown to, in 16 bits, which fit in what would be padding.
    pub(crate) player: Option<u16>,
    pub(crate) position: SharedPosition,
}

/// A state for each parallel environment. One state is a batch of one.
pub type States = [State];

impl State {
    /// The start of an episode.
    pub fn first(observation: impl Into<Observation>) -> Self {
        Self { first: true, ..Self::running(observation, 0.0) }
    }

    /// The middle of an episode.
    pub fn running(observation: impl Into<Observation>, reward: f32) -> Self {
        Self {
            observation: observation.into(),
            reward,
            done: false,
            mask: 1.0,
            first: false,
            info: Info::default(),
            legal_actions: None,
            idle: false,
            is_vacant: false,
            player: None,
            position: SharedPosition::default(),
        }
    }

    /// The true end of an episode: the task is won or lost.
    pub fn terminal(observation: impl Into<Observation>, reward: f32) -> Self {
        Self { done: true, mask: 0.0, ..Self::running(observation, reward) }
    }

    /// An episode cut short, as by a time limit. More reward could have followed, and agents allow for it.
    pub fn truncated(observation: impl Into<Observation>, reward: f32) -> Self {
        Self { done: true, ..Self::running(observation, reward) }
    }

    /// The idle state that follows this final one.
    pub(crate) fn to_idle(&self) -> Self {
        Self { idle: true, player: self.player, ..Self::first(self.observation.clone()) }
    }

    /// A terminal state if the task has `ended`, and otherwise a running one.
    pub(super) fn after_step(observation: impl Into<Observation>, reward: f32, ended: bool) -> Self {
        if ended { Self::terminal(observation, reward) } else { Self::running(observation, reward) }
    }

    /// Sets the action mask: a flag for each discrete action, which says whether it is allowed.
    #[must_use]
    pub fn with_legal_actions(self, legal: impl Into<Vec<bool>>) -> Self {
        Self { legal_actions: Some(legal.into()), ..self }
    }

    /// Adds a number to its `info`.
    #[must_use]
    pub fn with_info(mut self, name: &'static str, value: impl Into<f64>) -> Self {
        self.info.set(name, value);
        self
    }

    /// Marks it as shown to the player of this index. A game's own states say so already.
    #[must_use]
    pub fn with_player(self, player: usize) -> Self {
        Self { player: Some(u16::try_from(player).unwrap_or(u16::MAX)), ..self }
    }

    /// In a game, the place of the player that it is shown to.
    pub fn player(&self) -> Option<usize> {
        self.player.map(usize::from)
    }

    pub(crate) fn with_observation(&self, observation: Observation) -> Self {
        let (info, legal_actions, position) = (self.info.clone(), self.legal_actions.clone(), self.position.clone());
        Self { observation, info, legal_actions, position, ..*self }
    }
}

/// States to save, or to load into, all but their `info`. Their number and their shapes must be right already.
pub(crate) struct StateList<'a>(pub Vec<&'a mut State>);

impl Checkpoint for StateList<'_> {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let numbers = |state: &&mut State| [state.reward, state.mask, state.done.into(), state.first.into()];
        let mut numbers: Vec<[f32; 4]> = self.0.iter().map(numbers).collect();
        let mut observations = self.0.iter().map(|state| state.observation.raw()).collect::<Vec<_>>().concat();
        let mut legal: Vec<_> = self.0.iter().map(|state| state.legal_actions.clone()).collect();
        archive.array("numbers", numbers.as_flattened_mut())?;
        archive.array("observations", &mut observations)?;
        archive.value("legal_actions", &mut legal)?;
        ensure_kind!(Format, legal.len() == self.0.len(), "its states and their legal actions differ in number");
        let mut idle = Vec::from_iter(self.0.iter().map(|state| u8::from(state.idle)));
        if archive.is_loading() {
            idle.fill(0);
        }
        if idle.contains(&1) || archive.is_loading() && archive.holds("idle") {
            archive.array("idle", &mut idle)?;
        }
        self.0.iter_mut().zip(idle).for_each(|(state, flag)| state.idle = flag != 0);
        let mut rest = observations.as_slice();
        for ((state, [reward, mask, done, first]), legal) in self.0.iter_mut().zip(numbers).zip(legal) {
            let bytes = state.observation.raw_mut();
            bytes.copy_from_slice(rest.split_off(..bytes.len()).unwrap_or_default());
            (state.reward, state.mask, state.done, state.first) = (reward, mask, done != 0.0, first != 0.0);
            state.legal_actions = legal;
        }
        Ok(())
    }
}

/// One step of one episode.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transition {
    /// The state that was acted on.
    pub state: State,
    /// What was done.
    pub action: Action,
    /// The state that followed, with the reward. At an episode's end it is the true final state.
    pub next: State,
    /// The log-probability of the action, if an older copy of the policy drew it.
    pub(crate) behavior_log_probability: Option<f32>,
}

/// A transition for each parallel environment.
pub type Transitions = [Transition];

impl Transition {
    /// The step from `state` to `next`.
    pub fn new(state: State, action: Action, next: State) -> Self {
        Self { state, action, next, behavior_log_probability: None }
    }

    /// How many of these count as steps of the run.
    pub(crate) fn count(transitions: &Transitions) -> u64 {
        transitions.iter().filter(|step| !step.state.is_vacant).count() as u64
    }

    /// A step that keeps the place of an environment in a batch, and teaches nothing.
    pub(crate) fn idle(state: State, action: Action) -> Self {
        let state = State { first: true, idle: true, reward: 0.0, mask: 1.0, ..state };
        Self::new(state.clone(), action, State { first: false, done: true, ..state })
    }
}
