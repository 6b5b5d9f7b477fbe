//! `@path` in a draft: finding the names and reading the files.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use chats::Attachment;

use crate::{editor::Editor, format, text};

/// Several times what the largest context holds.
const LARGEST_FILE: u64 = 1_000_000;
/// What ends a sentence rather than a name.
const PUNCTUATION: [char; 9] = [',', '.', ';', ':', '!', '?', ')', '"', '\''];

/// A second of sound, and the copies that are made of it on its way to the engine.
const BYTES_A_SECOND: u64 = 6 * size_of::<f32>() as u64 * audio::RATE as u64;

/// An audio file as it is now.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recording {
    pub path: PathBuf,
    version: (u64, Option<SystemTime>),
}

/// The text of each recording, or why it has none.
pub type Transcripts = HashMap<Recording, Result<String, String>>;

/// As much sound as memory allows to be transcribed.
pub fn longest_recording() -> Duration {
    Duration::from_secs(hub::available_memory() / BYTES_A_SECOND)
}

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It may not have been meant as a file at all.
    Missing,
    Unusable(String),
    Untranscribed(Recording),
}

impl Refusal {
    /// `None` for a word such as `@ada`, which is simply text.
    pub fn words(&self, name: &str) -> Option<String> {
        let is_pathlike = name.contains(['/', '.', ' ']) && !name.contains(['(', '{', '=']);
        match self {
            Self::Missing => is_pathlike.then(|| format!("There is no file {name}")),
            Self::Untranscribed(_) => None,
            Self::Unusable(why) => Some(format!("{name} cannot be attached: {why}")),
        }
    }
}

/// What a recording is attached as, so that the model knows that it has the words.
pub fn transcript_name(name: &str) -> String {
    format!("Transcript of {name}")
}

pub fn starts_word(text: &str, at: usize) -> bool {
    text[..at].chars().next_back().is_none_or(|c| c.is_whitespace() || c == '(')
}

pub fn needs_quotes(name: &str) -> bool {
    name.contains(char::is_whitespace) || name.ends_with(PUNCTUATION)
}

/// The different names after `@` or in `@"…"`. A folded paste is never searched.
pub fn mentions(editor: &Editor) -> Vec<String> {
    let mut names: Vec<&str> = Vec::new();
    for (_, text) in editor.unfolded() {
        for (at, _) in text.match_indices('@').filter(|found| starts_word(text, found.0)) {
            let rest = &text[at + 1..];
            let name = match rest.strip_prefix('"') {
                Some(quoted) => quoted.split(['"', '\n']).next(),
                None => rest
                    .split(char::is_whitespace)
                    .next()
                    .map(|word| word.trim_end_matches(PUNCTUATION)),
            };
            names.extend(name.filter(|name| !name.is_empty()));
        }
    }
    let mut seen = std::collections::HashSet::new();
    names.into_iter().filter(|name| seen.insert(*name)).map(String::from).collect()
}

/// A path as it was typed, where `~` is the home folder.
pub fn path(name: &str) -> PathBuf {
    config::expand_tilde(Path::new(name))
}

pub fn read(name: &str, transcripts: &Transcripts) -> Result<Attachment, Refusal> {
    let refuse = |why: &str| Err(Refusal::Unusable(why.to_owned()));
    let failed = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => {
            Refusal::Missing
        }
        kind => Refusal::Unusable(kind.to_string()),
    };
    let path = path(name);
    // Checked before opening, which would wait for ever on a pipe.
    let metadata = fs::metadata(&path).map_err(failed)?;
    if !metadata.is_file() {
        return refuse(if metadata.is_dir() {
            "it is a folder"
        } else {
            "it is not a regular file"
        });
    }
    if audio::has_audio_ending(&path) {
        let recording = Recording { path, version: (metadata.len(), metadata.modified().ok()) };
        return match transcripts.get(&recording) {
            Some(Ok(text)) => Ok(Attachment { name: transcript_name(name), text: text.clone() }),
            Some(Err(why)) => refuse(why),
            None => Err(Refusal::Untranscribed(recording)),
        };
    }
    let mut bytes = Vec::new();
    File::open(&path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(failed)?;
    if bytes.len() as u64 > LARGEST_FILE {
        let (size, limit) = (format::bytes(metadata.len()), format::bytes(LARGEST_FILE));
        return refuse(&format!("it is {size}, over the limit of {limit}"));
    }
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => {
            Ok(Attachment { name: name.to_owned(), text: text::file_text(&text).into_owned() })
        }
        _ => refuse("it is binary, or text that is not UTF-8"),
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
        assert_eq!(mentions(&editor), ["a.rs", "b/c.md", "my notes.txt"]);
    }

    #[test]
    fn files_are_read_as_people_save_them_or_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let read = |name: &str| read(name, &Transcripts::new());
        let attach = |bytes: &[u8]| {
            let name = folder.path().join("f.txt").display().to_string();
            fs::write(&name, bytes).unwrap();
            read(&name).map(|file| file.text).map_err(|refusal| refusal.words("f.txt").unwrap())
        };
        assert_eq!(attach(b"\xef\xbb\xbfa\tb\r\nc\r\n").unwrap(), "a\tb\nc\n");
        for bytes in [&b"\x7fELF\0\0"[..], b"\xff\xfea\0", b"caf\xe9"] {
            assert_eq!(
                attach(bytes).unwrap_err(),
                "f.txt cannot be attached: it is binary, or text that is not UTF-8"
            );
        }
        assert!(
            attach(&vec![b'a'; 2_500_000])
                .unwrap_err()
                .ends_with("it is 2.5 MB, over the limit of 1.0 MB")
        );
        assert_eq!(read("/dev/null"), Err(Refusal::Unusable("it is not a regular file".into())));
        assert_eq!(read("ada").unwrap_err().words("ada"), None);
    }
}
