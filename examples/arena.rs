//! An arena with a varying number of coins and enemies, each kind a set. PPO must beat a bot that runs to the nearest coin.
//!
//! Arguments choose another budget and seed: `cargo run --release --example arena -- 1000000 1`.

use autodidact::environments::wrappers::TimeLimit;
use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Observation, Space, State};
use autodidact::experiments::evaluate;
use autodidact::policies::TestAgent;
use autodidact::random::Random;
use autodidact::{Experiment, Result, presets};

const MOST_COINS: usize = 8;
const MOST_ENEMIES: usize = 4;
const SPEED: f32 = 0.12;
const ENEMY_SPEED: f32 = 0.04;
const REACH: f32 = 0.15;

type Point = [f32; 2];

/// A square from −1 to 1. A coin pays 1 and comes back elsewhere. Enemies chase the player, and one that arrives ends the episode.
struct Arena {
    player: Point,
    coins: Vec<Point>,
    enemies: Vec<Point>,
    random: Random,
}

/// The direction from one point to another, and their distance.
fn bearing(from: Point, to: Point) -> [f32; 3] {
    let (x, y) = (to[0] - from[0], to[1] - from[1]);
    let distance = x.hypot(y).max(1e-6);
    [x / distance, y / distance, distance]
}

fn far_from(player: Point, random: &mut Random) -> Point {
    loop {
        let point = [(); 2].map(|()| random.uniform(-1.0, 1.0) as f32);
        if bearing(player, point)[2] > 0.5 {
            return point;
        }
    }
}

impl Arena {
    fn observation(&self) -> Result<Observation> {
        let seen = |points: &[Point]| Observation::set(points.iter().map(|&point| bearing(self.player, point)));
        let parts = [("player", self.player.into()), ("coins", seen(&self.coins)?), ("enemies", seen(&self.enemies)?)];
        self.observation_space().observation(parts)
    }
}

impl Environment for Arena {
    fn observation_space(&self) -> Space {
        let (coins, enemies) = (Space::set(MOST_COINS, 3), Space::set(MOST_ENEMIES, 3));
        Space::dictionary([("player", Space::floats(&[2], -1.0, 1.0)), ("coins", coins), ("enemies", enemies)])
    }

    fn action_space(&self) -> Space {
        Space::floats(&[2], -1.0, 1.0)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let (player, mut random) = ([0.0; 2], Random::new(seed));
        let counts = [1 + random.below(MOST_COINS), random.below(MOST_ENEMIES + 1)];
        let [coins, enemies] = counts.map(|count| (0..count).map(|_| far_from(player, &mut random)).collect());
        *self = Self { player, coins, enemies, random };
        Ok(State::first(self.observation()?))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let push = action.continuous()?;
        let scale = SPEED / push[0].hypot(push[1]).max(1.0);
        self.player = [0, 1].map(|axis| (self.player[axis] + scale * push[axis]).clamp(-1.0, 1.0));
        let (mut reward, mut is_caught) = (0.0, false);
        for coin in self.coins.iter_mut().filter(|coin| bearing(self.player, **coin)[2] < REACH) {
            (*coin, reward) = (far_from(self.player, &mut self.random), reward + 1.0);
        }
        for enemy in &mut self.enemies {
            let [x, y, distance] = bearing(*enemy, self.player);
            *enemy = [enemy[0] + ENEMY_SPEED * x, enemy[1] + ENEMY_SPEED * y];
            is_caught |= distance < REACH;
        }
        let observation = self.observation()?;
        Ok(if is_caught { State::terminal(observation, reward) } else { State::running(observation, reward) })
    }
}

/// Each row of a set has a member's values, and then 1 if it is present.
fn to_nearest_coin(space: &Space, state: &State) -> Action {
    let coins = space.observation_part(&state.observation, "coins").map(|part| part.to_vec()).unwrap_or_default();
    let nearest = coins.chunks(4).filter(|coin| coin[3] == 1.0).min_by(|one, other| one[2].total_cmp(&other[2]));
    nearest.map_or([0.0; 2], |coin| [coin[0], coin[1]]).into()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arena = || Arena { player: [0.0; 2], coins: Vec::new(), enemies: Vec::new(), random: Random::new(0) };
    let env = EnvironmentFactory::new("Arena", move || Ok(TimeLimit::new(arena(), 200)))?;
    environments::check(&env)?;
    let argument = |place, default| std::env::args().nth(place).map_or(Ok(default), |text| text.parse());
    let preset = presets::named("ppo", &env)?.steps(argument(1, 500_000)?).seed(argument(2, 0)?).build()?;
    let mut experiment = Experiment::builder(preset, &env).without_files().build()?;
    experiment.train(experiment.preset().steps())?;

    let space = env.observation_space().clone();
    let bot = TestAgent::scripted(&env, move |state, _| to_nearest_coin(&space, state))?;
    let [of_bot, of_agent] = [bot, experiment.preset().test_agent()?].map(|agent| evaluate(&agent, &env, 300, 1, 1));
    let (of_bot, of_agent) = (of_bot?, of_agent?);
    println!("the bot: {of_bot}\nppo: {of_agent}");
    assert!(of_agent.mean() > of_bot.mean());
    Ok(())
}
