//! A policy of `alphazero` that plays Othello against itself in WebAssembly, where its search has the game's own code.
//!
//!     cargo build --release --example wasm_search --no-default-features --target wasm32-unknown-unknown
//!     node examples/wasm/search.mjs wasm_search.wasm othello.safetensors 100
#![allow(unsafe_code, reason = "a function is exported by an unsafe attribute")]

#[path = "../othello/game.rs"]
pub mod game;

use std::cell::RefCell;

use autodidact::environments::MultiAgentEnvironment;
use autodidact::{Policy, Result};

thread_local! {
    /// The policy's file, as the caller writes it; and then the moves or the message of an error, for it to read.
    static BYTES: RefCell<Vec<u8>> = RefCell::default();
}

/// Where to write `len` bytes before `play`, and where to read its answer.
#[unsafe(no_mangle)]
pub extern "C" fn buffer(len: usize) -> *mut u8 {
    BYTES.with_borrow_mut(|bytes| {
        bytes.resize(len, 0);
        bytes.as_mut_ptr()
    })
}

fn moves(file: &[u8], simulations: usize) -> Result<Vec<u8>> {
    let (mut policy, mut game, mut moves) = (Policy::from_bytes(file)?, game::Othello::default(), Vec::new());
    let (mut player, mut state) = game.reset(0)?.states.remove(0);
    while !state.done {
        let action = policy.search(&state.with_game(Box::new(game)), simulations)?;
        moves.push(action.discrete()? as u8);
        (player, state) = game.step(&[(player, action)])?.states.remove(0);
    }
    Ok(moves)
}

/// Leaves a byte for each move in the buffer. It gives their number, or minus the length of an error's message.
#[unsafe(no_mangle)]
pub extern "C" fn play(simulations: usize) -> isize {
    let (sign, bytes) =
        moves(&BYTES.take(), simulations).map_or_else(|error| (-1, error.to_string().into()), |moves| (1, moves));
    let length = sign * bytes.len() as isize;
    BYTES.set(bytes);
    length
}
