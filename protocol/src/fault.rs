//! Fault drills: failures on demand, as `MLXCHAT_FAULT` lists them.

use std::{collections::VecDeque, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// A throw halfway through the layers, while the step's graph is built.
    Build,
    /// A throw from `try_async_eval`, after the cache was written.
    Schedule,
    /// A throw during evaluation, which leaves an out-of-range token.
    Eval,
    Readback,
    /// A throw while a chunk of the prompt is evaluated.
    Prefill,
    /// A throw during evaluation, after which the backend fails its probe.
    Probe,
    Panic,
    /// Kills the process that holds the engine.
    Abort,
}

/// What goes wrong in one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: Option<FaultKind>,
    /// The decode step, where step 0 is fed the reply's first token; for `Prefill`, the chunk.
    pub step: usize,
    /// Whether a cleanup fails as well.
    pub cleanup: bool,
}

/// The faults of the next requests, one entry a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FaultPlan(VecDeque<(Option<Fault>, usize)>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{0}` is not a fault drill: write KIND@STEP, KIND@STEPxCOUNT or ok, where KIND is build, schedule, eval, \
     readback, prefill, probe, panic, abort or cleanup, or one of them with +cleanup"
)]
pub struct FaultSyntaxError(String);

impl FaultPlan {
    /// The fault for the next request, if it has one.
    pub fn take_next(&mut self) -> Option<Fault> {
        let (fault, left) = self.0.front_mut()?;
        let fault = *fault;
        *left -= 1;
        if *left == 0 {
            self.0.pop_front();
        }
        fault
    }
}

impl FromStr for FaultPlan {
    type Err = FaultSyntaxError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let parse =
            |entry: &str| parse_entry(entry).ok_or_else(|| FaultSyntaxError(entry.to_owned()));
        entries.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

fn parse_entry(entry: &str) -> Option<(Option<Fault>, usize)> {
    let (entry, count) = entry.split_once('x').unwrap_or((entry, "1"));
    let count = count.parse().ok().filter(|&count| count > 0)?;
    if entry == "ok" {
        return Some((None, count));
    }
    let (names, step) = entry.split_once('@').unwrap_or((entry, "0"));
    let mut fault = Fault { kind: None, step: step.parse().ok()?, cleanup: false };
    for name in names.split('+') {
        let kind = match name {
            "cleanup" => {
                fault.cleanup = true;
                continue;
            }
            "build" => FaultKind::Build,
            "schedule" => FaultKind::Schedule,
            "eval" => FaultKind::Eval,
            "readback" => FaultKind::Readback,
            "prefill" => FaultKind::Prefill,
            "probe" => FaultKind::Probe,
            "panic" => FaultKind::Panic,
            "abort" => FaultKind::Abort,
            _ => return None,
        };
        if fault.kind.replace(kind).is_some() {
            return None;
        }
    }
    Some((Some(fault), count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_gives_each_request_its_fault_in_order() {
        let mut plan: FaultPlan = "eval@2x2, ok, eval+cleanup@1,cleanup".parse().unwrap();
        let eval = |step, cleanup| Some(Fault { kind: Some(FaultKind::Eval), step, cleanup });
        let cleanup = Some(Fault { kind: None, step: 0, cleanup: true });
        for want in [eval(2, false), eval(2, false), None, eval(1, true), cleanup, None, None] {
            assert_eq!(plan.take_next(), want);
        }
    }

    #[test]
    fn a_bad_entry_is_named() {
        for entry in ["evil@1", "eval@", "eval@-1", "eval@1x0", "eval+build@1", "@1", "ok@1"] {
            assert_eq!(
                format!("ok,{entry}").parse::<FaultPlan>(),
                Err(FaultSyntaxError(entry.into()))
            );
        }
    }
}
