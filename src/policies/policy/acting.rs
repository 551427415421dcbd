//! What a [`Policy`] takes and gives: the task's own values, or an environment's states.

use super::Policy;
use crate::environments::{Action, ElementType, ObservationView, State};
use crate::error::ensure;
use crate::{Error, Result};

impl Policy {
    /// The action for the episode's next observation, in the task's own values.
    ///
    /// The observation is flat floats or bytes, as the task gives them. For a Python task, an image keeps the order of its
    /// axes, a `Discrete` is its one number, and the parts of a `Dict` or a `Tuple` come one after another. A choice is then
    /// counted from its space's `start`, and the values of a `Box` of integers are whole. Privileged parts may be left out, and a
    /// [set](crate::environments::Space::set) has a row for every possible member.
    ///
    /// A wrong length or a number that is not finite is an error, and the episode goes on as if it had not been given. A
    /// policy that was trained with action masks needs [`act_among`](Self::act_among).
    pub fn act<'a>(&mut self, observation: impl Into<ObservationView<'a>>) -> Result<&Action> {
        self.act_on_values(observation.into(), None)
    }

    /// As [`act`](Self::act), where `legal` says for each discrete action, or each option of each choice, whether it may be taken.
    pub fn act_among<'a>(&mut self, observation: impl Into<ObservationView<'a>>, legal: &[bool]) -> Result<&Action> {
        self.act_on_values(observation.into(), Some(legal))
    }

    /// As [`act`](Self::act) or [`act_among`](Self::act_among), for an observation whose parts are given by name, in any order.
    /// A nested part has its whole path, as in `arm.0`. A set is its members' values, one member after another, and an observation that
    /// is one set is the part `observation`. Privileged parts may be left out.
    pub fn act_on_parts(&mut self, parts: &[(&str, ObservationView)], legal: Option<&[bool]>) -> Result<&Action> {
        self.ensure_mask(legal)?;
        let (frames, out) = (&self.graph.frames, self.converted_observation.raw_mut());
        let (space, facts) =
            (if frames.input.has_sets() { &frames.parts } else { &frames.input }, &frames.settings.facts);
        space.parts().iter().filter(|part| facts.is_privileged(part.name())).for_each(|part| out[part.place()].fill(0));
        for (place, &(name, values)) in parts.iter().enumerate() {
            let (index, part) = space.part_named(name)?;
            ensure!(parts[..place].iter().all(|&(other, _)| other != name), "the part `{name}` is given twice");
            if part.space().has_sets() {
                ensure!(values.element() == ElementType::F32, "the part `{name}` is bytes, and a set holds floats");
                let written = part.space().write_members(values.raw(), &mut out[part.place()]);
                written.map_err(|error| error.context(format!("the part `{name}`")))?;
            } else if let Some(conversion) = &self.graph.conversions.observations {
                conversion.write_part(index, values, out)?;
            } else {
                let own = part.space();
                ensure!(values.fits(own), "the part `{name}` is {}, but its space is {own}", values.describe());
                out[part.place()].copy_from_slice(values.raw());
            }
        }
        ensure!(!space.parts().is_empty(), "observations of {space} have no parts; use `act`");
        let mut needed = space.parts().iter().filter(|part| !facts.is_privileged(part.name()));
        if let Some(missing) = needed.find(|part| parts.iter().all(|&(name, _)| name != part.name())) {
            return Err(Error::invalid(format!("the part `{}` is missing", missing.name())));
        }
        self.interpreter.run(&self.graph, (&*self.converted_observation).into(), legal, false)?;
        Ok(self.task_action())
    }

    /// The action for an [`Environment`](crate::environments::Environment)'s state, which says by itself what is legal and
    /// when an episode starts. The action is as that environment's `step` takes it, so a choice is counted from 0.
    pub fn act_on(&mut self, state: &State) -> Result<&Action> {
        let (legal, masks) = (state.legal_actions.as_deref(), self.graph.frames.masks);
        ensure!(
            legal.is_some() || !masks.some_had_one || masks.some_had_none || state.idle,
            "this policy was trained with an action mask in every state, and this state has none; give it one with \
             `State::with_legal_actions`"
        );
        let converts = self.graph.conversions.observations.as_ref().is_some_and(|own| !own.changes_nothing);
        if converts && !self.graph.frames.is_deployed((&state.observation).into()) {
            self.graph.frames.input.check_observation(&state.observation)?;
        }
        self.interpreter.run(&self.graph, (&state.observation).into(), legal, state.first)?;
        Ok(&self.interpreter.action)
    }

    /// Whether it was trained with action masks, and so cannot act without one.
    pub fn needs_mask(&self) -> bool {
        self.graph.frames.masks.some_had_one
    }

    fn ensure_mask(&self, legal: Option<&[bool]>) -> Result<()> {
        ensure!(
            legal.is_some() || !self.needs_mask(),
            "this policy was trained with action masks, and would take illegal actions without one; give the mask to \
             `act_among`, with every flag true if every action is legal"
        );
        Ok(())
    }

    fn act_on_values(&mut self, observation: ObservationView, legal: Option<&[bool]>) -> Result<&Action> {
        self.ensure_mask(legal)?;
        let is_laid_out = observation.is_observation_of(&self.graph.frames.input);
        // Such an observation may come from an `Environment`, whose `step` would add the start of each choice again.
        ensure!(
            !is_laid_out || !self.graph.conversions.actions.as_ref().is_some_and(|own| own.shifts_choices),
            "this task's actions do not start at 0, as an `Environment`'s do; give an `Environment`'s state to `act_on`, or \
             the task's own values as a slice or to `act_on_parts`"
        );
        let conversion = self.graph.conversions.observations.as_ref();
        let mut observation = observation;
        if let Some(conversion) = conversion.filter(|own| !own.changes_nothing && !is_laid_out) {
            conversion.write(observation, &self.graph.frames.settings.facts, self.converted_observation.raw_mut())?;
            observation = (&*self.converted_observation).into();
        }
        self.interpreter.run(&self.graph, observation, legal, false)?;
        Ok(self.task_action())
    }

    fn task_action(&mut self) -> &Action {
        let conversion = self.graph.conversions.actions.as_ref().filter(|own| !own.changes_nothing);
        let Some(conversion) = conversion else { return &self.interpreter.action };
        conversion.write(&self.interpreter.action, &mut self.converted_action);
        &self.converted_action
    }
}
