use super::{Wrapped, Wrapper};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Environment, Space, State};
use crate::random::Random;
use crate::{Result, ensure_within};

/// Now and then takes a random legal action in place of the agent's. The episode's seed decides when, and which.
pub type RandomActions<E> = Wrapped<E, Randomize>;

impl<E: Environment> RandomActions<E> {
    /// Each action is replaced with this `chance`, from 0 to 1.
    pub fn new(inner: E, chance: f64) -> Result<Self> {
        ensure_within("random_action_chance", chance, 0.0..=1.0)?;
        let wrapper = Randomize { space: inner.action_space(), chance, random: Random::new(0), legal: None };
        Ok(Self { inner, wrapper })
    }
}

#[derive(Clone, Debug)]
pub struct Randomize {
    space: Space,
    chance: f64,
    random: Random,
    legal: Option<Vec<bool>>,
}

impl Wrapper for Randomize {
    fn begin(&mut self, seed: u64) {
        self.random = Random::named(seed, "random actions");
    }

    fn act(&mut self, action: &Action) -> Result<Option<Action>> {
        self.space.check_action(action)?;
        Ok(self.random.chance(self.chance).then(|| self.space.sample_legal(self.legal.as_deref(), &mut self.random)))
    }

    fn observe(&mut self, state: State) -> Result<State> {
        self.legal.clone_from(&state.legal_actions);
        Ok(state)
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        Some(self)
    }
}

impl Checkpoint for Randomize {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("random", &mut self.random)?;
        archive.value("legal", &mut self.legal)
    }
}
