//! Times the engine as a chat uses it, with sampling and through the channel, on random tokens.

use std::{collections::HashSet, process::ExitCode, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use engine::MOST_AT_ONCE;
use protocol::{Command, Event, Handle, Input, ModelInfo, Request, Sampling};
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
    /// Requests that run at once; the rates are their sum
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MOST_AT_ONCE as i64))]
    parallel: u32,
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
    let [prompt, generate, depth, parallel] =
        [args.prompt, args.generate, args.depth, args.parallel].map(|n| n as usize);
    let (model, prefill, decode) = app.with_engine(&spec, async |engine| {
        engine.commands.send(Command::Load(spec.clone()));
        let model = loop {
            match next_event(engine).await? {
                Event::Loaded(model) => break model,
                Event::Status(status) => output::warn_of_backend(&status),
                _ => {}
            }
        };
        let needed = depth + prompt.max(generate + 1) + 1;
        if needed > model.context {
            return Err(usage(format!(
                "this needs a context of {needed} tokens, and it is {}",
                model.context
            )));
        }
        let mut bench = Bench { engine, model, sampling, depth, parallel, requests: 0 };
        bench.time(prompt.clamp(1, 64), generate.min(8)).await?;
        let (mut prefill, mut decode) = (Vec::new(), Vec::new());
        for _ in 0..args.repeat {
            if prompt > 0 {
                prefill.extend(bench.time(prompt, 0).await?.prefill);
            }
            if generate > 0 {
                decode.extend(bench.time(1, generate).await?.decode);
            }
        }
        Ok((bench.model, median(prefill), median(decode)))
    })?;

    let report = if args.json {
        let report = json!({
            "model": model.spec.name, "bits": model.bits, "backend": model.backend,
            "prompt": prompt, "generate": generate, "depth": depth, "parallel": parallel,
            "prefill_tok_s": prefill, "decode_tok_s": decode,
        });
        format!("{report}\n")
    } else {
        let line = |(name, tokens, rate): (&str, usize, Option<f64>)| {
            Some(format!("{name:<8}{tokens:>6} tokens {:>10.1} tok/s\n", rate?))
        };
        let lines = [("prefill", prompt, prefill), ("decode", generate, decode)];
        let lines: String = lines.into_iter().filter_map(line).collect();
        let at_once = if parallel > 1 { format!(", {parallel} at once") } else { String::new() };
        format!(
            "{}, {} bits, {}, depth {depth}{at_once}\n{lines}",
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
    parallel: usize,
    requests: usize,
}

/// Tokens a second, of all requests together.
struct Rates {
    prefill: Option<f64>,
    decode: Option<f64>,
}

impl Bench<'_> {
    /// Each request feeds `fresh` tokens after the depth, then decodes for `steps`. Prefill is timed until
    /// the last of them has its first token, and decode from then on.
    async fn time(&mut self, fresh: usize, steps: usize) -> Result<Rates> {
        let (is_warm_up, started) = (self.requests == 0, Instant::now());
        (0..self.parallel).for_each(|_| self.send(fresh, steps));
        let (mut answering, mut finished) = (HashSet::new(), 0);
        let (mut prefilled, mut decoded, mut first, mut last) = (0, 0, started, started);
        while finished < self.parallel {
            match next_event(self.engine).await? {
                Event::Started { prompt, .. } => {
                    let is_fresh = is_warm_up || prompt.cached_tokens <= self.depth;
                    ensure!(is_fresh, "the cache held more than the depth");
                    prefilled += prompt.tokens - prompt.cached_tokens;
                }
                Event::Token { id, .. } if answering.len() < self.parallel => {
                    answering.insert(id);
                    first = Instant::now();
                }
                Event::Token { .. } => (decoded, last) = (decoded + 1, Instant::now()),
                Event::Finished { .. } => finished += 1,
                _ => {}
            }
        }
        let rate = |tokens: usize, from: Instant, to: Instant| {
            (tokens > 0).then(|| tokens as f64 / (to - from).as_secs_f64())
        };
        Ok(Rates { prefill: rate(prefilled, started, first), decode: rate(decoded, first, last) })
    }

    fn send(&mut self, fresh: usize, steps: usize) {
        self.requests += 1;
        // The fresh tokens differ from request to request, so that none of them is in a cache.
        let token = |at: usize| {
            (at * 7919 + if at < self.depth { 0 } else { self.requests }) % self.model.vocabulary
        };
        let tokens = (0..self.depth + fresh).map(|at| token(at) as u32).collect();
        let request = Request::new(self.model.spec.clone(), Input::Tokens(tokens));
        let request = Request { sampling: self.sampling, max_tokens: Some(steps + 1), ..request };
        self.engine.commands.send(Command::Generate(Box::new(request)));
    }
}

async fn next_event(engine: &mut Handle) -> Result<Event> {
    match engine.events.recv().await.context("the engine has stopped")? {
        Event::LoadFailed { failure, .. } | Event::Failed { failure, .. } => bail!(failure),
        event => Ok(event),
    }
}

fn median(mut rates: Vec<f64>) -> Option<f64> {
    rates.sort_by(f64::total_cmp);
    let upper = rates.get(rates.len() / 2)?;
    Some((rates[(rates.len() - 1) / 2] + upper) / 2.0)
}
