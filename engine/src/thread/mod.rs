//! The engine thread. It owns the models, and takes turns between the chat model's steps and slices of
//! speech. The supervisor decides what it is given.

mod engine;
mod line;
mod speech_jobs;

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Sender},
    },
    thread::{self, JoinHandle},
};

use protocol::{Command, EngineSettings, Hosting, RequestId};

use self::{engine::Engine, line::Line};
use crate::{
    Result,
    decode::{Job, Preparer, Ticket},
    panics::contain,
    report::Report,
};

/// MLX walks and frees its graphs recursively, and so does the compiler of grammars.
const STACK_BYTES: usize = 16 << 20;

/// What reaches the engine thread.
enum Letter {
    /// With the flag that stops its work, at once and from any thread.
    Command(Command, Arc<AtomicBool>),
    Prepared(RequestId, Result<Box<Job>>),
}

/// What reaches the thread that prepares jobs: a request, its model, and that model's context.
type Errand = (Ticket, Arc<Preparer>, usize);

pub struct EngineThread {
    letters: Sender<Letter>,
    /// Of the work that is under way. A load's is under `None`.
    stops: HashMap<Option<RequestId>, Weak<AtomicBool>>,
    thread: Option<JoinHandle<()>>,
}

impl EngineThread {
    pub fn spawn(
        hosting: Hosting,
        settings: EngineSettings,
        report: impl Fn(Vec<Report>) + Send + 'static,
    ) -> io::Result<Self> {
        let ((letters, inbox), (errands, to_prepare)) =
            (mpsc::channel(), mpsc::channel::<Errand>());
        let named = |name: &str| thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
        let prepared = letters.clone();
        named("prompts").spawn(move || {
            for (ticket, preparer, context) in to_prepare {
                let id = ticket.request.id;
                let job = contain(|| preparer.prepare(ticket, context)).map(Box::new);
                let _ = prepared.send(Letter::Prepared(id, job));
            }
        })?;
        let thread = named("engine").spawn(move || {
            Engine::new(Line::new(hosting, settings, inbox, Box::new(report)), errands).serve();
        })?;
        Ok(Self { letters, stops: HashMap::new(), thread: Some(thread) })
    }

    /// A `Load` may only be sent while no request for the chat model is under way.
    pub fn send(&mut self, command: Command) {
        let stop = Arc::default();
        self.stops.retain(|_, stop| stop.strong_count() > 0);
        let mut remember = |id| _ = self.stops.insert(id, Arc::downgrade(&stop));
        match &command {
            Command::Load(_) => remember(None),
            Command::Generate(request) | Command::ReadAhead(request) => remember(Some(request.id)),
            Command::Speech(request) => remember(Some(request.id)),
            Command::Cancel(id) => self.stops.get(&Some(*id)).into_iter().for_each(raise),
            Command::Shutdown => self.stops.values().for_each(raise),
            _ => {}
        }
        let _ = self.letters.send(Letter::Command(command, stop));
    }
}

fn raise(stop: &Weak<AtomicBool>) {
    stop.upgrade().inspect(|stop| stop.store(true, Ordering::Relaxed));
}

impl Drop for EngineThread {
    fn drop(&mut self) {
        self.send(Command::Shutdown);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
