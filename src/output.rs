//! Everything that the commands write or ask goes through here.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::Once,
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use protocol::Status;
use serde::Serialize;

use crate::exit::{Exit, usage};

/// Writes to stdout: exactly to a file or a pipe, and without control codes to a terminal.
pub fn print(text: &str) -> Result<()> {
    let shown = io::stdout().is_terminal().then(|| harmless(text));
    print_bytes(shown.as_deref().unwrap_or(text).as_bytes())
}

/// The caller sees to it that they are fit for a terminal, or do not reach one.
pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Exit::OutputClosed.into()),
        written => written.context("cannot write the output"),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&(serde_json::to_string(value)? + "\n"))
}

/// Writes a line to stderr.
pub fn note(text: impl Display) {
    // There is nowhere left to report that stderr has failed.
    let _ = writeln!(io::stderr(), "{}", harmless(&text.to_string()));
}

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Passes on what the engine has to say of its backend, though each new runner says it again.
pub fn warn_of_backend(status: &Status) {
    static SAID: Once = Once::new();
    status.notice.iter().for_each(|notice| SAID.call_once(|| warn(notice)));
}

/// A line of progress, drawn only if it `is_wanted` and stderr is a terminal, and wiped when dropped.
pub fn status_line(is_wanted: bool) -> Result<ProgressBar> {
    let line = if is_wanted { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
    Ok(line.with_style(ProgressStyle::with_template("{msg}")?))
}

/// Asks a question whose default answer is no.
pub fn confirm(question: &str) -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(usage(format!("{question} There is no terminal to ask on: pass --yes")));
    }
    write!(io::stderr(), "{} [y/N] ", harmless(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Keeps line feeds and tabs, and shows every other control code as a symbol.
fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for piece in text.replace('\r', "").split_inclusive(['\n', '\t']) {
        let body = piece.trim_end_matches(['\n', '\t']);
        shown.extend([&tui::printable(body), &piece[body.len()..]]);
    }
    shown
}
