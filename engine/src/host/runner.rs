//! The app's side of a runner process: starting it, talking to it, and finding out what killed it.

use std::{
    collections::VecDeque,
    env,
    ffi::OsString,
    io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{self, Child, ExitStatus},
    sync::mpsc::{self, Sender},
    thread::{self, JoinHandle},
};

use mlx_library::Cuda;
use protocol::{Backend, Command, EngineSettings, Failure, FailureKind};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    process::Signal,
};

use super::{
    HostLine, RUNNER_ARGUMENT,
    relay::{read_messages, write_message},
};
use crate::tuning;

/// A cold start reads gigabytes of libraries.
const CUDA_PATIENCE: Timespec = Timespec { tv_sec: 25, tv_nsec: 0 };
const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
const PTX_CACHE: &str = "MLX_PTX_CACHE_DIR";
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

/// A runner that has been given its settings, and whose reports nobody reads yet.
struct Launched {
    process: Process,
    input: PipeWriter,
    reports: BufReader<PipeReader>,
    last_words: JoinHandle<String>,
}

fn named(name: &str) -> thread::Builder {
    thread::Builder::new().name(format!("runner {name}"))
}

impl Launched {
    /// `variables` outrank the knobs.
    fn new(
        program: &Path,
        settings: &EngineSettings,
        variables: &[(&str, OsString)],
    ) -> io::Result<Self> {
        let ((stdin, input), (reports, stdout), (prints, stderr)) =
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
        let process = Process(command.envs(variables.iter().cloned()).spawn()?);
        drop(command);
        let last_words = named("prints").spawn(move || log_prints(BufReader::new(prints)))?;
        // If it has died already, its reports end.
        let _ = write_message(&input, &Command::Configure(settings.clone()));
        Ok(Self { process, input, reports: BufReader::new(reports), last_words })
    }

    /// On CUDA's library if that is installed, wanted and able to start.
    fn on_best_library(program: &Path, settings: &EngineSettings) -> io::Result<Self> {
        let Some(variables) = cuda_variables(settings) else {
            return Self::new(program, settings, &[]);
        };
        let mut runner = Self::new(program, settings, &variables)?;
        let mut watched = [PollFd::new(runner.reports.get_ref(), PollFlags::IN)];
        let is_silent = retry_on_intr(|| poll(&mut watched, Some(&CUDA_PATIENCE)))? == 0;
        if !is_silent && !runner.reports.fill_buf()?.is_empty() {
            return Ok(runner);
        }
        let status = runner.process.end()?;
        let cause = match runner.last_words.join().unwrap_or_default() {
            _ if is_silent => format!("it gave no answer in {} seconds", CUDA_PATIENCE.tv_sec),
            words if words.is_empty() => format!("its process died ({status})"),
            words => words.replace('\0', ""),
        };
        tracing::warn!("CUDA did not start: {cause}");
        Self::new(program, settings, &[(tuning::CUDA_FAILURE, cause.into())])
    }
}

fn cuda_variables(settings: &EngineSettings) -> Option<Vec<(&'static str, OsString)>> {
    let is_wanted = matches!(settings.backend, Backend::Auto | Backend::Cuda);
    let folder = settings.cuda_library.as_ref().filter(|_| is_wanted)?;
    let cuda = Cuda::installed_in(folder)?;
    let mut search_path = Cuda::library_path(folder).into_os_string();
    if let Some(inherited) = env::var_os(SEARCH_PATH).filter(|path| !path.is_empty()) {
        search_path.extend([":".into(), inherited]);
    }
    let mut variables = vec![(SEARCH_PATH, search_path), (tuning::ON_CUDA, "1".into())];
    // In a folder that it is given, MLX would take another version's kernels for its own.
    if let Some(kernels) = settings.knobs.get(PTX_CACHE).filter(|knob| !knob.value.is_empty()) {
        variables.push((PTX_CACHE, Path::new(&kernels.value).join(cuda.wheel()).into()));
    }
    Some(variables)
}

impl Runner {
    /// On Linux the runner dies with the calling thread. One for CUDA is waited for until it reports.
    pub fn spawn(program: &Path, settings: &EngineSettings, line: HostLine) -> io::Result<Self> {
        let Launched { process, input, reports, last_words } =
            Launched::on_best_library(program, settings)?;
        // A thread of its own writes, so that a stuck runner cannot block the supervisor.
        let (commands, outbox) = mpsc::channel();
        named("input")
            .spawn(move || outbox.iter().try_for_each(|command| write_message(&input, &command)))?;
        named("output")
            .spawn(move || read_messages(reports).for_each(|report| line.report(report)))?;
        Ok(Self { process, commands, last_words })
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
