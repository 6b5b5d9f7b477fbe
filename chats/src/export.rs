//! A chat as Markdown and as JSON.

use jiff::{Timestamp, tz::TimeZone};
use protocol::{Role, Sampling};
use serde::Serialize;

use crate::{Attachment, Chat, Ending, Message, Reply, markdown::closed};

impl Chat {
    /// The branch in view, to read.
    pub fn to_markdown(&self) -> String {
        let started = self.created().to_zoned_datetime(TimeZone::system());
        let head = format!("# {}\n\n{}\n", self.title(), started.strftime("%Y-%m-%d %H:%M"));
        [head].into_iter().chain(self.path().map(markdown)).collect()
    }

    /// Every branch, with all that is known of each message.
    pub fn to_json(&self) -> String {
        let chat = ChatJson {
            format: 1,
            id: self.id().to_string(),
            title: self.title(),
            created: self.created(),
            path: self.path().map(|message| message.id.to_string()).collect(),
            messages: self.messages().iter().map(message_json).collect(),
        };
        // Only a map whose keys are not text could fail.
        serde_json::to_string_pretty(&chat).unwrap_or_default() + "\n"
    }
}

fn markdown(message: &Message) -> String {
    let Some(reply) = &message.reply else {
        return format!("\n## You\n\n{}", closed(&message.content()));
    };
    let mut text = format!("\n## {}\n\n", reply.model);
    if !message.reasoning.trim().is_empty() {
        let seconds = reply.reasoning_time.as_secs_f64();
        text += &format!("<details><summary>Reasoned for {seconds:.1} s</summary>\n\n");
        text += &format!("{}\n</details>\n\n", closed(&message.reasoning));
    }
    text += &closed(&message.text);
    let note = match &reply.ending {
        Some(Ending::Complete) => return text,
        Some(Ending::Length) => "Cut off at the length limit.".into(),
        Some(Ending::Stopped) => "Stopped.".into(),
        Some(Ending::Failed(failure)) => {
            format!("Failed: {}", failure.message.replace('\n', "\n> "))
        }
        Some(Ending::Interrupted) | None => "Unfinished.".into(),
    };
    format!("{}\n\n> {note}\n", text.trim_end_matches('\n'))
}

#[derive(Serialize)]
struct ChatJson<'a> {
    format: u32,
    id: String,
    title: &'a str,
    created: Timestamp,
    path: Vec<String>,
    messages: Vec<MessageJson<'a>>,
}

#[derive(Serialize)]
struct MessageJson<'a> {
    id: String,
    parent: Option<String>,
    role: Role,
    created: Timestamp,
    text: &'a str,
    reasoning: &'a str,
    attachments: &'a [Attachment],
    reply: Option<ReplyJson<'a>>,
}

#[derive(Serialize)]
struct ReplyJson<'a> {
    model: &'a str,
    bits: Option<u8>,
    context: Option<usize>,
    system: Option<&'a str>,
    sampling: Sampling,
    max_tokens: Option<usize>,
    request: Option<String>,
    ending: &'static str,
    error: Option<&'a str>,
    reasoning_ms: u128,
    prompt_tokens: usize,
    reply_tokens: usize,
    first_token_ms: u128,
    decode_tok_s: Option<f64>,
}

fn message_json(message: &Message) -> MessageJson<'_> {
    MessageJson {
        id: message.id.to_string(),
        parent: message.parent.map(|parent| parent.to_string()),
        role: message.role(),
        created: message.created,
        text: &message.text,
        reasoning: &message.reasoning,
        attachments: &message.attachments,
        reply: message.reply.as_deref().map(reply_json),
    }
}

fn reply_json(reply: &Reply) -> ReplyJson<'_> {
    let (ending, error) = match &reply.ending {
        Some(Ending::Complete) => ("complete", None),
        Some(Ending::Length) => ("length", None),
        Some(Ending::Stopped) => ("stopped", None),
        Some(Ending::Failed(failure)) => ("failed", Some(&*failure.message)),
        Some(Ending::Interrupted) | None => ("interrupted", None),
    };
    ReplyJson {
        model: &reply.model,
        bits: reply.bits,
        context: reply.context,
        system: reply.system.as_deref(),
        sampling: reply.sampling,
        max_tokens: reply.max_tokens,
        request: reply.request.map(|id| id.to_string()),
        ending,
        error,
        reasoning_ms: reply.reasoning_time.as_millis(),
        prompt_tokens: reply.stats.prompt_tokens,
        reply_tokens: reply.stats.reply_tokens,
        first_token_ms: reply.stats.first_token.as_millis(),
        decode_tok_s: reply.stats.decode_tok_s(),
    }
}
