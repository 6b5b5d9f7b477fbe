//! The store on a thread of its own, for a screen that must never wait.

use std::{
    io,
    path::PathBuf,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::{
    Chat, Error, ErrorKind, Repair, Store,
    chat::{Changes, Edit},
};

/// How long streamed text and typing may wait for more of the same.
const GATHER: Duration = Duration::from_millis(300);
const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SaveState {
    /// Changes are kept in memory and tried again.
    Failing(Error),
    /// Everything that had failed is saved now.
    Recovered,
    Repaired(Repair),
}

type Call = Box<dyn FnOnce(Result<&mut Store, Error>) + Send>;

enum Job {
    Save(Changes),
    Call(Call),
    KvFolder(PathBuf),
    Close,
}

/// Dropping it, like [`Self::close`], waits for what is unsaved.
pub struct Library {
    jobs: Sender<Job>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl Library {
    /// Returns at once. `notify` hears, on the library's thread, when saving fails or recovers,
    /// and of any repair.
    pub fn start(path: PathBuf, notify: impl Fn(SaveState) + Send + 'static) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let notify = Box::new(notify);
        let worker = Worker {
            path,
            kv_folder: None,
            store: None,
            pending: Vec::new(),
            due: None,
            failure: None,
            notify,
        };
        let thread =
            thread::Builder::new().name("chats".into()).spawn(move || worker.run(&queue))?;
        Ok(Self { jobs, thread: Some(thread) })
    }

    /// As [`Store::with_kv_folder`]. It comes before any other call.
    pub fn with_kv_folder(self, folder: PathBuf) -> Self {
        let _ = self.jobs.send(Job::KvFolder(folder));
        self
    }

    /// Queues what has changed in `chat`. It is cheap enough to call after every key and token:
    /// messages are written at once, streamed text and drafts within 300 ms.
    pub fn save(&self, chat: &mut Chat) {
        if let Some(changes) = chat.take_changes() {
            let _ = self.jobs.send(Job::Save(changes));
        }
    }

    /// Runs `work`, then `done` with its result, on the library's thread after all earlier saves.
    pub fn call<T>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T, Error> + Send + 'static,
        done: impl FnOnce(Result<T, Error>) + Send + 'static,
    ) {
        let _ = self.jobs.send(Job::Call(Box::new(move |store| done(store.and_then(work)))));
    }

    /// Saves what is left and erases deleted chats. An error means that something is not saved.
    pub fn close(mut self) -> Result<(), Error> {
        self.finish()
    }

    fn finish(&mut self) -> Result<(), Error> {
        let _ = self.jobs.send(Job::Close);
        let panicked =
            |_| Err(Error::new(ErrorKind::Other, "the thread that saves chats panicked"));
        self.thread.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(panicked))
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

struct Worker {
    path: PathBuf,
    kv_folder: Option<PathBuf>,
    store: Option<Store>,
    pending: Vec<Changes>,
    due: Option<Instant>,
    failure: Option<Error>,
    notify: Box<dyn Fn(SaveState) + Send>,
}

impl Worker {
    fn run(mut self, queue: &Receiver<Job>) -> Result<(), Error> {
        loop {
            let job = match self.due.map(|due| due.saturating_duration_since(Instant::now())) {
                Some(wait) => queue.recv_timeout(wait),
                None => queue.recv().map_err(RecvTimeoutError::from),
            };
            match job {
                Ok(Job::Save(changes)) => self.gather(changes),
                Ok(Job::Call(call)) => {
                    self.flush();
                    call(self.store());
                }
                Ok(Job::KvFolder(folder)) => self.kv_folder = Some(folder),
                Err(RecvTimeoutError::Timeout) => self.flush(),
                Ok(Job::Close) | Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.flush();
        self.failure.map_or(Ok(()), Err)?;
        let Some(mut store) = self.store else { return Ok(()) };
        store.copy_the_rest();
        store.erase_deleted()
    }

    fn store(&mut self) -> Result<&mut Store, Error> {
        self.store.take_if(|store| store.needs_reopening());
        match &mut self.store {
            Some(store) => Ok(store),
            empty => {
                let store = empty.insert(Store::open(&self.path)?);
                store.kv_folder.clone_from(&self.kv_folder);
                if let Some(repair) = store.repair() {
                    (self.notify)(SaveState::Repaired(repair.clone()));
                }
                Ok(store)
            }
        }
    }

    fn gather(&mut self, changes: Changes) {
        let can_wait =
            |e: &Edit| matches!(e, Edit::Append { .. } | Edit::Draft(_) | Edit::NewDraft(_));
        let urgent = self.failure.is_none() && !changes.edits.iter().all(can_wait);
        let due = Instant::now() + if urgent { Duration::ZERO } else { GATHER };
        self.due = Some(self.due.map_or(due, |earlier| if urgent { due } else { earlier }));
        match self.pending.last_mut().filter(|last| last.chat == changes.chat) {
            Some(last) => {
                last.title = changes.title;
                last.lost = changes.lost;
                changes.edits.into_iter().for_each(|edit| merge(&mut last.edits, edit));
            }
            None => self.pending.push(changes),
        }
    }

    fn flush(&mut self) {
        self.due = None;
        if self.pending.is_empty() {
            return;
        }
        let pending = std::mem::take(&mut self.pending);
        let mut attempt = || self.store().and_then(|store| store.apply(&pending)).err();
        let failure = match attempt() {
            Some(error) if error.kind == ErrorKind::Restorable => attempt(),
            failure => failure,
        };
        if let Some(error) = &failure {
            self.pending = pending;
            let lasting = matches!(error.kind, ErrorKind::Damaged | ErrorKind::Newer);
            self.due = (!lasting).then(|| Instant::now() + RETRY);
        }
        if failure != self.failure {
            (self.notify)(failure.clone().map_or(SaveState::Recovered, SaveState::Failing));
            self.failure = failure;
        }
    }
}

/// Adds `edit`, joining runs of streamed text and dropping the drafts that it outdates.
fn merge(edits: &mut Vec<Edit>, edit: Edit) {
    if matches!(edit, Edit::Draft(_) | Edit::NewDraft(_)) {
        edits.retain(|old| std::mem::discriminant(old) != std::mem::discriminant(&edit));
    }
    match (edits.last_mut(), edit) {
        (
            Some(Edit::Append { message: same, text: all, reasoning: all_reasoning }),
            Edit::Append { message, text, reasoning },
        ) if *same == message => {
            all.push_str(&text);
            all_reasoning.push_str(&reasoning);
        }
        (_, edit) => edits.push(edit),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_is_reported_once_and_nothing_is_lost() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("chats.db");
        let (sender, states) = mpsc::channel();
        let library = Library::start(path.clone(), move |state| drop(sender.send(state))).unwrap();
        let limit = |pages| library.call(move |store| store.limit_pages(pages), Result::unwrap);
        let mut chat = Chat::default();
        let first = chat.add_user(None, "fits".into(), Vec::new());
        library.save(&mut chat);

        limit(1);
        let second = chat.add_user(Some(first), "does not fit ".repeat(9999).into(), Vec::new());
        library.save(&mut chat);
        let state = states.recv().unwrap();
        assert!(matches!(state, SaveState::Failing(Error { kind: ErrorKind::DiskFull, .. })));
        chat.add_user(Some(second), "meanwhile".into(), Vec::new());
        library.save(&mut chat);
        let on_disk = || Store::open(&path).unwrap().latest().unwrap().unwrap();
        assert_eq!(on_disk().messages(), &chat.messages()[..1]);

        limit(1_000_000);
        assert_eq!(states.recv().unwrap(), SaveState::Recovered);
        assert_eq!(on_disk().messages(), chat.messages());
    }
}
