//! Reading the files that a draft names.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
    time::SystemTime,
};

use chats::Attachment;
use unicode_normalization::UnicodeNormalization;

use crate::{format, text};

/// Several times what the largest context holds.
const LARGEST_FILE: u64 = 1_000_000;
/// No path that anyone types is longer.
pub const LONGEST_PATH: usize = 1024;

/// An audio file as it is now.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recording {
    pub path: PathBuf,
    version: (u64, Option<SystemTime>),
}

/// The text of each recording, or why it has none.
pub type Transcripts = HashMap<Recording, Result<String, String>>;

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It may not have been meant as a file at all.
    Missing,
    /// Nor may this, which a word such as `@docs` can name by chance.
    Folder,
    Unusable(String),
    Untranscribed(Recording),
}

impl Refusal {
    /// `None` for a word such as `@ada`, which is simply text.
    pub fn words(&self, name: &str) -> Option<String> {
        match self {
            Self::Missing => is_pathlike(name).then(|| format!("There is no file {name}")),
            Self::Folder => Some(format!("{name} is a folder, and only files can be attached")),
            Self::Untranscribed(_) => None,
            Self::Unusable(why) => Some(format!("{name} cannot be attached: {why}")),
        }
    }
}

/// Code such as `@app.route("/")` is not, though `notes (2).txt` is.
fn is_pathlike(name: &str) -> bool {
    name.contains(' ') || name.contains(['/', '.', '\\']) && !name.contains(['(', '{', '='])
}

/// What a recording is attached as, so that the model knows that it has the words.
pub fn transcript_name(name: &str) -> String {
    format!("Transcript of {name}")
}

/// A path as it was typed, where `~` is the home folder.
pub fn path(name: &str) -> PathBuf {
    config::expand_tilde(Path::new(name))
}

/// A file's name as macOS compares it: in any case, and however its accents are encoded.
pub fn folded(name: &str) -> String {
    // A folder may hold tens of thousands of names, and normalizing is slow.
    if name.is_ascii() { name.to_ascii_lowercase() } else { name.to_lowercase().nfc().collect() }
}

/// `path` if it exists, or else the only one that [`folded`] makes the same.
pub fn existing(path: &Path) -> Option<PathBuf> {
    if path.as_os_str().is_empty() || path.exists() {
        return Some(path.into());
    }
    let (folder, name) = (existing(path.parent()?)?, path.file_name()?.to_str()?);
    if folder.join(name).exists() {
        return Some(folder.join(name));
    }
    let (wanted, entries) = (folded(name), fs::read_dir(Path::new(".").join(&folder)).ok()?);
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut same = names.filter(|name| folded(name) == wanted);
    same.next().filter(|_| same.next().is_none()).map(|name| folder.join(name))
}

pub fn read(name: &str, transcripts: &Transcripts) -> Result<Attachment, Refusal> {
    let refuse = |why: &str| Err(Refusal::Unusable(why.to_owned()));
    let failed = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => {
            Refusal::Missing
        }
        kind => Refusal::Unusable(kind.to_string()),
    };
    let typed = path(name);
    let is_loose = is_pathlike(name) && name.len() <= LONGEST_PATH;
    let path = is_loose.then(|| existing(&typed)).flatten().unwrap_or(typed);
    // Checked before opening, which would wait for ever on a pipe.
    let metadata = fs::metadata(&path).map_err(failed)?;
    if metadata.is_dir() {
        return Err(Refusal::Folder);
    }
    if !metadata.is_file() {
        return refuse("it is not a regular file");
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

    #[test]
    fn a_path_finds_its_file_in_any_case_and_either_form_of_its_accents() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("My Docs")).unwrap();
        fs::write(folder.path().join("My Docs/Cafe\u{301}.TXT"), "milk").unwrap();
        let read = |name| read(&format!("{}/{name}", folder.path().display()), &Transcripts::new());
        for name in ["My Docs/Café.TXT", "my docs/CAFÉ.txt"] {
            assert_eq!(read(name).unwrap().text, "milk");
        }
        assert_eq!(read("My Docs/Cafe.TXT"), Err(Refusal::Missing));
        assert_eq!(read("my docs"), Err(Refusal::Folder));
    }
}
