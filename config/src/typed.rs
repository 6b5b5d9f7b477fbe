//! The settings in force, in the types that the engine and the screens take.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use protocol::{
    Backend, EngineSettings, Input, Knob, MemoryLimits, Message, ModelSpec, Request, Role, Sampling,
};

use crate::{
    Config, SETTINGS, Setting, Source, Value, create_private_folder,
    paths::expand_tilde,
    table::{
        CPU_CACHE_DIR, DISABLE_COMPILE, DRAFT, KOKORO, PTX_CACHE_DIR, THRASHING_CHECK, WHISPER,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    Auto,
    Dark,
    Light,
    None,
}

impl Config {
    /// The model to start with: the one that is set, else the last one used.
    pub fn model(&self) -> Option<String> {
        let set = self.text("model", None).map(|name| expand_tilde(Path::new(&name)));
        set.map(|name| name.to_string_lossy().into_owned()).or_else(|| self.paths().last_model())
    }

    pub fn model_spec(&self, name: &str, folder: &Path) -> ModelSpec {
        ModelSpec {
            name: name.into(),
            folder: folder.into(),
            bits: self.integer("bits", Some(name)),
            context: self.integer("context", Some(name)),
            remote: None,
        }
    }

    pub fn system_prompt(&self, model: &str) -> Option<String> {
        self.text("system", Some(model)).filter(|prompt| !prompt.trim().is_empty())
    }

    /// `turns`, after the system prompt if there is one.
    pub fn messages(&self, model: &str, turns: Vec<Message>) -> Vec<Message> {
        let system = self.system_prompt(model).map(|text| Message::new(Role::System, text));
        system.into_iter().chain(turns).collect()
    }

    pub fn reasoning(&self, model: &str) -> Option<bool> {
        self.value("reasoning", Some(model)).map(|on| on == Value::Switch(true))
    }

    /// `auto`, `none` or a model's name, for `hub` to choose a request's draft by.
    pub fn draft(&self, model: &str) -> String {
        self.text(DRAFT, Some(model)).unwrap_or_default()
    }

    pub fn read_ahead(&self) -> bool {
        self.value("read_ahead", None) == Some(Value::Switch(true))
    }

    pub fn sampling(&self, model: &str) -> Sampling {
        let number = |key| self.number(key, Some(model));
        Sampling {
            temperature: number("sampling.temperature"),
            top_k: self.integer("sampling.top_k", Some(model)),
            top_p: number("sampling.top_p"),
            min_p: number("sampling.min_p"),
            repetition_penalty: number("sampling.repetition_penalty"),
            seed: self.integer("sampling.seed", Some(model)),
        }
    }

    /// A request to answer `turns`, with the system prompt and every setting of `model` but its draft.
    pub fn request(&self, model: ModelSpec, turns: Vec<Message>) -> Request {
        let messages = self.messages(&model.name, turns);
        let input = Input::Chat { messages, reasoning: self.reasoning(&model.name) };
        Request {
            sampling: self.sampling(&model.name),
            max_tokens: self.integer("sampling.max_tokens", Some(&model.name)),
            ..Request::new(model, input)
        }
    }

    /// Also creates the private cache folders that the settings name.
    pub fn engine_settings(&self, model: Option<&str>) -> EngineSettings {
        let size = |key| match self.value(key, None) {
            Some(Value::Size(bytes)) => Some(bytes),
            _ => None,
        };
        let knob = |setting: &Setting| {
            let (variable, applies) = (setting.mlx_variable()?, setting.mlx?.applies);
            Some((variable, Knob { value: self.knob_value(setting)?, applies }))
        };
        EngineSettings {
            backend: match self.text("backend", None).as_deref() {
                Some("cpu") => Backend::Cpu,
                Some("cuda") => Backend::Cuda,
                Some("metal") => Backend::Metal,
                _ => Backend::Auto,
            },
            threads: self.integer("threads", model),
            knobs: SETTINGS.iter().filter_map(knob).collect(),
            limits: MemoryLimits {
                cache: size("mlx.cache_limit"),
                memory: size("mlx.memory_limit"),
                wired: size("mlx.wired_limit"),
            },
            cuda_library: Some(self.paths().cuda_library()),
            weight_cache: create_private_folder(&self.cache_folder("weights"))
                .ok()
                .map(|()| self.cache_folder("weights")),
        }
    }

    /// As MLX reads it. `None` leaves the knob to MLX, and an empty value removes an inherited one.
    fn knob_value(&self, setting: &Setting) -> Option<String> {
        let resolved = self.get(setting, None);
        let may_linger = self.may_linger(setting);
        let value = match (setting.key, resolved.value) {
            // MLX's own choice is a folder that all users share, and it runs the code found there.
            (CPU_CACHE_DIR | PTX_CACHE_DIR, None) => {
                let folder = self.cache_folder(setting.name().trim_end_matches("_dir"));
                // If this fails, MLX says so when it needs the folder.
                let _ = create_private_folder(&folder);
                return Some(folder.to_string_lossy().into_owned());
            }
            (DISABLE_COMPILE, Some(Value::Switch(false))) | (_, None) => {
                return may_linger.then(String::new);
            }
            (THRASHING_CHECK, Some(value)) => value,
            _ if resolved.source == Source::Default && !may_linger => return None,
            (_, Some(value)) => value,
        };
        Some(match value {
            // MLX reads these with `atoi`, to which "true" is 0.
            Value::Switch(on) => u8::from(on).to_string(),
            Value::Text(path) if resolved.source != Source::Environment => {
                self.path(&path).to_string_lossy().into_owned()
            }
            value => value.to_string(),
        })
    }

    fn cache_folder(&self, name: &str) -> PathBuf {
        self.paths().cache().join(name)
    }

    pub fn model_folders(&self) -> Vec<PathBuf> {
        match self.value("model_folders", None) {
            Some(Value::List(folders)) => folders.iter().map(|folder| self.path(folder)).collect(),
            _ => Vec::new(),
        }
    }

    pub fn theme(&self) -> Theme {
        match self.text("theme", None).as_deref() {
            Some("dark") => Theme::Dark,
            Some("light") => Theme::Light,
            Some("none") => Theme::None,
            _ => Theme::Auto,
        }
    }

    pub fn mouse(&self) -> bool {
        self.value("mouse", None) == Some(Value::Switch(true))
    }

    /// `error`, `warn`, `info` or `debug`.
    pub fn log_level(&self) -> String {
        self.text("log_level", None).unwrap_or_default()
    }

    pub fn server_address(&self) -> SocketAddr {
        let host = self.text("server.host", None).and_then(|host| host.parse().ok());
        let port = self.integer("server.port", None).unwrap_or_default();
        SocketAddr::new(host.unwrap_or(Ipv4Addr::LOCALHOST.into()), port)
    }

    pub fn server_key_variable(&self) -> String {
        self.text("server.api_key_env", None).unwrap_or_default()
    }

    /// A hub id or a folder.
    pub fn whisper_model(&self) -> String {
        self.text(WHISPER, None).unwrap_or_default()
    }

    /// A hub id or a folder.
    pub fn kokoro_model(&self) -> String {
        self.text(KOKORO, None).unwrap_or_default()
    }

    pub fn voice(&self) -> String {
        self.text("speech.voice", None).unwrap_or_default()
    }

    pub fn speed(&self) -> f32 {
        self.number("speech.speed", None).unwrap_or(1.0)
    }

    /// A code such as `en`, or `None` to have it detected.
    pub fn language(&self) -> Option<String> {
        self.text("speech.language", None).filter(|code| code != "auto")
    }

    /// A relative path starts at the file's folder.
    fn path(&self, written: &str) -> PathBuf {
        self.paths().config_file().with_file_name("").join(expand_tilde(Path::new(written)))
    }

    fn value(&self, key: &str, model: Option<&str>) -> Option<Value> {
        let setting = Setting::find(key);
        debug_assert!(setting.is_ok(), "{key} is not in the table");
        self.get(setting.ok()?, model).value
    }

    fn text(&self, key: &str, model: Option<&str>) -> Option<String> {
        self.value(key, model).map(|value| value.to_string())
    }

    fn number(&self, key: &str, model: Option<&str>) -> Option<f32> {
        match self.value(key, model)? {
            Value::Number(number) => Some(number as f32),
            _ => None,
        }
    }

    fn integer<T: TryFrom<i64>>(&self, key: &str, model: Option<&str>) -> Option<T> {
        match self.value(key, model)? {
            Value::Integer(number) => number.try_into().ok(),
            _ => None,
        }
    }
}
