//! A branch as the model reads it.

use protocol::{FailureKind, Role};

use crate::{Chat, Ending, Message, MessageId};

impl Chat {
    /// The branch that ends at `last`, as turns that strictly alternate and start with the user's.
    ///
    /// Give the user's message to have it answered, or a reply to have it continued. A reply with
    /// no answer is left out, and the user's messages on either side of it become one turn.
    pub fn turns(&self, last: MessageId) -> Vec<protocol::Message> {
        let turn = |messages: &[&Message]| {
            let contents: Vec<_> = messages.iter().map(|message| message.content()).collect();
            protocol::Message::new(messages[0].role(), contents.join("\n\n"))
        };
        self.spoken(last).chunk_by(same_speaker).map(turn).collect()
    }

    /// The oldest message that the model saw for `reply`, if older ones had to be left out.
    pub fn context_start(&self, reply: MessageId) -> Option<MessageId> {
        let message = self.get(reply)?;
        let dropped = Some(message.reply.as_ref()?.dropped_messages).filter(|&count| count > 0)?;
        self.spoken(message.parent?).chunk_by(same_speaker).nth(dropped).map(|turn| turn[0].id)
    }

    /// Whether `reply` and its question take all of `context`, with no older turn left to make room.
    pub fn fills(&self, reply: &Message, context: usize) -> bool {
        let stats = reply.reply.as_ref().map(|reply| reply.stats).unwrap_or_default();
        let question = reply.parent.and_then(|id| self.get(id));
        let is_oldest =
            |q: &Message| q.parent.is_none() || self.context_start(reply.id) == Some(q.id);
        stats.prompt_tokens + stats.reply_tokens >= context && question.is_some_and(is_oldest)
    }

    fn spoken(&self, last: MessageId) -> Vec<&Message> {
        let mut branch = std::iter::successors(self.get(last), |message| self.get(message.parent?));
        let mut spoken = Vec::new();
        while let Some(message) = branch.next() {
            if message.role() == Role::User || !message.text.trim().is_empty() {
                spoken.push(message);
            } else if was_refused(message) {
                // Sending its question again would get every later message refused too.
                branch.next();
            }
        }
        spoken.reverse();
        spoken
    }
}

fn same_speaker(a: &&Message, b: &&Message) -> bool {
    a.role() == b.role()
}

fn was_refused(reply: &Message) -> bool {
    matches!(reply.ending(), Some(Ending::Failed(failure))
        if matches!(failure.kind, FailureKind::TooLong | FailureKind::BadInput))
}
