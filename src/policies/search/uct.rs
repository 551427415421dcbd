//! Upper confidence bounds applied to trees, or UCT (Kocsis and Szepesvári 2006): a search that values a position by random play.

use std::f32::consts::SQRT_2;

use crate::Result;
use crate::environments::Position;
use crate::random::Random;

/// A rollout that has not ended after this many moves is scored as it stands.
const LONGEST_ROLLOUT: usize = 1000;

struct Node {
    /// The move that leads here, and who made it.
    action: usize,
    mover: usize,
    untried: Vec<usize>,
    children: Vec<usize>,
    visits: f32,
    /// The rollouts that the mover has won, with a draw as half.
    wins: f32,
}

/// A game that is being played out from the root.
struct Playout {
    position: Option<Position>,
    /// What player 0 has gained since the root.
    lead: f32,
}

impl Playout {
    fn play(&mut self, action: usize) -> Result<()> {
        if let Some(position) = self.position.take() {
            let sign = if position.player() == 0 { 1.0 } else { -1.0 };
            let (gain, next) = position.play(action)?;
            (self.position, self.lead) = (next, self.lead + sign * gain);
        }
        Ok(())
    }

    fn node(&self, action: usize, mover: usize, actions: usize) -> Result<Node> {
        let untried =
            self.position.as_ref().map_or(Ok(Vec::new()), |position| position.moves(actions).map(Vec::from_iter))?;
        Ok(Node { action, mover, untried, children: Vec::new(), visits: 0.0, wins: 0.0 })
    }
}

/// The most visited of so many `actions`, after so many `rollouts`.
pub(in crate::policies) fn uct(root: &Position, actions: usize, rollouts: usize, random: &mut Random) -> Result<usize> {
    let start = || Ok(Playout { position: Some(root.try_clone()?), lead: 0.0 });
    let (mut nodes, mut path) = (vec![start().and_then(|own: Playout| own.node(0, 0, actions))?], Vec::new());
    for _ in 0..rollouts {
        let (mut playout, mut index) = (start()?, 0);
        path.clear();
        path.push(index);
        while let Some(child) = most_promising(&nodes, index).filter(|_| nodes[index].untried.is_empty()) {
            playout.play(nodes[child].action)?;
            index = child;
            path.push(index);
        }
        if let Some(mover) = playout.position.as_ref().map(Position::player) {
            let (child, own) = (nodes.len(), &mut nodes[index]);
            let action = own.untried.swap_remove(random.below(own.untried.len()));
            own.children.push(child);
            playout.play(action)?;
            nodes.push(playout.node(action, mover, actions)?);
            path.push(child);
        }
        for _ in 0..LONGEST_ROLLOUT {
            let Some(position) = &playout.position else { break };
            let action = position.random_move(actions, random)?;
            playout.play(action)?;
        }
        let score = if playout.lead == 0.0 { 0.5 } else { f32::from(playout.lead > 0.0) };
        for &index in &path {
            let node = &mut nodes[index];
            (node.visits, node.wins) =
                (node.visits + 1.0, node.wins + if node.mover == 0 { score } else { 1.0 - score });
        }
    }
    let children = nodes[0].children.iter().map(|&child| &nodes[child]);
    let best = children.max_by(|one, other| one.visits.total_cmp(&other.visits).then(one.wins.total_cmp(&other.wins)));
    Ok(best.map_or(0, |node| node.action))
}

/// The child with the highest UCB1 bound.
fn most_promising(nodes: &[Node], parent: usize) -> Option<usize> {
    let log_visits = nodes[parent].visits.ln();
    let bound = |&child: &usize| {
        let Node { wins, visits, .. } = nodes[child];
        wins / visits + SQRT_2 * (log_visits / visits).sqrt()
    };
    nodes[parent].children.iter().copied().max_by(|one, other| bound(one).total_cmp(&bound(other)))
}
