//! `mlxchat serve`: the OpenAI API, until a signal ends it.

use std::process::{self, ExitCode};

use anyhow::{Result, bail};
use config::{Setting, Source};
use hub::Located;
use protocol::{Command, Event, Handle, ModelSpec};
use server::{Options, Server, Switchboard};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    app::{App, block_on, fault_plan},
    options::{EngineOptions, ReplyOptions},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on. Any but loopback needs an API key [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    host: Option<String>,
    /// 0 takes any free port [default: 8080]
    #[arg(long, value_name = "N")]
    port: Option<String>,
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    reply: ReplyOptions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let own = [("host", &args.host), ("port", &args.port)];
    let app = App::load_with(&args.engine, &args.reply, &own)?.warning_of_problems();
    let options = Options { faults: fault_plan()?, ..Options::new(&app.config, app.hub()) };
    let is_named = app.config.get(Setting::find("model")?, None).source != Source::Default;
    let model = default_model(&app, is_named)?;
    let (engine, _log) = app.start_engine(model.as_ref().map(|model| &*model.name))?;
    let (board, mut engine) = Switchboard::start(engine)?;
    block_on(async {
        let served = serve(&board, &mut engine, options, model, is_named).await;
        engine.shut_down().await;
        served
    })?;
    Ok(ExitCode::SUCCESS)
}

/// One that is only the last used is not fetched again, and may be done without.
fn default_model(app: &App, is_named: bool) -> Result<Option<ModelSpec>> {
    if !is_named && !matches!(app.locate_model(), Ok(Located::OnDisk { .. })) {
        return Ok(None);
    }
    let model = app.model()?;
    if model.remote.is_some() {
        bail!("{} is on a remote, and only local models are served: name one with -m", model.name);
    }
    // A draft that is named is fetched, or found wanting, before any client asks.
    app.draft(&model)?;
    Ok(Some(model))
}

async fn serve(
    board: &Switchboard,
    engine: &mut Handle,
    options: Options,
    model: Option<ModelSpec>,
    mut must_load: bool,
) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut restart = signal(SignalKind::user_defined1())?;
    let is_exposed = !options.address.ip().to_canonical().is_loopback();
    let server = Server::open(board, options, model.clone())?;
    output::print(&format!("Serving the OpenAI API at {}\n", server.url()))?;
    if is_exposed {
        output::warn("this is plain HTTP, so the network can read the key and the chats");
    }
    model.into_iter().for_each(|model| engine.commands.send(Command::Load(model)));
    loop {
        tokio::select! {
            _ = interrupt.recv() => break,
            _ = terminate.recv() => break,
            _ = restart.recv() => engine.commands.send(Command::Restart),
            event = engine.events.recv() => match event {
                Some(Event::LoadFailed { failure, .. }) if must_load => return Err(failure.into()),
                Some(event) => {
                    must_load &= !matches!(event, Event::Loaded(_));
                    tell(event);
                }
                None => bail!("the engine has ended; see `mlxchat logs`"),
            },
        }
    }
    server.stop();
    Ok(())
}

fn tell(event: Event) {
    match event {
        Event::Loaded(info) => output::note(format!(
            "Loaded {} at {} bits, with a context of {} tokens",
            info.spec.name, info.bits, info.context
        )),
        Event::LoadFailed { model, failure } => {
            output::warn(format!("cannot load {}: {failure}. {}", model.name, failure.advice));
        }
        Event::Status(status) => output::warn_of_backend(&status),
        Event::Halted(failure) => {
            output::warn(format!("{failure}. `kill -USR1 {}` starts it again.", process::id()));
        }
        _ => {}
    }
}
