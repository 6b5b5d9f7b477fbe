//! The runner's side of the pipes: commands in and reports out, one JSON value to a line.

use std::{
    fs::File,
    io::{self, BufRead, BufWriter, Write},
    os::fd::AsFd,
    process::ExitCode,
    sync::{Arc, Mutex, PoisonError},
};

use protocol::{Command, Failure, FailureKind, Hosting, RequestId};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    platform,
    report::{Outbox, Report},
    thread::EngineThread,
    tuning,
};

pub fn write_message(pipe: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut pipe = BufWriter::new(pipe);
    serde_json::to_writer(&mut pipe, message)?;
    pipe.write_all(b"\n").and_then(|()| pipe.flush())
}

/// Ends at the first line that cannot be read, such as one that a dying process cut short.
pub fn read_messages<T: DeserializeOwned>(pipe: impl BufRead) -> impl Iterator<Item = T> {
    pipe.lines().map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

/// The whole life of a runner process.
pub fn run_runner() -> ExitCode {
    platform::become_runner();
    for signal in [libc::SIGSEGV, libc::SIGBUS] {
        // Rust's handler would swallow the first one that another process sends.
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    match relay() {
        // The app is gone and the engine may be stuck, so nothing waits for it.
        // SAFETY: it only ends the process.
        Ok(_engine) => unsafe { libc::_exit(0) },
        Err(error) => {
            eprintln!("the runner could not start: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Returns when the app has closed the pipe.
fn relay() -> io::Result<EngineThread> {
    // Whatever a library prints joins the log, and cannot garble a report.
    let reports = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // The app kills a runner once this closes, which must not be before an error is printed.
    let reports: &File = Box::leak(Box::new(reports));
    rustix::stdio::dup2_stdout(io::stderr())?;

    let Some(Command::Configure(settings)) = read_messages(io::stdin().lock()).next() else {
        return Err(io::Error::other("it is only for mlxchat itself to start"));
    };
    tuning::prove_cuda().map_err(|error| io::Error::other(error.cause()))?;
    let reports = Arc::new(Mutex::new(reports));
    let report = move |news: Vec<Report>| {
        _ = write_message(*reports.lock().unwrap_or_else(PoisonError::into_inner), &news)
    };
    let mut engine = EngineThread::spawn(Hosting::Runner, settings, report.clone())?;
    for line in io::stdin().lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(command) => engine.send(command),
            Err(_) => match refusal(&line) {
                Some(refusal) => report(refusal.0),
                None => break,
            },
        }
    }
    Ok(engine)
}

/// JSON has no NaN, and its reader has a greatest depth. Such a request must not end all the others.
fn refusal(line: &str) -> Option<Outbox> {
    #[derive(Deserialize)]
    enum Addressed {
        Generate { id: RequestId },
        ReadAhead { id: RequestId },
        Speech { id: RequestId },
    }
    let (Addressed::Generate { id } | Addressed::ReadAhead { id } | Addressed::Speech { id }) =
        serde_json::from_str(line).ok()?;
    let message =
        "the request has a number that is not finite, or a schema that is nested too deeply";
    let mut out = Outbox::default();
    out.refuse(id, &Failure::new(FailureKind::BadInput, message, "Check its values.").into());
    Some(out)
}
