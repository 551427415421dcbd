use std::fmt;
use std::sync::Arc;

use ndarray::Array2;

use super::backend::{Backend, Buffer, Inputs, Pass};
use super::builder::{self, Training};
use super::plan::Plan;
use super::{ApproximationBuilder, Device, Network};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::Observations;
use crate::error::ensure;
use crate::logging::Scalars;
use crate::random::Random;
use crate::{Error, ErrorKind, Result};

/// A network together with its optimiser, its target network and its clipping.
///
/// An update is [`forward`](Self::forward), a loss that gives its gradient with respect to the outputs,
/// [`backward`](Self::backward) and [`step`](Self::step). Outputs have a row for each observation.
pub struct Approximation {
    pub(super) name: String,
    pub(super) plan: Arc<Plan>,
    pub(super) device: Device,
    pub(super) backend: Box<dyn Backend>,
    pub(super) training: Training,
    pub(super) random: Random,
    pub(super) updates: u64,
    /// The batch size of the last `forward`, until the parameters or the noise change.
    pub(super) remembered_rows: Option<usize>,
}

impl Approximation {
    /// Starts to make one.
    pub fn builder(network: Network) -> ApproximationBuilder {
        ApproximationBuilder::new(network)
    }

    /// The outputs, remembered for [`backward`](Self::backward) and the other derivatives.
    pub fn forward<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        self.remembered_rows = None;
        let outputs = self.evaluate(Pass::Training, inputs.into())?;
        self.remembered_rows = Some(outputs.nrows());
        Ok(outputs)
    }

    /// The outputs, leaving the last [`forward`](Self::forward) remembered.
    pub fn predict<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        self.evaluate(Pass::Prediction, inputs.into())
    }

    /// The target network's outputs, or the network's own if it keeps no target.
    pub fn target<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Array2<f32>> {
        self.evaluate(if self.training.target.is_some() { Pass::Target } else { Pass::Prediction }, inputs.into())
    }

    /// The trunk's features, as observations for another network that uses the trunk without training it.
    pub fn features(&mut self, observations: &Observations) -> Result<Observations> {
        Ok(Observations::from(&self.evaluate(Pass::Features, observations.into())?))
    }

    fn evaluate(&mut self, pass: Pass, inputs: Inputs) -> Result<Array2<f32>> {
        let (name, input, observations) = (&self.name, &self.plan.input, inputs.observations);
        ensure!(
            !observations.is_empty()
                && observations.element() == input.element()
                && observations.shape() == input.shape(),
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
        let outputs = self.backend.evaluate(pass, inputs)?;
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
        self.backend.backward(output_gradient)
    }

    /// The gradient with respect to the last `forward`'s actions, or to its observations if the network takes no
    /// actions. The parameters' gradients are left as they are.
    pub fn input_gradient(&mut self, output_gradient: &Array2<f32>) -> Result<Array2<f32>> {
        self.check_output_gradient(output_gradient)?;
        let has_one = self.plan.action_inputs > 0 || self.plan.input.shape().len() == 1;
        ensure!(has_one, "`{}` gives gradients for actions and for vectors, not for {}", self.name, self.plan.input);
        self.backend.input_gradient(output_gradient)
    }

    /// The rate at which the last `forward`'s outputs change as the parameters move in `direction`.
    pub fn jacobian_vector_product(&mut self, direction: &[f32]) -> Result<Array2<f32>> {
        self.rows()?;
        self.check_flat(direction)?;
        self.backend.jacobian_vector_product(direction)
    }

    /// Clips the gradients, takes an optimiser step, clears them, and moves the target if that is due.
    pub fn step(&mut self) -> Result<()> {
        let Training { optimizer, learning_rate, epsilon, max_gradient_norm, target, ranks } = self.training;
        self.remembered_rows = None;
        if ranks.count() > 1 {
            self.set_gradients(&self.gradients()?)?;
        }
        if let Some(norm) =
            self.backend.step(optimizer.step(self.updates + 1, learning_rate, epsilon, max_gradient_norm))?
        {
            self.check_gradient_norm(norm)?;
        }
        self.updates += 1;
        match target {
            Some(target) if self.updates.is_multiple_of(target.period_updates) => {
                self.backend.move_target(target.rate as f32)
            }
            _ => Ok(()),
        }
    }

    /// Draws new noise for the noisy layers, and other noise for those of the target. It holds until the next draw.
    pub fn draw_noise(&mut self) -> Result<()> {
        if self.plan.noise_len == 0 {
            return Ok(());
        }
        self.remembered_rows = None;
        for buffer in [Buffer::Noise, Buffer::TargetNoise] {
            let normals = (0..self.plan.noise_len).map(|_| self.random.normal());
            self.backend.write(buffer, &normals.map(|x| x.abs().sqrt().copysign(x)).collect::<Vec<_>>())?;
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
        Ok(self.backend.read(Buffer::GradientNorm)?[0])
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

    /// Where it runs. This is never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.device
    }

    /// All the parameters, flat. Their order is the same on every device.
    pub fn parameters(&self) -> Result<Vec<f32>> {
        self.backend.read(Buffer::Parameters)
    }

    /// Replaces the parameters. The target stays as it is.
    pub fn set_parameters(&mut self, parameters: &[f32]) -> Result<()> {
        self.check_flat(parameters)?;
        self.remembered_rows = None;
        self.backend.write(Buffer::Parameters, parameters)
    }

    /// The gradients added up since the last step, in the order of the parameters. With several
    /// [`ranks`](ApproximationBuilder::ranks) they are the average, and every rank must make this call.
    pub fn gradients(&self) -> Result<Vec<f32>> {
        let mut gradients = self.backend.read(Buffer::Gradients)?;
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
        self.backend.write(Buffer::Gradients, gradients)
    }

    /// A copy to act with: the same weights on the same device, with one thread, no target and no noise.
    pub fn frozen(&self) -> Result<Self> {
        let mut backend = builder::backend(&self.plan, self.device, 1)?;
        backend.write(Buffer::Parameters, &self.parameters()?)?;
        Ok(Self {
            name: self.name.clone(),
            plan: Arc::clone(&self.plan),
            backend,
            training: Training { target: None, ..self.training },
            random: self.random.clone(),
            updates: 0,
            remembered_rows: None,
            ..*self
        })
    }

    /// Starts to make another of the same layers, on the same device.
    pub(crate) fn sibling(&self) -> ApproximationBuilder {
        Self::builder(self.plan.network.clone()).name(&self.name).device(self.device)
    }

    /// Replaces the parameters, and those of the target.
    pub(crate) fn start_from(&mut self, parameters: &[f32]) -> Result<()> {
        self.set_parameters(parameters)?;
        self.training.target.map_or(Ok(()), |_| self.backend.move_target(1.0))
    }

    fn rows(&self) -> Result<usize> {
        let missing = || Error::invalid(format!("`{}` needs a `forward` with its present weights first", self.name));
        self.remembered_rows.ok_or_else(missing)
    }

    fn check_output_gradient(&self, gradient: &Array2<f32>) -> Result<()> {
        let (needed, given) = ((self.rows()?, self.plan.outputs), gradient.dim());
        ensure!(given == needed, "the outputs of `{}` are {needed:?}, but their gradient is {given:?}", self.name);
        if all_finite(gradient) { Ok(()) } else { Err(self.not_finite("the loss")) }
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
        let message = format!("{what} of `{}` is not finite after {} updates", self.name, self.updates);
        let cure = if self.updates > 0 { "; a lower learning rate or smaller rewards may help" } else { "" };
        Error::new(ErrorKind::NonFinite, message + cure)
    }

    fn checkpoint_buffer(&mut self, archive: &mut Archive, name: &str, buffer: Buffer) -> Result<()> {
        let mut values = self.backend.read(buffer)?;
        archive.array(name, &mut values)?;
        if archive.is_loading() { self.backend.write(buffer, &values) } else { Ok(()) }
    }
}

fn all_finite(values: &Array2<f32>) -> bool {
    // Without an early exit, this loop uses vector instructions.
    values.fold(true, |finite, value| finite & value.is_finite())
}

impl Checkpoint for Approximation {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let mut parameters = self.parameters()?;
        if !archive.is_loading() && !parameters.iter().all(|value| value.is_finite()) {
            // A GPU does not report its gradients as it goes, and these must not replace the last good weights.
            return Err(self.not_finite("a weight"));
        }
        for array in &self.plan.parameters {
            archive.learned(&array.name, &array.shape, &mut parameters[array.range.clone()])?;
        }
        if archive.is_loading() {
            self.start_from(&parameters)?;
        }
        if archive.is_model() {
            return Ok(());
        }
        if self.training.target.is_some() {
            self.checkpoint_buffer(archive, "target", Buffer::Target)?;
        }
        self.checkpoint_buffer(archive, "mean_gradients", Buffer::MeanGradients)?;
        self.checkpoint_buffer(archive, "mean_squares", Buffer::MeanSquares)?;
        self.checkpoint_buffer(archive, "noise", Buffer::Noise)?;
        self.checkpoint_buffer(archive, "target_noise", Buffer::TargetNoise)?;
        self.checkpoint_buffer(archive, "gradient_norm", Buffer::GradientNorm)?;
        archive.value("learning_rate", &mut self.training.learning_rate)?;
        archive.value("updates", &mut self.updates)?;
        archive.child("random", &mut self.random)
    }
}

impl fmt::Debug for Approximation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Approximation");
        fields.field("name", &self.name).field("parameters", &self.plan.parameter_count());
        fields.field("device", &self.device).finish_non_exhaustive()
    }
}
