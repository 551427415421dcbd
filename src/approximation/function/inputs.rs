//! What a network is given, and the check that it fits.

use std::borrow::Cow;

use ndarray::Array2;

use crate::approximation::linalg::vector::row_major;
use crate::approximation::plan::{ACTIONS, FRACTIONS, HIDDEN_STATE, MAX_INPUTS, Plan};
use crate::environments::Observations;
use crate::error::ensure;
use crate::{Error, Result};

/// What a network is given: `&observations`, `(&observations, &actions)`, or either [`with`](Self::with) other named inputs.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    pub(super) observations: &'a Observations,
    named: Named<'a, &'a Array2<f32>>,
    /// The rows before which a hidden state is zeroed.
    pub(super) first: Option<&'a [bool]>,
    /// The number of sequences from replay, and the hidden states that they start from.
    replayed: Option<(usize, StartingStates<'a>)>,
    pub(super) selected: Option<&'a [usize]>,
}

/// Hidden states, each with the name of its network.
type StartingStates<'a> = &'a [(String, Vec<f32>)];

/// Values by name. It has room for one more than a network can take, so that too many still hold a name that is refused.
#[derive(Clone, Copy, Debug)]
pub(super) struct Named<'a, T>([Option<(&'a str, T)>; MAX_INPUTS + 1]);

impl<'a, T: Copy> Named<'a, T> {
    pub const EMPTY: Self = Self([None; MAX_INPUTS + 1]);

    pub fn with(mut self, name: &'a str, value: T) -> Self {
        let place = self.0.iter().position(|entry| entry.is_none_or(|(known, _)| known == name));
        self.0[place.unwrap_or(MAX_INPUTS)] = Some((name, value));
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'a str, T)> {
        self.0.iter().map_while(|entry| *entry)
    }

    fn get(&self, name: &str) -> Option<T> {
        self.iter().find_map(|(known, value)| (known == name).then_some(value))
    }
}

impl<'a> From<&'a Observations> for Inputs<'a> {
    fn from(observations: &'a Observations) -> Self {
        Self { observations, named: Named::EMPTY, first: None, replayed: None, selected: None }
    }
}

impl<'a, T: Into<Self>> From<(T, &'a Array2<f32>)> for Inputs<'a> {
    fn from((inputs, actions): (T, &'a Array2<f32>)) -> Self {
        inputs.into().with(ACTIONS, actions)
    }
}

impl<'a> Inputs<'a> {
    /// Adds the [input of this name](crate::approximation::Network::with_input), with a row for each observation.
    #[must_use]
    pub fn with(self, name: &'a str, rows: &'a Array2<f32>) -> Self {
        Self { named: self.named.with(name, rows), ..self }
    }

    /// Adds the input `fractions` of [implicit quantiles](crate::approximation::Layer::implicit_quantiles), from 0 to 1.
    #[must_use]
    pub fn with_fractions(self, fractions: &'a Array2<f32>) -> Self {
        self.with(FRACTIONS, fractions)
    }

    /// Adds the input `hidden_state` of recurrent layers, which makes the batch into sequences. Without it each row starts from zeros.
    ///
    /// `start` has a row of [`memory_size`](super::Approximation::memory_size) values for each sequence. The batch is
    /// time-major: row = step × sequences + sequence. A sequence's state is zeroed before each row whose `first` is
    /// set. Derivatives go back through time as far as that, or as the start.
    ///
    /// ```
    /// use autodidact::approximation::{Approximation, Inputs, Layer, Network};
    /// use autodidact::environments::{Observations, Space};
    /// use autodidact::ndarray::{Array2, array};
    ///
    /// let mut f = Approximation::builder(Network::new(&Space::vector(1), [Layer::lstm(8), Layer::dense(1)])).build()?;
    /// let (steps, start) = (Observations::from(&array![[1.0], [1.0], [1.0]]), Array2::zeros((1, f.memory_size())));
    /// let outputs = f.predict(Inputs::from(&steps).with_memory(&start, &[true, false, true]))?;
    /// assert!(outputs[[1, 0]] != outputs[[0, 0]] && outputs[[2, 0]] == outputs[[0, 0]]);
    /// assert_eq!(f.memory().dim(), (1, 16));
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    #[must_use]
    #[doc(alias("with_hidden_state", "hidden state"))]
    pub fn with_memory(self, start: &'a Array2<f32>, first: &'a [bool]) -> Self {
        Self { first: Some(first), ..self.with(HIDDEN_STATE, start) }
    }

    /// Makes the batch into so many sequences, and asks for the outputs of the `selected` rows alone. The trunk, which must hold every
    /// recurrent layer, takes all the rows. Any other named input has a row for each that is selected. A network that `starts` does
    /// not name starts from zeros.
    pub(crate) fn in_sequences(
        self,
        sequences: usize,
        starts: StartingStates<'a>,
        first: &'a [bool],
        selected: &'a [usize],
    ) -> Self {
        Self { first: Some(first), replayed: Some((sequences, starts)), selected: Some(selected), ..self }
    }

    pub(super) fn sequences(&self) -> usize {
        self.named
            .get(HIDDEN_STATE)
            .map(Array2::nrows)
            .or(self.replayed.map(|(count, _)| count))
            .unwrap_or(self.observations.len())
    }

    pub(super) fn output_rows(&self) -> usize {
        self.selected.map_or(self.observations.len(), <[usize]>::len)
    }

    /// Holds them against the plan of the network `name`, and returns the named inputs in the plan's order.
    pub(super) fn checked(&self, name: &str, plan: &Plan, needs_all: bool) -> Result<[Cow<'a, [f32]>; MAX_INPUTS]> {
        let (space, observations, rows) = (&plan.observation_space, self.observations, self.observations.len());
        ensure!(
            rows > 0 && observations.element() == space.element() && observations.shape().iter().eq(space.shape()),
            "`{name}` takes observations of {space}, and was given {rows} of {}",
            observations.describe()
        );
        let (sequences, flags) = (self.sequences(), self.first.map_or(rows, <[bool]>::len));
        ensure!(
            (sequences == rows || rows.is_multiple_of(sequences)) && flags == rows,
            "`{name}` needs the same number of steps in each sequence, and a flag for each; it was given {rows} observations, \
             {sequences} sequences and {flags} flags"
        );
        ensure!(
            self.selected.is_none() || plan.can_select_rows,
            "`{name}` was given sequences from replay, which need recurrent layers in its trunk, and none in its heads"
        );
        // A network without recurrent layers takes a hidden state of no columns.
        let is_unknown = |(given, rows): &(&str, &Array2<f32>)| plan.input(given).is_none() && rows.ncols() > 0;
        if let Some((unknown, _)) = self.named.iter().find(is_unknown) {
            let known = plan.inputs.iter().map(|input| &input.name);
            return Err(Error::unknown(format!("`{name}` takes no {unknown}"), unknown, known));
        }
        let mut ordered: [Cow<[f32]>; MAX_INPUTS] = std::array::from_fn(|_| Cow::Borrowed(&[][..]));
        for (place, input) in ordered.iter_mut().zip(&plan.inputs) {
            let given = self.named.get(&input.name);
            let mut starts = self.replayed.iter().flat_map(|(_, starts)| *starts);
            if given.is_none()
                && input.name == HIDDEN_STATE
                && let Some((_, start)) =
                    starts.find(|(own, start)| own == name && start.len() == sequences * input.width)
            {
                *place = Cow::Borrowed(start);
            }
            if given.is_none() && (input.is_optional || !needs_all) {
                continue;
            }
            let needed = (if input.name == HIDDEN_STATE { sequences } else { self.output_rows() }, input.width);
            let Some(given) = given.filter(|given| given.dim() == needed) else {
                let found = given.map_or("none".to_owned(), |given| format!("{:?}", given.dim()));
                let takes = format!("`{name}` takes {} of {needed:?} with these observations", input.name);
                return Err(Error::invalid(format!("{takes}, and was given {found}")));
            };
            *place = row_major(given);
        }
        Ok(ordered)
    }
}
