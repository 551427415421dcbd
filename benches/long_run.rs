//! A DQN run with a replay buffer of a million Atari-sized frames: its memory over ten times that many steps, and the
//! time to save it and to resume it, beside a plain write of as many bytes. It needs Linux, 8 GB of memory and 16 GB
//! in the temporary folder.
//!
//!     cargo bench --bench long_run

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use autodidact::environments::wrappers::TimeLimit;
use autodidact::environments::{Action, Environment, EnvironmentFactory, Observation, Space, State};
use autodidact::presets::atari;
use autodidact::random::Random;
use autodidact::{Experiment, Result};

const CAPACITY: u64 = 1_000_000;
const SHAPE: [usize; 3] = [1, 84, 84];
/// Random play on Breakout. Short episodes are the worst case, since each costs a frame more than it has steps.
const EPISODE_STEPS: u64 = 180;

/// Frames that all differ, at next to no cost.
struct Screens(Random);

impl Screens {
    fn frame(&mut self) -> Result<Observation> {
        let mut pixels = vec![0; SHAPE.iter().product()];
        pixels[..8].copy_from_slice(&self.0.next_seed().to_le_bytes());
        Observation::from_bytes(&SHAPE, pixels)
    }
}

impl Environment for Screens {
    fn observation_space(&self) -> Space {
        Space::bytes(&SHAPE)
    }

    fn action_space(&self) -> Space {
        Space::discrete(4)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.0 = Random::new(seed);
        Ok(State::first(self.frame()?))
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        Ok(State::running(self.frame()?, 0.0))
    }
}

/// A number from one of Linux's files about this process.
fn own(file: &str, key: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).unwrap_or_default();
    text.split(key).nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(f64::NAN)
}

fn peak() -> String {
    format!("the process has peaked at {:.3} GB", own("status", "VmHWM:") * 1024.0 / 1e9)
}

fn start(folder: &Path) -> Result<Experiment> {
    let screens = EnvironmentFactory::new("Screens", || Ok(TimeLimit::new(Screens(Random::new(0)), EPISODE_STEPS)))?;
    // It plays at random and seldom learns, so that ten million steps take minutes.
    let preset = atari::dqn().env(&screens).set("exploration=1").set("update_frequency=2e4").build()?;
    Experiment::builder(preset, &screens).run_dir(folder).quiet().build()
}

/// Returns the bytes that were written.
fn train(experiment: &mut Experiment, steps: u64) -> Result<f64> {
    let (start, before) = (Instant::now(), own("io", "wchar:"));
    let progress = experiment.train(steps)?;
    let (seconds, bytes) = (start.elapsed().as_secs_f64() - progress.seconds, own("io", "wchar:") - before);
    println!("{:>8} steps: saving wrote {:.2} GB in {seconds:.1} s; {}", progress.steps, bytes / 1e9, peak());
    Ok(bytes)
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut experiment = start(folder.path())?;
    let bytes = train(&mut experiment, CAPACITY)?;

    let (mut plain, block, before) = (tempfile::tempfile()?, vec![1; 1 << 20], Instant::now());
    (0..bytes as usize / block.len()).try_for_each(|_| plain.write_all(&block)).and_then(|()| plain.sync_all())?;
    println!("a plain write of as many bytes took {:.1} s", before.elapsed().as_secs_f64());
    drop(plain);

    train(&mut experiment, CAPACITY / 100)?;
    train(&mut experiment, 9 * CAPACITY - CAPACITY / 100)?;
    drop(experiment);
    let before = Instant::now();
    let _resumed = start(folder.path())?;
    println!("resuming took {:.1} s; {}", before.elapsed().as_secs_f64(), peak());
    Ok(())
}
