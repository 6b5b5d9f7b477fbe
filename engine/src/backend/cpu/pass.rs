//! Runs a model's operations on the kernels, on MLX's worker thread.

use std::{
    mem,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use kernels::{Attention, Buffer, Cpu, Linear, Norm, Rotation, Rows, Span};

use super::{packed::PackedWeights, pages::SharedPages};
use crate::model::{Graph, Op};

pub struct Sequence {
    pub rows: Range<usize>,
    /// Of the first row.
    pub position: usize,
    pub pages: SharedPages,
}

impl Sequence {
    fn positions(&self) -> Range<usize> {
        self.position..self.position + self.rows.len()
    }
}

pub struct Pass {
    pub sequences: Vec<Sequence>,
    pub wanted: Vec<u32>,
    pub interrupt: Option<Arc<AtomicBool>>,
}

#[derive(Default)]
struct Activations {
    buffer: Buffer,
    rows: usize,
    width: usize,
}

impl Activations {
    fn values(&self) -> &[f32] {
        self.buffer.values()
    }

    fn shaped(&mut self, rows: usize, width: usize) -> &mut [f32] {
        (self.rows, self.width) = (rows, width);
        self.buffer.reuse(rows * width)
    }
}

impl Pass {
    pub fn run(
        &self,
        graph: &Graph,
        weights: &PackedWeights,
        cpu: &mut Cpu,
        spare_buffers: &mut Vec<Buffer>,
        tokens: &[u32],
        logits: &mut [f32],
    ) -> mlx_bridge::Result<()> {
        for sequence in &self.sequences {
            let grown = sequence.pages.lock().resize(graph, sequence.positions().end);
            grown.map_err(|error| {
                mlx_bridge::Error::new(format!("out of memory for the KV cache: {error}"))
            })?;
        }
        let positions = self.sequences.iter().flat_map(Sequence::positions);
        let rotation =
            Rotation::new(&graph.inverse_frequencies, 1.0, positions.map(|at| (at, 1.0)));
        let mut last_use = vec![0; graph.ops.len()];
        for (index, op) in graph.ops.iter().enumerate() {
            op.inputs().for_each(|input| last_use[input] = index);
        }

        let mut values: Vec<Activations> = Vec::with_capacity(graph.ops.len());
        for (index, &op) in graph.ops.iter().enumerate() {
            if self.interrupt.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return Ok(());
            }
            let mut out =
                Activations { buffer: spare_buffers.pop().unwrap_or_default(), rows: 0, width: 0 };
            match op {
                Op::Embed { matrix } => {
                    let Linear { layout, packed, .. } = weights.linear(matrix);
                    let rows =
                        out.shaped(tokens.len(), layout.inputs).chunks_exact_mut(layout.inputs);
                    for (row, &token) in rows.zip(tokens) {
                        // After a failure, the step that was built on its unread token gets garbage.
                        layout.unpack_row(packed, (token as usize).min(layout.outputs - 1), row);
                    }
                }
                Op::Linear { matrix, norm, input, residual } => {
                    let layer = Linear {
                        norm: norm
                            .map(|norm| Norm { weight: &graph.norms[norm], eps: graph.norm_eps }),
                        residual: residual.map(|residual| values[residual].values()),
                        ..weights.linear(matrix)
                    };
                    let input = &values[input];
                    cpu.linear(
                        &layer,
                        input.values(),
                        out.shaped(input.rows, layer.layout.outputs),
                    );
                }
                Op::Attention { layer, qkv } => {
                    let out = out.shaped(tokens.len(), graph.heads.query * graph.heads.size);
                    for Sequence { rows, position, pages } in &self.sequences {
                        let mut pages = pages.lock();
                        let mut span = Span {
                            pages: pages.of_layer(graph, layer),
                            dropped_pages: 0,
                            rows: rows.clone(),
                            position: *position,
                        };
                        let (heads, qkv) =
                            (graph.heads, Rows::whole(values[qkv].values(), values[qkv].width));
                        let appended = [heads.query, heads.query + heads.kv]
                            .map(|first| qkv.columns(first * heads.size, heads.kv * heads.size));
                        let layer =
                            Attention { rotation: Some(&rotation), ..Attention::new(heads) };
                        cpu.attention(&layer, &mut span, Some(qkv), Some(appended), out);
                    }
                }
                Op::WantedRows { input } => {
                    let width = values[input].width;
                    for (row, &wanted) in out
                        .shaped(self.wanted.len(), width)
                        .chunks_exact_mut(width)
                        .zip(&self.wanted)
                    {
                        row.copy_from_slice(
                            &values[input].values()[wanted as usize * width..][..width],
                        );
                    }
                }
            }
            values.push(out);
            for input in op.inputs().filter(|&input| last_use[input] == index) {
                spare_buffers.push(mem::take(&mut values[input].buffer));
            }
        }
        if let Some(last) = values.pop() {
            logits.copy_from_slice(last.values());
            spare_buffers.push(last.buffer);
        }
        Ok(())
    }
}
