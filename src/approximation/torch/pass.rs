//! One pass through a plan on libtorch, and what its operations read.

use std::ops::Range;
use std::sync::Arc;

use tch::Tensor;
use tch::nn::ModuleT;

use crate::approximation::backend::PassInput;
use crate::approximation::device::runtime::{dimensions, upload, without_panic};
use crate::approximation::device::stream::with_own_stream;
use crate::approximation::linalg::Precision;
use crate::approximation::plan::{Parameter, Plan};
use crate::{Error, Result};

/// A view of each array of one flat buffer. Writing to the buffer changes them all.
pub struct Weights {
    plan: Arc<Plan>,
    arrays: Vec<Tensor>,
    noise: Tensor,
    custom_trunk: Option<Box<dyn ModuleT>>,
}

pub fn part(flat: &Tensor, range: &Range<usize>) -> Result<Tensor> {
    Ok(flat.f_narrow(0, range.start as i64, range.len() as i64)?)
}

fn view(flat: &Tensor, array: &Parameter) -> Result<Tensor> {
    Ok(part(flat, &array.range)?.f_view(dimensions(&array.shape).as_slice())?)
}

impl Weights {
    pub fn new(plan: Arc<Plan>, flat: &Tensor, noise: Tensor) -> Result<Self> {
        let (mut arrays, mut custom_trunk) = (Vec::new(), None);
        if let Some(trunk) = &plan.custom_trunk {
            let instance = trunk.instantiate(&plan.observation_space, flat.device(), 0)?;
            for ((_, mut variable), array) in instance.variables.into_iter().zip(&plan.parameters) {
                variable.f_set_data(&view(flat, array)?)?;
                arrays.push(variable);
            }
            custom_trunk = Some(instance.module);
        }
        for array in &plan.parameters[arrays.len()..] {
            arrays.push(view(flat, array)?.f_detach()?.f_set_requires_grad(!array.is_statistic)?);
        }
        Ok(Self { plan, arrays, noise, custom_trunk })
    }

    /// Each array that is learned, with the same array's part of another flat buffer.
    pub fn leaves_beside(&self, flat: &Tensor) -> Result<Vec<(Tensor, Tensor)>> {
        let learned = self.arrays.iter().zip(&self.plan.parameters).filter(|(leaf, _)| leaf.requires_grad());
        learned.map(|(leaf, array)| Ok((leaf.shallow_clone(), view(flat, array)?))).collect()
    }
}

pub struct TorchPass<'a> {
    pub batch: PassInput<'a>,
    pub weights: &'a Weights,
    pub precision: Precision,
}

impl<'a> TorchPass<'a> {
    /// The value of each node up to and including `last`. In a pass that is saved, gradients reach the vectors that it is given.
    pub fn run(&self, last: usize, is_saved: bool) -> Result<Vec<Tensor>> {
        let mut values = Vec::<Tensor>::new();
        for node in &self.plan().nodes[..=last] {
            let value = self.operation(node, &Vec::from_iter(node.inputs.iter().map(|&input| &values[input])))?;
            let is_given = is_saved && node.inputs.is_empty() && node.parameters.is_empty() && value.dim() == 2;
            values.push(if is_given { value.f_detach()?.f_set_requires_grad(true)? } else { value });
        }
        Ok(values)
    }

    pub fn plan(&self) -> &'a Plan {
        &self.weights.plan
    }

    pub fn array(&self, range: &Range<usize>) -> &'a Tensor {
        &self.weights.arrays[self.weights.plan.parameters.partition_point(|array| array.range.end <= range.start)]
    }

    pub fn noise(&self, range: &Range<usize>) -> Result<Tensor> {
        part(&self.weights.noise, range)
    }

    pub fn upload<T: tch::kind::Element>(&self, values: &[T], shape: &[usize]) -> Result<Tensor> {
        upload(values, shape, self.weights.noise.device())
    }

    /// The observations are flat, and so is the result.
    pub fn custom_trunk(&self, observations: &Tensor) -> Result<Tensor> {
        let module = self.weights.custom_trunk.as_ref().ok_or_else(|| Error::invalid("there is no custom trunk"))?;
        let shaped = observations
            .f_view([vec![-1], dimensions(self.weights.plan.observation_space.shape())].concat().as_slice())?;
        let run = |train| without_panic("the custom trunk", || module.forward_t(&shaped, train));
        let (device, seed) = (shaped.device(), self.batch.seed);
        let features = if self.batch.is_learning { with_own_stream(device, seed, || run(true)) } else { run(false) }?;
        Ok(features.f_flatten(1, -1)?)
    }
}
