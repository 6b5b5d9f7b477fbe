//! mlxchat beside llama.cpp, with the same weights, bits and threads.

mod case;
mod concurrent;
pub mod families;
mod footprint;
mod llama;
mod mlxchat;
pub mod process;
mod random_model;
mod replies;
mod table;
mod throughput;

use std::{
    fs,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result};

use self::{
    case::{Kind, Model},
    llama::Llama,
    mlxchat::Mlxchat,
};
use crate::cargo;

#[derive(clap::Args)]
pub struct Args {
    /// The folder with llama-bench, llama-server and llama-completion
    llama: PathBuf,
    /// The folder with SmolLM2 as SIZE/ (safetensors) and SIZE-{q4_0,q8_0,bf16}.gguf
    models: PathBuf,
    /// The binary to measure [default: a fresh release build]
    #[arg(long, value_name = "BINARY")]
    mlxchat: Option<PathBuf>,
    /// Threads for both sides [default: all usable cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Runs of each side, of which the median counts; reply, rewrite, memory and concurrent rows run once
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// Kinds (prefill, decode, depth, reply, cost, rewrite, launch, memory, concurrent), sizes
    /// (135M, 360M, 1.7B) and bits (4, 8, 16)
    ///
    /// A named kind also runs at named sizes and bits that it would leave out. The slow kinds run only
    /// at 4 bits by default, and `depth,reply,rewrite,8` gives their other rows.
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    only: Vec<String>,
    /// The longest reply in the reply, cost and concurrent rows
    #[arg(long, value_name = "TOKENS", default_value_t = 64, value_parser = clap::value_parser!(u32).range(2..=1024))]
    max_tokens: u32,
    /// Use the second dozen prompts, which are not for tuning
    #[arg(long)]
    held_out: bool,
}

/// The two sides, and how to run them.
struct Contest<'a> {
    ours: Mlxchat,
    llama: Llama,
    threads: usize,
    rounds: usize,
    args: &'a Args,
}

pub fn run(args: &Args) -> Result<()> {
    let cases = case::select(&args.only)?;
    let threads = args.threads.map_or_else(thread::available_parallelism, Ok)?.get();
    let [llama, models] = [&args.llama, &args.models].map(|folder| {
        fs::canonicalize(folder).with_context(|| format!("cannot open {}", folder.display()))
    });
    let (llama, models) = (llama?, models?);
    let target = &cargo::target_folder()?;
    let binary = args.mlxchat.clone().map_or_else(|| build_release(target), Ok)?;
    let contest = Contest {
        // Not in the system's temporary folder, which may be memory: packed weights take gigabytes.
        ours: Mlxchat::new(binary, &models, threads, target)?,
        llama: Llama { binaries: llama, models, threads },
        threads,
        rounds: args.rounds.get(),
        args,
    };

    println!(
        "{threads} threads, {} kernels, {} rounds\n",
        kernels::Isa::best().name(),
        args.rounds
    );
    table::print_head();
    for (model, kinds) in cases {
        contest.measure(model, &kinds).with_context(|| format!("cannot measure the {model}"))?;
    }
    Ok(())
}

impl Contest<'_> {
    fn measure(&self, model: Model, kinds: &[Kind]) -> Result<()> {
        self.ours.pack(model)?;
        self.throughput(model, kinds.contains(&Kind::Prefill), kinds.contains(&Kind::Decode))?;
        kinds.iter().try_for_each(|kind| match kind {
            Kind::Prefill | Kind::Decode => Ok(()),
            Kind::Depth => self.at_depth(model),
            Kind::Reply => self.replies(model),
            Kind::Cost => self.cost_of_drafts(model),
            Kind::Rewrite => self.rewrite(model),
            Kind::Launch => self.launch(model),
            Kind::Memory => self.memory(model),
            Kind::Concurrent => self.concurrent(model),
        })
    }
}

fn build_release(target: &Path) -> Result<PathBuf> {
    Ok(cargo::build(cargo::cargo(&["build", "--release", "--target-dir"]).arg(target))?.binary)
}
