//! Builds an ONNX graph with any number of inputs and outputs. The first axis of every tensor is the batch.

mod messages;

use std::cell::{Ref, RefCell};
use std::ops::Range;

pub(crate) use messages::{Attribute, NodeProto, Numbers};
use messages::{Constant, Model, OperatorSet, Port, signed};
use prost::Message;

use crate::Result;
use crate::error::ensure;

/// The first operator set with `LayerNormalization`. `IR_VERSION` is the file format that came with it.
const OPERATOR_SET: i64 = 17;
const IR_VERSION: i64 = 8;

/// The type of a tensor's numbers, with ONNX's code and NumPy's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum DataType {
    Float32 = 1,
    Uint8 = 2,
    Int8 = 3,
    Uint16 = 4,
    Int16 = 5,
    Int32 = 6,
    Int64 = 7,
    Bool = 9,
    Uint32 = 12,
    Uint64 = 13,
}

#[derive(Default)]
pub(crate) struct Graph(RefCell<messages::Graph>);

#[derive(Clone)]
pub(crate) struct Tensor<'a> {
    graph: &'a Graph,
    pub name: String,
}

impl Graph {
    pub fn input(&self, name: &str, data_type: DataType, shape: &[usize]) -> Tensor<'_> {
        self.0.borrow_mut().inputs.push(Port::batch(name, data_type as i32, shape));
        Tensor { graph: self, name: name.to_owned() }
    }

    pub fn contents(&self) -> Ref<'_, messages::Graph> {
        self.0.borrow()
    }

    /// The bytes of a file.
    pub fn finish(self, name: &str) -> Result<Vec<u8>> {
        let model = Model {
            ir_version: IR_VERSION,
            producer_name: env!("CARGO_PKG_NAME").to_owned(),
            producer_version: env!("CARGO_PKG_VERSION").to_owned(),
            graph: messages::Graph { name: name.to_owned(), ..self.0.into_inner() },
            operator_set: OperatorSet { domain: String::new(), version: OPERATOR_SET },
        };
        ensure!(i32::try_from(model.encoded_len()).is_ok(), "the network is over ONNX's limit of 2 GiB");
        Ok(model.encode_to_vec())
    }
}

impl Tensor<'_> {
    pub fn output(&self, name: &str, data_type: DataType, shape: &[usize]) {
        let mut graph = self.graph.0.borrow_mut();
        let (inputs, operator) = (vec![self.name.clone()], "Identity".to_owned());
        graph.nodes.push(NodeProto { inputs, output: name.to_owned(), operator, attributes: Vec::new() });
        graph.outputs.push(Port::batch(name, data_type as i32, shape));
    }

    /// Applies an operator to this tensor and the others.
    pub fn apply(&self, operator: &str, others: &[Self], attributes: impl Into<Vec<Attribute>>) -> Self {
        let mut graph = self.graph.0.borrow_mut();
        let name = format!("{operator}_{}", graph.nodes.len());
        let inputs = [self].into_iter().chain(others).map(|tensor| tensor.name.clone()).collect();
        let (operator, attributes) = (operator.to_owned(), attributes.into());
        graph.nodes.push(NodeProto { inputs, output: name.clone(), operator, attributes });
        Self { graph: self.graph, name }
    }

    pub fn map(&self, operator: &str) -> Self {
        self.apply(operator, &[], [])
    }

    pub fn cast(&self, to: DataType) -> Self {
        self.apply("Cast", &[], [Attribute::of_integer("to", to as i64)])
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.apply("Add", std::slice::from_ref(other), [])
    }

    pub fn times(&self, other: &Self) -> Self {
        self.apply("Mul", std::slice::from_ref(other), [])
    }

    /// Joins the others to it along the last axis.
    pub fn beside(&self, others: &[Self]) -> Self {
        self.apply("Concat", others, [Attribute::of_integer("axis", -1)])
    }

    /// A slice of the second axis.
    pub fn columns(&self, range: Range<usize>) -> Self {
        self.apply("Slice", &[range.start, range.end, 1].map(|value| self.integers(&[value])), [])
    }

    /// Applies an operator to this tensor and to numbers that are broadcast along its last axis.
    pub fn with(&self, operator: &str, values: &[f32]) -> Self {
        self.apply(operator, &[self.floats(&[values.len()], values)], [])
    }

    /// A constant of the same graph.
    pub fn floats(&self, shape: &[usize], values: &[f32]) -> Self {
        self.constant(DataType::Float32, shape, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    pub fn integers(&self, values: &[usize]) -> Self {
        self.signed_integers(&signed(values))
    }

    pub fn signed_integers(&self, values: &[i64]) -> Self {
        self.constant(DataType::Int64, &[values.len()], values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    pub fn flags(&self, values: &[bool]) -> Self {
        self.constant(DataType::Bool, &[values.len()], values.iter().map(|&flag| u8::from(flag)).collect())
    }

    fn constant(&self, data_type: DataType, shape: &[usize], bytes: Vec<u8>) -> Self {
        let mut graph = self.graph.0.borrow_mut();
        let name = format!("constant_{}", graph.constants.len());
        graph.constants.push(Constant { shape: signed(shape), data_type: data_type as i32, name: name.clone(), bytes });
        Self { graph: self.graph, name }
    }

    /// `shape` is that of each member of the batch.
    pub fn reshape(&self, shape: &[usize]) -> Self {
        // A size of 0 keeps the one that is there.
        self.apply("Reshape", &[self.integers(&[&[0], shape].concat())], [])
    }

    /// Reshapes to a batch of whatever length gives members of this `shape`.
    pub fn regroup(&self, shape: &[usize]) -> Self {
        self.apply("Reshape", &[self.signed_integers(&[vec![-1], signed(shape)].concat())], [])
    }

    pub fn transpose(&self, axes: &[usize]) -> Self {
        self.apply("Transpose", &[], [Attribute::of_integers("perm", axes)])
    }

    pub fn select(&self, axis: i64, indices: impl IntoIterator<Item = usize>) -> Self {
        self.apply("Gather", &[self.integers(&Vec::from_iter(indices))], [Attribute::of_integer("axis", axis)])
    }
}
