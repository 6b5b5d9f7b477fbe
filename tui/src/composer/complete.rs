//! Completions for `/commands` and `@paths`.

use std::fs;

use super::attach;
use crate::{editor::Editor, keys::Command};

const MOST_ITEMS: usize = 200;
/// No path that anyone types is longer.
const LONGEST_WORD: usize = 1024;

pub struct Offer {
    pub items: Vec<Item>,
    pub chosen: usize,
}

pub struct Item {
    pub label: String,
    pub command: Option<&'static Command>,
    /// What takes the place of the word.
    pub text: String,
}

/// The start of a command or a path, just before the cursor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Word {
    pub start: usize,
    pub is_path: bool,
    /// Less its `/` or `@`.
    pub stem: String,
}

/// The name and argument of the slash command that `draft` is. `/etc/hosts` and `// note` are text.
pub fn slash_command(draft: &str) -> Option<(&str, &str)> {
    let line = draft.strip_prefix('/')?;
    let end = line.find(|c: char| !c.is_alphanumeric() && !"-_?".contains(c)).unwrap_or(line.len());
    let (name, rest) = line.split_at(end);
    rest.chars().next().is_none_or(char::is_whitespace).then(|| (name, rest.trim()))
}

pub fn word(editor: &Editor) -> Option<Word> {
    let cursor = editor.cursor();
    let (offset, stretch) = editor.unfolded().take_while(|(offset, _)| *offset <= cursor).last()?;
    let before = stretch.get(..cursor - offset)?;
    let is_whole_draft = before.len() == editor.text().len();
    if is_whole_draft
        && let Some((name, _)) = slash_command(before).filter(|c| c.0.len() + 1 == before.len())
    {
        return Some(Word { start: 0, is_path: false, stem: name.to_owned() });
    }
    let near = before.ceil_char_boundary(before.len().saturating_sub(LONGEST_WORD));
    let at = before[near..]
        .rmatch_indices('@')
        .map(|found| near + found.0)
        .find(|&at| attach::starts_word(before, at))?;
    let written = &before[at + 1..];
    let stem = match written.strip_prefix('"') {
        Some(quoted) => Some(quoted).filter(|quoted| !quoted.contains(['"', '\n']))?,
        None => Some(written).filter(|written| !written.contains(char::is_whitespace))?,
    };
    Some(Word { start: offset + at, is_path: true, stem: stem.to_owned() })
}

pub fn commands(stem: &str) -> Offer {
    let mut commands: Vec<_> =
        Command::slashed().filter(|command| command.name.starts_with(stem)).collect();
    commands.sort_by_key(|command| command.name != stem);
    let item = |command: &'static Command| Item {
        label: command.usage(),
        command: Some(command),
        text: format!("/{}{}", command.name, if command.argument.is_empty() { "" } else { " " }),
    };
    Offer { items: commands.into_iter().map(item).collect(), chosen: 0 }
}

/// Reads a folder, so it may block.
pub fn paths(stem: &str) -> Offer {
    let (folder, start) = stem.split_at(stem.rfind('/').map_or(0, |slash| slash + 1));
    let start = start.to_lowercase();
    let entries = fs::read_dir(attach::path(if folder.is_empty() { "." } else { folder }));
    let mut found: Vec<_> = (entries.into_iter().flatten().flatten())
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| {
            name.to_lowercase().starts_with(&start)
                && name.starts_with('.') == start.starts_with('.')
        })
        .collect();
    found.sort_by_cached_key(|name| name.to_lowercase());
    let item = |name: String| {
        let path = format!("{folder}{name}");
        let is_folder = attach::path(&path).is_dir();
        let quote = if attach::needs_quotes(&path) { "\"" } else { "" };
        let text =
            if is_folder { format!("@{quote}{path}/") } else { format!("@{quote}{path}{quote} ") };
        Item { label: name + if is_folder { "/" } else { "" }, command: None, text }
    };
    Offer { items: found.into_iter().take(MOST_ITEMS).map(item).collect(), chosen: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::editor::{Edit, Motion};

    #[test]
    fn in_any_draft_the_word_and_the_mentions_are_what_the_text_has() {
        let pieces =
            ["@", "@", "\"", " ", "\n", "\u{3000}", "/", "(", ".", "é", "e\u{301}", "👩‍💻", "a"];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1000 {
            let mut editor = Editor::default();
            for _ in 0..12 {
                match random.u8(..12) {
                    0 => editor.edit(Edit::Move(Motion::Left)),
                    1 => editor.paste(&"@fold\n".repeat(11)),
                    _ => editor.paste(pieces[random.usize(..pieces.len())]),
                }
                let text = editor.text();
                if let Some(word) = word(&editor) {
                    let written = text[word.start + 1..editor.cursor()].strip_suffix(&word.stem);
                    assert!(matches!(written, Some("" | "\"")), "{text:?}");
                }
                let is_typed = |name: &String| text.contains(name) && !name.contains("fold");
                assert!(attach::mentions(&editor).iter().all(is_typed), "{text:?}");
            }
        }
    }
}
