//! Replies as OpenAI writes them, whole or in chunks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::stream;
use protocol::{FinishReason, Part, ToolCall};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    error::ApiError,
    generation::{Delivery, Generation, Piece},
    http::{self, Response},
};

/// A long prefill is silent, and clients and proxies give up on silence.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub enum Shape {
    Chat,
    /// With the text that each choice starts with.
    Text {
        openings: Vec<String>,
    },
}

#[derive(Clone, Default)]
struct Choice {
    answer: String,
    reasoning: String,
    calls: Vec<Value>,
    reason: Option<FinishReason>,
}

struct Reply {
    generation: Generation,
    shape: Shape,
    /// The fields that every chunk repeats.
    envelope: Value,
    choices: Vec<Choice>,
}

pub async fn respond(
    generation: Generation,
    shape: Shape,
    model: &str,
    delivery: Delivery,
) -> Result<Response, ApiError> {
    let (prefix, object) = match (&shape, delivery) {
        (Shape::Chat, Delivery::Whole) => ("chatcmpl", "chat.completion"),
        (Shape::Chat, Delivery::Stream { .. }) => ("chatcmpl", "chat.completion.chunk"),
        (Shape::Text { .. }, _) => ("cmpl", "text_completion"),
    };
    let created = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let id = format!("{prefix}-{created}-{}", generation.id());
    let envelope = json!({ "id": id, "object": object, "created": created, "model": model });
    let choices = vec![Choice::default(); generation.choices()];
    let reply = Reply { generation, shape, envelope, choices };
    match delivery {
        Delivery::Whole => reply.whole().await,
        Delivery::Stream { with_usage } => Ok(reply.streamed(with_usage)),
    }
}

impl Reply {
    async fn whole(mut self) -> Result<Response, ApiError> {
        while let Some((index, piece)) = self.generation.next().await? {
            let choice = &mut self.choices[index];
            match piece {
                Piece::Text(Part::Answer, text) => choice.answer += &text,
                Piece::Text(Part::Reasoning, text) => choice.reasoning += &text,
                Piece::Call(call) => choice.calls.push(call_json(call)),
                Piece::End(reason) => choice.reason = Some(reason),
            }
        }
        let choices = self.choices.iter().enumerate().map(|(index, choice)| {
            let (field, value) = match &self.shape {
                Shape::Chat => ("message", choice.message()),
                Shape::Text { openings } => {
                    ("text", json!(openings[index].clone() + &choice.answer))
                }
            };
            choice_json(index, field, value, choice.reason)
        });
        self.envelope["choices"] = choices.collect();
        self.envelope["usage"] = self.generation.usage();
        Ok(http::json(&self.envelope))
    }

    fn streamed(mut self, with_usage: bool) -> Response {
        if with_usage {
            self.envelope["usage"] = Value::Null;
        }
        let opening: String = (0..self.choices.len()).map(|index| self.opening(index)).collect();
        let events = stream::unfold(Some((self, opening)), move |state| async move {
            let (mut reply, mut text) = state?;
            if text.is_empty() {
                text = match timeout(HEARTBEAT, reply.generation.next()).await {
                    Err(_) => ": working\n\n".to_owned(),
                    Ok(Ok(Some((index, piece)))) => reply.piece(index, piece),
                    Ok(Ok(None)) => return Some((Ok(reply.closing(with_usage)), None)),
                    Ok(Err(error)) => return Some((Ok(http::event(&error.body())), None)),
                };
            }
            Some((Ok(text), Some((reply, String::new()))))
        });
        http::streamed("text/event-stream", events)
    }

    fn opening(&mut self, index: usize) -> String {
        match &self.shape {
            Shape::Chat => self.chunk(index, json!({ "role": "assistant", "content": "" }), None),
            Shape::Text { openings } if openings[index].is_empty() => String::new(),
            Shape::Text { openings } => {
                self.chunk(index, json!({ "content": openings[index] }), None)
            }
        }
    }

    fn piece(&mut self, index: usize, piece: Piece) -> String {
        let delta = match piece {
            Piece::Text(Part::Answer, text) => json!({ "content": text }),
            Piece::Text(Part::Reasoning, text) => json!({ "reasoning_content": text }),
            Piece::Call(call) => {
                let (calls, mut call) = (&mut self.choices[index].calls, call_json(call));
                call["index"] = json!(calls.len());
                calls.push(call.clone());
                json!({ "tool_calls": [call] })
            }
            Piece::End(reason) => return self.chunk(index, json!({}), Some(reason)),
        };
        self.chunk(index, delta, None)
    }

    fn chunk(&mut self, index: usize, delta: Value, reason: Option<FinishReason>) -> String {
        let (field, value) = match self.shape {
            Shape::Chat => ("delta", delta),
            Shape::Text { .. } => ("text", json!(delta["content"].as_str().unwrap_or_default())),
        };
        self.envelope["choices"] = Value::Array(vec![choice_json(index, field, value, reason)]);
        http::event(&self.envelope)
    }

    fn closing(mut self, with_usage: bool) -> String {
        self.envelope["choices"] = json!([]);
        self.envelope["usage"] = self.generation.usage();
        let usage = if with_usage { http::event(&self.envelope) } else { String::new() };
        usage + "data: [DONE]\n\n"
    }
}

impl Choice {
    fn message(&self) -> Value {
        let only_calls = !self.calls.is_empty() && self.answer.trim().is_empty();
        let content = (!only_calls).then_some(&self.answer);
        let mut message = json!({ "role": "assistant", "content": content, "refusal": null });
        if !self.reasoning.is_empty() {
            message["reasoning_content"] = json!(self.reasoning);
        }
        if !self.calls.is_empty() {
            message["tool_calls"] = json!(self.calls);
        }
        message
    }
}

fn choice_json(index: usize, field: &str, value: Value, reason: Option<FinishReason>) -> Value {
    let reason = reason.map(FinishReason::name);
    json!({ "index": index, field: value, "logprobs": null, "finish_reason": reason })
}

fn call_json(ToolCall { id, name, arguments }: ToolCall) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}
