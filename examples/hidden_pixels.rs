//! Hides part of the screen from an agent in two ways, and shows what each costs it on Catch. The same wrappers work
//! on an Atari game.

use autodidact::environments::wrappers::MapObservations;
use autodidact::environments::{self, EnvironmentFactory};
use autodidact::{Experiment, Result, presets::atari};

const STEPS: u64 = 20_000;

/// Blacks out these rows of every channel.
fn with_black_band(env: EnvironmentFactory, rows: std::ops::Range<usize>) -> Result<EnvironmentFactory> {
    env.wrap(move |inner| {
        let rows = rows.clone();
        Ok(MapObservations::new(inner, move |mut screen, _| {
            let (height, width) = (screen.shape()[1], screen.shape()[2]);
            for (index, row) in screen.as_bytes_mut().unwrap_or_default().chunks_mut(width).enumerate() {
                if rows.contains(&(index % height)) {
                    row.fill(0);
                }
            }
            Ok(screen)
        }))
    })
}

/// Blacks out a share of the pixels, chosen anew for each frame.
fn with_occlusion(env: EnvironmentFactory, share: f64) -> Result<EnvironmentFactory> {
    env.wrap(move |inner| {
        Ok(MapObservations::new(inner, move |mut screen, random| {
            let area = screen.shape()[1] * screen.shape()[2];
            let pixels = screen.as_bytes_mut().unwrap_or_default();
            for position in (0..area).filter(|_| random.chance(share)) {
                pixels[position..].iter_mut().step_by(area).for_each(|channel| *channel = 0);
            }
            Ok(screen)
        }))
    })
}

fn main() -> Result<()> {
    let catch = environments::named("Catch")?;
    let banded = with_black_band(catch.clone(), 0..15)?.renamed("Catch with its top hidden");
    let occluded = with_occlusion(catch.clone(), 0.5)?.renamed("Catch with half its pixels hidden");
    for env in [catch, banded, occluded] {
        let small = atari::dqn().env(&env).steps(STEPS).preprocessing(|p| p.resize = 0).hyperparameters(|h| {
            (h.convolutions, h.hidden_layers, h.learning_rate) = (vec![[4, 3, 3], [8, 3, 1]], vec![64], 1e-3);
            (h.replay_buffer_size, h.replay_start_size, h.target_period_updates) = (20_000, 2000, 100);
        });
        let mut experiment = Experiment::builder(small.build()?, &env).without_files().quiet().build()?;
        experiment.train(STEPS)?;
        println!("{}: {}", env.name(), experiment.test(200)?);
    }
    Ok(())
}
