use crate::Result;
use crate::environments::bit_flipping::BitFlipping;
use crate::environments::wrappers::TimeLimit;
use crate::environments::{Action, Environment, EnvironmentFactory, Observation, Space, State};
use crate::error::ensure;
use crate::random::Random;

/// The steps of [`Challenge::Recall`].
const DELAY: usize = 5;
const BITS: usize = 8;
/// The side of the picture in [`Challenge::Parts`], and that of the board in [`Challenge::Grid`].
const SIDE: usize = 16;
const CELLS: usize = 4;

/// A tiny task of one kind, whose best return is known. An agent that cannot use what the task is about gets no more
/// than [`blind_return`](Self::blind_return).
///
/// ```
/// use autodidact::environments::probes::Challenge;
///
/// assert_eq!(Challenge::Mixed.environment()?.action_space().to_string(), "{door: discrete (3), push: f32 (1), light: discrete (2)}");
/// assert_eq!(Challenge::Recall.blind_return(), 0.5);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Challenge {
    /// A colour image, a vector and a choice each show one bit, and one of eight actions names all three.
    Parts,
    /// A small grid of whole numbers, in which the thing to name is a 4 or a 5.
    Grid,
    /// An image of floats from 0 to 255, whose brighter half is where a continuous action should point.
    Steering,
    /// Two choices at once, which the observation names. One option of the first is illegal, and taking it is an error.
    Choices,
    /// Two choices like those of `Choices`, and a continuous value between them that should be 3 or 5.
    Mixed,
    /// Only the first of five observations shows what the last action should be.
    Recall,
    /// Eight bits to flip into a goal, with no reward on the way. Its return is 1 if the goal is reached.
    Goal,
}

impl Challenge {
    /// Every challenge.
    pub const ALL: &[Self] =
        &[Self::Parts, Self::Grid, Self::Steering, Self::Choices, Self::Mixed, Self::Recall, Self::Goal];

    /// The task, to train on. The best policy's return is 1 in every episode.
    pub fn environment(self) -> Result<EnvironmentFactory> {
        let name = format!("probe/{self:?}");
        if self == Self::Goal {
            return EnvironmentFactory::new(name, || Ok(TimeLimit::new(BitFlipping::new(BITS, 0.0), BITS as u64)));
        }
        let task = move || ChallengeEnvironment { challenge: self, answer: 0, steps: 0 };
        EnvironmentFactory::new(name, move || Ok(TimeLimit::new(task(), DELAY as u64)))
    }

    /// The best mean return of a policy that misses any one thing that the task shows.
    pub fn blind_return(self) -> f64 {
        if self == Self::Steering { 0.75 } else { 0.5 }
    }
}

struct ChallengeEnvironment {
    challenge: Challenge,
    /// Four random bits.
    answer: usize,
    steps: usize,
}

impl ChallengeEnvironment {
    fn bit(&self, place: usize) -> usize {
        self.answer >> place & 1
    }

    fn state(&self) -> Result<State> {
        let halves =
            |level: fn(bool) -> u8| (0..SIDE * SIDE).map(move |pixel| level(pixel % SIDE / (SIDE / 2) == self.bit(0)));
        let observation = match self.challenge {
            Challenge::Parts => {
                let channels =
                    [vec![90; SIDE * SIDE], halves(|is_lit| 200 * u8::from(is_lit)).collect(), vec![0; SIDE * SIDE]];
                self.observation_space().observation([
                    ("image", Observation::from_bytes(&[3, SIDE, SIDE], channels.concat())?),
                    ("sensors.0", [self.bit(1) as f32 - 0.5].into()),
                    ("sensors.1", Observation::one_hot(self.bit(2), 2)),
                ])?
            }
            Challenge::Grid => {
                let mut cells = vec![1; 2 * CELLS * CELLS];
                cells[CELLS + self.answer / 2] = 4 + self.bit(0) as u8;
                Observation::from_bytes(&[2, CELLS, CELLS], cells)?
            }
            Challenge::Steering => Observation::from_floats(
                &[1, SIDE, SIDE],
                halves(|is_lit| 120 + 135 * u8::from(is_lit)).map(f32::from).collect(),
            )?,
            Challenge::Recall => [0, 1].map(|bit| f32::from(self.steps == 0 && self.bit(0) == bit)).into(),
            _ => [0, 1, 2].map(|place| self.bit(place) as f32 - 0.5).into(),
        };
        let state = State { first: self.steps == 0, ..State::running(observation, 0.0) };
        // The illegal door is not the right one, and which it is cannot be seen.
        let doors = (0..3).map(|door| door != (self.bit(0) + 1 + self.answer / 8) % 3).chain([true; 2]);
        Ok(if self.action_space().is_compound() { state.with_legal_actions(Vec::from_iter(doors)) } else { state })
    }

    fn reward(&self, action: &Action) -> f32 {
        let miss = |best: f32| action.axes().iter().map(|value| (value - best).powi(2)).sum::<f32>();
        match self.challenge {
            Challenge::Parts => f32::from(action.choices() == [self.answer % 8]),
            Challenge::Steering => 1.0 - miss(self.bit(0) as f32 - 0.5),
            Challenge::Choices | Challenge::Mixed => {
                f32::from(action.choices() == [self.bit(0), self.bit(1)])
                    - miss(3.0 + 2.0 * self.bit(2) as f32).min(4.0) / 2.0
            }
            _ => f32::from(action.choices() == [self.bit(0)]),
        }
    }
}

impl Environment for ChallengeEnvironment {
    fn observation_space(&self) -> Space {
        match self.challenge {
            Challenge::Parts => {
                let sensors = Space::tuple([Space::vector(1), Space::discrete(2)]);
                Space::dictionary([("image", Space::bytes(&[3, SIDE, SIDE])), ("sensors", sensors)])
            }
            Challenge::Grid => Space::bytes(&[2, CELLS, CELLS]),
            Challenge::Steering => Space::floats(&[1, SIDE, SIDE], 0.0, 255.0),
            Challenge::Recall => Space::vector(2),
            _ => Space::vector(3),
        }
    }

    fn action_space(&self) -> Space {
        match self.challenge {
            Challenge::Parts => Space::discrete(8),
            Challenge::Steering => Space::bounded([-1.0], [1.0]),
            Challenge::Choices => Space::multi_discrete(&[3, 2]),
            Challenge::Mixed => Space::dictionary([
                ("door", Space::discrete(3)),
                ("push", Space::bounded([2.0], [6.0])),
                ("light", Space::discrete(2)),
            ]),
            _ => Space::discrete(2),
        }
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        (self.answer, self.steps) = (Random::new(seed).below(16), 0);
        self.state()
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let space = self.action_space();
        space.check_action(action)?;
        ensure!(!space.is_compound() || space.allows(&self.state()?, action), "the action {action} is illegal here");
        self.steps += 1;
        let state = self.state()?;
        let goes_on = self.challenge == Challenge::Recall && self.steps < DELAY;
        Ok(if goes_on { state } else { State::terminal(state.observation, self.reward(action)) })
    }
}
