//! The other side: llama.cpp's programs.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use tempfile::NamedTempFile;

use super::{
    case::{DRAFT, LARGE, Model},
    process,
    replies::{Decoded, MIN_P, Question, SEED},
    throughput::{GENERATE, PROMPT, Samples, Tests},
};

/// The values of `--flash-attn`.
pub const FLASH: [&str; 2] = ["on", "off"];
/// Enough for every question here. The default, the model's whole context, would slow its launch.
const CONTEXT: &str = "3072";
const SERVER_START: Duration = Duration::from_secs(300);

pub struct Llama {
    pub binaries: PathBuf,
    pub models: PathBuf,
    pub threads: usize,
}

pub fn describe(flash: &str) -> String {
    format!("llama.cpp, flash attention {flash}")
}

impl Llama {
    fn gguf(&self, model: Model) -> PathBuf {
        let format = match model.bits {
            16 => "bf16".to_owned(),
            bits => format!("q{bits}_0"),
        };
        self.models.join(format!("{}-{format}.gguf", model.size))
    }

    fn command(&self, program: &str, model: Model, flash: &str) -> Command {
        let mut command = Command::new(self.binaries.join(program));
        process::without_variables(&mut command, &["LLAMA_"]);
        command.arg("-m").arg(self.gguf(model));
        command.args(["-t", &self.threads.to_string(), "-fa", flash, "-ngl", "0", "--offline"]);
        command
    }

    /// The depth is filled once, for all the tests and their repeats.
    pub fn bench(&self, model: Model, flash: &str, tests: Tests) -> Result<Samples> {
        #[derive(Deserialize)]
        struct Test {
            n_prompt: usize,
            n_gen: usize,
            samples_ts: Vec<f64>,
        }
        let mut command = self.command("llama-bench", model, flash);
        let mut prompts = if tests.prefill { PROMPT } else { 0 }.to_string();
        // Its own warm-up is the whole prompt. On a slow model a short one before it does as well.
        if model.size == LARGE && tests.prefill {
            command.arg("--no-warmup");
            prompts.insert_str(0, "16,");
        }
        let generate = if tests.decode { GENERATE } else { 0 };
        command.args(["-o", "json", "-p", &prompts, "-n", &generate.to_string()]);
        command.args(["-d", &tests.depth.to_string(), "-r", &tests.repeat.to_string()]);
        let mut samples = Samples::default();
        for test in serde_json::from_str::<Vec<Test>>(&process::stdout(&mut command)?)? {
            match (test.n_prompt, test.n_gen) {
                (PROMPT, 0) => samples.prefill = test.samples_ts,
                (0, GENERATE) => samples.decode = test.samples_ts,
                _ => {}
            }
        }
        Ok(samples)
    }

    /// Prints only the answer to a rendered prompt, as soon as it can.
    pub fn completion(&self, model: Model, flash: &str, prompt: &str, tokens: u32) -> Command {
        let mut command = self.command("llama-completion", model, flash);
        command.args([
            "-no-cnv",
            "--no-display-prompt",
            "--no-escape",
            "--no-warmup",
            "--simple-io",
        ]);
        command.args(["--fit", "off", "--temp", "0", "-c", CONTEXT]);
        command.args(["-n", &tokens.to_string(), "-p", prompt]);
        command
    }

    /// With `drafts`, it uses its own speculative decoding, with the same draft model as we do.
    pub fn serve(
        &self,
        model: Model,
        flash: &'static str,
        drafts: bool,
        slots: usize,
    ) -> Result<Server> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port().to_string();
        let mut command = self.command("llama-server", model, flash);
        command.args(["--host", "127.0.0.1", "--port", &port, "-c", CONTEXT]);
        command.args(["-np", &slots.to_string()]);
        if drafts {
            command
                .args(["--spec-type", "draft-simple", "-ngld", "0", "-md"])
                .arg(self.gguf(DRAFT));
        }
        let log = NamedTempFile::new()?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.reopen()?);
        let child = command.spawn().context("cannot start llama-server")?;
        let mut server = Server::of(child, format!("http://127.0.0.1:{port}"), flash);
        let started = Instant::now();
        while server.agent.get(format!("{}/health", server.url)).call().is_err() {
            let may_come = server.child.try_wait()?.is_none() && started.elapsed() < SERVER_START;
            ensure!(may_come, "llama-server did not start:\n{}", fs::read_to_string(&log)?);
            thread::sleep(Duration::from_millis(100));
        }
        Ok(server)
    }
}

/// A server on loopback, until it is dropped.
pub struct Server {
    pub child: Child,
    pub agent: ureq::Agent,
    pub url: String,
    pub flash: &'static str,
}

impl Server {
    pub fn of(child: Child, url: String, flash: &'static str) -> Self {
        let agent = ureq::Agent::config_builder().proxy(None).max_idle_connections(0).build();
        Self { child, agent: agent.into(), url, flash }
    }

    /// `prompt` is the question as the template renders it.
    pub fn answer(&self, prompt: &str, question: Question) -> Result<Decoded> {
        #[derive(Deserialize)]
        struct Completion {
            timings: Timings,
        }
        #[derive(Deserialize)]
        struct Timings {
            predicted_n: usize,
            predicted_per_second: Option<f64>,
        }
        let request = json!({
            "prompt": prompt, "n_predict": question.max_tokens, "seed": SEED,
            // Ours, in our order. The others that we have are off.
            "samplers": ["temperature", "min_p"], "temperature": question.temperature, "min_p": MIN_P,
        });
        let post = self.agent.post(format!("{}/completion", self.url));
        let mut response = post.content_type("application/json").send(request.to_string())?;
        let Completion { timings } = serde_json::from_reader(response.body_mut().as_reader())?;
        Ok(Decoded::of(timings.predicted_n, timings.predicted_per_second))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
