use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::{Chat, Ending, Message, Reply};

impl Chat {
    /// The branch in view, to read.
    pub fn to_markdown(&self) -> String {
        let started = self.created().to_zoned_datetime(TimeZone::system());
        let head = format!("# {}\n\n{}\n", self.title(), started.strftime("%Y-%m-%d %H:%M"));
        [head].into_iter().chain(self.path().map(markdown)).collect()
    }

    /// Every branch, with all that is known of each message.
    pub fn to_json(&self) -> String {
        let chat = json!({
            "format": 1,
            "id": self.id().to_string(),
            "title": self.title(),
            "created": self.created(),
            "path": self.path().map(|message| message.id.to_string()).collect::<Vec<_>>(),
            "messages": self.messages().iter().map(message_json).collect::<Vec<_>>(),
        });
        format!("{chat:#}\n")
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

/// `text` as whole lines. A code fence that was cut off is closed, or it would swallow the rest.
fn closed(text: &str) -> String {
    let mut open: Option<(&str, &str)> = None;
    for line in text.lines() {
        let body = line.trim_start();
        let Some(mark) = body.chars().next().filter(|c| matches!(c, '`' | '~')) else { continue };
        let (fence, rest) = body.split_at(body.len() - body.trim_start_matches(mark).len());
        match open {
            None if fence.len() >= 3 && !rest.contains('`') => {
                open = Some((&line[..line.len() - body.len()], fence));
            }
            Some((_, opener)) if fence.starts_with(opener) && rest.trim().is_empty() => open = None,
            _ => {}
        }
    }
    let closer = open.map(|(indent, fence)| format!("{indent}{fence}\n")).unwrap_or_default();
    format!("{}\n{closer}", text.trim_end_matches('\n'))
}

fn message_json(message: &Message) -> Value {
    json!({
        "id": message.id.to_string(),
        "parent": message.parent.map(|parent| parent.to_string()),
        "role": message.role(),
        "created": message.created,
        "text": message.text,
        "reasoning": message.reasoning,
        "attachments": message.attachments,
        "reply": message.reply.as_deref().map(reply_json),
    })
}

fn reply_json(reply: &Reply) -> Value {
    let (ending, error) = match &reply.ending {
        Some(Ending::Failed(failure)) => (json!("failed"), Some(&failure.message)),
        ending => (json!(ending.as_ref().unwrap_or(&Ending::Interrupted)), None),
    };
    // Through text, or an f32 of 0.7 would come out as 0.699999988079071.
    let sampling = serde_json::to_string(&reply.sampling).and_then(|text| text.parse::<Value>());
    json!({
        "model": reply.model,
        "bits": reply.bits,
        "context": reply.context,
        "system": reply.system,
        "sampling": sampling.ok(),
        "max_tokens": reply.max_tokens,
        "request": reply.request.map(|id| id.to_string()),
        "ending": ending,
        "error": error,
        "reasoning_ms": reply.reasoning_time.as_millis() as u64,
        "prompt_tokens": reply.stats.prompt_tokens,
        "reply_tokens": reply.stats.reply_tokens,
        "first_token_ms": reply.stats.first_token.as_millis() as u64,
        "decode_tok_s": reply.stats.decode_tok_s(),
    })
}
