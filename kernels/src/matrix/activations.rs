//! A linear layer's input, normed and put in the form that its tiles read.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast, cast_slice_mut};

use super::layout::{BLOCK, Float, Format, Layout};
use crate::{
    Norm,
    simd::{LANES, Simd, math},
};

/// 32 inputs of one token, as signed bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    pub fours: [i32; BLOCK / 4],
    pub scale: f32,
    /// The sum of the inputs from the start of the weights' group to the end of this block,
    /// which is what the group's bias is multiplied by.
    pub running_sum: f32,
}

/// Tokens are multiplied several at a time. Within a tile they are interleaved, block by block for
/// affine weights and pair by pair for floats.
pub fn tile_capacity<S: Simd>() -> usize {
    if S::ROOMY { 8 } else { 4 }
}

/// Splits tokens into tiles of 8, 4, 3, 2 or 1.
pub fn tiles<S: Simd>(tokens: usize) -> Vec<Range<usize>> {
    let mut start = 0;
    let next = || {
        let left = tokens - start;
        let tile = start
            ..start + if left >= tile_capacity::<S>() { tile_capacity::<S>() } else { left.min(4) };
        start = tile.end;
        (left > 0).then_some(tile)
    };
    std::iter::from_fn(next).collect()
}

pub fn words_per_token(layout: &Layout) -> usize {
    match layout.format {
        Format::Float(_) => layout.inputs,
        Format::Affine { .. } => layout.inputs / BLOCK * size_of::<Block>() / size_of::<u32>(),
    }
}

/// Fills `tile` from the tokens in `x`.
#[inline(always)]
pub fn prepare<S: Simd>(
    s: S,
    layout: &Layout,
    norm: Option<Norm<'_>>,
    x: &[f32],
    tile: &mut [u32],
) {
    let tokens = x.len() / layout.inputs;
    for (token, row) in x.chunks_exact(layout.inputs).enumerate() {
        let row = row.as_chunks::<LANES>().0;
        let mut gain = None;
        if let Some(Norm { weight, eps }) = norm {
            let mean_square = math::sum_of_squares(s, row) / layout.inputs as f32;
            gain = Some((weight.as_chunks::<LANES>().0, s.splat(1.0 / (mean_square + eps).sqrt())));
        }
        let (mut running_sum, mut in_group) = (0.0, 0);
        for (index, &(mut values)) in row.as_chunks::<2>().0.iter().enumerate() {
            if let Some((weight, factor)) = gain {
                for half in 0..2 {
                    let normed = s.mul(s.load(&values[half]), factor);
                    values[half] = s.lanes(s.mul(normed, s.load(&weight[2 * index + half])));
                }
            }
            match layout.format {
                Format::Float(float) => {
                    let pairs: &mut [[f32; 2]] = cast_slice_mut(tile);
                    for (at, &pair) in values.as_flattened().as_chunks::<2>().0.iter().enumerate() {
                        let operand =
                            if float == Float::Bf16 { s.bf16_operand(pair) } else { pair };
                        pairs[(index * BLOCK / 2 + at) * tokens + token] = operand;
                    }
                }
                Format::Affine { bits, group, .. } => {
                    if in_group == group {
                        (running_sum, in_group) = (0.0, 0);
                    }
                    let block = quantize(s, &values, S::NARROW_PAIRS && bits == 8, running_sum);
                    (running_sum, in_group) = (block.running_sum, in_group + BLOCK);
                    cast_slice_mut(tile)[index * tokens + token] = block;
                }
            }
        }
    }
}

#[inline(always)]
fn quantize<S: Simd>(
    s: S,
    values: &[[f32; LANES]; 2],
    bound_pairs: bool,
    sum_before: f32,
) -> Block {
    let mut pairs = [0.0; LANES];
    if bound_pairs {
        // It makes the steps about a fifth coarser, and the product half as fast again.
        for i in 0..LANES {
            pairs[i] = values.as_flattened()[2 * i] + values.as_flattened()[2 * i + 1];
        }
    }
    let scale = math::magnitude(s, &[values[0], values[1], pairs]) / f32::from(i8::MAX);
    let per_step = s.splat(math::per_step(scale));
    let rounded = [
        s.round(s.mul(s.load(&values[0]), per_step)),
        s.round(s.mul(s.load(&values[1]), per_step)),
    ];
    let mut codes = [[0i8; LANES]; 2];
    for half in 0..2 {
        let wide = s.int_lanes(rounded[half]);
        for i in 0..LANES {
            codes[half][i] = wide[i] as i8;
        }
    }
    // Summing the rounded values makes the bias cancel the codes' offset exactly.
    let sum = s.int_lanes(s.add_int(rounded[0], rounded[1])).into_iter().fold(0, i32::wrapping_add);
    Block { fours: cast(codes), scale, running_sum: sum_before + scale * sum as f32 }
}
