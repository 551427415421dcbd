//! A lander with a main engine and two side engines, to be set down gently between two flags.

mod world;

use world::{HEIGHT, LEG_DROP, Motion, PAD_HEIGHT, PIXEL, STEPS_PER_SECOND, WIDTH, World, hull_outline};

use super::canvas::{BLUE, Canvas, GREY, INK, ORANGE, PAPER, placed};
use super::environment::no_episode;
use super::{Action, Environment, Image, Space, State};
use crate::Result;
use crate::random::Random;

const MAIN_POWER: f64 = 13.0;
const SIDE_POWER: f64 = 0.6;

/// By default it does nothing, or fires the left, the main or the right engine.
#[derive(Default)]
pub(super) struct LunarLander {
    continuous: bool,
    flight: Option<Flight>,
}

impl LunarLander {
    /// Sets the main throttle and the side throttle.
    pub fn continuous() -> Self {
        Self { continuous: true, flight: None }
    }
}

/// The share of full power: from 0 to 1 for the main engine, and from −1 to 1 for the pair at the sides.
#[derive(Clone, Copy, Default)]
struct Throttle {
    main: f64,
    side: f64,
}

impl Throttle {
    fn of(action: &Action) -> Self {
        if let &Action::Discrete(choice) = action {
            return Self { main: f64::from(choice == 2), side: f64::from(choice == 3) - f64::from(choice == 1) };
        }
        let [main, side] = [0, 1].map(|axis| f64::from(action.axes()[axis].clamp(-1.0, 1.0)));
        // No engine burns at less than half power.
        let main = if main > 0.0 { main.midpoint(1.0) } else { 0.0 };
        let side = if side.abs() > 0.5 { side } else { 0.0 };
        Self { main, side }
    }
}

struct Flight {
    world: World,
    random: Random,
    throttle: Throttle,
    potential: f64,
}

impl Flight {
    fn step(&mut self, throttle: Throttle) -> State {
        self.throttle = throttle;
        self.fire_engines();
        self.world.advance();

        let Motion { position, velocity, angle, spin, at_rest, contacts } = self.world.motion();
        let x = (position[0] - WIDTH / 2.0) / (WIDTH / 2.0);
        let y = (position[1] - PAD_HEIGHT - LEG_DROP) / (HEIGHT / 2.0);
        let x_speed = velocity[0] * (WIDTH / 2.0) / STEPS_PER_SECOND;
        let y_speed = velocity[1] * (HEIGHT / 2.0) / STEPS_PER_SECOND;
        let [first_leg, second_leg] = contacts.legs.map(f64::from);
        let observation = [x, y, x_speed, y_speed, angle, 20.0 * spin / STEPS_PER_SECOND, first_leg, second_leg];
        let observation = observation.map(|value| value as f32);

        let potential = 10.0 * (first_leg + second_leg) - 100.0 * (x.hypot(y) + x_speed.hypot(y_speed) + angle.abs());
        let progress = potential - std::mem::replace(&mut self.potential, potential);
        let fuel_cost = 0.3 * throttle.main + 0.03 * throttle.side.abs();
        if at_rest {
            State::terminal(observation, 100.0)
        } else if contacts.crashed || x.abs() >= 1.0 {
            State::terminal(observation, -100.0)
        } else {
            State::running(observation, (progress - fuel_cost) as f32)
        }
    }

    fn fire_engines(&mut self) {
        let Motion { position: [x, y], angle, .. } = self.world.motion();
        let Throttle { main, side } = self.throttle;
        // The exhaust scatters. Both numbers are drawn even with the engines off, as in Gymnasium.
        let [along, across] = [(); 2].map(|()| self.random.uniform(-1.0, 1.0) * PIXEL);
        let nozzle = |down: f64, left: f64| placed([-left, -down], [0.0, 0.0], angle);
        if main > 0.0 {
            let offset = nozzle(4.0 * PIXEL + 2.0 * along, across);
            self.world.push_hull(offset.map(|part| -part * MAIN_POWER * main), [x + offset[0], y + offset[1]]);
        }
        if side != 0.0 {
            let offset = nozzle(along, 3.0 * across + side.signum() * 12.0 * PIXEL);
            // Gymnasium mounts these 17 pixels up along one axis and 14 along the other; scores depend on it.
            let mount = [x - 17.0 * PIXEL * angle.sin(), y + 14.0 * PIXEL * angle.cos()];
            let impulse = offset.map(|part| -part * SIDE_POWER * side.abs());
            self.world.push_hull(impulse, [mount[0] + offset[0], mount[1] + offset[1]]);
        }
    }

    fn picture(&self) -> Result<Image> {
        let mut canvas = Canvas::new([600, 400], [WIDTH / 2.0, HEIGHT / 2.0], WIDTH, INK)?;
        let terrain = self.world.terrain;
        canvas.polygon(terrain.into_iter().chain([[WIDTH, 0.0], [0.0, 0.0]]), GREY);
        canvas.flag(terrain[4], 1.6, PAPER);
        canvas.flag(terrain[6], 1.6, PAPER);

        let Motion { position, angle, .. } = self.world.motion();
        let on_hull = |point| placed(point, position, angle);
        let Throttle { main, side } = self.throttle;
        let wall = -0.47 * side.signum();
        canvas.polygon([[-0.2, -0.33], [0.2, -0.33], [0.0, -0.33 - main]].map(on_hull), ORANGE);
        canvas.polygon([[wall, 0.35], [wall, 0.55], [wall - 0.6 * side, 0.45]].map(on_hull), ORANGE);
        for leg in self.world.leg_outlines() {
            canvas.polygon(leg, PAPER);
        }
        canvas.polygon(hull_outline().map(on_hull), BLUE);
        canvas.finish()
    }
}

impl Environment for LunarLander {
    fn observation_space(&self) -> Space {
        let turn = std::f32::consts::TAU;
        Space::bounded([-2.5, -2.5, -10.0, -10.0, -turn, -10.0, 0.0, 0.0], [2.5, 2.5, 10.0, 10.0, turn, 10.0, 1.0, 1.0])
    }

    fn action_space(&self) -> Space {
        if self.continuous { Space::bounded([-1.0; 2], [1.0; 2]) } else { Space::discrete(4) }
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let mut random = Random::new(seed);
        let flight = Flight { world: World::new(&mut random), random, throttle: Throttle::default(), potential: 0.0 };
        // The shove takes effect in a first step, which the agent does not see.
        Ok(State::first(self.flight.insert(flight).step(Throttle::default()).observation))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.action_space().check_action(action)?;
        Ok(self.flight.as_mut().ok_or_else(no_episode)?.step(Throttle::of(action)))
    }

    fn render(&mut self) -> Result<Image> {
        self.flight.as_ref().ok_or_else(|| crate::Error::invalid("call `reset` before `render`"))?.picture()
    }
}
