//! Our side: the real binary, in a home of its own.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use prompt::{Footprint, ModelConfig};
use serde::Deserialize;
use tempfile::TempDir;

use super::{
    case::{DRAFT, Model},
    process,
    replies::{MIN_P, Question, SEED},
    throughput::{GENERATE, PROMPT, Tests},
};

pub struct Mlxchat {
    binary: PathBuf,
    models: PathBuf,
    threads: usize,
    home: TempDir,
}

#[derive(Clone, Copy)]
pub enum Drafts {
    None,
    /// `auto` with no other model on disk.
    Context,
    /// `auto` with the draft model on disk.
    Auto,
    /// The draft model, whatever `auto` would make of it.
    Named,
}

/// What `bench --json` prints.
#[derive(Deserialize)]
pub struct Rates {
    pub prefill_tok_s: Option<f64>,
    pub decode_tok_s: Option<f64>,
}

/// What `run --json` prints.
#[derive(Deserialize)]
pub struct Answer {
    pub tokens: Vec<u32>,
    pub prompt_tokens: usize,
    pub decode_tok_s: Option<f64>,
}

impl Mlxchat {
    /// Its home is a temporary folder in `scratch`.
    pub fn new(binary: PathBuf, models: &Path, threads: usize, scratch: &Path) -> Result<Self> {
        let home = TempDir::with_prefix_in("compare-", scratch)?;
        fs::write(
            home.path().join("config.toml"),
            format!("threads = {threads}\nbackend = \"cpu\"\n"),
        )?;
        symlink(models.join(DRAFT.size), home.path().join("draft"))?;
        Ok(Self { binary, models: models.into(), threads, home })
    }

    /// One that has never loaded a model.
    pub fn fresh(&self) -> Result<Self> {
        Self::new(self.binary.clone(), &self.models, self.threads, self.home.path())
    }

    pub fn footprint(&self, model: Model) -> Result<Footprint> {
        Ok(Footprint::of(&ModelConfig::read(&self.models.join(model.size))?, model.bits))
    }

    pub fn command(&self, name: &str, model: Model) -> Command {
        let (mut command, home) = (Command::new(&self.binary), self.home.path());
        process::without_variables(&mut command, &["MLXCHAT_", "MLX_"]);
        command.env("MLXCHAT_HOME", home).env("HOME", home);
        command.env("HF_HUB_CACHE", home.join("hub")).env("HF_HUB_OFFLINE", "1");
        command
            .args([name, &format!("--bits={}", model.bits), "-m"])
            .arg(self.models.join(model.size));
        command
    }

    /// Loads the model once, so that no measured run is the one that packs its weights.
    pub fn pack(&self, model: Model) -> Result<()> {
        self.bench(model, Tests { prefill: false, decode: false, depth: 0, repeat: 1 }).map(drop)
    }

    pub fn bench(&self, model: Model, tests: Tests) -> Result<Rates> {
        let mut command = self.command("bench", model);
        command.arg("--json").args([
            format!("--prompt={}", if tests.prefill { PROMPT } else { 0 }),
            format!("--generate={}", if tests.decode { GENERATE } else { 0 }),
            format!("--depth={}", tests.depth),
            format!("--repeat={}", tests.repeat),
        ]);
        Ok(serde_json::from_str(&process::stdout(&mut command)?)?)
    }

    pub fn run(&self, model: Model, question: Question, drafts: Drafts) -> Command {
        let mut command = self.command("run", model);
        command.arg(question.text).args(["--top-k=0", "--top-p=1", "--repetition-penalty=1"]).args(
            [
                format!("--min-p={MIN_P}"),
                format!("--seed={SEED}"),
                format!("--temperature={}", question.temperature),
                format!("--max-tokens={}", question.max_tokens),
            ],
        );
        match drafts {
            Drafts::None => command.arg("--draft=none"),
            Drafts::Context => command.arg("--draft=auto"),
            Drafts::Auto => command.arg("--draft=auto").env("MLXCHAT_MODEL_FOLDERS", "~/draft"),
            Drafts::Named => command.arg("--draft=~/draft"),
        };
        command
    }

    pub fn answer(&self, model: Model, question: Question, drafts: Drafts) -> Result<Answer> {
        Ok(serde_json::from_str(&process::stdout(
            self.run(model, question, drafts).arg("--json"),
        )?)?)
    }

    /// The question in the model's template, so that llama.cpp reads the same text.
    pub fn render(&self, model: Model, question: Question) -> Result<String> {
        process::stdout(self.run(model, question, Drafts::None).arg("--print-prompt"))
    }
}
