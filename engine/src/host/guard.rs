//! Stops an engine that keeps failing, so that it cannot restart for ever.

use protocol::{Failure, FailureKind};

/// Failures with no finished reply between them.
const LIMIT: u8 = 8;

#[derive(Default)]
pub struct Guard {
    failures: u8,
    halt: Option<Failure>,
}

impl Guard {
    pub fn halt(&self) -> Option<&Failure> {
        self.halt.as_ref()
    }

    /// Returns the halt if this failure brings it about. Only the engine's own faults count.
    pub fn count(&mut self, failure: Failure) -> Option<Failure> {
        self.failures = self.failures.saturating_add(failure.kind.is_engine_fault().into());
        if self.failures < LIMIT {
            return None;
        }
        let message =
            format!("the engine has stopped after {LIMIT} failures in a row; the last: {failure}");
        let advice = "Look in the log for the cause, then restart the engine.";
        let halt = Failure::new(FailureKind::Halted, message, advice);
        Some(self.halt.insert(Failure { setting: failure.setting, ..halt }).clone())
    }
}
