//! The loop that joins the app to a real terminal, the engine and signals.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use audio::Devices;
use hub::Hub;
use protocol::Events;
use rustix::process::Signal;
use server::Switchboard;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    time::{Instant, sleep_until},
};

use crate::{
    Options,
    app::{App, Effect, Mail, Surroundings},
    terminal::{Input, Terminal, programs},
    theme::Depth,
};

/// While a reply streams the engine wants every core, so it is drawn no more often than this.
const STREAM_FRAME: Duration = Duration::from_millis(50);
const FRAME: Duration = Duration::from_millis(8);

/// Runs the chat until the user quits or a signal ends it. Call it on the main thread.
pub async fn run(options: Options) -> Result<()> {
    let (board, engine) = Switchboard::start(options.engine)?;
    let mut options = Options { engine, ..options };
    let outcome = chat(&mut options, board).await;
    options.engine.shut_down().await;
    outcome
}

async fn chat(options: &mut Options, board: Switchboard) -> Result<()> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "the chat needs a terminal; in a pipe, use `mlxchat run`"
    );
    let (hub, depth, devices) = (Hub::from_env(), Depth::from_env(), Devices::System);
    let (mut app, mail) = App::start(options, Surroundings { hub, depth, devices, board })?;
    let outcome = interact(&mut app, &mut options.engine.events, mail).await;
    let saved = app.close().context("the last changes were not saved");
    outcome.and(saved)
}

async fn interact(
    app: &mut App,
    events: &mut Events,
    mut mail: UnboundedReceiver<Mail>,
) -> Result<()> {
    let listen = |which: Signal| signal(SignalKind::from_raw(which.as_raw()));
    let (mut terminate, mut hang_up) = (listen(Signal::TERM)?, listen(Signal::HUP)?);
    let (mut interrupt, mut quit) = (listen(Signal::INT)?, listen(Signal::QUIT)?);
    let mut resumed = listen(Signal::CONT)?;
    let (sender, mut inputs) = unbounded_channel();
    let mut terminal = Terminal::open(sender).context("the terminal cannot be used")?;

    let (mut frame_due, mut last_frame) = (Some(Instant::now()), Instant::now());
    let mut tick_due = None;
    let mut engine_gone = false;
    loop {
        if frame_due.is_some_and(|due| due <= Instant::now()) {
            while let Ok(event) = events.try_recv() {
                app.hear(event);
            }
            terminal.draw(app.config.mouse(), |frame| app.draw(frame))?;
            app.save();
            app.read_ahead();
            (frame_due, last_frame) = (None, Instant::now());
        }
        tick_due = app.tick_interval().map(|interval| tick_due.unwrap_or(last_frame + interval));
        let next_frame = last_frame + if app.is_streaming() { STREAM_FRAME } else { FRAME };
        let wake =
            frame_due.or(tick_due.into_iter().chain(app.ahead.due().map(Instant::from_std)).min());
        // `false` for what can wait for the next frame.
        let at_once = tokio::select! {
            biased;
            _ = terminate.recv() => return Ok(()),
            _ = hang_up.recv() => return Ok(()),
            // While the editor has the terminal, Ctrl+C and Ctrl+\ are meant for it.
            _ = interrupt.recv() => if terminal.is_taken() { return Ok(()) } else { false },
            _ = quit.recv() => if terminal.is_taken() { return Ok(()) } else { false },
            _ = resumed.recv() => terminal.is_taken() && terminal.recover().map(|()| true)?,
            Some(input) = inputs.recv() => {
                if input == Input::Resize && terminal.is_taken() {
                    // Shrinking and growing back between two frames loses cells unseen.
                    terminal.forget_screen()?;
                }
                app.input(input);
                inputs.is_empty()
            }
            Some(letter) = mail.recv() => {
                letter(app);
                false
            }
            // Events wait in the channel while a frame is due, so that tokens wake nothing.
            event = events.recv(), if frame_due.is_none() && !engine_gone => {
                engine_gone = event.map(|event| app.hear(event)).is_none();
                false
            }
            () = sleep_until(wake.unwrap_or(next_frame)), if wake.is_some() => true,
        };
        if tick_due.is_some_and(|due| due <= Instant::now()) {
            tick_due = None;
            app.tick();
        }
        frame_due = Some(if at_once { Instant::now() } else { frame_due.unwrap_or(next_frame) });

        for effect in std::mem::take(&mut app.effects) {
            match effect {
                Effect::Quit => return Ok(()),
                Effect::Redraw => terminal.forget_screen()?,
                Effect::Resume => terminal.take()?,
                Effect::Suspend => {
                    app.save();
                    terminal.suspend()?;
                }
                Effect::Edit(text) => {
                    terminal.release();
                    app.post.spawn(move || programs::edit(&text), App::edited_outside);
                }
                Effect::Copy { text, what } => {
                    terminal.copy(&text)?;
                    app.post.spawn(
                        move || programs::copy(&text),
                        move |app, sure| app.copied(&what, sure),
                    );
                }
            }
        }
    }
}
