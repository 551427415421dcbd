//! Networks as descriptions: the layers that a user writes, their text, and the plan that they are lowered to. Nothing here runs one.

mod kind;
mod lowering;
mod network;
mod sets;
mod text;

use self::kind::Encoder;
pub use self::kind::Kind;
pub use self::network::{Network, Role};
use super::arithmetic::{Activation, Variable, formula};
use super::device::CustomTrunk;
use super::plan::{Init, Statistic};
use crate::Result;
use crate::settings::call::Argument;

/// One step of a [`Network`]. Its number of inputs follows from the layers before it.
///
/// As text, which is also its serde form, a layer is written as its constructor is called.
/// Any argument can be given by name, as in `max_pool(kernel=3, stride=2)`. Case and spaces do not matter, and a list of one needs no
/// brackets. A part's name goes in quotes if it has more than letters, digits and `_.+-/`. Batch renormalisation is written
/// `batch_norm(renormalize_after=n)`, and a pick is written `pick([set=count], width, [layer, ..])`.
///
/// ```
/// use autodidact::approximation::Layer;
///
/// let block = Layer::residual([Layer::relu(), Layer::convolution(16, 3, 1).padding(1)]);
/// assert_eq!("residual(relu, convolution(16, 3, 1, padding=1))".parse::<Layer>()?, block);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{}", Argument::write(_0))]
pub struct Layer(Kind);

fn kinds(layers: impl IntoIterator<Item = Layer>) -> Vec<Kind> {
    layers.into_iter().map(|layer| layer.0).collect()
}

impl From<Activation> for Layer {
    fn from(function: Activation) -> Self {
        Self(Kind::Activation { function })
    }
}

impl Layer {
    /// A fully connected layer. On a set, it applies to each member.
    pub fn dense(outputs: usize) -> Self {
        Self(Kind::Dense { outputs, init: None, biases: None })
    }

    /// A dense layer with factorised noise on its weights (Fortunato et al. 2018). Each weight's deviation is learned,
    /// from `sigma` / √inputs. There is no noise until [`draw_noise`](super::Approximation::draw_noise).
    pub fn noisy(outputs: usize, sigma: f32) -> Self {
        Self(Kind::Noisy { outputs, sigma, init: None })
    }

    /// Learned values that do not depend on the input, such as a policy's log deviations.
    pub fn constant(outputs: usize, initial: f32) -> Self {
        Self(Kind::Constant { outputs, initial })
    }

    /// max(x, 0).
    pub fn relu() -> Self {
        Activation::Relu.into()
    }

    /// The hyperbolic tangent.
    pub fn tanh() -> Self {
        Activation::Tanh.into()
    }

    /// A layer of your own, written as arithmetic on its input: a vector, or the channels of each cell of an image.
    ///
    /// The closure is called once, and what it does is kept as a formula. So the layer needs no derivative, runs on every device,
    /// and is saved and exported like any other. It must treat each row alone, and its constants are numbers or single rows.
    /// It cannot look at shapes or values, or call `map`. A formula has at most 1,000 terms, 24 deep. As text, its terms are:
    ///
    /// | Kind | Terms |
    /// |---|---|
    /// | inputs and constants | `x`; `x1`, `x2` and so on for the branches; a number; one row, as `[1, 2, 3]` |
    /// | two operands | `add`, `sub`, `mul`, `div`, `min`, `max`, `concatenate` |
    /// | each value | the activations, `neg`, `exp`, `ln`, `sqrt`, `square`, `abs`, `softplus`, `sin`, `cos`, `is_negative`, `detach` |
    /// | each value, with numbers | `powf(x, power)`, `clamp(x, low, high)`, `huber(x, threshold)` |
    /// | each row, or each group of columns | `sums`, `means`, `minima` and `maxima`, as `sums(x)` or `sums(x, group)` |
    /// | columns | `columns(x, start, end)`, `select(x, [place, ..])`, `tile(x, times)`, `repeat(x, times)` |
    ///
    /// ```
    /// use autodidact::approximation::Layer;
    ///
    /// let mish = Layer::arithmetic(|x| x * x.softplus().tanh())?;
    /// assert_eq!(mish, "arithmetic(mul(x, tanh(softplus(x))))".parse()?);
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn arithmetic(arithmetic: impl for<'t> FnOnce(Variable<'t>) -> Variable<'t>) -> Result<Self> {
        Self::arithmetic_with([], |x, []| arithmetic(x))
    }

    /// As [`arithmetic`](Self::arithmetic), with what some branches of layers make of the same input. That is how a layer of your
    /// own has parameters. With any branch, an image is flattened.
    ///
    /// ```
    /// use autodidact::approximation::Layer;
    ///
    /// let prelu = Layer::arithmetic_with([vec![Layer::constant(1, 0.25)]], |x, [slope]| x.relu() + slope * x.min(0.0))?;
    /// assert_eq!(prelu.to_string(), "arithmetic(add(relu(x), mul(x1, min(x, 0))), [constant(1, 0.25)])");
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn arithmetic_with<const N: usize>(
        branches: [Vec<Self>; N],
        arithmetic: impl for<'t> FnOnce(Variable<'t>, [Variable<'t>; N]) -> Variable<'t>,
    ) -> Result<Self> {
        let recorded = formula::record(1 + N, |x| Ok(arithmetic(x[0], std::array::from_fn(|branch| x[1 + branch]))))?;
        Kind::arithmetic(&recorded, branches.map(kinds).into()).map(Self)
    }

    /// Layer normalisation (Ba et al. 2016), with a learned gain and bias. In an image it is over the channels alone.
    pub fn norm() -> Self {
        Self(Kind::Norm {})
    }

    /// Batch normalisation (Ioffe and Szegedy 2015) of each value, with a learned gain and bias. It flattens an image.
    ///
    /// In [`Mode::Learning`](super::Mode::Learning) it uses the batch's mean and variance, and moves its running
    /// ones a hundredth of the way there. Otherwise it uses those.
    pub fn batch_norm() -> Self {
        Self(Kind::BatchNorm { renormalize_after: None })
    }

    /// Batch renormalisation (Ioffe 2017). It is [batch norm](Self::batch_norm) for so many batches, up to 2²⁴. Then its outputs are
    /// corrected to those that the running statistics would give, while its gradients stay those of the batch's.
    pub fn batch_renorm(after_batches: usize) -> Self {
        Self(Kind::BatchNorm { renormalize_after: Some(after_batches) })
    }

    /// A square convolution. It has no border of zeros without [`padding`](Self::padding).
    pub fn convolution(channels: usize, kernel: usize, stride: usize) -> Self {
        Self(Kind::Convolution { channels, kernel, stride, padding: 0, init: None })
    }

    /// The largest value of each channel in each square window. Its [`padding`](Self::padding) is never the largest.
    pub fn max_pool(kernel: usize, stride: usize) -> Self {
        Self(Kind::Pooling { takes: Statistic::Max, kernel, stride, padding: 0 })
    }

    /// The mean of each channel in each square window. Its [`padding`](Self::padding) counts as zeros.
    pub fn average_pool(kernel: usize, stride: usize) -> Self {
        Self(Kind::Pooling { takes: Statistic::Average, kernel, stride, padding: 0 })
    }

    /// As the first layer: a learned vector of `width` for each whole number below `count`. Bytes are not scaled, floats
    /// are rounded, and a number outside that range counts as the nearest inside it.
    ///
    /// In an image each channel has its own table, and a cell's vectors are summed, which gives an image of `width`
    /// channels. In a vector each value has its own table, and their vectors lie side by side.
    pub fn embedding(count: usize, width: usize) -> Self {
        Self(Kind::Embedding { count, width })
    }

    /// An LSTM. It takes 2 × `width` values of the network's [hidden state](super::Inputs::with_memory): its output, then its cell's.
    pub fn lstm(width: usize) -> Self {
        Self(Kind::Lstm { width, init: None })
    }

    /// A GRU, whose output is its state. It takes `width` values of the network's [hidden state](super::Inputs::with_memory).
    pub fn gru(width: usize) -> Self {
        Self(Kind::Gru { width, init: None })
    }

    /// Its input plus what these layers make of it (He et al. 2016), which must be a vector or an image of that shape.
    pub fn residual(layers: impl IntoIterator<Item = Layer>) -> Self {
        Self(Kind::Residual { layers: kinds(layers) })
    }

    /// Several branches on one input, with their outputs side by side. Images of one height and width are joined along
    /// their channels, and anything else as vectors. An empty branch passes the input on.
    pub fn concatenate<B: IntoIterator<Item = Layer>>(branches: impl IntoIterator<Item = B>) -> Self {
        Self(Kind::Concatenate { branches: branches.into_iter().map(kinds).collect() })
    }

    /// As a network's first layer: an encoder for each of these parts of a dictionary observation. Their outputs are
    /// flattened and set side by side, in this order. A part that is not named is not read.
    pub fn parts<S: Into<String>, L: IntoIterator<Item = Layer>>(encoders: impl IntoIterator<Item = (S, L)>) -> Self {
        let encoder = |(part, layers): (S, L)| Encoder { part: part.into(), layers: kinds(layers) };
        Self(Kind::Parts { encoders: encoders.into_iter().map(encoder).collect() })
    }

    /// The encoder of each part, if this layer is [`parts`](Self::parts).
    pub(crate) fn encoders(&self) -> Option<Vec<(String, Vec<Self>)>> {
        let Kind::Parts { encoders } = &self.0 else { return None };
        Some(encoders.iter().map(|own| (own.part.clone(), own.layers.iter().cloned().map(Self).collect())).collect())
    }

    /// Two streams, joined as value + advantage − mean advantage (Wang et al. 2016). If the value stream has n
    /// outputs, the advantage stream has n for each action, an action's n side by side.
    pub fn dueling(value: impl IntoIterator<Item = Layer>, advantage: impl IntoIterator<Item = Layer>) -> Self {
        Self(Kind::Dueling { value: kinds(value), advantage: kinds(advantage) })
    }

    /// The head of an implicit quantile network (IQN; Dabney et al. 2018). For each of `count` fractions it multiplies its input
    /// by a learned embedding of the fraction, and runs `layers` on that. Each of their outputs comes `count` times, side by side.
    ///
    /// The ith fraction is (i + ½) / `count`, unless a pass is [given others](super::Inputs::with_fractions).
    /// A network has at most one such head, with no recurrent or constant layer in it.
    pub fn implicit_quantiles(count: usize, layers: impl IntoIterator<Item = Layer>) -> Self {
        Self(Kind::ImplicitQuantiles { count, layers: kinds(layers) })
    }

    /// A `tch` module, as the first layer of a trunk. It needs one of libtorch's devices.
    pub fn custom(trunk: CustomTrunk) -> Self {
        Self(Kind::Custom(trunk))
    }

    /// Sets the initial weights of a dense, noisy, convolution or recurrent layer. Others have none to choose.
    #[must_use]
    pub fn init(mut self, choice: Init) -> Self {
        if let Some(init) = self.0.init() {
            *init = Some(choice);
        }
        self
    }

    /// Gives these initial weights to this layer and to all within it, except those that have an [`init`](Self::init)
    /// of their own. A recurrent layer takes orthogonal weights at a gain of 1, since a larger one would compound from step to step.
    #[must_use]
    pub fn default_init(mut self, choice: Init) -> Self {
        self.0.visit(&mut |kind| {
            let compounds = matches!((&kind, choice), (Kind::Lstm { .. } | Kind::Gru { .. }, Init::Orthogonal(_)));
            if let Some(init) = kind.init() {
                init.get_or_insert(if compounds { Init::Orthogonal(1.0) } else { choice });
            }
        });
        self
    }

    /// Starts the biases of a dense layer at these values, one for each output. All other weights start as they would without this.
    #[must_use]
    pub fn biases(mut self, initial: impl Into<Vec<f32>>) -> Self {
        if let Kind::Dense { biases, .. } = &mut self.0 {
            *biases = Some(initial.into());
        }
        self
    }

    /// Gives the image of a convolution or a pooling a border of so many cells. Other layers have no border.
    /// The border must be narrower than a convolution's kernel, and at most half of a pooling's.
    #[must_use]
    pub fn padding(mut self, cells: usize) -> Self {
        if let Kind::Convolution { padding, .. } | Kind::Pooling { padding, .. } = &mut self.0 {
            *padding = cells;
        }
        self
    }
}
