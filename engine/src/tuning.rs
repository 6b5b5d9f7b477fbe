//! Gives MLX its device, knobs and memory limits, and remembers what it was given. All of them belong to
//! the process, so the record outlives an engine thread.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    sync::{Mutex, MutexGuard, PoisonError},
};

use mlx_bridge::runtime::{self, Limit};
use protocol::{Applies, Backend, EngineSettings, Failure, FailureKind, MemoryLimits};

use crate::Result;

const KNOB_PREFIX: &str = "MLX_";

/// Tells a runner why the one before it could not start on CUDA's library.
pub const CUDA_FAILURE: &str = "MLXCHAT_CUDA_FAILURE";
/// Tells a runner that it was started on that library.
pub const ON_CUDA: &str = "MLXCHAT_ON_CUDA";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Cuda,
    Metal,
}

impl Device {
    const GPU: Self = if cfg!(target_os = "macos") { Self::Metal } else { Self::Cuda };

    pub fn choose(asked: Backend) -> Result<Self> {
        runtime::try_version()?;
        let gpu = runtime::try_has_gpu()?.then_some(Self::GPU);
        let refusal = |message: &str, advice| {
            Err(Failure::new(FailureKind::BadInput, message, advice).into())
        };
        let device = match (asked, gpu) {
            (Backend::Cpu, _) | (Backend::Auto, None) => Self::Cpu,
            (Backend::Auto, Some(gpu))
            | (Backend::Cuda, Some(gpu @ Self::Cuda))
            | (Backend::Metal, Some(gpu @ Self::Metal)) => gpu,
            (Backend::Metal, _) => {
                return refusal("this machine has no Metal GPU", "Set the backend to auto or cpu.");
            }
            (Backend::Cuda, _) => {
                let message =
                    cuda_failure().unwrap_or("the engine does not have MLX's CUDA library".into());
                let advice = "Run `mlxchat setup cuda`, and leave out --in-process; or set the backend to auto.";
                return refusal(&message, advice);
            }
        };
        runtime::try_use_gpu(device != Self::Cpu)?;
        Ok(device)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Metal => "metal",
        }
    }

    /// Bytes that a model could take, beyond what MLX holds now.
    pub fn available_memory(self) -> Result<u64> {
        let held = runtime::try_memory()?;
        Ok(match self {
            Self::Cpu => prompt::available_memory(),
            Self::Cuda => (runtime::try_gpu_memory()? + held.cached) as u64,
            Self::Metal => {
                let allowed = runtime::try_gpu_memory()?.saturating_sub(held.active);
                (allowed as u64).min(prompt::available_memory() + held.cached as u64)
            }
        })
    }
}

pub fn cuda_failure() -> Option<String> {
    env::var(CUDA_FAILURE).ok().map(|cause| format!("CUDA did not start: {cause}"))
}

/// A runner on CUDA's library shows that it computes before it takes any work. If it ends instead,
/// the app starts one on the CPU.
pub fn prove_cuda() -> Result<()> {
    if env::var_os(ON_CUDA).is_some() {
        if Device::choose(Backend::Auto)? != Device::Cuda {
            return Err(mlx_bridge::Error::new("MLX finds no GPU").into());
        }
        crate::recovery::probe()?;
        runtime::try_clear_streams()?;
    }
    Ok(())
}

struct Given {
    /// Knobs set since the process started. MLX cannot be asked: reading a knob stores a value.
    knobs: BTreeMap<String, String>,
    /// For the cache, memory and wired limits, the default and the value in force.
    limits: [Option<(usize, usize)>; 3],
}

fn given() -> MutexGuard<'static, Given> {
    static GIVEN: Mutex<Given> = Mutex::new(Given { knobs: BTreeMap::new(), limits: [None; 3] });
    GIVEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What to change in the environment of a new engine process: values to set, and variables to remove.
pub fn environment(settings: &EngineSettings) -> impl Iterator<Item = (OsString, Option<&str>)> {
    // MLX would read an empty value as 0, or as "set".
    let is_empty_knob = |(name, value): &(OsString, OsString)| {
        value.is_empty() && name.to_string_lossy().starts_with(KNOB_PREFIX)
    };
    let removed = env::vars_os().filter(is_empty_knob).map(|(name, _)| (name, None));
    removed.chain(settings.knobs.iter().map(|(name, knob)| {
        (name.into(), Some(knob.value.as_str()).filter(|value| !value.is_empty()))
    }))
}

/// What an engine that started with `old` needs before `new` is in force.
pub fn change_needs(old: &EngineSettings, new: &EngineSettings) -> Vec<Applies> {
    let changed = new.knobs.iter().filter(|(name, knob)| old.knobs.get(*name) != Some(knob));
    // MLX can be given another value, but cannot be made to forget one.
    let removed = old.knobs.keys().filter(|name| !new.knobs.contains_key(*name));
    let engine = (old.backend, old.threads) != (new.backend, new.threads);
    (changed.map(|(_, knob)| knob.applies))
        .chain(removed.map(|_| Applies::NewProcess))
        .chain(engine.then_some(Applies::NewEngine))
        .collect()
}

/// Applies all that a running process can heed. Nothing may be in flight.
pub fn apply(settings: &EngineSettings) -> Result<()> {
    let mut given = given();
    for (name, knob) in
        settings.knobs.iter().filter(|(_, knob)| knob.applies != Applies::NewProcess)
    {
        if let Ok(value) = knob.value.parse() {
            runtime::try_set_knob(name, value)?;
            given.knobs.insert(name.clone(), knob.value.clone());
        }
    }
    let MemoryLimits { cache, memory, wired } = settings.limits;
    let limits = [(Limit::Cache, cache), (Limit::Memory, memory), (Limit::Wired, wired)];
    for ((limit, asked), record) in limits.into_iter().zip(&mut given.limits) {
        let default = match *record {
            Some((default, _)) => default,
            // Only a setter tells what a limit was.
            None => {
                let default = runtime::try_set_limit(limit, 0)?;
                runtime::try_set_limit(limit, default)?;
                // macOS pages out weights that are not wired, which makes a large model crawl.
                let is_wirable = limit == Limit::Wired
                    && Device::GPU == Device::Metal
                    && runtime::try_has_gpu()?;
                let default = if is_wirable { runtime::try_gpu_memory()? } else { default };
                record.insert((default, default)).0
            }
        };
        let bytes = asked.map_or(default, |bytes| bytes as usize);
        runtime::try_set_limit(limit, bytes)?;
        *record = Some((default, bytes));
    }
    Ok(())
}

pub fn knobs_received() -> BTreeMap<String, String> {
    let inherited = env::vars_os()
        .map(|(name, value)| [name, value].map(|text| text.to_string_lossy().into_owned()));
    let inherited = inherited
        .filter(|[name, _]| name.starts_with(KNOB_PREFIX))
        .map(|[name, value]| (name, value));
    inherited.chain(given().knobs.clone()).collect()
}

pub fn limits_in_force() -> MemoryLimits {
    let [cache, memory, wired] = given().limits.map(|record| record.map(|(_, bytes)| bytes as u64));
    MemoryLimits { cache, memory, wired }
}
