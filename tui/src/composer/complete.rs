//! Completions for `/commands` and `@paths`.

use std::{fs, path::Path};

use super::{attach, mention};
use crate::{editor::Editor, keys::Command};

const MOST_ITEMS: usize = 200;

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
    let near = before.floor_char_boundary(before.len().saturating_sub(attach::LONGEST_PATH));
    let at =
        near + mention::marks(&before[near..]).next_back().filter(|&at| at > 0 || near == 0)?;
    let written = mention::Written::read(&before[at + 1..]);
    written.is_open.then_some(Word { start: offset + at, is_path: true, stem: written.path })
}

pub fn commands(stem: &str) -> Offer {
    let stem = stem.to_lowercase();
    let is_named = |command: &Command| command.names().any(|name| name == stem);
    let is_offered = |command: &&Command| command.name.starts_with(&stem) || is_named(command);
    let mut commands: Vec<_> = Command::slashed().filter(is_offered).collect();
    commands.sort_by_key(|command| !is_named(command));
    let item = |command: &'static Command| Item {
        label: command.usage(),
        command: Some(command),
        text: format!("/{}{}", command.name, if command.argument.is_empty() { "" } else { " " }),
    };
    Offer { items: commands.into_iter().map(item).collect(), chosen: 0 }
}

/// Reads a folder, so it may block.
pub fn paths(stem: &str) -> Offer {
    let stem = if stem == "~" { "~/" } else { stem };
    let (folder, start) = stem.split_at(stem.rfind('/').map_or(0, |slash| slash + 1));
    let start = attach::folded(start);
    let place = attach::existing(&attach::path(folder)).map(|place| Path::new(".").join(place));
    let mut found: Vec<_> = (place.iter().flat_map(fs::read_dir).flatten().flatten())
        .filter_map(|entry| entry.file_name().into_string().ok())
        .map(|name| (attach::folded(&name), name))
        .filter(|(folded, _)| folded.starts_with(&start) && !folded.contains('\n'))
        .filter(|(folded, _)| folded.starts_with('.') == start.starts_with('.'))
        .collect();
    found.sort_unstable();
    let item = |(_, name): (String, String)| {
        let is_folder = place.as_ref().is_some_and(|place| place.join(&name).is_dir());
        let label = name + if is_folder { "/" } else { "" };
        Item { text: mention::write(&format!("{folder}{label}")), label, command: None }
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
                assert!(mention::all(&editor).iter().all(is_typed), "{text:?}");
            }
        }
    }

    #[test]
    fn a_slash_command_is_one_word_and_the_rest_of_the_draft() {
        let pieces = ["/", "/", "new", "é", "-", "?", ".", " ", "\n", "\u{3000}", "İ", "👩‍💻"];
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let draft: String =
                (0..random.usize(..6)).filter_map(|_| random.choice(pieces)).collect();
            let Some((name, argument)) = slash_command(&draft) else { continue };
            let (first, rest) = draft.split_once(char::is_whitespace).unwrap_or((&draft, ""));
            assert_eq!((&*format!("/{name}"), argument), (first, rest.trim()));
            assert!(!name.contains(['/', '.']), "a path is text: {draft:?}");
            let offered = commands(name).items.first().and_then(|item| item.command);
            assert!(Command::typed(name).is_none_or(|typed| offered.unwrap().name == typed.name));
        }
    }
}
