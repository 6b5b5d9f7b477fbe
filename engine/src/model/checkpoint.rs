//! A folder's safetensors files, mapped, with lookups that check names, types and shapes.

use std::{
    collections::HashMap,
    fs::File,
    hash::{Hash, Hasher},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use kernels::{Float, Floats, Format, Source, Stored};
use memmap2::{Mmap, UncheckedAdvice};
use prompt::{Affine, ModelError, Quantization};
use safetensors::{Dtype, SafeTensorError, SafeTensors};

pub struct Checkpoint {
    folder: PathBuf,
    shards: Vec<Arc<Shard>>,
    tensors: HashMap<String, Tensor>,
    quantization: Option<Quantization>,
}

struct Shard {
    path: PathBuf,
    map: Mmap,
    /// Changes when the file does.
    stamp: [i64; 5],
}

#[derive(Clone)]
pub struct Tensor {
    shard: Arc<Shard>,
    range: Range<usize>,
    dtype: Dtype,
    pub shape: Vec<usize>,
}

/// An `[outputs, inputs]` matrix as it is stored.
pub enum Weight {
    Float { kind: Float, values: Tensor },
    Affine { affine: Affine, kind: Float, codes: Tensor, scales: Tensor, biases: Tensor },
}

impl Checkpoint {
    pub fn open(folder: &Path, quantization: Option<Quantization>) -> Result<Self, ModelError> {
        let (mut shards, mut tensors) = (Vec::new(), HashMap::new());
        for path in prompt::weight_files(folder)? {
            let shard = Arc::new(Shard::map(&path).map_err(|cause| ModelError::io(&path, cause))?);
            let (header, contents) =
                SafeTensors::read_metadata(&shard.map).map_err(|error| match error {
                    SafeTensorError::MetadataIncompleteBuffer
                    | SafeTensorError::HeaderTooSmall
                    | SafeTensorError::InvalidHeaderLength => ModelError::damaged(
                        &path,
                        format!("it is truncated or padded, at {} bytes", shard.map.len()),
                    ),
                    other => ModelError::damaged(
                        &path,
                        format!("it is not a safetensors file ({other})"),
                    ),
                })?;
            let data = size_of::<u64>() + header;
            for (name, info) in contents.tensors() {
                let range = data + info.data_offsets.0..data + info.data_offsets.1;
                tensors.insert(
                    name,
                    Tensor {
                        shard: Arc::clone(&shard),
                        range,
                        dtype: info.dtype,
                        shape: info.shape.clone(),
                    },
                );
            }
            shards.push(shard);
        }
        Ok(Self { folder: folder.to_owned(), shards, tensors, quantization })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn vector(&self, name: &str, len: usize) -> Result<Vec<f32>, ModelError> {
        let (kind, tensor) = self.floats(name, &[len])?;
        Ok(Floats { kind, bytes: tensor.bytes() }.to_vec())
    }

    pub fn weight(
        &self,
        module: &str,
        outputs: usize,
        inputs: usize,
    ) -> Result<Weight, ModelError> {
        let [weight, scales, biases] =
            ["weight", "scales", "biases"].map(|part| format!("{module}.{part}"));
        let affine = self.quantization.as_ref().and_then(|quantization| quantization.of(module));
        let Some(affine) = affine.filter(|_| self.tensors.contains_key(&scales)) else {
            let (kind, values) = self.floats(&weight, &[outputs, inputs])?;
            return Ok(Weight::Float { kind, values });
        };
        let codes = self.tensor(&weight, &[outputs, inputs * usize::from(affine.bits) / 32])?;
        let groups = [outputs, inputs / affine.group];
        let ((kind, scales), (bias_kind, biases)) =
            (self.floats(&scales, &groups)?, self.floats(&biases, &groups)?);
        if codes.dtype != Dtype::U32 || kind != bias_kind || !inputs.is_multiple_of(affine.group) {
            return Err(ModelError::damaged(
                &codes.shard.path,
                format!("{module} is not in MLX's affine format"),
            ));
        }
        Ok(Weight::Affine { affine, kind, codes, scales, biases })
    }

    fn floats(&self, name: &str, shape: &[usize]) -> Result<(Float, Tensor), ModelError> {
        let tensor = self.tensor(name, shape)?;
        let kind = match tensor.dtype {
            Dtype::BF16 => Float::Bf16,
            Dtype::F16 => Float::F16,
            Dtype::F32 => Float::F32,
            other => {
                return Err(ModelError::unsupported(
                    &tensor.shard.path,
                    format!("the type {other} of {name}"),
                ));
            }
        };
        Ok((kind, tensor))
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor, ModelError> {
        let missing =
            || ModelError::damaged(&self.folder, format!("its weights have no tensor {name}"));
        let tensor = self.tensors.get(name).ok_or_else(missing)?;
        if tensor.shape != shape {
            let cause = format!(
                "{name} has the shape {:?}, and config.json implies {shape:?}",
                tensor.shape
            );
            return Err(ModelError::damaged(&tensor.shard.path, cause));
        }
        Ok(tensor.clone())
    }
}

/// Differs whenever the weights may.
impl Hash for Checkpoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.shards.iter().for_each(|shard| (&shard.path, shard.stamp).hash(state));
    }
}

impl Shard {
    fn map(path: &Path) -> std::io::Result<Self> {
        let file = File::open(path)?;
        let about = file.metadata()?;
        // SAFETY: the map lives only while the model loads. Should the file shrink meanwhile, the runner
        // dies and that is reported.
        let map = unsafe { Mmap::map(&file)? };
        let stamp = [
            about.size() as i64,
            about.mtime(),
            about.mtime_nsec(),
            about.ctime(),
            about.ctime_nsec(),
        ];
        Ok(Self { path: path.to_owned(), map, stamp })
    }
}

impl Tensor {
    pub fn bytes(&self) -> &[u8] {
        &self.shard.map[self.range.clone()]
    }
}

impl Weight {
    pub fn format(&self) -> Format {
        match *self {
            Self::Float { kind, .. } => Format::Float(kind),
            Self::Affine { affine, kind, .. } => {
                Format::Affine { bits: affine.bits, group: affine.group, scales: kind }
            }
        }
    }

    pub fn source(&self) -> Source<'_> {
        match self {
            Self::Float { kind, values } => {
                let stored = Stored::Float(Floats { kind: *kind, bytes: values.bytes() });
                Source { rows: values.shape[0], inputs: values.shape[1], stored }
            }
            Self::Affine { affine: Affine { bits, group }, kind, codes, scales, biases } => {
                let (rows, inputs) = (scales.shape[0], scales.shape[1] * group);
                let [scales, biases] =
                    [scales, biases].map(|tensor| Floats { kind: *kind, bytes: tensor.bytes() });
                let stored = Stored::Affine {
                    bits: *bits,
                    group: *group,
                    codes: codes.bytes(),
                    scales,
                    biases,
                };
                Source { rows, inputs, stored }
            }
        }
    }

    /// Takes its pages out of this process's memory once they are copied, so that the weights are held once.
    pub fn release(&self) {
        let (Self::Float { values: bulk, .. } | Self::Affine { codes: bulk, .. }) = self;
        // SAFETY: the map is read-only, so its pages come back from the file unchanged.
        let _ = unsafe {
            bulk.shard.map.unchecked_advise_range(
                UncheckedAdvice::DontNeed,
                bulk.range.start,
                bulk.range.len(),
            )
        };
    }
}
