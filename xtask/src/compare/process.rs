//! Running a program, and watching it from outside.

use std::{
    collections::HashMap,
    io::Read,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

const MEMORY_POLL: Duration = Duration::from_millis(5);

/// Leaves out the inherited variables that start with one of `prefixes`.
pub fn without_variables(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in std::env::vars_os() {
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
}

fn start(command: &mut Command) -> Result<Child> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))
}

fn finish(child: Child, command: &Command) -> Result<String> {
    let output = child.wait_with_output()?;
    let (program, said) =
        (command.get_program().display(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{program} ended with {}:\n{said}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn stdout(command: &mut Command) -> Result<String> {
    finish(start(command)?, command)
}

/// From launch to the first byte on stdout.
pub fn first_byte_ms(command: &mut Command) -> Result<f64> {
    let launched = Instant::now();
    let mut child = start(command)?;
    let mut pipe = child.stdout.take().context("stdout is piped")?;
    // Meanwhile stderr is drained, so that a long log cannot block the program.
    let reader = thread::spawn(move || {
        pipe.read_exact(&mut [0])?;
        let waited = launched.elapsed();
        pipe.read_to_end(&mut Vec::new()).map(|_| waited)
    });
    finish(child, command)?;
    let waited = reader.join().ok().and_then(Result::ok).context("it printed no answer")?;
    Ok(waited.as_secs_f64() * 1e3)
}

/// Its stdout, and the sum of the largest resident sizes seen of it and of each of its children.
/// Mapped files count, and pages that they share count in each.
pub fn with_peak_memory(command: &mut Command) -> Result<(String, u64)> {
    let (mut system, child) = (System::new()?, start(command)?);
    let parent = Pid::from_u32(child.id());
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    let mut peaks = HashMap::new();
    let stdout = thread::scope(|scope| {
        let running = scope.spawn(|| finish(child, command));
        while !running.is_finished() {
            system.refresh_processes_specifics(ProcessesToUpdate::All, true, memory);
            for (&pid, process) in system.processes() {
                if pid == parent || process.parent() == Some(parent) {
                    let peak = peaks.entry(pid).or_insert(0);
                    *peak = process.memory().max(*peak);
                }
            }
            thread::sleep(MEMORY_POLL);
        }
        running.join().ok().context("waiting for the program panicked")?
    })?;
    Ok((stdout, peaks.values().sum()))
}
