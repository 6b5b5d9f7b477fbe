//! How an error ends the process.

use std::process::ExitCode;

use protocol::Failure;

use crate::output;

/// The ways to end that are not plain failures.
#[derive(Debug, thiserror::Error)]
pub enum Exit {
    #[error("{0}")]
    Usage(String),
    #[error("interrupted")]
    Interrupted,
    /// Whoever reads stdout has had enough, as `head` does.
    #[error("the output was closed")]
    OutputClosed,
}

pub fn usage(problem: impl ToString) -> anyhow::Error {
    Exit::Usage(problem.to_string()).into()
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    let status = match error.downcast_ref() {
        Some(Exit::OutputClosed) => return ExitCode::SUCCESS,
        // What a shell reports for SIGINT.
        Some(Exit::Interrupted) => return ExitCode::from(130),
        Some(Exit::Usage(_)) => ExitCode::from(2),
        None => ExitCode::FAILURE,
    };
    output::note(format!("error: {error:#}"));
    if let Some(failure) = error.downcast_ref::<Failure>().filter(|f| !f.advice.is_empty()) {
        output::note(&failure.advice);
    }
    status
}
