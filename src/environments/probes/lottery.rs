use super::Case;
use crate::Result;
use crate::environments::wrappers::TimeLimit;
use crate::environments::{Action, Environment, EnvironmentFactory, Observation, Space, State};
use crate::random::Random;

/// What the sure action pays, and the most that the other does.
const SURE: f32 = 1.0;
const JACKPOT: f32 = 4.0;

/// A probe whose distribution of returns is known. Its first step pays nothing. At its second, action 0 pays 1, and action 1 anything
/// from 0 to 4, each amount as likely as another.
///
/// ```
/// use autodidact::environments::probes::Lottery;
///
/// assert_eq!(Lottery::quantile(0, 0, 0.25, 0.5), 0.5);
/// assert_eq!(Lottery::cases(0.5)[1].action_values, [Some(1.0), Some(2.0)]);
/// ```
#[derive(Debug)]
pub struct Lottery {
    step: usize,
    random: Random,
}

impl Lottery {
    /// The task, to train on.
    pub fn environment() -> Result<EnvironmentFactory> {
        EnvironmentFactory::new("probe/Lottery", || Ok(TimeLimit::new(Self { step: 0, random: Random::new(0) }, 2)))
    }

    /// The state before each of its two steps, with its mean returns under this discount.
    pub fn cases(discount_factor: f64) -> Vec<Case> {
        let case = |step| {
            let mean = |action| Self::quantile(step, action, 0.5, discount_factor);
            Case {
                state: State::first(Observation::one_hot(step, 2)),
                value: mean(1),
                best_action: (step == 1).then_some(Action::Discrete(1)),
                action_values: vec![Some(mean(0)), Some(mean(1))],
            }
        };
        vec![case(0), case(1)]
    }

    /// The return that this `fraction` of episodes fall below, after an action at step 0 or 1 and the best action from then on.
    pub fn quantile(step: usize, action: usize, fraction: f32, discount_factor: f64) -> f32 {
        match (step, action) {
            (0, _) => discount_factor as f32 * JACKPOT * fraction,
            (_, 0) => SURE,
            _ => JACKPOT * fraction,
        }
    }
}

impl Environment for Lottery {
    fn observation_space(&self) -> Space {
        Space::floats(&[2], 0.0, 1.0)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        *self = Self { step: 0, random: Random::new(seed) };
        Ok(State::first(Observation::one_hot(0, 2)))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.action_space().check_action(action)?;
        let (observation, is_last) = (Observation::one_hot(1, 2), std::mem::replace(&mut self.step, 1) == 1);
        let prize = if action.discrete()? == 0 { SURE } else { self.random.uniform(0.0, JACKPOT.into()) as f32 };
        Ok(if is_last { State::terminal(observation, prize) } else { State::running(observation, 0.0) })
    }
}
