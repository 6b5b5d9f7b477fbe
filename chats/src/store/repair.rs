//! Keeping the database and the copies of its chats whole, each from the other.

use std::{
    fmt,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rusqlite::Connection;

use super::{Store, copies::Copies, open, read};
use crate::{ChatId, Error, ErrorKind, chat::Changes};

/// What opening a store had to do, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repair {
    pub chats: usize,
    /// The folder that a damaged database was moved to.
    pub set_aside: Option<PathBuf>,
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let chats =
            if self.chats == 1 { "1 chat was" } else { &format!("{} chats were", self.chats) };
        match &self.set_aside {
            Some(folder) => write!(
                f,
                "the chat database was damaged, and {chats} restored from the copies beside it. \
                 The damaged file is in {}",
                folder.display()
            ),
            None => write!(f, "{chats} missing from the database, and restored from the copies"),
        }
    }
}

/// Its presence tells the next opening of damage that was found deep in the file.
fn marker(database: &Path) -> PathBuf {
    database.with_file_name("damage-found")
}

/// Says whether the next opening will make the database again.
pub(super) fn schedule(database: &Path) -> bool {
    !Copies::beside(database).ids().is_empty() && File::create(marker(database)).is_ok()
}

/// Opens the database, or a new one in place of a damaged one whose chats have copies.
pub(super) fn open_or_replace(path: &Path) -> Result<(Connection, Option<PathBuf>), Error> {
    let attempt = || match marker(path).exists() {
        true => Err(Error::new(ErrorKind::Damaged, "an earlier run found that")),
        false => open::open(path),
    };
    let is_damaged = |opened: &Result<_, Error>| {
        opened.as_ref().is_err_and(|error| error.kind == ErrorKind::Damaged)
    };
    let opened = attempt();
    if !is_damaged(&opened) || Copies::beside(path).ids().is_empty() {
        return Ok((opened?, None));
    }
    // Another copy of the app may be doing the same.
    let folder = path.parent().unwrap_or(Path::new("."));
    let turn = File::open(folder)?;
    turn.lock()?;
    let opened = attempt();
    if !is_damaged(&opened) {
        return Ok((opened?, None));
    }
    let aside = tempfile::Builder::new().prefix("damaged-").tempdir_in(folder)?.keep();
    // The database goes last: a new one must never meet the old one's log.
    for file in open::files(path).into_iter().rev().chain([marker(path)]) {
        match fs::rename(&file, aside.join(file.file_name().unwrap_or_default())) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    Ok((open::open(path)?, Some(aside)))
}

impl Store {
    /// Puts back the chats that have only a copy, and counts them. What fails waits for the next opening.
    pub(super) fn restore_from_copies(&self) -> usize {
        // In this order, since a chat gets its rows before its copy and loses them after it.
        let copied = self.copies.ids();
        let Ok(known) = self.read(read::all_ids) else { return 0 };
        let chats = copied.difference(&known).filter_map(|&id| self.copies.read(id).ok());
        let mut chats: Vec<_> = chats.filter(|chat| !chat.is_empty()).collect();
        chats.sort_by_key(|chat| chat.messages().last().map(|last| last.created));
        let batch: Vec<_> = chats.iter_mut().filter_map(|chat| chat.take_all()).collect();
        if batch.is_empty() || self.apply_to_database(&batch).is_err() { 0 } else { batch.len() }
    }

    pub(super) fn update_copy(&self, changes: &Changes) {
        if self.copies.add(changes).is_err() {
            self.copy_afresh(changes.chat);
        }
    }

    /// The chat is safe in the database, so a failure only leaves this to [`Self::copy_the_rest`].
    pub(super) fn copy_afresh(&self, id: ChatId) {
        let is_copied = match self.load(id) {
            Ok(chat) => self.copies.write(&chat).is_ok(),
            Err(error) if error.kind == ErrorKind::NoSuchChat => false,
            // The copy may be the only good one.
            Err(_) => return,
        };
        if !is_copied {
            let _ = self.copies.erase(id);
        }
    }

    /// Copies the chats that have no copy, such as those of an earlier version.
    pub(crate) fn copy_the_rest(&self) {
        let chats = self.list().into_iter().flatten().filter(|chat| !self.copies.has(chat.id));
        chats.for_each(|chat| self.copy_afresh(chat.id));
    }
}
