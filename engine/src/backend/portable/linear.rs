//! Products with a checkpoint's matrices, each in its own format.

use std::borrow::Cow;

use kernels::{Cpu, Float, Floats, Format, Source, Stored};
use mlx_bridge::{
    Array, Binary, Dtype, Error, Quantized, Result, try_concatenate, try_gather_matmul, try_matmul,
};

use super::settled;
use crate::model::{Matrix, Weight};

/// Matrices that read the same input.
pub struct Stack {
    parts: Vec<Part>,
    bias: Option<Array>,
    dtype: Dtype,
}

/// A [`Stack`] for each expert, as one whose arrays have a first axis for the experts.
pub struct Experts(Stack);

struct Part {
    weights: Weights,
    /// What the product is multiplied by, since only some of MLX's kernels take nvfp4's global scale.
    factors: Option<Array>,
}

enum Weights {
    Float(Array),
    Quantized(Quantized),
}

pub fn float_type(format: Format) -> Dtype {
    match format {
        Format::Float(float) | Format::Affine { scales: float, .. } => match float {
            Float::Bf16 => Dtype::Bfloat16,
            Float::F16 => Dtype::Float16,
            Float::F32 => Dtype::Float32,
        },
        Format::Micro(_) => Dtype::Bfloat16,
    }
}

impl Stack {
    pub fn load(matrix: &Matrix, cpu: &mut Cpu, dtype: Dtype) -> Result<Self> {
        Self::load_all(std::slice::from_ref(matrix), &[], cpu, dtype)
    }

    /// `outer` is the shape of `matrices`.
    fn load_all(matrices: &[Matrix], outer: &[usize], cpu: &mut Cpu, dtype: Dtype) -> Result<Self> {
        let mut parts = Vec::new();
        for part in 0..matrices[0].parts.len() {
            let weights = matrices.iter().map(|matrix| &matrix.parts[part]);
            let mut sources: Vec<_> = weights.clone().map(Weight::source).collect();
            let quantized: Vec<_>;
            if let Some(bits) = matrices[0].quantize_to {
                quantized = sources.iter().map(|source| cpu.quantize(source, bits)).collect();
                sources = quantized.iter().map(kernels::Quantized::source).collect();
            }
            parts.push(Part::load(&sources, outer, dtype)?);
            weights.for_each(Weight::release);
        }
        let biases: Vec<f32> =
            matrices.iter().filter_map(|matrix| matrix.bias.as_ref()).flatten().copied().collect();
        let shape = [outer, &[biases.len() / matrices.len()]].concat();
        let bias = (!biases.is_empty()).then(|| shaped(&biases, &shape, dtype)).transpose()?;
        Ok(Self { parts, bias, dtype })
    }

    pub fn rows(&self, indices: &Array) -> Result<Array> {
        let Part { weights, factors } = &self.parts[0];
        let rows = match weights {
            Weights::Float(values) => values.try_take(indices)?,
            Weights::Quantized(matrix) => matrix.try_take(indices)?.try_astype(self.dtype)?,
        };
        combined(rows, Binary::Multiply, factors.as_ref())
    }

    /// From `[tokens, inputs]` to the product and bias of each part, side by side.
    pub fn apply(&self, x: &Array) -> Result<Array> {
        let product = |Part { weights, factors }: &Part| {
            let product = match weights {
                Weights::Float(values) => try_matmul(x, &values.try_swap_axes(0, 1)?)?,
                Weights::Quantized(matrix) => matrix.try_apply(x)?,
            };
            combined(product, Binary::Multiply, factors.as_ref())
        };
        let products: Vec<_> = self.parts.iter().map(product).collect::<Result<_>>()?;
        combined(try_concatenate(&products, 1)?, Binary::Add, self.bias.as_ref())
    }
}

impl Experts {
    pub fn load(matrices: &[Matrix], cpu: &mut Cpu, dtype: Dtype) -> Result<Self> {
        Stack::load_all(matrices, &[matrices.len()], cpu, dtype).map(Self)
    }

    /// [`Stack::apply`] with the experts that `indices`, `[tokens, chosen]`, name. `x` is
    /// `[tokens, 1 or chosen, inputs]`, and the result `[tokens, chosen, outputs]`.
    pub fn apply(&self, x: &Array, indices: &Array) -> Result<Array> {
        let mut shape = x.shape();
        shape.insert(2, 1);
        let x = x.try_reshape(&shape)?;
        let chosen =
            |all: &Option<Array>| all.as_ref().map(|all| all.try_take(indices)).transpose();
        let product = |Part { weights, factors }: &Part| {
            let product = match weights {
                Weights::Float(values) => try_gather_matmul(&x, values, indices)?,
                Weights::Quantized(matrices) => matrices.try_gather_apply(&x, indices)?,
            };
            let mut shape = product.shape();
            shape.remove(2);
            combined(product.try_reshape(&shape)?, Binary::Multiply, chosen(factors)?.as_ref())
        };
        let products: Vec<_> = self.0.parts.iter().map(product).collect::<Result<_>>()?;
        combined(try_concatenate(&products, 2)?, Binary::Add, chosen(&self.0.bias)?.as_ref())
    }
}

impl Part {
    fn load(sources: &[Source<'_>], outer: &[usize], dtype: Dtype) -> Result<Self> {
        let Source { rows, inputs, stored, .. } = sources[0];
        if sources.iter().any(|source| source.format() != sources[0].format()) {
            return Err(Error::new("a layer's experts are not all in one format"));
        }
        // `tensor` counts in the order of `tensors`.
        let array = |tensor: usize, columns: usize, size: usize, stored_type: Dtype| {
            let mut own = sources
                .iter()
                .map(|source| source.own_rows(tensors(source.stored)[tensor], columns * size));
            let mut bytes: Cow<'_, [u8]> = own.next().unwrap_or_default();
            own.for_each(|more| bytes.to_mut().extend_from_slice(&more));
            Array::try_from_bytes(&bytes, &[outer, &[rows, columns]].concat(), stored_type)
        };
        let floats = |tensor: usize, columns: usize, kind: Float| {
            settled(&array(tensor, columns, kind.size(), float_type(Format::Float(kind)))?, dtype)
        };
        let codes = |bits: u8| array(0, inputs * usize::from(bits) / 32, 4, Dtype::Uint32);
        let weights = match stored {
            Stored::Float(Floats { kind, .. }) => Weights::Float(floats(0, inputs, kind)?),
            Stored::Affine { bits, group, scales, .. } => Weights::Quantized(Quantized {
                codes: codes(bits)?,
                scales: floats(1, inputs / group, scales.kind)?,
                biases: Some(floats(2, inputs / group, scales.kind)?),
                mode: "affine",
                group,
                bits,
            }),
            Stored::Micro { micro, .. } => Weights::Quantized(Quantized {
                codes: codes(micro.bits())?,
                scales: array(1, inputs / micro.group(), 1, Dtype::Uint8)?,
                biases: None,
                mode: micro.name(),
                group: micro.group(),
                bits: micro.bits(),
            }),
        };
        let factor = |source: &Source<'_>| match source.stored {
            Stored::Micro { factor, .. } => factor,
            _ => 1.0,
        };
        let factors: Vec<f32> = sources.iter().map(factor).collect();
        let factors = factors
            .iter()
            .any(|&factor| factor != 1.0)
            .then(|| shaped(&factors, &[outer, &[1]].concat(), dtype));
        Ok(Self { weights, factors: factors.transpose()? })
    }
}

/// Values or codes, then scales, then biases.
fn tensors(stored: Stored<'_>) -> [&[u8]; 3] {
    match stored {
        Stored::Float(values) => [values.bytes, &[], &[]],
        Stored::Affine { codes, scales, biases, .. } => [codes, scales.bytes, biases.bytes],
        Stored::Micro { codes, scales, .. } => [codes, scales, &[]],
    }
}

fn shaped(values: &[f32], shape: &[usize], dtype: Dtype) -> Result<Array> {
    settled(&Array::try_from_slice(values, shape)?, dtype)
}

fn combined(array: Array, op: Binary, other: Option<&Array>) -> Result<Array> {
    other.map_or(Ok(array.clone()), |other| array.try_binary(op, other))
}
