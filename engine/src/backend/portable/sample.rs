//! Sampling on the device, with the same filters and the same noise as the CPU kernel's.

use kernels::{NOISE_MULTIPLIERS, Sampler};
use mlx_bridge::{Array, Binary, Dtype, Result, RowOp, Unary};

use crate::backend::{Draw, NO_TOKEN};

/// From a vector of logits to a vector of one token.
pub fn token(mut logits: Array, draw: &Draw) -> Result<Array> {
    let sampler = &draw.sampler;
    if let Some(offsets) = &draw.offsets {
        logits = logits.try_binary(Binary::Add, offsets)?;
    }
    if let Some(recent) = &draw.recent {
        let seen = logits.try_take(recent)?;
        let [lowered, shrunk] = [Binary::Multiply, Binary::Divide]
            .map(|op| seen.try_with_scalar(op, sampler.repetition_penalty));
        logits = logits.try_put(
            recent,
            &seen.try_with_scalar(Binary::Less, 0.0)?.try_select(&lowered?, &shrunk?)?,
        )?;
    }
    // An infinity less itself is NaN too.
    let broken = logits
        .try_binary(Binary::Subtract, &logits)?
        .try_unary(Unary::IsNan)?
        .try_row_op(RowOp::Any)?;
    if !sampler.is_greedy() {
        let below_best = logits.try_binary(Binary::Subtract, &logits.try_row_op(RowOp::Max)?)?;
        let scores =
            filtered(below_best.try_with_scalar(Binary::Divide, sampler.temperature)?, sampler)?;
        logits = scores
            .try_binary(Binary::Add, &noise(sampler.noise_keys(draw.position), scores.rows())?)?;
    }
    broken.try_select(&Array::try_scalar(NO_TOKEN)?, &logits.try_row_op(RowOp::ArgMax)?)
}

/// The best score is 0, and always stays.
fn filtered(mut scores: Array, sampler: &Sampler) -> Result<Array> {
    let removed = Array::try_scalar(f32::NEG_INFINITY)?;
    if sampler.top_k > 0 || sampler.top_p < 1.0 {
        let order = scores.try_unary(Unary::Negative)?.try_row_op(RowOp::ArgSort)?;
        let mut ranked = scores.try_take(&order)?;
        if (1..ranked.rows()).contains(&sampler.top_k) {
            let ranks = Array::try_arange(ranked.rows(), Dtype::Uint32)?;
            ranked = ranks
                .try_with_scalar(Binary::Less, sampler.top_k as u32)?
                .try_select(&ranked, &removed)?;
        }
        if sampler.top_p < 1.0 {
            let before = ranked.try_row_op(RowOp::Softmax)?.try_row_op(RowOp::SumBefore)?;
            ranked = before
                .try_with_scalar(Binary::Less, sampler.top_p.max(f32::MIN_POSITIVE))?
                .try_select(&ranked, &removed)?;
        }
        scores = scores.try_put(&order, &ranked)?;
    }
    if sampler.min_p > 0.0 {
        scores = scores
            .try_with_scalar(Binary::Less, sampler.min_p.min(1.0).ln())?
            .try_select(&removed, &scores)?;
    }
    Ok(scores)
}

fn noise(keys: [u32; 2], tokens: usize) -> Result<Array> {
    let stir = |hash: &Array, bits: u32| {
        hash.try_binary(Binary::Xor, &hash.try_with_scalar(Binary::ShiftRight, bits)?)
    };
    let mut hash = Array::try_arange(tokens, Dtype::Uint32)?;
    for key in keys {
        hash = hash.try_with_scalar(Binary::Xor, key)?;
        for multiplier in NOISE_MULTIPLIERS {
            hash = stir(&hash, 15)?.try_with_scalar(Binary::Multiply, multiplier)?;
        }
        hash = stir(&hash, 16)?;
    }
    let steps = hash
        .try_with_scalar(Binary::ShiftRight, 9u32)?
        .try_astype(Dtype::Float32)?
        .try_with_scalar(Binary::Add, 0.5)?;
    let minus_log = |x: Array| x.try_unary(Unary::Log)?.try_unary(Unary::Negative);
    minus_log(minus_log(steps.try_with_scalar(Binary::Divide, (1 << 23) as f32)?)?)
}
