//! A `Trainer`'s speed in the foreground, as a ratio to an `Experiment`'s in the same run, and the time that it takes of each frame
//! in the background.
//!
//!     cargo bench --bench trainer

use std::time::{Duration, Instant};

use autodidact::environments::{self, Environment, EnvironmentFactory, State};
use autodidact::{Experiment, Preset, Result, Trainer, presets};

const CREATURES: usize = 64;
const FRAMES_A_SECOND: u32 = 60;
const FRAMES: u32 = 1200;

/// Creatures that are each born again, under a new id, as they die.
struct World {
    environments: Vec<Box<dyn Environment>>,
    frame: Vec<(u64, State)>,
}

impl World {
    fn new(task: &EnvironmentFactory, count: usize) -> Result<Self> {
        let mut environments = (0..count).map(|_| task.make()).collect::<Result<Vec<_>>>()?;
        let frame = (0..).zip(&mut environments).map(|(id, own)| Ok((id, own.reset(id)?))).collect::<Result<_>>()?;
        Ok(Self { environments, frame })
    }

    fn step(&mut self, actions: Vec<(u64, environments::Action)>) -> Result<()> {
        let count = self.environments.len() as u64;
        self.frame.clear();
        for (id, action) in actions {
            let own = &mut self.environments[(id % count) as usize];
            self.frame.push((id, own.step(&action)?));
            if self.frame[self.frame.len() - 1].1.done {
                self.frame.push((id + count, own.reset(id + count)?));
            }
        }
        Ok(())
    }
}

fn foreground(task: &str, agent: &str, steps: u64) -> Result<()> {
    let task = environments::named(task)?;
    let preset = || -> Result<Preset> { presets::named(agent, &task)?.steps(steps).threads(1).build() };
    let round = |_| {
        let theirs = Experiment::builder(preset()?, &task).without_files().quiet().build()?.train(steps)?;
        let mut world = World::new(&task, preset()?.n_envs())?;
        let mut trainer = Trainer::builder(preset()?).without_files().quiet().build()?;
        while !trainer.is_finished() {
            world.step(trainer.step(&world.frame)?)?;
        }
        Ok(trainer.progress().steps_per_second / theirs.steps_per_second)
    };
    let mut ratios = (0..5).map(round).collect::<Result<Vec<_>>>()?;
    ratios.sort_by(f64::total_cmp);
    println!(
        "{agent} on {}: {:.2} of an experiment's speed ({:.2} to {:.2})",
        task.name(),
        ratios[2],
        ratios[0],
        ratios[4]
    );
    Ok(())
}

fn background(task: &str, agent: &str) -> Result<()> {
    let (task, folder) = (environments::named(task)?, tempfile::tempdir()?);
    let preset = presets::named(agent, &task)?.set(&format!("n_envs={CREATURES}")).steps(1_000_000).build()?;
    let mut trainer = Trainer::builder(preset).logdir(folder.path()).quiet().background(16).build()?;
    let (mut world, start, mut times) = (World::new(&task, CREATURES)?, Instant::now(), Vec::new());
    for frame in 0..FRAMES {
        std::thread::sleep((Duration::from_secs(1) * frame / FRAMES_A_SECOND).saturating_sub(start.elapsed()));
        let before = Instant::now();
        let actions = trainer.step(&world.frame)?;
        times.push(before.elapsed().as_secs_f64() * 1000.0);
        world.step(actions)?;
    }
    times.sort_by(f64::total_cmp);
    let [median, slow, slowest] = [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
    let late = trainer.late_frames();
    println!(
        "{agent} on {}: median {median:.3} ms, 99% under {slow:.3} ms, at most {slowest:.2} ms; {late} frames waited",
        task.name()
    );
    Ok(())
}

fn main() -> Result<()> {
    foreground("CartPole-v1", "ppo", 100_000)?;
    foreground("CartPole-v1", "a2c", 200_000)?;
    foreground("CartPole-v1", "dqn", 20_000)?;
    foreground("Pendulum-v1", "sac", 3000)?;
    background("CartPole-v1", "ppo")?;
    background("CartPole-v1", "dqn")?;
    background("LunarLanderContinuous-v3", "ppo")
}
