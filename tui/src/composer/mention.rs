//! How a file is named in a draft: `@path`, in quotes, or escaped as a terminal types a dropped file.

use std::collections::HashSet;

use super::attach::LONGEST_PATH;
use crate::editor::Editor;

/// What ends a sentence rather than a name.
const PUNCTUATION: [char; 9] = [',', '.', ';', ':', '!', '?', ')', '"', '\''];
/// A single quote inside single quotes, as a shell takes it.
const QUOTED_QUOTE: &str = r"'\''";

/// What follows an `@`.
pub struct Written {
    /// Without its quotes and escapes.
    pub path: String,
    /// How much of `path` is left without the punctuation after it.
    name_len: usize,
    /// Whether the text ended before the path did.
    pub is_open: bool,
}

impl Written {
    pub fn read(text: &str) -> Self {
        let quote = text.chars().next().filter(|c| matches!(c, '"' | '\''));
        let mut rest = &text[usize::from(quote.is_some())..];
        let (mut path, mut name_len) = (String::new(), 0);
        // Any other backslash is part of the name, as in a path from Windows.
        let is_escaped = |c: &char| *c == ' ' || c.is_ascii_punctuation();
        while let Some(next) = rest.chars().next() {
            let (c, len) = match (quote, next, rest.chars().nth(1).filter(is_escaped)) {
                (Some('\''), ..) if rest.starts_with(QUOTED_QUOTE) => ('\'', QUOTED_QUOTE.len()),
                (None, '\\', Some(escaped)) => (escaped, 2),
                (Some(quote), ..) if next == quote || next == '\n' => break,
                (None, ..) if next.is_whitespace() => break,
                _ => (next, next.len_utf8()),
            };
            path.push(c);
            if quote.is_some() || !PUNCTUATION.contains(&next) {
                name_len = path.len();
            }
            rest = &rest[len..];
        }
        Self { path, name_len, is_open: rest.is_empty() }
    }

    pub fn name(mut self) -> String {
        self.path.truncate(self.name_len);
        self.path
    }
}

/// `@path` as it reads back. A folder's quote stays open, for the name that follows.
pub fn write(path: &str) -> String {
    let is_plain = !path.contains(|c: char| c.is_whitespace() || r#"\"'("#.contains(c))
        && !path.ends_with(PUNCTUATION);
    let (quote, inside) = match (is_plain, path.contains('"')) {
        (true, _) => ("", path.to_owned()),
        (false, false) => ("\"", path.to_owned()),
        (false, true) => ("'", path.replace('\'', QUOTED_QUOTE)),
    };
    if path.ends_with('/') {
        format!("@{quote}{inside}")
    } else {
        format!("@{quote}{inside}{quote} ")
    }
}

/// A path that is all of a command's argument, and so needs no quotes but may have them.
pub fn argument(text: &str) -> String {
    let text = text.trim();
    let is_quoted = text.starts_with(['"', '\'']) || text.contains(r"\ ");
    if is_quoted { Written::read(text).path } else { text.to_owned() }
}

/// Where each `@` that starts a word is.
pub fn marks(text: &str) -> impl DoubleEndedIterator<Item = usize> {
    let starts_word =
        |&at: &usize| text[..at].chars().next_back().is_none_or(|c| c.is_whitespace() || c == '(');
    text.match_indices('@').map(|found| found.0).filter(starts_word)
}

fn name_at(text: &str, mark: usize) -> String {
    // Bounded, or a long run of marks with no space in it would take quadratic time.
    Written::read(&text[mark + 1..text.floor_char_boundary(mark + 4 * LONGEST_PATH)]).name()
}

/// The different names in a draft, outside its large pastes.
pub fn all(editor: &Editor) -> Vec<String> {
    let mut seen = HashSet::new();
    (editor.unfolded())
        .flat_map(|(offset, text)| {
            marks(text).filter(move |at| !editor.is_pasted(offset + at)).map(|at| name_at(text, at))
        })
        .filter(|name| !name.is_empty() && seen.insert(name.clone()))
        .collect()
}

/// Takes `edited` from another editor. A name that was only in a paste still counts as pasted.
pub fn replace_text(editor: &mut Editor, edited: &str) {
    if edited == editor.text() {
        return;
    }
    let (old, typed) = (editor.text(), all(editor));
    let mut pasted: HashSet<_> = marks(old).map(|at| name_at(old, at)).collect();
    pasted.retain(|name| !name.is_empty() && !typed.contains(name));
    editor.set(edited);
    for at in marks(edited).filter(|&at| pasted.contains(&name_at(edited, at))) {
        editor.mark_pasted(at..at + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_in_sentences_and_not_in_addresses_or_pastes() {
        let mut editor = Editor::with_text(
            "See @a.rs, (@b/c.md) and @\"my notes.txt\" or ada@example.com @a.rs. @ ",
        );
        editor.paste(&"@pasted.txt\n".repeat(20));
        assert_eq!(all(&editor), ["a.rs", "b/c.md", "my notes.txt"]);
    }

    #[test]
    fn a_dropped_file_is_read_as_each_terminal_types_it() {
        for typed in [r"/a/Ada\'s\ \(2\)", r"'/a/Ada'\''s (2)'", r#""/a/Ada's (2)""#] {
            assert_eq!(all(&Editor::with_text(&format!("@{typed}, ok?"))), ["/a/Ada's (2)"]);
            assert_eq!(argument(typed), "/a/Ada's (2)");
        }
        assert_eq!(argument(" /a/Ada's (2) "), "/a/Ada's (2)");
        assert_eq!(all(&Editor::with_text(r"@C:\Users\a.txt")), [r"C:\Users\a.txt"]);
    }

    #[test]
    fn any_path_reads_back_as_it_was_written() {
        let letters =
            ['a', 'é', ' ', '\u{a0}', '\t', '\\', '"', '\'', '/', '.', ')', '(', '@', '~'];
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let path: String =
                (0..random.usize(1..7)).filter_map(|_| random.choice(letters)).collect();
            let read = Written::read(&write(&path)[1..]);
            assert_eq!((read.is_open, read.name()), (path.ends_with('/'), path));
        }
    }
}
