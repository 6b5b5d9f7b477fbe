//! Requests that the engine is working on for one client.

use std::sync::Arc;

use protocol::{Command, Event, FinishReason, RequestId};

use super::{Service, error::ApiError};
use crate::switchboard::Ticket;

/// Dropping it stops them.
pub struct Job {
    service: Arc<Service>,
    ticket: Ticket,
    /// The event that came while the start was awaited.
    first: Option<Event>,
    unfinished: usize,
}

impl Job {
    /// Returns at the engine's first word, so that a refusal can still set the HTTP status.
    pub async fn start(service: &Arc<Service>, mut work: Vec<Command>) -> Result<Self, ApiError> {
        let mut ids = Vec::new();
        for command in &mut work {
            let (id, fault) = match command {
                Command::Generate(request) => (request.id, &mut request.fault),
                Command::Speech(request) => (request.id, &mut request.fault),
                _ => continue,
            };
            *fault = service.faults.lock().take_next();
            ids.push(id);
        }
        let (unfinished, ticket) = (ids.len(), service.board.submit(ids, work)?);
        let mut job = Self { service: service.clone(), ticket, first: None, unfinished };
        job.first = job.next().await?;
        Ok(job)
    }

    pub fn ids(&self) -> &[RequestId] {
        &self.ticket.ids
    }

    /// The next event, until every request has ended. A failure is an error. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>, ApiError> {
        if self.first.is_some() || self.unfinished == 0 {
            return Ok(self.first.take());
        }
        let event = tokio::select! {
            biased;
            event = self.ticket.events.recv() => event,
            () = self.service.stopped() => None,
        };
        match event {
            None | Some(Event::Finished { reason: FinishReason::Cancelled, .. }) => {
                Err(ApiError::stopping())
            }
            Some(Event::Failed { failure, .. }) => Err(failure.into()),
            Some(event) => {
                self.unfinished -= usize::from(event.ends().is_some());
                Ok(Some(event))
            }
        }
    }
}
