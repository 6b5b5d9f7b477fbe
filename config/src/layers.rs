//! Which value is in force, and where it came from.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, io,
};

use crate::{
    InvalidValue, KeyBinding, Kind, Paths, Problem, SETTINGS, SaveError, Setting, Severity, Value,
    default_file,
    file::{self, Contents, Slot, model_scope, slot},
    save,
    table::DISABLE_COMPILE,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    AllModels,
    /// By hub id or path, as in [`protocol::ModelSpec::name`].
    Model(String),
}

/// From the strongest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Saved in the file, and outranking a flag or an exported value until the app exits.
    Panel,
    Flag,
    Environment,
    ModelSection,
    Config,
    Default,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    /// `None` where [`Setting::default`] is words.
    pub value: Option<Value>,
    pub source: Source,
}

/// Values from the command line.
#[derive(Clone, Debug, Default)]
pub struct Flags(BTreeMap<&'static str, Value>);

impl Flags {
    pub fn set(&mut self, setting: &Setting, text: &str) -> Result<(), InvalidValue> {
        self.0.insert(setting.key, setting.parse(text)?);
        Ok(())
    }
}

/// All layers of settings. Methods that take a `model` also heed that model's section.
#[derive(Clone, Debug)]
pub struct Config {
    paths: Paths,
    flags: Flags,
    /// `None` for a value that was refused.
    exported: BTreeMap<&'static str, Option<Value>>,
    environment_problems: Vec<Problem>,
    pub(crate) file: Contents,
    file_problems: Vec<Problem>,
    edited: BTreeSet<Slot>,
    /// The keys that the file has set at any time since the launch.
    once_saved: BTreeSet<&'static str>,
}

impl Config {
    /// Reads the file and this process's environment. See [`Self::problems`] for what was wrong.
    pub fn load(paths: Paths, flags: Flags) -> Self {
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        Self::with_environment(paths, flags, variable)
    }

    pub fn with_environment(
        paths: Paths,
        flags: Flags,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let mut config = Self {
            file: last_good(&paths).unwrap_or_default(),
            paths,
            flags,
            exported: BTreeMap::new(),
            environment_problems: Vec::new(),
            file_problems: Vec::new(),
            edited: BTreeSet::new(),
            once_saved: BTreeSet::new(),
        };
        for setting in SETTINGS {
            if let Some(text) = variable(&setting.variable()).filter(|text| !text.is_empty()) {
                config.export(setting, &text);
            }
        }
        config.reload();
        config
    }

    fn export(&mut self, setting: &Setting, text: &str) {
        let value = match (setting.kind, text.parse::<i32>()) {
            _ if setting.key == DISABLE_COMPILE => Ok(Value::Switch(true)),
            // To MLX any number but 0 is "on", and what it can read is passed on unchanged.
            (Kind::Switch, Ok(number @ 2..)) if setting.mlx.is_some() => {
                Ok(Value::Integer(number.into()))
            }
            _ => setting.parse(text),
        };
        if let Err(invalid) = &value {
            let invalid = InvalidValue { key: setting.variable(), ..invalid.clone() };
            self.environment_problems.push(Problem {
                severity: Severity::Error,
                file: None,
                line: None,
                message: format!("{invalid}; the exported value is ignored"),
            });
        }
        self.exported.insert(setting.key, value.ok());
    }

    pub fn reload(&mut self) {
        if let Err(problem) = self.read_file() {
            self.file_problems = vec![problem];
        }
        self.once_saved.extend(self.file.values.keys().map(|(_, key)| key));
    }

    fn read_file(&mut self) -> Result<(), Problem> {
        let path = self.paths.config_file();
        let text = file::read(&path)?.unwrap_or_default();
        let mut parsed = file::parse(&path, &text)?;
        for slot in parsed.refused {
            parsed.contents.values.extend(self.file.values.remove_entry(&slot));
        }
        (self.file, self.file_problems) = (parsed.contents, parsed.problems);

        let copy = self.paths.last_good_config();
        let is_good = self.file_problems.iter().all(|p| p.severity == Severity::Warning);
        if is_good && file::read(&copy).ok().flatten().unwrap_or_default() != text {
            // Without the copy, a later launch with a broken file only falls back further.
            let _ = save::write_atomically(&copy, &text);
        }
        Ok(())
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.file_problems.iter().chain(&self.environment_problems)
    }

    pub fn keys(&self) -> &[KeyBinding] {
        &self.file.keys
    }

    pub fn get(&self, setting: &Setting, model: Option<&str>) -> Resolved {
        let key = setting.key;
        let own = model.map(|model| ((model_scope(model), key), Source::ModelSection));
        let slots: Vec<_> =
            own.into_iter().chain([((Scope::AllModels, key), Source::Config)]).collect();
        let saved =
            slots.iter().find_map(|(slot, from)| Some((self.file.values.get(slot)?, *from)));
        let flag = self.flags.0.get(key).map(|value| (value, Source::Flag));
        let exported =
            self.exported.get(key).and_then(|v| Some((v.as_ref()?, Source::Environment)));
        let edited = slots.iter().any(|(slot, _)| self.edited.contains(slot));

        match (flag.or(exported), saved) {
            (Some(_), Some((value, _))) if edited => Some((value, Source::Panel)),
            (given, saved) => given.or(saved),
        }
        .map_or_else(
            || Resolved { value: setting.default_value(), source: Source::Default },
            |(value, source)| Resolved { value: Some(value.clone()), source },
        )
    }

    /// Whether MLX may hold a value for it that would stay unless it is replaced.
    pub(crate) fn may_linger(&self, setting: &Setting) -> bool {
        self.exported.contains_key(setting.key) || self.once_saved.contains(setting.key)
    }

    /// Checks a typed value, saves it and puts it in force. On an error nothing has changed.
    pub fn set(&mut self, setting: &Setting, scope: &Scope, text: &str) -> Result<(), SaveError> {
        if setting.means_default(text) {
            return self.unset(setting, scope);
        }
        self.save(setting, scope, Some(&setting.parse(text)?.to_toml()))?;
        self.edited.insert(slot(scope, setting));
        Ok(())
    }

    /// Removes a value from the file, so that the next layer shows.
    pub fn unset(&mut self, setting: &Setting, scope: &Scope) -> Result<(), SaveError> {
        self.save(setting, scope, None)?;
        self.edited.remove(&slot(scope, setting));
        Ok(())
    }

    fn save(&mut self, setting: &Setting, to: &Scope, toml: Option<&str>) -> Result<(), SaveError> {
        let mut key = match to {
            Scope::AllModels => Vec::new(),
            Scope::Model(model) if setting.per_model => {
                vec!["models", self.file.spellings.get(&model_scope(model)).unwrap_or(model)]
            }
            Scope::Model(_) => return Err(SaveError::NotPerModel(setting.key)),
        };
        key.extend(setting.key.split('.'));
        save::save(&self.paths.config_file(), &key, toml)?;
        self.reload();
        Ok(())
    }

    /// Writes the commented default file, unless there is a file already.
    pub fn create_file(&self) -> io::Result<()> {
        let path = self.paths.config_file();
        if path.try_exists()? { Ok(()) } else { save::write_atomically(&path, &default_file()) }
    }
}

fn last_good(paths: &Paths) -> Option<Contents> {
    let path = paths.last_good_config();
    Some(file::parse(&path, &file::read(&path).ok()??).ok()?.contents)
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Panel => "panel, until exit",
            Self::Flag => "flag",
            Self::Environment => "environment",
            Self::ModelSection => "config, this model",
            Self::Config => "config",
            Self::Default => "default",
        })
    }
}
