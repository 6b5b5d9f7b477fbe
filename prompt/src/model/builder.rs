//! Writes a [`Graph`] from plain steps, fusing norms into products and sums into what they follow.

use std::collections::HashMap;

use super::{Gating, Graph, Layer, Matrix, Node, Op, Rope, Stored, Value, Vector};

#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
}

fn pushed<T>(list: &mut Vec<T>, item: T) -> usize {
    list.push(item);
    list.len() - 1
}

impl Builder {
    pub fn matrix(&mut self, matrix: Matrix) -> usize {
        pushed(&mut self.graph.matrices, matrix)
    }

    pub fn vector(&mut self, vector: Vector) -> usize {
        pushed(&mut self.graph.vectors, vector)
    }

    pub fn tensor(&mut self, name: String, len: usize) -> usize {
        self.vector(Vector::Tensor { name, len, stored: Stored::AsItIs })
    }

    pub fn layer(&mut self, layer: Layer) -> usize {
        pushed(&mut self.graph.layers, layer)
    }

    pub fn rope(&mut self, rope: Rope) -> usize {
        let known = self.graph.ropes.iter().position(|other| *other == rope);
        known.unwrap_or_else(|| pushed(&mut self.graph.ropes, rope))
    }

    pub fn node(&mut self, op: Op, inputs: &[Value], width: usize) -> Value {
        self.push(Node { op, inputs: inputs.to_vec(), residual: None, width, wanted_only: false })
    }

    fn push(&mut self, node: Node) -> Value {
        Value { width: node.width, start: 0, node: pushed(&mut self.graph.nodes, node) }
    }

    fn is_whole(&self, value: Value) -> bool {
        self.graph.nodes[value.node].width == value.width
    }

    pub fn linear(&mut self, matrix: usize, mut input: Value) -> Value {
        debug_assert!(self.is_whole(input));
        let (before, mut norm) = (&self.graph.nodes[input.node], None);
        if let Node { op: Op::Norm { weight }, residual: None, .. } = *before
            && self.is_whole(before.inputs[0])
            && matches!(self.graph.vectors[weight], Vector::Tensor { len, .. } if len == input.width)
        {
            (input, norm) = (before.inputs[0], Some(weight));
        }
        self.node(Op::Linear { matrix, norm }, &[input], self.graph.matrices[matrix].outputs())
    }

    /// A causal convolution over `taps` tokens, with the weights of `module`.
    pub fn convolution(
        &mut self,
        module: &str,
        taps: usize,
        has_bias: bool,
        activated: bool,
        x: Value,
    ) -> Value {
        let layer = self.layer(Layer::Recurrent { floats: (taps - 1) * x.width });
        let weight =
            self.vector(Vector::Taps { name: format!("{module}.weight"), channels: x.width, taps });
        let bias = has_bias.then(|| self.tensor(format!("{module}.bias"), x.width));
        self.node(Op::Convolution { layer, weight, bias, activated }, &[x], x.width)
    }

    pub fn gate(&mut self, gating: Gating, gates: Value, values: Value) -> Value {
        self.node(Op::Gate(gating), &[values, gates], values.width)
    }

    pub fn scale(&mut self, x: Value, value: f64) -> Value {
        if value == 1.0 { x } else { self.times_constant(x, value) }
    }

    fn times_constant(&mut self, x: Value, value: f64) -> Value {
        let factor = self.vector(Vector::Constant { value: value as f32, len: 1 });
        self.node(Op::Scale { factor }, &[x], x.width)
    }

    /// Nothing else should read `change`, which would then be computed twice.
    pub fn add(&mut self, residual: Value, mut change: Value) -> Value {
        debug_assert!(self.is_whole(residual));
        let node = &self.graph.nodes[change.node];
        if node.residual.is_some() || node.writes().is_some() || !self.is_whole(change) {
            change = self.times_constant(change, 1.0);
        }
        self.push(Node { residual: Some(residual), ..self.graph.nodes[change.node].clone() })
    }

    /// Drops what fusing has left unread. What reaches no layer's memory is computed only for the rows
    /// whose logits are wanted, which in a prompt are few.
    pub fn finish(mut self) -> Graph {
        let nodes = std::mem::take(&mut self.graph.nodes);
        let (mut needed, mut remembered) = (vec![false; nodes.len()], vec![false; nodes.len()]);
        for (index, node) in nodes.iter().enumerate().rev() {
            needed[index] |= index + 1 == nodes.len();
            remembered[index] |= node.writes().is_some() || node.inputs.is_empty();
            if needed[index] {
                for input in node.reads() {
                    (needed[input], remembered[input]) =
                        (true, remembered[input] || remembered[index]);
                }
            }
        }
        let (mut moved, mut narrowed) = (vec![0; nodes.len()], HashMap::new());
        for (index, mut node) in nodes.into_iter().enumerate().filter(|(index, _)| needed[*index]) {
            node.wanted_only = !remembered[index];
            for value in node.inputs.iter_mut().chain(&mut node.residual) {
                let (source, all_rows) = (moved[value.node], remembered[value.node]);
                value.node = source;
                if node.wanted_only && all_rows {
                    value.node =
                        *narrowed.entry(source).or_insert_with(|| self.wanted_rows(source));
                }
            }
            moved[index] = self.push(node).node;
        }
        self.graph
    }

    fn wanted_rows(&mut self, node: usize) -> usize {
        let width = self.graph.nodes[node].width;
        let inputs = vec![Value { node, start: 0, width }];
        self.push(Node { op: Op::WantedRows, inputs, residual: None, width, wanted_only: true })
            .node
    }
}
