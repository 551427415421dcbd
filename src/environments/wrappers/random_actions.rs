use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Environment, Space, State};
use crate::random::Random;
use crate::{Result, ensure_within};

/// Now and then takes a random legal action in place of the agent's. The episode's seed decides when, and which.
#[derive(Clone, Debug)]
pub struct RandomActions<E> {
    inner: E,
    space: Space,
    chance: f64,
    random: Random,
    legal: Option<Vec<bool>>,
}

impl<E: Environment> RandomActions<E> {
    /// Each action is replaced with this `chance`, from 0 to 1.
    pub fn new(inner: E, chance: f64) -> Result<Self> {
        ensure_within("random_action_chance", chance, 0.0..=1.0)?;
        Ok(Self { space: inner.action_space(), inner, chance, random: Random::new(0), legal: None })
    }
}

impl<E: Environment> Environment for RandomActions<E> {
    forward!(observation_space, action_space, render, set_parameter, goal_rewards, saved_state_with_own);

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.random = Random::named(seed, "random actions");
        self.inner.reset(seed).inspect(|state| self.legal.clone_from(&state.legal_actions))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.space.check_action(action)?;
        let slips = self.random.chance(self.chance);
        let replacement = slips.then(|| self.space.sample_legal(self.legal.as_deref(), &mut self.random));
        let state = self.inner.step(replacement.as_ref().unwrap_or(action))?;
        self.legal.clone_from(&state.legal_actions);
        Ok(state)
    }
}

impl<E: Environment> Checkpoint for RandomActions<E> {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("random", &mut self.random)?;
        archive.value("legal", &mut self.legal)?;
        self.inner.saved_state().map_or(Ok(()), |inner| archive.child("inner", inner))
    }
}
