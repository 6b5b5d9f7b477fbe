//! The one table of commands, and which keys lead to them.

mod map;
mod table;

pub use map::{Keymap, check_keys, typed_char};
pub use table::{Action, COMMANDS, Command, Scope};

impl Command {
    pub fn named(name: &str) -> Option<&'static Self> {
        COMMANDS.iter().find(|command| command.name == name)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.aliases.split_whitespace())
    }

    /// The command that `name` stands for after a slash.
    pub fn typed(name: &str) -> Option<&'static Self> {
        Self::slashed().find(|command| command.names().any(|own| own.eq_ignore_ascii_case(name)))
    }

    /// The end of a sentence that offers the name nearest to `typo`, if one is near.
    pub fn suggestion(typo: &str, prefix: &str) -> String {
        let offered = COMMANDS.iter().filter(|command| prefix.is_empty() || command.is_slashed());
        let nearest = offered.map(|c| (strsim::osa_distance(typo, c.name), c.name)).min();
        // Two letters make any short word of another.
        let near = nearest.filter(|(distance, name)| *distance <= (name.len() / 3).clamp(1, 2));
        near.map(|(_, name)| format!("; did you mean `{prefix}{name}`?")).unwrap_or_default()
    }

    /// Those that can be typed after a slash, and are in the palette.
    pub fn slashed() -> impl Iterator<Item = &'static Self> {
        COMMANDS.iter().filter(|command| command.is_slashed())
    }

    pub fn is_slashed(&self) -> bool {
        self.has_key_in_chat() || self.scope == Scope::Chats
    }

    pub fn has_key_in_chat(&self) -> bool {
        matches!(self.scope, Scope::Everywhere | Scope::Chat | Scope::Message)
    }

    /// `/model [NAME]`, or the bare name that the config knows it by.
    pub fn usage(&self) -> String {
        let slash = if self.is_slashed() { "/" } else { "" };
        format!("{slash}{} {}", self.name, self.argument).trim_end().to_owned()
    }
}

/// The table's commands, a scope at a time.
pub fn sections() -> impl Iterator<Item = (Scope, &'static [Command])> {
    COMMANDS.chunk_by(|a, b| a.scope == b.scope).map(|commands| (commands[0].scope, commands))
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    const INTRODUCTION: &str = r#"# Keys and commands

F1 shows this table in the app, with your own keys, and Ctrl+P searches it. A name with a slash can also be typed in the draft. A key that is a plain letter works only while a message is selected.

To change a key, give its command's name under `[keys]` in `config.toml`. Your key replaces the command's own and is taken from any command that it would clash with.

```toml
[keys]
send = "ctrl-s"
newline = ["enter", "ctrl-j"]
suspend = []
```

Shift+Enter needs a terminal that can tell it from Enter; Ctrl+J works in all of them. On macOS, the Alt keys need the terminal's "Option as Meta" setting.

<!-- Made from tui/src/keys/table.rs by `UPDATE_DOCS=1 cargo test -p tui docs`. -->
"#;

    #[test]
    fn the_docs_match_the_table() {
        let keys = Keymap::default();
        let mut page = String::from(INTRODUCTION);
        for (scope, commands) in sections() {
            page +=
                &format!("\n## {}\n\n| Keys | Command | Does |\n|---|---|---|\n", scope.title());
            for command in commands {
                let keys: Vec<_> = keys.all(command.action).map(|key| format!("`{key}`")).collect();
                let aliases: String = command.names().skip(1).map(|n| format!(" `/{n}`")).collect();
                let (keys, usage, help) = (keys.join(" "), command.usage(), command.help);
                page += &format!("| {keys} | `{usage}`{aliases} | {help} |\n");
            }
        }
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/keys.md");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            fs::write(&path, &page).unwrap();
        }
        assert!(
            fs::read_to_string(path).unwrap() == page,
            "run `UPDATE_DOCS=1 cargo test -p tui docs`"
        );
    }
}
