//! Norms, activations and the choice of experts.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use mlx_bridge::{Array, Binary, Result, RowOp, Unary};
use prompt::model::{Experts, Gating};

use super::PortableBackend;

/// `values` in the type of `model`. As float32 they would widen whatever they meet.
pub fn like(model: &Array, values: &[f32], shape: &[usize]) -> Result<Array> {
    Array::try_from_slice(values, shape)?.try_astype(model.try_dtype()?)
}

pub fn with(x: &Array, op: Binary, value: f32) -> Result<Array> {
    x.try_binary(op, &like(x, &[value], &[])?)
}

pub fn times_sigmoid(value: &Array, x: &Array) -> Result<Array> {
    value.try_binary(Binary::Multiply, &x.try_unary(Unary::Sigmoid)?)
}

pub fn gate(gating: Gating, gates: &Array, values: &Array) -> Result<Array> {
    let opened = match gating {
        Gating::Plain => gates.clone(),
        Gating::Sigmoid => gates.try_unary(Unary::Sigmoid)?,
        Gating::Silu => times_sigmoid(gates, gates)?,
        Gating::Gelu => {
            let slope = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
            let bend = with(
                &gates.try_binary(Binary::Multiply, gates)?,
                Binary::Multiply,
                0.044715 * slope,
            )?;
            times_sigmoid(
                gates,
                &gates.try_binary(Binary::Multiply, &with(&bend, Binary::Add, slope)?)?,
            )?
        }
        Gating::Clamped { steepness, limit } => {
            let gates = with(gates, Binary::Minimum, limit)?;
            let values = with(&with(values, Binary::Minimum, limit)?, Binary::Maximum, -limit)?;
            let opened = times_sigmoid(&gates, &with(&gates, Binary::Multiply, steepness)?)?;
            return opened.try_binary(Binary::Multiply, &with(&values, Binary::Add, 1.0)?);
        }
    };
    opened.try_binary(Binary::Multiply, values)
}

pub fn soft_cap(x: &Array, cap: f32) -> Result<Array> {
    with(&with(x, Binary::Divide, cap)?.try_unary(Unary::Tanh)?, Binary::Multiply, cap)
}

impl PortableBackend {
    pub(super) fn norm(&self, x: &Array, weight: usize) -> Result<Array> {
        let (weight, shape) = (&self.vectors[weight], x.shape());
        let runs =
            x.try_reshape(&[shape.iter().product::<usize>() / weight.rows(), weight.rows()])?;
        runs.try_rms_norm(weight, self.graph.model.norm_eps)?.try_reshape(&shape)
    }

    /// A matrix's outputs, from its product, whose first half may be gates.
    pub(super) fn activated(&self, matrix: usize, product: Array) -> Result<Array> {
        let Some(gating) = self.graph.model.matrices[matrix].gating else { return Ok(product) };
        let shape = product.shape();
        let (axis, half) = (shape.len() - 1, shape[shape.len() - 1] / 2);
        gate(gating, &product.try_slice(axis, 0..half)?, &product.try_slice(axis, half..2 * half)?)
    }

    pub(super) fn mix(&self, experts: Experts, x: &Array, scores: &Array) -> Result<Array> {
        let (tokens, width) = (x.rows(), x.shape()[1]);
        let chosen = scores
            .try_unary(Unary::Negative)?
            .try_row_op(RowOp::ArgSort)?
            .try_slice(1, 0..experts.chosen)?;
        let mut shares = match experts.renormalized {
            true => scores.try_take_from_rows(&chosen)?.try_row_op(RowOp::Softmax)?,
            false => scores.try_row_op(RowOp::Softmax)?.try_take_from_rows(&chosen)?,
        };
        if let Some(gains) = experts.gains {
            shares =
                shares.try_binary(Binary::Multiply, &self.vectors[gains].try_take(&chosen)?)?;
        }
        let mut h = x.try_reshape(&[tokens, 1, width])?;
        for matrix in experts.matrices {
            h = self.activated(matrix, self.experts[&matrix].apply(&h, &chosen)?)?;
        }
        let weighted =
            h.try_binary(Binary::Multiply, &shares.try_reshape(&[tokens, experts.chosen, 1])?)?;
        weighted.try_swap_axes(1, 2)?.try_row_op(RowOp::Sum)?.try_reshape(&[tokens, width])
    }
}
