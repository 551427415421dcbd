//! Observations without their privileged parts, as a deployed policy is given them.

use super::Frames;
use crate::environments::{Observation, ObservationView, Part, Space};
use crate::policies::Facts;

/// The space of the parts that are not privileged, if any is.
pub(super) fn space(parts: &Space, facts: &Facts) -> Option<Space> {
    let shown = visible(parts, facts).map(|part| (part.name(), part.space().clone()));
    (!facts.privileged.is_empty()).then(|| Space::dictionary(shown))
}

fn visible<'a>(parts: &'a Space, facts: &'a Facts) -> impl Iterator<Item = &'a Part> {
    parts.parts().iter().filter(|part| !facts.is_privileged(part.name()))
}

impl Frames {
    /// Whether these are the task's observations without their privileged parts. One part that is left may stand alone.
    pub fn is_deployed_space(&self, given: &Space) -> bool {
        self.deployed.as_ref().is_some_and(|own| match own.parts() {
            [only] if given.parts().is_empty() => only.space().one_hot().is_shaped_like(given),
            _ => own.is_shaped_like(given),
        })
    }

    /// Whether an observation lacks the privileged parts.
    #[inline]
    pub fn is_deployed(&self, observation: ObservationView) -> bool {
        self.deployed.as_ref().is_some_and(|own| observation.fits(own))
    }

    /// Writes the bytes of a whole observation, whose privileged parts are zeros, from those of one that lacks them.
    pub(in crate::policies) fn write_completed(&self, mut deployed: &[u8], whole: &mut [u8]) {
        whole.fill(0);
        for place in visible(&self.parts, &self.settings.facts).map(Part::place) {
            whole[place.clone()].copy_from_slice(deployed.split_off(..place.len()).unwrap_or_default());
        }
    }

    pub(super) fn completed(&self, deployed: &Observation) -> Observation {
        let mut whole = Observation::zeros(self.input.element(), self.input.shape());
        self.write_completed(deployed.raw(), whole.raw_mut());
        whole
    }
}
