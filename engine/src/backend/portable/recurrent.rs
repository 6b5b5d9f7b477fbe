//! The recurrent layers. Each gives its rows and its new state, which padding leaves untouched.

use mlx_bridge::{Array, Binary, Dtype, Result, RowOp, Unary, try_concatenate, try_delta_rule};
use prompt::model::DeltaRule;

use super::{
    PortableBackend,
    rowwise::{like, times_sigmoid, with},
};

const LENGTH_EPS: f32 = 1e-6;

/// `weight` has a row for each tap, and the state the last inputs.
pub fn convolution(
    weight: &Array,
    bias: Option<&Array>,
    activated: bool,
    state: Option<&Array>,
    x: &Array,
    tokens: usize,
) -> Result<[Array; 2]> {
    let (rows, channels) = (x.rows(), x.shape()[1]);
    let held = weight.rows() / channels - 1;
    let state =
        state.cloned().map_or_else(|| Array::try_zeros(&[held, channels], x.try_dtype()?), Ok)?;
    let inputs = try_concatenate(&[state, x.clone()], 0)?;
    let term = |tap: usize| {
        let weight = weight.try_slice(0, tap * channels..(tap + 1) * channels)?;
        inputs.try_slice(0, tap..tap + rows)?.try_binary(Binary::Multiply, &weight)
    };
    let mut sum =
        (1..=held).try_fold(term(0)?, |sum, tap| sum.try_binary(Binary::Add, &term(tap)?))?;
    if let Some(bias) = bias {
        sum = sum.try_binary(Binary::Add, bias)?;
    }
    let out = if activated { times_sigmoid(&sum, &sum)? } else { sum };
    Ok([out, inputs.try_slice(0, tokens..tokens + held)?])
}

impl PortableBackend {
    pub(super) fn delta_rule(
        &self,
        rule: DeltaRule,
        state: Option<&Array>,
        qkv: &Array,
        controls: &Array,
        tokens: usize,
    ) -> Result<[Array; 2]> {
        let DeltaRule { key_heads, key_size, value_size, .. } = rule;
        let (rows, heads, keys) = (qkv.rows(), controls.shape()[1] / 2, key_heads * key_size);
        let part = |start: usize, heads: usize, size: usize| {
            qkv.try_slice(1, start..start + heads * size)?.try_reshape(&[1, rows, heads, size])
        };
        let direction = |start: usize| {
            let x = part(start, key_heads, key_size)?.try_astype(Dtype::Float32)?;
            let squares = x.try_binary(Binary::Multiply, &x)?.try_row_op(RowOp::Sum)?;
            let factors = with(&squares, Binary::Add, LENGTH_EPS)?.try_unary(Unary::InverseRoot)?;
            x.try_binary(Binary::Multiply, &factors)?.try_astype(qkv.try_dtype()?)
        };
        let queries = with(&direction(0)?, Binary::Divide, (key_size as f32).sqrt())?;

        let controls = controls.try_reshape(&[1, rows, 2 * heads])?;
        let mut strengths = controls.try_slice(2, 0..heads)?.try_unary(Unary::Sigmoid)?;
        let steps = controls
            .try_slice(2, heads..2 * heads)?
            .try_binary(Binary::Add, &self.vectors[rule.step_biases])?;
        let rates = self.vectors[rule.log_decay_rates].try_unary(Unary::Exp)?;
        let mut fading =
            with(&steps, Binary::LogAddExp, 0.0)?.try_binary(Binary::Multiply, &rates)?;
        if tokens < rows {
            let real: Vec<f32> = (0..rows).map(|row| f32::from(row < tokens)).collect();
            for factors in [&mut strengths, &mut fading] {
                *factors =
                    factors.try_binary(Binary::Multiply, &like(factors, &real, &[rows, 1])?)?;
            }
        }
        let decays = fading.try_unary(Unary::Negative)?.try_unary(Unary::Exp)?;
        let empty = || Array::try_zeros(&[1, heads, value_size, key_size], Dtype::Float32);
        let state = state.cloned().map_or_else(empty, Ok)?;
        let values = part(2 * keys, heads, value_size)?;
        let [out, state] =
            try_delta_rule([&queries, &direction(keys)?, &values], &decays, &strengths, &state)?;
        Ok([out.try_reshape(&[rows, heads * value_size])?.try_astype(qkv.try_dtype()?)?, state])
    }
}
