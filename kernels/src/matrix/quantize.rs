//! Float weights into MLX's affine format, with bfloat16 scales and biases.

use std::{hint::black_box, ops::RangeInclusive};

use bytemuck::cast;
use half::bf16;

use super::{
    layout::{Float, Format},
    source::{Floats, Row, Source, Stored},
};
use crate::{
    Cpu,
    pool::Disjoint,
    simd::{LANES, Simd, math},
};

/// At 8 bits the error is too small to be worth a search.
const SEARCHED_BITS: u8 = 4;
/// The steps that a search tries cutting from each end of a group's range. Every pair gets a lane.
const CUTS: [f32; 4] = [-0.1, 0.05, 0.2, 0.35];
/// The error of a weight counts this much more at the end of its group's range than at zero.
const OUTLIER_EMPHASIS: f32 = 2.0;
/// The rows that columns are judged by. A matrix with fewer than the least has none that stands out.
const SAMPLED_ROWS: RangeInclusive<usize> = 32..=192;
/// How many times a usual column's importance one may have for its size, and again for leaning one way.
const MOST_IMPORTANCE: f32 = 300.0;

impl Source<'_> {
    /// How much an error counts in each column, or nothing if `format` takes no search.
    ///
    /// A few inputs of a trained layer are far larger than the rest, and the columns that meet them stand
    /// out: their weights are unusually large or small, or lean one way.
    pub(super) fn importance(&self, format: Format) -> Vec<f32> {
        let (Stored::Float(floats), Format::Affine { bits: SEARCHED_BITS, .. }) =
            (self.stored, format)
        else {
            return Vec::new();
        };
        let rows = self.rows.min(*SAMPLED_ROWS.end());
        if !SAMPLED_ROWS.contains(&rows) {
            return vec![1.0; self.inputs];
        }
        let [mut values, mut sums, mut squares] = [(); 3].map(|()| vec![0.0; self.inputs]);
        for row in 0..rows {
            floats.read(row * self.rows / rows * self.step * self.inputs, &mut values);
            for ((value, sum), square) in values.iter().zip(&mut sums).zip(&mut squares) {
                *sum += value;
                *square += value * value;
            }
        }
        let usual = *squares.clone().select_nth_unstable_by(self.inputs / 2, f32::total_cmp).1;
        // Zero over zero becomes 1.
        let bounded = |factor: f32| if factor > 1.0 { factor.min(MOST_IMPORTANCE) } else { 1.0 };
        let of_column = |(sum, square): (&f32, f32)| {
            let spread = (square - sum * sum / rows as f32).abs();
            bounded(square / spread) * bounded((square / usual).max(usual / square).powi(2))
        };
        sums.iter().zip(squares).map(of_column).collect()
    }
}

/// Fills a row's codes, scales and biases from its values.
#[inline(always)]
pub fn row<S: Simd>(s: S, row: &mut Row, bits: u8, group: usize, importance: &[f32]) {
    let top = f32::from(u8::MAX >> (8 - bits));
    let groups = row.values.chunks_exact(group).zip(row.codes.chunks_exact_mut(group));
    for (index, (values, codes)) in groups.enumerate() {
        let values = values.as_chunks::<LANES>().0;
        let (mut least, mut most) = (s.load(&values[0]), s.load(&values[0]));
        for vector in values {
            (least, most) = (s.min(least, s.load(vector)), s.max(most, s.load(vector)));
        }
        let least = -math::largest(s, s.sub(s.zero(), least));
        let mut line =
            Line { scale: (math::largest(s, most) - least) / top, code: 0.0, weight: least };
        if !importance.is_empty() && line.scale.is_normal() {
            line = search(s, values, importance[index * group..].as_chunks().0, line, top);
        }
        let scale = bf16::from_f32(line.scale).to_f32();
        let bias = bf16::from_f32(line.weight - scale * line.code).to_f32();
        let divisor = s.splat(if scale == 0.0 { 1.0 } else { scale });
        for (vector, codes) in values.iter().zip(codes.as_chunks_mut::<LANES>().0) {
            let steps = s.div(s.sub(s.load(vector), s.splat(bias)), divisor);
            let rounded = math::round_to_i16(s, clamped(s, steps, top));
            for i in 0..LANES {
                codes[i] = rounded[i] as u8;
            }
        }
        // A broken weight must show in the output, and not pass for an ordinary code.
        row.scales[index] = if math::magnitude(s, values).is_finite() { scale } else { f32::NAN };
        row.biases[index] = bias;
    }
}

/// From codes to weights, through one point.
#[derive(Clone, Copy)]
struct Line {
    scale: f32,
    code: f32,
    weight: f32,
}

/// Rounds a group in 16 ways at once, fits a line to each by weighted least squares, and gives the best.
/// `whole` runs from the least weight to the greatest.
#[inline(always)]
fn search<S: Simd>(
    s: S,
    values: &[[f32; LANES]],
    importance: &[[f32; LANES]],
    whole: Line,
    top: f32,
) -> Line {
    let (low, high): (S::F, S::F) = (cast([CUTS; 4]), cast(CUTS.map(|cut| [cut; 4])));
    let stretch = s.div(s.splat(top), s.sub(s.splat(top), s.add(low, high)));
    let shift = s.mul(s.sub(s.zero(), low), stretch);
    let per_step = s.splat(1.0 / whole.scale);
    let [mut shares, mut places, mut codes, mut squares, mut products] = [s.zero(); 5];
    for (vector, importance) in values.iter().zip(importance) {
        let place = s.mul(s.sub(s.load(vector), s.splat(whole.weight)), per_step);
        let size = s.mul(s.mul(s.load(vector), per_step), s.splat(2.0 / top));
        let emphasis = s.mul_add(s.mul(size, size), s.splat(OUTLIER_EMPHASIS), s.splat(1.0));
        let share = s.mul(emphasis, s.load(importance));
        (shares, places) = (s.add(shares, share), s.mul_add(share, place, places));
        // From memory, a broadcast takes no vector unit.
        let lanes = [s.lanes(place), s.lanes(share)];
        let [place, share] = black_box(&lanes);
        for i in 0..LANES {
            let code = clamped(s, s.mul_add(s.splat(place[i]), stretch, shift), top);
            let code = s.to_float(s.round(code));
            let weighted = s.mul(code, s.splat(share[i]));
            codes = s.add(codes, weighted);
            squares = s.mul_add(weighted, code, squares);
            products = s.mul_add(weighted, s.splat(place[i]), products);
        }
    }
    let per_share = 1.0 / math::total(s, shares);
    let (mean_place, mean_codes) =
        (math::total(s, places) * per_share, s.mul(codes, s.splat(per_share)));
    let covariances = s.sub(products, s.mul(codes, s.splat(mean_place)));
    let slopes = s.div(covariances, s.sub(squares, s.mul(codes, mean_codes)));
    let explained = s.mul(slopes, covariances);
    let most = math::largest(s, explained);
    match s.lanes(explained).iter().position(|&lane| lane == most) {
        Some(best) => Line {
            scale: s.lanes(slopes)[best] * whole.scale,
            code: s.lanes(mean_codes)[best],
            weight: whole.weight + mean_place * whole.scale,
        },
        None => whole,
    }
}

#[inline(always)]
fn clamped<S: Simd>(s: S, codes: S::F, top: f32) -> S::F {
    s.min(s.max(codes, s.zero()), s.splat(top))
}

pub struct Quantized {
    bits: u8,
    inputs: usize,
    group: usize,
    codes: Vec<u8>,
    scales: Vec<bf16>,
    biases: Vec<bf16>,
}

impl Quantized {
    pub fn source(&self) -> Source<'_> {
        let Self { bits, inputs, group, .. } = *self;
        let [scales, biases] = [&self.scales, &self.biases]
            .map(|all| Floats { kind: Float::Bf16, bytes: bytemuck::cast_slice(all) });
        let stored = Stored::Affine { bits, group, codes: &self.codes, scales, biases };
        Source { rows: self.scales.len() * group / inputs, inputs, step: 1, stored }
    }
}

impl Cpu {
    /// Gives float weights the values that packing them as [`Format::quantized`] would.
    pub fn quantize(&mut self, source: &Source<'_>, bits: u8) -> Quantized {
        let (format, inputs, isa) =
            (Format::quantized(bits, source.inputs), source.inputs, self.isa);
        let group = format.groups().map_or(inputs, |groups| groups.inputs);
        let (groups, row_bytes) = (inputs / group, inputs * usize::from(bits) / 8);
        let mut codes = vec![0; source.rows * row_bytes];
        let [mut scales, mut biases] = [(); 2].map(|()| vec![bf16::ZERO; source.rows * groups]);
        let headers = [Disjoint::new(&mut scales), Disjoint::new(&mut biases)];
        let importance = source.importance(format);
        self.pool.for_chunks(&mut codes, LANES * row_bytes, |chunk, codes| {
            let mut row = Row::new(inputs, format);
            for (index, codes) in (chunk * LANES..).zip(codes.chunks_exact_mut(row_bytes)) {
                source.read_row(isa, index, format, &importance, &mut row);
                if bits == 8 {
                    codes.copy_from_slice(&row.codes);
                } else {
                    let pairs = row.codes.as_chunks::<2>().0;
                    codes.iter_mut().zip(pairs).for_each(|(to, [low, high])| *to = low | high << 4);
                }
                for (all, values) in headers.iter().zip([&row.scales, &row.biases]) {
                    // SAFETY: each row is in one chunk, which one thread runs.
                    let own = unsafe { all.part(index * groups..(index + 1) * groups) };
                    own.iter_mut().zip(values).for_each(|(to, &value)| *to = bf16::from_f32(value));
                }
            }
        });
        Quantized { bits, inputs, group, codes, scales, biases }
    }
}
