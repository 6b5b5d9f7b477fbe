//! Where a chat that has outgrown its context may be cut.
//!
//! Each cut makes the engine read the whole prompt again, so cuts should be rare. The places for
//! them are counted from the start of the chat and stay put as it grows, and the earliest place
//! that fits is used: the prompt then keeps its beginning until the context is full again.

use protocol::{Message, Role};

const MOST_REPLY_ROOM: usize = 4096;
/// About this many cuts go by while one context's worth of chat is written.
const CUTS_A_CONTEXT: usize = 3;
/// Some templates, such as Gemma 4's, look at every pair of messages, and cannot render thousands.
const MOST_MESSAGES_A_CUT: usize = 512;
const TEMPLATE_TOKENS_A_MESSAGE: usize = 5;

/// The tokens that a prompt may take before old turns leave it.
pub(crate) fn prompt_budget(context: usize) -> usize {
    context - (context / 4).min(MOST_REPLY_ROOM)
}

/// Indices of `chat` at which a prompt may begin, ascending from 0 to the start of the last turn.
pub(crate) fn cuts(chat: &[Message], budget: usize) -> Vec<usize> {
    let step = budget / CUTS_A_CONTEXT;
    let mut cuts = vec![0];
    let (mut start, mut since_cut) = (0, 0);
    for turn in chat.chunk_by(|_, next| next.role != Role::User) {
        let tokens: usize = turn.iter().map(rough_tokens).sum();
        let is_last = start + turn.len() == chat.len();
        let are_many = cuts.last().is_some_and(|last| start - last >= MOST_MESSAGES_A_CUT);
        // A long turn, such as a pasted document, should not have to leave with those before it.
        if start > 0 && (since_cut >= step || tokens >= step || are_many || is_last) {
            cuts.push(start);
            since_cut = 0;
        }
        start += turn.len();
        since_cut += tokens;
    }
    cuts
}

/// What `attempt` gives for the earliest of `cuts` for which it gives anything.
///
/// Early cuts are costly to try, so it starts from the end. Its strides grow, since a template that
/// drops reasoning may fit hundreds of them.
pub(crate) fn earliest<T, E>(
    cuts: &[usize],
    attempt: impl Fn(usize) -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    let (mut open, mut best) = (cuts, None);
    while !open.is_empty() {
        let is_bounded = open[0] != cuts[0];
        let stride = if is_bounded { open.len().div_ceil(2) } else { cuts.len() - open.len() };
        let at = open.len().saturating_sub(stride.max(1));
        match attempt(open[at])? {
            Some(found) => (open, best) = (&open[..at], Some(found)),
            None => open = &open[at + 1..],
        }
    }
    Ok(best)
}

/// Only spaces the cuts; whether a prompt fits is decided on its real tokens.
fn rough_tokens(message: &Message) -> usize {
    let tokens = |text: &str| {
        let dense =
            text.bytes().filter(|&byte| !byte.is_ascii_alphabetic() && byte != b' ').count();
        text.len() / 4 + dense / 3
    };
    TEMPLATE_TOKENS_A_MESSAGE + texts(message).map(tokens).sum::<usize>()
}

/// Its content, and the arguments of its calls.
pub(crate) fn texts(message: &Message) -> impl Iterator<Item = &str> {
    let arguments = message.tool_calls.iter().map(|call| call.arguments.as_str());
    arguments.chain([message.content.as_str()])
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::earliest;

    #[test]
    fn the_earliest_cut_that_fits_is_found_in_few_attempts() {
        for count in [0, 1, 2, 7, 300] {
            let cuts = Vec::from_iter(0..count);
            for first in 0..=count {
                let attempts = Cell::new(0);
                let found = earliest(&cuts, |cut| {
                    attempts.update(|before| before + 1);
                    Ok::<_, ()>((cut >= first).then_some(cut))
                });
                assert_eq!(found, Ok((first < count).then_some(first)));
                assert!(attempts.get() <= 2 * (count - first + 1).ilog2() + 2);
            }
        }
    }
}
