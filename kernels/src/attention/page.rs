//! Attention of a few queries to one page, and the merging of pages' results.

use bytemuck::{Pod, Zeroable, cast, cast_slice_mut};

use super::store::{Line, MAX_HEAD, PAGE, Page, VALUE_LIMIT, quantize};
use crate::simd::{LANES, Simd, math, unrolled};

/// What the integer weights of a page's values may add up to, with room for each to round up.
const WEIGHT_BUDGET: f32 = i32::MAX as f32 / VALUE_LIMIT - PAGE as f32;
const PREFETCH_LINES: usize = 32;

/// Pairs of `i16`: a query's dimensions, or the weights of a page's positions.
type Pairs = [i32; PAGE / 2];
const _: () = assert!(MAX_HEAD <= PAGE);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Query {
    pub pairs: Pairs,
    /// Turns a product with a key into a power of two.
    pub scale: f32,
    pub position: u32,
    _to_whole_lines: [u32; LANES - 2],
}

/// A query's result from one page is its weighted sum of values, then these two: the largest score,
/// and the sum of the weights, which are relative to it.
/// They take a whole vector, which keeps the sums aligned.
pub const PARTIAL_EXTRA: usize = LANES;

/// Attends to the positions of `page`, which starts at `first_position`, up to each query's own.
/// The queries are in order of position, and none is before the page.
#[inline(always)]
pub fn attend<S: Simd, const R: usize>(
    s: S,
    queries: &[Query],
    page: &Page<'_>,
    first_position: usize,
    partials: &mut [f32],
) {
    let size = partials.len() / R - PARTIAL_EXTRA;
    let visible = |r: usize| (queries[r].position as usize + 1 - first_position).min(PAGE);
    let reach = visible(R - 1);

    let mut rows = [&queries[0].pairs; R];
    for r in 0..R {
        rows[r] = &queries[r].pairs;
    }
    let mut dots = [[s.zero_int(); PAGE / LANES]; R];
    multiply(
        s,
        rows,
        &page.keys[..reach.div_ceil(LANES) * size / 2],
        size / 2,
        size / 2,
        &mut dots,
    );

    let mut weights = [[0; PAGE / 2]; R];
    let mut weight_scales = [0.0; R];
    for (r, partial) in partials.chunks_exact_mut(size + PARTIAL_EXTRA).enumerate() {
        let [scale, peak, total] =
            softmax(s, &dots[r], queries[r].scale, page, visible(r), &mut weights[r]);
        (weight_scales[r], partial[size], partial[size + 1]) = (scale, peak, total);
    }

    for r in 0..R {
        rows[r] = &weights[r];
    }
    multiply(s, rows, page.values, PAGE / 2, reach.div_ceil(2), &mut dots);
    for (r, partial) in partials.chunks_exact_mut(size + PARTIAL_EXTRA).enumerate() {
        for (out, &sum) in partial[..size].as_chunks_mut().0.iter_mut().zip(&dots[r]) {
            *out = s.lanes(s.mul(s.to_float(sum), s.splat(weight_scales[r])));
        }
    }
}

/// Multiplies `rows` by each column of `stride` lines, over the first `depth` of them.
#[inline(always)]
fn multiply<S: Simd, const R: usize>(
    s: S,
    rows: [&Pairs; R],
    lines: &[Line],
    stride: usize,
    depth: usize,
    out: &mut [[S::I; PAGE / LANES]; R],
) {
    let (columns, mut column) = (lines.len() / stride, 0);
    while const { S::ROOMY || R <= 2 } && column + 2 <= columns {
        multiply_columns::<S, R, 2>(s, rows, lines, stride, depth, column, out);
        column += 2;
    }
    for column in column..columns {
        multiply_columns::<S, R, 1>(s, rows, lines, stride, depth, column, out);
    }
}

#[inline(always)]
fn multiply_columns<S: Simd, const R: usize, const C: usize>(
    s: S,
    rows: [&Pairs; R],
    lines: &[Line],
    stride: usize,
    depth: usize,
    first: usize,
    out: &mut [[S::I; PAGE / LANES]; R],
) {
    assert!(depth <= PAGE / 2);
    let mut columns = [&lines[..depth]; C];
    for c in 0..C {
        columns[c] = &lines[(first + c) * stride..][..depth];
    }
    let ahead = if stride > PREFETCH_LINES { PREFETCH_LINES } else { C * stride };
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

/// Fills in the weights of the first `visible` values. Returns their scale, the largest score and the
/// sum of the probabilities. What lies beyond may be stale or NaN, and must not matter.
#[inline(always)]
fn softmax<S: Simd>(
    s: S,
    dots: &[S::I; PAGE / LANES],
    query_scale: f32,
    page: &Page<'_>,
    visible: usize,
    weights: &mut Pairs,
) -> [f32; 3] {
    let vectors = visible.div_ceil(LANES);
    let mut scores = [[0.0; LANES]; PAGE / LANES];
    for (v, key_scales) in page.key_scales.as_chunks().0[..vectors].iter().enumerate() {
        scores[v] =
            s.lanes(s.mul(s.to_float(dots[v]), s.mul(s.load(key_scales), s.splat(query_scale))));
    }
    let scores = &mut scores[..vectors];
    scores.as_flattened_mut()[visible..].fill(f32::NEG_INFINITY);
    let mut peak = s.splat(f32::NEG_INFINITY);
    for vector in &*scores {
        peak = s.max(peak, s.load(vector));
    }
    let peak = math::largest(s, peak);

    let (mut total, mut weight_total, mut weight_peak) = (s.zero(), s.zero(), s.zero());
    for (vector, value_scales) in scores.iter_mut().zip(page.value_scales[..visible].chunks(LANES))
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
    quantize(s, scores.as_flattened(), scale, cast_slice_mut(weights));
    [scale, peak, math::total(s, total)]
}

/// Combines a query's results from its pages.
#[inline(always)]
pub fn merge<'a, S: Simd>(
    s: S,
    partials: impl Iterator<Item = &'a [f32]> + Clone,
    out: &mut [f32],
) {
    let size = out.len();
    let peak = partials.clone().map(|partial| partial[size]).fold(f32::NEG_INFINITY, f32::max);
    out.fill(0.0);
    let mut total = s.zero();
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
