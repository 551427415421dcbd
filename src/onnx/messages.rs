//! The parts of ONNX's protocol buffers that a policy needs, with the tags of its `onnx.proto`.

use prost::Message;

use super::DataType;

#[derive(Message)]
pub(super) struct Model {
    #[prost(int64, tag = 1)]
    pub ir_version: i64,
    #[prost(string, tag = 2)]
    pub producer_name: String,
    #[prost(string, tag = 3)]
    pub producer_version: String,
    #[prost(message, required, tag = 7)]
    pub graph: Graph,
    #[prost(message, required, tag = 8)]
    pub operator_set: OperatorSet,
}

#[derive(Message)]
pub(super) struct OperatorSet {
    #[prost(string, required, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Message)]
pub(crate) struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub nodes: Vec<NodeProto>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 5)]
    pub constants: Vec<Constant>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<Port>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<Port>,
}

#[derive(Message)]
pub(crate) struct NodeProto {
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, tag = 2)]
    pub output: String,
    #[prost(string, tag = 4)]
    pub operator: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<Attribute>,
}

impl NodeProto {
    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn float(&self, name: &str) -> f32 {
        self.attribute(name).and_then(|attribute| attribute.float).unwrap_or_default()
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        self.attribute(name)?.integer
    }

    pub fn sizes(&self, name: &str) -> Vec<usize> {
        self.attribute(name).map(|attribute| unsigned(&attribute.integers)).unwrap_or_default()
    }
}

#[derive(Message)]
pub(crate) struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(float, optional, tag = 2)]
    float: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    integer: Option<i64>,
    #[prost(int64, repeated, packed = false, tag = 8)]
    integers: Vec<i64>,
    #[prost(int32, tag = 20)]
    kind: i32,
}

impl Attribute {
    pub fn of_float(name: &str, value: f32) -> Self {
        Self { name: name.to_owned(), float: Some(value), kind: 1, ..Self::default() }
    }

    pub fn of_integer(name: &str, value: i64) -> Self {
        Self { name: name.to_owned(), integer: Some(value), kind: 2, ..Self::default() }
    }

    pub fn of_integers(name: &str, values: &[usize]) -> Self {
        Self { name: name.to_owned(), integers: signed(values), kind: 7, ..Self::default() }
    }
}

pub(super) fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

fn unsigned(values: &[i64]) -> Vec<usize> {
    values.iter().map(|&value| value as usize).collect()
}

#[derive(Message)]
pub(crate) struct Constant {
    #[prost(int64, repeated, packed = false, tag = 1)]
    pub shape: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub data_type: i32,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes = "vec", tag = 9)]
    pub bytes: Vec<u8>,
}

pub(crate) enum Numbers {
    Floats(Vec<f32>),
    Integers(Vec<i64>),
}

impl Constant {
    pub fn sizes(&self) -> Vec<usize> {
        unsigned(&self.shape)
    }

    pub fn numbers(&self) -> Numbers {
        if self.data_type == DataType::Float32 as i32 {
            Numbers::Floats(self.bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
        } else if self.data_type == DataType::Int64 as i32 {
            Numbers::Integers(self.bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect())
        } else {
            Numbers::Integers(self.bytes.iter().map(|&flag| flag.into()).collect())
        }
    }
}

/// An input or an output.
#[derive(Message)]
pub(crate) struct Port {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, required, tag = 2)]
    kind: Type,
}

impl Port {
    /// A batch of any number of arrays of this shape.
    pub fn batch(name: &str, data_type: i32, shape: &[usize]) -> Self {
        let batch = Axis { size: None, name: Some("batch".to_owned()) };
        let axes = [batch].into_iter().chain(shape.iter().map(|&size| Axis { size: Some(size as i64), name: None }));
        let tensor = TensorType { data_type, shape: Shape { axes: axes.collect() } };
        Self { name: name.to_owned(), kind: Type { tensor } }
    }

    /// The shape of a batch of one.
    pub fn sizes(&self) -> Vec<usize> {
        self.kind.tensor.shape.axes.iter().map(|axis| axis.size.map_or(1, |size| size as usize)).collect()
    }

    pub fn has_bytes(&self) -> bool {
        [DataType::Uint8 as i32, DataType::Bool as i32].contains(&self.kind.tensor.data_type)
    }
}

#[derive(Message)]
struct Type {
    #[prost(message, required, tag = 1)]
    tensor: TensorType,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = 1)]
    data_type: i32,
    #[prost(message, required, tag = 2)]
    shape: Shape,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = 1)]
    axes: Vec<Axis>,
}

#[derive(Message)]
struct Axis {
    #[prost(int64, optional, tag = 1)]
    size: Option<i64>,
    #[prost(string, optional, tag = 2)]
    name: Option<String>,
}
