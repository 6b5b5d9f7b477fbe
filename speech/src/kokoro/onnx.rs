//! The weights in an ONNX file. Its graph serves only to find them, since many have lost their names.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use prompt::ModelError;
use prost::{Message, bytes::Bytes};

use crate::files::read;

const FLOAT32: i32 = 1;

#[derive(Message)]
struct Model {
    #[prost(message, tag = 7)]
    graph: Option<Graph>,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = 1)]
    nodes: Vec<Node>,
    #[prost(message, repeated, tag = 5)]
    initializers: Vec<Tensor>,
}

#[derive(Message)]
struct Node {
    #[prost(string, repeated, tag = 1)]
    inputs: Vec<String>,
    #[prost(string, tag = 3)]
    name: String,
}

#[derive(Message)]
struct Tensor {
    #[prost(uint64, repeated, tag = 1)]
    shape: Vec<u64>,
    #[prost(int32, tag = 2)]
    data_type: i32,
    #[prost(string, tag = 8)]
    name: String,
    #[prost(bytes = "bytes", tag = 9)]
    data: Bytes,
}

pub struct Onnx {
    file: PathBuf,
    inputs: HashMap<String, Vec<String>>,
    tensors: HashMap<String, Tensor>,
}

impl Onnx {
    pub fn read(file: &Path) -> Result<Self, ModelError> {
        let model = Model::decode(Bytes::from(read(file)?)).map_err(|cause| {
            ModelError::damaged(file, format!("it is truncated, or not an ONNX file ({cause})"))
        })?;
        let Graph { nodes, initializers } = model.graph.unwrap_or_default();
        Ok(Self {
            file: file.to_owned(),
            inputs: nodes.into_iter().map(|node| (node.name, node.inputs)).collect(),
            tensors: initializers.into_iter().map(|tensor| (tensor.name.clone(), tensor)).collect(),
        })
    }

    pub fn named(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, ModelError> {
        let tensor = self.tensors.get(name).ok_or_else(|| self.lacks(name))?;
        if tensor.data_type != FLOAT32 {
            return Err(ModelError::unsupported(&self.file, "a Kokoro that is not in float32"));
        }
        let bytes = shape.iter().product::<usize>() * size_of::<f32>();
        if !tensor.shape.iter().copied().eq(shape.iter().map(|&len| len as u64))
            || tensor.data.len() != bytes
        {
            let cause = format!("{name} does not hold the values of the shape {shape:?}");
            return Err(ModelError::damaged(&self.file, cause));
        }
        Ok(tensor.data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    }

    /// The `index`th input of a node.
    pub fn input(&self, node: &str, index: usize, shape: &[usize]) -> Result<Vec<f32>, ModelError> {
        let name = self.inputs.get(node).and_then(|inputs| inputs.get(index));
        self.named(name.ok_or_else(|| self.lacks(node))?, shape)
    }

    /// The weights of a `MatMul` node, transposed to `[outputs, inputs]`.
    pub fn matrix(
        &self,
        node: &str,
        outputs: usize,
        inputs: usize,
    ) -> Result<Vec<f32>, ModelError> {
        let stored = &self.input(node, 1, &[inputs, outputs])?;
        let row = |output| (0..inputs).map(move |input| stored[input * outputs + output]);
        Ok((0..outputs).flat_map(row).collect())
    }

    fn lacks(&self, name: &str) -> ModelError {
        ModelError::unsupported(&self.file, format!("an ONNX model without Kokoro's {name}"))
    }
}
