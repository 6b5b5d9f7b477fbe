//! Attention of a few queries to one page, and the merging of pages' results.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast, cast_slice_mut};

use super::store::{Line, MAX_HEAD, PAGE, Page, VALUE_LIMIT, head_bytes, quantize};
use crate::simd::{LANES, Simd, math, unrolled};

/// What the integer weights of a page's values may add up to, with room for each to round up.
const WEIGHT_BUDGET: f32 = i32::MAX as f32 / VALUE_LIMIT - PAGE as f32;
const PREFETCH_LINES: usize = 32;

/// A product for each position of a page, or a sum for as many dimensions of its values.
type Sums<S> = [<S as Simd>::I; PAGE / LANES];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Query {
    pub pairs: [i32; MAX_HEAD / 2],
    /// Turns a product with a key into a power of two.
    pub scale: f32,
    /// The positions that it sees.
    pub from: u32,
    pub until: u32,
    _to_whole_lines: [u32; LANES - 3],
}

/// A query's result from one page is its weighted sum of values, then these two: the largest score,
/// and the sum of the weights, which are relative to it.
/// They take a whole vector, which keeps the sums aligned.
pub const PARTIAL_EXTRA: usize = LANES;

/// Attends to the positions of `page`, which starts at `first_position`, that each query sees. The
/// queries are in order of position. One that sees none of them gets no result.
#[inline(always)]
pub fn attend<S: Simd, const R: usize>(
    s: S,
    queries: &[Query],
    page: &Page<'_>,
    first_position: usize,
    partials: &mut [f32],
) {
    let size = partials.len() / R - PARTIAL_EXTRA;
    let within = |position: u32| (position as usize).saturating_sub(first_position).min(PAGE);
    let visible = |r: usize| within(queries[r].from)..within(queries[r].until);
    let (skipped, reach) = (visible(0).start / LANES, visible(R - 1).end);

    // What a page holds before it is full lies in short stretches. Reading ahead would overshoot each, so the
    // next head's are fetched instead.
    let next_head = (reach < PAGE).then(|| head_bytes(size) / size_of::<Line>());
    if let Some(lines) = next_head {
        for scales in [page.key_scales, page.value_scales] {
            scales[..reach]
                .chunks(LANES)
                .for_each(|line| s.prefetch(line.as_ptr().wrapping_add(lines * LANES).cast()));
        }
    }

    let mut rows = [&[][..]; R];
    for r in 0..R {
        rows[r] = &queries[r].pairs[..size / 2];
    }
    let mut dots = [[s.zero_int(); PAGE / LANES]; R];
    multiply(s, rows, page.keys, size / 2, skipped..reach.div_ceil(LANES), next_head, &mut dots);

    let mut weights = [[0; PAGE / 2]; R];
    let mut weight_scales = [0.0; R];
    for (r, partial) in partials.chunks_exact_mut(size + PARTIAL_EXTRA).enumerate() {
        let [scale, peak, total] =
            softmax(s, &dots[r], queries[r].scale, page, visible(r), &mut weights[r]);
        (weight_scales[r], partial[size], partial[size + 1]) = (scale, peak, total);
    }

    let pairs = skipped * LANES / 2..reach.div_ceil(2);
    for r in 0..R {
        rows[r] = &weights[r][pairs.clone()];
    }
    for first in (0..size).step_by(PAGE) {
        let values = &page.values[first / LANES * PAGE / 2 + pairs.start..];
        multiply(
            s,
            rows,
            values,
            PAGE / 2,
            0..(size - first).min(PAGE) / LANES,
            next_head,
            &mut dots,
        );
        for (r, partial) in partials.chunks_exact_mut(size + PARTIAL_EXTRA).enumerate() {
            for (out, &sum) in partial[first..size].as_chunks_mut().0.iter_mut().zip(&dots[r]) {
                *out = s.lanes(s.mul(s.to_float(sum), s.splat(weight_scales[r])));
            }
        }
    }
}

/// Multiplies `rows` of `i16` pairs by some `columns`, which start every `stride` lines.
#[inline(always)]
fn multiply<S: Simd, const R: usize>(
    s: S,
    rows: [&[i32]; R],
    lines: &[Line],
    stride: usize,
    columns: Range<usize>,
    ahead: Option<usize>,
    out: &mut [Sums<S>; R],
) {
    let (columns, mut column) = (columns.end, columns.start);
    while const { S::ROOMY || R <= 2 } && column + 2 <= columns {
        multiply_columns::<S, R, 2>(s, rows, lines, stride, column, ahead, out);
        column += 2;
    }
    for column in column..columns {
        multiply_columns::<S, R, 1>(s, rows, lines, stride, column, ahead, out);
    }
}

#[inline(always)]
fn multiply_columns<S: Simd, const R: usize, const C: usize>(
    s: S,
    mut rows: [&[i32]; R],
    lines: &[Line],
    stride: usize,
    first: usize,
    ahead: Option<usize>,
    out: &mut [Sums<S>; R],
) {
    let depth = rows[0].len();
    for r in 0..R {
        rows[r] = &rows[r][..depth];
    }
    let mut columns = [&lines[..depth]; C];
    for c in 0..C {
        columns[c] = &lines[(first + c) * stride..][..depth];
    }
    let ahead = ahead.unwrap_or(if stride > PREFETCH_LINES { PREFETCH_LINES } else { C * stride });
    let mut sums = [[s.zero_int(); C]; R];
    for k in 0..depth {
        for c in 0..C {
            s.prefetch(columns[c].as_ptr().wrapping_add(k + ahead).cast());
            let line = cast(columns[c][k]);
            unrolled!(r in R => sums[r][c] = s.dot2(sums[r][c], line, rows[r][k]));
        }
    }
    for r in 0..R {
        out[r][first..first + C].copy_from_slice(&sums[r]);
    }
}

/// Fills in the weights of the `visible` values. Returns their scale, the largest score and the sum of
/// the probabilities. What lies beyond may be stale or NaN, and must not matter.
#[inline(always)]
fn softmax<S: Simd>(
    s: S,
    dots: &Sums<S>,
    query_scale: f32,
    page: &Page<'_>,
    visible: Range<usize>,
    weights: &mut [i32; PAGE / 2],
) -> [f32; 3] {
    let vectors = visible.start / LANES..visible.end.div_ceil(LANES);
    let mut scores = [[0.0; LANES]; PAGE / LANES];
    for v in vectors.clone() {
        let scales = s.mul(s.load(&page.key_scales.as_chunks().0[v]), s.splat(query_scale));
        scores[v] = s.lanes(s.mul(s.to_float(dots[v]), scales));
    }
    let first = vectors.start * LANES;
    let scores = &mut scores[vectors];
    scores.as_flattened_mut()[..visible.start - first].fill(f32::NEG_INFINITY);
    scores.as_flattened_mut()[visible.end - first..].fill(f32::NEG_INFINITY);
    let mut peak = s.splat(f32::NEG_INFINITY);
    for vector in &*scores {
        peak = s.max(peak, s.load(vector));
    }
    let peak = math::largest(s, peak);

    let (mut total, mut weight_total, mut weight_peak) = (s.zero(), s.zero(), s.zero());
    for (vector, value_scales) in
        scores.iter_mut().zip(page.value_scales[first..visible.end].chunks(LANES))
    {
        let probability = math::exp2(s, s.sub(s.load(vector), s.splat(peak)));
        let weight = s.mul(probability, s.load(&math::padded(value_scales, 0.0)));
        total = s.add(total, probability);
        (weight_total, weight_peak) = (s.add(weight_total, weight), s.max(weight_peak, weight));
        *vector = s.lanes(weight);
    }
    let by_peak = math::largest(s, weight_peak) / f32::from(i16::MAX);
    let by_total = math::total(s, weight_total) / WEIGHT_BUDGET;
    let scale = if by_peak > by_total { by_peak } else { by_total };
    quantize(s, scores.as_flattened(), scale, cast_slice_mut(&mut weights[first / 2..]));
    [scale, peak, math::total(s, total)]
}

/// Combines a query's results from its pages. `sink` is the score of a position whose value is zero.
#[inline(always)]
pub fn merge<'a, S: Simd>(
    s: S,
    partials: impl Iterator<Item = &'a [f32]> + Clone,
    sink: Option<f32>,
    out: &mut [f32],
) {
    let size = out.len();
    let peaks = partials.clone().map(|partial| partial[size]);
    let peak = peaks.fold(sink.unwrap_or(f32::NEG_INFINITY), f32::max);
    out.fill(0.0);
    let mut total = s.splat(sink.map_or(0.0, |sink| (sink - peak).exp2()));
    for partial in partials {
        let share = math::exp2(s, s.splat(partial[size] - peak));
        total = s.mul_add(share, s.splat(partial[size + 1]), total);
        for (out, sum) in out.as_chunks_mut().0.iter_mut().zip(partial.as_chunks().0) {
            *out = s.lanes(s.mul_add(share, s.load(sum), s.load(out)));
        }
    }
    for out in out.as_chunks_mut().0 {
        *out = s.lanes(s.div(s.load(out), total));
    }
}
