//! All of a model's matrices in the kernels' layout, in one block of memory.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io,
    ops::Range,
    path::Path,
};

use kernels::{Cpu, Layout, Linear};
use memmap2::Mmap;
use protocol::{Failure, FailureKind};

use super::packed_cache::Entry;
use crate::{
    Result,
    backend::LoadWatcher,
    model::{Blueprint, Weight},
    platform,
};

pub struct PackedWeights {
    memory: Mmap,
    matrices: Vec<Placed>,
    /// Of the checkpoint and of how it was packed.
    pub fingerprint: u64,
}

struct Placed {
    layout: Layout,
    bands: Vec<Layout>,
    place: Range<usize>,
    bias: Option<Vec<f32>>,
}

impl PackedWeights {
    /// Maps them from `cache` if they are there, and else packs them and leaves them there.
    pub fn load(
        blueprint: &Blueprint,
        cpu: &mut Cpu,
        cache: Option<&Path>,
        watcher: &mut dyn LoadWatcher,
    ) -> Result<Self> {
        let (mut matrices, mut bytes) = (Vec::new(), 0);
        let mut fingerprint = DefaultHasher::new();
        (Layout::VERSION, &blueprint.checkpoint).hash(&mut fingerprint);
        for matrix in &blueprint.matrices {
            let place = bytes..bytes + matrix.packed_bytes();
            bytes = place.end;
            matrix.packed_layouts().hash(&mut fingerprint);
            let (bands, bias) = (matrix.bands.clone(), matrix.bias.clone());
            matrices.push(Placed { layout: matrix.layout, bands, place, bias });
        }
        let fingerprint = fingerprint.finish();
        let entry =
            cache.map(|cache| Entry::new(cache, blueprint.checkpoint.folder(), bytes, fingerprint));
        match entry.as_ref().map(Entry::map) {
            Some(Ok(memory)) => return Ok(Self { memory, matrices, fingerprint }),
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => {
                watcher.note(format!(
                    "packing the weights again, since the cached ones are unusable: {error}"
                ));
            }
            _ => {}
        }

        let no_memory = |error: io::Error| {
            let message = format!(
                "the system refused {} for the weights: {error}",
                prompt::size(bytes as u64)
            );
            Failure::new(
                FailureKind::Memory,
                message,
                "Close other programs, or use fewer bits or a smaller model.",
            )
        };
        let mut memory = platform::large_memory(bytes).map_err(no_memory)?;
        for (matrix, Placed { place, .. }) in blueprint.matrices.iter().zip(&matrices) {
            watcher.progress(place.start as f32 / bytes as f32)?;
            let sources: Vec<_> = matrix.parts.iter().map(Weight::source).collect();
            let alike =
                sources.chunk_by(|a, b| matrix.bands.is_empty() || a.format() == b.format());
            let mut start = place.start;
            for (layout, sources) in matrix.packed_layouts().iter().zip(alike) {
                cpu.pack(layout, sources, &mut memory[start..][..layout.bytes()]);
                start += layout.bytes();
            }
            matrix.parts.iter().for_each(Weight::release);
        }
        if let Some(Err(error)) = entry.map(|entry| entry.store(&memory[..bytes])) {
            watcher.note(format!("the packed weights were not cached: {error}"));
        }
        Ok(Self { memory: memory.make_read_only().map_err(no_memory)?, matrices, fingerprint })
    }

    pub fn bytes(&self) -> usize {
        self.memory.len()
    }

    pub fn linear(&self, matrix: usize) -> Linear<'_> {
        let Placed { layout, bands, place, bias } = &self.matrices[matrix];
        Linear { bands, bias: bias.as_deref(), ..Linear::new(*layout, &self.memory[place.clone()]) }
    }
}
