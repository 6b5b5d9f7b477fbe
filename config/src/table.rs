//! The one table of settings. The panel, validation, the default file and the docs all read it.

use protocol::Applies::{self, Live, NewEngine, NewProcess};

use crate::{InvalidValue, Kind, Value, value::has_comma_in_number};

#[derive(Debug, PartialEq)]
pub struct Setting {
    /// As `config set` takes it, such as `sampling.temperature`.
    pub key: &'static str,
    pub group: Group,
    pub kind: Kind,
    pub meaning: &'static str,
    /// What holds while it is unset: a value, or words where that depends on the model or device.
    pub default: &'static str,
    /// Whether a model's section may set it.
    pub per_model: bool,
    pub mlx: Option<Mlx>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Model,
    Sampling,
    App,
    Speech,
    Server,
    Mlx,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mlx {
    /// The backends that heed it, as [`protocol::Status::backend`] names them.
    pub backends: &'static [&'static str],
    pub applies: Applies,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}` is not a setting{}", suggestion.as_ref().map(|key| format!("; did you mean `{key}`?")).unwrap_or_default())]
pub struct UnknownKey {
    pub key: String,
    pub suggestion: Option<String>,
}

/// The sections that hold settings.
pub(crate) const SECTIONS: [&str; 4] = ["sampling", "speech", "server", "mlx"];
/// The sections whose keys the user names.
pub(crate) const OPEN_SECTIONS: [&str; 3] = ["keys", "models", "remotes"];

const ALL: &[&str] = &["cpu", "cuda", "metal"];
const GPU: &[&str] = &["cuda", "metal"];
const CUDA: &[&str] = &["cuda"];
const METAL: &[&str] = &["metal"];

/// MLX reads these into a C `int`, and 0 hangs or throws.
const COUNT: Kind = integer(1, 1_000_000);
const FROM_MODEL: &str = "the model's";

#[rustfmt::skip]
pub static SETTINGS: &[Setting] = &[
    app("model", Kind::Path, "the last one used", "The model to start with: a hub id, a folder or REMOTE:MODEL"),
    model("system", Kind::Text, "none", "The system prompt"),
    model("context", integer(16, 16_777_216), "the least of the model's, 32768 and what fits", "Tokens of chat that the model sees, reply included"),
    model("bits", Kind::Choice(&["4", "8", "16"]), "as stored; 8 for a float model", "Precision that a float checkpoint runs at"),
    model("reasoning", Kind::Switch, FROM_MODEL, "Whether the model reasons first, where its template has a switch"),
    model("threads", integer(1, 1024), "all usable cores", "Threads for the CPU kernels"),
    model(DRAFT, Kind::Path, "auto", "What guesses ahead to speed up replies: auto, none, or a small model with the same vocabulary"),
    app("read_ahead", Kind::Switch, "true", "Whether the model reads the chat and your message while you type"),
    app("backend", Kind::Choice(&["auto", "cpu", "cuda", "metal"]), "auto", "Where the model runs; auto takes the GPU if MLX has one"),
    app("model_folders", Kind::Paths, "none", "More folders to look for models in"),
    app("theme", Kind::Choice(&["auto", "dark", "light", "none"]), "auto", "Colours; auto asks the terminal for its background"),
    app("mouse", Kind::Switch, "true", "Whether the wheel scrolls the chat; off leaves the mouse to the terminal"),
    app("log_level", Kind::Choice(&["error", "warn", "info", "debug"]), "info", "The least severe records that are logged, from the next launch"),

    sampling("sampling.temperature", number(0.0, 5.0), "the model's, else 0.7", "Randomness; 0 always takes the likeliest token"),
    sampling("sampling.top_k", integer(0, 1_000_000), "the model's, else 0", "Keep this many likeliest tokens; 0 keeps all"),
    sampling("sampling.top_p", number(0.0, 1.0), "the model's, else 1", "Keep the likeliest tokens up to this total probability"),
    sampling("sampling.min_p", number(0.0, 1.0), "the model's, else 0.05", "Drop tokens less likely than this share of the likeliest"),
    sampling("sampling.repetition_penalty", number(0.1, 5.0), "the model's, else 1", "Above 1, makes repeated tokens less likely"),
    sampling("sampling.seed", integer(0, i64::MAX), "random", "Makes replies repeatable"),
    sampling("sampling.max_tokens", integer(1, 16_777_216), "until the context is full", "The longest reply, in tokens"),

    speech("speech.voice", Kind::Choice(&speech::VOICES), speech::DEFAULT_VOICE, "Who reads aloud: American or British, then female or male"),
    speech("speech.speed", number(0.25, 4.0), "1", "The pace of reading aloud; 1 is the voice's own"),
    speech("speech.language", Kind::Language, "auto", "The language of dictation and recordings; auto detects it"),
    speech(WHISPER, Kind::Path, speech::DEFAULT_WHISPER, "The Whisper model that turns speech into text: a hub id or a folder"),
    speech(KOKORO, Kind::Path, speech::DEFAULT_KOKORO, "The Kokoro model that reads aloud: a hub id or a folder"),

    server("server.host", Kind::Address, "127.0.0.1", "The address that the server listens on; any but loopback needs a key"),
    server("server.port", integer(0, 65_535), "8080", "The port that the server listens on; 0 takes a free one"),
    server("server.api_key_env", Kind::Variable, "MLXCHAT_API_KEY", "The environment variable that holds the key that clients must send"),

    mlx("mlx.cache_limit", Kind::Size { min: 0 }, ALL, Live, "MLX's, by device", "Freed buffers that MLX keeps for reuse; 0 keeps none"),
    mlx("mlx.memory_limit", Kind::Size { min: 16 << 20 }, ALL, Live, "MLX's, by device", "Memory that a model and its context may take"),
    mlx("mlx.wired_limit", Kind::Size { min: 0 }, METAL, Live, "what Metal recommends", "Memory pinned so that it is never paged out (macOS 15 and later)"),
    // The check tells the truth: turning it off trades an abort for cache misses, which a chat
    // prefers, as every prompt has a new length. Look at this default again at each MLX upgrade
    // (ml-explore/mlx#4356).
    mlx(THRASHING_CHECK, Kind::Switch, CUDA, NewProcess, "false", "Fail when a cache keeps missing; off, the misses only cost time"),
    mlx("mlx.cuda_graph_cache_size", COUNT, CUDA, NewEngine, "400", "CUDA graphs kept for each stream"),
    mlx("mlx.cuda_sdpa_cache_size", COUNT, CUDA, NewEngine, "256", "cuDNN attention plans kept, one for each shape"),
    mlx("mlx.cuda_sdpa_backward_cache_size", COUNT, CUDA, NewEngine, "64", "cuDNN attention plans kept for training"),
    mlx("mlx.cuda_conv_cache_size", COUNT, CUDA, NewEngine, "128", "Convolution plans kept"),
    mlx("mlx.cuda_fft_cache_size", COUNT, CUDA, NewProcess, "128", "FFT plans kept"),
    mlx("mlx.use_cuda_graphs", Kind::Switch, CUDA, NewProcess, "true", "Batch kernels into CUDA graphs"),
    mlx("mlx.cuda_use_cudnn_sdpa", Kind::Switch, CUDA, Live, "true", "Allow cuDNN's attention"),
    mlx("mlx.max_ops_per_buffer", COUNT, GPU, NewProcess, "20 to 100, by device", "Operations in one submission to the GPU"),
    mlx("mlx.max_mb_per_buffer", COUNT, GPU, NewProcess, "40 to 1000, by device", "Megabytes of data in one submission to the GPU"),
    mlx("mlx.enable_tf32", Kind::Switch, GPU, Live, "true", "Faster, less precise float32 matrix products"),
    mlx("mlx.bfs_max_width", COUNT, ALL, Live, "20", "How broadly a graph is walked to order its evaluation"),
    mlx("mlx.gated_delta_fallback", Kind::Switch, ALL, Live, "false", "Skip the fused gated-delta kernel"),
    mlx(DISABLE_COMPILE, Kind::Switch, ALL, NewProcess, "false", "Turn off the fusing of compiled functions"),
    mlx("mlx.metal_fast_synch", Kind::Switch, METAL, NewProcess, "false", "Faster fences between CPU and GPU (macOS 15 and later)"),
    mlx("mlx.residency_set_max_pct", integer(1, 100), METAL, NewProcess, "5", "Size of one residency set, in percent"),
    mlx("mlx.sdpa_blocks", integer(0, 65_536), METAL, Live, "0", "Blocks that attention is split into; 0 lets MLX choose"),
    mlx(CPU_CACHE_DIR, Kind::Path, ALL, NewProcess, "in the cache folder", "Where compiled CPU kernels are kept"),
    mlx(PTX_CACHE_DIR, Kind::Path, CUDA, NewProcess, "in the cache folder", "Where compiled CUDA kernels are kept"),
];

pub(crate) const DRAFT: &str = "draft";
pub(crate) const WHISPER: &str = "speech.whisper_model";
pub(crate) const KOKORO: &str = "speech.kokoro_model";
pub(crate) const THRASHING_CHECK: &str = "mlx.enable_cache_thrashing_check";
/// MLX heeds its presence, whatever its value.
pub(crate) const DISABLE_COMPILE: &str = "mlx.disable_compile";
pub(crate) const CPU_CACHE_DIR: &str = "mlx.cpu_cache_dir";
pub(crate) const PTX_CACHE_DIR: &str = "mlx.ptx_cache_dir";

impl Setting {
    /// Finds a setting by its key, or by its name without the section.
    pub fn find(key: &str) -> Result<&'static Self, UnknownKey> {
        let found = SETTINGS.iter().find(|setting| setting.key == key || setting.name() == key);
        found.ok_or_else(|| UnknownKey::new(key))
    }

    /// The key without its section.
    pub fn name(&self) -> &'static str {
        self.key.split_once('.').map_or(self.key, |(_, name)| name)
    }

    pub(crate) fn section(&self) -> Option<&'static str> {
        self.key.split_once('.').map(|(section, _)| section)
    }

    /// Its key in [`protocol::Status::knobs`]. The three memory limits have none.
    pub fn mlx_variable(&self) -> Option<String> {
        let is_variable = self.mlx.is_some() && !matches!(self.kind, Kind::Size { .. });
        is_variable.then(|| format!("MLX_{}", self.name().to_ascii_uppercase()))
    }

    /// The environment variable that sets it.
    pub fn variable(&self) -> String {
        self.mlx_variable()
            .unwrap_or_else(|| format!("MLXCHAT_{}", self.name().to_ascii_uppercase()))
    }

    pub fn matters_on(&self, backend: &str) -> bool {
        self.mlx.is_none_or(|mlx| mlx.backends.contains(&backend))
    }

    /// Checks a value as a user typed it.
    pub fn parse(&self, text: &str) -> Result<Value, InvalidValue> {
        self.kind.parse(text).ok_or_else(|| self.refuse(&format!("{text:?}")))
    }

    /// Whether `text` is no value, but a word for having none, such as the panel shows.
    pub fn means_default(&self, text: &str) -> bool {
        let is_typed = |word: &&str| text.trim().eq_ignore_ascii_case(word);
        ["auto", "default", self.default].iter().any(is_typed) && self.parse(text).is_err()
    }

    /// What the engine says it has received. `None` where it uses MLX's default, or is not told.
    pub fn reported(&self, status: &protocol::Status) -> Option<String> {
        let size = |bytes: Option<u64>| bytes.map(|bytes| bytesize::ByteSize(bytes).to_string());
        match self.key {
            "threads" => Some(status.threads.to_string()),
            "backend" => Some(status.backend.clone()),
            "mlx.cache_limit" => size(status.limits.cache),
            "mlx.memory_limit" => size(status.limits.memory),
            "mlx.wired_limit" => size(status.limits.wired),
            _ => status.knobs.get(&self.mlx_variable()?).filter(|v| !v.is_empty()).cloned(),
        }
    }

    /// The default, where it is a value and not words.
    pub(crate) fn default_value(&self) -> Option<Value> {
        let free_text = matches!(self.kind, Kind::Text | Kind::Path | Kind::Paths);
        let is_value = !free_text || [DRAFT, WHISPER, KOKORO].contains(&self.key);
        self.kind.parse(self.default).filter(|_| is_value)
    }

    pub(crate) fn refuse(&self, given: &str) -> InvalidValue {
        const SHOWN: usize = 40;
        let mut short: String = given.lines().next().unwrap_or("").chars().take(SHOWN).collect();
        if short.len() < given.len() {
            short.push('…');
        }
        if self.kind == Kind::Variable {
            // It may be the key itself.
            short = "that".into();
        }
        let hint = if has_comma_in_number(given) { ", written without a comma" } else { "" };
        InvalidValue { key: self.key.into(), given: short, allowed: self.kind.allowed() + hint }
    }
}

impl UnknownKey {
    pub(crate) fn new(key: &str) -> Self {
        let name = key.rsplit('.').next().unwrap_or(key).to_lowercase().replace('-', "_");
        let name = name.strip_prefix("mlx_").unwrap_or(&name);
        let names = SETTINGS.iter().map(|setting| (setting.name(), setting.key));
        let sections = SECTIONS.into_iter().chain(OPEN_SECTIONS).map(|section| (section, section));
        let suggestion = names
            .chain(sections)
            .map(|(known, key)| (strsim::jaro_winkler(name, known), key))
            .filter(|(likeness, _)| *likeness > 0.84)
            .max_by(|a, b| a.0.total_cmp(&b.0));
        Self { key: key.into(), suggestion: suggestion.map(|(_, key)| key.into()) }
    }
}

type Words = &'static str;

const fn integer(min: i64, max: i64) -> Kind {
    Kind::Integer { min, max }
}

const fn number(min: f64, max: f64) -> Kind {
    Kind::Number { min, max }
}

const fn app(key: Words, kind: Kind, default: Words, meaning: Words) -> Setting {
    Setting { key, group: Group::App, kind, meaning, default, per_model: false, mlx: None }
}

const fn model(key: Words, kind: Kind, default: Words, meaning: Words) -> Setting {
    Setting { group: Group::Model, per_model: true, ..app(key, kind, default, meaning) }
}

const fn sampling(key: Words, kind: Kind, default: Words, meaning: Words) -> Setting {
    Setting { group: Group::Sampling, ..model(key, kind, default, meaning) }
}

const fn speech(key: Words, kind: Kind, default: Words, meaning: Words) -> Setting {
    Setting { group: Group::Speech, ..app(key, kind, default, meaning) }
}

const fn server(key: Words, kind: Kind, default: Words, meaning: Words) -> Setting {
    Setting { group: Group::Server, ..app(key, kind, default, meaning) }
}

const fn mlx(
    key: Words,
    kind: Kind,
    backends: &'static [Words],
    applies: Applies,
    default: Words,
    meaning: Words,
) -> Setting {
    let mlx = Some(Mlx { backends, applies });
    Setting { group: Group::Mlx, mlx, ..app(key, kind, default, meaning) }
}
