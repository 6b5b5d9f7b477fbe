//! Noticing that `config.toml` was saved.

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, Weak, mpsc},
    thread,
    time::Duration,
};

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher as _};

use crate::{
    Paths,
    save::{follow_links, made_parent},
};

/// Editors save in several steps, between which the file is empty or missing.
const QUIET: Duration = Duration::from_millis(100);

/// Watches `config.toml` until it is dropped. It sleeps until the system reports a change.
pub struct Watcher {
    _watcher: Arc<Mutex<RecommendedWatcher>>,
}

impl Watcher {
    /// Calls `changed`, on another thread, when it is time for [`crate::Config::reload`].
    pub fn start(paths: &Paths, changed: impl Fn() + Send + 'static) -> io::Result<Self> {
        let file = paths.config_file();
        let (sender, touches) = mpsc::channel();
        let watched = file.clone();
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            if event.is_ok_and(|event| concerns(&event, &watched)) {
                let _ = sender.send(());
            }
        })
        .map_err(io::Error::other)?;
        // Folders, because a save by renaming would end a watch on the file itself.
        watcher
            .watch(made_parent(&file)?, RecursiveMode::NonRecursive)
            .map_err(io::Error::other)?;
        let watcher = Arc::new(Mutex::new(watcher));
        let weak = Arc::downgrade(&watcher);
        watch_link_target(&weak, &file);

        thread::Builder::new().name("config".into()).spawn(move || {
            while touches.recv().is_ok() {
                while touches.recv_timeout(QUIET).is_ok() {}
                watch_link_target(&weak, &file);
                changed();
            }
        })?;
        Ok(Self { _watcher: watcher })
    }
}

fn concerns(event: &Event, file: &Path) -> bool {
    let target = follow_links(file);
    let is_ours = |path: &Path| [file, &target].iter().any(|f| f.file_name() == path.file_name());
    event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(|path| is_ours(path)))
}

fn watch_link_target(watcher: &Weak<Mutex<RecommendedWatcher>>, file: &Path) {
    let target = follow_links(file);
    if let (Some(watcher), Some(folder)) = (watcher.upgrade(), target.parent())
        && target != file
        && let Ok(mut watcher) = watcher.lock()
    {
        // The link may lead nowhere yet.
        let _ = watcher.watch(folder, RecursiveMode::NonRecursive);
    }
}
