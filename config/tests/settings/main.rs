//! Settings, through real files.

mod documented;
mod layers;
mod mistakes;
mod remotes;
mod saving;
mod watching;

use std::{fs, path::PathBuf};

use config::{Config, Flags, Paths, Scope, Setting, Source};

struct Home(tempfile::TempDir);

impl Home {
    fn with(text: &str) -> Self {
        let home = Self(tempfile::tempdir().expect("a temporary folder"));
        home.write(text);
        home
    }

    fn paths(&self) -> Paths {
        Paths::under(self.0.path())
    }

    fn file(&self) -> PathBuf {
        self.paths().config_file()
    }

    fn write(&self, text: &str) {
        fs::write(self.file(), text).expect("the file is written");
    }

    fn read(&self) -> String {
        fs::read_to_string(self.file()).expect("the file is read")
    }

    fn load(&self) -> Config {
        self.load_with(Flags::default(), &[])
    }

    fn load_with(&self, flags: Flags, exported: &[(&str, &str)]) -> Config {
        let variable = |name: &str| Some(exported.iter().find(|(n, _)| *n == name)?.1.to_owned());
        Config::with_environment(self.paths(), flags, variable)
    }
}

fn setting(key: &str) -> &'static Setting {
    Setting::find(key).expect(key)
}

fn model(name: &str) -> Scope {
    Scope::Model(name.into())
}

fn shown(config: &Config, key: &str, model: Option<&str>) -> (String, Source) {
    let resolved = config.get(setting(key), model);
    (resolved.value.map(|value| value.to_string()).unwrap_or_default(), resolved.source)
}

fn problems(config: &Config) -> Vec<String> {
    let folder = format!("{}", config.paths().config_file().with_file_name("").display());
    config.problems().map(|problem| problem.to_string().replace(&folder, "")).collect()
}
