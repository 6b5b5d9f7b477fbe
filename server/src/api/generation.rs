//! What chat and text completions share: their sampling fields, and following the engine's replies.

use std::{collections::BTreeMap, sync::Arc};

use protocol::{
    Command, Event, FinishReason, Input, Part, Request, RequestId, Sampling, Steering, ToolCall,
};
use serde_json::{Value, json};

use super::{Service, catalog::Served, error::ApiError, fields::Fields, job::Job};

pub const MOST_CHOICES: usize = 16;
const MOST_STOPS: usize = 32;
const LONGEST_STOP: usize = 256;
const MOST_BIASES: usize = 1024;

#[derive(Clone, Copy)]
pub enum Delivery {
    Whole,
    Stream { with_usage: bool },
}

pub struct Wishes {
    pub model: Option<String>,
    pub max_tokens: Option<usize>,
    /// Replies to each prompt.
    pub choices: usize,
    pub delivery: Delivery,
    sampling: Sampling,
    steering: Steering,
    stop: Vec<String>,
}

impl Wishes {
    pub fn take(fields: &mut Fields) -> Result<Self, ApiError> {
        fields.pass_over(&["user"]);
        let repeat_penalty = fields.within("repeat_penalty", 0.1..=5.0)?;
        let seeds = i128::from(i64::MIN)..=i128::from(u64::MAX);
        let sampling = Sampling {
            temperature: fields.within("temperature", 0.0..=2.0)?,
            // Other servers write -1 for all.
            top_k: fields.within("top_k", -1..=i32::MAX)?.map(|k| k.max(0) as usize),
            top_p: fields.within("top_p", 0.0..=1.0)?,
            min_p: fields.within("min_p", 0.0..=1.0)?,
            repetition_penalty: fields.within("repetition_penalty", 0.1..=5.0)?.or(repeat_penalty),
            seed: fields.within("seed", seeds)?.map(|seed| seed as u64),
        };
        let steering = Steering {
            presence_penalty: fields.within("presence_penalty", -2.0..=2.0)?.unwrap_or_default(),
            frequency_penalty: fields.within("frequency_penalty", -2.0..=2.0)?.unwrap_or_default(),
            logit_bias: logit_bias(fields)?,
        };
        Ok(Self {
            model: fields.take("model")?,
            max_tokens: Self::limit(fields, "max_tokens")?,
            choices: fields.within("n", 1..=MOST_CHOICES)?.unwrap_or(1),
            delivery: delivery(fields)?,
            sampling,
            steering,
            stop: stop(fields)?,
        })
    }

    pub fn limit(fields: &mut Fields, name: &str) -> Result<Option<usize>, ApiError> {
        Ok(fields.within(name, 1..=i64::from(i32::MAX))?.map(|limit| limit as usize))
    }

    /// What the client has left out comes from the config.
    pub fn request(&self, served: &Served, input: Input) -> Request {
        let configured = served.settings.config.request(served.spec.clone(), Vec::new());
        Request {
            input,
            sampling: self.sampling.or(configured.sampling),
            steering: self.steering.clone(),
            max_tokens: self.max_tokens.or(configured.max_tokens),
            stop: self.stop.clone(),
            draft: served.draft.clone(),
            keep_messages: true,
            keep_model: served.is_shared,
            ..configured
        }
    }
}

fn delivery(fields: &mut Fields) -> Result<Delivery, ApiError> {
    let mut with_usage = false;
    if let Some(mut options) = fields.object("stream_options")? {
        with_usage = options.take("include_usage")? == Some(true);
        options.only("include_obfuscation", &[json!(false)])?;
        options.finish()?;
    }
    let streams = fields.take("stream")? == Some(true);
    Ok(if streams { Delivery::Stream { with_usage } } else { Delivery::Whole })
}

fn stop(fields: &mut Fields) -> Result<Vec<String>, ApiError> {
    let given = match fields.value("stop") {
        Some(Value::Array(several)) => several,
        one => Vec::from_iter(one),
    };
    let fits = |text: &&str| text.len() <= LONGEST_STOP;
    let stops = given.iter().map(|stop| stop.as_str().filter(fits).map(str::to_owned));
    stops.collect::<Option<Vec<_>>>().filter(|stops| stops.len() <= MOST_STOPS).ok_or_else(|| {
        fields.invalid("stop", format!("takes up to {MOST_STOPS} strings of {LONGEST_STOP} bytes"))
    })
}

fn logit_bias(fields: &mut Fields) -> Result<Vec<(u32, f32)>, ApiError> {
    let biases: BTreeMap<u32, f32> = fields.take("logit_bias")?.unwrap_or_default();
    if biases.len() > MOST_BIASES || biases.values().any(|bias| bias.abs() > 100.0) {
        let rule =
            format!("takes up to {MOST_BIASES} token ids, each with a bias from -100 to 100");
        return Err(fields.invalid("logit_bias", rule));
    }
    Ok(biases.into_iter().collect())
}

pub enum Piece {
    Text(Part, String),
    Call(ToolCall),
    End(FinishReason),
}

/// The replies to one API request. Dropping it stops them.
pub struct Generation {
    job: Job,
    choices_a_prompt: usize,
    prompt_tokens: usize,
    cached_tokens: usize,
    reply_tokens: usize,
}

impl Generation {
    pub async fn start(
        service: &Arc<Service>,
        prompts: Vec<Request>,
        choices: usize,
    ) -> Result<Self, ApiError> {
        let copies = prompts.into_iter().flat_map(|one| std::iter::repeat_n(one, choices).zip(0..));
        let requests = copies.map(|(mut request, choice)| {
            request.id = RequestId::fresh();
            request.sampling.seed = request.sampling.seed.map(|seed| seed.wrapping_add(choice));
            Command::Generate(Box::new(request))
        });
        Ok(Self {
            job: Job::start(service, requests.collect()).await?,
            choices_a_prompt: choices,
            prompt_tokens: 0,
            cached_tokens: 0,
            reply_tokens: 0,
        })
    }

    /// The id that the log knows it by.
    pub fn id(&self) -> RequestId {
        self.job.ids()[0]
    }

    pub fn choices(&self) -> usize {
        self.job.ids().len()
    }

    /// The next piece and its choice's index, until every choice has ended. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<(usize, Piece)>, ApiError> {
        while let Some(event) = self.job.next().await? {
            let index = self.job.ids().iter().position(|&id| Some(id) == event.request());
            let piece = match (index, event) {
                (_, Event::Text { part, text, .. }) => Piece::Text(part, text),
                (_, Event::ToolCall { call, .. }) => Piece::Call(call),
                (Some(index), Event::Finished { reason, stats, .. }) => {
                    self.reply_tokens += stats.reply_tokens;
                    if index % self.choices_a_prompt == 0 {
                        self.prompt_tokens += stats.prompt_tokens;
                        self.cached_tokens += stats.cached_tokens;
                    }
                    Piece::End(reason)
                }
                _ => continue,
            };
            return Ok(index.map(|index| (index, piece)));
        }
        Ok(None)
    }

    pub fn usage(&self) -> Value {
        json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.reply_tokens,
            "total_tokens": self.prompt_tokens + self.reply_tokens,
            "prompt_tokens_details": { "cached_tokens": self.cached_tokens },
        })
    }
}
