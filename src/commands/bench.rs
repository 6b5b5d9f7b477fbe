//! Times the engine as a chat uses it, with sampling and through the channel, on random tokens.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use protocol::{Command, Event, Handle, Input, ModelInfo, Request, Sampling, Stats};
use serde_json::json;

use crate::{app::App, exit::usage, options::EngineOptions, output};

#[derive(clap::Args)]
pub struct Args {
    /// Tokens to prefill; 0 skips that test
    #[arg(long, value_name = "N", default_value_t = 512)]
    prompt: u32,
    /// Tokens to decode; 0 skips that test
    #[arg(long, value_name = "N", default_value_t = 64)]
    generate: u32,
    /// Tokens that are already in the context when each test starts
    #[arg(long, value_name = "N", default_value_t = 0)]
    depth: u32,
    /// Runs of each test, after a warm-up; the median is reported
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineOptions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let app = App::new(&args.engine)?;
    let spec = app.model()?;
    let sampling = app.config.request(spec.clone(), Vec::new()).sampling;
    let [prompt, generate, depth] = [args.prompt, args.generate, args.depth].map(|n| n as usize);
    let (model, prefill, decode) = app.with_engine(&spec, async |engine| {
        engine.commands.send(Command::Load(spec.clone()));
        let Event::Loaded(model) = next_ending(engine).await? else {
            bail!("the model did not load")
        };
        let needed = depth + prompt.max(generate + 1) + 1;
        if needed > model.context {
            return Err(usage(format!(
                "this needs a context of {needed} tokens, and it is {}",
                model.context
            )));
        }
        let mut bench = Bench { engine, model, sampling, depth, runs: 0 };
        bench.time(prompt.clamp(1, 64), generate.min(8)).await?;
        let (mut prefill, mut decode) = (Vec::new(), Vec::new());
        for _ in 0..args.repeat {
            if prompt > 0 {
                prefill.extend(bench.time(prompt, 0).await?.prefill_tok_s());
            }
            if generate > 0 {
                decode.extend(bench.time(1, generate).await?.decode_tok_s());
            }
        }
        Ok((bench.model, median(prefill), median(decode)))
    })?;

    let report = if args.json {
        let report = json!({
            "model": model.spec.name, "bits": model.bits, "backend": model.backend,
            "prompt": prompt, "generate": generate, "depth": depth,
            "prefill_tok_s": prefill, "decode_tok_s": decode,
        });
        format!("{report}\n")
    } else {
        let line = |(name, tokens, rate): (&str, usize, Option<f64>)| {
            Some(format!("{name:<8}{tokens:>6} tokens {:>10.1} tok/s\n", rate?))
        };
        let lines = [("prefill", prompt, prefill), ("decode", generate, decode)];
        let lines: String = lines.into_iter().filter_map(line).collect();
        format!(
            "{}, {} bits, {}, depth {depth}\n{lines}",
            model.spec.name, model.bits, model.backend
        )
    };
    output::print(&report)?;
    Ok(ExitCode::SUCCESS)
}

struct Bench<'a> {
    engine: &'a mut Handle,
    model: ModelInfo,
    sampling: Sampling,
    depth: usize,
    runs: usize,
}

impl Bench<'_> {
    /// Feeds `fresh` tokens after the depth, then decodes for `steps`.
    async fn time(&mut self, fresh: usize, steps: usize) -> Result<Stats> {
        self.runs += 1;
        // The fresh tokens differ from run to run, so that none of them is in the cache.
        let token = |at: usize| {
            (at * 7919 + if at < self.depth { 0 } else { self.runs }) % self.model.vocabulary
        };
        let tokens = (0..self.depth + fresh).map(|at| token(at) as u32).collect();
        let request = Request::new(self.model.spec.clone(), Input::Tokens(tokens));
        let request = Request { sampling: self.sampling, max_tokens: Some(steps + 1), ..request };
        self.engine.commands.send(Command::Generate(Box::new(request)));
        let Event::Finished { stats, .. } = next_ending(self.engine).await? else {
            bail!("the engine restarted")
        };
        ensure!(
            self.runs == 1 || stats.cached_tokens == self.depth,
            "the cache did not hold just the depth"
        );
        Ok(stats)
    }
}

/// The next event that ends a load or a request well.
async fn next_ending(engine: &mut Handle) -> Result<Event> {
    loop {
        match engine.events.recv().await.context("the engine has stopped")? {
            Event::LoadFailed { failure, .. } | Event::Failed { failure, .. } => bail!(failure),
            event @ (Event::Loaded(_) | Event::Finished { .. }) => return Ok(event),
            _ => {}
        }
    }
}

fn median(mut rates: Vec<f64>) -> Option<f64> {
    rates.sort_by(f64::total_cmp);
    let upper = rates.get(rates.len() / 2)?;
    Some((rates[(rates.len() - 1) / 2] + upper) / 2.0)
}
