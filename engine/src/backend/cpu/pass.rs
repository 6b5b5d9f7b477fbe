//! Runs a model's operations on the kernels, on MLX's worker thread.

use std::{
    iter, mem,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytemuck::{cast_slice, cast_slice_mut};
use kernels::{
    Buffer, Convolution, Cpu, DeltaRule, Experts, Gating, Heads, Linear, Norm, Rotation, Rows,
    Rowwise, State,
};
use prompt::model::{self, Layer, Node, Op, Value};

use super::{Shared, memory::Access};
use crate::backend::{Batch, Span, unpoisoned};

pub struct Pass {
    pub batch: Batch,
    /// For each sequence of the batch.
    pub memory: Vec<Access>,
    pub interrupt: Option<Arc<AtomicBool>>,
}

/// A pass under way.
struct Running<'a> {
    pass: &'a Pass,
    shared: &'a Shared,
    tokens: &'a [u32],
    /// Each rope's, for all rows and for the wanted ones.
    rotations: Vec<[Rotation; 2]>,
    /// Each node's output, until nothing more reads it.
    outputs: Vec<Buffer>,
}

impl Pass {
    pub fn run(&self, shared: &Shared, tokens: &[u32], logits: &mut [f32]) {
        let nodes = &shared.graph.model.nodes;
        let (cpu, spares) = (&mut shared.options.cpu(), &mut unpoisoned(&shared.spare_buffers));
        let rotations = shared.graph.model.ropes.iter().map(|rope| {
            [false, true].map(|wanted_only| {
                let positions =
                    self.batch.spans(wanted_only).flat_map(|(_, span)| span.positions());
                Rotation::new(
                    &rope.inverse_frequencies,
                    rope.magnitude,
                    positions.map(|at| (at, rope.query_gain(at))),
                )
            })
        });
        let mut running = Running {
            pass: self,
            shared,
            tokens,
            rotations: rotations.collect(),
            outputs: Vec::new(),
        };
        let mut last_reader = vec![0; nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            node.reads().for_each(|input| last_reader[input] = index);
        }
        for (index, node) in nodes.iter().enumerate() {
            if self.interrupt.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return;
            }
            if reads_weights(node) {
                running.name_next_weights(cpu, &nodes[index + 1..]);
            }
            let mut out = spares.pop().unwrap_or_default();
            let rows = if node.wanted_only { self.batch.wanted.len() } else { tokens.len() };
            running.compute(cpu, node, out.reuse(rows * node.width));
            running.outputs.push(out);
            for input in node.reads() {
                // A node may read another twice.
                if last_reader[input] == index {
                    last_reader[input] = 0;
                    spares.push(mem::take(&mut running.outputs[input]));
                }
            }
        }
        if let Some(last) = running.outputs.pop() {
            logits.copy_from_slice(last.values());
            spares.push(last);
        }
    }
}

impl Running<'_> {
    fn rows(&self, value: Value) -> Rows<'_> {
        let width = self.shared.graph.model.nodes[value.node].width;
        Rows::whole(self.outputs[value.node].values(), width).columns(value.start, value.width)
    }

    fn vector(&self, index: usize) -> &[f32] {
        &self.shared.graph.vectors[index]
    }

    fn norm(&self, weight: usize) -> Norm<'_> {
        Norm { weight: self.vector(weight), eps: self.shared.graph.model.norm_eps }
    }

    fn linear(&self, matrix: usize, expert: usize) -> Linear<'_> {
        let graph = &self.shared.graph;
        let layer = self.shared.weights.linear(graph.places[matrix].start + expert);
        Linear { gating: graph.model.matrices[matrix].gating.map_or(layer.gating, gating), ..layer }
    }

    /// Which experts come next is not known yet.
    fn name_next_weights(&self, cpu: &mut Cpu, later: &[Node]) {
        let next = later.iter().find(|node| reads_weights(node));
        if let Some(&Node { op: Op::Linear { matrix, .. }, .. }) = next {
            cpu.follow_with(&self.linear(matrix, 0));
        }
    }

    fn compute(&self, cpu: &mut Cpu, node: &Node, out: &mut [f32]) {
        let input = |index: usize| self.rows(node.inputs[index]);
        let residual = node.residual.map(|residual| self.rows(residual).values);
        let mut rowwise = |op| cpu.rowwise(op, input(0), residual, out);
        match node.op {
            Op::Norm { weight } => rowwise(Rowwise::Norm(self.norm(weight))),
            Op::Scale { factor } => rowwise(Rowwise::Scale(self.vector(factor)[0])),
            Op::SoftCap { cap } => rowwise(Rowwise::SoftCap(cap)),
            Op::Gate(kind) => rowwise(Rowwise::Gate(gating(kind), input(1))),
            Op::Embed { matrix } => {
                let Linear { layout, packed, .. } = self.linear(matrix, 0);
                for (row, &token) in out.chunks_exact_mut(node.width).zip(self.tokens) {
                    // After a failure, the step that was built on its unread token gets garbage.
                    layout.unpack_row(packed, (token as usize).min(layout.outputs - 1), row);
                }
            }
            Op::WantedRows => {
                for (row, &wanted) in out.chunks_exact_mut(node.width).zip(&self.pass.batch.wanted)
                {
                    row.copy_from_slice(input(0).row(wanted as usize));
                }
            }
            Op::Linear { matrix, norm } => {
                let layer = Linear {
                    norm: norm.map(|norm| self.norm(norm)),
                    residual,
                    ..self.linear(matrix, 0)
                };
                cpu.linear(&layer, input(0).values, out);
            }
            Op::Experts(model::Experts { matrices, chosen, renormalized, gains }) => {
                let layers = &|expert| matrices.map(|matrix| self.linear(matrix, expert));
                let gains = gains.map(|gains| self.vector(gains));
                cpu.experts(
                    &Experts { layers, chosen, renormalized, gains, residual },
                    input(1),
                    input(0),
                    out,
                );
            }
            Op::Attention(attention) => self.attend(cpu, node, attention, out),
            Op::Convolution { layer, weight, bias, activated } => {
                let convolution = Convolution {
                    weight: self.vector(weight),
                    bias: bias.map(|bias| self.vector(bias)),
                    activated,
                };
                self.recur(node, layer, out, |state, first, out| {
                    cpu.convolution(convolution, state, input(0).skip(first), out)
                });
            }
            Op::DeltaRule(rule) => {
                let layer = DeltaRule {
                    key_heads: rule.key_heads,
                    key_size: rule.key_size,
                    value_size: rule.value_size,
                    log_decay_rates: self.vector(rule.log_decay_rates),
                    step_biases: self.vector(rule.step_biases),
                };
                self.recur(node, rule.layer, out, |state, first, out| {
                    cpu.delta_rule(layer, state, input(0).skip(first), input(1).skip(first), out);
                });
            }
        }
    }

    fn attend(&self, cpu: &mut Cpu, node: &Node, attention: model::Attention, out: &mut [f32]) {
        let model = &self.shared.graph.model;
        let Layer::Attention { kv_heads, head_size, sliding } = model.layers[attention.layer]
        else {
            unreachable!("attention is built with a layer of its kind")
        };
        let layer = kernels::Attention {
            heads: Heads { query: attention.query_heads, kv: kv_heads, size: head_size },
            scale: attention.scale,
            window: model.window.filter(|_| sliding).unwrap_or(usize::MAX),
            fixed_length: None,
            rotation: attention
                .rope
                .map(|rope| &self.rotations[rope][usize::from(node.wanted_only)]),
            norms: attention.norms.map(|norm| norm.map(|norm| self.norm(norm))),
            sinks: attention.sinks.map(|sinks| self.vector(sinks)),
            gated: attention.gated,
        };
        let appended = node.writes().map(|_| [1, 2].map(|index| self.rows(node.inputs[index])));
        let with_pages = |(sequence, span): (usize, Span)| {
            let memory = &self.pass.memory[sequence];
            (span, if sliding { &memory.ring } else { &memory.plain })
        };
        let mut spans = self.pass.batch.spans(node.wanted_only).map(with_pages).peekable();
        let place = self.place(attention.layer);
        while let Some(first) = spans.next() {
            // A page can be locked only once, so of the sequences that may share some, one goes at a time.
            let others = iter::from_fn(|| spans.next_if(|(_, pages)| !pages.are_shared()));
            let together = iter::once(first).chain(others);
            let mut locked: Vec<_> =
                together.map(|(span, pages)| (span, pages.dropped, pages.lock())).collect();
            let spans = locked.iter_mut().map(|(span, dropped, pages)| kernels::Span {
                pages: pages.iter_mut().map(|page| &mut page[place.clone()]).collect(),
                dropped_pages: *dropped,
                rows: span.rows.clone(),
                position: span.position,
            });
            cpu.attention(&layer, spans.collect(), Some(self.rows(node.inputs[0])), appended, out);
        }
    }

    /// Calls `kernel` with each sequence's state, first row, and rows of `out`.
    fn recur(
        &self,
        node: &Node,
        layer: usize,
        out: &mut [f32],
        mut kernel: impl FnMut(State<'_>, usize, &mut [f32]),
    ) {
        for (sequence, Span { rows, .. }) in self.pass.batch.spans(false) {
            let (memory, place) = (&self.pass.memory[sequence], self.place(layer));
            let [old, mut new] = [&memory.old_state, &memory.new_state]
                .map(|state| state.as_ref().map(|state| state.lock()));
            let zeros = vec![0.0; if old.is_none() { place.len() } else { 0 }];
            let state = State {
                old: old.as_ref().map_or(&zeros[..], |old| &cast_slice(old)[place.clone()]),
                new: new
                    .as_mut()
                    .map_or(&mut [][..], |new| &mut cast_slice_mut(new)[place.clone()]),
            };
            kernel(state, rows.start, &mut out[rows.start * node.width..rows.end * node.width]);
        }
    }

    fn place(&self, layer: usize) -> Range<usize> {
        self.shared.memory.places[layer].clone()
    }
}

fn reads_weights(node: &Node) -> bool {
    matches!(node.op, Op::Linear { .. } | Op::Experts(_))
}

fn gating(gating: model::Gating) -> Gating {
    match gating {
        model::Gating::Plain => Gating::Plain,
        model::Gating::Sigmoid => Gating::Sigmoid,
        model::Gating::Silu => Gating::Silu,
        model::Gating::Gelu => Gating::Gelu,
        model::Gating::Clamped { steepness, limit } => Gating::Clamped { steepness, limit },
    }
}
