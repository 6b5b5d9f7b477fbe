//! Reading the log, once or as it grows.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};

use crate::{
    Record,
    files::{oldest_first, open_folder},
};

/// Lets a burst of records arrive as one batch.
const PAUSE: Duration = Duration::from_millis(50);

pub struct Reader {
    folder: PathBuf,
    /// Held open at the place reached, which stays right when the file is rotated.
    newest: Option<File>,
}

impl Reader {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), newest: None }
    }

    /// The records since the last call, oldest first. The first call gives the whole log.
    pub fn read(&mut self) -> io::Result<Vec<Record>> {
        let folder = open_folder(&self.folder)?;
        folder.lock_shared()?;
        let mut files = Vec::new();
        for path in oldest_first(&self.folder) {
            match File::open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => files.push(file?),
            }
        }
        if let Some(mut held) = self.newest.take() {
            let metadata = held.metadata()?;
            if held.stream_position()? > metadata.len() {
                held.rewind()?;
            }
            let is_held = |file: &File| file.metadata().is_ok_and(|m| m.ino() == metadata.ino());
            files.splice(..files.iter().position(is_held).map_or(0, |at| at + 1), [held]);
        }
        let mut bytes = Vec::new();
        for file in &mut files {
            file.read_to_end(&mut bytes)?;
            bytes.push(b'\n');
        }
        drop(folder);
        self.newest = files.pop();
        Ok(String::from_utf8_lossy(&bytes).lines().filter_map(Record::parse).collect())
    }
}

/// Follows the log until it is dropped. It sleeps until the system reports a change.
pub struct Follower {
    _watcher: RecommendedWatcher,
}

impl Follower {
    /// Calls `deliver` on another thread: first with the whole log, then with each new batch.
    pub fn start(
        folder: &Path,
        mut deliver: impl FnMut(io::Result<Vec<Record>>) + Send + 'static,
    ) -> io::Result<Self> {
        open_folder(folder)?;
        let (sender, changes) = mpsc::sync_channel(1);
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            if event.is_ok_and(|event| !event.kind.is_access()) {
                let _ = sender.try_send(());
            }
        })
        .map_err(io::Error::other)?;
        watcher.watch(folder, RecursiveMode::NonRecursive).map_err(io::Error::other)?;

        let mut reader = Reader::new(folder);
        thread::Builder::new().name("log reader".into()).spawn(move || {
            deliver(reader.read());
            while changes.recv().is_ok() {
                thread::sleep(PAUSE);
                match reader.read() {
                    Ok(records) if records.is_empty() => {}
                    batch => deliver(batch),
                }
            }
        })?;
        Ok(Self { _watcher: watcher })
    }
}
