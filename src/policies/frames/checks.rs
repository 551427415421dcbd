//! The checks of states that come from a loop of the user's, and not from a vector environment.

use super::Frames;
use crate::Result;
use crate::environments::{ObservationView, Space, State};
use crate::error::ensure_kind;

impl Frames {
    /// Refuses a state that `process` would refuse, that lacks its privileged parts, or whose mask does not fit the `actions`.
    #[inline]
    pub fn check_state(&self, state: &State, actions: &Space) -> Result<()> {
        self.input.check_observation(&state.observation)?;
        self.picks_mask(state)?;
        self.player_of(state)?;
        ObservationView::from(&state.observation).check_finite(&self.input)?;
        actions.check_legal_actions(state)
    }

    /// Refuses the state that a step has come to if its reward or its costs cannot be learned from. An idle step needs no costs.
    #[inline]
    pub fn check_outcome(&self, next: &State, is_idle: bool) -> Result<()> {
        let mut limits = self.settings.facts.limits.iter().filter(|_| !is_idle);
        limits.try_for_each(|limit| limit.cost(&next.info).map(drop))?;
        ensure_kind!(NonFinite, next.reward.is_finite(), "the reward is {}", next.reward);
        ensure_kind!(NonFinite, next.mask.is_finite(), "the state's `mask` is {}", next.mask);
        Ok(())
    }
}
