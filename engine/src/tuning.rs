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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Metal,
}

impl Device {
    pub fn choose(asked: Backend) -> Result<Self> {
        runtime::try_version()?;
        let device = match (asked, runtime::try_has_gpu()?) {
            (Backend::Cpu, _) | (Backend::Auto, false) => Self::Cpu,
            (Backend::Auto | Backend::Metal, true) => Self::Metal,
            (Backend::Metal, false) | (Backend::Cuda, _) => {
                let message = "this machine has no Metal GPU";
                return Err(Failure::new(
                    FailureKind::BadInput,
                    message,
                    "Set the backend to auto or cpu.",
                )
                .into());
            }
        };
        runtime::try_use_gpu(device == Self::Metal)?;
        Ok(device)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Metal => "metal",
        }
    }
}

struct Given {
    /// Knobs set since the process started. MLX cannot be asked: reading a knob stores a value.
    knobs: BTreeMap<String, String>,
    /// For the cache, memory and wired limits, MLX's own default and the value in force.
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
