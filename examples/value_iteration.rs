//! A value-iteration network (VIN; Tamar et al. 2016) learns to plan in 8 × 8 mazes from an expert's paths. It then solves more
//! mazes that it has never seen than a plain convolutional network does from the same paths.
//!
//!     scripts/with-torch cargo run --release --features torch --example value_iteration

use autodidact::approximation::{CustomTrunk, Role};
use autodidact::environments::{
    Action, Environment, EnvironmentFactory, Observation, Space, State, Transition, wrappers::TimeLimit,
};
use autodidact::experiments::{Dataset, DatasetWriter, Imitation, evaluate};
use autodidact::tch::{Kind, Tensor, nn};
use autodidact::{Device, Result, presets::pixels, random::Random};

const SIDE: usize = 8;
const CELLS: usize = SIDE * SIDE;
const ITERATIONS: usize = 12;

#[derive(Debug)]
struct ValueIteration {
    features: nn::Conv2D,
    reward: nn::Conv2D,
    /// From a cell's neighbours' rewards, and from their values, to the values of ten abstract actions there.
    from_rewards: nn::Conv2D,
    from_values: nn::Conv2D,
}

impl ValueIteration {
    fn new(path: &nn::Path, _: &[i64]) -> Self {
        let usual = nn::ConvConfig { padding: 1, bias: false, ..Default::default() };
        Self {
            features: nn::conv2d(path / "features", 2, 32, 3, nn::ConvConfig { bias: true, ..usual }),
            reward: nn::conv2d(path / "reward", 32, 1, 1, nn::ConvConfig { padding: 0, ..usual }),
            from_rewards: nn::conv2d(path / "from_rewards", 1, 10, 3, usual),
            // Random weights, applied a dozen times over, would start it on values that explode.
            from_values: nn::conv2d(
                path / "from_values",
                1,
                10,
                3,
                nn::ConvConfig { ws_init: nn::Init::Const(0.0), ..usual },
            ),
        }
    }
}

impl nn::Module for ValueIteration {
    fn forward(&self, planes: &Tensor) -> Tensor {
        let (map, position) = (planes.narrow(1, 0, 2), planes.narrow(1, 2, 1));
        let rewards = map.apply(&self.features).apply(&self.reward);
        let immediate = rewards.apply(&self.from_rewards);
        let backup = |values: Tensor| &immediate + values.apply(&self.from_values);
        let values = (0..ITERATIONS).fold(rewards.zeros_like(), |values, _| backup(values).max_dim(1, true).0);
        // Attention: only the values where the agent stands are passed on.
        (backup(values) * position).sum_dim_intlist(&[2, 3][..], false, Kind::Float)
    }
}

/// Walls, a goal, and an agent that can reach it.
#[derive(Default)]
struct Maze {
    walls: Vec<bool>,
    /// The steps from each cell to the goal.
    distances: Vec<usize>,
    place: usize,
}

impl Maze {
    fn after(&self, cell: usize, action: usize) -> usize {
        let (row, column) = (cell / SIDE, cell % SIDE);
        let next = [(row > 0, -8), (row < SIDE - 1, 8), (column > 0, -1), (column < SIDE - 1, 1)][action];
        Some(cell.wrapping_add_signed(next.1)).filter(|&cell| next.0 && !self.walls[cell]).unwrap_or(cell)
    }

    fn best_action(&self, cell: usize) -> usize {
        (0..4).min_by_key(|&action| self.distances[self.after(cell, action)]).unwrap_or(0)
    }

    fn observation(&self) -> Result<Observation> {
        let planes = [&self.walls[..], &Vec::from_iter(self.distances.iter().map(|&steps| steps == 0))].concat();
        let position = (0..CELLS).map(|cell| cell == self.place);
        Observation::from_floats(&[3, SIDE, SIDE], planes.into_iter().chain(position).map(f32::from).collect())
    }
}

impl Environment for Maze {
    fn observation_space(&self) -> Space {
        Space::floats(&[3, SIDE, SIDE], 0.0, 1.0)
    }

    fn action_space(&self) -> Space {
        Space::discrete(4)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let mut random = Random::new(seed);
        loop {
            let goal = random.below(CELLS);
            self.walls = (0..CELLS).map(|cell| cell != goal && random.chance(0.25)).collect();
            self.distances = (0..CELLS).map(|cell| if cell == goal { 0 } else { CELLS }).collect();
            for cell in (0..ITERATIONS).flat_map(|_| 0..CELLS).filter(|&cell| !self.walls[cell]) {
                self.distances[cell] =
                    self.distances[cell].min(1 + self.distances[self.after(cell, self.best_action(cell))]);
            }
            self.place = random.below(CELLS);
            if (4..=ITERATIONS).contains(&self.distances[self.place]) {
                return Ok(State::first(self.observation()?));
            }
        }
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.place = self.after(self.place, action.discrete()?);
        let seen = self.observation()?;
        Ok(if self.distances[self.place] == 0 { State::terminal(seen, 1.0) } else { State::running(seen, 0.0) })
    }
}

fn main() -> Result<()> {
    let (env, folder) =
        (EnvironmentFactory::new("Maze", || Ok(TimeLimit::new(Maze::default(), 24)))?, tempfile::tempdir()?);
    let (mut writer, mut maze) = (DatasetWriter::create(&folder, &env)?, Maze::default());
    for seed in 0..600 {
        let mut state = maze.reset(seed)?;
        while !state.done {
            let action = maze.best_action(maze.place).into();
            let next = maze.step(&action)?;
            writer.add(&[Transition::new(std::mem::replace(&mut state, next.clone()), action, next)])?;
        }
    }
    let dataset = writer.finish().and_then(|_| Dataset::load(&folder))?;

    let planner =
        pixels::dqn().device(Device::TorchCpu).trunk(Role::Both, CustomTrunk::new("vin", ValueIteration::new));
    let plain = pixels::dqn().set(&format!("layers={:?}", ["convolution(32, 3, 1, padding=1)", "relu"].repeat(4)));
    let mut solved = Vec::new();
    for (name, builder, learning_rate) in [("VIN", planner, 1e-2), ("convolutions", plain, 1e-3)] {
        let mut preset = builder.env(&env).threads(1).set("test_exploration=0").build()?;
        let result =
            Imitation::new().learning_rate(learning_rate).epochs(30).patience(5).quiet().run(&mut preset, &dataset)?;
        solved.push(evaluate(&preset.test_agent()?, &env, 300, 1, 1)?.mean());
        println!("{name} solves {:.0}% of 300 new mazes; {result}", 100.0 * solved[solved.len() - 1]);
    }
    assert!(solved[0] > solved[1]);
    Ok(())
}
