//! What the engine thread tells the supervisor.

use protocol::{Event, Failure, RequestId, Stats};
use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Event(Event),
    /// For the log, which only the app's process writes.
    Warning(Option<RequestId>, String),
    /// One failure, and every request that it ends.
    Failed {
        requests: Vec<(RequestId, Stats)>,
        failure: Failure,
        /// Whether the backend failed its probe, so that only a new engine can go on.
        broken: bool,
    },
    /// Whether a KV file is being written, which a restart or a shutdown should wait for.
    Saving(bool),
}

/// Reports that are yet to be sent. Those of one step travel together, to wake the app only once.
#[derive(Default)]
pub struct Outbox(pub Vec<Report>);

impl Outbox {
    pub fn send(&mut self, event: Event) {
        self.0.push(Report::Event(event));
    }

    pub fn warn(&mut self, request: Option<RequestId>, text: String) {
        self.0.push(Report::Warning(request, text));
    }

    /// Logs where `error` happened, and puts it in the user's words.
    pub fn traced(&mut self, request: Option<RequestId>, error: &Error) -> Failure {
        if let Some(trace) = error.backtrace() {
            self.warn(request, format!("{}, at:\n{trace}", error.cause()));
        }
        error.failure()
    }

    pub fn fail(&mut self, requests: Vec<(RequestId, Stats)>, error: &Error, broken: bool) {
        let failure = self.traced(requests.first().map(|(id, _)| *id), error);
        self.0.push(Report::Failed { requests, failure, broken });
    }

    /// Fails a request before it has touched the backend.
    pub fn refuse(&mut self, id: RequestId, error: &Error) {
        self.fail(vec![(id, Stats::default())], error, false);
    }
}
