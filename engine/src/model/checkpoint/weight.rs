//! A checkpoint's matrices. As in mlx-lm, the shapes and types of a module's tensors tell its format.

use std::{ops::Range, sync::Arc};

use kernels::{Float, Floats, Format, Micro, Source, Stored};
use memmap2::UncheckedAdvice;
use prompt::{AFFINE_BITS, AFFINE_GROUPS, ModelError};
use safetensors::Dtype;

use super::{Checkpoint, Tensor};

/// nvfp4's global scale is the size of the largest weight: the largest E4M3 times the largest E2M1.
const LARGEST_NVFP4: f32 = 448.0 * 6.0;

/// An `[outputs, inputs]` matrix as it is stored: some of the rows of a module's tensors.
#[derive(Clone)]
pub struct Weight {
    module: Arc<Module>,
    first: usize,
    step: usize,
    outputs: usize,
    /// Of microscaled weights.
    factor: f32,
}

struct Module {
    /// Of all experts together.
    rows: usize,
    inputs: usize,
    /// Values or codes.
    bulk: Tensor,
    encoding: Encoding,
}

enum Encoding {
    Float(Float),
    Affine { bits: u8, group: usize, kind: Float, scales: Tensor, biases: Tensor },
    Micro { micro: Micro, scales: Tensor },
}

impl Checkpoint {
    /// Whether [`Checkpoint::weight`] or [`Checkpoint::experts`] finds something under this name.
    pub fn has_weight(&self, module: &str) -> bool {
        self.has(&self.bulk_name(module))
    }

    pub fn weight(
        &self,
        module: &str,
        outputs: usize,
        inputs: usize,
    ) -> Result<Weight, ModelError> {
        let factor = self.factors(module, &[])?.map_or(1.0, |factors| factors[0]);
        let module = Arc::new(self.module(module, &[outputs], inputs)?);
        Ok(Weight { module, first: 0, step: 1, outputs, factor })
    }

    /// The matrices of a `[count, outputs, inputs]` stack.
    pub fn experts(
        &self,
        module: &str,
        count: usize,
        outputs: usize,
        inputs: usize,
    ) -> Result<Vec<Weight>, ModelError> {
        let factors = self.factors(module, &[count])?;
        let module = Arc::new(self.module(module, &[count, outputs], inputs)?);
        let expert = |index: usize| Weight {
            module: Arc::clone(&module),
            first: index * outputs,
            step: 1,
            outputs,
            factor: factors.as_ref().map_or(1.0, |factors| factors[index]),
        };
        Ok((0..count).map(expert).collect())
    }

    fn bulk_name(&self, module: &str) -> String {
        let others = [format!("{module}_blocks"), module.to_owned()];
        others.into_iter().find(|name| self.has(name)).unwrap_or_else(|| format!("{module}.weight"))
    }

    fn factors(&self, module: &str, shape: &[usize]) -> Result<Option<Vec<f32>>, ModelError> {
        let name = format!("{module}.global_scale");
        let scales = self.has(&name).then(|| self.values(&name, shape)).transpose()?;
        Ok(scales.map(|scales| scales.iter().map(|scale| scale / LARGEST_NVFP4).collect()))
    }

    /// `outer` is the shape without the inputs.
    fn module(&self, module: &str, outer: &[usize], inputs: usize) -> Result<Module, ModelError> {
        let shape = |inner: &[usize]| [outer, inner].concat();
        let name = self.bulk_name(module);
        let in_blocks = name.ends_with("_blocks");
        let scales_name = format!("{module}{}scales", if in_blocks { '_' } else { '.' });
        let rows = outer.iter().product();
        if !self.is_quantized || !(in_blocks || self.has(&scales_name)) {
            let (kind, bulk) = self.floats(&name, &shape(&[inputs]))?;
            return Ok(Module { rows, inputs, bulk, encoding: Encoding::Float(kind) });
        }

        let (codes, scales) = (self.find(&name)?, self.find(&scales_name)?);
        let unknown = || {
            let cause = format!(
                "{name} ({} {:?}) and its scales ({} {:?}) are in no known format for the shape {:?} \
                 that config.json implies",
                codes.dtype,
                codes.shape,
                scales.dtype,
                scales.shape,
                shape(&[inputs]),
            );
            ModelError::damaged(&codes.shard.path, cause)
        };
        let fits = |bits: u8, group: usize| {
            let bits = usize::from(bits);
            let (dtype, inner) = match in_blocks {
                true => (Dtype::U8, vec![inputs / group, group * bits / 8]),
                false => (Dtype::U32, vec![inputs * bits / 32]),
            };
            inputs.is_multiple_of(group)
                && (codes.dtype, &codes.shape) == (dtype, &shape(&inner))
                && scales.shape == shape(&[inputs / group])
        };
        let encoding = if scales.dtype == Dtype::U8 {
            let micro = Micro::ALL.into_iter().find(|micro| fits(micro.bits(), micro.group()));
            Encoding::Micro { micro: micro.ok_or_else(unknown)?, scales: scales.clone() }
        } else {
            let mut all =
                AFFINE_BITS.into_iter().flat_map(|bits| AFFINE_GROUPS.map(|group| (bits, group)));
            let (bits, group) = all.find(|&(bits, group)| fits(bits, group)).ok_or_else(unknown)?;
            let (kind, scales) = self.floats(&scales_name, &scales.shape)?;
            let (bias_kind, biases) = self.floats(&format!("{module}.biases"), &scales.shape)?;
            if bias_kind != kind {
                return Err(unknown());
            }
            Encoding::Affine { bits, group, kind, scales, biases }
        };
        Ok(Module { rows, inputs, bulk: codes.clone(), encoding })
    }
}

impl Weight {
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// A view of some of its rows.
    pub fn rows(&self, range: Range<usize>) -> Self {
        assert!(range.end <= self.outputs);
        Self { first: self.first + range.start * self.step, outputs: range.len(), ..self.clone() }
    }

    /// A view of every second row, from row `offset` on.
    pub fn alternate_rows(&self, offset: usize) -> Self {
        let rest = self.rows(offset..self.outputs);
        Self { step: 2 * rest.step, outputs: rest.outputs.div_ceil(2), ..rest }
    }

    /// The smallest packed format that holds it without loss.
    pub fn format(&self) -> Format {
        self.source().format()
    }

    pub fn source(&self) -> Source<'_> {
        let bulk = self.bytes(&self.module.bulk);
        let stored = match self.module.encoding {
            Encoding::Float(kind) => Stored::Float(Floats { kind, bytes: bulk }),
            Encoding::Affine { bits, group, kind, ref scales, ref biases } => {
                let [scales, biases] =
                    [scales, biases].map(|tensor| Floats { kind, bytes: self.bytes(tensor) });
                Stored::Affine { bits, group, codes: bulk, scales, biases }
            }
            Encoding::Micro { micro, ref scales } => Stored::Micro {
                micro,
                codes: bulk,
                scales: self.bytes(scales),
                factor: self.factor,
            },
        };
        Source { rows: self.outputs, inputs: self.module.inputs, step: self.step, stored }
    }

    /// Takes its pages out of this process's memory once they are copied, so that the weights are held once.
    pub fn release(&self) {
        let headers = match &self.module.encoding {
            Encoding::Float(_) => [None, None],
            Encoding::Affine { scales, biases, .. } => [Some(scales), Some(biases)],
            Encoding::Micro { scales, .. } => [Some(scales), None],
        };
        for tensor in headers.into_iter().flatten().chain([&self.module.bulk]) {
            let (map, place) = (&tensor.shard.map, self.place(tensor));
            // SAFETY: the map is read-only, so its pages come back from the file unchanged.
            let _ = unsafe {
                map.unchecked_advise_range(UncheckedAdvice::DontNeed, place.start, place.len())
            };
        }
    }

    fn bytes<'a>(&self, tensor: &'a Tensor) -> &'a [u8] {
        &tensor.shard.map[self.place(tensor)]
    }

    /// Where in its file `tensor` has this view's rows.
    fn place(&self, tensor: &Tensor) -> Range<usize> {
        let row_bytes = tensor.range.len() / self.module.rows.max(1);
        let at = |row: usize| tensor.range.start + row.min(self.module.rows) * row_bytes;
        at(self.first)..at(self.first + self.outputs * self.step)
    }
}
