//! A network that runs and learns: its passes, its gradients and its optimiser, over either back end.

mod background;
mod backpropagation;
mod builder;
mod derivatives;
mod inputs;
mod pending;
mod saving;
mod state;

use std::cell::RefCell;
use std::sync::Arc;

use ndarray::Array2;

use self::background::Lending;
pub use self::background::PendingGradients;
pub use self::backpropagation::{Differentiable, DifferentiableInputs, backpropagate};
use self::builder::Training;
pub use self::builder::{ApproximationBuilder, Target};
use self::derivatives::LastForward;
pub use self::inputs::Inputs;
pub use self::pending::Pending;
use self::state::{LazyState, State};
use super::backend::{Backend, Buffer, Outputs, Pass, PassInput};
use super::device::Device;
use super::layers::Network;
use super::linalg::Precision;
use super::linalg::vector::all_finite;
use super::optimizer::OptimizerStep;
use super::plan::{ACTIONS, Operation, Plan};
use crate::environments::Observations;
use crate::error::ensure;
use crate::logging::Scalars;
use crate::random::Random;
use crate::{Error, ErrorKind, Result};

/// What a pass is for. It matters to [batch norm](super::Layer::batch_norm), and is a [custom trunk](super::CustomTrunk)'s
/// `train` flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// There is no dropout, batch norm uses its running statistics, and the network stays as it is.
    Acting,
    /// Dropout draws its masks, and batch norm uses the batch's statistics and moves its running ones.
    Learning,
}

/// A network together with its optimiser, its target network and its clipping.
///
/// An update is [`forward`](Self::forward), a loss that gives its gradient with respect to the outputs,
/// [`backward`](Self::backward) and [`step`](Self::step). Outputs have a row for each observation.
/// [`backpropagate`] takes a loss through several networks, or through one several times.
#[derive(derive_more::Debug)]
#[debug("Approximation {{ name: {name:?}, parameters: {}, device: {device:?}, .. }}", plan.parameter_count())]
pub struct Approximation {
    name: String,
    pub(super) network: Arc<Network>,
    pub(super) plan: Arc<Plan>,
    device: Device,
    state: RefCell<LazyState>,
    training: Training,
    updates: u64,
    /// It is forgotten when the parameters or the noise change.
    last_forward: Option<LastForward>,
    /// The backward passes since the last step, or 1 if the gradients were set.
    unused_gradients: u64,
    has_warned: bool,
    lending: Lending,
    /// The state that the latest pass ended with, as a row for each of its sequences.
    hidden_state: Array2<f32>,
}

impl Approximation {
    fn new(
        name: String,
        network: Arc<Network>,
        plan: Arc<Plan>,
        device: Device,
        state: LazyState,
        training: Training,
    ) -> Self {
        Self {
            name,
            network,
            plan,
            device,
            state: state.into(),
            training,
            updates: 0,
            last_forward: None,
            unused_gradients: 0,
            has_warned: false,
            lending: Lending::None,
            hidden_state: Array2::default((0, 0)),
        }
    }

    /// Starts to make one.
    pub fn builder(network: Network) -> ApproximationBuilder {
        ApproximationBuilder::new(network)
    }

    /// The outputs in [`Mode::Learning`], remembered for [`backward`](Self::backward) and the other derivatives.
    ///
    /// Only the last pass is remembered. For a loss on two batches, follow each `forward` with its own `backward`: their
    /// gradients add up until the next [`step`](Self::step). Two passes and then two gradients are an error.
    pub fn forward<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        self.forward_as(Mode::Learning, inputs)
    }

    /// A [`forward`](Self::forward) in either mode. A critic that is only asked for its gradient is run in [`Mode::Acting`].
    pub fn forward_as<'a>(&mut self, mode: Mode, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        self.saving(inputs.into(), |network, inputs| network.evaluate(Pass::Saved(0), mode, inputs))
    }

    /// The outputs in [`Mode::Acting`], leaving the last [`forward`](Self::forward) remembered.
    pub fn predict<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        self.predict_as(Mode::Acting, inputs)
    }

    /// A [`predict`](Self::predict) in either mode.
    pub fn predict_as<'a>(&mut self, mode: Mode, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        self.evaluate(Pass::Prediction, mode, inputs.into())
    }

    /// The target network's outputs in [`Mode::Acting`], or the network's own if it keeps no target.
    pub fn target<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        self.evaluate(self.target_pass(), Mode::Acting, inputs.into())
    }

    fn target_pass(&self) -> Pass {
        if self.training.target.is_some() { Pass::Target } else { Pass::Prediction }
    }

    /// The trunk's features, as observations for another network that uses the trunk without training it.
    pub fn features<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Observations> {
        Ok(Observations::from(&self.evaluate(Pass::Features, Mode::Acting, inputs.into())?))
    }

    /// The values in the hidden state that its recurrent layers carry from step to step. Most networks have none.
    #[doc(alias("hidden_state_size"))]
    pub fn memory_size(&self) -> usize {
        self.plan.hidden_state_size()
    }

    /// The hidden state of each sequence after the last step of the latest pass, to give to [`Inputs::with_memory`].
    #[doc(alias("hidden_state"))]
    pub fn memory(&self) -> Array2<f32> {
        self.hidden_state.clone()
    }

    fn evaluate(&mut self, pass: Pass, mode: Mode, inputs: Inputs) -> Result<Array2<f32>> {
        let outputs = self.run(pass, mode, inputs, true)?;
        let shape = (inputs.sequences(), pass.ends(&self.plan).1.map_or(0, |_| self.memory_size()));
        self.hidden_state = Array2::from_shape_vec(shape, outputs.hidden_state).map_err(Error::invalid)?;
        self.checked(pass, outputs.values)
    }

    /// Checks the inputs, and gives them to the back end.
    fn run(&mut self, pass: Pass, mode: Mode, inputs: Inputs, waits: bool) -> Result<Outputs> {
        let named = inputs.checked(&self.name, &self.plan, pass != Pass::Features)?;
        let (State { backend, random }, is_learning) = (self.state.get_mut().get()?, mode == Mode::Learning);
        let batch = PassInput {
            rows: inputs.observations.len(),
            observations: inputs.observations.raw(),
            inputs: named.each_ref().map(|input| &**input),
            sequences: inputs.sequences(),
            first: inputs.first.unwrap_or_default(),
            selected: inputs.selected.unwrap_or_default(),
            is_learning,
            statistics_damping: self.training.statistics_damping,
            seed: if is_learning && self.plan.custom_trunk.is_some() { random.next_seed() } else { 0 },
        };
        backend.evaluate(pass, batch, waits)
    }

    fn checked(&self, pass: Pass, outputs: Vec<f32>) -> Result<Array2<f32>> {
        if !all_finite(&outputs) {
            // A GPU does not report its gradients as it goes, so a bad one first shows here.
            self.check_gradient_norm(self.gradient_norm()?)?;
            return Err(self.not_finite("an output"));
        }
        to_array(outputs, self.plan.width(pass.ends(&self.plan).0))
    }

    /// Clips the gradients, takes an optimiser step, clears them, and moves the target if that is due.
    pub fn step(&mut self) -> Result<()> {
        self.check_may_step()?;
        let Training { target, ranks, .. } = self.training;
        self.last_forward = None;
        if self.unused_gradients == 0 {
            self.warn_once("takes a `step` with no gradient: no loss has reached it, or only through `target`, `frozen` or `detach`");
        }
        if ranks.count() > 1 {
            self.set_gradients(&self.gradients()?)?;
        }
        self.unused_gradients = 0;
        let step = OptimizerStep::new(self.training.settings, self.updates + 1);
        if let Some(norm) = self.backend()?.step(step)? {
            self.check_gradient_norm(norm)?;
        }
        self.updates += 1;
        let due = target.filter(|target| self.updates.is_multiple_of(target.period_updates));
        due.map_or(Ok(()), |target| self.backend()?.move_target(target.rate as f32))
    }

    /// Draws new noise for the noisy layers, and other noise for those of the target. It holds until the next draw.
    pub fn draw_noise(&mut self) -> Result<()> {
        if self.plan.noise_len == 0 {
            return Ok(());
        }
        let mut random = self.state.get_mut().get()?.random.clone();
        self.draw_noise_from(&mut random)?;
        self.state.get_mut().get().map(|state| state.random = random)
    }

    /// A [`draw_noise`](Self::draw_noise) from a stream of the caller's.
    pub fn draw_noise_from(&mut self, random: &mut Random) -> Result<()> {
        let count = self.plan.noise_len;
        for buffer in [Buffer::Noise, Buffer::TargetNoise].into_iter().filter(|_| count > 0) {
            let noise = Vec::from_iter((0..count).map(|_| random.normal()).map(|x| x.abs().sqrt().copysign(x)));
            self.last_forward = None;
            self.backend()?.write(buffer, &noise)?;
        }
        Ok(())
    }

    /// Sets the learning rate of the steps to come.
    pub fn set_learning_rate(&mut self, learning_rate: f64) {
        self.training.learning_rate = learning_rate;
    }

    /// Lets batch norm's running statistics move at only this share of their usual rate. They are part of what the network computes,
    /// so on new data they would change it at once, however low the learning rate.
    pub(crate) fn set_statistics_share(&mut self, share: f64) {
        self.training.statistics_damping = (1.0 - share) as f32;
    }

    /// The learning rate of the next step.
    pub fn learning_rate(&self) -> f64 {
        self.training.learning_rate
    }

    /// The number of steps so far.
    pub fn updates(&self) -> u64 {
        self.updates
    }

    /// The norm of the last step's gradients, before clipping.
    pub fn gradient_norm(&self) -> Result<f32> {
        Ok(self.read(Buffer::GradientNorm)?[0])
    }

    /// Sets `learning_rate` and `gradient_norm`, each behind `prefix`, once there has been a step.
    pub fn report(&self, prefix: &str, scalars: &mut Scalars) -> Result<()> {
        if self.updates > 0 {
            scalars.set(&format!("{prefix}learning_rate"), self.learning_rate());
            scalars.set(&format!("{prefix}gradient_norm"), self.gradient_norm()?);
        }
        Ok(())
    }

    /// The number of outputs for each observation.
    pub fn outputs(&self) -> usize {
        self.plan.outputs()
    }

    pub(crate) fn first_head_width(&self) -> usize {
        self.plan.head_widths.first().copied().unwrap_or(self.outputs())
    }

    /// Refuses a network that cannot take this one's [`features`](Self::features), or that may be meant to take its outputs.
    pub(crate) fn check_encoder_of(&self, network: &Self) -> Result<()> {
        let (name, features, space) =
            (&self.name, self.plan.width(self.plan.features_node), &network.plan.observation_space);
        ensure!(
            space.shape() == [features],
            "`{}` takes {space}, and the trunk of the encoder `{name}` gives {features} features",
            network.name
        );
        ensure!(
            self.plan.head_widths.len() != 1 || self.takes_actions() || self.outputs() != features,
            "an actor reads the trunk of the encoder `{name}`, and its head gives as many values, so either could be meant; put the \
             head's layers in the trunk, or in a network of their own"
        );
        Ok(())
    }

    /// Whether it has recurrent layers, and [`features`](Self::features) moves them all on.
    pub(crate) fn has_recurrent_trunk(&self) -> bool {
        self.plan.can_select_rows
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn reads_part(&self, index: usize) -> bool {
        self.plan.reads(index)
    }

    pub(crate) fn has_picks(&self) -> bool {
        self.plan.has_picks()
    }

    /// Changes each value of its last constant layer, which in a Gaussian policy has the logarithms of the deviations.
    pub(crate) fn map_last_constant(&mut self, change: impl Fn(f32) -> f32) -> Result<()> {
        let range = self.plan.nodes.iter().rev().find_map(|node| match &node.operation {
            Operation::Constant(range) => Some(range.clone()),
            _ => None,
        });
        let mut parameters = self.parameters()?;
        parameters[range.unwrap_or_default()].iter_mut().for_each(|value| *value = change(*value));
        self.start_from(&parameters)
    }

    pub(crate) fn takes_actions(&self) -> bool {
        self.plan.input(ACTIONS).is_some()
    }

    /// The name of each array of parameters, such as `trunk.0.weight` or `head0.0.bias`, and its place among
    /// [all of them](Self::parameters).
    pub fn parameter_ranges(&self) -> impl Iterator<Item = (&str, std::ops::Range<usize>)> {
        self.plan.parameters.iter().map(|array| (array.name.as_str(), array.range.clone()))
    }

    /// Its layers and the number of its parameters, on one line.
    pub fn describe(&self) -> String {
        format!("{} ({} parameters)", self.network, self.plan.parameter_count())
    }

    /// Where it runs. This is never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.device
    }

    /// All the parameters, flat. Their order is the same on every device.
    pub fn parameters(&self) -> Result<Vec<f32>> {
        self.read(Buffer::Parameters)
    }

    /// Replaces the parameters. The target stays as it is.
    pub fn set_parameters(&mut self, parameters: &[f32]) -> Result<()> {
        self.check_flat(parameters)?;
        self.last_forward = None;
        if self.training.target.is_some() {
            return self.backend()?.write(Buffer::Parameters, parameters);
        }
        self.start_from(parameters)
    }

    /// The gradients added up since the last step, in the order of the parameters. With several
    /// [`ranks`](ApproximationBuilder::ranks) they are the average, and every rank must make this call.
    pub fn gradients(&self) -> Result<Vec<f32>> {
        self.check_has_gradients()?;
        let mut gradients = self.read(Buffer::Gradients)?;
        self.training.ranks.average(&mut gradients);
        Ok(gradients)
    }

    /// Returns the [`gradients`](Self::gradients), and clears them.
    pub fn take_gradients(&mut self) -> Result<Vec<f32>> {
        let gradients = self.gradients()?;
        self.set_gradients(&vec![0.0; gradients.len()])?;
        Ok(gradients)
    }

    /// Replaces the gradients that the next step will use.
    pub fn set_gradients(&mut self, gradients: &[f32]) -> Result<()> {
        self.check_has_gradients()?;
        self.check_flat(gradients)?;
        self.unused_gradients = 1;
        self.backend()?.write(Buffer::Gradients, gradients)
    }

    /// A copy to act with: the same weights on the same device, with one thread, 32-bit floats, no target and no noise.
    pub fn frozen(&self) -> Result<Self> {
        let mut backend = builder::backend(&self.plan, self.device, 1, Precision::F32)?;
        backend.write(Buffer::Parameters, &self.parameters()?)?;
        let random = self.state.borrow_mut().get()?.random.clone();
        let state = LazyState { state: State { backend, random }, pending: None };
        let (network, plan) = (Arc::clone(&self.network), Arc::clone(&self.plan));
        Ok(Self::new(self.name.clone(), network, plan, self.device, state, Training { target: None, ..self.training }))
    }

    /// Starts to make another of the same layers, on the same device.
    pub(crate) fn sibling(&self) -> ApproximationBuilder {
        let builder = Self::builder(Network::clone(&self.network)).name(&self.name).device(self.device);
        builder.weight_norm(self.training.weight_norm)
    }

    /// Replaces the parameters, and those of the target.
    pub(crate) fn start_from(&mut self, parameters: &[f32]) -> Result<()> {
        self.check_flat(parameters)?;
        self.last_forward = None;
        self.state.get_mut().replace_weights(parameters, self.training.target.is_some())
    }

    fn backend(&mut self) -> Result<&mut dyn Backend> {
        Ok(&mut *self.state.get_mut().get()?.backend)
    }

    fn read(&self, buffer: Buffer) -> Result<Vec<f32>> {
        self.state.borrow_mut().get()?.backend.read(buffer)
    }

    fn warn_once(&mut self, fault: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            crate::error::warn(format!("`{}` {fault}", self.name));
        }
    }

    fn check_flat(&self, values: &[f32]) -> Result<()> {
        let count = self.plan.parameter_count();
        ensure!(values.len() == count, "`{}` has {count} parameters, not {}", self.name, values.len());
        Ok(())
    }

    fn check_gradient_norm(&self, norm: f32) -> Result<()> {
        if norm.is_finite() { Ok(()) } else { Err(self.not_finite("the gradient")) }
    }

    fn not_finite(&self, what: &str) -> Error {
        not_finite(what, &self.name, self.updates)
    }
}

fn not_finite(what: &str, name: &str, updates: u64) -> Error {
    let cure = if updates > 0 { "; a lower learning rate or smaller rewards may help" } else { "" };
    Error::new(ErrorKind::NonFinite, format!("{what} of `{name}` is not finite after {updates} updates{cure}"))
}

fn to_array(values: Vec<f32>, columns: usize) -> Result<Array2<f32>> {
    Array2::from_shape_vec((values.len() / columns, columns), values).map_err(Error::invalid)
}
