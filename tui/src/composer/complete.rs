//! Completions for `/commands` and `@paths`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{attach, mention};
use crate::{editor::Editor, keys::Command};

const MOST_ITEMS: usize = 200;
/// How many names a search looks at, since the folder may be a whole disk.
const MOST_SEARCHED: usize = 100_000;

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
    let is_typed = !editor.is_pasted(offset + at);
    (written.is_open && is_typed).then_some(Word {
        start: offset + at,
        is_path: true,
        stem: written.path,
    })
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

/// The folder as it was typed, where it is, and the folded start of a name in it.
fn split(stem: &str) -> (&str, Option<PathBuf>, String) {
    let stem = if stem == "~" { "~/" } else { stem };
    let (folder, start) = stem.split_at(stem.rfind('/').map_or(0, |slash| slash + 1));
    let place = attach::existing(&attach::path(folder)).map(|place| Path::new(".").join(place));
    (folder, place, attach::folded(start))
}

/// The files at any depth whose names hold the end of `stem`, less hidden ones and what git ignores. It blocks.
pub fn search(stem: &str) -> Offer {
    let (folder, place, part) = split(stem);
    let mut found = Vec::new();
    if let Some(place) = place {
        let walk = ignore::WalkBuilder::new(&place).same_file_system(true).build();
        let files = walk
            .take(MOST_SEARCHED)
            .flatten()
            .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        found.extend(files.filter_map(|file| {
            let at = attach::folded(file.file_name().to_str()?).find(&part)?;
            let path = file.path().strip_prefix(&place).ok()?.to_str()?;
            (!path.contains('\n')).then(|| (at > 0, file.depth(), path.to_owned()))
        }));
    }
    found.sort_unstable();
    let item = |(_, _, label)| Item {
        text: mention::write(&format!("{folder}{label}")),
        label,
        command: None,
    };
    Offer { items: found.into_iter().take(MOST_ITEMS).map(item).collect(), chosen: 0 }
}

/// Reads a folder, so it may block.
pub fn paths(stem: &str) -> Offer {
    let (folder, place, start) = split(stem);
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
