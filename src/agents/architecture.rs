use std::f32::consts::SQRT_2;

use super::{CommonHyperparameters, Recurrent, Setup};
use crate::approximation::{CustomTrunk, Init, Layer, Role};
use crate::environments::{ElementType, Space};

/// The channels, kernel and stride of Mnih et al. 2015.
const NATURE: [[usize; 3]; 3] = [[32, 8, 4], [64, 4, 2], [64, 3, 1]];
/// The features of an image that is not a small grid.
const FEATURES: usize = 256;
/// The width of the embedding of each byte in a small grid.
const EMBEDDING: usize = 8;
/// The batches for which CrossQ keeps to plain batch norm.
const RENORM_WARM_UP: usize = 100_000;

/// The layers that the common hyperparameters describe, in parts from which an algorithm makes its networks.
#[derive(Clone, Copy, Debug)]
pub struct Architecture<'a> {
    pub(super) settings: &'a CommonHyperparameters,
    pub(super) setup: &'a Setup,
    role: Role,
    custom: Option<&'a CustomTrunk>,
    style: HiddenStyle,
    recurrent: (Recurrent, usize),
}

/// What the widths of [`Architecture::dense`] are made into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HiddenStyle {
    /// A dense layer each.
    Plain,
    /// A dense layer each, with batch renormalisation before the first and after each, as in CrossQ (Bhatt et al. 2024).
    BatchNorm,
    /// A residual block each, which is four times as wide within, and a layer norm after the last, as in SimBa (Lee et al. 2025).
    /// Vector observations are first standardised by their running statistics.
    Residual,
    /// A dense layer each, with batch norm before the first and before each activation, as in XQC (Palenicek et al. 2025).
    PreActivationNorm,
}

impl<'a> Architecture<'a> {
    /// The architecture of a network in this role. Only a [`Role::Critic`] reads privileged parts.
    pub fn new(settings: &'a CommonHyperparameters, setup: &'a Setup, role: Role) -> Self {
        let serves = |given: Role| given == role || given == Role::Both || role == Role::Both;
        let custom = setup.trunks.iter().rfind(|(given, _)| serves(*given)).map(|(_, trunk)| trunk);
        Self { settings, setup, role, custom, style: HiddenStyle::Plain, recurrent: (Recurrent::None, 0) }
    }

    /// Sets the style of the hidden layers.
    #[must_use]
    pub fn with_style(self, style: HiddenStyle) -> Self {
        Self { style, ..self }
    }

    /// Ends the [`encoder`](Self::encoder) with a recurrent layer of this kind and width.
    #[must_use]
    pub fn with_recurrent(self, kind: Recurrent, width: usize) -> Self {
        Self { recurrent: (kind, width), ..self }
    }

    /// The layers that take the observation: a custom trunk, the `layers`, or those of each image and each set, and then any recurrent
    /// layer. What that layer reads is also passed on beside it, so the present observation need not be learned through it.
    pub fn encoder(self) -> Vec<Layer> {
        let (kind, width) = self.recurrent;
        let branch = |cell| Layer::concatenate([Vec::new(), vec![cell]]);
        self.stateless_encoder().into_iter().chain(kind.layer(width).map(branch)).collect()
    }

    fn stateless_encoder(self) -> Vec<Layer> {
        if let Some(trunk) = self.custom {
            return vec![Layer::custom(trunk.clone())];
        }
        if !self.settings.layers.is_empty() {
            return self.own_layers();
        }
        let space = &self.setup.observation_space;
        let is_vector = !space.has_images() && !space.has_bytes_among_parts() && self.settings.convolutions.is_empty();
        let by_parts = Vec::from_iter(self.needs_parts().then(|| Layer::parts(self.encoders())));
        if self.style == HiddenStyle::Residual && is_vector {
            // Unlike preprocessing, this treats old transitions and new ones alike.
            return [by_parts, vec![Layer::batch_renorm(0)]].concat();
        }
        if !self.needs_parts() && (space.parts().is_empty() || !space.has_images() && !space.has_bytes_among_parts()) {
            return self.convolutions_of(space);
        }
        vec![Layer::parts(self.encoders())]
    }

    /// Whether the observation must not be read as one vector, even if it could be.
    fn needs_parts(self) -> bool {
        self.setup.observation_space.has_sets() || !self.setup.facts.privileged.is_empty()
    }

    fn may_read(self, part: &str) -> bool {
        self.role == Role::Critic || !self.setup.facts.is_privileged(part)
    }

    /// The default layers of each part that it may read.
    fn encoders(self) -> Vec<(String, Vec<Layer>)> {
        let encoder = |space: &Space| match space {
            _ if space.has_sets() => {
                self.settings.member_layers.iter().flat_map(|&width| self.of_members(Layer::dense(width))).collect()
            }
            _ if space.is_image() => self.convolutions_of(space),
            _ => Vec::new(),
        };
        let parts = self.setup.observation_space.parts().iter().filter(|part| self.may_read(part.name()));
        parts.map(|part| (part.name().to_owned(), encoder(part.space()))).collect()
    }

    /// `layer` as a hidden layer on members. A batch has any number of those, so a layer norm stands in for the style's own.
    pub(super) fn of_members(self, layer: Layer) -> Vec<Layer> {
        let mut layers = self.hidden(layer);
        if self.style != HiddenStyle::Plain && !self.settings.layer_norm {
            layers.insert(1, Layer::norm());
        }
        layers
    }

    /// The `layers`, fitted to the sets and the privileged parts.
    pub(super) fn own_layers(self) -> Vec<Layer> {
        let init = if self.settings.orthogonal_init { Init::Orthogonal(SQRT_2) } else { Init::Uniform };
        let mut layers = Vec::from_iter(self.settings.layers.iter().map(|layer| layer.clone().default_init(init)));
        match layers.first().and_then(Layer::encoders) {
            _ if !self.needs_parts() => {}
            None => layers.insert(0, Layer::parts(self.encoders())),
            Some(mut encoders) => {
                let is_unnamed =
                    |part: &String| self.setup.facts.is_privileged(part) && encoders.iter().all(|(own, _)| own != part);
                let unnamed = Vec::from_iter(self.encoders().into_iter().filter(|(part, _)| is_unnamed(part)));
                encoders.retain(|(part, _)| self.may_read(part));
                layers[0] = Layer::parts([encoders, unnamed].concat());
            }
        }
        layers
    }

    fn convolutions_of(self, space: &Space) -> Vec<Layer> {
        let stack = |shapes: &[[usize; 3]]| {
            let convolution = |&[channels, kernel, stride]: &[usize; 3]| Layer::convolution(channels, kernel, stride);
            Vec::from_iter(shapes.iter().flat_map(|shape| self.hidden(convolution(shape))))
        };
        let fits = self.settings.fit_convolutions && self.settings.convolutions.is_empty();
        let (&[_, height, width], true) = (space.shape(), fits) else { return stack(&self.settings.convolutions) };
        match height.min(width) {
            64.. => [stack(&NATURE), self.hidden(Layer::dense(FEATURES))].concat(),
            16.. => [stack(&[[16, 4, 2], [32, 4, 2]]), self.hidden(Layer::dense(FEATURES))].concat(),
            side => {
                let names = (space.element() == ElementType::U8).then(|| Layer::embedding(256, EMBEDDING));
                let [channels, kernel] = self.settings.grid_convolution;
                [Vec::from_iter(names), stack(&[[channels, kernel.min(side), 1]])].concat()
            }
        }
    }

    /// The widths of the dense layers that follow the encoder. A custom trunk has none after it.
    pub fn hidden_widths(self) -> &'a [usize] {
        if self.custom.is_some() { &[] } else { &self.settings.hidden_layers }
    }

    /// Hidden layers of these widths, in its style.
    pub fn dense(self, widths: &[usize]) -> Vec<Layer> {
        let plain = widths.iter().map(|&width| self.hidden(Layer::dense(width)));
        match self.style {
            HiddenStyle::BatchNorm if !widths.is_empty() => {
                let norm = || vec![Layer::batch_renorm(RENORM_WARM_UP)];
                norm().into_iter().chain(plain.flat_map(|layers| [layers, norm()]).flatten()).collect()
            }
            HiddenStyle::PreActivationNorm if !widths.is_empty() => {
                let block = |&width| {
                    let mut layers = self.hidden(Layer::dense(width));
                    layers.insert(layers.len() - 1, Layer::batch_norm());
                    layers
                };
                [Layer::batch_norm()].into_iter().chain(widths.iter().flat_map(block)).collect()
            }
            HiddenStyle::Residual if !widths.is_empty() => {
                let stage = |widths: &[usize]| {
                    let blocks = widths.iter().map(|&width| self.residual_block(width));
                    Vec::from_iter([self.output(Layer::dense(widths[0]), 1.0)].into_iter().chain(blocks))
                };
                widths.chunk_by(PartialEq::eq).flat_map(stage).chain([Layer::norm()]).collect()
            }
            _ => plain.flatten().collect(),
        }
    }

    fn residual_block(self, width: usize) -> Layer {
        let inner =
            [vec![Layer::norm()], self.hidden(Layer::dense(4 * width)), vec![self.output(Layer::dense(width), 1.0)]];
        Layer::residual(inner.concat())
    }

    /// The encoder and all the hidden layers.
    pub fn trunk(self) -> Vec<Layer> {
        [self.encoder(), self.dense(self.hidden_widths())].concat()
    }

    /// A critic's head: hidden layers of these widths, and then so many values.
    pub fn critic_head(self, widths: &[usize], outputs: usize) -> Vec<Layer> {
        [self.dense(widths), vec![self.output(Layer::dense(outputs), 1.0)]].concat()
    }

    /// `layer` as a hidden layer: initialised, normalised if that is asked for, and activated.
    pub fn hidden(self, layer: Layer) -> Vec<Layer> {
        let norm = self.settings.layer_norm.then(Layer::norm);
        let layer = self.output(layer, SQRT_2);
        [layer].into_iter().chain(norm).chain([self.settings.activation.into()]).collect()
    }

    /// `layer` as an output layer. The gain is that of its weights if they are orthogonal.
    pub fn output(self, layer: Layer, gain: f32) -> Layer {
        layer.init(if self.settings.orthogonal_init { Init::Orthogonal(gain) } else { Init::Uniform })
    }
}
