//! What a model needs of memory.

use crate::{
    ModelConfig, Quantization,
    model::{Experts, Layer, Matrix, Op},
};

/// The program, MLX, the tokenizer and a step's activations.
const OVERHEAD: u64 = 150_000_000;
/// The parts of a matrix that are in one format are padded to whole blocks of this many rows.
const ROW_BLOCK: u64 = 32;
/// Positions that a sliding layer keeps behind its window, so that short rollbacks are free.
pub const RING_SLACK: usize = 256;
/// What a ring may hold besides, since it drops and grows by whole pages.
const RING_ROUNDING: usize = 512;
/// The turns whose sliding or recurrent memory is kept, for edits and for templates that rewrite a reply.
pub const KEPT_TURNS: usize = 3;
/// The steps that recurrent layers can take back: one that failed, and the lookahead after it.
pub const KEPT_STEPS: usize = 2;

/// Bytes that a loaded model holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub weights: u64,
    /// Of the weights and recurrent states, by a step of one token.
    pub read_per_token: u64,
    /// Of the layers that see everything.
    pub kv_per_token: u64,
    ring_per_token: u64,
    ring_positions: usize,
    states: u64,
}

impl Matrix {
    /// The precision that a float checkpoint's matrix gets when the model runs at `bits`.
    pub fn bits_at_load(&self, bits: u8) -> u8 {
        if self.delicate { 16 } else { bits }
    }
}

impl Footprint {
    /// Of a model whose layers all see everything.
    pub fn new(weights: u64, kv_per_token: u64) -> Self {
        Self { weights, read_per_token: weights, kv_per_token, ..Self::default() }
    }

    /// `bits` is what [`ModelConfig::run_bits`] gave.
    pub fn of(config: &ModelConfig, bits: u8) -> Self {
        let graph = &config.graph;
        let one_copy = |matrix: &Matrix| -> u64 {
            let at_load = Quantization::at_load(matrix.bits_at_load(bits));
            let format = config.quantization.as_ref().unwrap_or(&at_load);
            let parts = matrix.parts.iter().map(|(module, rows)| {
                (format.row_bytes(module, matrix.inputs, config.float_bytes), *rows as u64)
            });
            let parts: Vec<_> = parts.collect();
            let band = |alike: &[(u64, u64)]| {
                alike[0].0
                    * alike.iter().map(|part| part.1).sum::<u64>().next_multiple_of(ROW_BLOCK)
            };
            parts.chunk_by(|one, next| one.0 == next.0).map(band).sum()
        };
        let bytes: Vec<u64> = graph.matrices.iter().map(one_copy).collect();
        let held =
            graph.matrices.iter().zip(&bytes).map(|(matrix, bytes)| bytes * matrix.copies() as u64);
        let read = graph.nodes.iter().map(|node| match node.op {
            Op::Linear { matrix, .. } => bytes[matrix],
            Op::Experts(Experts { matrices: [gated, down], chosen, .. }) => {
                (bytes[gated] + bytes[down]) * chosen as u64
            }
            _ => 0,
        });
        let mut footprint = Self {
            weights: held.fold(0, u64::saturating_add),
            read_per_token: read.fold(0, u64::saturating_add),
            ..Self::default()
        };
        // Besides the kept states, the present one and the latest that can go to disk.
        let states = (KEPT_TURNS + KEPT_STEPS + 2) as u64;
        for layer in &config.graph.layers {
            match *layer {
                Layer::Attention { kv_heads, head_size, sliding } => {
                    let total = if sliding {
                        &mut footprint.ring_per_token
                    } else {
                        &mut footprint.kv_per_token
                    };
                    *total += (kv_heads * 2 * (head_size * 2 + 4)) as u64;
                }
                Layer::Recurrent { floats } => {
                    let bytes = (floats * size_of::<f32>()) as u64;
                    footprint.states += states * bytes;
                    footprint.read_per_token = footprint.read_per_token.saturating_add(bytes);
                }
            }
        }
        let ring = config.graph.window.unwrap_or(0) + RING_SLACK + RING_ROUNDING;
        Self { ring_positions: ring * (1 + KEPT_TURNS), ..footprint }
    }

    /// At most, for one sequence of this length.
    pub fn cache(&self, positions: usize) -> u64 {
        let ring = self.ring_per_token.saturating_mul(positions.min(self.ring_positions) as u64);
        let states = if positions > 0 { self.states } else { 0 };
        self.kv_per_token
            .saturating_mul(positions as u64)
            .saturating_add(ring)
            .saturating_add(states)
    }

    /// Everything, with `context` tokens in the cache.
    pub fn total(&self, context: usize) -> u64 {
        self.weights.saturating_add(OVERHEAD).saturating_add(self.cache(context))
    }

    /// Up to `most`.
    pub(crate) fn largest_context(&self, available: u64, most: usize) -> usize {
        let (mut fits, mut too_large) = (0, most + 1);
        while fits + 1 < too_large {
            let middle = fits.midpoint(too_large);
            *if self.total(middle) <= available { &mut fits } else { &mut too_large } = middle;
        }
        fits
    }
}
