use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

/// Where the engine thread lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hosting {
    /// In a child process, so that even a segfault only fails a request.
    #[default]
    Runner,
    InProcess,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    /// The GPU if MLX has one, else the CPU.
    #[default]
    Auto,
    Cpu,
    Cuda,
    Metal,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineSettings {
    pub backend: Backend,
    /// Unset, the cores that the process may use.
    pub threads: Option<usize>,
    /// Values by variable name, such as `MLX_BFS_MAX_WIDTH`. They outrank the inherited environment.
    pub knobs: BTreeMap<String, Knob>,
    pub limits: MemoryLimits,
    /// A private, lasting folder for packed weights. Unset, they are packed at every load.
    pub weight_cache: Option<PathBuf>,
    /// Where `mlxchat setup cuda` installs. A runner starts on the library there, if there is one.
    pub cuda_library: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Knob {
    /// As MLX reads it: a decimal integer, or a path. Empty, an inherited variable is removed.
    pub value: String,
    pub applies: Applies,
}

/// What a change of a knob needs before MLX heeds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Applies {
    Live,
    /// A new engine thread and stream.
    NewEngine,
    /// A new runner; in process, the next launch.
    NewProcess,
}

/// Bytes. What is unset stays at MLX's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryLimits {
    pub cache: Option<u64>,
    pub memory: Option<u64>,
    pub wired: Option<u64>,
}
