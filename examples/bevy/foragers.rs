//! Foragers learn to find food within a headless Bevy app, whose loop owns the frames. Each is an entity that is born, and that eats,
//! falls off the field or starves.
//!
//!     cargo run --release --manifest-path examples/bevy/Cargo.toml --example foragers

use autodidact::environments::{EnvironmentFactory, Space, State};
use autodidact::random::Random;
use autodidact::{Trainer, presets};
use bevy::app::ScheduleRunnerPlugin;
use bevy::prelude::*;

const MOST_FORAGERS: usize = 32;
const SPEED: f32 = 0.1;
const REACH: f32 = 0.15;
const LIFETIME: u32 = 60;

#[derive(Resource)]
struct Brain(Trainer);

#[derive(Resource)]
struct Dice(Random);

#[derive(Component)]
struct Forager {
    position: Vec2,
    food: Vec2,
    age: u32,
    /// How much nearer to its food its last move has brought it.
    gain: f32,
}

impl Forager {
    fn state(&self) -> State {
        let seen = [self.position.x, self.position.y, self.food.x - self.position.x, self.food.y - self.position.y];
        match self.age {
            0 => State::first(seen),
            _ if self.position.distance(self.food) < REACH => State::terminal(seen, 1.0).with_info("ate", true),
            _ if self.position.abs().max_element() > 1.0 => State::terminal(seen, -1.0).with_info("ate", false),
            LIFETIME.. => State::truncated(seen, self.gain).with_info("ate", false),
            _ => State::running(seen, self.gain),
        }
    }
}

fn spawn(mut commands: Commands, mut dice: ResMut<Dice>, foragers: Query<&Forager>) {
    for _ in foragers.iter().len()..MOST_FORAGERS {
        if dice.0.chance(0.2) {
            let mut somewhere = || Vec2::new(dice.0.normal(), dice.0.normal()).map(|x| 0.9 * x.tanh());
            commands.spawn(Forager { position: somewhere(), food: somewhere(), age: 0, gain: 0.0 });
        }
    }
}

fn think(mut commands: Commands, mut brain: ResMut<Brain>, mut foragers: Query<(Entity, &mut Forager)>) -> Result {
    let states = Vec::from_iter(foragers.iter().map(|(entity, forager)| (entity.to_bits(), forager.state())));
    for (id, action) in brain.0.step(&states)? {
        let (_, mut forager) = foragers.get_mut(Entity::from_bits(id))?;
        let before = forager.position.distance(forager.food);
        forager.position += SPEED * Vec2::from_slice(action.continuous()?);
        forager.gain = before - forager.position.distance(forager.food);
        forager.age += 1;
    }
    for (id, _) in states.iter().filter(|(_, state)| state.done) {
        commands.entity(Entity::from_bits(*id)).despawn();
    }
    Ok(())
}

fn exit_when_trained(brain: Res<Brain>, mut exit: MessageWriter<AppExit>) {
    if brain.0.is_finished() {
        // A forager that walks straight to its food gets about 1.9, and one that walks at random gets under 0.
        let score = brain.0.progress().recent_return.unwrap_or_default();
        println!("the last hundred foragers' mean return is {score:.2}");
        exit.write(if score > 1.5 { AppExit::Success } else { AppExit::error() });
    }
}

fn main() -> Result<AppExit> {
    let task = EnvironmentFactory::from_spaces("Forager", Space::vector(4), Space::floats(&[2], -1.0, 1.0))?;
    let preset = presets::named("ppo", &task)?.set(&format!("n_envs={MOST_FORAGERS}")).steps(300_000).build()?;
    // With no window, frames run as fast as they can. A game at 60 frames a second would add `.background(16)`.
    let trainer = Trainer::builder(preset).build()?;
    Ok(App::new()
        .add_plugins(MinimalPlugins.set(ScheduleRunnerPlugin::default()))
        .insert_resource(Brain(trainer))
        .insert_resource(Dice(Random::new(0)))
        .add_systems(Update, (spawn, think, exit_when_trained).chain())
        .run())
}
