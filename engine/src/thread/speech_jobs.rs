//! Speech requests, advanced in turn a slice at a time, between the chat model's steps.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use protocol::{Event, FinishReason, RequestId, SpeechRequest, Stats};

use crate::{
    Error, Result,
    backend::LoadOptions,
    decode::drill::Drill,
    panics::contain,
    recovery::Recovery,
    report::Outbox,
    speech::{Job, Speech},
};

/// Replies get this share of the time that speech takes. Speech gets more, since a pause in it is heard.
const CHAT_SHARE: f32 = 0.5;
/// A step can outlast many slices. Speech makes up for no more than this of it.
const MOST_OWED: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct SpeechJobs {
    models: Speech,
    /// The next to be advanced comes first.
    queue: VecDeque<Running>,
    /// When the replies have had their share.
    next_slice: Option<Instant>,
}

struct Running {
    id: RequestId,
    job: Job,
    drill: Drill,
    cancel: Arc<AtomicBool>,
}

impl Running {
    fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }
}

impl SpeechJobs {
    /// Nothing may be in flight.
    pub fn begin(
        &mut self,
        request: SpeechRequest,
        options: Result<LoadOptions>,
        cancel: Arc<AtomicBool>,
        out: &mut Outbox,
    ) {
        let (id, drill) = (request.id, Drill(request.fault));
        self.next_slice.take_if(|_| self.queue.is_empty());
        match contain(|| self.models.begin(request, &options?)) {
            Ok(job) => self.queue.push_back(Running { id, job, drill, cancel }),
            Err(error) => out.refuse(id, &error),
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn is_due(&self, beside_chat: bool) -> bool {
        let waits = beside_chat && self.next_slice.is_some_and(|time| Instant::now() < time);
        self.queue.iter().any(|running| !waits || running.is_cancelled())
    }

    /// Nothing may be in flight.
    pub fn advance(&mut self, out: &mut Outbox) {
        let next = self.queue.iter().position(Running::is_cancelled).unwrap_or(0);
        let Some(mut running) = self.queue.remove(next) else { return };
        let (id, started) = (running.id, Instant::now());
        let emit = |output| out.send(Event::Speech { id, output });
        let is_done = contain(|| Ok(running.is_cancelled() || running.job.advance(emit)?));
        let owed = self.next_slice.map_or(Duration::ZERO, |due| (started - due).min(MOST_OWED));
        self.next_slice = Some(started - owed + started.elapsed().mul_f32(1.0 + CHAT_SHARE));
        let ending = match is_done {
            Ok(_) if running.is_cancelled() => Ok(FinishReason::Cancelled),
            Ok(true) => Ok(FinishReason::Stop),
            Ok(false) => return self.queue.push_back(running),
            Err(error) => Err(error),
        };
        let harmless = matches!(ending, Ok(_) | Err(Error::Known(_)));
        Recovery::begin(ending, harmless, &[running.drill])
            .conclude(vec![(id, Stats::default())], out);
    }

    pub fn bytes_outside_mlx(&self) -> usize {
        self.models.bytes_outside_mlx()
    }
}
