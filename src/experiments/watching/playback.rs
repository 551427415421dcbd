use super::input_picture;
use crate::environments::{Environment, EnvironmentFactory, Episode, Image, Player, State};
use crate::experiments::evaluation::episode_seed;
use crate::policies::TestAgent;
use crate::{Error, ErrorKind, Result};

/// The height of the network's input where there is nothing to draw it beside.
const LONE_HEIGHT: usize = 256;

/// An agent at play, as one picture after another. It plays the episodes that
/// [`evaluate`](crate::experiments::evaluate) does with the same seed.
///
/// ```
/// use autodidact::environments;
/// use autodidact::experiments::Playback;
/// use autodidact::policies::TestAgent;
///
/// let env = environments::named("CartPole-v1")?;
/// let mut playback = Playback::new(TestAgent::random(&env)?, &env, 0)?;
/// while playback.episodes().is_empty() {
///     assert_eq!(playback.next_picture()?.width(), 600);
/// }
/// # Ok::<(), autodidact::Error>(())
/// ```
pub struct Playback {
    agent: TestAgent,
    player: Player<Box<dyn Environment>>,
    seed: u64,
    shows_input: bool,
    shows_values: bool,
    /// `None` between episodes.
    state: Option<State>,
    episodes: Vec<Episode>,
}

impl Playback {
    /// Makes a copy of the environment for the agent to play.
    pub fn new(agent: TestAgent, environment: &EnvironmentFactory, seed: u64) -> Result<Self> {
        let environment = &agent.fitting(environment)?;
        let player = Player::new(environment, 0, || environment.make())?;
        Ok(Self { agent, player, seed, shows_input: false, shows_values: false, state: None, episodes: Vec::new() })
    }

    /// Draws what the network is given, beside the environment, or alone if that does not render. An image's channels
    /// are grey tiles, oldest first. A vector's values are bars from the middle, which reach halfway at ±1.
    #[must_use]
    pub fn with_input(self) -> Self {
        Self { shows_input: true, ..self }
    }

    /// Draws the state's value, and each discrete action's probability and Q-value, as far as the agent has them.
    #[cfg(feature = "cli")]
    #[must_use]
    pub fn with_values(self) -> Self {
        Self { shows_values: true, ..self }
    }

    /// Starts an episode or takes a step, and draws the state. An episode of n steps has n + 1 pictures.
    pub fn next_picture(&mut self) -> Result<Image> {
        let state = match self.state.take() {
            Some(state) => self.player.step(&self.agent.act_one(&state)?)?,
            None => {
                let seed = episode_seed(self.seed, self.episodes.len() as u64);
                self.agent.reseed(seed);
                self.player.reset(seed)?
            }
        };
        let picture = self.draw(&state);
        #[cfg(feature = "cli")]
        let picture = match self.shows_values {
            true => picture.and_then(|scene| super::values_picture::beside(&scene, &mut self.agent, &state)),
            false => picture,
        };
        match state.done {
            true => self.episodes.push(self.player.episode()),
            false => self.state = Some(state),
        }
        picture
    }

    fn draw(&mut self, state: &State) -> Result<Image> {
        let scene = match self.player.render() {
            Err(error) if error.kind() == ErrorKind::Unavailable && (self.shows_input || self.shows_values) => {
                Image::from_fn(0, LONE_HEIGHT, |_, _| [0; 3])
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                return Err(Error::new(
                    error.kind(),
                    format!("{error}; `watch --show-input` draws what the network sees"),
                ));
            }
            scene => scene?,
        };
        if !self.shows_input {
            return Ok(scene);
        }
        let (input, space) = (self.agent.input(state)?, self.agent.input_space());
        if space.parts().is_empty() || !space.has_images() && !space.has_bytes_among_parts() {
            return Ok(input_picture::beside(&scene, &input));
        }
        Ok((0..space.parts().len())
            .fold(scene, |scene, index| input_picture::beside(&scene, &space.part_at(index, &input))))
    }

    /// The episodes that have ended.
    pub fn episodes(&self) -> &[Episode] {
        &self.episodes
    }

    /// Frames are stacked by the agent, so it is changed only between episodes.
    #[cfg(feature = "cli")]
    pub(super) fn renew_agent(&mut self, latest: impl FnOnce() -> Result<TestAgent>) -> Result<()> {
        if self.state.is_none() {
            self.agent = latest()?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Playback {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Playback").field("episodes", &self.episodes.len()).finish_non_exhaustive()
    }
}
