use kernels::{Cpu, Float, Floats, Format, Source, Stored};
use mlx_bridge::{Array, Binary, Dtype, Quantized, Result, Unary, try_concatenate, try_matmul};

use super::{settled, vector};
use crate::model::Matrix;

/// Matrices that read the same input, each in its own format.
pub struct Stack {
    parts: Vec<Part>,
    bias: Option<Array>,
    gated: bool,
}

enum Part {
    Float(Array),
    Quantized(Quantized),
}

pub fn float_type(format: Format) -> Dtype {
    let (Format::Float(float) | Format::Affine { scales: float, .. }) = format;
    match float {
        Float::Bf16 => Dtype::Bfloat16,
        Float::F16 => Dtype::Float16,
        Float::F32 => Dtype::Float32,
    }
}

impl Stack {
    pub fn load(matrix: &Matrix, cpu: &Cpu, dtype: Dtype) -> Result<Self> {
        let mut parts = Vec::new();
        for weight in &matrix.parts {
            let source = weight.source();
            parts.push(match matrix.quantize_to {
                Some(bits) => Part::load(
                    Source { stored: cpu.quantize(&source, bits).stored(), ..source },
                    dtype,
                )?,
                None => Part::load(source, dtype)?,
            });
            weight.release();
        }
        let bias = matrix.bias.as_ref().map(|bias| vector(bias, dtype)).transpose()?;
        Ok(Self { parts, bias, gated: matrix.layout.gated })
    }

    pub fn rows(&self, indices: &Array) -> Result<Array> {
        match &self.parts[0] {
            Part::Float(values) => values.try_take(indices),
            Part::Quantized(matrix) => matrix.try_take(indices),
        }
    }

    pub fn apply(&self, x: &Array) -> Result<Array> {
        let product = |part: &Part| match part {
            Part::Float(values) => try_matmul(x, &values.try_swap_axes(0, 1)?),
            Part::Quantized(matrix) => matrix.try_apply(x),
        };
        let mut out =
            try_concatenate(&self.parts.iter().map(product).collect::<Result<Vec<_>>>()?, 1)?;
        if let Some(bias) = &self.bias {
            out = out.try_binary(Binary::Add, bias)?;
        }
        if !self.gated {
            return Ok(out);
        }
        let half = out.shape()[1] / 2;
        let (gate, up) = (out.try_slice(1, 0..half)?, out.try_slice(1, half..2 * half)?);
        gate.try_binary(Binary::Multiply, &gate.try_unary(Unary::Sigmoid)?)?
            .try_binary(Binary::Multiply, &up)
    }
}

impl Part {
    fn load(Source { rows, inputs, stored }: Source<'_>, dtype: Dtype) -> Result<Self> {
        let floats = |Floats { kind, bytes }: Floats<'_>, columns: usize| {
            settled(
                &Array::try_from_bytes(bytes, &[rows, columns], float_type(Format::Float(kind)))?,
                dtype,
            )
        };
        Ok(match stored {
            Stored::Float(values) => Self::Float(floats(values, inputs)?),
            Stored::Affine { bits, group, codes, scales, biases } => Self::Quantized(Quantized {
                codes: Array::try_from_bytes(
                    codes,
                    &[rows, inputs * usize::from(bits) / 32],
                    Dtype::Uint32,
                )?,
                scales: floats(scales, inputs / group)?,
                biases: Some(floats(biases, inputs / group)?),
                mode: "affine",
                group,
                bits,
            }),
        })
    }
}
