//! Each of a plan's operations in libtorch. An image is (batch, row, column, channel).

use tch::{Kind, Tensor};

use super::pass::TorchPass;
use super::{arithmetic, recurrent, sets};
use crate::Result;
use crate::approximation::arithmetic::Function;
use crate::approximation::backend::observation_bytes;
use crate::approximation::linalg::Floats;
use crate::approximation::plan::*;
use crate::environments::ElementType;

impl TorchPass<'_> {
    pub fn operation(&self, node: &Node, inputs: &[&Tensor]) -> Result<Tensor> {
        Ok(match &node.operation {
            &Operation::Observation { part, divisor } => self.observation(part, divisor, node.shape)?,
            Operation::Input { input, columns } if self.batch.inputs[*input].is_empty() => {
                let (rows, width) = (self.batch.sequences, columns.len());
                self.upload(&vec![0.0_f32; rows * width], &[rows, width])?
            }
            Operation::Input { input, columns } => {
                let (whole, width) = (self.batch.inputs[*input], self.plan().inputs[*input].width);
                narrow(&self.upload(whole, &[whole.len() / width, width])?, columns)?.f_contiguous()?
            }
            Operation::Constant(values) => self.array(values).f_expand([self.batch.rows as i64, -1], false)?,
            Operation::Flatten => inputs[0].f_flatten(1, -1)?,
            Operation::Columns(columns) => narrow(inputs[0], columns)?,
            Operation::SelectRows if self.batch.selected.is_empty() => inputs[0].shallow_clone(),
            Operation::SelectRows => {
                let rows = Vec::from_iter(self.batch.selected.iter().map(|&row| row as i64));
                inputs[0].f_index_select(0, &self.upload(&rows, &[rows.len()])?)?
            }
            Operation::Concatenate => Tensor::f_cat(inputs, -1)?,
            Operation::Sum => inputs[0].f_add(inputs[1])?,
            Operation::Activation(function) => arithmetic::function(Function::Activation(*function), inputs[0])?,
            Operation::Arithmetic(expression) => arithmetic::run(expression, inputs[0])?,
            Operation::Dense(affine) => self.dense(affine, inputs[0])?,
            Operation::Noisy { mean, deviation, noise } => {
                let noise = self.noise(noise)?.f_split_with_sizes([mean.inputs as i64, mean.outputs as i64], 0)?;
                self.dense(mean, inputs[0])?
                    .f_addcmul(&self.dense(deviation, &inputs[0].f_mul(&noise[0])?)?, &noise[1])?
            }
            Operation::Convolution(window, affine) => {
                let [stride, padding] = [window.stride, window.padding].map(|size| [size as i64; 2]);
                self.product(affine, inputs[0], |[images, weights, biases]| {
                    let weights = permuted(weights, [3, 2, 0, 1])?;
                    channels_first(images, |images| images.f_conv2d(&weights, Some(biases), stride, padding, [1; 2], 1))
                })?
            }
            Operation::Pooling(window, takes) => {
                let [kernel, stride, padding] =
                    [window.kernel, window.stride, window.padding].map(|size| [size as i64; 2]);
                channels_first(inputs[0], |images| match takes {
                    Statistic::Max => images.f_max_pool2d(kernel, stride, padding, [1; 2], false),
                    // With padding, PyTorch 2.11 gives a channels-last view a wrong gradient on CUDA (its issue 188344).
                    Statistic::Average => {
                        images.f_contiguous()?.f_avg_pool2d(kernel, stride, padding, false, true, None)
                    }
                })?
            }
            Operation::Embedding(layer) => self.embedding(layer, inputs[0])?,
            Operation::LayerNorm(LayerNorm { gains, biases, has_relu }) => {
                let (width, gains, biases) = (gains.len() as i64, self.array(gains), self.array(biases));
                let normed =
                    inputs[0].f_layer_norm([width], Some(gains), Some(biases), LAYER_NORM_EPSILON.into(), true)?;
                relu_if(*has_relu, normed)?
            }
            Operation::BatchNorm(layer) => relu_if(layer.has_relu, self.batch_norm(layer, inputs[0])?)?,
            Operation::Recurrent(layer) => recurrent::unroll(self, layer, inputs[0], inputs[1])?,
            &Operation::Dueling { actions, atoms } => {
                let streams = inputs[0].f_reshape([-1, actions as i64 + 1, atoms as i64])?;
                let (value, advantages) = (streams.f_narrow(1, 0, 1)?, streams.f_narrow(1, 1, actions as i64)?);
                advantages.f_sub(&advantages.f_mean_dim(1, true, Kind::Float)?)?.f_add(&value)?.f_flatten(1, -1)?
            }
            Operation::QuantileEmbedding { count, embedding, fractions } => {
                let mut cosines = Floats::new();
                write_cosines(*count, self.batch.inputs[*fractions], &mut cosines);
                let embedded = self.dense(embedding, &self.upload(&cosines, &[cosines.len() / COSINES, COSINES])?)?;
                let by_row = [-1, *count as i64, embedding.outputs as i64];
                inputs[0].f_unsqueeze(1)?.f_mul(&embedded.f_view(by_row)?)?.f_flatten(0, 1)?
            }
            &Operation::QuantileTranspose { count } => {
                let by_row = [-1, count as i64, (node.shape.width() / count) as i64];
                inputs[0].f_reshape(by_row)?.f_transpose(1, 2)?.f_flatten(1, 2)?
            }
            &Operation::Set(operation) => sets::run(operation, node.shape.width(), inputs)?,
            Operation::CustomTrunk => self.custom_trunk(inputs[0])?,
        })
    }

    /// Bytes cross to the device as bytes, a quarter of the size of floats, and are put in order before they grow.
    fn observation(&self, part: Option<usize>, divisor: f32, shape: Shape) -> Result<Tensor> {
        let (rows, element, mut buffer) = (self.batch.rows, self.plan().space_of(part).element(), Vec::new());
        let raw = observation_bytes(self.plan(), part, &self.batch, &mut buffer);
        let sizes = match shape {
            Shape::Image(Grid { channels, height, width }) => vec![rows, channels, height, width],
            _ => vec![rows, shape.size()],
        };
        let values = match element {
            ElementType::F32 => self.upload::<f32>(bytemuck::cast_slice(raw), &sizes),
            ElementType::U8 => self.upload(raw, &sizes),
        }?;
        let values = if let Shape::Image(_) = shape { values.f_permute([0, 2, 3, 1])?.f_contiguous()? } else { values };
        Ok(match element {
            ElementType::F32 => values,
            ElementType::U8 => values.f_to_kind(Kind::Float)?.f_div_scalar_(f64::from(divisor))?,
        })
    }

    pub fn dense(&self, affine: &Affine, input: &Tensor) -> Result<Tensor> {
        self.product(affine, input, |[input, weights, biases]| Ok(biases.f_addmm(input, weights)?))
    }

    /// Makes a call on an input, the weights and the biases, in the pass's precision.
    fn product(
        &self,
        affine: &Affine,
        input: &Tensor,
        call: impl FnOnce([&Tensor; 3]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let operands = [input, self.array(&affine.weights), self.array(&affine.biases)];
        if !self.precision.rounds(affine.inputs, affine.outputs) {
            return relu_if(affine.has_relu, call(operands)?);
        }
        let [input, weights, biases] = operands.map(|operand| operand.f_to_kind(Kind::BFloat16));
        relu_if(affine.has_relu, call([&input?, &weights?, &biases?])?.f_to_kind(Kind::Float)?)
    }

    fn embedding(&self, layer: &Embedding, input: &Tensor) -> Result<Tensor> {
        let offsets = self.upload(&Vec::from_iter(layer.offsets().map(|offset| offset as i64)), &[layer.tables])?;
        let numbers = input.f_nan_to_num(0.0, None, None)?.f_round()?.f_clamp(0.0, layer.count as f64 - 1.0)?;
        let indices = numbers.f_to_kind(Kind::Int64)?.f_add(&offsets)?;
        let vectors = Tensor::f_embedding(&self.array(&layer.vectors).f_flatten(0, 1)?, &indices, -1, false, false)?;
        Ok(if layer.is_summed { vectors.f_sum_dim_intlist(3, false, Kind::Float) } else { vectors.f_flatten(1, -1) }?)
    }

    fn batch_norm(&self, layer: &BatchNorm, input: &Tensor) -> Result<Tensor> {
        let deviation_of = |variances: &Tensor| variances.f_add_scalar(f64::from(BatchNorm::EPSILON))?.f_sqrt();
        // Changing these does not count as a change to the weights, with which they share a buffer.
        let [means, variances, count] =
            [&layer.means, &layer.variances, &layer.count].map(|range| self.array(range).f_data());
        let (mut means, mut variances, mut count) = (means?, variances?, count?);
        let running_deviations = deviation_of(&variances)?;
        let standardised = if self.batch.is_learning {
            let own_means = input.f_mean_dim(0, false, Kind::Float)?;
            let centred = input.f_sub(&own_means)?;
            let own_variances = centred.f_square()?.f_mean_dim(0, false, Kind::Float)?;
            let (deviations, [factor, reach]) = (deviation_of(&own_variances)?, BatchNorm::LIMITS.map(f64::from));
            let (damping, momentum) =
                (self.batch.statistics_damping, BatchNorm::momentum(self.batch.statistics_damping));
            let corrects = count.f_ge(f64::from(layer.renormalizes_after(damping)))?;
            let stretches = deviations.f_detach()?.f_div(&running_deviations)?.f_clamp(factor.recip(), factor)?;
            let shifts = own_means.f_detach()?.f_sub(&means)?.f_div(&running_deviations)?.f_clamp(-reach, reach)?;
            let _ = means.f_lerp_(&own_means.f_detach()?, f64::from(momentum))?;
            let _ = variances.f_lerp_(&own_variances.f_detach()?, f64::from(momentum))?;
            let _ = count.f_add_scalar_(1.0)?;
            let stretched = centred.f_div(&deviations)?.f_mul(&stretches.f_where_scalarother(&corrects, 1.0)?)?;
            stretched.f_add(&shifts.f_mul(&corrects)?)?
        } else {
            input.f_sub(&means)?.f_div(&running_deviations)?
        };
        Ok(self.array(&layer.biases).f_addcmul(&standardised, self.array(&layer.gains))?)
    }
}

fn narrow(matrix: &Tensor, columns: &std::ops::Range<usize>) -> Result<Tensor> {
    Ok(matrix.f_narrow(1, columns.start as i64, columns.len() as i64)?)
}

fn relu_if(has_relu: bool, output: Tensor) -> Result<Tensor> {
    Ok(if has_relu { output.f_relu()? } else { output })
}

/// On MPS, a convolution reads a strided view wrongly, and gives no error.
fn permuted(tensor: &Tensor, axes: [i64; 4]) -> Result<Tensor> {
    let view = tensor.f_permute(axes)?;
    Ok(if view.device() == tch::Device::Mps { view.f_contiguous()? } else { view })
}

/// Makes a call that takes and gives images with their channels first.
fn channels_first(images: &Tensor, call: impl FnOnce(Tensor) -> Result<Tensor, tch::TchError>) -> Result<Tensor> {
    Ok(call(permuted(images, [0, 3, 1, 2])?)?.f_permute([0, 2, 3, 1])?)
}
