//! One tree of Gumbel search. The root shares its simulations out by sequential halving, and every other node follows its improved policy.

use std::ops::Range;

use super::{ILLEGAL, Search, SearchResult};
use crate::Result;
use crate::environments::{Position, State};
use crate::policies::softmax;
use crate::random::Random;

/// Values outweigh logits from the start as if they had had this many visits. It is the paper's `c_visit`.
const FIRST_VISITS: f32 = 50.0;

/// Values and rewards are in units of the search's `return_scale`, and for the player who moves at the node.
struct Node {
    position: Position,
    /// The network's value.
    value: f32,
    edges: Range<usize>,
}

#[derive(Default)]
struct Edge {
    action: usize,
    logit: f32,
    prior: f32,
    visits: f32,
    value_sum: f32,
    reward: f32,
    /// It is `None` until the move is visited, and if the move ends the game.
    child: Option<usize>,
}

pub(super) struct Tree {
    search: Search,
    nodes: Vec<Node>,
    edges: Vec<Edge>,
    actions: usize,
    /// The nodes and their edges from the root to the last leaf.
    path: Vec<(usize, usize)>,
    /// Whether the last node waits for the network.
    has_leaf: bool,
    /// The root's edges that are still in the running, each with its Gumbel noise.
    candidates: Vec<(usize, f32)>,
    /// The halvings that bring the first candidates down to one.
    phases: usize,
    /// The visits so far in this phase.
    phase_visits: usize,
    /// A buffer with a number for each edge of one node.
    scores: Vec<f32>,
}

impl Tree {
    pub fn new(search: Search, position: Position) -> Self {
        let mut nodes = Vec::with_capacity(search.simulations + 1);
        nodes.push(Node { position, value: 0.0, edges: 0..0 });
        let (edges, path, candidates, scores) = Default::default();
        Self { search, nodes, edges, actions: 0, path, has_leaf: true, candidates, phases: 1, phase_visits: 0, scores }
    }

    /// The state that [`expand`](Self::expand) needs the network's outputs for, if any.
    pub fn leaf(&self) -> Option<&State> {
        self.nodes.last().filter(|_| self.has_leaf).map(|node| &node.position.state)
    }

    pub fn expand(&mut self, outputs: &[f32], noise: Option<&mut Random>) -> Result<()> {
        let (index, start) = (self.nodes.len() - 1, self.edges.len());
        (self.actions, self.has_leaf) = (outputs.len() - 1, false);
        let node = &mut self.nodes[index];
        let edge = |action| Edge { action, logit: outputs[action], ..Edge::default() };
        self.edges.extend(node.position.moves(self.actions)?.map(edge));
        (node.value, node.edges) = (outputs[self.actions], start..self.edges.len());
        self.scores.clear();
        self.scores.extend(self.edges[start..].iter().map(|edge| edge.logit));
        softmax(&mut self.scores);
        self.edges[start..].iter_mut().zip(&self.scores).for_each(|(edge, &prior)| edge.prior = prior);
        match index {
            0 => self.draw_candidates(noise),
            _ => self.back_up(self.nodes[index].value, self.nodes[index].position.player()),
        }
        Ok(())
    }

    /// The largest logits after Gumbel noise are a sample from the policy without replacement.
    fn draw_candidates(&mut self, mut noise: Option<&mut Random>) {
        let mut gumbel =
            || noise.as_mut().map_or(0.0, |random| -(-random.uniform(f64::MIN_POSITIVE, 1.0).ln()).ln() as f32);
        self.candidates = (0..self.edges.len()).map(|edge| (edge, gumbel())).collect();
        // Each candidate gets at least one visit.
        self.keep_best(self.search.considered_actions.min(self.search.simulations).max(1));
        self.phases = self.candidates.len().next_power_of_two().ilog2().max(1) as usize;
    }

    fn keep_best(&mut self, count: usize) {
        self.improve_logits(0);
        let score = |&(edge, gumbel): &(usize, f32)| self.scores[edge] + gumbel;
        self.candidates.sort_by(|one, other| score(other).total_cmp(&score(one)));
        self.candidates.truncate(count);
    }

    fn next_candidate(&mut self) -> usize {
        let count = self.candidates.len();
        if self.phase_visits == count * (self.search.simulations / (self.phases * count)).max(1) {
            self.keep_best(count.div_ceil(2).max(2));
            self.phase_visits = 0;
        }
        self.phase_visits += 1;
        self.candidates[(self.phase_visits - 1) % self.candidates.len()].0
    }

    /// Takes one simulation as far as a new position, which is then the leaf, or to the end of the game.
    pub fn descend(&mut self) -> Result<()> {
        let (mut node, mut edge) = (0, self.next_candidate());
        self.path.clear();
        self.path.push((node, edge));
        while let Some(child) = self.edges[edge].child {
            (node, edge) = (child, self.select(child));
            self.path.push((node, edge));
        }
        let (own, scale) = (&mut self.edges[edge], self.search.return_scale);
        if own.visits == 0.0 {
            let (reward, next) = self.nodes[node].position.after(own.action)?;
            own.reward = if reward == 0.0 { 0.0 } else { reward / scale.max(reward.abs()) };
            if let Some(position) = next {
                (own.child, self.has_leaf) = (Some(self.nodes.len()), true);
                self.nodes.push(Node { position, value: 0.0, edges: 0..0 });
                return Ok(());
            }
        }
        self.back_up(0.0, 0);
        Ok(())
    }

    /// The edge whose share of the visits is furthest under its improved probability.
    fn select(&mut self, node: usize) -> usize {
        self.improve_logits(node);
        softmax(&mut self.scores);
        let edges = self.nodes[node].edges.clone();
        let visits = 1.0 + self.edges[edges.clone()].iter().map(|edge| edge.visits).sum::<f32>();
        let lack = |&edge: &usize| self.scores[edge - edges.start] - self.edges[edge].visits / visits;
        edges.clone().max_by(|one, other| lack(one).total_cmp(&lack(other))).unwrap_or(edges.start)
    }

    /// `value` is that of the end of the path, for `player`.
    fn back_up(&mut self, mut value: f32, mut player: usize) {
        for &(node, edge) in self.path.iter().rev() {
            let (mover, edge) = (self.nodes[node].position.player(), &mut self.edges[edge]);
            value = edge.reward + self.search.discount_factor * if mover == player { value } else { -value };
            (edge.visits, edge.value_sum, player) = (edge.visits + 1.0, edge.value_sum + value, mover);
        }
    }

    /// The value of each edge. One that has had no visit takes a mix of the network's value and those of the others.
    fn completed_values<'a>(node: &Node, edges: &'a [Edge]) -> impl Iterator<Item = f32> + use<'a> {
        let edges = &edges[node.edges.clone()];
        let (mut visits, mut priors, mut weighted) = (0.0, 0.0, 0.0);
        for edge in edges.iter().filter(|edge| edge.visits > 0.0) {
            let prior = edge.prior.max(1e-20);
            (visits, priors, weighted) =
                (visits + edge.visits, priors + prior, weighted + prior * edge.value_sum / edge.visits);
        }
        let mixed = if visits > 0.0 { (node.value + visits * weighted / priors) / (1.0 + visits) } else { node.value };
        edges.iter().map(move |edge| if edge.visits > 0.0 { edge.value_sum / edge.visits } else { mixed })
    }

    /// Sets `scores` to the logits of a node's improved policy.
    fn improve_logits(&mut self, node: usize) {
        let node = &self.nodes[node];
        let own = &self.edges[node.edges.clone()];
        let weight =
            self.search.value_weight * (FIRST_VISITS + own.iter().fold(0.0, |most, edge| edge.visits.max(most)));
        self.scores.clear();
        self.scores.extend(
            own.iter().zip(Self::completed_values(node, &self.edges)).map(|(edge, value)| edge.logit + weight * value),
        );
    }

    pub fn result(&mut self) -> SearchResult {
        self.keep_best(1);
        softmax(&mut self.scores);
        let mut policy = vec![ILLEGAL; self.actions];
        self.edges.iter().zip(&self.scores).for_each(|(edge, &probability)| policy[edge.action] = probability);
        let values = Self::completed_values(&self.nodes[0], &self.edges).zip(&self.scores);
        let value = self.search.return_scale * values.map(|(value, probability)| value * probability).sum::<f32>();
        SearchResult { action: self.edges[self.candidates[0].0].action, policy, value }
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array2;

    use super::*;
    use crate::environments;

    const SEARCH: Search =
        Search { simulations: 7, considered_actions: 16, value_weight: 0.1, discount_factor: 1.0, return_scale: 2.0 };

    /// Searches Connect Four after these moves, with a network whose outputs are all 0.
    fn after(columns: &[usize], search: Search) -> SearchResult {
        let mut game = environments::named("ConnectFour").unwrap().make_game().unwrap();
        let mut turn = game.reset(0).unwrap();
        columns
            .iter()
            .enumerate()
            .for_each(|(place, &column)| turn = game.step(&[(place % 2, column.into())]).unwrap());
        let root = turn.states[0].1.position().unwrap();
        search.run(&[root], None, |states| Ok(Array2::zeros((states.len(), 8)))).unwrap().remove(0)
    }

    #[test]
    fn one_visit_to_each_move_gives_the_policy_of_the_papers_formula() {
        // The win is worth 1 / 2, so its logit rises by 0.1 · (50 + 1) / 2.
        let (result, odds) = (after(&[4, 0, 4, 0, 4, 1], SEARCH), 2.55_f32.exp());
        assert_eq!(result.action, 4);
        assert!(
            (result.policy[4] - odds / (odds + 6.0)).abs() < 1e-5 && (result.value - result.policy[4]).abs() < 1e-5
        );
    }

    #[test]
    fn a_threat_is_blocked_and_a_full_column_is_never_played() {
        let result = after(&[0, 0, 0, 0, 0, 0, 5, 1, 5, 1, 5], Search { simulations: 200, ..SEARCH });
        assert_eq!((result.action, result.policy[0]), (5, ILLEGAL));
    }
}
