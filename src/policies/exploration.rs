use ndarray::{Array2, ArrayView1};

use crate::Result;
use crate::environments::{Action, Actions, Space, State, States};
use crate::random::Random;

/// The legal action of the highest value; of several, the first. If none is legal, as may be so in a final state, 0.
pub fn best_action(values: ArrayView1<f32>, legal: Option<&[bool]>) -> usize {
    let allowed =
        values.iter().enumerate().filter(|(action, _)| legal.is_none_or(|legal| legal.get(*action) == Some(&true)));
    allowed.reduce(|best, other| if other.1 > best.1 { other } else { best }).map_or(0, |(action, _)| action)
}

/// Any action that is legal in `state`, each as likely as another.
pub fn random_action(space: &Space, state: &State, random: &mut Random) -> Action {
    space.sample_legal(state.legal_actions.as_deref(), random)
}

/// For each state, a random legal action with chance `epsilon`, and otherwise the best.
///
/// `values` gives a row of action values for each state. It is not called if every action is random.
pub fn epsilon_greedy(
    states: &States,
    space: &Space,
    epsilon: f64,
    random: &mut Random,
    values: impl FnOnce() -> Result<Array2<f32>>,
) -> Result<Actions> {
    let explore = |state| random.chance(epsilon).then(|| random_action(space, state, random));
    let explored: Vec<Option<Action>> = states.iter().map(explore).collect();
    let values = if explored.contains(&None) { values()? } else { Array2::zeros((states.len(), 0)) };
    let choose = |((explored, state), values): ((Option<Action>, &State), _)| {
        explored.unwrap_or_else(|| best_action(values, state.legal_actions.as_deref()).into())
    };
    Ok(explored.into_iter().zip(states).zip(values.outer_iter()).map(choose).collect())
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
        assert!(
            counts.iter().zip([1000, 0, 4000, 1000]).all(|(count, expected)| (count - expected).abs() < 150),
            "{counts:?}"
        );
    }
}
