use crate::Result;
use crate::environments::Observation;
use crate::error::ensure;

/// A way to turn or mirror a game that leaves its rules as they are. `alphazero` learns each position in all of them.
///
/// ```
/// use autodidact::environments::Symmetry;
///
/// // Three cells in a row, with a move for each, look the same from the other end.
/// let mirror = Symmetry::new([2, 1, 0], [2, 1, 0]);
/// // A board of 6 × 6 with a plane for each player, a move for each cell, and one more to pass.
/// assert_eq!(Symmetry::of_square(2, 6, 1).len(), 7);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symmetry {
    values: Vec<usize>,
    actions: Vec<usize>,
}

impl Symmetry {
    /// Value `i` of the flat observation goes to the place `values[i]`, and action `i` becomes `actions[i]`.
    pub fn new(values: impl IntoIterator<Item = usize>, actions: impl IntoIterator<Item = usize>) -> Self {
        Self { values: values.into_iter().collect(), actions: actions.into_iter().collect() }
    }

    /// The three turns and the four mirrors of a square board. Its observation is so many `planes`, each row by row. Its actions are
    /// one for each cell, and then `other_actions` that stay as they are.
    pub fn of_square(planes: usize, side: usize, other_actions: usize) -> Vec<Self> {
        let cells = side * side;
        let symmetry = |way: usize| {
            let moved = |cell: usize| {
                let flip = |bit: usize, line: usize| if way & bit == 0 { line } else { side - 1 - line };
                let (row, column) = (flip(1, cell / side), flip(2, cell % side));
                if way & 4 == 0 { row * side + column } else { column * side + row }
            };
            let values = (0..planes * cells).map(|value| value / cells * cells + moved(value % cells));
            Self::new(values, (0..cells).map(moved).chain(cells..cells + other_actions))
        };
        (1..8).map(symmetry).collect()
    }

    /// Refuses lists that do not name each value of `observation`, and each action, once.
    pub(crate) fn check(&self, observation: &Observation, actions: usize) -> Result<()> {
        let values = observation.shape().iter().product();
        for (list, count, what) in
            [(&self.values, values, "values of the observation"), (&self.actions, actions, "actions")]
        {
            let mut sorted = list.clone();
            sorted.sort_unstable();
            ensure!(sorted.into_iter().eq(0..count), "a symmetry must list each of the {count} {what} once");
        }
        Ok(())
    }

    pub(crate) fn action(&self, action: usize) -> usize {
        self.actions[action]
    }

    pub(crate) fn observation(&self, observation: &Observation) -> Observation {
        let mut moved = observation.clone();
        match (observation.as_floats(), moved.as_floats_mut()) {
            (Some(from), Some(to)) => permute(&self.values, from, to),
            _ => permute(&self.values, observation.raw(), moved.raw_mut()),
        }
        moved
    }

    /// Moves a number for each action to the place of the action that it becomes.
    pub(crate) fn move_by_action<T: Copy>(&self, from: &[T], to: &mut [T]) {
        permute(&self.actions, from, to);
    }
}

fn permute<T: Copy>(places: &[usize], from: &[T], to: &mut [T]) {
    places.iter().zip(from).for_each(|(&place, &value)| to[place] = value);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_square_has_seven_symmetries_that_keep_planes_and_other_actions_apart() {
        let observation = Observation::from([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
        let all = Symmetry::of_square(2, 2, 1);
        let first_planes = Vec::from_iter(all.iter().map(|own| own.observation(&observation).to_vec()[..4].to_vec()));
        let expected =
            [[3, 4, 1, 2], [2, 1, 4, 3], [4, 3, 2, 1], [1, 3, 2, 4], [3, 1, 4, 2], [2, 4, 1, 3], [4, 2, 3, 1]];
        assert_eq!(first_planes, expected.map(|plane| plane.map(|value| value as f32)));
        assert_eq!(all[4].observation(&observation).to_vec()[4..], [7.0, 5.0, 8.0, 6.0]);
        assert_eq!([0, 4].map(|action| all[4].action(action)), [1, 4]);
        assert!(all.iter().all(|own| own.check(&observation, 5).is_ok()));
        assert!(Symmetry::new([0, 0], [0]).check(&[0.0, 0.0].into(), 1).is_err());
    }
}
