//! What the tests of the real binary share.
// Each test binary uses its own part of this.
#![allow(dead_code)]

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::LazyLock,
    time::{Duration, Instant},
};

use config::Paths;
use rustix::process::{Pid, Signal, kill_process};

pub const BINARY: &str = env!("CARGO_BIN_EXE_mlxchat");
pub const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const PATIENCE: Duration = Duration::from_secs(90);

/// The folder of [`MODEL`], which the first use downloads into the Hugging Face cache.
pub fn model() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| hub::fetch(MODEL).expect("the test model downloads"));
    &FOLDER
}

/// The inherited variables that would change what a test sees.
pub fn is_foreign(variable: &str) -> bool {
    variable.starts_with("MLXCHAT_") || (variable.starts_with("MLX_") && variable != "MLX_ROOT")
}

/// Waits until `check` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The process may have ended already.
pub fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).expect("a process id"), signal);
}

/// A temporary `MLXCHAT_HOME`.
pub struct Home(tempfile::TempDir);

impl Home {
    pub fn new() -> Self {
        Self(tempfile::tempdir().expect("a temporary folder"))
    }

    /// One that shares packed weights with other tests, so that [`MODEL`] loads at once.
    pub fn warm() -> Self {
        let (home, shared) =
            (Self::new(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache/weights"));
        let cache = home.paths().cache().to_owned();
        for folder in [&shared, &cache] {
            config::create_private_folder(folder).expect("a cache folder is created");
        }
        std::os::unix::fs::symlink(shared, cache.join("weights")).expect("the weights are linked");
        home
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn paths(&self) -> Paths {
        Paths::under(self.path())
    }

    pub fn write_config(&self, text: &str) {
        fs::write(self.paths().config_file(), text).expect("the config is written");
    }

    /// The binary, offline, with no stdin and none of the user's settings.
    pub fn command(&self) -> Command {
        let mut command = Command::new(BINARY);
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_foreign(&name.to_string_lossy()))
        {
            command.env_remove(name);
        }
        command.env("MLXCHAT_HOME", self.path()).env("HF_HUB_OFFLINE", "1").stdin(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command().args(arguments))
    }
}

#[derive(Debug)]
pub struct Ran {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().expect("the binary starts").into()
    }

    pub fn with_stdin(command: &mut Command, input: &[u8]) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().expect("the binary starts");
        // It may refuse the input before it has read it all.
        let _ = child.stdin.take().expect("stdin is piped").write_all(input);
        child.wait_with_output().expect("the binary ends").into()
    }

    /// Its stdout, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        self.stdout.parse().unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// Checks the exit status, and that stderr says each of `words`.
    #[track_caller]
    pub fn says(&self, code: i32, words: &[&str]) {
        let said = words.iter().all(|word| self.stderr.contains(word));
        assert!(self.code == code && said, "wanted {code} and {words:?}: {self:#?}");
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("the output is UTF-8");
        let code = output.status.code().unwrap_or(-1);
        Self { code, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

pub fn resident_megabytes(pid: u32) -> f64 {
    let kilobytes = Ran::of(Command::new("ps").args(["-o", "rss=", "-p", &pid.to_string()])).ok();
    kilobytes.trim().parse::<f64>().expect("ps gives a number") / 1e3
}
