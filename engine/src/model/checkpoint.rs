//! A folder's safetensors files, mapped, with lookups that check names, types and shapes.

mod weight;

use std::{
    collections::HashMap,
    fs::File,
    hash::{Hash, Hasher},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use kernels::{Float, Floats};
use memmap2::Mmap;
use prompt::{ModelError, Quantization};
use safetensors::{Dtype, SafeTensorError, SafeTensors};
pub use weight::Weight;

pub struct Checkpoint {
    folder: PathBuf,
    shards: Vec<Arc<Shard>>,
    tensors: HashMap<String, Tensor>,
    /// Whether config.json says so. The tensors themselves tell how.
    is_quantized: bool,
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
        Ok(Self {
            folder: folder.to_owned(),
            shards,
            tensors,
            is_quantized: quantization.is_some(),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(|tensor| &tensor.shape[..])
    }

    pub fn vector(&self, name: &str, len: usize) -> Result<Vec<f32>, ModelError> {
        self.values(name, &[len])
    }

    /// A small float tensor, in row-major order.
    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, ModelError> {
        let (kind, tensor) = self.floats(name, shape)?;
        Ok(Floats { kind, bytes: tensor.bytes() }.to_vec())
    }

    pub fn floats(&self, name: &str, shape: &[usize]) -> Result<(Float, Tensor), ModelError> {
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

    fn find(&self, name: &str) -> Result<&Tensor, ModelError> {
        let missing =
            || ModelError::damaged(&self.folder, format!("its weights have no tensor {name}"));
        self.tensors.get(name).ok_or_else(missing)
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor, ModelError> {
        let tensor = self.find(name)?;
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
