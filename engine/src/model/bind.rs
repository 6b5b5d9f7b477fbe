//! Finds a graph's tensors in a checkpoint, as MLX's converter or the model's makers laid them out.

use kernels::{Format, Layout};
use prompt::{
    ModelError,
    model::{self, Stacking, Stored, Vector},
};

use super::{Checkpoint, Matrix, Weight};

type Result<T> = std::result::Result<T, ModelError>;

/// Where checkpoints keep the text model and its head: alone, or beside a vision model in two ways.
const ROOTS: [(&str, &str); 3] =
    [("model.", ""), ("language_model.model.", "language_model."), ("model.language_model.", "")];

pub struct Binder<'a> {
    checkpoint: &'a Checkpoint,
    roots: (&'static str, &'static str),
    /// What a float checkpoint is to run at.
    bits: Option<u8>,
    /// Whether the convolutions' weights lie as the makers wrote them.
    from_makers: bool,
}

/// One part of a matrix, or one expert's.
struct Part {
    weight: Weight,
    bias: Option<Vec<f32>>,
}

impl<'a> Binder<'a> {
    pub fn new(checkpoint: &'a Checkpoint, model: &model::Graph, bits: Option<u8>) -> Self {
        let has_embedding =
            |(body, _): &(&str, &str)| checkpoint.has_weight(&format!("{body}embed_tokens"));
        let roots = ROOTS.into_iter().find(has_embedding).unwrap_or(ROOTS[0]);
        let binder = Self { checkpoint, roots, bits, from_makers: false };
        let from_makers = model.vectors.iter().any(|vector| match vector {
            Vector::Taps { name, .. } => {
                checkpoint.shape(&binder.name(name)).is_some_and(|shape| !shape.ends_with(&[1]))
            }
            _ => false,
        });
        Self { from_makers, ..binder }
    }

    fn name(&self, name: &str) -> String {
        let (body, head) = self.roots;
        name.strip_prefix("model.")
            .map_or_else(|| format!("{head}{name}"), |rest| format!("{body}{rest}"))
    }

    pub fn vector(&self, vector: &Vector) -> Result<Vec<f32>> {
        Ok(match *vector {
            Vector::Constant { value, len } => vec![value; len],
            Vector::Tensor { ref name, len, stored } => {
                let less_one = stored == Stored::LessOne
                    || stored == Stored::LessOneByMakers && self.from_makers;
                let values = self.checkpoint.vector(&self.name(name), len)?;
                values.into_iter().map(|value| value + f32::from(less_one)).collect()
            }
            // The backends take `[taps, channels]`.
            Vector::Taps { ref name, channels, taps } => {
                let shape =
                    if self.from_makers { [channels, 1, taps] } else { [channels, taps, 1] };
                let values = self.checkpoint.values(&self.name(name), &shape)?;
                (0..taps).flat_map(|tap| values.iter().skip(tap).step_by(taps).copied()).collect()
            }
        })
    }

    /// One, or one for each expert.
    pub fn matrices(&self, matrix: &model::Matrix) -> Result<Vec<Matrix>> {
        let mut copies: Vec<Vec<Part>> = (0..matrix.copies()).map(|_| Vec::new()).collect();
        for (index, (module, outputs)) in matrix.parts.iter().enumerate() {
            let parts = match &matrix.experts {
                None => vec![self.part(matrix, &self.name(module), *outputs)?],
                Some(stacking) => self.experts(matrix, stacking, index)?,
            };
            copies.iter_mut().zip(parts).for_each(|(copy, part)| copy.push(part));
        }
        let quantize_to = self.bits.map(|bits| matrix.bits_at_load(bits)).filter(|&bits| bits < 16);
        let format = |weight: &Weight| {
            quantize_to.map_or(weight.format(), |bits| Format::quantized(bits, matrix.inputs))
        };
        let stack = |parts: Vec<Part>| {
            let (parts, biases): (Vec<_>, Vec<_>) =
                parts.into_iter().map(|part| (part.weight, part.bias)).unzip();
            let bias = biases.into_iter().collect::<Option<Vec<_>>>().map(|biases| biases.concat());
            let band = |alike: &[Weight]| Layout {
                format: format(&alike[0]),
                inputs: matrix.inputs,
                outputs: alike.iter().map(Weight::outputs).sum(),
                gated: false,
            };
            let mut bands: Vec<_> =
                parts.chunk_by(|a, b| format(a) == format(b)).map(band).collect();
            let layout =
                Layout { outputs: matrix.outputs(), gated: matrix.gating.is_some(), ..bands[0] };
            if bands.len() == 1 {
                bands.clear();
            }
            Matrix { parts, layout, bands, quantize_to, bias }
        };
        Ok(copies.into_iter().map(stack).collect())
    }

    fn part(&self, matrix: &model::Matrix, module: &str, outputs: usize) -> Result<Part> {
        let weight = self.checkpoint.weight(module, outputs, matrix.inputs)?;
        let bias =
            matrix.has_bias.then(|| self.checkpoint.vector(&format!("{module}.bias"), outputs));
        Ok(Part { weight, bias: bias.transpose()? })
    }

    /// Each expert's share of the `index`th part.
    fn experts(
        &self,
        matrix: &model::Matrix,
        stacking: &Stacking,
        index: usize,
    ) -> Result<Vec<Part>> {
        let (module, outputs) = (self.name(&matrix.parts[index].0), matrix.parts[index].1);
        let (makers, own) =
            (self.name(&stacking.makers_scope), module.rsplit('.').next().unwrap_or_default());
        if self.checkpoint.has_weight(&format!("{makers}.0.{own}")) {
            let part = |expert| self.part(matrix, &format!("{makers}.{expert}.{own}"), outputs);
            return (0..stacking.count).map(part).collect();
        }
        let joined = format!("{makers}.gate_up_proj");
        if !self.checkpoint.has_weight(&joined) {
            return self.stacked(matrix, &module, ".bias", outputs);
        }
        if matrix.gating.is_none() {
            return self.stacked(matrix, &format!("{makers}.{own}"), "_bias", outputs);
        }
        let (first, step) = if stacking.interleaved { (index, 2) } else { (index * outputs, 1) };
        let half = |Part { weight, bias }| Part {
            weight: if stacking.interleaved {
                weight.alternate_rows(first)
            } else {
                weight.rows(first..first + outputs)
            },
            bias: bias.map(|both: Vec<f32>| {
                both.into_iter().skip(first).step_by(step).take(outputs).collect()
            }),
        };
        Ok(self.stacked(matrix, &joined, "_bias", 2 * outputs)?.into_iter().map(half).collect())
    }

    fn stacked(
        &self,
        matrix: &model::Matrix,
        module: &str,
        bias_suffix: &str,
        outputs: usize,
    ) -> Result<Vec<Part>> {
        let weights = self.checkpoint.experts(module, matrix.copies(), outputs, matrix.inputs)?;
        let mut biases = Vec::new();
        if matrix.has_bias {
            biases = self
                .checkpoint
                .values(&format!("{module}{bias_suffix}"), &[matrix.copies(), outputs])?;
        }
        let mut biases = biases.chunks(outputs).map(<[f32]>::to_vec);
        Ok(weights.into_iter().map(|weight| Part { weight, bias: biases.next() }).collect())
    }
}
