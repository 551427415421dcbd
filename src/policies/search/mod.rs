//! Tree search on clones of a game: Gumbel search with a network (Danihelka et al. 2022), and plain UCT.

mod tree;
mod uct;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use self::tree::Tree;
pub(super) use self::uct::uct;
use super::{Frames, Visit};
use crate::approximation::{Approximation, row_major};
use crate::environments::{Observations, Position, State};
use crate::random::Random;
use crate::{Result, ensure_within};

/// A tree of this many positions takes some hundreds of megabytes.
const MOST_SIMULATIONS: usize = 1_000_000;
/// What stands in the place of an illegal action's probability.
pub(crate) const ILLEGAL: f32 = -1.0;

/// How a network searches. Its outputs are a logit for each action, and then the value for the player who is to move.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Search {
    pub simulations: usize,
    /// The most moves that the root tries.
    pub considered_actions: usize,
    /// The logits that a unit of value is worth, for each visit.
    pub value_weight: f32,
    pub discount_factor: f32,
    /// The return that a value of 1 stands for. It is 0 until a game has had a winner.
    pub return_scale: f32,
}

/// What a search has found for one position.
pub(crate) struct SearchResult {
    pub action: usize,
    /// The improved policy, with [`ILLEGAL`] for each illegal action.
    pub policy: Vec<f32>,
    /// In the game's units.
    pub value: f32,
}

pub(crate) fn ensure_simulations(name: &str, simulations: usize, fewest: usize) -> Result<()> {
    ensure_within(name, simulations, fewest..=MOST_SIMULATIONS)
}

impl Search {
    /// Searches all the `roots` in step, so that `evaluate` gets a new leaf of each in one batch. With `noise`, the root's moves are
    /// drawn from the policy, and without it they are its likeliest.
    pub fn run(
        &self,
        roots: &[&Position],
        mut noise: Option<&mut Random>,
        mut evaluate: impl FnMut(&[&State]) -> Result<Array2<f32>>,
    ) -> Result<Vec<SearchResult>> {
        let mut trees = roots.iter().map(|root| Ok(Tree::new(*self, root.try_clone()?))).collect::<Result<Vec<_>>>()?;
        for simulation in 0..=self.simulations {
            if simulation > 0 {
                trees.iter_mut().try_for_each(Tree::descend)?;
            }
            let leaves = Vec::from_iter(trees.iter().filter_map(Tree::leaf));
            if leaves.is_empty() {
                continue;
            }
            let outputs = evaluate(&leaves)?;
            let waiting = trees.iter_mut().filter(|tree| tree.leaf().is_some());
            for (tree, row) in waiting.zip(row_major(&outputs).chunks_exact(outputs.ncols())) {
                tree.expand(row, noise.as_deref_mut())?;
            }
        }
        Ok(trees.iter_mut().map(Tree::result).collect())
    }

    /// As [`run`](Self::run), with a network that takes what `frames` makes of a state.
    pub fn run_with(
        &self,
        (frames, network): (&mut Frames, &mut Approximation),
        roots: &[&Position],
        noise: Option<&mut Random>,
    ) -> Result<Vec<SearchResult>> {
        self.run(roots, noise, |states| network.predict(&frames.observations(states.iter().copied())?))
    }
}

impl Frames {
    /// What a network takes for positions of no episode. No step of the preprocessing may have a history.
    pub(crate) fn observations<'a>(&mut self, states: impl Iterator<Item = &'a State>) -> Result<Observations> {
        let mut all = Observations::empty(self.output.element(), self.output.shape());
        for state in states {
            match self.only_copies && self.standardizer.is_none() {
                true => all.push(&state.observation)?,
                false => all.push(&self.process(0, state, Visit::Peek)?.observation)?,
            }
        }
        Ok(all)
    }
}
