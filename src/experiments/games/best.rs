//! Choosing the best model of a run. In self-play, random play is soon always beaten, so each candidate also plays the best so far.

use crate::Result;
use crate::agents::Body;
use crate::checkpoint::{Archive, Checkpoint};
use crate::policies::TestAgent;

/// The chance of a random move in a match. Two greedy players would repeat one game for each seat.
const MATCH_EXPLORATION: f64 = 0.1;

/// The best model of a run of self-play.
pub(super) struct BestAgent {
    /// Until one has been chosen, this is only what a checkpoint is loaded into.
    agent: TestAgent,
    is_chosen: bool,
}

impl BestAgent {
    pub fn new(body: &Body) -> Result<Self> {
        Ok(Self { agent: contestant(body)?, is_chosen: false })
    }
}

impl Checkpoint for BestAgent {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.unless_default("is_chosen", &mut self.is_chosen)?;
        if self.is_chosen { self.agent.checkpoint(archive) } else { Ok(()) }
    }
}

fn contestant(body: &Body) -> Result<TestAgent> {
    let mut agent = body.test_agent()?;
    agent.set_epsilon(MATCH_EXPLORATION)?;
    Ok(agent)
}
