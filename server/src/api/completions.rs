//! `/v1/completions`.

use std::sync::Arc;

use protocol::Input;
use serde_json::{Value, json};

use super::{
    Service,
    error::ApiError,
    fields::Fields,
    generation::{Generation, MOST_CHOICES, Wishes},
    http::Response,
    wire::{self, Shape},
};

/// OpenAI's default. A base model may never end by itself.
const DEFAULT_MAX_TOKENS: usize = 16;

pub async fn answer(service: Arc<Service>, mut fields: Fields) -> Result<Response, ApiError> {
    let mut wishes = Wishes::take(&mut fields)?;
    let prompts = prompts(&mut fields)?;
    if prompts.len() * wishes.choices > MOST_CHOICES {
        return Err(fields.invalid("prompt", format!("and n ask for over {MOST_CHOICES} choices")));
    }
    let echo = fields.take("echo")? == Some(true);
    fields.only("best_of", &[json!(wishes.choices)])?;
    fields.only("suffix", &[json!("")])?;
    fields.finish()?;

    let served = service.model(wishes.model.take()).await?;
    let echoed =
        |prompt: &String| vec![if echo { prompt.clone() } else { String::new() }; wishes.choices];
    let shape = Shape::Text { openings: prompts.iter().flat_map(echoed).collect() };
    let requests = prompts.into_iter().map(|prompt| {
        let mut request = wishes.request(&served, Input::Text(prompt));
        request.max_tokens.get_or_insert(DEFAULT_MAX_TOKENS);
        request
    });
    let generation = Generation::start(&service, requests.collect(), wishes.choices).await?;
    wire::respond(generation, shape, &served.spec.name, wishes.delivery).await
}

fn prompts(request: &mut Fields) -> Result<Vec<String>, ApiError> {
    let prompts = match request.require("prompt")? {
        Value::Array(prompts) if !prompts.is_empty() => prompts,
        one => vec![one],
    };
    let text = |prompt| match prompt {
        Value::String(text) => Ok(text),
        _ => Err(request.unsupported("prompt", "is supported only as a string or strings")),
    };
    prompts.into_iter().map(text).collect()
}
