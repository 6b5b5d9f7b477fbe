//! Flags that several commands share. The table in `config` checks their values.

use anyhow::Result;
use config::{Flags, InvalidValue, Setting};
use protocol::Hosting;

use crate::exit::usage;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Model", allow_negative_numbers = true)]
pub struct EngineOptions {
    /// A hub id, a folder or REMOTE:MODEL [default: the last one used]
    #[arg(short, long)]
    model: Option<String>,
    /// Precision that a float checkpoint runs at [default: 8]
    #[arg(long, value_name = "4|8|16")]
    bits: Option<String>,
    /// Tokens of chat that the model sees, reply included
    #[arg(long, value_name = "TOKENS")]
    context: Option<String>,
    #[command(flatten)]
    host: HostOptions,
}

#[derive(clap::Args, Default)]
#[command(allow_negative_numbers = true)]
pub struct HostOptions {
    /// Threads for the CPU kernels [default: all usable cores]
    #[arg(long, value_name = "N")]
    threads: Option<String>,
    /// Where the model runs
    #[arg(long, value_name = "auto|cpu|cuda|metal")]
    backend: Option<String>,
    /// Keep the engine in this process, where a crash ends the app
    #[arg(long)]
    in_process: bool,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Replies", allow_negative_numbers = true)]
pub struct ReplyOptions {
    /// The system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Randomness; 0 always takes the likeliest token
    #[arg(long, value_name = "T")]
    temperature: Option<String>,
    /// Keep the likeliest tokens up to this total probability
    #[arg(long, value_name = "P")]
    top_p: Option<String>,
    /// Keep this many likeliest tokens; 0 keeps all
    #[arg(long, value_name = "K")]
    top_k: Option<String>,
    /// Drop tokens less likely than this share of the likeliest
    #[arg(long, value_name = "P")]
    min_p: Option<String>,
    /// Above 1, makes repeated tokens less likely
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<String>,
    /// Makes replies repeatable
    #[arg(long, value_name = "N")]
    seed: Option<String>,
    /// The longest reply
    #[arg(long, value_name = "TOKENS")]
    max_tokens: Option<String>,
    /// What guesses ahead to speed up replies, which stay the same [default: auto]
    #[arg(long, value_name = "auto|none|MODEL")]
    draft: Option<String>,
}

impl From<HostOptions> for EngineOptions {
    fn from(host: HostOptions) -> Self {
        Self { host, ..Self::default() }
    }
}

impl EngineOptions {
    pub fn hosting(&self) -> Hosting {
        if self.host.in_process { Hosting::InProcess } else { Hosting::Runner }
    }
}

/// A setting's name, and its flag's value.
pub type Given<'a> = (&'a str, &'a Option<String>);

pub fn flags(engine: &EngineOptions, reply: &ReplyOptions, own: &[Given]) -> Result<Flags> {
    let mut flags = Flags::default();
    let shared = [
        ("model", &engine.model),
        ("bits", &engine.bits),
        ("context", &engine.context),
        ("threads", &engine.host.threads),
        ("backend", &engine.host.backend),
        ("system", &reply.system),
        ("temperature", &reply.temperature),
        ("top_p", &reply.top_p),
        ("top_k", &reply.top_k),
        ("min_p", &reply.min_p),
        ("repetition_penalty", &reply.repetition_penalty),
        ("seed", &reply.seed),
        ("max_tokens", &reply.max_tokens),
        ("draft", &reply.draft),
    ];
    for (name, given) in shared.iter().chain(own) {
        if let Some(text) = given {
            let key = format!("--{}", name.replace('_', "-"));
            let set = flags.set(Setting::find(name)?, text);
            set.map_err(|invalid| usage(InvalidValue { key, ..invalid }))?;
        }
    }
    Ok(flags)
}
