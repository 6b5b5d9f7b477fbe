//! A second copy of each chat, in a file of its own, from which a damaged database is made again.
//!
//! A copy is JSON lines and only grows, so a save costs what it adds and a torn write costs one line.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::open::create_folder;
use crate::{
    Chat, ChatId, Draft, Message, MessageId,
    chat::{Changes, Edit},
};

/// A later line replaces an earlier one about the same thing.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line<M> {
    Created(Timestamp),
    Title(String),
    Message(M),
    Leaf(Option<MessageId>),
}

pub(super) struct Copies(PathBuf);

impl Copies {
    pub fn beside(database: &Path) -> Self {
        Self(database.with_file_name("copies"))
    }

    fn file(&self, id: ChatId) -> PathBuf {
        self.0.join(format!("{id}.jsonl"))
    }

    pub fn ids(&self) -> HashSet<ChatId> {
        let names = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|f| f.file_name());
        names.filter_map(|name| name.to_str()?.strip_suffix(".jsonl")?.parse().ok()).collect()
    }

    /// Fails if only [`Self::write`] can bring the copy up to date. Drafts are left out, and a reply's
    /// text until it ends.
    pub fn add(&self, changes: &Changes) -> io::Result<()> {
        let mut lines = Vec::new();
        for edit in &changes.edits {
            match edit {
                Edit::Put(message) => lines.push(Line::Message(message)),
                Edit::Title => lines.push(Line::Title(changes.title.clone())),
                Edit::Leaf(leaf) => lines.push(Line::Leaf(*leaf)),
                Edit::Retract(_) => return Err(io::ErrorKind::Unsupported.into()),
                Edit::Append { .. } | Edit::Draft(_) | Edit::NewDraft(_) => {}
            }
        }
        if lines.is_empty() {
            return Ok(());
        }
        if !self.has(changes.chat) {
            return Err(io::ErrorKind::NotFound.into());
        }
        File::options().append(true).open(self.file(changes.chat))?.write_all(&encode(lines)?)
    }

    /// A power cut can leave a new file empty, and that is no copy.
    pub fn has(&self, id: ChatId) -> bool {
        fs::metadata(self.file(id)).is_ok_and(|file| file.len() > 0)
    }

    pub fn write(&self, chat: &Chat) -> io::Result<()> {
        let head = [Line::Created(chat.created()), Line::Title(chat.title().into())];
        let messages = chat.messages().iter().map(Line::Message);
        let leaf = Line::Leaf(chat.last().map(|last| last.id));
        create_folder(&self.0)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(&encode(head.into_iter().chain(messages).chain([leaf]))?)?;
        file.persist(self.file(chat.id()))?;
        Ok(())
    }

    /// All of the chat that can still be read.
    pub fn read(&self, id: ChatId) -> io::Result<Chat> {
        let (mut title, mut created, mut leaf) = Default::default();
        let (mut messages, mut places) = (Vec::<Message>::new(), HashMap::new());
        let bytes = fs::read(self.file(id))?;
        for line in bytes.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice) {
            match line {
                Line::Created(time) => created = time,
                Line::Title(text) => title = text,
                Line::Leaf(id) => leaf = id,
                Line::<Message>::Message(message) => {
                    let place = *places.entry(message.id).or_insert(messages.len());
                    match messages.get_mut(place) {
                        Some(earlier) => *earlier = message,
                        None => messages.push(message),
                    }
                }
            }
        }
        Ok(Chat::restore(id, title, created, Draft::default(), messages, leaf))
    }

    /// Overwrites a copy, if there is one, and removes it.
    pub fn erase(&self, id: ChatId) -> io::Result<()> {
        let mut file = match File::options().write(true).open(self.file(id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        fs::remove_file(self.file(id))?;
        io::copy(&mut io::repeat(0).take(file.metadata()?.len()), &mut file)?;
        file.sync_data()
    }
}

/// It starts with a line feed too, which ends a line that was torn.
fn encode<'a>(lines: impl IntoIterator<Item = Line<&'a Message>>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![b'\n'];
    for line in lines {
        serde_json::to_writer(&mut bytes, &line)?;
        bytes.push(b'\n');
    }
    Ok(bytes)
}
