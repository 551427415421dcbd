//! A `Policy` as a WebAssembly module, for `run.mjs` or a web page. It has no bindings: numbers cross in its memory.
//!
//!     cargo build --release --example wasm_policy --no-default-features --target wasm32-unknown-unknown
#![allow(unsafe_code, reason = "a function is exported by an unsafe attribute")]

use std::cell::RefCell;

use autodidact::{Error, Policy, Result};

thread_local! {
    /// The file, then each observation, as the caller writes them; or the message of an error, for it to read.
    static BYTES: RefCell<Vec<u8>> = RefCell::default();
    static POLICY: RefCell<Option<Policy>> = RefCell::default();
}

/// Where to write `len` bytes before `load` or `act`, and where to read their answer.
#[unsafe(no_mangle)]
pub extern "C" fn buffer(len: usize) -> *mut u8 {
    BYTES.with_borrow_mut(|bytes| {
        bytes.resize(len, 0);
        bytes.as_mut_ptr()
    })
}

/// Reads a policy file from the buffer.
#[unsafe(no_mangle)]
pub extern "C" fn load() -> isize {
    answer(|file| Policy::from_bytes(file).map(|policy| POLICY.set(Some(policy))).map(|()| Vec::new()))
}

/// Reads from the buffer an observation of floats, and then a byte for each of so many `flags` of an action mask. It leaves
/// there the action's choices and then its continuous values, all as floats.
#[unsafe(no_mangle)]
pub extern "C" fn act(starts_episode: bool, flags: usize) -> isize {
    answer(|bytes| {
        let (bytes, mask) = bytes.split_at(bytes.len().saturating_sub(flags));
        let legal: Vec<bool> = mask.iter().map(|&flag| flag != 0).collect();
        let observation: Vec<f32> = bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect();
        POLICY.with_borrow_mut(|policy| {
            let policy = policy.as_mut().ok_or_else(|| Error::invalid("no policy has been loaded"))?;
            if starts_episode {
                policy.reset();
            }
            let action = if flags == 0 { policy.act(&observation)? } else { policy.act_among(&observation, &legal)? };
            let numbers = action.integers().map(|choice| choice as f32).chain(action.axes().iter().copied());
            Ok(numbers.flat_map(f32::to_le_bytes).collect())
        })
    })
}

/// Gives the length of what is left in the buffer, negated if that is an error's message.
fn answer(work: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> isize {
    let (sign, bytes) =
        BYTES.with_borrow(|bytes| work(bytes)).map_or_else(|error| (-1, error.to_string().into()), |bytes| (1, bytes));
    let length = sign * bytes.len() as isize;
    BYTES.set(bytes);
    length
}
