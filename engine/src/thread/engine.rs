//! The engine thread's loop.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::AtomicBool, mpsc::Sender},
    time::Instant,
};

use kernels::Isa;
use mlx_bridge::runtime;
use protocol::{
    Command, Event, Failure, FailureKind, FinishReason, ModelSpec, Request, RequestId, Stats,
};

use super::{
    Errand, Letter,
    line::{Line, Watcher},
    speech_jobs::SpeechJobs,
};
use crate::{
    Result,
    backend::{LoadOptions, LoadWatcher},
    decode::Ticket,
    load::{Loaded, load},
    panics::contain,
    tuning::Device,
};

pub struct Engine {
    line: Line,
    errands: Sender<Errand>,
    /// The requests that the other thread has.
    preparing: HashSet<RequestId>,
    /// Made when first needed. Its pool serves every model.
    options: Option<LoadOptions>,
    model: Option<Loaded>,
    speech: SpeechJobs,
}

impl Engine {
    pub fn new(line: Line, errands: Sender<Errand>) -> Self {
        let (preparing, speech) = Default::default();
        Self { line, errands, preparing, options: None, model: None, speech }
    }

    pub fn serve(mut self) {
        self.line.apply_settings();
        loop {
            match self.line.next_letter(!self.is_chatting() && !self.speech.is_busy()) {
                Some(Letter::Command(Command::Shutdown, _)) => break,
                Some(Letter::Command(command, stop)) => self.obey(command, stop),
                Some(Letter::Prepared(id, job)) => match (self.preparing.remove(&id), job) {
                    (true, Ok(job)) => self.model.as_mut().map_or((), |m| m.decoder.submit(*job)),
                    (true, Err(error)) => self.line.out.refuse(id, &error),
                    (false, _) => {}
                },
                None => self.work(),
            }
        }
        let _ = mlx_bridge::try_synchronize();
        drop((self.model, self.speech));
        let _ = runtime::try_clear_streams();
    }

    fn is_chatting(&self) -> bool {
        self.model.as_ref().is_some_and(|model| model.decoder.is_busy())
    }

    fn obey(&mut self, command: Command, stop: Arc<AtomicBool>) {
        match command {
            Command::Load(spec) => self.load(spec, &stop),
            Command::Generate(request) => self.prepare(request, stop, false),
            Command::ReadAhead(request) => self.prepare(request, stop, true),
            Command::Speech(request) => {
                self.land();
                let options = self.options();
                self.speech.begin(*request, options, stop, &mut self.line.out);
            }
            Command::Cancel(id) if self.preparing.remove(&id) => {
                let (reason, stats) = (FinishReason::Cancelled, Stats::default());
                self.line.out.send(Event::Finished { id, reason, stats });
            }
            Command::Configure(settings) => {
                self.land();
                self.line.settings = settings;
                self.line.apply_settings();
            }
            Command::Report => self.line.send_status(),
            Command::Cancel(_) | Command::Restart | Command::Shutdown => {}
        }
    }

    fn prepare(&mut self, request: Box<Request>, cancel: Arc<AtomicBool>, reading_ahead: bool) {
        let Some(Loaded { info, preparer, .. }) = &self.model else {
            let failure = Failure::new(FailureKind::Model, "no model is loaded", "Choose a model.");
            return self.line.out.refuse(request.id, &failure.into());
        };
        self.preparing.insert(request.id);
        let ticket = Ticket { request, cancel, reading_ahead, arrived: Instant::now() };
        let _ = self.errands.send((ticket, Arc::clone(preparer), info.context));
    }

    /// A slice of speech if one is due, and else a step.
    fn work(&mut self) {
        if self.speech.is_due(self.is_chatting()) {
            self.land();
            self.speech.advance(&mut self.line.out);
        } else {
            self.settle();
            if let Some(Loaded { decoder, .. }) = &mut self.model {
                decoder.admit(&mut self.line.out);
                self.line.flush();
                decoder.step(true, &mut self.line.out);
            }
            self.settle();
        }
        self.measure();
    }

    /// Reads the step in flight, so that the backend is free for something else.
    fn land(&mut self) {
        if let Some(model) = self.model.as_mut().filter(|model| model.decoder.is_in_flight()) {
            model.decoder.step(false, &mut self.line.out);
        }
        self.settle();
    }

    /// Ends the replies that are over, and only then writes their files.
    fn settle(&mut self) {
        if let Some(Loaded { decoder, .. }) = &mut self.model {
            decoder.retire(&mut self.line.out);
            self.line.flush();
            decoder.save(&mut self.line.out);
        }
    }

    fn options(&mut self) -> Result<LoadOptions> {
        let mut options = match &self.options {
            Some(options) => options.clone(),
            None => {
                self.options.insert(LoadOptions::new(Isa::best(), self.line.threads())?).clone()
            }
        };
        options.weight_cache = self.line.settings.weight_cache.clone();
        Ok(options)
    }

    fn load(&mut self, spec: ModelSpec, stop: &AtomicBool) {
        let (backend, limit) = (self.line.settings.backend, self.line.settings.limits.memory);
        let options = self.options();
        let mut watcher = Watcher::new(&mut self.line, &spec, stop);
        let outcome = contain(|| {
            watcher.progress(0.0)?;
            load(&mut self.model, &spec, Device::choose(backend)?, limit, &options?, &mut watcher)
        });
        self.measure();
        let event = match outcome {
            Ok(info) => Event::Loaded(info),
            Err(error) => {
                let _ = mlx_bridge::try_synchronize();
                Event::LoadFailed { model: spec, failure: self.line.out.traced(None, &error) }
            }
        };
        self.line.out.send(event);
    }

    fn measure(&mut self) {
        let chat = self.model.as_ref().map_or(0, |model| model.decoder.bytes_outside_mlx());
        self.line.note_memory(chat + self.speech.bytes_outside_mlx());
    }
}
