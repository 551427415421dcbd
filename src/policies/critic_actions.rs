use ndarray::{Array2, ArrayView2, s};

use crate::Result;
use crate::approximation::row_major;
use crate::environments::{Action, Space};
use crate::error::ensure;

/// A batch of actions of any kind, as a Q-function takes them and answers for them.
///
/// The critic takes the continuous axes as inputs, and has outputs for each option of each choice. With several choices, the rows
/// take turns to leave one open, and the others are one-hot inputs, as in COMA (Foerster et al. 2018). One pass then values every
/// option of the open choice, and its cost does not grow with the number of combinations.
///
/// ```
/// use autodidact::environments::{Action, Space};
/// use autodidact::{ndarray::array, policies::CriticActions};
///
/// let space = Space::dictionary([("lane", Space::discrete(2)), ("gear", Space::discrete(3)), ("speed", Space::vector(1))]);
/// let actions = CriticActions::of(&space, &[Action::compound([1, 2], [0.5]), Action::compound([1, 2], [0.5])])?;
/// assert_eq!(actions.inputs, array![[0.5, 0.0, 0.0, 0.0, 0.0, 1.0], [0.5, 0.0, 1.0, 0.0, 0.0, 0.0]]);
/// let outputs = array![[10.0, 11.0, 20.0, 21.0, 22.0], [10.0, 11.0, 20.0, 21.0, 22.0]];
/// assert_eq!(actions.pick(outputs.view(), 1), array![[11.0], [22.0]]);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CriticActions {
    /// The critic's input `actions`. The continuous axes come first.
    pub inputs: Array2<f32>,
    /// For each row, the option that was taken in its open choice, counted over all the choices.
    taken: Vec<usize>,
    options: usize,
}

impl CriticActions {
    /// The width of the critic's input `actions`, and the number of actions that it has outputs for.
    pub fn sizes(space: &Space) -> (usize, usize) {
        let one_hot = if space.choice_sizes().count() > 1 { space.flags() } else { 0 };
        (space.axes() + one_hot, space.flags().max(1))
    }

    /// Takes each row's choices in turn, and a row of axes for each action, as a [`Batch`](crate::memory::Batch) holds them.
    pub fn new(space: &Space, choices: &[usize], axes: &Array2<f32>) -> Result<Self> {
        let (ranges, rows, (width, options)) = (Vec::from_iter(space.flag_ranges()), axes.nrows(), Self::sizes(space));
        let fits = axes.ncols() == space.axes() && choices.len() == rows * ranges.len();
        ensure!(fits, "{} choices and axes of the shape {:?} are not actions of {space}", choices.len(), axes.dim());
        let (mut inputs, mut taken) = (Array2::zeros((rows, width)), vec![0; rows]);
        inputs.slice_mut(s![.., ..axes.ncols()]).assign(axes);
        for (index, (&option, range)) in choices.iter().zip(ranges.iter().cycle()).enumerate() {
            ensure!(option < range.len(), "a choice among {} options is {option}", range.len());
            let (row, choice) = (index / ranges.len(), index % ranges.len());
            match choice == Self::open_choice(row, ranges.len()) {
                true => taken[row] = range.start + option,
                false => inputs[[row, axes.ncols() + range.start + option]] = 1.0,
            }
        }
        Ok(Self { inputs, taken, options })
    }

    /// Takes a list of actions.
    pub fn of(space: &Space, actions: &[Action]) -> Result<Self> {
        actions.iter().try_for_each(|action| space.check_action(action))?;
        let axes = Array2::from_shape_fn((actions.len(), space.axes()), |(row, axis)| actions[row].axes()[axis]);
        Self::new(space, &Vec::from_iter(actions.iter().flat_map(Action::choices).copied()), &axes)
    }

    pub(super) fn open_choice(row: usize, choices: usize) -> usize {
        row % choices
    }

    /// The outputs for the actions taken. A row of `outputs` has those of each of so many `critics` in turn, and each critic has as
    /// many for every option. It panics if there are fewer rows than actions.
    pub fn pick(&self, outputs: ArrayView2<f32>, critics: usize) -> Array2<f32> {
        let (whole, group) = (outputs.as_standard_layout(), outputs.ncols() / (critics * self.options));
        let (whole, mut picked) =
            (whole.as_slice().unwrap_or_default(), Vec::with_capacity(self.taken.len() * critics * group));
        self.starts(critics, group).for_each(|start| picked.extend_from_slice(&whole[start..][..group]));
        Array2::from_shape_vec((self.taken.len(), critics * group), picked).unwrap_or_default()
    }

    /// Turns a gradient with respect to what [`pick`](Self::pick) gave into one with respect to outputs of so many `rows`.
    pub fn spread(&self, gradient: &Array2<f32>, critics: usize, rows: usize) -> Array2<f32> {
        let (mut whole, group) = (Array2::zeros((rows, gradient.ncols() * self.options)), gradient.ncols() / critics);
        let values = whole.as_slice_mut().unwrap_or_default();
        for (start, slopes) in self.starts(critics, group).zip(row_major(gradient).chunks(group)) {
            values[start..][..group].copy_from_slice(slopes);
        }
        whole
    }

    /// Where each row's and each critic's outputs for the action taken start among all the outputs, if an option has a `group` of them.
    fn starts(&self, critics: usize, group: usize) -> impl Iterator<Item = usize> {
        let rows = self.taken.iter().enumerate();
        rows.flat_map(move |(row, taken)| {
            (0..critics).map(move |critic| ((row * critics + critic) * self.options + taken) * group)
        })
    }
}
