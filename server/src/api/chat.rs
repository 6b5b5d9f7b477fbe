//! `/v1/chat/completions`.

use std::sync::Arc;

use protocol::{Input, Request, Role};
use serde_json::{Map, Value, json};

use super::{
    Service,
    error::ApiError,
    fields::Fields,
    generation::{Generation, Wishes},
    http::Response,
    messages,
    wire::{self, Shape},
};

pub async fn answer(service: Arc<Service>, mut fields: Fields) -> Result<Response, ApiError> {
    let mut wishes = Wishes::take(&mut fields)?;
    wishes.max_tokens = Wishes::limit(&mut fields, "max_completion_tokens")?.or(wishes.max_tokens);
    let turns = messages::messages(&mut fields)?;
    let (tools, schema) = (messages::tools(&mut fields)?, schema(&mut fields)?);
    let (effort, thinking) = (effort(&mut fields)?, enable_thinking(&mut fields)?);
    let continues = turns.last().is_some_and(|last| last.role == Role::Assistant);
    fields.only("continue_final_message", &[json!(continues)])?;
    fields.only("add_generation_prompt", &[json!(!continues)])?;
    fields.only("logprobs", &[json!(false)])?;
    fields.only("top_logprobs", &[json!(0)])?;
    fields.only("store", &[json!(false)])?;
    fields.only("modalities", &[json!(["text"])])?;
    fields.only("verbosity", &[json!("medium")])?;
    fields.only("service_tier", &[json!("auto"), json!("default")])?;
    fields.pass_over(&["metadata", "safety_identifier", "prompt_cache_key"]);
    fields.finish()?;

    let served = service.model(wishes.model.take()).await?;
    let (config, name) = (&served.settings.config, &served.spec.name);
    let has_system = turns.iter().any(|message| message.role == Role::System);
    let input = Input::Chat {
        messages: if has_system { turns } else { config.messages(name, turns) },
        reasoning: thinking.or(effort).or(config.reasoning(name)),
    };
    let request = Request { tools, schema, ..wishes.request(&served, input) };
    let generation = Generation::start(&service, vec![request], wishes.choices).await?;
    // Only a loaded model's template is known.
    let loaded = service.board.condition().loaded.filter(|info| info.spec == served.spec);
    if effort.is_some() && loaded.is_some_and(|info| !info.reasoning_switch) {
        return Err(ApiError::unsupported("reasoning_effort", "has no effect on this model"));
    }
    wire::respond(generation, Shape::Chat, name, wishes.delivery).await
}

fn schema(request: &mut Fields) -> Result<Option<Value>, ApiError> {
    let Some(mut format) = request.object("response_format")? else { return Ok(None) };
    let any_object = || json!({ "type": "object" });
    let schema = match &*format.require::<String>("type")? {
        "text" => None,
        "json_object" => Some(any_object()),
        "json_schema" => {
            let mut named = format.require_object("json_schema")?;
            // A schema is enforced whether or not it is strict.
            named.pass_over(&["name", "strict"]);
            let schema = named.take::<Map<_, _>>("schema")?.map_or_else(any_object, Value::Object);
            named.finish().map(|()| Some(schema))?
        }
        _ => return Err(format.invalid("type", "must be text, json_object or json_schema")),
    };
    format.finish().map(|()| schema)
}

/// A template has a switch for reasoning, and no levels.
fn effort(request: &mut Fields) -> Result<Option<bool>, ApiError> {
    match request.take::<String>("reasoning_effort")?.as_deref() {
        None => Ok(None),
        Some("none" | "minimal") => Ok(Some(false)),
        Some("low" | "medium" | "high" | "xhigh" | "max") => Ok(Some(true)),
        Some(_) => {
            let levels = "must be none, minimal, low, medium, high, xhigh or max";
            Err(request.invalid("reasoning_effort", levels))
        }
    }
}

/// The same switch, as vLLM, SGLang and llama-server spell it.
fn enable_thinking(request: &mut Fields) -> Result<Option<bool>, ApiError> {
    let Some(mut arguments) = request.object("chat_template_kwargs")? else { return Ok(None) };
    let thinking = arguments.take("enable_thinking")?;
    arguments.finish().map(|()| thinking)
}
