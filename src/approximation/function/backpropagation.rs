//! Networks as part of a loss's arithmetic, so that one call gives every gradient.

use std::cell::RefCell;

use ndarray::Array2;

use super::derivatives::WantedGradient;
use super::inputs::Named;
use super::{Approximation, Inputs, Mode};
use crate::Result;
use crate::approximation::arithmetic::{MeanLoss, Operand, Origin, Tape, Variable};
use crate::approximation::backend::Pass;
use crate::approximation::linalg::vector::row_major;
use crate::approximation::plan::{ACTIONS, HIDDEN_STATE};
use crate::environments::Observations;

/// Works out a loss that passes through any number of networks, any number of times, and adds to the gradients of their parameters.
/// Follow it with a [`step`](Approximation::step) of each network that should learn.
///
/// `loss` is given the networks in the same order. It gives one number, or a column with each row's loss, whose mean is then the loss.
/// A shape that does not fit is an error that names both shapes, and then no gradient has changed.
///
/// The result's `errors` include any weights in the loss, so for priorities keep the unweighted errors with [`Variable::to_array`].
/// The networks may be on any devices. The arithmetic between them runs on the CPU, so on a GPU each `apply` waits for the device.
///
/// ```
/// use autodidact::approximation::{Approximation, Layer, Network};
/// use autodidact::environments::{Observations, Space};
/// use autodidact::{losses, ndarray::array};
///
/// let linear = |name| Approximation::builder(Network::new(&Space::vector(1), [Layer::dense(1)])).name(name).learning_rate(0.03);
/// let (mut encoder, mut dynamics) = (linear("encoder").build()?, linear("dynamics").build()?);
/// let (states, three_steps_on) = (Observations::from(&array![[1.0], [2.0]]), vec![4.0, 5.0]);
/// let mut last = f32::NAN;
/// for _ in 0..1000 {
///     let loss = losses::backpropagate([&mut encoder, &mut dynamics], |[encoder, dynamics]| {
///         let latent = (0..3).fold(encoder.apply(&states), |latent, _| dynamics.apply(latent));
///         (latent - &three_steps_on).square()
///     })?;
///     encoder.step()?;
///     dynamics.step()?;
///     last = loss.value;
/// }
/// assert!(last < 0.01);
/// # Ok::<(), autodidact::Error>(())
/// ```
pub fn backpropagate<const N: usize>(
    networks: [&mut Approximation; N],
    loss: impl for<'t> FnOnce([Differentiable<'t>; N]) -> Variable<'t>,
) -> Result<MeanLoss> {
    let (tape, passes) = (Tape::new("a loss"), RefCell::new(Vec::new()));
    let networks = networks.map(|network| RefCell::new(&mut *network));
    let end = loss(std::array::from_fn(|index| {
        let (network, usage) = (&networks[index], Usage::Learning);
        Differentiable { tape: &tape, passes: &passes, network, index, usage, named: Named::EMPTY, first: None }
    }));
    let (mut passes, mut hidden_state) = (passes.take(), Vec::new());
    MeanLoss::backward(end, "any of its networks", |node, gradient, gradients| {
        passes.truncate(passes.partition_point(|pass| pass.node <= node));
        let Some(pass) = passes.last() else { return Ok(()) };
        let mut network = networks[pass.network].borrow_mut();
        if node > pass.node {
            // This is the hidden state after the last step. Its pass's outputs come next, and must not be passed over.
            hidden_state = [vec![0.0; pass.rows * network.memory_size() - gradient.len()], gradient].concat();
            gradients.add(pass.node, &[]);
            return Ok(());
        }
        let of_state = std::mem::take(&mut hidden_state);
        let found = network.backward_from(pass.slot, [&gradient, &of_state], pass.learns, &pass.wanted)?;
        pass.sources.iter().zip(found).for_each(|(&source, gradient)| gradients.add(source, &row_major(&gradient)));
        Ok(())
    })
}

/// A network within [`backpropagate`], which is applied to variables and gives variables.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("Differentiable({network:?})")]
pub struct Differentiable<'t> {
    tape: &'t Tape,
    passes: &'t RefCell<Vec<SavedPass>>,
    network: &'t RefCell<&'t mut Approximation>,
    /// Its place among the networks of the loss.
    index: usize,
    usage: Usage,
    named: Named<'static, Variable<'t>>,
    /// A column that is 1 where a hidden state is zeroed.
    first: Option<Variable<'t>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Usage {
    Learning,
    Frozen,
    Target,
}

/// One application of a network, through which a gradient can pass.
struct SavedPass {
    /// The tape's node of its outputs. That of its hidden state, if it has one, is the next.
    node: usize,
    network: usize,
    slot: usize,
    rows: usize,
    learns: bool,
    /// The inputs that have gradients, and their nodes on the tape.
    wanted: Vec<WantedGradient>,
    sources: Vec<usize>,
}

/// What a [`Differentiable`] is applied to: `&observations`, [`Inputs`], a [`Variable`] for a network on vectors, or a pair of one of
/// those and actions.
pub trait DifferentiableInputs<'t> {
    /// The outputs of `network`, and the hidden state that it ends with.
    fn give_to(self, network: Differentiable<'t>) -> [Variable<'t>; 2];
}

impl<'t> DifferentiableInputs<'t> for &Observations {
    fn give_to(self, network: Differentiable<'t>) -> [Variable<'t>; 2] {
        network.run(self.into(), None)
    }
}

impl<'t> DifferentiableInputs<'t> for Inputs<'_> {
    fn give_to(self, network: Differentiable<'t>) -> [Variable<'t>; 2] {
        network.run(self, None)
    }
}

impl<'t> DifferentiableInputs<'t> for Variable<'t> {
    fn give_to(self, network: Differentiable<'t>) -> [Variable<'t>; 2] {
        network.run((&Observations::from(&self.to_array())).into(), Some(self))
    }
}

impl<'t, T: DifferentiableInputs<'t>, A: Operand<'t>> DifferentiableInputs<'t> for (T, A) {
    fn give_to(self, network: Differentiable<'t>) -> [Variable<'t>; 2] {
        self.0.give_to(network.with(ACTIONS, self.1))
    }
}

impl<'t> Differentiable<'t> {
    /// The network's outputs, with a row for each row of its inputs.
    pub fn apply(self, inputs: impl DifferentiableInputs<'t>) -> Variable<'t> {
        inputs.give_to(self)[0]
    }

    /// The outputs of a recurrent network, and the hidden state of each sequence after its last step.
    pub fn apply_recurrent(self, inputs: impl DifferentiableInputs<'t>) -> [Variable<'t>; 2] {
        let outputs = inputs.give_to(self);
        let network = self.network.borrow();
        if network.memory_size() == 0 {
            self.tape.fail(crate::Error::invalid(format!("`{}` has no recurrent layer; use `apply`", network.name)));
        }
        outputs
    }

    /// The network with its parameters held fixed, in [`Mode::Acting`]. Gradients pass through it to its inputs, as they do
    /// through a critic to an actor.
    #[must_use]
    pub fn frozen(self) -> Self {
        Self { usage: Usage::Frozen, ..self }
    }

    /// Its [target network](Approximation::target), whose outputs are constants.
    #[must_use]
    pub fn target(self) -> Self {
        Self { usage: Usage::Target, ..self }
    }

    /// Gives the network a [named input](crate::approximation::Network::with_input).
    #[must_use]
    pub fn with(self, name: &'static str, rows: impl Operand<'t>) -> Self {
        Self { named: self.named.with(name, rows.beside(self.constant(&Array2::zeros((0, 0))))), ..self }
    }

    /// Gives a recurrent network the hidden state that each sequence starts from, as [`Inputs::with_memory`] does.
    #[must_use]
    #[doc(alias("with_hidden_state"))]
    pub fn with_memory(self, start: impl Operand<'t>, first: &[bool]) -> Self {
        let flags = Array2::from_shape_fn((first.len(), 1), |(row, _)| f32::from(first[row]));
        Self { first: Some(self.constant(&flags)), ..self.with(HIDDEN_STATE, start) }
    }

    fn constant(self, values: &Array2<f32>) -> Variable<'t> {
        self.tape.push(Origin::Constant, values.dim(), row_major(values).into_owned())
    }

    /// `source` is the variable that the observations were made of.
    fn run(self, inputs: Inputs, source: Option<Variable<'t>>) -> [Variable<'t>; 2] {
        let mut network = self.network.borrow_mut();
        self.try_run(&mut network, inputs, source).unwrap_or_else(|error| {
            self.tape.fail(error);
            [network.outputs(), network.memory_size()]
                .map(|width| self.constant(&Array2::zeros((inputs.output_rows(), width))))
        })
    }

    fn try_run(
        self,
        network: &mut Approximation,
        given: Inputs,
        source: Option<Variable<'t>>,
    ) -> Result<[Variable<'t>; 2]> {
        let arrays = Vec::from_iter(self.named.iter().map(|(name, rows)| (name, rows.to_array())));
        let first = Vec::from_iter(self.first.into_iter().flat_map(Variable::to_array).map(|flag| flag > 0.0));
        let mut inputs = arrays.iter().fold(given, |inputs, (name, rows)| inputs.with(name, rows));
        inputs.first = self.first.map(|_| &first[..]).or(given.first);

        let named = self.named.iter().filter_map(|(name, rows)| Some((Some(network.plan.input(name)?), rows)));
        let mut sources = Vec::from_iter(source.map(|rows| (None, rows)).into_iter().chain(named));
        sources.retain(|(_, rows)| self.usage != Usage::Target && rows.has_gradient());
        let learns = self.usage == Usage::Learning;
        if !learns && sources.is_empty() {
            let outputs = if self.usage == Usage::Target { network.target(inputs) } else { network.predict(inputs) }?;
            return Ok([self.constant(&outputs), self.constant(&network.hidden_state)]);
        }

        let slot = self.passes.borrow().iter().filter(|pass| pass.network == self.index).count();
        network.last_forward = None;
        let outputs =
            network.evaluate(Pass::Saved(slot), if learns { Mode::Learning } else { Mode::Acting }, inputs)?;
        let wanted = sources.iter().map(|(input, rows)| network.wanted_gradient(*input, rows.shape().0));
        let wanted = wanted.collect::<Result<_>>()?;
        let ends = [&outputs, &network.hidden_state]
            .map(|rows| self.tape.push(Origin::External, rows.dim(), row_major(rows).into_owned()));
        let (node, rows, sources) =
            (ends[0].node, given.observations.len(), sources.iter().map(|(_, rows)| rows.node).collect());
        self.passes.borrow_mut().push(SavedPass { node, network: self.index, slot, rows, learns, wanted, sources });
        Ok(ends)
    }
}
