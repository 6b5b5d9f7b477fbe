//! A request as a chat completion, and its streamed answer as text.

use std::io::{BufRead, ErrorKind};

use prompt::ReasoningSplitter;
use protocol::{Failure, FinishReason, Input, Part, Request, Role, Stats};
use serde_json::{Map, Value, json};

use super::{endpoint::Endpoint, failure, sse};

pub struct Ending {
    pub reason: FinishReason,
    pub usage: Option<Value>,
}

impl Ending {
    /// Puts the server's counts in place of ours, which are of chunks.
    pub fn correct(&self, counted: Stats) -> Stats {
        let told = |path| Some(self.usage.as_ref()?.pointer(path)?.as_u64()? as usize);
        Stats {
            prompt_tokens: told("/prompt_tokens").unwrap_or_default(),
            cached_tokens: told("/prompt_tokens_details/cached_tokens").unwrap_or_default(),
            reply_tokens: told("/completion_tokens").unwrap_or(counted.reply_tokens),
            ..counted
        }
    }
}

/// What the user has not set is left to the server, which may not know the field at all.
pub fn body(request: &Request, model: &str) -> Result<Value, Failure> {
    let Input::Chat { messages, reasoning } = &request.input else {
        return Err(failure("a remote model takes only chats", "Choose a local model."));
    };
    let sampling = request.sampling;
    // Widened through its decimal form, so that 0.7 does not go out as 0.699999988.
    let number = |value: Option<f32>| json!(value.and_then(|v| v.to_string().parse::<f64>().ok()));
    let continues = messages.last().is_some_and(|last| last.role == Role::Assistant);
    let fields = [
        ("model", json!(model)),
        ("messages", json!(messages)),
        ("stream", json!(true)),
        ("stream_options", json!({ "include_usage": true })),
        ("max_tokens", json!(request.max_tokens)),
        ("stop", json!(Some(&request.stop).filter(|stop| !stop.is_empty()))),
        ("seed", json!(sampling.seed)),
        ("temperature", number(sampling.temperature)),
        ("top_p", number(sampling.top_p)),
        ("top_k", json!(sampling.top_k)),
        ("min_p", number(sampling.min_p)),
        ("repetition_penalty", number(sampling.repetition_penalty)),
        // llama-server's name for it.
        ("repeat_penalty", number(sampling.repetition_penalty)),
        ("chat_template_kwargs", json!(reasoning.map(|on| json!({ "enable_thinking": on })))),
        ("continue_final_message", json!(continues.then_some(true))),
        ("add_generation_prompt", json!(continues.then_some(false))),
    ];
    let set = fields.into_iter().filter(|(_, value)| !value.is_null());
    Ok(set.map(|(name, value)| (name.to_owned(), value)).collect::<Map<_, _>>().into())
}

/// Passes on each chunk's text, and whether the chunk held a token.
pub fn follow(
    endpoint: &Endpoint,
    stream: impl BufRead,
    mut hear: impl FnMut(bool, Vec<(Part, String)>),
) -> Result<Ending, Failure> {
    // A server with no parser for reasoning leaves it in the content, between tags.
    let mut splitter = ReasoningSplitter::default();
    let mut pass_on = |thought: &str, content: &str, is_last| {
        let (tagged, answer) = splitter.push(content, is_last);
        let mut pieces =
            vec![(Part::Reasoning, format!("{thought}{tagged}")), (Part::Answer, answer)];
        pieces.retain(|(_, text)| !text.is_empty());
        hear(!thought.is_empty() || !content.is_empty(), pieces);
    };
    let ending = read(endpoint, stream, |thought, content| pass_on(thought, content, false));
    pass_on("", "", true);
    ending
}

/// Passes on each chunk's reasoning and content.
fn read(
    endpoint: &Endpoint,
    mut stream: impl BufRead,
    mut hear: impl FnMut(&str, &str),
) -> Result<Ending, Failure> {
    let dropped = || endpoint.failed("closed the connection in mid-reply", "Try again.");
    let (mut reason, mut usage) = (None, None);
    let reason = loop {
        let data = match (sse::next_data(&mut stream), reason) {
            (Ok(Some(data)), _) if data == "[DONE]" => break reason.unwrap_or(FinishReason::Stop),
            (Ok(Some(data)), _) => data,
            // The reply is whole, and only its figures are lost.
            (_, Some(reason)) => break reason,
            (Ok(None), _) => return Err(dropped()),
            (Err(error), _) => {
                return Err(match error.kind() {
                    ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => dropped(),
                    _ => endpoint.lost(error),
                });
            }
        };
        let chunk: Value =
            serde_json::from_str(&data).map_err(|_| endpoint.foreign("chunks of JSON"))?;
        if !chunk["error"].is_null() || chunk["object"] == "error" {
            let said = endpoint.complaint(&chunk).unwrap_or_else(|| "no reason given".to_owned());
            return Err(endpoint.failed(format!("failed in mid-reply: {said}"), "Try again."));
        }
        usage = Some(&chunk["usage"]).filter(|usage| usage.is_object()).cloned().or(usage);

        let choice = &chunk["choices"][0];
        let text = |names: [&str; 2]| {
            let mut texts = names.into_iter().filter_map(|name| choice["delta"][name].as_str());
            texts.find(|text| !text.is_empty()).unwrap_or_default()
        };
        hear(text(["reasoning_content", "reasoning"]), text(["content", "refusal"]));

        reason = match choice["finish_reason"].as_str() {
            None | Some("") => reason,
            Some("length") => Some(FinishReason::Length),
            Some(cause @ ("content_filter" | "abort" | "error")) => {
                return Err(endpoint.failed(format!("broke off the reply ({cause})"), "Try again."));
            }
            Some(_) => Some(FinishReason::Stop),
        };
    };
    Ok(Ending { reason, usage })
}
