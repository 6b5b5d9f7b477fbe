//! Layers that carry a state from token to token. Each reads one state and writes another, so that the
//! old one stays a checkpoint.

use std::cell::Cell;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::{
    Buffer, Cpu, Rows,
    pool::Disjoint,
    simd::{Aligned, LANES, Simd, dispatch, math, vectorized},
};

/// Keeps the length of a query or key of zeros from being 0.
const LENGTH_EPS: f32 = 1e-6;

const TASK_CHANNELS: usize = 1024;

type Vector = [f32; LANES];

pub struct State<'a> {
    /// All zeros before the first token.
    pub old: &'a [f32],
    /// Aligned to 64 bytes.
    pub new: &'a mut [f32],
}

/// A causal convolution of each channel with itself. Its state is the last `taps - 1` inputs.
#[derive(Clone, Copy)]
pub struct Convolution<'a> {
    /// `[taps, channels]`, oldest first. The channels are a multiple of 16.
    pub weight: &'a [f32],
    pub bias: Option<&'a [f32]>,
    /// Whether SiLU follows.
    pub activated: bool,
}

/// The gated delta rule. Its state is a matrix from keys to values for each value head.
#[derive(Clone, Copy)]
pub struct DeltaRule<'a> {
    pub key_heads: usize,
    /// A multiple of 16, as is `value_size`.
    pub key_size: usize,
    pub value_size: usize,
    /// For each value head, of which there are a multiple of `key_heads`.
    pub log_decay_rates: &'a [f32],
    pub step_biases: &'a [f32],
}

impl Cpu {
    pub fn convolution(
        &mut self,
        layer: Convolution<'_>,
        state: State<'_>,
        x: Rows<'_>,
        out: &mut [f32],
    ) {
        let (isa, channels) = (self.isa, x.width);
        let (tokens, held) = (out.len() / channels, state.old.len() / channels);
        let input = |index: usize| match index.checked_sub(held) {
            Some(token) => x.row(token),
            None => &state.old[index * channels..][..channels],
        };
        let (out, new) = (Disjoint::new(out), Disjoint::new(state.new));
        self.pool.for_each(channels.div_ceil(TASK_CHANNELS), |task| {
            let own = task * TASK_CHANNELS..channels.min((task + 1) * TASK_CHANNELS);
            let of_row = |row: usize| row * channels + own.start..row * channels + own.end;
            dispatch!(isa, s => vectorized!(s, for token in 0..tokens {
                // SAFETY: each task has channels of its own.
                let out = unsafe { out.part(of_row(token)) };
                match layer.bias {
                    Some(bias) => out.copy_from_slice(&bias[own.clone()]),
                    None => out.fill(0.0),
                }
                let out = out.as_chunks_mut().0;
                for tap in 0..=held {
                    let (weights, values) = (&layer.weight[of_row(tap)], &input(token + tap)[own.clone()]);
                    let terms = weights.as_chunks().0.iter().zip(values.as_chunks().0);
                    for (out, (weight, value)) in out.iter_mut().zip(terms) {
                        *out = s.lanes(s.mul_add(s.load(weight), s.load(value), s.load(out)));
                    }
                }
                if layer.activated {
                    for out in &mut *out {
                        *out = s.lanes(math::silu(s, s.load(out)));
                    }
                }
            }));
            for row in 0..held {
                // SAFETY: as above.
                unsafe { new.part(of_row(row)) }.copy_from_slice(&input(tokens + row)[own.clone()]);
            }
        });
    }

    /// A row of `qkv` has the query, key and value heads. A row of `controls` has each value head's logit
    /// of how much to write, then each one's step.
    pub fn delta_rule(
        &mut self,
        layer: DeltaRule<'_>,
        state: State<'_>,
        qkv: Rows<'_>,
        controls: Rows<'_>,
        out: &mut [f32],
    ) {
        let DeltaRule { key_heads, key_size, value_size, .. } = layer;
        let (isa, heads) = (self.isa, layer.step_biases.len());
        let (keys, width) = (key_heads * key_size, heads * value_size);
        let tokens = out.len() / width;

        // For each token: queries and keys of length 1, then each head's decay and strength.
        let stride = (2 * keys + 2 * heads).next_multiple_of(LANES);
        let prepared = self.activations.reuse::<f32>(tokens * stride);
        self.pool.for_chunks(prepared, stride, |token, row| {
            let (directions, factors) = row.split_at_mut(2 * keys);
            directions.copy_from_slice(&qkv.row(token)[..2 * keys]);
            dispatch!(isa, s => vectorized!(s, {
                for head in directions.chunks_exact_mut(key_size) {
                    let factor = 1.0 / (math::sum_of_squares(s, head.as_chunks().0) + LENGTH_EPS).sqrt();
                    head.iter_mut().for_each(|value| *value *= factor);
                }
            }));
            let (writes, steps) = controls.row(token).split_at(heads);
            for head in 0..heads {
                let step = softplus(steps[head] + layer.step_biases[head]);
                factors[2 * head] = (-layer.log_decay_rates[head].exp() * step).exp();
                factors[2 * head + 1] = 1.0 / (1.0 + (-writes[head]).exp());
            }
        });

        // Values do not mix, so 16 at a time go through every token, within the core's own cache.
        let (prepared, out) = (Rows::whole(prepared, stride), Disjoint::new(out));
        let (old, head_vectors) =
            (cast_slice::<_, Vector>(state.old), key_size * value_size / LANES);
        self.pool.for_chunks(cast_slice_mut::<_, Aligned>(state.new), head_vectors, |head, new| {
            let key_head = head / (heads / key_heads) * key_size;
            let mut scratch = Buffer::default();
            let between = scratch.reuse::<Vector>(if tokens > 1 { key_size } else { 0 });
            dispatch!(isa, s => vectorized!(s, {
                let olds = old[head * head_vectors..].chunks_exact(key_size);
                for (index, (new, old)) in new.chunks_exact_mut(key_size).zip(olds).enumerate() {
                    let column = head * value_size + index * LANES;
                    if tokens > 1 {
                        between.copy_from_slice(old);
                    }
                    for token in 0..tokens {
                        let row = prepared.row(token);
                        let step = Step {
                            query: &row[key_head..][..key_size],
                            key: &row[keys + key_head..][..key_size],
                            value: math::padded(&qkv.row(token)[2 * keys + column..], 0.0),
                            decay: row[2 * keys + 2 * head],
                            strength: row[2 * keys + 2 * head + 1],
                        };
                        let read = if token + 1 < tokens {
                            let cells = Cell::from_mut(&mut *between).as_slice_of_cells();
                            step.apply(s, #[inline(always)] |at| cells[at].get(), #[inline(always)] |at, row| cells[at].set(s.lanes(row)))
                        } else {
                            let held = if tokens > 1 { &*between } else { old };
                            step.apply(s, #[inline(always)] |at| held[at], #[inline(always)] |at, row| {
                                s.prefetch(old.as_ptr().wrapping_add(key_size + at).cast());
                                // SAFETY: nothing reads `new` before the end of the task.
                                unsafe { s.stream(row, &mut new[at]) }
                            })
                        };
                        let start = token * width + column;
                        // SAFETY: each task has columns of its own.
                        let out = unsafe { out.part(start..start + LANES) };
                        out.copy_from_slice(&s.lanes(s.div(read, s.splat((key_size as f32).sqrt()))));
                    }
                }
                s.end_streams();
            }));
        });
    }
}

/// One token's part in the delta rule, for 16 values.
struct Step<'a> {
    query: &'a [f32],
    key: &'a [f32],
    value: Vector,
    decay: f32,
    strength: f32,
}

impl Step<'_> {
    /// Decays the memory, moves what it holds for the key towards the value, and reads it with the query.
    #[inline(always)]
    fn apply<S: Simd>(
        &self,
        s: S,
        old: impl Fn(usize) -> Vector,
        mut new: impl FnMut(usize, S::F),
    ) -> S::F {
        // Four sums hide the latency of an addition.
        let (key, query) = (self.key.as_chunks::<4>().0, self.query.as_chunks::<4>().0);
        let (decay, mut held, mut read) = (s.splat(self.decay), [s.zero(); 4], [s.zero(); 4]);
        for (four, key) in key.iter().enumerate() {
            for i in 0..4 {
                held[i] = s.mul_add(s.load(&old(4 * four + i)), s.splat(key[i]), held[i]);
            }
        }
        let change =
            s.mul(s.sub(s.load(&self.value), s.mul(total(s, held), decay)), s.splat(self.strength));
        for (four, (key, query)) in key.iter().zip(query).enumerate() {
            for i in 0..4 {
                let row =
                    s.mul_add(change, s.splat(key[i]), s.mul(s.load(&old(4 * four + i)), decay));
                read[i] = s.mul_add(row, s.splat(query[i]), read[i]);
                new(4 * four + i, row);
            }
        }
        total(s, read)
    }
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

#[inline(always)]
fn total<S: Simd>(s: S, [a, b, c, d]: [S::F; 4]) -> S::F {
    s.add(s.add(a, b), s.add(c, d))
}
