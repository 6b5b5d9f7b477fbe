//! Where the engine thread lives: in a runner process, or in the app's own. Either way a supervisor
//! stands between it and the front end.

mod guard;
mod journal;
mod relay;
mod runner;
mod supervisor;

use std::{
    env, io,
    path::{Path, PathBuf},
    sync::mpsc::{self, Sender},
    thread,
};

use protocol::{Command, Commands, EngineSettings, Failure, FailureKind, Handle, Hosting};
pub use relay::run_runner;
pub use supervisor::MOST_AT_ONCE;

use self::{runner::Runner, supervisor::Supervisor};
use crate::{platform, report::Report, thread::EngineThread, tuning};

/// The first argument with which the app starts itself as a runner; it must then call [`run_runner`].
pub const RUNNER_ARGUMENT: &str = "--as-runner";

/// Starts the engine and returns at once. The engine shuts down when told to, or when the last
/// [`Commands`] is dropped.
///
/// In process, the knobs go into this process's environment, so no other thread may be running yet.
pub fn start(hosting: Hosting, settings: EngineSettings) -> io::Result<Handle> {
    if hosting == Hosting::Runner {
        return start_with_runner(&platform::own_program()?, settings);
    }
    for (name, value) in tuning::environment(&settings).collect::<Vec<_>>() {
        // SAFETY: no other thread exists to read the environment.
        unsafe {
            match value {
                Some(value) => env::set_var(name, value),
                None => env::remove_var(name),
            }
        }
    }
    supervise(None, settings)
}

/// For a program other than mlxchat itself, which names the mlxchat binary that is to be its runner.
pub fn start_with_runner(program: &Path, settings: EngineSettings) -> io::Result<Handle> {
    supervise(Some(program.to_owned()), settings)
}

fn supervise(runner: Option<PathBuf>, settings: EngineSettings) -> io::Result<Handle> {
    let (mailbox, mail) = mpsc::channel();
    let (sender, events) = tokio::sync::mpsc::unbounded_channel();
    let supervisor = Supervisor::new(runner, settings, mailbox.clone(), sender);
    thread::Builder::new().name("supervisor".into()).spawn(move || supervisor.serve(&mail))?;
    let front = FrontEnd(mailbox);
    Ok(Handle { commands: Commands::new(move |command| front.send(command)), events })
}

/// What reaches the supervisor.
enum Mail {
    Command(Command),
    /// With the serial number of the host that sent it, since a replaced one may still be talking.
    Reports(u64, Vec<Report>),
    Exited(u64),
}

struct FrontEnd(Sender<Mail>);

impl FrontEnd {
    fn send(&self, command: Command) {
        let _ = self.0.send(Mail::Command(command));
    }
}

impl Drop for FrontEnd {
    fn drop(&mut self) {
        self.send(Command::Shutdown);
    }
}

/// A running engine thread. Dropping it ends the thread.
enum Host {
    Runner(Runner),
    InProcess(EngineThread),
}

impl Host {
    fn start(
        runner: Option<&Path>,
        settings: &EngineSettings,
        serial: u64,
        mailbox: &Sender<Mail>,
    ) -> Result<Self, Failure> {
        let line = HostLine { serial, mailbox: mailbox.clone() };
        let host = match runner {
            Some(program) => Runner::spawn(program, settings, line).map(Self::Runner),
            None => EngineThread::spawn(Hosting::InProcess, settings.clone(), move |report| {
                line.report(report)
            })
            .map(Self::InProcess),
        };
        host.map_err(|error| {
            let advice = "The system may be short of memory or processes.";
            Failure::new(
                FailureKind::Crash,
                format!("the engine could not be started: {error}"),
                advice,
            )
        })
    }

    fn send(&mut self, command: Command) {
        match self {
            Self::Runner(runner) => runner.send(command),
            Self::InProcess(thread) => thread.send(command),
        }
    }

    /// Why it has ended.
    fn autopsy(self) -> Failure {
        match self {
            Self::Runner(runner) => runner.autopsy(),
            Self::InProcess(_) => Failure::new(
                FailureKind::Panic,
                "the engine's thread ended unexpectedly",
                "Try again.",
            ),
        }
    }
}

/// A host's way to the supervisor. Dropping it says that the host has ended.
struct HostLine {
    serial: u64,
    mailbox: Sender<Mail>,
}

impl HostLine {
    fn report(&self, reports: Vec<Report>) {
        let _ = self.mailbox.send(Mail::Reports(self.serial, reports));
    }
}

impl Drop for HostLine {
    fn drop(&mut self) {
        let _ = self.mailbox.send(Mail::Exited(self.serial));
    }
}
