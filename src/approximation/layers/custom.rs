use super::prelude::*;
use crate::approximation::CustomTrunk;
use crate::approximation::standalone::not_exportable;

impl Layer {
    /// A `tch` module, as the first layer of a trunk. It needs one of libtorch's devices.
    pub fn custom(trunk: CustomTrunk) -> Self {
        Self(Kind::Custom(Custom(trunk)))
    }
}

impl Kind {
    pub fn custom_trunk(&self) -> Option<&CustomTrunk> {
        if let Self::Custom(Custom(trunk)) = self { Some(trunk) } else { None }
    }
}

#[derive(Clone, Debug)]
pub struct Custom(CustomTrunk);

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_same_as(&other.0)
    }
}

/// What a custom trunk gives, and the name and shape of each of its variables.
pub struct TrunkShape {
    pub features: usize,
    pub arrays: Vec<(String, Vec<usize>)>,
}

impl Blueprint for Custom {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        ensure!(name == "trunk.0", "layer {name} is a custom trunk, and that comes first in the trunk");
        let ((input, _), shape) = (graph.vector(input)?, self.0.shape(graph.input)?);
        for (variable, shape) in &shape.arrays {
            graph.place(format!("{name}.{variable}"), shape, Fill::Constant(0.0))?;
        }
        graph.add(Module(self.0.name().to_owned()), &[input], Shape::Vector(shape.features)).map(Flow::Node)
    }

    fn read(_: &mut Call) -> Result<Self> {
        Err(Error::invalid("a custom trunk is code, and has no text; give it to the preset with `.trunk(role, trunk)`"))
    }

    fn write(&self) -> Call {
        Call::new("custom").with(&Call::new(self.0.name()))
    }

    fn for_export(&self) -> Result<Option<Kind>> {
        Err(not_exportable(self.0.name()))
    }
}

/// The `cpu` back end refuses a plan with one of these, and so never runs it.
#[derive(Clone)]
struct Module(String);

impl Operation for Module {
    fn forward(&mut self, _: Context, _: ForwardInputs, _: &mut Value) {}

    fn backward(&mut self, _: Context, _: SavedActivations, _: &[f32], _: GradientOutputs) {}

    fn tangent(&mut self, _: Context, _: SavedActivations, _: Tangents, _: &mut Floats) {}

    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        pass.run_custom_trunk(inputs[0])
    }

    fn onnx<'a>(&self, _: &mut Export<'a, '_>, _: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        Err(not_exportable(&self.0))
    }
}
