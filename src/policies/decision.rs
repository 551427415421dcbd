use ndarray::{Array2, aview1};
use serde::{Deserialize, Serialize};

use super::action_operation::{self, ActionOperation, mean};
use super::{
    ChoiceSample, ColoredNoise, Distribution, Exploration, SquashedSample, Support, best_action, random_action,
};
use crate::Result;
use crate::approximation::row_major;
use crate::environments::{Action, Actions, Space, State, States};
use crate::error::ensure;
use crate::random::Random;

/// What a network's first outputs mean for the choice of an action. Any further outputs are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Decision {
    /// A value for each action.
    Values,
    /// For each action, logits over a support of returns.
    Returns(Support),
    /// The parameters of [`Distribution::over`] the action space.
    Distribution,
    /// The continuous action itself.
    Action,
    /// The logits of any choices, and then the parameters of a [`SquashedSample`] of any continuous axes.
    Squashed,
    /// For each action, quantiles of its return.
    Quantiles {
        /// How many.
        count: usize,
    },
}

impl Decision {
    /// Turns outputs into an action for each state, within its action mask. Training and testing both act through this.
    ///
    /// `outputs` gives a row for each state. It is not called if ε-greedy exploration makes every action random.
    ///
    /// ```
    /// use autodidact::environments::{Space, State};
    /// use autodidact::policies::{Decision, Exploration};
    /// use autodidact::{ndarray::array, random::Random};
    ///
    /// let (states, space) = ([State::first([0.0]).with_legal_actions([true, false, true])], Space::discrete(3));
    /// let quantiles = || Ok(array![[0.0, 5.0, 9.0, 9.0, 2.0, 4.0]]);
    /// let decision = Decision::Quantiles { count: 2 };
    /// assert_eq!(decision.actions(&states, &space, Exploration::Greedy, &mut Random::new(0), quantiles)?, [2.into()]);
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn actions(
        self,
        states: &States,
        space: &Space,
        exploration: Exploration,
        random: &mut Random,
        outputs: impl FnOnce() -> Result<Array2<f32>>,
    ) -> Result<Actions> {
        let outputs = || {
            let (outputs, count) = (outputs()?, states.len());
            ensure!(outputs.nrows() == count, "{} rows of outputs do not fit {count} states", outputs.nrows());
            self.width(space, outputs.ncols()).map(|_| outputs)
        };
        let white = &mut ColoredNoise::white();
        Ok(match exploration {
            Exploration::Greedy => map_rows(outputs()?, states, self.best(space)),
            Exploration::EpsilonGreedy(epsilon) => {
                let explored = Vec::from_iter(states.iter().map(|state| explore(Some(epsilon), space, state, random)));
                if !explored.contains(&None) {
                    return Ok(explored.into_iter().flatten().collect());
                }
                let (mut explored, best) = (explored.into_iter(), self.best(space));
                map_rows(outputs()?, states, |row, state| explored.next().flatten().unwrap_or_else(|| best(row, state)))
            }
            Exploration::Sample => self.sample(outputs()?, states, space, white, None, random),
            Exploration::EpsilonSample(epsilon) => self.sample(outputs()?, states, space, white, Some(epsilon), random),
            Exploration::Colored(noise) => self.sample(outputs()?, states, space, noise, None, random),
            Exploration::Perturbed(noise, deviation) => {
                ensure!(self == Self::Action, "action noise needs `Decision::Action`, not {self:?}");
                let mut actions = outputs()?.slice_move(ndarray::s![.., ..space.axes()]);
                noise.perturb(&mut actions, states, deviation, random);
                map_rows(actions, states, self.best(space))
            }
        })
    }

    /// The function from a state's row of outputs to its best action.
    fn best(self, space: &Space) -> impl Fn(&mut [f32], &State) -> Action {
        let (operations, blank) = (Vec::from_iter(self.lower(space)), blank_action(space));
        move |row, state| {
            // The commonest case is quicker without a copy of the blank.
            if let (Action::Discrete(_), [ActionOperation::ArgMax { columns, .. }]) = (&blank, &operations[..]) {
                return best_action(aview1(&row[columns.clone()]), state.legal_actions.as_deref()).into();
            }
            let mut action = blank.clone();
            action_operation::run(&operations, row, state.legal_actions.as_deref(), &mut action);
            action
        }
    }

    fn sample(
        self,
        outputs: Array2<f32>,
        states: &States,
        space: &Space,
        noise: &mut ColoredNoise,
        epsilon: Option<f64>,
        random: &mut Random,
    ) -> Actions {
        let (outputs, best) = match self {
            Self::Distribution => {
                // White noise is drawn row by row, between the draws of the discrete choices.
                let colored = (!noise.is_white()).then(|| noise.draw(states, space.axes(), random));
                let (mut colored, distribution) = (colored.into_iter().flatten(), Distribution::over(space));
                let mut normal = |random: &mut Random| colored.next().unwrap_or_else(|| random.normal());
                return map_rows(outputs, states, |row, state| {
                    let (explored, legal) = (explore(epsilon, space, state, random), state.legal_actions.as_deref());
                    explored.unwrap_or_else(|| distribution.sample(row, legal, random, &mut normal))
                });
            }
            Self::Squashed => {
                let of_axes = outputs.slice(ndarray::s![.., space.flags()..]).to_owned();
                let axes = SquashedSample::with_noise(&of_axes, &noise.draw(states, space.axes(), random)).actions;
                let choices = ChoiceSample::draw(space, &outputs, |row| states[row].legal_actions.as_deref(), random);
                let drawn = |row| space.action(choices.of_row(row).iter().copied(), axes.row(row).iter().copied());
                let rows = states.iter().enumerate();
                return rows
                    .map(|(row, state)| explore(epsilon, space, state, random).unwrap_or_else(|| drawn(row)))
                    .collect();
            }
            _ => (outputs, self.best(space)),
        };
        map_rows(outputs, states, |row, state| {
            explore(epsilon, space, state, random).unwrap_or_else(|| best(row, state))
        })
    }

    /// The operations that give the best action of `space`, which [`width`](Self::width) has accepted. They come as an
    /// iterator so that acting in training allocates no list.
    pub(super) fn lower(self, space: &Space) -> impl Iterator<Item = ActionOperation> {
        let (size, flags) = (space.size(), space.flags());
        let reduction = match self {
            Self::Returns(support) => Some(ActionOperation::Expectation { support, actions: size }),
            Self::Quantiles { count } => Some(ActionOperation::Mean { count, actions: size }),
            Self::Squashed => (flags < size).then_some(ActionOperation::Tanh { columns: flags..size }),
            Self::Values | Self::Distribution | Self::Action => None,
        };
        let choices =
            space.flag_ranges().enumerate().map(|(choice, columns)| ActionOperation::ArgMax { choice, columns });
        let axes = (flags < size).then_some(ActionOperation::Axes { columns: flags..size });
        reduction.into_iter().chain(choices).chain(axes)
    }

    /// The mean return of each action, from outputs that hold a distribution for each. Other outputs come back as they are.
    pub fn action_values(self, outputs: Array2<f32>) -> Array2<f32> {
        let group = match self {
            Self::Returns(support) => support.atoms(),
            Self::Quantiles { count } if count > 0 => count,
            _ => return outputs,
        };
        let (mut values, (rows, width)) = (row_major(&outputs).into_owned(), outputs.dim());
        Array2::from_shape_fn((rows, width / group), |(row, action)| {
            let own = &mut values[row * width + action * group..][..group];
            if let Self::Returns(support) = self { support.mean(own) } else { mean(own) }
        })
    }

    /// The number of outputs that the decision reads. Fewer `available`, or a space that it cannot choose in, is an error.
    pub(crate) fn width(self, actions: &Space, available: usize) -> Result<usize> {
        let (size, is_discrete) = (actions.size(), actions.choices().is_some());
        let (needed, suits) = match self {
            Self::Values => (size, is_discrete),
            Self::Returns(support) => (size.saturating_mul(support.atoms()), is_discrete),
            Self::Quantiles { count } => (size.saturating_mul(count), is_discrete && count > 0),
            Self::Distribution => (Distribution::over(actions).parameters(), true),
            Self::Action => (size, actions.is_continuous()),
            Self::Squashed => (size + actions.axes(), true),
        };
        ensure!(suits, "an actor that decides by {self:?} cannot choose actions of {actions}");
        ensure!(needed <= available, "an actor for {actions} needs {needed} outputs, and its network has {available}");
        Ok(needed)
    }

    pub(super) fn is_stochastic(self) -> bool {
        matches!(self, Self::Distribution | Self::Squashed)
    }
}

fn map_rows(mut outputs: Array2<f32>, states: &States, mut act: impl FnMut(&mut [f32], &State) -> Action) -> Actions {
    if outputs.ncols() > 1 && outputs.strides()[1] != 1 {
        outputs = outputs.as_standard_layout().into_owned();
    }
    outputs.outer_iter_mut().zip(states).map(|(row, state)| act(row.into_slice().unwrap_or_default(), state)).collect()
}

/// A random action with probability `epsilon`. An ε of 0 still draws a number, and `None` does not.
fn explore(epsilon: Option<f64>, space: &Space, state: &State, random: &mut Random) -> Option<Action> {
    random.chance(epsilon?).then(|| random_action(space, state, random))
}

/// An action of the space's kind, for operations to fill.
pub(super) fn blank_action(space: &Space) -> Action {
    space.action(space.choice_sizes().map(|_| 0), std::iter::repeat_n(0.0, space.axes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policies::ActionNoise;

    /// Stored runs resume to the same bits only while each kind of exploration draws its numbers in this order.
    #[test]
    fn exploration_draws_what_its_parts_draw() {
        let (states, plane) = (vec![State::first([0.0]); 3], Space::floats(&[2], -1.0, 1.0));
        let mixed = Space::dictionary([("lane", Space::discrete(2)), ("speed", Space::floats(&[1], -1.0, 1.0))]);
        let outputs = Array2::from_shape_fn((3, 4), |(row, column)| (row as f32 - column as f32) / 4.0);
        let check = |decision: Decision, space, exploration: Exploration, expected: &dyn Fn(&mut Random) -> Actions| {
            let (mut random, mut reference) = (Random::new(1), Random::new(1));
            let found = decision.actions(&states, space, exploration, &mut random, || Ok(outputs.clone())).unwrap();
            assert_eq!((found, random), (expected(&mut reference), reference), "{decision:?}");
        };
        let actions = |rows: Array2<f32>| Vec::from_iter(rows.outer_iter().map(|row| Action::from(row.to_vec())));
        for beta in [0.0, 1.0] {
            let noise = || ColoredNoise::new(beta).unwrap();
            check(Decision::Squashed, &plane, Exploration::Colored(&mut noise()), &|random| {
                actions(SquashedSample::with_noise(&outputs, &noise().draw(&states, 2, random)).actions)
            });
            check(Decision::Distribution, &mixed, Exploration::Colored(&mut noise()), &|random| {
                let mut drawn =
                    Vec::from_iter(if beta > 0.0 { noise().draw(&states, 1, random) } else { Array2::zeros((0, 0)) });
                let mut normal = |random: &mut Random| if beta > 0.0 { drawn.remove(0) } else { random.normal() };
                let rows = outputs.outer_iter().map(|row| row.to_vec());
                rows.map(|row| Distribution::over(&mixed).sample(&row, None, random, &mut normal)).collect()
            });
        }
        check(Decision::Action, &plane, Exploration::Perturbed(&mut ActionNoise::new(0.5), 0.3), &|random| {
            let mut best = outputs.slice(ndarray::s![.., ..2]).to_owned();
            ActionNoise::new(0.5).perturb(&mut best, &states, 0.3, random);
            actions(best)
        });
    }
}
