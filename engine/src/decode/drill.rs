//! Carries out a request's fault drill, with real exceptions at the places where MLX raises them.

use mlx_bridge::{Array, Result, drill};
use protocol::{Fault, FaultKind};

#[derive(Clone, Copy)]
pub struct Drill(pub Option<Fault>);

#[derive(Clone, Copy)]
pub enum Step {
    Prefill(usize),
    /// It is fed `rows` tokens, from the reply's `index`th on.
    Decode {
        index: usize,
        rows: usize,
    },
}

impl Drill {
    fn due(self, step: Step) -> Option<FaultKind> {
        let fault = self.0?;
        let (steps, in_prefill) = match step {
            Step::Prefill(chunk) => (chunk..chunk + 1, true),
            Step::Decode { index, rows } => (index..index + rows, false),
        };
        fault.kind.filter(|&kind| {
            steps.contains(&fault.step) && in_prefill == (kind == FaultKind::Prefill)
        })
    }

    pub fn halfway_through_layers(self, step: Step) -> Result<()> {
        match self.due(step) {
            Some(FaultKind::Build) => drill::try_throw("fault drill: build"),
            Some(FaultKind::Panic) => panic!("fault drill: panic"),
            Some(FaultKind::Abort) => {
                eprintln!("fault drill: abort");
                std::process::abort()
            }
            _ => Ok(()),
        }
    }

    /// What to schedule in place of a step's token.
    pub fn to_schedule(self, step: Step, token: Array) -> Result<Array> {
        match self.due(step) {
            Some(FaultKind::Schedule) => {
                drill::try_throw_when_scheduled(&token, "fault drill: schedule")
            }
            Some(FaultKind::Eval) => drill::try_throw_when_run(&token, "fault drill: eval"),
            Some(FaultKind::Probe) => drill::try_throw_when_run(&token, "fault drill: probe"),
            Some(FaultKind::Prefill) => drill::try_throw_when_run(&token, "fault drill: prefill"),
            _ => Ok(token),
        }
    }

    /// What to read in place of a step's token.
    pub fn to_read(self, step: Step, token: Array) -> Result<Array> {
        match self.due(step) {
            Some(FaultKind::Readback) => {
                drill::try_throw_when_scheduled(&token, "fault drill: readback")
            }
            _ => Ok(token),
        }
    }

    pub fn spoils_probe(self) -> bool {
        self.0.is_some_and(|fault| fault.kind == Some(FaultKind::Probe))
    }

    pub fn cleanup(self) -> Result<()> {
        if self.0.is_some_and(|fault| fault.cleanup) {
            drill::try_throw("fault drill: cleanup")
        } else {
            Ok(())
        }
    }
}
