//! A curriculum. A robot must stop on a small pad, and is paid only if it does. A callback starts it close by, and moves it
//! further off as it succeeds. Evaluations never get the callback's values, so they are always at full difficulty.
//!
//! Kill it at any time, and with `.resume()` on its builder it goes on: the callback's state and what it has sent are in the checkpoint.

use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::{
    Action, Environment, EnvironmentFactory, Episode, Info, Space, State, wrappers::TimeLimit,
};
use autodidact::experiments::{Callback, Control, ExperimentBuilder};
use autodidact::{Error, Experiment, Result, presets::classic_control, random::Random};

const FARTHEST: f32 = 10.0;
const PUSHES: [[f32; 2]; 5] = [[0.0, 0.0], [0.1, 0.0], [-0.1, 0.0], [0.0, 0.1], [0.0, -0.1]];

struct Docking {
    /// From 0 to 1.
    difficulty: f32,
    place: [f32; 2],
    speed: [f32; 2],
}

impl Docking {
    fn observation(&self) -> [f32; 4] {
        [self.place[0] / 3.0, self.place[1] / 3.0, self.speed[0], self.speed[1]]
    }
}

impl Environment for Docking {
    fn observation_space(&self) -> Space {
        Space::vector(4)
    }

    fn action_space(&self) -> Space {
        Space::discrete(PUSHES.len())
    }

    fn set_parameter(&mut self, name: &str, value: f64) -> Result<()> {
        match name {
            "difficulty" => self.difficulty = value as f32,
            _ => return Err(Error::invalid(format!("there is no parameter `{name}`"))),
        }
        Ok(())
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let (angle, distance) =
            (Random::new(seed).uniform(0.0, std::f64::consts::TAU) as f32, FARTHEST * self.difficulty);
        (self.place, self.speed) = ([distance * angle.cos(), distance * angle.sin()], [0.0; 2]);
        Ok(State::first(self.observation()))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        for (axis, push) in PUSHES[action.discrete()?].into_iter().enumerate() {
            self.speed[axis] = 0.9 * self.speed[axis] + push;
            self.place[axis] += self.speed[axis];
        }
        let [distance, speed] = [self.place, self.speed].map(|[x, y]| x.hypot(y));
        let has_docked = distance < 0.5 && speed < 0.15;
        let state =
            if has_docked { State::terminal(self.observation(), 1.0) } else { State::running(self.observation(), 0.0) };
        Ok(state
            .with_info("is_success", has_docked)
            .with_info("distance", distance)
            .with_info("difficulty", self.difficulty))
    }
}

/// Raises the difficulty after each 50 episodes of which 35 or more succeeded.
#[derive(Default)]
struct Curriculum {
    episodes: u32,
    successes: u32,
}

impl Callback for Curriculum {
    fn on_start(&mut self, run: &mut Control) -> Result<()> {
        run.set_parameter("difficulty", 0.06)
    }

    fn on_episode(&mut self, run: &mut Control, _: Episode, info: &Info) -> Result<()> {
        (self.episodes, self.successes) = (self.episodes + 1, self.successes + u32::from(info.flag("is_success")));
        if self.episodes < 50 {
            return Ok(());
        }
        let growth = if std::mem::take(self).successes >= 35 { 1.2 } else { 1.0 };
        run.set_parameter("difficulty", (growth * run.parameter("difficulty").unwrap_or(1.0)).min(1.0))
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        Some(self)
    }
}

impl Checkpoint for Curriculum {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("episodes", &mut self.episodes)?;
        archive.value("successes", &mut self.successes)
    }
}

/// The experiment, but for where it goes.
pub fn experiment(steps: u64) -> Result<ExperimentBuilder> {
    let docking = || Ok(TimeLimit::new(Docking { difficulty: 1.0, place: [0.0; 2], speed: [0.0; 2] }, 60));
    let env = EnvironmentFactory::new("Docking", docking)?;
    let preset = classic_control::ppo().env(&env).steps(steps).set("normalize_observations=false").build()?;
    Ok(Experiment::builder(preset, &env).callback("curriculum", Curriculum::default()).eval_every(20_000, 20))
}

fn main() -> Result<()> {
    let mut experiment = experiment(300_000)?.build()?;
    experiment.train(300_000)?;
    println!("{}", experiment.test(100)?);
    Ok(())
}
