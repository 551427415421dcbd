//! An export's network and its rule, which the graph takes as one instruction.

use crate::approximation::Standalone;
use crate::environments::Space;
use crate::policies::{Actor, Decision, Rule, Search};
use crate::{Error, Result};

#[derive(derive_more::Deref)]
pub(super) struct Network {
    /// The last node of its plan is the rule.
    #[deref]
    pub standalone: Standalone,
    pub rule: Option<Rule>,
    /// With this, the last output is a value.
    pub search: Option<Search>,
}

impl Network {
    pub fn new(mut standalone: Standalone, rule: Option<Rule>, search: Option<Search>) -> Result<Self> {
        if let Some(rule) = &rule {
            let expression = rule.expression(standalone.outputs())?;
            standalone = standalone.followed_by(expression)?;
        }
        Ok(Self { standalone, rule, search })
    }

    /// As much of an actor as its best actions need, and the decision that gives them.
    pub fn of(actor: &Actor, actions: &Space) -> Result<(Self, Decision)> {
        let exported = if actor.network().is_some() { None } else { Some(actor.acting.export()?) };
        let actor = exported.as_ref().unwrap_or(actor);
        let own =
            actor.network().ok_or_else(|| Error::invalid("`Acting::export` must give an actor from `Actor::new`"))?;
        // A Gaussian's mode needs no deviations.
        let is_gaussian = actor.decision == Decision::Distribution && actions.is_continuous();
        let (decision, all) = (if is_gaussian { Decision::Action } else { actor.decision }, own.network.outputs());
        let outputs =
            if actor.rule.is_some() || actor.search.is_some() { all } else { decision.width(actions, all)? };
        let standalone = Standalone::of(own.encoder.as_ref(), &own.network, outputs)?;
        Ok((Self::new(standalone, actor.rule.clone(), actor.search)?, decision))
    }
}
