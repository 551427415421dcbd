//! The layers of an [`Architecture`] that give each member of a set outputs of its own.

use std::ops::Range;

use super::Architecture;
use crate::Result;
use crate::approximation::{Activation, Layer};
use crate::error::ensure;
use crate::policies::Pick;

impl Architecture<'_> {
    /// The layers that end a network with `each` outputs for every option of the action's choices, and then `more` others. An option
    /// that [picks](super::Setup::has_picks) a member gets its outputs from that member.
    ///
    /// `output` gives the layers that make some of the outputs. Without picks it is asked for them all at once.
    pub fn action_outputs(
        self,
        each: usize,
        more: usize,
        output: impl Fn(Range<usize>) -> Vec<Layer>,
    ) -> Result<Vec<Layer>> {
        let (facts, end) = (&self.setup.facts, self.setup.action_space.flags() * each + more);
        if facts.picks.is_empty() {
            return Ok(output(0..end));
        }
        if facts.choice_sizes.len() > self.setup.action_space.choice_sizes().count() {
            return self.outputs_of_combinations(each, output);
        }
        let (mut branches, mut start) = (Vec::new(), 0);
        for pick in &facts.picks {
            let flags = facts.flags_of(pick);
            branches.extend((start < flags.start * each).then(|| output(start..flags.start * each)));
            branches.push(vec![self.pick(pick, output(0..each))]);
            start = flags.end * each;
        }
        branches.extend((start < end).then(|| output(start..end)));
        Ok(vec![Layer::concatenate(branches)])
    }

    /// A Q-learner takes several choices as one, so a member has outputs for every combination of the other choices.
    fn outputs_of_combinations(self, each: usize, output: impl Fn(Range<usize>) -> Vec<Layer>) -> Result<Vec<Layer>> {
        let (picks, sizes) = (&self.setup.facts.picks, &self.setup.facts.choice_sizes);
        ensure!(picks.len() == 1, "this agent can pick only one member in an action; ppo and sac can pick several");
        let (pick, options) = (&picks[0], sizes[picks[0].choice]);
        let before: usize = sizes[..pick.choice].iter().product();
        let after = each * sizes[pick.choice + 1..].iter().product::<usize>();
        let mut branches = vec![vec![self.pick(pick, output(0..before * after))]];
        branches.extend((pick.members < options).then(|| output(0..(options - pick.members) * before * after)));
        let mut layers = vec![Layer::concatenate(branches)];
        if before > 1 {
            // The outputs come with the pick changing slowest, and the combinations have the first choice so.
            let source = |at: usize| (at / after % options * before + at / after / options) * after + at % after;
            let order = Vec::from_iter((0..before * options * after).map(source));
            layers.push(format!("arithmetic(select(x, {order:?}))").parse()?);
        }
        Ok(layers)
    }

    fn pick(self, pick: &Pick, output: Vec<Layer>) -> Layer {
        let width = self.settings.member_layers.last().copied().unwrap_or(1);
        let mut layers = self.of_members(Layer::dense(width)).split_off(1);
        // The summary can push a ReLU to one side for every member. A softmax over the members then gives it no gradient to come back.
        if layers.len() == 1 && self.settings.activation != Activation::Tanh {
            layers.insert(0, Layer::norm());
        }
        self.output(Layer::pick(&pick.set, pick.members, width, layers.into_iter().chain(output)), 1.0)
    }

    /// The layers with which a critic of [`CriticActions`](crate::policies::CriticActions) begins its head, after so many `features`.
    /// They replace each pick among its inputs by the member that was picked.
    pub fn picked_members(self, features: usize) -> Vec<Layer> {
        let (facts, start) = (&self.setup.facts, features + self.setup.action_space.axes());
        // The last comes first, so that the others' columns stay where they are.
        let among_inputs = facts.picks.iter().rev().filter(|_| facts.choice_sizes.len() > 1);
        among_inputs.map(|pick| Layer::picked(&pick.set, pick.members, start + facts.flags_of(pick).start)).collect()
    }
}
