//! One engine for a front end, its remote models and a server's guests.

use std::{collections::HashMap, io, sync::Arc, thread};

use parking_lot::Mutex;
use protocol::{Command, Commands, Event, Events, Failure, Handle, ModelInfo, RequestId};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::remote::Calls;

/// Guests' requests that may be waiting or running at once.
pub(crate) const MOST_REQUESTS: usize = 64;

#[derive(Clone)]
pub struct Switchboard {
    engine: Commands,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    guests: HashMap<RequestId, UnboundedSender<Event>>,
    condition: Condition,
    is_closed: bool,
}

/// What the engine has last said of itself.
#[derive(Clone, Default)]
pub(crate) struct Condition {
    pub loaded: Option<ModelInfo>,
    pub is_loading: bool,
    pub halt: Option<Failure>,
    pub pid: Option<u32>,
}

pub(crate) enum Refusal {
    Full,
    Closed,
}

/// The events of a guest's requests. Dropping it cancels those that have not ended.
pub(crate) struct Ticket {
    board: Switchboard,
    pub ids: Vec<RequestId>,
    pub events: Events,
}

impl Switchboard {
    /// The handle stands in for `engine`. It also takes requests for remote models, and hears
    /// everything but the requests of a server that shares the board.
    pub fn start(engine: Handle) -> io::Result<(Self, Handle)> {
        let Handle { commands: engine, events: mut heard } = engine;
        let (owner, events) = unbounded_channel();
        let (calls, state) = (Calls::new(owner.clone()), Arc::<Mutex<State>>::default());
        let board = Self { engine: engine.clone(), state: state.clone() };
        let remote = calls.clone();
        thread::Builder::new().name("switchboard".into()).spawn(move || {
            while let Some(event) = heard.blocking_recv() {
                state.lock().route(event, &owner);
            }
            *state.lock() = State { is_closed: true, ..State::default() };
            remote.close();
        })?;
        let commands = Commands::new(move |command| {
            calls.take(command).into_iter().for_each(|local| engine.send(local));
        });
        Ok((board, Handle { commands, events }))
    }

    pub(crate) fn condition(&self) -> Condition {
        self.state.lock().condition.clone()
    }

    pub(crate) fn guests(&self) -> usize {
        self.state.lock().guests.len()
    }

    /// Sends all of `work`, whose requests are `ids`, or none.
    pub(crate) fn submit(
        &self,
        ids: Vec<RequestId>,
        work: Vec<Command>,
    ) -> Result<Ticket, Refusal> {
        let (sender, events) = unbounded_channel();
        {
            let mut state = self.state.lock();
            if state.is_closed {
                return Err(Refusal::Closed);
            }
            if state.guests.len() + ids.len() > MOST_REQUESTS {
                return Err(Refusal::Full);
            }
            state.guests.extend(ids.iter().map(|&id| (id, sender.clone())));
        }
        work.into_iter().for_each(|command| self.engine.send(command));
        Ok(Ticket { board: self.clone(), ids, events })
    }
}

impl State {
    fn route(&mut self, event: Event, owner: &UnboundedSender<Event>) {
        self.condition.follow(&event);
        let ended = event.ends();
        let guest = event.request().and_then(|id| self.guests.get(&id));
        // Whoever has stopped listening has also cancelled.
        let _ = guest.unwrap_or(owner).send(event);
        if let Some(id) = ended {
            self.guests.remove(&id);
        }
    }
}

impl Condition {
    fn follow(&mut self, event: &Event) {
        match event {
            Event::Loading { .. } => self.is_loading = true,
            Event::Loaded(info) => (self.loaded, self.is_loading) = (Some(info.clone()), false),
            Event::LoadFailed { .. } => self.is_loading = false,
            // Only a running engine reports.
            Event::Status(status) => (self.pid, self.halt) = (Some(status.pid), None),
            Event::Halted(failure) => {
                (self.halt, self.pid, self.is_loading) = (Some(failure.clone()), None, false);
            }
            _ => {}
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.ids.retain(|id| self.board.state.lock().guests.contains_key(id));
        self.ids.iter().for_each(|&id| self.board.engine.send(Command::Cancel(id)));
    }
}
