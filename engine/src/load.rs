//! From a model's folder to a decoder. Config, sizes and tensors are checked before the old model goes.

use std::{sync::Arc, thread};

use prompt::{ChatFormat, Footprint, ModelConfig};
use protocol::{Failure, ModelInfo, ModelSpec};

use crate::{
    Result,
    backend::{Backend, LoadOptions, LoadWatcher, cpu::CpuBackend, portable::PortableBackend},
    decode::{Decoder, Generate, Preparer},
    model::Blueprint,
    panics::contain,
    tuning::Device,
};

pub struct Loaded {
    pub info: ModelInfo,
    pub preparer: Arc<Preparer>,
    pub decoder: Box<dyn Generate>,
}

/// Puts the model of `spec` in `slot`.
pub fn load(
    slot: &mut Option<Loaded>,
    spec: &ModelSpec,
    device: Device,
    memory_limit: Option<u64>,
    options: &LoadOptions,
    watcher: &mut dyn LoadWatcher,
) -> Result<ModelInfo> {
    let config = ModelConfig::read(&spec.folder)?;
    let bits = config.run_bits(spec.bits)?;
    let held = slot.as_ref().map_or(0, |current| current.decoder.bytes_outside_mlx());
    let freed = (held + mlx_bridge::runtime::try_memory()?.active) as u64;
    let available = device.available_memory()? + freed;
    let context = match memory_limit.filter(|&limit| limit < available) {
        Some(limit) => prompt::fit(&config, bits, spec.context, limit).map_err(|refusal| {
            let advice = format!("{} Or raise the memory limit.", refusal.advice());
            Failure { advice, ..refusal.into() }.concerning("memory_limit")
        })?,
        None => prompt::fit(&config, bits, spec.context, available)?,
    };
    // Half of what is spare is left to other programs, a draft model and speech.
    let footprint = Footprint::of(&config, bits);
    let spare = available.min(memory_limit.unwrap_or(u64::MAX)).saturating_sub(footprint.total(0));
    let cache_budget = (spare / 2).max(footprint.total(context) - footprint.total(0)) as usize;
    if let Some(current) =
        slot.as_mut().filter(|old| old.info.spec.folder == spec.folder && old.info.bits == bits)
    {
        (current.info.spec, current.info.context) = (spec.clone(), context);
        current.decoder.limit_caches(cache_budget);
        return Ok(current.info.clone());
    }
    let blueprint = Blueprint::read(&spec.folder, &config, bits)?;
    let quantized_at_load = blueprint.matrices.iter().any(|matrix| matrix.quantize_to.is_some());

    *slot = None;
    mlx_bridge::runtime::try_clear_cache()?;
    let (format, mut decoder) = side_by_side(
        || Ok(ChatFormat::open(&spec.folder)?),
        || match device {
            Device::Cpu => decoder::<CpuBackend>(blueprint, options, watcher),
            Device::Cuda | Device::Metal => decoder::<PortableBackend>(blueprint, options, watcher),
        },
    )?;
    decoder.limit_caches(cache_budget);
    let info = ModelInfo {
        spec: spec.clone(),
        bits,
        quantized_at_load,
        context,
        vocabulary: config.vocabulary,
        reasoning_switch: format.has_reasoning_switch(),
        backend: device.name().into(),
    };
    let preparer = Arc::new(Preparer::new(format, config.vocabulary));
    *slot = Some(Loaded { info: info.clone(), preparer, decoder });
    Ok(info)
}

/// Reads the `text` side of a model on another thread, since that can take as long as its `weights`.
pub fn side_by_side<T: Send, W>(
    text: impl FnOnce() -> Result<T> + Send,
    weights: impl FnOnce() -> Result<W>,
) -> Result<(T, W)> {
    thread::scope(|scope| {
        let (text, weights) = (scope.spawn(|| contain(text)), weights());
        Ok((text.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload))?, weights?))
    })
}

fn decoder<B: Backend>(
    blueprint: Blueprint,
    options: &LoadOptions,
    watcher: &mut dyn LoadWatcher,
) -> Result<Box<dyn Generate>> {
    Ok(Box::new(Decoder::new(B::load(blueprint, options, watcher)?, options.clone())))
}
