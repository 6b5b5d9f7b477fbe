//! What follows every request, however it ended. All cleanups run, and the first cause is the one reported.

use mlx_bridge::{Array, try_matmul, try_synchronize};
use protocol::{Event, FinishReason, RequestId, Stats};

use crate::{
    Error, Result,
    decode::drill::Drill,
    panics::{contain, kernel_failure},
    report::Outbox,
};

pub struct Recovery {
    /// An error here is the first cause.
    ending: Result<FinishReason>,
    later_errors: Vec<Error>,
    /// Whether nothing can be trusted that no read has confirmed.
    pub spoilt: bool,
    probe_must_fail: bool,
}

impl Recovery {
    /// Waits for the work in flight, and finds out what became of it. An ending is `harmless` if it
    /// cannot have disturbed that work.
    pub fn begin(ending: Result<FinishReason>, harmless: bool, drills: &[Drill]) -> Self {
        let probe_must_fail = drills.iter().any(|drill| drill.spoils_probe());
        let mut recovery =
            Self { ending, later_errors: Vec::new(), spoilt: !harmless, probe_must_fail };
        recovery.spoilt |= !recovery.attempt(|| Ok(try_synchronize()?));
        if let Some(origin) = kernel_failure() {
            recovery.spoilt = true;
            // What MLX threw, or the garbage that was read, was only the echo of this.
            let is_echo =
                |error: &Error| error.cause() == origin.cause() || matches!(error, Error::Known(_));
            match &recovery.ending {
                Err(error) if !is_echo(error) => recovery.later_errors.push(origin),
                _ => recovery.ending = Err(origin),
            }
        }
        for drill in drills {
            recovery.spoilt |= !recovery.attempt(|| Ok(drill.cleanup()?));
        }
        recovery
    }

    pub fn has_failed(&self) -> bool {
        self.ending.is_err()
    }

    /// Gives an ending of `vague` the reason `exact`.
    pub fn rename(&mut self, vague: FinishReason, exact: FinishReason) {
        self.ending
            .iter_mut()
            .filter(|reason| **reason == vague)
            .for_each(|reason| *reason = exact);
    }

    /// Runs a cleanup, and says whether it succeeded.
    pub fn attempt(&mut self, cleanup: impl FnOnce() -> Result<()>) -> bool {
        let Err(error) = contain(cleanup) else { return true };
        match self.ending {
            Ok(_) => self.ending = Err(error),
            Err(_) => self.later_errors.push(error),
        }
        false
    }

    /// Probes the backend if it is in doubt, and ends the requests.
    pub fn conclude(mut self, requests: Vec<(RequestId, Stats)>, out: &mut Outbox) {
        let probe = if self.probe_must_fail { || check_square([0.0; 4]) } else { probe };
        let broken = self.spoilt && !self.attempt(probe);
        let first = requests.first().map(|(id, _)| *id);
        for error in self.later_errors {
            out.warn(first, format!("a cleanup failed as well: {error}"));
        }
        match self.ending {
            Ok(reason) => requests
                .into_iter()
                .for_each(|(id, stats)| out.send(Event::Finished { id, reason, stats })),
            Err(error) => out.fail(requests, &error, broken),
        }
    }
}

/// Asks the backend something whose answer is known.
pub fn probe() -> Result<()> {
    check_square([1.0, 2.0, 3.0, 4.0])
}

fn check_square(values: [f32; 4]) -> Result<()> {
    let square = Array::try_from_slice(&values, &[2, 2])?;
    match try_matmul(&square, &square)?.try_to_vec::<f32>()?[..] {
        [7.0, 10.0, 15.0, 22.0] => Ok(()),
        _ => Err(mlx_bridge::Error::new("it multiplies wrongly since the last failure").into()),
    }
}
