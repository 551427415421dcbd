use super::affine::Affine;
use super::prelude::*;

impl Layer {
    /// A fully connected layer.
    pub fn dense(outputs: usize) -> Self {
        Self(Kind::Dense(Dense { outputs, init: None, biases: None }))
    }

    /// The same dense layer, whose biases start at these values, one for each output. All other weights start as they
    /// would without this.
    #[must_use]
    pub fn biases(mut self, initial: impl Into<Vec<f32>>) -> Self {
        if let Kind::Dense(dense) = &mut self.0 {
            dense.biases = Some(initial.into());
        }
        self
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dense {
    outputs: usize,
    #[serde(skip)]
    init: Option<Init>,
    #[serde(skip)]
    biases: Option<Vec<f32>>,
}

impl Blueprint for Dense {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        let ((input, inputs), outputs) = (graph.vector(input)?, self.outputs);
        let [weight_fill, mut bias_fill] = self.init.unwrap_or(Init::Uniform).fills(inputs, outputs);
        if let Some(values) = self.biases.clone() {
            ensure!(
                values.len() == outputs && values.iter().all(|value| value.is_finite()),
                "layer {name} needs {outputs} finite biases, and was given {values:?}"
            );
            bias_fill = Fill::ForwardInputs { values, in_place_of: bias_fill.into() };
        }
        let affine = Affine::place(graph, name, &[inputs, outputs], |_| [weight_fill, bias_fill])?;
        graph.add(affine, &[input], Shape::Vector(outputs)).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        Ok(Self { outputs: call.required("outputs")?, init: call.optional("init")?, biases: call.optional("biases")? })
    }

    fn write(&self) -> Call {
        Call::new("dense")
            .with(&self.outputs)
            .with_key("init", self.init.as_ref())
            .with_key("biases", self.biases.as_ref())
    }

    fn init(&mut self) -> Option<&mut Option<Init>> {
        Some(&mut self.init)
    }
}
