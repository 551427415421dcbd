use super::input_picture;
use crate::environments::{EnvironmentFactory, Episode, Image, State};
use crate::experiments::episode_runner::{EpisodeRunner, EpisodeSeeds};
use crate::host::by_interface;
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
#[derive(derive_more::Debug)]
#[debug("Playback {{ episodes: {}, .. }}", episodes.len())]
pub struct Playback {
    pub(super) runner: EpisodeRunner,
    seed: u64,
    shows_input: bool,
    shows_values: bool,
    episodes: Vec<Episode>,
}

impl Playback {
    /// Makes an environment for the agent to play.
    pub fn new(agent: TestAgent, environment: &EnvironmentFactory, seed: u64) -> Result<Self> {
        let environment = &agent.fitting(environment)?;
        let runner = EpisodeRunner::new(agent, environment, 0)?;
        Ok(Self { runner, seed, shows_input: false, shows_values: false, episodes: Vec::new() })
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
        if self.runner.is_over() {
            self.runner.begin(EpisodeSeeds::derived(self.seed, self.episodes.len() as u64))?;
        } else {
            self.runner.step()?;
        }
        if self.runner.is_over() {
            self.episodes.push(self.runner.outcome().episode);
        }
        let mut picture = self.scene()?;
        let Some((agent, state)) = self.runner.view() else { return Ok(picture) };
        if self.shows_input {
            picture = with_input(picture, agent, state)?;
        }
        #[cfg(feature = "cli")]
        if self.shows_values {
            picture = super::values_picture::beside(&picture, agent, state)?;
        }
        Ok(picture)
    }

    fn scene(&mut self) -> Result<Image> {
        let error = match self.runner.render() {
            Err(error) if error.kind() == ErrorKind::Unavailable => error,
            scene => return scene,
        };
        if self.shows_input || self.shows_values {
            return Ok(Image::from_fn(0, LONE_HEIGHT, |_, _| [0; 3]));
        }
        let remedy = by_interface("`watch --show-input`", "`Playback::with_input`", "`autodidact watch --show-input`");
        Err(Error::new(error.kind(), format!("{error}; {remedy} draws what the network sees")))
    }

    /// The episodes that have ended.
    pub fn episodes(&self) -> &[Episode] {
        &self.episodes
    }
}

fn with_input(scene: Image, agent: &mut TestAgent, state: &State) -> Result<Image> {
    let (input, space) = (agent.input(state)?, &agent.frames.output);
    if space.parts().is_empty() || !space.has_images() && !space.has_bytes_among_parts() {
        return Ok(input_picture::beside(&scene, &input));
    }
    let add_part = |scene, index| input_picture::beside(&scene, &space.part_at(index, &input));
    Ok((0..space.parts().len()).fold(scene, add_part))
}
