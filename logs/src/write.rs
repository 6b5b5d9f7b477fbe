//! From `tracing` events to records.

use std::{
    fmt::{self, Write as _},
    io::{self, Write as _},
    path::Path,
};

use jiff::{Timestamp, tz::TimeZone};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
};
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{Layer, Registry, layer::Context, prelude::*};

use crate::{
    Record,
    files::{Rotating, open_folder},
    record::printable,
};

/// Room for a backtrace.
const MAX_TEXT_BYTES: usize = 32 << 10;
/// Past this many waiting records new ones are dropped, so that a stuck disk never stalls the app.
const QUEUED_RECORDS: usize = 8192;

/// Dropping it writes the records that are still queued.
pub struct Guard {
    _worker: WorkerGuard,
}

/// Sends this process's `tracing` events to the log in `folder`. It starts a thread.
///
/// Put a request's id in an event's `request` field. Spans are not recorded.
pub fn start(folder: &Path, level: Level) -> io::Result<Guard> {
    let files = Rotating(folder.into());
    open_folder(folder).and_then(|_| files.open())?;
    let builder = NonBlockingBuilder::default().buffered_lines_limit(QUEUED_RECORDS);
    let (queue, worker) = builder.thread_name("log").finish(files);
    let subscriber = Registry::default().with(LevelFilter::from_level(level)).with(Lines(queue));
    tracing::subscriber::set_global_default(subscriber).map_err(io::Error::other)?;
    Ok(Guard { _worker: worker })
}

struct Lines(NonBlocking);

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let mut text = printable((fields.message + &fields.others).trim());
        if text.len() > MAX_TEXT_BYTES {
            text.replace_range(text.floor_char_boundary(MAX_TEXT_BYTES).., "…");
        }
        let now = Timestamp::now().to_zoned_datetime(TimeZone::system());
        let target = event.metadata().target();
        let record = Record {
            time: now.strftime("%Y-%m-%dT%H:%M:%S%.3f%:z").to_string(),
            level: *event.metadata().level(),
            pid: std::process::id(),
            source: target.split([':', ' ']).next().unwrap_or(target).into(),
            request: fields.request,
            text,
        };
        let _ = self.0.clone().write_all(record.to_line().as_bytes());
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    request: Option<String>,
    others: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            "request" => {
                let id = printable(&format!("{value:?}")).replace([' ', '\n'], "_");
                self.request = Some(id).filter(|id| !id.is_empty());
            }
            name => drop(write!(self.others, " {name}={value:?}")),
        }
    }
}
