//! The keys in force: the table's, with the config's over them.

use config::{Config, KeyBinding, Problem, Severity};
use crokey::{KeyCombination, OneToThree};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{Action, COMMANDS, Command, Scope};

struct Binding {
    key: KeyCombination,
    command: &'static Command,
    from_config: bool,
}

pub struct Keymap(Vec<Binding>);

/// What is wrong under `[keys]`.
pub fn check_keys(config: &Config) -> Vec<Problem> {
    Keymap::from_config(config).1
}

/// The character that a key press puts into text, if it is that kind of key.
pub fn typed_char(key: KeyEvent) -> Option<char> {
    key.code.as_char().filter(|_| (key.modifiers - KeyModifiers::SHIFT).is_empty())
}

fn parse(name: &str) -> Option<KeyCombination> {
    // Only a plus sign after a modifier is a joint: the last one may be the key.
    let (joined, last) = name.trim().split_at(name.trim().trim_end_matches('+').len());
    let name = joined.replace('+', "-") + if last == "++" { "-+" } else { last };
    let name = [("↑", "up"), ("↓", "down"), ("←", "left"), ("→", "right")]
        .iter()
        .fold(name, |name, (arrow, word)| name.replace(arrow, word));
    crokey::parse(&name).ok().filter(|key| key.is_ansi_compatible()).map(canonical)
}

/// One form for the keys that terminals report in several.
fn canonical(key: KeyCombination) -> KeyCombination {
    let control = key.modifiers.contains(KeyModifiers::CONTROL);
    match key.codes {
        OneToThree::One(KeyCode::Char('7' | '-' | '/' | '_')) if control => {
            KeyCombination::one_key(KeyCode::Char('_'), KeyModifiers::CONTROL)
        }
        OneToThree::One(KeyCode::BackTab) => {
            KeyCombination::one_key(KeyCode::Tab, KeyModifiers::SHIFT)
        }
        _ => key.normalized(),
    }
}

fn label(key: KeyCombination) -> String {
    let word = |word| match word {
        "up" => "↑",
        "down" => "↓",
        "left" => "←",
        "right" => "→",
        word => word,
    };
    key.to_string().to_lowercase().split('-').map(word).collect::<Vec<_>>().join("+")
}

impl Default for Keymap {
    fn default() -> Self {
        let bindings = |command: &'static Command| {
            let keys = command.keys.split_whitespace().filter_map(parse);
            keys.map(move |key| Binding { key, command, from_config: false })
        };
        Self(COMMANDS.iter().flat_map(bindings).collect())
    }
}

impl Keymap {
    /// A line with a mistake leaves its command's keys as they were.
    pub fn from_config(config: &Config) -> (Self, Vec<Problem>) {
        let mut map = Self::default();
        let file = config.paths().config_file();
        let problem = |binding: &KeyBinding| {
            let (severity, message) = map.rebind(binding).err()?;
            Some(Problem::in_file(severity, &file, Some(binding.line), message))
        };
        let problems = config.keys().iter().filter_map(problem).collect();
        (map, problems)
    }

    fn rebind(&mut self, binding: &KeyBinding) -> Result<(), (Severity, String)> {
        let name = &binding.command;
        let command = Command::named(name).or_else(|| Command::typed(name)).ok_or_else(|| {
            (
                Severity::Warning,
                format!("`{name}` is not a command{}", Command::suggestion(name, "")),
            )
        })?;
        let clashes =
            |other: &Binding, key| other.key == key && other.command.scope.overlaps(command.scope);
        let mut keys = Vec::new();
        for text in &binding.keys {
            let refuse =
                |why: &str| (Severity::Error, format!("`keys.{name}` cannot be {text:?}: {why}"));
            let key = parse(text)
                .ok_or_else(|| refuse(r#"it takes keys such as "ctrl-t", "alt-enter" or "f5""#))?;
            if let Some(other) =
                self.0.iter().find(|other| other.from_config && clashes(other, key))
            {
                return Err(refuse(&format!("`{}` has that key", other.command.name)));
            }
            keys.push(key);
        }
        self.0.retain(|old| {
            old.command.action != command.action && !keys.iter().any(|&key| clashes(old, key))
        });
        self.0.extend(keys.into_iter().map(|key| Binding { key, command, from_config: true }));
        Ok(())
    }

    /// What `key` could mean, in the order of `scopes`.
    pub fn actions(&self, key: KeyEvent, scopes: &[Scope]) -> Vec<Action> {
        let key = canonical(key.into());
        let in_scope =
            |scope| self.0.iter().filter(move |b| b.key == key && b.command.scope == scope);
        scopes.iter().copied().flat_map(in_scope).map(|binding| binding.command.action).collect()
    }

    pub fn all(&self, action: Action) -> impl Iterator<Item = String> {
        self.0.iter().filter(move |binding| binding.command.action == action).map(|b| label(b.key))
    }

    /// The key to name for `action`, or its slash command if it has none. While a message is
    /// selected, that is a key without modifiers if there is one.
    pub fn label(&self, action: Action, selecting: bool) -> String {
        let plain = self.all(action).find(|label| selecting && !label.contains('+'));
        let slashed =
            || Some(format!("/{}", Command::slashed().find(|c| c.action == action)?.name));
        plain.or_else(|| self.all(action).next()).or_else(slashed).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binding(command: &str, keys: &[&str]) -> KeyBinding {
        KeyBinding {
            command: command.into(),
            keys: keys.iter().map(|&key| key.into()).collect(),
            line: 1,
        }
    }

    #[test]
    fn every_key_in_the_table_is_read_and_its_label_reads_back() {
        for command in COMMANDS {
            assert_eq!(
                COMMANDS
                    .iter()
                    .filter(|c| {
                        c.action == command.action
                            || c.names().any(|name| command.names().any(|own| own == name))
                    })
                    .count(),
                1
            );
            for name in command.keys.split_whitespace() {
                let key = parse(name).unwrap();
                assert_eq!(parse(&label(key)), Some(key), "{name}");
            }
        }
    }

    #[test]
    fn a_configured_key_is_taken_only_from_commands_that_it_clashes_with() {
        let mut map = Keymap::default();
        map.rebind(&binding("newline", &["Enter"])).unwrap();
        map.rebind(&binding("Quit", &["F10"])).unwrap();
        assert_eq!(map.label(Action::Exit, false), "f10");
        let enter = KeyEvent::from(KeyCode::Enter);
        assert_eq!(
            map.actions(enter, &[Scope::Chat, Scope::Lists]),
            [Action::Newline, Action::Choose]
        );
        assert_eq!(map.label(Action::Send, false), "/send");
    }

    #[test]
    fn mistakes_are_named_and_change_nothing() {
        let mut map = Keymap::default();
        map.rebind(&binding("new", &["ctrl+t"])).unwrap();
        for (wrong, says) in [
            (binding("retyr", &["f9"]), "did you mean `retry`"),
            (binding("retry", &["f9", "hyper-x"]), "cannot be \"hyper-x\""),
            (binding("retry", &["ctrl-t"]), "`new` has that key"),
        ] {
            assert!(map.rebind(&wrong).unwrap_err().1.contains(says));
            assert_eq!(map.label(Action::Retry, false), "ctrl+r");
        }
    }

    #[test]
    fn any_name_is_refused_or_is_a_key_whose_label_reads_back() {
        let pieces =
            "ctrl|Alt|shift|cmd|-|-|+|+| |a|Z|7|_|/|é|f5|f99|tab|backtab|enter|space|minus|←";
        let pieces: Vec<_> = pieces.split('|').collect();
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..20_000 {
            let name: String =
                (0..random.usize(..6)).filter_map(|_| random.choice(&pieces).copied()).collect();
            if let Some(key) = parse(&name) {
                assert_eq!(parse(&label(key)), Some(key), "{name:?} as {:?}", label(key));
            }
        }
        assert_eq!(parse("alt++").map(label).unwrap(), "alt++");
    }
}
