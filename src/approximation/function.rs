use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use ndarray::Array2;

use super::backend::{Backend, Buffer, Inputs, Mode, Pass, SeededMode};
use super::builder::{self, Training};
use super::optimizer::OptimizerStep;
use super::plan::Plan;
use super::remembered::RememberedPass;
use super::state::{LazyState, State};
use super::{ApproximationBuilder, Device, Network};
use crate::environments::Observations;
use crate::error::ensure;
use crate::logging::Scalars;
use crate::{Error, ErrorKind, Result};

/// A network together with its optimiser, its target network and its clipping.
///
/// An update is [`forward`](Self::forward), a loss that gives its gradient with respect to the outputs,
/// [`backward`](Self::backward) and [`step`](Self::step). Outputs have a row for each observation.
pub struct Approximation {
    pub(super) name: String,
    pub(super) plan: Arc<Plan>,
    pub(super) device: Device,
    pub(super) state: RefCell<LazyState>,
    pub(super) training: Training,
    pub(super) updates: u64,
    /// The last `forward`, until the parameters or the noise change.
    pub(super) remembered: Option<RememberedPass>,
    /// The state that the latest pass ended with, as a row for each of its sequences.
    pub(super) memory: Vec<f32>,
    pub(super) sequences: usize,
}

impl Approximation {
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

    /// The same in either mode. A critic that is only asked for its gradient is run in [`Mode::Acting`].
    pub fn forward_as<'a>(&mut self, mode: Mode, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        let previous = self.remembered.take();
        let outputs = self.evaluate(Pass::Remembered, mode, inputs.into())?;
        self.remembered = Some(RememberedPass::new(outputs.nrows(), previous));
        Ok(outputs)
    }

    /// The outputs in [`Mode::Acting`], leaving the last [`forward`](Self::forward) remembered.
    pub fn predict<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        self.predict_as(Mode::Acting, inputs)
    }

    /// The same in either mode.
    pub fn predict_as<'a>(&mut self, mode: Mode, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        self.evaluate(Pass::Prediction, mode, inputs.into())
    }

    /// The target network's outputs in [`Mode::Acting`], or the network's own if it keeps no target.
    pub fn target<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        self.evaluate(self.target_pass(), Mode::Acting, inputs.into())
    }

    pub(super) fn target_pass(&self) -> Pass {
        if self.training.target.is_some() { Pass::Target } else { Pass::Prediction }
    }

    /// The trunk's features, as observations for another network that uses the trunk without training it.
    pub fn features(&mut self, observations: &Observations) -> Result<Observations> {
        Ok(Observations::from(&self.evaluate(Pass::Features, Mode::Acting, observations.into())?))
    }

    fn evaluate(&mut self, pass: Pass, mode: Mode, inputs: Inputs) -> Result<Array2<f32>> {
        let mode = self.prepare(pass, mode, inputs)?;
        let outputs = self.state.get_mut().get()?.backend.evaluate(pass, mode, inputs, &mut self.memory)?;
        self.checked(outputs)
    }

    /// Checks the inputs, and sets the memory that the pass starts from.
    pub(super) fn prepare(&mut self, pass: Pass, mode: Mode, inputs: Inputs) -> Result<SeededMode> {
        let (name, input, observations) = (&self.name, &self.plan.input, inputs.observations);
        ensure!(
            !observations.is_empty()
                && observations.element() == input.element()
                && observations.shape().iter().eq(input.shape()),
            "`{name}` takes observations of {input}, and was given {} of {}",
            observations.len(),
            observations.describe()
        );
        let needed = (observations.len(), if pass == Pass::Features { 0 } else { self.plan.action_inputs });
        let given = inputs.actions.map_or((observations.len(), 0), Array2::dim);
        ensure!(
            given == needed,
            "`{name}` takes actions of {needed:?} with these observations, and was given {given:?}"
        );
        if let Some(given) = inputs.fractions.map(Array2::dim) {
            let needed = (observations.len(), self.plan.fractions);
            ensure!(given == needed, "`{name}` takes fractions of {needed:?} here, and was given {given:?}");
        }
        self.start_memory(inputs)?;
        Ok(match (mode, &self.plan.custom_trunk) {
            (Mode::Learning, Some(_)) => SeededMode::Learning { seed: self.state.get_mut().get()?.random.next_seed() },
            (Mode::Learning, None) => SeededMode::Learning { seed: 0 },
            _ => SeededMode::Acting,
        })
    }

    pub(super) fn checked(&self, outputs: Array2<f32>) -> Result<Array2<f32>> {
        if !all_finite(&outputs) {
            // A GPU does not report its gradients as it goes, so a bad one first shows here.
            self.check_gradient_norm(self.gradient_norm()?)?;
            return Err(self.not_finite("an output"));
        }
        Ok(outputs)
    }

    /// Adds to the parameters' gradients, given a loss's gradient with respect to the last `forward`'s outputs.
    pub fn backward(&mut self, output_gradient: &Array2<f32>) -> Result<()> {
        self.check_output_gradient(output_gradient)?;
        self.backend()?.backward(output_gradient)
    }

    /// The gradient with respect to the last `forward`'s actions, or to its observations if the network takes no
    /// actions. The parameters' gradients are left as they are.
    pub fn input_gradient(&mut self, output_gradient: &Array2<f32>) -> Result<Array2<f32>> {
        self.check_output_gradient(output_gradient)?;
        let is_vector = self.plan.input.shape().len() == 1 && self.plan.input.parts().is_empty();
        let has_one = self.plan.input_node.is_some() || is_vector;
        ensure!(has_one, "`{}` gives gradients for actions and for vectors, not for {}", self.name, self.plan.input);
        let width = if self.plan.action_inputs > 0 { self.plan.action_inputs } else { self.plan.input.size() };
        let (rows, gradient) = (output_gradient.nrows(), self.backend()?.input_gradient(output_gradient)?);
        Array2::from_shape_vec((rows, width), gradient.unwrap_or_else(|| vec![0.0; rows * width]))
            .map_err(Error::invalid)
    }

    /// The rate at which the last `forward`'s outputs change as the parameters move in `direction`.
    pub fn jacobian_vector_product(&mut self, direction: &[f32]) -> Result<Array2<f32>> {
        self.remembered_rows()?;
        self.check_flat(direction)?;
        self.backend()?.jacobian_vector_product(direction)
    }

    /// Clips the gradients, takes an optimiser step, clears them, and moves the target if that is due.
    pub fn step(&mut self) -> Result<()> {
        let Training { target, ranks, .. } = self.training;
        self.remembered = None;
        if ranks.count() > 1 {
            self.set_gradients(&self.gradients()?)?;
        }
        let step = OptimizerStep::new(&self.training, self.updates + 1);
        if let Some(norm) = self.backend()?.step(step)? {
            self.check_gradient_norm(norm)?;
        }
        self.updates += 1;
        match target {
            Some(target) if self.updates.is_multiple_of(target.period_updates) => {
                self.backend()?.move_target(target.rate as f32)
            }
            _ => Ok(()),
        }
    }

    /// Draws new noise for the noisy layers, and other noise for those of the target. It holds until the next draw.
    pub fn draw_noise(&mut self) -> Result<()> {
        if self.plan.noise_len == 0 {
            return Ok(());
        }
        self.remembered = None;
        let State { backend, random } = self.state.get_mut().get()?;
        for buffer in [Buffer::Noise, Buffer::TargetNoise] {
            let normals = (0..self.plan.noise_len).map(|_| random.normal());
            backend.write(buffer, &normals.map(|x| x.abs().sqrt().copysign(x)).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Sets the learning rate of the steps to come.
    pub fn set_learning_rate(&mut self, learning_rate: f64) {
        self.training.learning_rate = learning_rate;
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
        self.plan.outputs
    }

    pub(crate) fn first_head_width(&self) -> usize {
        self.plan.head_widths.first().copied().unwrap_or(self.plan.outputs)
    }

    pub(crate) fn takes_actions(&self) -> bool {
        self.plan.action_inputs > 0
    }

    /// The name of each array of parameters, such as `trunk.0.weight` or `head0.0.bias`, and its place among
    /// [all of them](Self::parameters).
    pub fn parameter_ranges(&self) -> impl Iterator<Item = (&str, std::ops::Range<usize>)> {
        self.plan.parameters.iter().map(|array| (array.name.as_str(), array.range.clone()))
    }

    /// Its layers and the number of its parameters, on one line.
    pub fn describe(&self) -> String {
        format!("{} ({} parameters)", self.plan.network, self.plan.parameter_count())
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
        self.remembered = None;
        if self.training.target.is_some() {
            return self.backend()?.write(Buffer::Parameters, parameters);
        }
        self.start_from(parameters)
    }

    /// The gradients added up since the last step, in the order of the parameters. With several
    /// [`ranks`](ApproximationBuilder::ranks) they are the average, and every rank must make this call.
    pub fn gradients(&self) -> Result<Vec<f32>> {
        let mut gradients = self.read(Buffer::Gradients)?;
        self.training.ranks.average(&mut gradients);
        Ok(gradients)
    }

    /// The same, clearing them.
    pub fn take_gradients(&mut self) -> Result<Vec<f32>> {
        let gradients = self.gradients()?;
        self.set_gradients(&vec![0.0; gradients.len()])?;
        Ok(gradients)
    }

    /// Replaces the gradients that the next step will use.
    pub fn set_gradients(&mut self, gradients: &[f32]) -> Result<()> {
        self.check_flat(gradients)?;
        self.backend()?.write(Buffer::Gradients, gradients)
    }

    /// A copy to act with: the same weights on the same device, with one thread, 32-bit floats, no target and no noise.
    pub fn frozen(&self) -> Result<Self> {
        let mut backend = builder::backend(&self.plan, self.device, 1, super::Precision::F32)?;
        backend.write(Buffer::Parameters, &self.parameters()?)?;
        let random = self.state.borrow_mut().get()?.random.clone();
        Ok(Self {
            name: self.name.clone(),
            plan: Arc::clone(&self.plan),
            state: LazyState::started(State { backend, random }).into(),
            training: Training { target: None, ..self.training },
            updates: 0,
            remembered: None,
            memory: Vec::new(),
            sequences: 0,
            ..*self
        })
    }

    /// Starts to make another of the same layers, on the same device.
    pub(crate) fn sibling(&self) -> ApproximationBuilder {
        Self::builder(self.plan.network.clone()).name(&self.name).device(self.device)
    }

    /// Replaces the parameters, and those of the target.
    pub(crate) fn start_from(&mut self, parameters: &[f32]) -> Result<()> {
        self.check_flat(parameters)?;
        self.remembered = None;
        self.state.get_mut().replace_weights(parameters, self.training.target.is_some())
    }

    pub(super) fn backend(&mut self) -> Result<&mut dyn Backend> {
        Ok(&mut *self.state.get_mut().get()?.backend)
    }

    pub(super) fn read(&self, buffer: Buffer) -> Result<Vec<f32>> {
        self.state.borrow_mut().get()?.backend.read(buffer)
    }

    fn check_output_gradient(&mut self, gradient: &Array2<f32>) -> Result<()> {
        let (needed, given) = ((self.remembered_rows()?, self.plan.outputs), gradient.dim());
        ensure!(given == needed, "the outputs of `{}` are {needed:?}, but their gradient is {given:?}", self.name);
        if all_finite(gradient) { self.note_gradient() } else { Err(self.not_finite("the loss")) }
    }

    fn check_flat(&self, values: &[f32]) -> Result<()> {
        let count = self.plan.parameter_count();
        ensure!(values.len() == count, "`{}` has {count} parameters, not {}", self.name, values.len());
        Ok(())
    }

    fn check_gradient_norm(&self, norm: f32) -> Result<()> {
        if norm.is_finite() { Ok(()) } else { Err(self.not_finite("the gradient")) }
    }

    pub(super) fn not_finite(&self, what: &str) -> Error {
        not_finite(what, &self.name, self.updates)
    }
}

pub(super) fn not_finite(what: &str, name: &str, updates: u64) -> Error {
    let cure = if updates > 0 { "; a lower learning rate or smaller rewards may help" } else { "" };
    Error::new(ErrorKind::NonFinite, format!("{what} of `{name}` is not finite after {updates} updates{cure}"))
}

pub(super) fn all_finite(values: &Array2<f32>) -> bool {
    // Without an early exit, this loop uses vector instructions.
    values.fold(true, |finite, value| finite & value.is_finite())
}

impl fmt::Debug for Approximation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Approximation");
        fields.field("name", &self.name).field("parameters", &self.plan.parameter_count());
        fields.field("device", &self.device).finish_non_exhaustive()
    }
}
