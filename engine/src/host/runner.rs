//! The app's side of a runner process: starting it, talking to it, and finding out what killed it.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, Read},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{self, Child, ExitStatus},
    sync::mpsc::{self, Sender},
    thread::{self, JoinHandle},
};

use protocol::{Command, EngineSettings, Failure, FailureKind};
use rustix::process::Signal;

use super::{
    HostLine, RUNNER_ARGUMENT,
    relay::{read_messages, write_message},
};
use crate::tuning;

const LAST_LINES: usize = 3;
const LINE_BYTES: u64 = 400;

pub struct Runner {
    process: Process,
    commands: Sender<Command>,
    last_words: JoinHandle<String>,
}

/// Killed when dropped: a runner holds nothing that needs saving.
struct Process(Child);

impl Process {
    fn end(&mut self) -> io::Result<ExitStatus> {
        let _ = self.0.kill();
        self.0.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

impl Runner {
    /// On Linux the runner dies with the calling thread.
    pub fn spawn(program: &Path, settings: &EngineSettings, line: HostLine) -> io::Result<Self> {
        let ((stdin, to_runner), (reports, stdout), (prints, stderr)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let mut command = process::Command::new(program);
        // In a group of its own, the terminal's Ctrl+C and Ctrl+Z do not reach it.
        command
            .arg0("mlxchat")
            .arg(RUNNER_ARGUMENT)
            .process_group(0)
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr);
        for (name, value) in tuning::environment(settings) {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let process = Process(command.spawn()?);
        drop(command);

        let named = |name: &str| thread::Builder::new().name(format!("runner {name}"));
        // A thread of its own writes, so that a stuck runner cannot block the supervisor.
        let (commands, outbox) = mpsc::channel();
        named("input").spawn(move || {
            outbox.iter().try_for_each(|command| write_message(&to_runner, &command))
        })?;
        named("output").spawn(move || {
            read_messages(BufReader::new(reports)).for_each(|report| line.report(report))
        })?;
        let last_words = named("prints").spawn(move || log_prints(BufReader::new(prints)))?;
        let runner = Self { process, commands, last_words };
        runner.send(Command::Configure(settings.clone()));
        Ok(runner)
    }

    pub fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    pub fn autopsy(mut self) -> Failure {
        let status = self.process.end();
        let last_words = self.last_words.join().unwrap_or_default();
        let how = status.as_ref().map_or_else(ToString::to_string, ToString::to_string);
        let mut message = format!("the engine's process died ({how})");
        if !last_words.is_empty() {
            message += &format!("; its last words: {last_words}");
        }
        if status.is_ok_and(|status| status.signal() == Some(Signal::KILL.as_raw())) {
            let advice = "Try again. If nobody killed it, memory ran out: use a smaller context, fewer bits or a smaller model.";
            return Failure::new(FailureKind::Crash, message, advice).concerning("context");
        }
        Failure::new(
            FailureKind::Crash,
            message,
            "Try again. If it repeats, the log has the details.",
        )
    }
}

/// Logs what the runner prints, and returns the end of it.
fn log_prints(mut prints: impl BufRead) -> String {
    let (mut latest, mut line) = (VecDeque::new(), Vec::new());
    while prints.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|bytes| bytes > 0)
    {
        let text = String::from_utf8_lossy(&line).trim().to_owned();
        line.clear();
        if !text.is_empty() {
            tracing::warn!("the runner printed: {text}");
            latest.push_back(text);
            latest.drain(..latest.len().saturating_sub(LAST_LINES));
        }
    }
    Vec::from(latest).join(" / ")
}
