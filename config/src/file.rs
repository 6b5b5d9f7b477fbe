//! Reads `config.toml` into checked values.

use std::{
    collections::BTreeMap,
    fs, io,
    ops::Range,
    path::{Path, PathBuf},
};

use protocol::Remote;
use toml_edit::{Document, Item, TableLike};

use crate::{
    Kind, Problem, SETTINGS, Scope, Setting, Severity, UnknownKey, Value, expand_tilde, remotes,
    table::{OPEN_SECTIONS, SECTIONS},
    value::{has_comma_in_number, strings},
};

/// One line under `[keys]`. The chat screen knows which commands and keys exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyBinding {
    pub command: String,
    /// Empty leaves the command without a key.
    pub keys: Vec<String>,
    pub line: usize,
}

/// A setting's key, and whose it is.
pub(crate) type Slot = (Scope, &'static str);

pub(crate) fn slot(scope: &Scope, setting: &Setting) -> Slot {
    match scope {
        Scope::AllModels => (Scope::AllModels, setting.key),
        Scope::Model(name) => (model_scope(name), setting.key),
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Contents {
    pub values: BTreeMap<Slot, Value>,
    pub keys: Vec<KeyBinding>,
    pub remotes: Vec<Remote>,
    /// How each model's section spells its name.
    pub spellings: BTreeMap<Scope, String>,
}

/// The same for every spelling of one model: `~/m/` and `/home/me/m`, or a hub id in any case.
pub(crate) fn model_scope(name: &str) -> Scope {
    let path: PathBuf = expand_tilde(Path::new(name)).components().collect();
    let name = path.to_string_lossy();
    Scope::Model(if path.is_absolute() { name.into_owned() } else { name.to_lowercase() })
}

#[derive(Default)]
pub(crate) struct Parsed {
    pub contents: Contents,
    pub problems: Vec<Problem>,
    /// The slots whose values were wrong.
    pub refused: Vec<Slot>,
}

/// `None` if there is no such file.
pub(crate) fn read(path: &Path) -> Result<Option<String>, Problem> {
    let problem = |message: String| Problem::in_file(Severity::Error, path, None, message);
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(problem("it is not UTF-8 text: save it as UTF-8".into()))
        }
        Err(error) => Err(problem(format!("it cannot be read: {error}"))),
    }
}

pub(crate) fn parse_toml<'a>(path: &Path, text: &'a str) -> Result<Document<&'a str>, Problem> {
    Document::parse(text).map_err(|error| {
        let line = error.span().map(|span| line_at(text, span.start));
        let source = line.and_then(|line| text.lines().nth(line - 1)).unwrap_or("");
        let hint = match source {
            _ if source.contains('\r') => "; save the file with LF or CRLF line endings",
            _ if source.contains('\u{a0}') => "; the line has a no-break space, so retype it",
            _ if source.contains(['“', '”', '‘', '’']) => {
                "; TOML takes only straight quotes"
            }
            _ if source.contains('\\') => "; put text with a backslash in 'single quotes'",
            _ if has_comma_in_number(source) => "; write the number without a comma",
            _ if source.starts_with("```") => "; remove the Markdown fence",
            _ => "",
        };
        let source: String = source.trim().chars().take_while(|&c| c != '\r').take(60).collect();
        let message = format!("`{source}` is not valid TOML: {}{hint}", error.message());
        Problem::in_file(Severity::Error, path, line, message)
    })
}

pub(crate) fn parse(path: &Path, text: &str) -> Result<Parsed, Problem> {
    let document = parse_toml(path, text)?;
    let mut reader = Reader { path, text, parsed: Parsed::default() };
    reader.settings(document.as_table(), &Scope::AllModels, "");
    reader.parsed.problems.sort_by_key(|problem| problem.line);
    Ok(reader.parsed)
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    parsed: Parsed,
}

/// A key, its item and where the key is written.
type Entry<'t> = (&'t str, &'t Item, Option<Range<usize>>);

fn entries(table: &dyn TableLike) -> impl Iterator<Item = Entry<'_>> {
    table.iter().map(|(name, item)| (name, item, table.key(name).and_then(|key| key.span())))
}

impl Reader<'_> {
    fn settings(&mut self, table: &dyn TableLike, scope: &Scope, prefix: &str) {
        let at_top = *scope == Scope::AllModels;
        for (name, item, span) in entries(table) {
            let key = format!("{prefix}{name}");
            match (key.as_str(), item.as_table_like()) {
                (section, Some(table)) if SECTIONS.contains(&section) => {
                    self.settings(table, scope, &format!("{key}."));
                }
                ("keys", Some(table)) if at_top => self.keys(table),
                ("models", Some(table)) if at_top => self.models(table),
                ("remotes", Some(table)) if at_top => self.remotes(table),
                (section, _) if SECTIONS.contains(&section) || OPEN_SECTIONS.contains(&section) => {
                    let message = format!("`{key}` is a section of its own: write [{key}]");
                    self.report(Severity::Error, span, message);
                }
                _ => self.setting(scope, &key, item, span),
            }
        }
    }

    fn setting(&mut self, scope: &Scope, key: &str, item: &Item, span: Option<Range<usize>>) {
        let Some(setting) = SETTINGS.iter().find(|setting| setting.key == key) else {
            return self.report(Severity::Warning, span, unknown(scope, key, item));
        };
        if *scope != Scope::AllModels && !setting.per_model {
            let message = format!("`{key}` is for all models, and is ignored in a model's section");
            return self.report(Severity::Warning, span, message);
        }
        let slot = slot(scope, setting);
        match item.as_value().and_then(|value| setting.kind.read(value)) {
            Some(value) => drop(self.parsed.contents.values.insert(slot, value)),
            None => {
                let given = item.span().and_then(|span| self.text.get(span)).unwrap_or("a table");
                self.report(Severity::Error, span, setting.refuse(given));
                self.parsed.refused.push(slot);
            }
        }
    }

    fn models(&mut self, models: &dyn TableLike) {
        for (name, item, span) in entries(models) {
            match item.as_table_like() {
                Some(table) => {
                    self.parsed.contents.spellings.insert(model_scope(name), name.into());
                    self.settings(table, &Scope::Model(name.into()), "");
                }
                None => {
                    let message = format!(r#"`{name}` needs a model: put it under [models."ID"]"#);
                    self.report(Severity::Warning, span, message);
                }
            }
        }
    }

    /// One with a mistake is left out whole, so that nothing goes to an address that was edited away.
    fn remotes(&mut self, remotes: &dyn TableLike) {
        for (name, item, span) in entries(remotes) {
            match self.remote(name, item) {
                Ok(remote) => self.parsed.contents.remotes.push(remote),
                Err(message) => self.report(Severity::Error, span, message),
            }
        }
    }

    /// No message repeats a value, which may hold a key.
    fn remote(&mut self, name: &str, item: &Item) -> Result<Remote, String> {
        let table = item.as_table_like();
        let table = table.ok_or(format!("`{name}` needs a remote: put it under [remotes.NAME]"))?;
        if !remotes::is_name(name) {
            return Err(format!("`{name}` cannot name a remote: use a word such as `cluster`"));
        }
        let key_advice = "put the key in an environment variable, and its name in `api_key_env`";
        for (key, _, span) in
            entries(table).filter(|(key, ..)| !["url", "api_key_env"].contains(key))
        {
            let message = match key {
                "api_key" | "key" | "token" => format!("`{key}` is ignored: {key_advice}"),
                _ => format!("`{key}` is ignored: a remote takes `url` and `api_key_env`"),
            };
            self.report(Severity::Warning, span, message);
        }
        let url = table.get("url").and_then(Item::as_str).unwrap_or_default().trim();
        let example = r#"url = "http://localhost:8000/v1""#;
        let host =
            remotes::host(url).ok_or(format!("[remotes.{name}] needs a line like {example}"))?;
        if host.contains('@') {
            return Err(format!("the `url` of [remotes.{name}] holds a password: {key_advice}"));
        }
        let variable = |item: &Item| {
            let variable = item.as_value().and_then(|value| Kind::Variable.read(value));
            let wrong = format!("the `api_key_env` of [remotes.{name}] is no name: {key_advice}");
            variable.map(|name| name.to_string()).ok_or(wrong)
        };
        let key_variable = table.get("api_key_env").map(variable).transpose()?;
        Ok(Remote { name: name.into(), url: url.into(), key_variable, model: String::new() })
    }

    fn keys(&mut self, table: &dyn TableLike) {
        for (command, item, span) in entries(table) {
            match item.as_value().and_then(strings) {
                Some(keys) => {
                    let line = span.map_or(1, |span| line_at(self.text, span.start));
                    let binding = KeyBinding { command: command.into(), keys, line };
                    self.parsed.contents.keys.push(binding);
                }
                None => {
                    let message =
                        format!(r#"`keys.{command}` takes a key such as "ctrl-n", or a list"#);
                    self.report(Severity::Error, span, message);
                }
            }
        }
    }

    fn report(&mut self, severity: Severity, span: Option<Range<usize>>, message: impl ToString) {
        let line = span.map(|span| line_at(self.text, span.start));
        self.parsed.problems.push(Problem::in_file(severity, self.path, line, message));
    }
}

fn unknown(scope: &Scope, key: &str, item: &Item) -> String {
    let name = key.rsplit('.').next().unwrap_or(key);
    let misplaced = SETTINGS.iter().find(|setting| setting.name() == name);
    match (misplaced.map(|setting| setting.section()), scope) {
        (Some(None), Scope::AllModels) => format!("`{name}` belongs above the first [section]"),
        (Some(Some(section)), Scope::AllModels) => format!("`{name}` belongs under [{section}]"),
        (Some(None), Scope::Model(model)) => format!("`{name}` belongs under [models.{model:?}]"),
        (Some(Some(section)), Scope::Model(model)) => {
            format!("`{name}` belongs under [models.{model:?}.{section}]")
        }
        (None, _) => match UnknownKey::new(key) {
            UnknownKey { suggestion: None, .. }
                if item.is_table() && *scope != Scope::AllModels =>
            {
                format!(r#"`{key}` is not a section; a model's id goes in quotes: [models."ID"]"#)
            }
            unknown => unknown.to_string(),
        },
    }
}
