use super::emulator::{Control, Emulator};
use super::{AtariProtocol, Id};
use crate::Result;
use crate::environments::environment::no_episode;
use crate::environments::{Action, AreaResize, ElementType, Environment, Image, Observation, Space, State};
use crate::random::Random;

const SHAPE: [usize; 3] = [1, 84, 84];

/// An Atari 2600 game, seen as in Mnih et al. 2015: the brighter of a step's last two frames, in grey, at 84×84.
///
/// An episode is a whole game, and rewards are its raw score. `info` holds `lives`, `life_lost` (a life has just
/// been lost, and the game goes on) and `episode_frame_number`.
#[derive(Debug)]
pub(super) struct AtariEnvironment {
    emulator: Emulator,
    protocol: AtariProtocol,
    controls: Vec<Control>,
    /// What serves the ball: FIRE, then one more action, which some games wait for. Empty if nothing is pressed.
    serve: Vec<Control>,
    resize: AreaResize,
    /// The brighter of the last two frames, at full size.
    screen: Vec<u8>,
    random: Random,
    held: Control,
    frames: u64,
    /// Reward that no state has reported yet.
    reward: f32,
    lives: i32,
    playing: bool,
}

impl AtariEnvironment {
    /// The protocol must be valid.
    pub fn new(id: Id, protocol: AtariProtocol) -> Result<Self> {
        let emulator = Emulator::load(id.game)?;
        let minimal = emulator.minimal_actions();
        let serves = protocol.fire_reset && minimal.get(1) == Some(&Control::FIRE);
        let (_, (height, width)) = emulator.screen();
        Ok(Self {
            serve: if serves { minimal.iter().skip(1).take(2).copied().collect() } else { Vec::new() },
            controls: if protocol.full_action_space { Control::all() } else { minimal },
            resize: AreaResize::new((height, width), (SHAPE[1], SHAPE[2])),
            screen: vec![0; height * width],
            emulator,
            protocol,
            random: Random::new(0),
            held: Control::NOOP,
            frames: 0,
            reward: 0.0,
            lives: 0,
            playing: false,
        })
    }

    fn is_over(&self) -> bool {
        self.emulator.game_over() || self.frames >= self.protocol.max_episode_frames
    }

    fn new_game(&mut self) -> Result<()> {
        (self.held, self.frames, self.reward) = (Control::NOOP, 0, 0.0);
        self.emulator.reset()?;
        self.look();
        Ok(())
    }

    /// Takes the present frame alone as the screen.
    fn look(&mut self) {
        self.screen.fill(0);
        self.emulator.brighten(&mut self.screen);
    }

    fn frame(&mut self, control: Control) -> Result<()> {
        if !self.random.chance(self.protocol.sticky) {
            self.held = control;
        }
        self.reward += self.emulator.act(self.held)?;
        self.frames += 1;
        Ok(())
    }

    /// Holds a control for one step's frames, or until the game ends.
    fn hold(&mut self, control: Control) -> Result<()> {
        let (fewest, most) = self.protocol.frame_skip.range();
        let frames = fewest as usize + self.random.below((most - fewest) as usize + 1);
        self.screen.fill(0);
        for remaining in (0..frames).rev() {
            self.frame(control)?;
            // Games draw some objects only on every other frame.
            if remaining < 2 || self.is_over() {
                self.emulator.brighten(&mut self.screen);
            }
            if self.is_over() {
                break;
            }
        }
        Ok(())
    }

    fn serve(&mut self) -> Result<()> {
        for index in 0..self.serve.len() {
            if !self.is_over() {
                self.hold(self.serve[index])?;
            }
        }
        Ok(())
    }

    fn observation(&mut self) -> Observation {
        let mut observation = Observation::zeros(ElementType::U8, &SHAPE);
        self.resize.bytes(&self.screen, observation.raw_mut());
        observation
    }

    fn report(&mut self, mut state: State, life_lost: bool) -> State {
        self.lives = self.emulator.lives();
        self.playing = !state.done;
        state.info.set_flag("life_lost", life_lost && !state.done);
        state.with_info("lives", self.lives).with_info("episode_frame_number", self.frames as f64)
    }
}

impl Environment for AtariEnvironment {
    fn observation_space(&self) -> Space {
        Space::bytes(&SHAPE)
    }

    fn action_space(&self) -> Space {
        Space::discrete(self.controls.len())
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.random = Random::new(seed);
        self.new_game()?;
        if self.protocol.noop_max > 0 {
            for _ in 0..=self.random.below(self.protocol.noop_max as usize) {
                self.frame(Control::NOOP)?;
            }
            self.look();
        }
        self.serve()?;
        if self.is_over() {
            self.new_game()?;
        }
        let state = State::first(self.observation());
        Ok(self.report(state, false))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        if !self.playing {
            return Err(no_episode());
        }
        self.action_space().check_action(action)?;
        self.hold(self.controls[action.discrete()?])?;
        // Some games show no lives for a few frames before they end, and that is the end, not a lost life.
        let life_lost = (1..self.lives).contains(&self.emulator.lives());
        if life_lost {
            self.serve()?;
        }
        let (observation, reward) = (self.observation(), std::mem::take(&mut self.reward));
        let state = State { done: self.is_over(), ..State::after_step(observation, reward, self.emulator.game_over()) };
        Ok(self.report(state, life_lost))
    }

    fn render(&mut self) -> Result<Image> {
        self.emulator.render()
    }
}
