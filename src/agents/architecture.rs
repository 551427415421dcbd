use super::{CommonHyperparameters, Setup};
use crate::approximation::{CustomTrunk, Init, Layer, Role};

/// The layers that the common hyperparameters describe, in parts from which an algorithm makes its networks.
#[derive(Clone, Copy, Debug)]
pub struct Architecture<'a> {
    settings: &'a CommonHyperparameters,
    custom: Option<&'a CustomTrunk>,
}

impl<'a> Architecture<'a> {
    /// The architecture of a network in this role.
    pub fn new(settings: &'a CommonHyperparameters, setup: &'a Setup, role: Role) -> Self {
        let serves = |given: Role| given == role || given == Role::Both || role == Role::Both;
        Self { settings, custom: setup.trunks.iter().rev().find(|(given, _)| serves(*given)).map(|(_, trunk)| trunk) }
    }

    /// The layers that take the observation: a custom trunk, or the convolutions if there are any.
    pub fn encoder(self) -> Vec<Layer> {
        if let Some(trunk) = self.custom {
            return vec![Layer::custom(trunk.clone())];
        }
        let convolution =
            |&[channels, kernel, stride]: &[usize; 3]| self.hidden(Layer::convolution(channels, kernel, stride));
        self.settings.convolutions.iter().flat_map(convolution).collect()
    }

    /// The widths of the dense layers that follow the encoder. A custom trunk has none after it.
    pub fn hidden_widths(self) -> &'a [usize] {
        if self.custom.is_some() { &[] } else { &self.settings.hidden_layers }
    }

    /// Hidden dense layers of these widths.
    pub fn dense(self, widths: &[usize]) -> Vec<Layer> {
        widths.iter().flat_map(|&width| self.hidden(Layer::dense(width))).collect()
    }

    /// The encoder and all the hidden layers.
    pub fn trunk(self) -> Vec<Layer> {
        [self.encoder(), self.dense(self.hidden_widths())].concat()
    }

    /// A head that gives Q(s, a) from features and an action, through hidden layers of these widths.
    pub fn critic_head(self, widths: &[usize]) -> Vec<Layer> {
        [self.dense(widths), vec![self.output(Layer::dense(1), 1.0)]].concat()
    }

    /// `layer` as a hidden layer: initialised, normalised if that is asked for, and activated.
    pub fn hidden(self, layer: Layer) -> Vec<Layer> {
        let norm = self.settings.layer_norm.then(Layer::norm);
        let layer = self.output(layer, std::f32::consts::SQRT_2);
        [layer].into_iter().chain(norm).chain([self.settings.activation.into()]).collect()
    }

    /// `layer` as an output layer. The gain is that of its weights if they are orthogonal.
    pub fn output(self, layer: Layer, gain: f32) -> Layer {
        layer.init(if self.settings.orthogonal_init { Init::Orthogonal(gain) } else { Init::Uniform })
    }
}
