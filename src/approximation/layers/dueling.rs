use super::concatenate;
use super::prelude::*;

impl Layer {
    /// Two streams, joined as value + advantage − mean advantage (Wang et al. 2016). If the value stream has n
    /// outputs, the advantage stream has n for each action, an action's n side by side.
    pub fn dueling(value: impl IntoIterator<Item = Layer>, advantage: impl IntoIterator<Item = Layer>) -> Self {
        Self(Kind::Dueling(Dueling { value: kinds(value), advantage: kinds(advantage) }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dueling {
    value: Vec<Kind>,
    advantage: Vec<Kind>,
}

impl Blueprint for Dueling {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        let input = Flow::Node(graph.vector(input)?.0);
        let value = graph.sequence(&format!("{name}.value"), &self.value, input)?;
        let advantage = graph.sequence(&format!("{name}.advantage"), &self.advantage, input)?;
        let (atoms, outputs) = (graph.shape(value).size(), graph.shape(advantage).size());
        ensure!(outputs % atoms == 0, "a dueling layer's {outputs} advantages are no multiple of its {atoms} values");
        let streams = concatenate::vectors(graph, &[value, advantage])?;
        let streams = graph.node(streams)?;
        graph.add(DuelingNode { actions: outputs / atoms, atoms }, &[streams], Shape::Vector(outputs)).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        Ok(Self { value: call.required("value")?, advantage: call.required("advantage")? })
    }

    fn write(&self) -> Call {
        Call::new("dueling").with(&self.value).with(&self.advantage)
    }

    fn children(&mut self) -> Vec<&mut Vec<Kind>> {
        vec![&mut self.value, &mut self.advantage]
    }
}

/// Each input row is `atoms` values, then `atoms` advantages for each action.
#[derive(Clone)]
struct DuelingNode {
    actions: usize,
    atoms: usize,
}

impl DuelingNode {
    fn widths(&self) -> (usize, usize) {
        ((self.actions + 1) * self.atoms, self.actions * self.atoms)
    }

    fn combine(&self, input: &[f32], output: &mut Floats) {
        let (&Self { actions, atoms }, (inputs, outputs)) = (self, self.widths());
        take_columns(output, input, inputs, atoms..inputs);
        for (row, advantages) in input.chunks_exact(inputs).zip(output.chunks_exact_mut(outputs)) {
            for (atom, value) in row[..atoms].iter().enumerate() {
                let mean = advantages[atom..].iter().step_by(atoms).sum::<f32>() / actions as f32;
                advantages[atom..].iter_mut().step_by(atoms).for_each(|advantage| *advantage += value - mean);
            }
        }
    }
}

impl Operation for DuelingNode {
    fn forward(&mut self, _: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        self.combine(forward_inputs.rows(0), &mut output.rows);
    }

    fn backward(&mut self, _: Context, saved: SavedActivations, upstream: &[f32], gradient_outputs: GradientOutputs) {
        let Some(downstream) = gradient_outputs.input else { return };
        let (inputs, outputs) = self.widths();
        for (row, upstream) in
            downstream.zeroed(saved.input.len()).chunks_exact_mut(inputs).zip(upstream.chunks_exact(outputs))
        {
            let (values, advantages) = row.split_at_mut(self.atoms);
            add_rows(values, upstream);
            advantages.copy_from_slice(upstream);
            advantages
                .chunks_exact_mut(self.atoms)
                .for_each(|action| add_scaled(action, -1.0 / self.actions as f32, values));
        }
    }

    fn tangent(&mut self, _: Context, _: SavedActivations, tangents: Tangents, result: &mut Floats) {
        self.combine(tangents.input, result);
    }

    #[cfg(feature = "torch")]
    fn torch(&self, _: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        let streams = inputs[0].f_reshape([-1, self.actions as i64 + 1, self.atoms as i64])?;
        let (value, advantages) = (streams.f_narrow(1, 0, 1)?, streams.f_narrow(1, 1, self.actions as i64)?);
        Ok(advantages.f_sub(&advantages.f_mean_dim(1, true, tch::Kind::Float)?)?.f_add(&value)?.f_flatten(1, -1)?)
    }

    fn onnx<'a>(&self, _: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        let streams = inputs[0].reshape(&[1 + self.actions, self.atoms]);
        let (value, advantages) = (streams.select(1, [0]), streams.select(1, 1..=self.actions));
        let mean = advantages.apply("ReduceMean", &[], [Attribute::of_integers("axes", &[1])]);
        Ok(advantages.apply("Add", &[value.apply("Sub", &[mean], [])], []).map("Flatten"))
    }
}
