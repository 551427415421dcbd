//! An opponent for a board game of your own, by self-play with search.
//!
//!     cargo run --release --example othello -- train Othello alphazero --run-dir othello
//!     cargo run --release --example othello -- eval Othello othello --opponent alpha_beta --opening-moves 4
//!     cargo run --release --example othello -- export othello --out othello.safetensors
//!     cargo run --release --example othello -- play othello.safetensors 100
//!
//! The last lets you play black in the terminal. Its number is the simulations of each of white's moves, from 0 up.

mod game;

use std::process::ExitCode;

use autodidact::Policy;
use autodidact::cli::CommandLine;
use autodidact::environments::{Action, EnvironmentFactory, State};

use crate::game::{CELLS, Othello, PASS, SIDE};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn name(action: usize) -> String {
    if action == PASS {
        "pass".into()
    } else {
        format!("{}{}", char::from(b'a' + (action % SIDE) as u8), action / SIDE + 1)
    }
}

/// Shows black the board, and reads moves until one is legal.
fn ask(state: &State) -> Outcome<Action> {
    let (cells, is_legal) = (state.observation.to_vec(), state.legal_actions.clone().unwrap_or_default());
    let mark = |cell: usize| match (cells[cell] != 0.0, cells[CELLS + cell] != 0.0) {
        (true, _) => " X",
        (_, true) => " O",
        _ => " .",
    };
    println!("\n  a b c d e f");
    (0..SIDE).for_each(|row| println!("{}{}", row + 1, String::from_iter((row * SIDE..(row + 1) * SIDE).map(mark))));
    let legal = Vec::from_iter((0..=PASS).filter(|&action| is_legal[action]));
    loop {
        println!("You are X. Type one of: {}", Vec::from_iter(legal.iter().map(|&action| name(action))).join(" "));
        let line = std::io::stdin().lines().next().ok_or("the input has ended before the game")??;
        if let Some(&action) = legal.iter().find(|&&action| name(action).eq_ignore_ascii_case(line.trim())) {
            return Ok(action.into());
        }
    }
}

fn play(factory: &EnvironmentFactory, arguments: &[String]) -> Outcome<()> {
    let [file, simulations] = arguments else {
        return Err("`play` takes a policy's file and a number of simulations".into());
    };
    let (mut policy, simulations, mut game) = (Policy::load(file)?, simulations.parse()?, factory.make_game()?);
    let (mut player, mut state) = game.reset(0)?.states.remove(0);
    while !state.done {
        let action = if player == 0 { ask(&state)? } else { policy.search(&state, simulations)? };
        println!("{} plays {}", ["X", "O"][player], name(action.discrete()?));
        (player, state) = game.step(&[(player, action)])?.states.remove(0);
    }
    match state.reward {
        0.0 => println!("It is a draw."),
        reward => println!("{} has won.", ["X", "O"][if reward > 0.0 { player } else { 1 - player }]),
    }
    Ok(())
}

fn main() -> Outcome<ExitCode> {
    let game =
        EnvironmentFactory::game("Othello", || Ok(Othello::default()))?.with_opponent("alpha_beta", game::alpha_beta);
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match arguments.split_first() {
        Some((command, rest)) if command == "play" => play(&game, rest).map(|()| ExitCode::SUCCESS),
        _ => Ok(CommandLine::new().env(&game).main()),
    }
}
