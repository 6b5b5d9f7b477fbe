//! Convolution as a matrix product for each tap. The input is transformed and quantized once, and a
//! tap reads it some rows further on.

use std::ops::Range;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::{
    Filter, Transform, Write,
    filter::{Line, quantize},
    rows_per_task,
};
use crate::{
    Cpu,
    pool::Disjoint,
    simd::{LANES, Simd, dispatch, unrolled, vectorized},
};

/// The most whose sums fit in AVX2's registers.
const TILE_ROWS: usize = 6;
const TASK_ROWS: usize = 8 * TILE_ROWS;
const TASK_PANELS: usize = 8;

/// How a filter moves along its input.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    pub stride: usize,
    pub dilation: usize,
    /// Rows of zeros at each end.
    pub padding: usize,
}

#[derive(Clone, Copy)]
pub struct Filtering<'a> {
    pub filter: &'a Filter,
    pub sweep: Sweep,
    /// Applied to the input, and not to its padding.
    pub before: Transform<'a>,
}

impl Filtering<'_> {
    pub fn output_rows(&self, input_rows: usize) -> usize {
        (input_rows + 2 * self.sweep.padding)
            .checked_sub(self.reach())
            .map_or(0, |room| room / self.sweep.stride + 1)
    }

    /// The input rows that one output row spans.
    fn reach(&self) -> usize {
        (self.filter.shape.taps - 1) * self.sweep.dilation + 1
    }
}

impl Cpu {
    /// From `x`, `[rows, inputs]`, to `out`, `[output rows, outputs]`.
    pub fn convolve(&mut self, layer: &Filtering<'_>, x: &[f32], out: &mut [f32], write: Write) {
        let (isa, shape, sweep) = (self.isa, layer.filter.shape, layer.sweep);
        let (input_rows, rows) =
            (x.len() / shape.inputs, layer.output_rows(x.len() / shape.inputs));
        assert!(x.len() == input_rows * shape.inputs && out.len() == rows * shape.outputs);

        // A row's codes, then its scale. The odd length also keeps a tile's rows in different cache sets.
        let vectors = shape.inputs.div_ceil(LANES);
        let row_words = (vectors + 1) * LANES / 2;
        let padded_rows = rows.next_multiple_of(TILE_ROWS) * sweep.stride + layer.reach();
        let words = self.activations.reuse::<i32>(padded_rows * row_words);
        let per_task = rows_per_task(shape.inputs);
        self.pool.for_chunks(words, per_task * row_words, |task, words| {
            let mut row = vec![[0.0; LANES]; vectors];
            let rows = words.chunks_exact_mut(row_words).zip(task * per_task..);
            dispatch!(isa, s => vectorized!(s, for (words, padded) in rows {
                match padded.checked_sub(sweep.padding).filter(|&at| at < input_rows) {
                    Some(at) => {
                        layer.before.apply(s, &x[at * shape.inputs..][..shape.inputs], &mut row);
                        words[row_words - 1] = cast(quantize(s, &row, cast_slice_mut(words)));
                    }
                    None => words.fill(0),
                }
            }))
        });

        let product = Product { layer, words, row_words, out: Disjoint::new(out), write };
        let groups = shape.panels().div_ceil(TASK_PANELS);
        self.pool.for_each(rows.div_ceil(TASK_ROWS) * groups, |task| {
            let (row, panel) = (task / groups * TASK_ROWS, task % groups * TASK_PANELS);
            let panels = panel..shape.panels().min(panel + TASK_PANELS);
            dispatch!(isa, s => product.task(s, row..rows.min(row + TASK_ROWS), panels));
        });
    }
}

struct Product<'a> {
    layer: &'a Filtering<'a>,
    words: &'a [i32],
    row_words: usize,
    out: Disjoint<'a, f32>,
    write: Write,
}

type Tile<T, const P: usize> = [[T; P]; TILE_ROWS];

impl Product<'_> {
    fn task<S: Simd>(&self, s: S, rows: Range<usize>, panels: Range<usize>) {
        for panel in panels.step_by(if S::ROOMY { 2 } else { 1 }) {
            for first in rows.clone().step_by(TILE_ROWS) {
                let rows = first..rows.end.min(first + TILE_ROWS);
                if const { S::ROOMY } {
                    vectorized!(s, self.tile::<S, 2>(s, rows, panel));
                } else {
                    vectorized!(s, self.tile::<S, 1>(s, rows, panel));
                }
            }
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const P: usize>(&self, s: S, rows: Range<usize>, panel: usize) {
        let Filtering { filter, sweep, .. } = *self.layer;
        let (pairs, outputs) = (filter.shape.pairs(), filter.shape.outputs);
        let mut bias = [s.zero(); P];
        for p in 0..P {
            bias[p] = s.load(&cast_slice(&filter.bias)[panel + p]);
        }
        let mut sums: Tile<S::F, P> = [bias; TILE_ROWS];
        for tap in 0..filter.shape.taps {
            let (mut x, mut x_scales) = ([&self.words[..0]; TILE_ROWS], [0.0; TILE_ROWS]);
            for r in 0..TILE_ROWS {
                let at = (rows.start + r) * sweep.stride + tap * sweep.dilation;
                let words = &self.words[at * self.row_words..][..self.row_words];
                (x[r], x_scales[r]) = (&words[..pairs], cast(words[self.row_words - 1]));
            }
            let (mut lines, mut scales) = ([&filter.lines[..0]; P], [s.zero(); P]);
            for p in 0..P {
                let part = (panel + p) * filter.shape.taps + tap;
                lines[p] = &filter.lines[part * pairs..][..pairs];
                scales[p] = s.load(&filter.scales[part]);
            }
            let dots = multiply(s, x, lines);
            unrolled!(r in TILE_ROWS => for p in 0..P {
                let scale = s.mul(scales[p], s.splat(x_scales[r]));
                sums[r][p] = s.mul_add(s.to_float(dots[r][p]), scale, sums[r][p]);
            });
        }
        for (row, sums) in rows.zip(&sums) {
            for p in 0..P {
                let place = |panel: usize| row * outputs + outputs.min(panel * LANES);
                // SAFETY: each tile is run once, and has rows and columns of its own.
                let out = unsafe { self.out.part(place(panel + p)..place(panel + p + 1)) };
                self.write.store(s, sums[p], out);
            }
        }
    }
}

#[inline(always)]
fn multiply<S: Simd, const P: usize>(
    s: S,
    x: [&[i32]; TILE_ROWS],
    lines: [&[Line]; P],
) -> Tile<S::I, P> {
    let mut dots = [[s.zero_int(); P]; TILE_ROWS];
    for pair in 0..lines[0].len() {
        for p in 0..P {
            let line = cast(lines[p][pair]);
            unrolled!(r in TILE_ROWS => dots[r][p] = s.dot2(dots[r][p], line, x[r][pair]));
        }
    }
    dots
}
