use serde::{Deserialize, Serialize};

/// The rule that turns gradients into steps. Its learning rate and epsilon are set apart from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Optimizer {
    /// `adam`: Kingma and Ba 2015, with β₂ at 0.999 and β₁ at 0.9 unless told, as in PyTorch.
    #[default]
    #[serde(rename = "adam")]
    Adam,
    /// `rmsprop`: PyTorch's form, with a decay of 0.99. Epsilon is added to the root.
    #[serde(rename = "rmsprop")]
    RmsProp,
    /// `rmsprop_tf`: TensorFlow 1's form, on which A2C was tuned. Epsilon is under the root, and the mean square
    /// starts at 1, so the first steps are far smaller.
    #[serde(rename = "rmsprop_tf")]
    RmsPropTf,
}

/// An optimiser and its numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OptimizerSettings {
    pub optimizer: Optimizer,
    pub learning_rate: f64,
    pub epsilon: f64,
    pub adam_beta1: f64,
    pub weight_decay: f64,
    pub weight_norm: bool,
    pub max_gradient_norm: f64,
}

/// One step of any optimiser, for a gradient g that has been clipped:
///
/// ```text
/// m ← mean_decay · m + (1 − mean_decay) · g
/// v ← square_decay · v + (1 − square_decay) · g²
/// θ ← kept · θ − size · m / (√(v + inner_epsilon) + outer_epsilon)
/// ```
#[derive(Clone, Copy, Debug)]
pub(crate) struct OptimizerStep {
    pub max_gradient_norm: f32,
    pub kept: f32,
    pub size: f32,
    pub mean_decay: f64,
    pub square_decay: f64,
    pub inner_epsilon: f32,
    pub outer_epsilon: f32,
    /// Whether the weights of each unit of a dense layer are then scaled to a length of 1.
    pub weight_norm: bool,
}

/// PyTorch adds this to the norm that it divides by when it clips.
pub(crate) const CLIP_EPSILON: f32 = 1e-6;

/// Under weight norm, a unit's weights are divided by at least this, so that zeros stay finite.
pub(crate) const LEAST_LENGTH: f32 = 1e-8;

impl Optimizer {
    pub(crate) fn initial_square(self) -> f32 {
        f32::from(self == Self::RmsPropTf)
    }
}

impl OptimizerStep {
    /// Step `number`, counted from 1.
    pub fn new(settings: OptimizerSettings, number: u64) -> Self {
        let OptimizerSettings {
            optimizer,
            learning_rate,
            epsilon,
            max_gradient_norm,
            adam_beta1,
            weight_decay,
            weight_norm,
        } = settings;
        let rmsprop = Self {
            max_gradient_norm: max_gradient_norm as f32,
            kept: (1.0 - learning_rate * weight_decay).max(0.0) as f32,
            size: learning_rate as f32,
            mean_decay: 0.0,
            square_decay: 0.99,
            inner_epsilon: 0.0,
            outer_epsilon: epsilon as f32,
            weight_norm,
        };
        match optimizer {
            Optimizer::RmsProp => rmsprop,
            Optimizer::RmsPropTf => Self { inner_epsilon: epsilon as f32, outer_epsilon: 0.0, ..rmsprop },
            Optimizer::Adam => {
                let (mean_decay, square_decay) = (adam_beta1, 0.999_f64);
                // Both corrections for the moments' start at zero fold into the size and epsilon.
                let root_share = (1.0 - square_decay.powf(number as f64)).sqrt();
                let size = (learning_rate * root_share / (1.0 - mean_decay.powf(number as f64))) as f32;
                Self { size, mean_decay, square_decay, outer_epsilon: (epsilon * root_share) as f32, ..rmsprop }
            }
        }
    }
}
