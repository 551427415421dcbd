//! A space as one of actions: some choices and some continuous axes, either of which may be none.

use std::ops::Range;

use super::huge_bounds::opened;
use super::{Kind, Space};
use crate::Result;
use crate::environments::{Action, ElementType, State};
use crate::error::ensure;
use crate::random::Random;

impl Space {
    /// For each choice in an action, how many options it has. A discrete space has one, and a continuous space none.
    #[inline]
    pub fn choice_sizes(&self) -> impl Iterator<Item = usize> + Clone {
        self.leaves().filter_map(Self::choices)
    }

    /// The number of continuous values in an action.
    #[inline]
    pub fn axes(&self) -> usize {
        self.leaves().filter(|leaf| leaf.is_continuous()).map(Self::size).sum()
    }

    /// Whether its actions are [compound](Action::Compound): it has parts, and one of them is a choice.
    #[inline]
    pub fn is_compound(&self) -> bool {
        self.parts().iter().any(|part| part.space().choices().is_some())
    }

    pub(crate) fn axis_bounds(&self) -> impl Iterator<Item = (f32, f32)> {
        self.leaves().filter(|leaf| leaf.is_continuous()).flat_map(Self::bounds)
    }

    /// Where each choice's flags lie in a mask of legal actions.
    #[inline]
    pub(crate) fn flag_ranges(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        self.choice_sizes().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end))
    }

    /// The length of such a mask.
    pub(crate) fn flags(&self) -> usize {
        self.choice_sizes().sum()
    }

    /// A space of the same parts, with these bounds for its continuous axes.
    pub(crate) fn with_axis_bounds(&self, mut bounds: impl Iterator<Item = (f32, f32)>) -> Self {
        let mut of_leaf = |leaf: &Self| {
            let (low, high): (Vec<f32>, Vec<f32>) = bounds.by_ref().take(leaf.axes()).unzip();
            if leaf.is_continuous() { Self::bounded(low, high) } else { leaf.clone() }
        };
        match self.parts() {
            [] => of_leaf(self),
            parts => Self::dictionary(parts.iter().map(|part| (part.name(), of_leaf(part.space())))),
        }
    }

    /// The action of this space's kind that has these numbers.
    #[inline]
    pub(crate) fn action(
        &self,
        choices: impl IntoIterator<Item = usize>,
        axes: impl IntoIterator<Item = f32>,
    ) -> Action {
        match self.0 {
            Kind::Discrete { .. } => Action::Discrete(choices.into_iter().next().unwrap_or_default()),
            Kind::Parts(_) if self.is_compound() => Action::compound(choices, axes),
            _ => Action::Continuous(axes.into_iter().collect()),
        }
    }

    /// One part of an action: a [discrete](Action::Discrete) or a [continuous](Action::Continuous) action of its own.
    ///
    /// ```
    /// use autodidact::environments::{Action, Space};
    ///
    /// let space = Space::dictionary([("gear", Space::discrete(3)), ("throttle", Space::bounded([0.0], [1.0]))]);
    /// let action = Action::compound([2], [0.5]);
    /// assert_eq!(space.action_part(&action, "gear")?.discrete()?, 2);
    /// assert_eq!(space.action_part(&action, "throttle")?.continuous()?, [0.5]);
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn action_part(&self, action: &Action, name: &str) -> Result<Action> {
        self.check_action(action)?;
        let (index, part) = self.part_named(name)?;
        let (space, earlier) = (part.space(), self.leaves().take(index));
        let choices = &action.choices()[earlier.clone().filter_map(Self::choices).count()..];
        let axes = &action.axes()[earlier.map(Self::axes).sum::<usize>()..][..space.axes()];
        Ok(space.action(choices.iter().copied(), axes.iter().copied()))
    }

    /// A random action: uniform between finite bounds, and otherwise normal, folded at the bound that there is. A huge
    /// bound, such as the largest float, counts as none.
    pub fn sample(&self, random: &mut Random) -> Action {
        self.sample_legal(None, random)
    }

    /// A random action among those that `legal` allows, as [`State::legal_actions`] gives it.
    pub(crate) fn sample_legal(&self, legal: Option<&[bool]>, random: &mut Random) -> Action {
        let choose = |flags: Range<usize>| {
            let own = legal.and_then(|legal| legal.get(flags.clone()));
            let allowed = || own.into_iter().flatten().enumerate().filter(|(_, legal)| **legal);
            let choice = own.and_then(|_| allowed().nth(random.below(allowed().count())));
            choice.map_or_else(|| random.below(flags.len()), |(choice, _)| choice)
        };
        let choices: tinyvec::TinyVec<[usize; 4]> = self.flag_ranges().map(choose).collect();
        let draw = |(low, high): (f32, f32)| match (low.is_finite(), high.is_finite()) {
            (true, true) => random.uniform(low.into(), high.into()) as f32,
            (true, false) => low + random.normal().abs(),
            (false, true) => high - random.normal().abs(),
            (false, false) => random.normal(),
        };
        self.action(choices, self.axis_bounds().map(opened).map(draw))
    }

    /// Refuses an action of the wrong kind or size, a choice that does not exist, and NaN. It allows a
    /// continuous action outside the bounds, as Gymnasium's tasks do.
    #[inline]
    pub fn check_action(&self, action: &Action) -> Result<()> {
        let axes_fit = |count| action.axes().len() == count && action.axes().iter().all(|value| value.is_finite());
        let fits = match (action, &self.0) {
            (Action::Discrete(choice), Kind::Discrete { choices }) => choice < choices,
            (Action::Continuous(_), Kind::Floats { .. }) => axes_fit(self.size()),
            (Action::Continuous(_), Kind::Parts(_)) => self.is_continuous() && axes_fit(self.size()),
            (Action::Compound(_), Kind::Parts(_)) => {
                let (choices, sizes) = (action.choices(), self.choice_sizes());
                let exist = choices.len() == sizes.clone().count()
                    && choices.iter().zip(sizes).all(|(&choice, size)| choice < size);
                self.is_compound() && exist && axes_fit(self.axes())
            }
            _ => false,
        };
        ensure!(fits, "the action {action} is not in the action space, which is {self}");
        Ok(())
    }

    /// Whether a state's mask allows each choice of an action.
    pub(crate) fn allows(&self, state: &State, action: &Action) -> bool {
        let Some(legal) = &state.legal_actions else { return true };
        self.flag_ranges().zip(action.choices()).all(|(flags, choice)| legal.get(flags.start + choice) == Some(&true))
    }

    /// Refuses a state whose flags of legal actions do not go with this action space.
    #[inline]
    pub(crate) fn check_legal_actions(&self, state: &State) -> Result<()> {
        let Some(legal) = &state.legal_actions else { return Ok(()) };
        self.check_flags(legal)?;
        let open = if state.done { Ok(()) } else { self.check_some_legal(legal) };
        open.map_err(|error| crate::Error::invalid(format!("{error}, yet the episode has not ended")))
    }

    pub(crate) fn check_flags(&self, legal: &[bool]) -> Result<()> {
        let count = legal.len();
        ensure!(count > 0 && self.flags() == count, "{count} flags of legal actions do not fit {self}");
        Ok(())
    }

    /// Refuses flags, of the right length, that leave some choice no option.
    pub(crate) fn check_some_legal(&self, legal: &[bool]) -> Result<()> {
        let Some(closed) = self.flag_ranges().position(|flags| !legal[flags].contains(&true)) else { return Ok(()) };
        let part = self.parts().iter().filter(|part| part.space().choices().is_some()).nth(closed);
        let place = part.map(|part| format!(" in the part `{}`", part.name())).unwrap_or_default();
        Err(crate::Error::invalid(format!("no action is legal{place}")))
    }

    /// Whether a network made for actions of one space fits the other.
    pub(crate) fn acts_like(&self, other: &Self) -> bool {
        self.choice_sizes().eq(other.choice_sizes())
            && (self.axes(), self.is_compound()) == (other.axes(), other.is_compound())
    }

    pub(crate) fn validate_for_actions(&self) -> Result<()> {
        let is_bytes = self.element() == ElementType::U8;
        ensure!(!is_bytes, "actions cannot be bytes; use `Space::discrete` or `Space::bounded`");
        ensure!(
            !self.has_sets(),
            "actions cannot be a set; to choose a member of one, use `Space::discrete` and `picks`"
        );
        self.validate().map_err(|error| error.context("the action space"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mixed() -> Space {
        let speed = Space::bounded([3.0], [4.0]);
        Space::dictionary([("lane", Space::discrete(2)), ("speed", speed), ("load", Space::discrete(3))])
    }

    #[test]
    fn a_compound_action_is_drawn_within_its_mask_and_its_bounds() {
        let (mut random, state) =
            (Random::new(0), State::first([0.0]).with_legal_actions([false, true, true, false, true]));
        let draws = Vec::from_iter((0..200).map(|_| mixed().sample_legal(state.legal_actions.as_deref(), &mut random)));
        assert!(draws.iter().all(|action| mixed().allows(&state, action) && (3.0..4.0).contains(&action.axes()[0])));
        assert!((80..120).contains(&draws.iter().filter(|action| action.choices() == [1, 2]).count()));
        assert!(!mixed().allows(&state, &Action::compound([1, 1], [3.0])));
    }

    #[test]
    fn what_does_not_fit_a_compound_space_is_refused() {
        assert!(mixed().check_action(&Action::compound([1, 2], [9.0])).is_ok());
        let compounds = [Action::compound([2, 2], [3.0]), Action::compound([1], [3.0]), Action::compound([1, 2], [])];
        let other_kinds = [Action::from(1), Action::from([3.0; 6])];
        assert!(compounds.iter().chain(&other_kinds).all(|action| mixed().check_action(action).is_err()));
        assert!(Space::bytes(&[1]).check_action(&[1.0].into()).is_err());
        let closed = State::first([0.0]).with_legal_actions([true, true, false, false, false]);
        let error = mixed().check_legal_actions(&closed).unwrap_err().to_string();
        assert_eq!(error, "no action is legal in the part `load`, yet the episode has not ended");
    }
}
