use std::sync::Arc;

use tch::nn::{ModuleT, Path, VarStore};
use tch::{Kind, Tensor};

use super::TrunkShape;
use super::runtime::{dimensions, download, initialise, without_panic};
use super::stream::with_own_stream;
use crate::Result;
use crate::environments::Space;
use crate::error::ensure;

type Make = dyn Fn(&Path, &[i64]) -> Box<dyn ModuleT> + Send + Sync;

/// A trunk written as a `tch` module. The library adds the output layers, the target network and the optimiser, and
/// saves the module's variables with the rest.
///
/// The module is given a batch of floats, with bytes divided by 255 and images as (batch, channels, height, width).
/// Its output is flattened. `train` is true only in [`Mode::Learning`](crate::approximation::Mode::Learning), and
/// without it the module should draw nothing. Its initial weights and its dropout follow from the network's seed, and
/// leave your own libtorch stream where it was. They borrow libtorch's global generator, so do not draw from that on another thread
/// meanwhile. The trunk takes the place of the settings `convolutions` and `hidden_layers`.
///
/// ```
/// use autodidact::approximation::{CustomTrunk, Role};
/// use autodidact::tch::nn;
/// use autodidact::{Device, environments, presets::classic_control};
///
/// let trunk = CustomTrunk::new("gelu", |path, shape| {
///     nn::seq().add(nn::linear(path / "input", shape[0], 64, Default::default())).add_fn(|x| x.gelu("none"))
/// });
/// let env = environments::named("CartPole-v1")?;
/// let preset = classic_control::dqn().device(Device::TorchCpu).env(&env).trunk(Role::Both, trunk).build()?;
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, derive_more::Debug, derive_more::Display)]
#[debug("CustomTrunk({name:?})")]
#[display("the custom trunk `{name}`")]
pub struct CustomTrunk {
    name: String,
    make: Arc<Make>,
}

pub struct Instance {
    pub module: Box<dyn ModuleT>,
    /// The variables are in order of name.
    pub variables: Vec<(String, Tensor)>,
}

impl CustomTrunk {
    /// `make` is given the place for the module's variables, and the shape of one observation. It is called once for
    /// each instance of the trunk, and must make the same variables every time. Saved models record the name.
    pub fn new<M: ModuleT + 'static>(
        name: impl Into<String>,
        make: impl Fn(&Path, &[i64]) -> M + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), make: Arc::new(move |path, shape| Box::new(make(path, shape))) }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn instantiate(&self, input: &Space, device: tch::Device, seed: u64) -> Result<Instance> {
        initialise();
        let store = VarStore::new(device);
        let make = || without_panic(&self.to_string(), || (self.make)(&store.root(), &dimensions(input.shape())));
        let module = with_own_stream(device, seed, make)?;
        let mut variables: Vec<(String, Tensor)> = store.variables().into_iter().collect();
        variables.sort_by(|(left, _), (right, _)| left.cmp(right));
        for (name, variable) in &variables {
            let kind = variable.kind();
            ensure!(kind == Kind::Float, "variable `{name}` of {self} is {kind:?}; it must be Float");
        }
        Ok(Instance { module, variables })
    }

    pub(crate) fn shape(&self, input: &Space) -> Result<TrunkShape> {
        let Instance { module, variables } = self.instantiate(input, tch::Device::Cpu, 0)?;
        let batch = Tensor::f_zeros([vec![2], dimensions(input.shape())].concat(), (Kind::Float, tch::Device::Cpu))?;
        let run = || without_panic(&self.to_string(), || module.forward_t(&batch, false));
        let output = with_own_stream(tch::Device::Cpu, 0, run)?;
        let size = output.size();
        let has_two_rows = size.len() >= 2 && size[0] == 2 && output.numel() > 0;
        ensure!(has_two_rows, "{self} turns 2 observations into {size:?}, not 2 rows");
        let shape = |variable: &Tensor| variable.size().into_iter().map(|size| size as usize).collect();
        let arrays = variables.iter().map(|(name, variable)| (name.clone(), shape(variable))).collect();
        Ok(TrunkShape { features: output.numel() / 2, arrays })
    }

    /// The values of the variables, one after another.
    pub(crate) fn initial_values(&self, input: &Space, seed: u64) -> Result<Vec<f32>> {
        let variables = self.instantiate(input, tch::Device::Cpu, seed)?.variables;
        Ok(variables.iter().map(|(_, variable)| download(variable)).collect::<Result<Vec<_>>>()?.concat())
    }
}

impl PartialEq for CustomTrunk {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.make, &other.make)
    }
}
