//! The SQLite database. Every call blocks; [`crate::Library`] makes them on a thread of its own.

mod copies;
mod index;
mod open;
mod read;
mod repair;
mod write;

use std::{
    cell::OnceCell,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
    thread,
    time::Duration,
};

use rusqlite::{Connection, Transaction, TransactionBehavior};

use self::copies::Copies;
pub use self::{
    read::{Hit, Summary},
    repair::Repair,
};
use crate::{
    Chat, ChatId, Draft, Error, ErrorKind, chat::Changes, kv_files, message::now, search::Query,
    text::one_line,
};

/// After this long, a deletion that its app never made final is taken to be final.
const UNDO_LIMIT: Duration = Duration::from_secs(3600);

pub struct Store {
    db: Connection,
    path: PathBuf,
    copies: Copies,
    damage: OnceCell<Error>,
    repair: Option<Repair>,
    /// The chats that this copy of the app has deleted and may yet restore.
    deleted: Vec<ChatId>,
    pub(crate) kv_folder: Option<PathBuf>,
}

impl Store {
    /// Opens the database, creating it if there is none and restoring what it has lost.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (db, set_aside) = repair::open_or_replace(path).map_err(|error| error.at(path))?;
        let mut store = Self {
            db,
            path: path.into(),
            copies: Copies::beside(path),
            damage: OnceCell::new(),
            repair: None,
            deleted: Vec::new(),
            kv_folder: None,
        };
        let chats = store.restore_from_copies();
        store.repair = (chats > 0 || set_aside.is_some()).then_some(Repair { chats, set_aside });
        Ok(store)
    }

    /// What opening it had to do, which the user should hear of.
    pub fn repair(&self) -> Option<&Repair> {
        self.repair.as_ref()
    }

    /// Whether it has met damage that opening it again would mend.
    pub(crate) fn needs_reopening(&self) -> bool {
        self.damage.get().is_some_and(|damage| damage.kind == ErrorKind::Restorable)
    }

    /// Makes [`Self::erase_deleted`] remove the [`ChatId::kv_file`]s of chats that are gone.
    pub fn with_kv_folder(self, folder: PathBuf) -> Self {
        Self { kv_folder: Some(folder), ..self }
    }

    /// Every chat, the latest first.
    pub fn list(&self) -> Result<Vec<Summary>, Error> {
        self.read(read::list)
    }

    pub fn load(&self, id: ChatId) -> Result<Chat, Error> {
        self.read(|db| read::load(db, id))
    }

    pub fn latest(&self) -> Result<Option<Chat>, Error> {
        self.read(|db| read::latest(db)?.map(|id| read::load(db, id)).transpose())
    }

    /// The unsent draft of the chat that has no message yet.
    pub fn new_draft(&self) -> Result<Draft, Error> {
        self.read(|db| read::draft(db, write::NEW_CHAT))
    }

    /// The last `limit` different messages that the user sent, oldest first.
    pub fn history(&self, limit: usize) -> Result<Vec<Draft>, Error> {
        self.read(|db| read::history(db, limit))
    }

    /// The chats whose titles, then the messages whose text or attachments, hold every word of
    /// `query`, the latest first.
    pub fn search(&self, query: &str, limit: usize) -> Result<Vec<Hit>, Error> {
        Query::new(query).map_or(Ok(Vec::new()), |q| self.read(|db| read::search(db, &q, limit)))
    }

    /// Reads the whole file to find damage.
    pub fn check(&self) -> Result<(), Error> {
        self.read(|db| {
            match db.query_row("PRAGMA quick_check(1)", [], |r| r.get::<_, String>(0))? {
                verdict if verdict == "ok" => Ok(()),
                verdict => Err(Error::new(ErrorKind::Damaged, one_line(&verdict))),
            }
        })
    }

    /// Writes what has changed. After an error, the next call writes the whole chat.
    pub fn save(&mut self, chat: &mut Chat) -> Result<(), Error> {
        let Some(changes) = chat.take_changes() else { return Ok(()) };
        let saved = self.apply(std::slice::from_ref(&changes));
        saved.inspect_err(|_| changes.lost.store(true, Ordering::Relaxed))
    }

    pub(crate) fn apply(&self, batch: &[Changes]) -> Result<(), Error> {
        self.apply_to_database(batch)?;
        batch.iter().for_each(|changes| self.update_copy(changes));
        Ok(())
    }

    fn apply_to_database(&self, batch: &[Changes]) -> Result<(), Error> {
        self.write(|db| batch.iter().try_for_each(|changes| write::apply(db, changes)))
    }

    /// A blank title changes nothing.
    pub fn rename(&mut self, id: ChatId, title: &str) -> Result<(), Error> {
        let sql = "UPDATE chats SET title = coalesce(nullif(?2, ''), title) WHERE id = ?1";
        self.write(|db| found(id, db.execute(sql, (id.0, one_line(title)))?))?;
        self.copy_afresh(id);
        Ok(())
    }

    /// Hides a chat until [`Self::restore`] or [`Self::erase_deleted`].
    pub fn delete(&mut self, id: ChatId) -> Result<(), Error> {
        let sql = "UPDATE chats SET deleted = ?2 WHERE id = ?1";
        self.write(|db| found(id, db.execute(sql, (id.0, now().as_millisecond()))?))?;
        self.deleted.push(id);
        Ok(())
    }

    pub fn restore(&mut self, id: ChatId) -> Result<(), Error> {
        let sql = "UPDATE chats SET deleted = NULL WHERE id = ?1 AND deleted > 0";
        self.write(|db| found(id, db.execute(sql, [id.0])?))
    }

    /// Removes every trace of the chats that this store deleted. Closing a library does it too.
    pub fn erase_deleted(&mut self) -> Result<(), Error> {
        let files = self.kv_folder.as_ref().map_or(Ok(()), |folder| {
            kv_files::remove_all_but(&self.list()?.iter().map(|chat| chat.id).collect(), folder)
        });
        self.erase_rows().and(files)
    }

    fn erase_rows(&mut self) -> Result<(), Error> {
        let cutoff = now().as_millisecond() - UNDO_LIMIT.as_millis() as i64;
        let doomed = self.read(|db| read::deleted(db, cutoff, &self.deleted))?;
        self.deleted.clear();
        if doomed.is_empty() {
            return Ok(());
        }
        for &id in &doomed {
            self.copies.erase(id).map_err(|error| Error::from(error).at(&self.path))?;
        }
        while !self.write(|db| write::erase_some(db, &doomed))? {
            // Gives another copy of the app its chance to save.
            thread::sleep(Duration::from_millis(10));
        }
        // The write-ahead log still holds the old pages.
        let emptied = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        self.noting_damage(emptied.map_err(Error::from))
    }

    /// Past the limit, SQLite fails as it does on a full disk.
    #[cfg(test)]
    pub(crate) fn limit_pages(&self, pages: u32) -> Result<(), Error> {
        Ok(self.db.pragma_update(None, "max_page_count", pages)?)
    }

    fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Error>) -> Result<T, Error> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    fn write<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Error>) -> Result<T, Error> {
        match self.damage.get() {
            Some(damage) => Err(damage.clone()),
            None => self.transact(TransactionBehavior::Immediate, work),
        }
    }

    fn transact<T>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let attempt = || {
            let transaction = Transaction::new_unchecked(&self.db, behavior)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        self.noting_damage(attempt())
    }

    fn noting_damage<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        let note = |mut error: Error| {
            // It fails only for an unknown option.
            let _ = open::write_on_close(&self.db, false);
            if repair::schedule(&self.path) {
                error.kind = ErrorKind::Restorable;
            }
            error
        };
        result.map_err(|error| match error.at(&self.path) {
            error if error.kind != ErrorKind::Damaged => error,
            error => self.damage.get_or_init(|| note(error)).clone(),
        })
    }
}

fn found(id: ChatId, rows: usize) -> Result<(), Error> {
    if rows == 0 { Err(Error::new(ErrorKind::NoSuchChat, id)) } else { Ok(()) }
}
