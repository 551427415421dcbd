//! Plays one move in each of some random positions of Connect Four, and prints the moves and their median time as JSON.
//! `scripts/search-table` holds those moves against a solver.
//!
//! `cargo bench --bench search -- POLICY`

use std::time::Instant;

use autodidact::environments;
use autodidact::policies::random_action;
use autodidact::random::Random;
use autodidact::{Error, Policy, Result};

const POSITIONS: usize = 3000;
const SIMULATIONS: usize = 100;
const MOST_MOVES: usize = 42;

fn main() -> Result<()> {
    let path = std::env::args().skip(1).find(|argument| argument != "--bench");
    let mut policy = Policy::load(path.ok_or_else(|| Error::invalid("name a policy of `alphazero` for ConnectFour"))?)?;
    let factory = environments::named("ConnectFour")?;
    let (mut game, mut random) = (factory.make_game()?, Random::new(0));
    let (mut lines, mut milliseconds) = (Vec::new(), Vec::new());
    while lines.len() < POSITIONS {
        let (mut turn, mut moves, length) = (game.reset(0)?, Vec::new(), random.below(MOST_MOVES));
        while let Some((player, state)) = turn.states.iter().find(|(_, state)| !state.done) {
            if moves.len() == length {
                let start = Instant::now();
                moves.push(policy.search(state, SIMULATIONS)?.discrete()?);
                milliseconds.push(1000.0 * start.elapsed().as_secs_f64());
                lines.push(moves);
                break;
            }
            let action = random_action(factory.action_space(), state, &mut random);
            moves.push(action.discrete()?);
            turn = game.step(&[(*player, action)])?;
        }
    }
    milliseconds.sort_by(f64::total_cmp);
    println!(r#"{{"milliseconds": {}, "lines": {lines:?}}}"#, milliseconds[POSITIONS / 2]);
    Ok(())
}
