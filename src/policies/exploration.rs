use std::hint::select_unpredictable;

use ndarray::{Array2, ArrayView1};

use super::{ActionNoise, ColoredNoise, Decision};
use crate::Result;
use crate::environments::{Action, Actions, Space, State, States};
use crate::random::Random;

/// How [`Decision::actions`] departs from the best action. A decision with no distribution takes its best in place of a sample.
#[derive(Debug)]
#[non_exhaustive]
pub enum Exploration<'a> {
    /// Always the best action.
    Greedy,
    /// A random legal action with this probability, and otherwise the best.
    EpsilonGreedy(f64),
    /// A sample of the policy's distribution.
    Sample,
    /// A random legal action with this probability, and otherwise a sample.
    EpsilonSample(f64),
    /// A sample whose continuous axes are drawn with this noise.
    Colored(&'a mut ColoredNoise),
    /// The action of [`Decision::Action`] plus this noise, moved on by a step of this standard deviation.
    Perturbed(&'a mut ActionNoise, f64),
}

/// The first legal action with the highest value. It is 0 if none is legal, as in some final states.
#[inline]
pub fn best_action(values: ArrayView1<f32>, legal: Option<&[bool]>) -> usize {
    if let (Some([first, rest @ ..]), None) = (values.to_slice(), legal) {
        let better = |best: (usize, f32), (action, &value)| select_unpredictable(value > best.1, (action, value), best);
        return (1..).zip(rest).fold((0, *first), better).0;
    }
    let allowed =
        values.iter().enumerate().filter(|(action, _)| legal.is_none_or(|legal| legal.get(*action) == Some(&true)));
    allowed.reduce(|best, other| if other.1 > best.1 { other } else { best }).map_or(0, |(action, _)| action)
}

/// A uniformly random action among those that are legal in `state`.
pub fn random_action(space: &Space, state: &State, random: &mut Random) -> Action {
    space.sample_legal(state.legal_actions.as_deref(), random)
}

/// For each state, a random legal action with probability `epsilon`, and otherwise the best.
///
/// `values` gives a row of action values for each state. It is not called if every action is random.
pub fn epsilon_greedy(
    states: &States,
    space: &Space,
    epsilon: f64,
    random: &mut Random,
    values: impl FnOnce() -> Result<Array2<f32>>,
) -> Result<Actions> {
    Decision::Values.actions(states, space, Exploration::EpsilonGreedy(epsilon), random, values)
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn neither_exploring_nor_exploiting_takes_an_illegal_action() {
        let states = [State::first([0.0]).with_legal_actions([true, false, true, true])];
        let (mut random, mut counts) = (Random::new(0), [0_i32; 4]);
        for _ in 0..6000 {
            let actions =
                epsilon_greedy(&states, &Space::discrete(4), 0.5, &mut random, || Ok(array![[1.0, 9.0, 2.0, 0.0]]));
            counts[actions.unwrap()[0].discrete().unwrap()] += 1;
        }
        assert_eq!(counts[1], 0);
        let mut pairs = counts.iter().zip([1000, 0, 4000, 1000]);
        assert!(pairs.all(|(count, expected)| (count - expected).abs() < 150), "{counts:?}");
    }
}
