//! Work away from the UI task, whose result comes back as a change to the app.

use std::{sync::mpsc, thread};

use config::Config;
use tokio::sync::mpsc::UnboundedSender;

use super::App;

pub type Mail = Box<dyn FnOnce(&mut App) + Send>;

#[derive(Clone)]
pub struct Post(pub(super) UnboundedSender<Mail>);

impl Post {
    /// Does nothing once the app has closed.
    pub fn send(&self, change: impl FnOnce(&mut App) + Send + 'static) {
        let _ = self.0.send(Box::new(change));
    }

    /// Runs `work` on a thread that quitting does not wait for, then `done` on the UI task.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut App, T) + Send + 'static,
    ) {
        let post = self.clone();
        thread::spawn(move || {
            let result = work();
            post.send(move |app| done(app, result));
        });
    }
}

type Job = Box<dyn FnOnce(&mut Config) + Send>;

/// The thread that reads and writes the config, one change after another.
pub struct ConfigKeeper {
    jobs: mpsc::Sender<Job>,
    thread: thread::JoinHandle<()>,
}

impl ConfigKeeper {
    pub fn start(mut config: Config) -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        Self {
            jobs,
            thread: thread::spawn(move || queue.into_iter().for_each(|job| job(&mut config))),
        }
    }

    /// Waits for edits that are still being saved.
    pub fn close(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}

impl App {
    /// Runs `work` on the config, puts the outcome in force, then calls `done`.
    pub fn change_config<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Config) -> T + Send + 'static,
        done: impl FnOnce(&mut App, T) + Send + 'static,
    ) {
        let post = self.post.clone();
        let _ = self.keeper.jobs.send(Box::new(move |config| {
            let (result, config) = (work(config), config.clone());
            post.send(move |app| {
                app.adopt_config(config);
                done(app, result);
            });
        }));
    }

    /// Runs `work` on the saved chats, after every change made so far.
    pub fn with_store<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut chats::Store) -> Result<T, chats::Error> + Send + 'static,
        done: impl FnOnce(&mut App, T) + Send + 'static,
    ) {
        self.save();
        let post = self.post.clone();
        self.library.call(work, move |result| {
            post.send(move |app| match result {
                Ok(value) => done(app, value),
                Err(error) => app.store_failed(&error),
            });
        });
    }
}
