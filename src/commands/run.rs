//! `mlxchat run`: one answer, for pipes and scripts.

use std::{path::Path, process::ExitCode};

use anyhow::{Result, bail};
use hub::Located;
use prompt::{ChatFormat, ModelConfig};
use protocol::{
    Command, Event, Failure, FinishReason, Handle, Input, Message, Part, Request, Role, Stats,
};
use serde::Serialize;

use crate::{
    app::{App, fault_plan},
    exit::usage,
    input,
    options::{EngineOptions, ReplyOptions},
    output,
};

const MOST_USUAL_BYTES_A_TOKEN: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// What to ask. Text piped to stdin is added after it
    prompt: Vec<String>,
    /// Print one JSON object with the answer and its figures
    #[arg(long)]
    json: bool,
    /// Print the prompt as the model's template renders it, and stop
    #[arg(long, conflicts_with = "json")]
    print_prompt: bool,
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    reply: ReplyOptions,
}

/// What `--json` prints.
#[derive(Default, Serialize)]
struct Outcome {
    text: String,
    reasoning: String,
    tokens: Vec<u32>,
    finish_reason: &'static str,
    error: Option<String>,
    bits: Option<u8>,
    /// The host that the prompt went to, if it left this machine.
    remote: Option<String>,
    prompt_tokens: usize,
    cached_tokens: usize,
    first_token_ms: Option<f64>,
    decode_tok_s: Option<f64>,
    draft_gain: Option<f32>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let app = App::load(&args.engine, &args.reply)?.warning_of_problems();
    let fault = fault_plan()?.take_next();
    let mut outcome = Outcome::default();
    let result = question(&args.prompt).and_then(|question| {
        if args.print_prompt {
            return print_prompt(&app, question);
        }
        let model = app.model()?;
        if let Some(host) = model.remote.as_ref().and_then(|remote| config::host(&remote.url)) {
            output::note(format!("{} is remote: this leaves the machine for {host}", model.name));
            outcome.remote = Some(host.into());
        }
        let request = app.config.request(model.clone(), vec![question]);
        refuse_if_too_long(&request)?;
        let request = Request { fault, draft: app.draft(&model)?, ..request };
        app.with_engine(&model, async |engine| {
            answer(&app, engine, request, &mut outcome, !args.json).await
        })
    });

    // A remote's server tells no ids.
    outcome.tokens.retain(|_| outcome.remote.is_none());
    let printed = if args.json {
        if let Err(error) = &result {
            (outcome.finish_reason, outcome.error) = ("error", Some(format!("{error:#}")));
        }
        output::print_json(&outcome)
    } else if outcome.text.is_empty() || outcome.text.ends_with('\n') {
        Ok(())
    } else {
        output::print("\n")
    };
    result.and(printed)?;
    if outcome.finish_reason == "length" && !args.json {
        output::warn("the answer was cut off by --max-tokens or a full context");
    }
    Ok(ExitCode::SUCCESS)
}

fn question(words: &[String]) -> Result<Message> {
    let (typed, piped) = (words.join(" "), input::piped_text()?);
    let parts = [&*typed, piped.trim_end_matches('\n')];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.trim().is_empty()).collect();
    if parts.is_empty() {
        return Err(usage("there is nothing to answer: give a prompt, or pipe text to stdin"));
    }
    // A script's prompt may hold other people's words, so it never chooses files to read.
    let mut names = typed
        .split_whitespace()
        .filter_map(|word| word.strip_prefix('@'))
        .map(|name| name.trim_end_matches(|c: char| c.is_ascii_punctuation()));
    let is_file = |name: &&str| config::expand_tilde(Path::new(name)).is_file();
    if let Some(name) = names.find(is_file).filter(|_| piped.is_empty()) {
        output::warn(format!("`run` attaches no files; `< {name}` gives the model this one"));
    }
    Ok(Message::new(Role::User, parts.join("\n\n")))
}

/// Spares the wait for a model's load, where a text is so long that it is unlikely to fit.
fn refuse_if_too_long(request: &Request) -> Result<(), Failure> {
    let (model, Input::Chat { messages, .. }) = (&request.model, &request.input) else {
        return Ok(());
    };
    if model.remote.is_some() {
        return Ok(());
    }
    let config = ModelConfig::read(&model.folder)?;
    let context = prompt::fit(&config, config.run_bits(model.bits)?, model.context, u64::MAX)?;
    let bytes: usize = messages.iter().map(|message| message.content.len()).sum();
    if bytes / MOST_USUAL_BYTES_A_TOKEN > context {
        ChatFormat::open(&model.folder)?.prompt_for(request, context)?;
    }
    Ok(())
}

fn print_prompt(app: &App, question: Message) -> Result<()> {
    if let Some(model) = app.remote_model() {
        bail!("{} is remote, so its server renders the prompt", model.name);
    }
    let (name, folder) = match app.locate_model()? {
        Located::OnDisk { name, folder } => (name, folder),
        Located::Remote(repo) => {
            (repo.to_string(), app.hub().download_without_weights(&repo).map_err(Failure::from)?)
        }
    };
    let model = app.config.model_spec(&name, &folder);
    // A template can be looked at even where its model is one that we cannot run.
    let own_context = ModelConfig::read(&folder).ok().map(|config| config.max_positions);
    let context = model.context.into_iter().chain(own_context).min().unwrap_or(u32::MAX as usize);
    let format = ChatFormat::open(&folder).map_err(Failure::from)?;
    let messages = app.config.messages(&name, vec![question]);
    let prompt = format.prompt(&messages, app.config.reasoning(&name), context);
    output::print(&prompt.map_err(Failure::from)?.text)
}

async fn answer(
    app: &App,
    engine: &mut Handle,
    request: Request,
    outcome: &mut Outcome,
    stream: bool,
) -> Result<()> {
    engine.commands.send(Command::Generate(Box::new(request)));
    let progress = output::status_line(true)?;
    let warn = |text: String| progress.suspend(|| output::warn(text));
    let percent = |fraction: f32| (fraction * 100.0).round();

    while let Some(event) = engine.events.recv().await {
        match event {
            Event::Status(status) => progress.suspend(|| output::warn_of_backend(&status)),
            Event::Loading { fraction, .. } => {
                progress.set_message(format!("Loading the model {}%", percent(fraction)));
            }
            Event::Loaded(model) => {
                outcome.bits = Some(model.bits);
                if model.spec.context.is_some_and(|asked| asked > model.context) {
                    warn(format!("this model's context holds only {} tokens", model.context));
                }
                if let Err(error) = app.config.paths().remember_model(&model.spec.name) {
                    warn(format!("cannot remember the model for next time: {error}"));
                }
            }
            Event::Started { prompt, .. } if prompt.system_prompt_merged => {
                warn("this model has no system role, so the system prompt went first".into());
            }
            Event::Prefill { done, total, .. } => {
                let done = percent(done as f32 / total as f32);
                progress.set_message(format!("Reading the prompt {done}%"));
            }
            Event::Token { token, .. } => {
                outcome.tokens.push(token);
                if !progress.is_finished() {
                    progress.set_message(format!("Thinking, {} tokens", outcome.tokens.len()));
                }
            }
            Event::Text { part: Part::Reasoning, text, .. } => outcome.reasoning += &text,
            Event::Text { part: Part::Answer, text, .. } => {
                if stream {
                    if !progress.is_finished() {
                        progress.finish_and_clear();
                    }
                    output::print(&text)?;
                }
                outcome.text += &text;
            }
            Event::Finished { reason, stats, .. } => {
                outcome.measure(stats);
                outcome.finish_reason = match reason {
                    FinishReason::Cancelled => bail!("the engine stopped the reply"),
                    reason => reason.name(),
                };
                return Ok(());
            }
            Event::Failed { failure, stats, .. } => {
                outcome.measure(stats);
                return Err(failure.into());
            }
            _ => {}
        }
    }
    bail!("the engine ended without an answer; see `mlxchat logs`")
}

impl Outcome {
    fn measure(&mut self, stats: Stats) {
        (self.prompt_tokens, self.cached_tokens) = (stats.prompt_tokens, stats.cached_tokens);
        let first_token = Some(stats.first_token).filter(|time| !time.is_zero());
        self.first_token_ms = first_token.map(|time| time.as_secs_f64() * 1e3);
        self.decode_tok_s = stats.decode_tok_s();
        self.draft_gain = stats.draft_gain;
    }
}
