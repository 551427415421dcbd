//! The layers on sets, and their lowering.

use super::kind::Kind;
use super::{Layer, kinds};
use crate::approximation::plan::*;
use crate::error::{ensure, ensure_within};
use crate::{Error, Result};

impl Layer {
    /// Turns the members of a set into one vector, whatever their order: the mean of each value, its maximum, and ln(1 + their
    /// number), as in Deep Sets (Zaheer et al. 2017). Before it, the layers of a set's [part](Self::parts) apply to each member
    /// alone. A part that lacks it ends with it.
    pub fn pool() -> Self {
        Self(Kind::Pool {})
    }

    /// Gives outputs for each of the first so many `members` of a set, side by side, with zeros for those that are absent. A dense
    /// layer of `width` takes this layer's input beside the member as it was [pooled](Self::pool), and `layers` follow that.
    pub fn pick(set: &str, members: usize, width: usize, layers: impl IntoIterator<Item = Layer>) -> Self {
        Self(Kind::Pick { set: set.to_owned(), members, width, layers: kinds(layers), init: None })
    }

    /// Replaces a one-hot choice among a set's first `members`, whose values begin at `start` of the input, by that member as it
    /// was [pooled](Self::pool). A critic then knows what an action has picked, and not where that stood.
    pub fn picked(set: &str, members: usize, start: usize) -> Self {
        Self(Kind::Picked { set: set.to_owned(), members, start })
    }
}

impl PlanBuilder<'_> {
    /// Adds the layers of one part of a dictionary. Those of a set end by pooling its members.
    pub(super) fn encode_part(&mut self, name: &str, layers: &[Kind], input: Flow) -> Result<Flow> {
        let Flow::Observation { part: Some(part) } = input else { return self.sequence(name, layers, input) };
        let Some([most, width]) = self.plan.space_of(Some(part)).set_sizes() else {
            return self.sequence(name, layers, input);
        };
        let (mut rows, size) = self.vector(input)?;
        // The members of different frames are not known to be the same, so only the newest frame is read.
        let newest = size - most * (width + 1)..size;
        if newest.start > 0 {
            rows = self.add(Operation::Columns(newest.clone()), &[rows], Shape::Vector(newest.len()))?;
        }
        let places = self.add(Operation::Set(SetOperation::Places), &[rows], Shape::Vector(most))?;
        let shape = Shape::Members { set: Some(part), most, width };
        let members = self.add(Operation::Set(SetOperation::Members), &[rows], shape)?;
        self.sets.insert(part, [places, members]);
        let end = self.sequence(name, layers, Flow::Node(members))?;
        if let Shape::Members { .. } = self.shape(end) { self.pool(name, end).map(Flow::Node) } else { Ok(end) }
    }

    pub(super) fn pool(&mut self, name: &str, input: Flow) -> Result<usize> {
        let Shape::Members { set: Some(set), width, .. } = self.shape(input) else {
            let cause = format!("layer {name} is `pool`, which needs a set, and is given {}", self.shape(input));
            return Err(Error::invalid(format!("{cause}; it belongs among the layers of a set's part")));
        };
        let ([places, _], members) = (self.sets[&set], self.node(input)?);
        self.sets.insert(set, [places, members]);
        self.add(Operation::Set(SetOperation::Pool), &[members, places], Shape::Vector(2 * width + 1))
    }

    /// The nodes of a set's members and of their places, for a layer that chooses among the first `count`.
    fn members_and_places(&mut self, name: &str, (set, count): (&str, usize)) -> Result<[usize; 2]> {
        let unread = || Error::invalid(format!("layer {name} needs `{set}` to be a set that `parts` has read"));
        let [places, members] = *self.sets.get(&self.space.part_named(set)?.0).ok_or_else(unread)?;
        ensure_within(&format!("the members of layer {name}"), count, 1..=self.plan.width(places))?;
        Ok([members, self.selected_rows(places)?])
    }

    /// The dense layer is the sum of one on the input and one on the member, so the first is found once for all the members.
    pub(super) fn pick(
        &mut self,
        name: &str,
        input: Flow,
        chosen: (&str, usize),
        dense: &Kind,
        layers: &[Kind],
    ) -> Result<usize> {
        let ([members, places], input) = (self.members_and_places(name, chosen)?, self.vector(input)?.0);
        let of_input = self.layer(dense, &format!("{name}.input"), Flow::Node(input))?;
        let of_members = self.layer(dense, &format!("{name}.member"), Flow::Node(members))?;
        let pairs = Pairs { members: chosen.1, repeats: self.repeats };
        let shape = Shape::Members { set: None, most: pairs.members, width: self.plan.width(of_input) };
        let paired = self.add(Operation::Set(SetOperation::Pair(pairs)), &[of_members, places, of_input], shape)?;
        let end = self.sequence(name, layers, Flow::Node(paired))?;
        let found = self.shape(end);
        ensure!(
            found.with_width(1) == shape.with_width(1),
            "the layers of {name} must keep its members, and give {found}"
        );
        let end = self.node(end)?;
        self.add(Operation::Set(SetOperation::Place(pairs)), &[end, places], Shape::Vector(found.size()))
    }

    pub(super) fn picked(&mut self, name: &str, input: Flow, chosen: (&str, usize), start: usize) -> Result<usize> {
        let ([members, places], (input, width)) = (self.members_and_places(name, chosen)?, self.vector(input)?);
        let end = start.saturating_add(chosen.1);
        ensure!(end <= width, "layer {name} reads values {start} to {end} of its input, which has {width}");
        ensure!(self.repeats == 1, "layer {name} is `picked`, which implicit quantiles cannot hold");
        let mut pieces = Vec::new();
        for columns in [0..start, start..end, end..width].into_iter().filter(|columns| !columns.is_empty()) {
            let mut piece = self.add(Operation::Columns(columns.clone()), &[input], Shape::Vector(columns.len()))?;
            if columns == (start..end) {
                let shape = Shape::Vector(self.plan.width(members));
                piece = self.add(Operation::Set(SetOperation::Weigh), &[members, places, piece], shape)?;
            }
            pieces.push(piece);
        }
        self.concatenate(&pieces)
    }
}
