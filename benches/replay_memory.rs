//! The memory of a replay buffer of a million Atari steps, as it fills and after it has wrapped round. Linux only.
//!
//!     cargo bench --bench replay_memory

use autodidact::environments::{Observation, Space, State, Transition};
use autodidact::memory::ReplayBuffer;

const CAPACITY: usize = 1_000_000;
const SHAPE: [usize; 3] = [4, 84, 84];
/// Random play on Breakout. Short episodes are the worst case, since each costs a frame more than it has steps.
const EPISODE_STEPS: usize = 180;

fn resident_gigabytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes: f64 = status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes * 1024.0 / 1e9)
}

fn main() -> autodidact::Result<()> {
    let mut buffer = ReplayBuffer::new(CAPACITY, (&Space::bytes(&SHAPE), &Space::discrete(4)), SHAPE[0], 0.99)?;
    let stack = Observation::from_bytes(&SHAPE, vec![1; SHAPE.iter().product()])?;
    let step = |next| [Transition::new(State::running(stack.clone(), 0.0), 0.into(), next)];
    let (middle, end) = (step(State::running(stack.clone(), 0.0)), step(State::terminal(stack.clone(), 0.0)));
    for steps in 1..=2 * CAPACITY {
        buffer.store(if steps % EPISODE_STEPS == 0 { &end } else { &middle })?;
        if [1, CAPACITY / 10, CAPACITY / 2, CAPACITY, 2 * CAPACITY].contains(&steps) {
            println!("{steps:>9} steps: the process has peaked at {:.3} GB", resident_gigabytes().unwrap_or(f64::NAN));
        }
    }
    Ok(())
}
