use super::{Game, GameBatch};
use crate::environments::check::{INSTANCE_ADVICE, MAX_STEPS, RESET_ADVICE, SEEDS};
use crate::environments::{EnvironmentFactory, EnvironmentMonitor, State};
use crate::error::ensure;
use crate::random::Random;
use crate::{Error, Result};

/// The states that were shown, and each player's return.
type Played = (Vec<(usize, State)>, Vec<f64>);

/// The game monitor checks each turn. This adds what shows only over whole games.
pub(crate) fn check(factory: &EnvironmentFactory, game: &Game) -> Result<()> {
    let mut games = GameBatch::new(factory, 2, 0, 1)?;
    let mut play = |slot, seed| play_at_random(&mut games, slot, game, seed);
    let played = SEEDS.iter().map(|&seed| play(0, seed)).collect::<Result<Vec<_>>>()?;
    for (&seed, first) in SEEDS.iter().zip(&played).rev() {
        let fault = format!("the game of seed {seed} goes otherwise");
        ensure!(play(0, seed)? == *first, "{fault} when it is played again; {RESET_ADVICE}");
        ensure!(play(1, seed)? == *first, "{fault} on another instance; {INSTANCE_ADVICE}");
    }
    if factory.ensure_searchable().is_ok() { factory.check_clones() } else { Ok(()) }
}

fn play_at_random(games: &mut GameBatch, slot: usize, game: &Game, seed: u64) -> Result<Played> {
    let (mut random, mut states) = (Random::named(seed, "check"), Vec::new());
    games.reset(&[(slot, seed)])?;
    ensure!(!games[slot].is_over(), "nobody is to move after the reset with seed {seed}");
    loop {
        let monitor = &mut games[slot];
        let is_last = monitor.is_over() || monitor.turns == MAX_STEPS;
        for (player, seat) in game.players.iter().enumerate() {
            let Some(state) = monitor.state(player).cloned() else { continue };
            if let Some(excess) = seat.task.observation_space.find_excess(&state.observation) {
                let message = format!("the player `{}`: {excess}; widen the bounds, or keep within them", seat.name);
                return Err(monitor.locate(Error::invalid(message)));
            }
            if !state.done && !is_last {
                let action = seat.task.action_space.sample_legal(state.legal_actions.as_deref(), &mut random);
                monitor.choose(player, action)?;
            }
            states.push((player, state));
        }
        if is_last {
            let returns = Vec::from_iter(monitor.returns());
            let [sum, size] = [returns.iter().sum::<f64>(), returns.iter().map(|own| own.abs()).sum()];
            let is_as_declared = !game.is_zero_sum || !monitor.is_over() || sum.abs() <= 1e-4 * size;
            ensure!(is_as_declared, "it says that it is zero-sum, and the returns of seed {seed} are {returns:?}");
            return Ok((states, returns));
        }
        games.step(&[slot])?;
    }
}
