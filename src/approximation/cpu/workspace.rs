//! One pass through a whole network, with every buffer that it needs.

use super::chain::{Chain, Context, Motion, Wanted};
use super::image_stage::ImageStage;
use super::vector::{put_columns, sized, take_columns};
use crate::approximation::plan::Plan;
use crate::environments::Observations;

pub(super) struct Workspace {
    image_stage: Option<ImageStage>,
    /// The trunk's input: the observations, or what the image stage made of them.
    flat: Vec<f32>,
    trunk: Chain,
    features: usize,
    actions: usize,
    /// The heads' input, if there are actions to join to the features.
    joined: Vec<f32>,
    heads: Chain,
    joined_gradient: Vec<f32>,
    part_gradient: Vec<f32>,
    flat_gradient: Vec<f32>,
}

impl Workspace {
    pub fn new(plan: &Plan) -> Self {
        Self {
            image_stage: (!plan.image_stage.is_empty()).then(|| ImageStage::new(&plan.image_stage)),
            flat: Vec::new(),
            trunk: Chain::new(&plan.trunk),
            features: plan.features,
            actions: plan.action_inputs,
            joined: Vec::new(),
            heads: Chain::new(&plan.heads),
            joined_gradient: Vec::new(),
            part_gradient: Vec::new(),
            flat_gradient: Vec::new(),
        }
    }

    pub fn features(&mut self, context: Context, observations: &Observations) -> &[f32] {
        match (&mut self.image_stage, observations.as_floats()) {
            (Some(stage), _) => stage.forward(context, observations, &mut self.flat),
            (None, Some(floats)) => floats.clone_into(&mut self.flat),
            (None, None) => {
                self.flat.clear();
                self.flat.extend(observations.raw().iter().map(|&byte| f32::from(byte) / 255.0));
            }
        }
        self.trunk.forward(context, &self.flat)
    }

    /// Follows `features`.
    pub fn outputs(&mut self, context: Context, actions: &[f32]) -> &[f32] {
        let features = self.trunk.output(&self.flat);
        if self.actions == 0 {
            return self.heads.forward(context, features);
        }
        join(&mut self.joined, (features, self.features), (actions, self.actions));
        self.heads.forward(context, &self.joined)
    }

    fn backward_heads(&mut self, context: Context, upstream: &[f32], gradients: Option<&mut [f32]>, to_input: bool) {
        let input = if self.actions == 0 { self.trunk.output(&self.flat) } else { &self.joined };
        let wanted = Wanted { parameters: gradients, input: to_input.then_some(&mut self.joined_gradient) };
        self.heads.backward(context, input, upstream, wanted);
    }

    pub fn backward(&mut self, context: Context, upstream: &[f32], gradients: &mut [f32]) {
        let trunk_learns = self.image_stage.is_some() || self.trunk.has_parameters();
        self.backward_heads(context, upstream, Some(gradients), trunk_learns);
        if !trunk_learns {
            return;
        }
        if self.actions == 0 {
            std::mem::swap(&mut self.part_gradient, &mut self.joined_gradient);
        } else {
            take_columns(
                &mut self.part_gradient,
                &self.joined_gradient,
                self.features + self.actions,
                0..self.features,
            );
        }
        let wanted = Wanted {
            parameters: Some(gradients),
            input: self.image_stage.is_some().then_some(&mut self.flat_gradient),
        };
        self.trunk.backward(context, &self.flat, &self.part_gradient, wanted);
        if let Some(stage) = &mut self.image_stage {
            stage.backward(context, &self.flat_gradient, gradients);
        }
    }

    pub fn input_gradient(&mut self, context: Context, upstream: &[f32]) -> &[f32] {
        self.backward_heads(context, upstream, None, true);
        let width = self.features + self.actions;
        if self.actions > 0 {
            take_columns(&mut self.part_gradient, &self.joined_gradient, width, self.features..width);
        } else {
            let wanted = Wanted { parameters: None, input: Some(&mut self.part_gradient) };
            self.trunk.backward(context, &self.flat, &self.joined_gradient, wanted);
        }
        &self.part_gradient
    }

    pub fn tangent(&mut self, context: Context, direction: &[f32]) -> Vec<f32> {
        let flat = match &mut self.image_stage {
            Some(stage) => stage.tangent(context, direction),
            None => vec![0.0; self.flat.len()],
        };
        let features = self.trunk.tangent(context, &self.flat, Motion { parameters: direction, input: &flat });
        if self.actions == 0 {
            return self.heads.tangent(
                context,
                self.trunk.output(&self.flat),
                Motion { parameters: direction, input: &features },
            );
        }
        let mut joined = vec![0.0; self.joined.len()];
        put_columns(&mut joined, self.features + self.actions, 0..self.features, &features);
        self.heads.tangent(context, &self.joined, Motion { parameters: direction, input: &joined })
    }
}

/// Sets two matrices, each given with its width, side by side.
fn join(joined: &mut Vec<f32>, (left, left_width): (&[f32], usize), (right, right_width): (&[f32], usize)) {
    let width = left_width + right_width;
    let joined = sized(joined, left.len() + right.len());
    put_columns(joined, width, 0..left_width, left);
    put_columns(joined, width, left_width..width, right);
}
