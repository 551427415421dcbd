//! Networks of every kind of layer, and batches for them, for holding one way of running a plan against another.

use ndarray::Array2;

use crate::Result;
use crate::approximation::function::Inputs;
use crate::approximation::layers::{Layer, Network};
use crate::approximation::plan::{ACTIONS, FRACTIONS, HIDDEN_STATE};
use crate::environments::{ElementType, Observation, Observations, Space};
use crate::random::Random;

const BATCH: usize = 11;
/// The sequences of a recurrent network's batch, and the steps of each.
const SEQUENCES: [usize; 2] = [3, 5];

/// Between them these have every kind of layer, each kind of input, and sizes that are all different. Most use tanh,
/// since a finite difference across a ReLU's kink is not its slope.
pub fn sample_networks() -> Result<Vec<(&'static str, Network)>> {
    let network = |space: &Space, trunk: &[&str]| Ok::<_, crate::Error>(Network::new(space, layers(trunk)?));
    let (vector, picture, grid) = (Space::vector(5), Space::bytes(&[3, 15, 17]), Space::floats(&[2, 6, 7], -1.0, 1.0));
    let (dense, tanh) = (Layer::dense, Layer::tanh);
    let nature = ["convolution(32, 8, 4)", "relu", "convolution(64, 4, 2)", "relu", "convolution(64, 3, 1)", "relu"];
    let dueling = "dueling([dense(9), tanh, dense(3)], [noisy(7, 0.5), tanh, dense(12)])";
    let heads = network(&vector, &["dense(19)", "tanh"])?.head([dense(3)]).head([Layer::constant(3, -0.5)]);
    let critic = network(&vector, &["dense(6)", "tanh"])?.with_actions(2);
    let recurrent = network(&grid, &["convolution(2, 3, 2)", "lstm(3)"])?;
    let normed = ["convolution(6, 3, 2)", "norm", "tanh", "convolution(7, 2, 1)", "tanh", "dense(3)"];
    let padded = ["convolution(5, 4, 2, padding=2)", "tanh", "convolution(3, 3, 1, padding=1)"];
    let block = "residual(tanh, convolution(5, 3, 1, padding=1), tanh, convolution(4, 3, 1, padding=1))";
    let branches = "concatenate([], [convolution(3, 3, 1, padding=1), tanh], average_pool(3, 1, padding=1))";
    let mixed = "concatenate([dense(4), tanh], [convolution(2, 3, 2)])";
    let parts = [("goal", Space::vector(3)), ("view", Space::bytes(&[3, 5, 5])), ("gear", Space::discrete(2))];
    let dictionary = Space::dictionary(parts.into_iter().chain([("map", grid.clone())]));
    let encoders = "parts(view=[convolution(2, 2, 2), tanh], goal=dense(4), gear=[], map=convolution(3, 3, 3))";
    // Two frames of each part, which lie among each other.
    let stacked =
        Space::stacked([("a".to_owned(), Space::vector(4)), ("b".to_owned(), Space::vector(6))].into_iter(), 2);
    let smooth = "arithmetic(concatenate(sub(mul(sin(x), softplus(x)), div(cos(x), exp(x))), \
                  add(ln(sqrt(add(square(x), 1))), means(powf(sigmoid(neg(x)), 1.5)))))";
    let grouped = "arithmetic(add(repeat(sub(maxima(x, 3), minima(x, 3)), 3), mul(tile(sums(select(x, [5, 0, 0, 1]), 2), 3), columns(x, 1, 2))))";
    let kinked =
        "arithmetic(add(mul(huber(x, 0.5), is_negative(sub(x, 9))), max(min(abs(add(x, 4)), 7), clamp(x, -6, 6))))";
    let gated = "arithmetic(add(mul(x, sigmoid(x1)), mul(x2, mul(x, [1, 2, 3, 4, 5]))), dense(5), constant(1, 0.5))";
    let sets = Space::dictionary([("a", Space::set(4, 3)), ("b", Space::set(2, 1)), ("c", Space::vector(2))]);
    let on_sets = "parts(a=[dense(5), norm, tanh, residual(dense(5)), pool, dense(6)], b=[], c=[])";
    let pick = "pick([a=3], 7, [tanh, dense(2)])";
    Ok(vec![
        ("sets", network(&sets, &[on_sets, "dense(3)"])?),
        ("picks", network(&sets, &[on_sets, &format!("concatenate([{pick}], [dense(2)])")])?),
        ("picks at quantiles", network(&sets, &[on_sets, &format!("implicit_quantiles(2, {pick})")])?),
        (
            "a picked member",
            network(&sets, &[on_sets])?.with_actions(4).head(layers(&["picked([a=3], 11)", "dense(2)"])?),
        ),
        ("arithmetic on cells", network(&grid, &["convolution(3, 2, 2)", smooth, "convolution(2, 2, 1)"])?),
        ("arithmetic on groups", network(&vector, &["dense(6)", grouped, kinked, "dense(3)"])?),
        ("arithmetic with branches", network(&vector, &[gated, "dense(3)"])?),
        ("dense", network(&vector, &["dense(19)", "relu", "dense(13)", "tanh", "dense(3)"])?),
        ("ELU and GELU", network(&vector, &["dense(19)", "elu", "dense(13)", "gelu", "dense(3)"])?),
        ("SiLU and sigmoid", network(&picture, &["convolution(5, 4, 2)", "silu", "dense(13)", "sigmoid", "dense(3)"])?),
        ("dense on bytes", network(&Space::bytes(&[2, 3, 4]), &["dense(7)", "tanh", "dense(3)"])?),
        ("layer norm", network(&vector, &["dense(19)", "norm", "tanh", "dense(3)"])?),
        ("layer norm and ReLU", network(&vector, &["dense(37)", "norm", "relu", "dense(3)"])?),
        ("batch norm", network(&vector, &["dense(19)", "tanh", "batch_norm", "dense(3)"])?),
        ("batch norm and ReLU", network(&vector, &["dense(37)", "tanh", "batch_norm", "relu", "dense(3)"])?),
        ("noisy", network(&vector, &["noisy(19, 0.5)", "tanh", "noisy(3, 0.5)"])?),
        ("dueling", network(&vector, &["dense(19)", "tanh", dueling])?),
        ("implicit quantiles", network(&vector, &["dense(7)", "tanh", &format!("implicit_quantiles(3, {dueling})")])?),
        ("several heads", heads.head([dense(7), tanh(), dense(1)])),
        ("action inputs", critic.head([dense(9), tanh(), dense(1)]).head([dense(1)])),
        ("convolution", network(&picture, &["convolution(5, 4, 2)", "tanh", "convolution(6, 3, 2)"])?),
        ("convolution with layer norm", network(&Space::floats(&[2, 9, 12], -1.0, 1.0), &normed)?),
        ("padding", network(&picture, &padded)?),
        ("max pooling", network(&grid, &["convolution(3, 1, 1)", "max_pool(3, 2, padding=1)", "dense(2)"])?),
        ("average pooling", network(&grid, &["convolution(5, 2, 1)", "tanh", "average_pool(3, 2, padding=1)"])?),
        ("residual vectors", network(&vector, &["residual(dense(7), tanh, residual(dense(7)), dense(5))", "tanh"])?),
        ("residual images", network(&grid, &["convolution(4, 2, 1)", block, "dense(3)"])?),
        ("concatenated vectors", network(&vector, &["concatenate([dense(4), tanh], [], dense(2))", "dense(3)"])?),
        ("concatenated images", network(&grid, &["convolution(2, 2, 1)", branches, "convolution(3, 2, 2)"])?),
        ("an image beside a vector", network(&grid, &[mixed, "dense(3)"])?),
        ("embedded numbers", network(&Space::floats(&[2, 3], -2.0, 6.0), &["embedding(5, 3)", "tanh", "dense(2)"])?),
        ("embedded cells", network(&Space::bytes(&[2, 4, 5]), &["embedding(70, 3)", "convolution(4, 2, 1)"])?),
        ("parts", network(&dictionary, &[encoders, "dense(3)"])?),
        ("parts as one vector", network(&stacked, &["dense(3)"])?),
        ("parts of stacked frames", network(&stacked, &["parts(b=[dense(3), tanh], a=dense(2))"])?),
        ("LSTM", network(&vector, &["dense(6)", "tanh", "lstm(19)", "dense(3)"])?),
        ("GRU", network(&vector, &["gru(19)", "dense(3)"])?),
        ("several recurrent layers", recurrent.head(layers(&["residual(gru(3))"])?)),
        ("the Nature network", network(&Space::bytes(&[4, 84, 84]), &nature)?.head([dense(512), tanh(), dense(6)])),
    ])
}

pub(super) fn layers(texts: &[&str]) -> Result<Vec<Layer>> {
    texts.iter().map(|text| text.parse()).collect()
}

/// A random batch for a network, and a gradient for its outputs.
#[derive(Clone)]
pub struct Sample {
    pub observations: Observations,
    pub actions: Option<Array2<f32>>,
    /// The starting states and the flags of a recurrent network.
    pub hidden_state: Option<(Array2<f32>, Vec<bool>)>,
    pub fractions: Option<Array2<f32>>,
    pub upstream: Array2<f32>,
    pub has_input_gradient: bool,
}

impl Sample {
    pub fn new(network: &Network, random: &mut Random) -> Result<Self> {
        Self::of_rows(network, BATCH, random)
    }

    /// A recurrent network's batch has a size of its own.
    pub fn of_rows(network: &Network, rows: usize, random: &mut Random) -> Result<Self> {
        let (plan, [sequences, steps]) = (network.plan()?, SEQUENCES);
        let [actions, states, fractions] = [ACTIONS, HIDDEN_STATE, FRACTIONS].map(|name| plan.input_width(name));
        let rows = if states > 0 { sequences * steps } else { rows };
        let observations =
            (0..rows).map(|_| observation(&plan.observation_space, random)).collect::<Result<Vec<_>>>()?;
        let mut normal = |shape| Array2::from_shape_simple_fn(shape, || random.normal());
        let first = Vec::from_iter((0..rows).map(|row| row % 7 == 1));
        Ok(Self {
            observations: Observations::stack(&observations)?,
            actions: (actions > 0).then(|| normal((rows, actions))),
            hidden_state: (states > 0).then(|| (normal((sequences, states)), first)),
            fractions: (fractions > 0).then(|| normal((rows, fractions)).mapv(|x| x.abs().fract())),
            upstream: normal((rows, plan.outputs())),
            has_input_gradient: plan.readers(plan.input(ACTIONS)).is_some(),
        })
    }

    pub fn inputs(&self) -> Inputs<'_> {
        let mut inputs = Inputs::from(&self.observations);
        for (name, rows) in [(ACTIONS, &self.actions), (FRACTIONS, &self.fractions)] {
            inputs = rows.as_ref().map_or(inputs, |rows| inputs.with(name, rows));
        }
        self.hidden_state.as_ref().map_or(inputs, |(start, first)| inputs.with_memory(start, first))
    }
}

fn observation(space: &Space, random: &mut Random) -> Result<Observation> {
    if !space.parts().is_empty() {
        let parts = space.parts().iter().map(|part| Ok((part.name(), observation(&part.space().one_hot(), random)?)));
        return space.observation(parts.collect::<Result<Vec<_>>>()?);
    }
    if let Some([most, size]) = space.set_sizes() {
        let count = random.below(most + 1);
        return Observation::set((0..count).map(|_| Vec::from_iter((0..size).map(|_| random.normal()))));
    }
    // Images are mostly background, as in a game, so that some fields repeat and some do not.
    let detail = match (space.size(), space.is_image()) {
        (1000.., _) => 0.002,
        (_, true) => 0.1,
        _ => 1.0,
    };
    let (low, high) = match (space.element(), space.bounds().next()) {
        (ElementType::F32, Some((low, high))) if (high - low).is_finite() => (low, high),
        _ => (-1.0, 1.0),
    };
    let mut observation = Observation::zeros(space.element(), space.shape());
    let mut draw = || if random.chance(detail) { random.uniform(low.into(), high.into()) as f32 } else { 0.25 };
    match observation.as_floats_mut() {
        Some(floats) => floats.fill_with(draw),
        None => observation.raw_mut().fill_with(|| (255.0 * draw().abs()) as u8),
    }
    Ok(observation)
}
