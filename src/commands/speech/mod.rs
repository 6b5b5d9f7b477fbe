//! What the speech commands share: their settings, their model and their way through the engine.

pub mod speak;
pub mod transcribe;

use anyhow::{Result, bail};
use hub::Cancel;
use protocol::{Command, Event, FinishReason, Handle, SpeechOutput, SpeechRequest, SpeechTask};

use super::pull;
use crate::{
    app::{App, fault_plan},
    options::{Given, HostOptions},
    output,
};

const STANDARD_STREAM: &str = "-";

fn load(host: HostOptions, own: &[Given]) -> Result<App> {
    Ok(App::load_with(&host.into(), &Default::default(), own)?.warning_of_problems())
}

/// Downloads the model first if it is not on disk.
fn request(app: &App, model: &str, files: &[&str], task: SpeechTask) -> Result<SpeechRequest> {
    let fault = fault_plan()?.take_next();
    let fetch = |progress: &mut dyn FnMut(&_)| {
        app.hub().fetch_files(model, files, &Cancel::default(), progress)
    };
    Ok(SpeechRequest { fault, ..SpeechRequest::new(pull::with_bar(model, fetch)?, task) })
}

async fn follow(
    engine: &mut Handle,
    request: SpeechRequest,
    mut listen: impl FnMut(SpeechOutput) -> Result<()>,
) -> Result<()> {
    engine.commands.send(Command::Speech(Box::new(request)));
    while let Some(event) = engine.events.recv().await {
        match event {
            Event::Status(status) => output::warn_of_backend(&status),
            Event::Speech { output, .. } => listen(output)?,
            Event::Finished { reason: FinishReason::Cancelled, .. } => break,
            Event::Finished { .. } => return Ok(()),
            Event::Failed { failure, .. } => return Err(failure.into()),
            _ => {}
        }
    }
    bail!("the engine ended before it had finished; see `mlxchat logs`")
}
