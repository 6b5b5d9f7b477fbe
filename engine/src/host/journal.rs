//! What the log says of the engine's events: ids, counts, timings and causes, and never a chat's text.

use protocol::{Event, Failure, FailureKind, RequestId, Stats};
use tracing::{error, info, warn};

pub fn record(event: &Event) {
    match event {
        Event::Loaded(model) => {
            info!(
                model = model.spec.name,
                bits = model.bits,
                context = model.context,
                backend = model.backend,
                "loaded"
            );
        }
        Event::LoadFailed { model, failure } => {
            error!(model = model.name, "load failed: {failure}")
        }
        Event::Finished { id, reason, stats } => {
            info!(request = %id, "finished ({}): {}", reason.name(), timings(stats));
        }
        // A template's own complaint can quote the chat.
        Event::Failed { id, failure, .. } if failure.kind == FailureKind::BadInput => {
            warn!(request = %id, "refused as bad input");
        }
        Event::Failed { id, failure, stats } => {
            error!(request = %id, "failed: {failure}; {}", timings(stats))
        }
        Event::Halted(failure) => error!("fatal: {failure}"),
        _ => {}
    }
}

pub fn read_ahead_failed(failure: &Failure) {
    match failure.kind {
        // A draft that is empty or too long for now is nothing to report, and a template may quote it.
        FailureKind::BadInput | FailureKind::TooLong => {}
        _ => warn!("reading ahead failed: {failure}"),
    }
}

pub fn warning(request: Option<RequestId>, text: &str) {
    match request {
        Some(id) => warn!(request = %id, "{text}"),
        None => warn!("{text}"),
    }
}

fn timings(stats: &Stats) -> String {
    let Stats { prompt_tokens, cached_tokens, reply_tokens, first_token, draft_gain, .. } = *stats;
    let fields = [
        Some(format!(
            "prompt_tokens={prompt_tokens} cached_tokens={cached_tokens} reply_tokens={reply_tokens}"
        )),
        (!first_token.is_zero()).then(|| format!("first_token_ms={}", first_token.as_millis())),
        stats.decode_tok_s().map(|rate| format!("decode_tok_s={rate:.1}")),
        draft_gain.map(|gain| format!("draft_gain={gain:.2}")),
    ];
    fields.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
