//! The stock command line, with an environment, an agent and, under the `torch` feature, a network of your own.
//!
//!     cargo run --release --example own_command_line -- train Corridor far_sighted --steps 5000
//!     cargo run --release --example own_command_line -- sweep --envs Corridor --agents far_sighted ppo --seeds 1-3

use std::process::ExitCode;

use autodidact::cli::CommandLine;
use autodidact::environments::wrappers::TimeLimit;
use autodidact::environments::{Action, Environment, EnvironmentFactory, Observation, Space, State};
use autodidact::{Result, presets::classic_control};

const CELLS: usize = 6;

/// Each step left or right costs 1, until the far end is reached.
struct Corridor {
    cell: usize,
}

impl Environment for Corridor {
    fn observation_space(&self) -> Space {
        Space::vector(CELLS)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, _seed: u64) -> Result<State> {
        self.cell = 0;
        Ok(State::first(Observation::one_hot(self.cell, CELLS)))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.cell = (self.cell + 2 * action.discrete()?).saturating_sub(1);
        let make = if self.cell == CELLS - 1 { State::terminal } else { State::running };
        Ok(make(Observation::one_hot(self.cell, CELLS), -1.0))
    }
}

fn main() -> Result<ExitCode> {
    let corridor = EnvironmentFactory::new("Corridor", || Ok(TimeLimit::new(Corridor { cell: 0 }, 50)))?;
    // An algorithm of your own goes in the same way; see `custom_agent.rs`.
    let far_sighted = classic_control::dqn().with_algorithm("far_sighted", |mut settings| {
        settings.return_steps = 5;
        settings
    });
    let program = CommandLine::new().env(&corridor).agent(far_sighted);
    #[cfg(feature = "torch")]
    let program = program.network(autodidact::approximation::Role::Both, gelu());
    Ok(program.main())
}

/// `--network gelu --device torch-cpu` takes it.
#[cfg(feature = "torch")]
fn gelu() -> autodidact::approximation::CustomTrunk {
    use autodidact::tch::nn;
    autodidact::approximation::CustomTrunk::new("gelu", |path, shape| {
        nn::seq().add(nn::linear(path / "input", shape[0], 32, Default::default())).add_fn(|x| x.gelu("none"))
    })
}
