use super::prelude::*;

impl Layer {
    /// Learned values that do not depend on the input, such as a policy's log deviations.
    pub fn constant(outputs: usize, initial: f32) -> Self {
        Self(Kind::Constant(Constant { outputs, initial }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constant {
    outputs: usize,
    #[serde(skip)]
    initial: f32,
}

impl Blueprint for Constant {
    fn build(&self, graph: &mut Graph, name: &str, _: Flow) -> Result<Flow> {
        ensure_width(self.outputs)?;
        let values = graph.place(format!("{name}.value"), &[self.outputs], Fill::Constant(self.initial))?;
        graph.add(ConstantNode { values }, &[], Shape::Vector(self.outputs)).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        Ok(Self { outputs: call.required("outputs")?, initial: call.required("initial")? })
    }

    fn write(&self) -> Call {
        Call::new("constant").with(&self.outputs).with(&self.initial)
    }
}

#[derive(Clone)]
struct ConstantNode {
    values: Range<usize>,
}

impl Operation for ConstantNode {
    fn forward(&mut self, context: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        repeat_row(&mut output.rows, &context.parameters[self.values.clone()], forward_inputs.batch.rows);
    }

    fn backward(&mut self, _: Context, _: SavedActivations, upstream: &[f32], gradient_outputs: GradientOutputs) {
        if let Some(gradients) = gradient_outputs.parameters {
            add_rows(&mut gradients[self.values.clone()], upstream);
        }
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        repeat_row(result, &tangents.parameters[self.values.clone()], saved.output.len() / self.values.len());
    }

    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, _: &[&tch::Tensor]) -> Result<tch::Tensor> {
        Ok(pass.array(&self.values).f_expand([pass.inputs.observations.len() as i64, -1], false)?)
    }

    fn onnx<'a>(&self, export: &mut Export<'a, '_>, _: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        let zeros = export.observations[0].map("Flatten").select(1, [0]).with("Mul", &[0.0]);
        Ok(zeros.apply("Add", &[export.vector(&self.values)], []))
    }
}
