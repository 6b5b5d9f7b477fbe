//! What can be done with a message: the selected one, or else the last.

use chats::{Ending, Message, MessageId};
use protocol::{Failure, RequestId};

use super::{App, Effect, replies::Turn};
use crate::{
    composer::mention,
    format,
    keys::Action,
    markdown::{CodeBlock, code_blocks},
    screens::{self, ModelList, Purpose},
};

impl App {
    pub fn is_selecting(&self) -> bool {
        self.transcript.selected().is_some()
    }

    pub fn selected_message(&self) -> Option<&Message> {
        self.chat.at(self.transcript.selected()?)
    }

    fn target(&self) -> Option<&Message> {
        self.selected_message().or(self.chat.last())
    }

    pub(super) fn failure_in_view(&self) -> Option<(Option<RequestId>, &Failure)> {
        let reply = self.target()?.reply.as_ref()?;
        match &reply.ending {
            Some(Ending::Failed(failure)) => Some((reply.request, failure)),
            _ => None,
        }
    }

    pub(super) fn request_for_log(&self) -> Option<RequestId> {
        let selected = self.selected_message().and_then(|message| message.reply.as_ref()?.request);
        selected.or_else(|| self.failure_in_view()?.0)
    }

    /// Says whether `action` is one for messages.
    pub(super) fn message_action(&mut self, action: Action, argument: &str) -> bool {
        use Action::*;
        if !matches!(
            action,
            Retry
                | RetryWith
                | Continue
                | EditMessage
                | Copy
                | CopyCode
                | Fold
                | Speak
                | PreviousBranch
                | NextBranch
        ) {
            return false;
        }
        let Some(message) = self.target() else {
            self.say("There are no messages yet");
            return true;
        };
        let id = message.id;
        let question = if message.reply.is_some() { message.parent.unwrap_or(id) } else { id };
        match action {
            Copy if message.text.is_empty() => {
                self.say("This message has no text");
            }
            Copy => self
                .effects
                .push(Effect::Copy { text: message.text.clone(), what: "the message".into() }),
            CopyCode => self.copy_code(code_blocks(&message.text), argument),
            Fold => self.transcript.toggle_fold(id),
            Speak => self.read_aloud(id),
            _ if self.is_busy() => {
                self.say("A reply is being written").hints.push((Interrupt, "stops it").into());
            }
            Retry | Continue if self.models.chosen.is_none() && self.models.wanted.is_none() => {
                self.toggle(|app| ModelList::open(app, Purpose::Answer(question)))
            }
            Retry => self.ask(Turn { after: question, sent: None }),
            RetryWith if argument.is_empty() => {
                self.toggle(|app| ModelList::open(app, Purpose::Answer(question)))
            }
            RetryWith => self.answer_with(&mention::argument(argument), question),
            Continue => self.continue_reply(id),
            EditMessage => {
                self.chat
                    .get(question)
                    .into_iter()
                    .for_each(|question| self.composer.begin_rewrite(question));
                self.transcript.select(None);
            }
            _ => self.switch_branch(id, question, if action == NextBranch { 1 } else { -1 }),
        }
        true
    }

    pub fn answer_with(&mut self, model: &str, question: MessageId) {
        self.use_model(model);
        self.ask(Turn { after: question, sent: None });
    }

    fn continue_reply(&mut self, id: MessageId) {
        let context = self.models.info().map_or(usize::MAX, |info| info.context);
        match self.chat.last().filter(|last| last.id == id) {
            Some(last) if last.is_cut_off() && self.chat.fills(last, context) => {
                self.say("This reply fills the context, so only a larger one lets it go on");
            }
            Some(last) if last.is_cut_off() => self.ask(Turn { after: id, sent: None }),
            Some(_) => {
                self.say("Only a reply that was cut off can be continued");
            }
            // The messages after it answered it as it is.
            None => {
                self.say("Only the last message of a branch can be continued");
            }
        }
    }

    /// A reply with no other version stands for its question, so that an edit is a key away too.
    fn switch_branch(&mut self, message: MessageId, question: MessageId, step: isize) {
        let Some(id) = [message, question].into_iter().find(|&id| self.chat.siblings(id).len() > 1)
        else {
            self.say("This message has no other branch");
            return;
        };
        let siblings = self.chat.siblings(id);
        let at = siblings.iter().position(|&sibling| sibling == id).unwrap_or(0);
        self.chat.show(siblings[(at as isize + step).rem_euclid(siblings.len() as isize) as usize]);
        let last = self.chat.path().len() - 1;
        self.transcript.select(self.transcript.selected().map(|at| at.min(last)));
        self.mark_context_start();
    }

    /// Where the last reply's prompt began, unless the context has grown since.
    pub(super) fn mark_context_start(&mut self) {
        let context = self.models.info().map(|info| info.context);
        let still_holds = |message: &&Message| {
            let then = message.reply.as_ref().and_then(|reply| reply.context);
            then.zip(context).is_none_or(|(then, now)| now <= then)
        };
        let reply = self.last_measured_reply().filter(still_holds);
        self.transcript.context_start = reply.and_then(|reply| self.chat.context_start(reply.id));
    }

    fn copy_code(&mut self, blocks: Vec<CodeBlock>, number: &str) {
        let named =
            number.parse::<usize>().ok().and_then(|number| blocks.get(number.checked_sub(1)?));
        match (named, &blocks[..]) {
            (Some(block), _) => self.copy_block(block),
            (None, [only]) if number.is_empty() => self.copy_block(only),
            (None, [_, ..]) if number.is_empty() => screens::choose_code_block(self, blocks),
            (None, _) => {
                self.refuse(format!(
                    "This message has {}",
                    format::count(blocks.len(), "code block")
                ));
            }
        }
    }

    pub fn copy_block(&mut self, block: &CodeBlock) {
        let what = format!("{} of code", format::count(block.code.lines().count(), "line"));
        self.effects.push(Effect::Copy { text: block.code.clone(), what });
    }

    /// `confirmed` is whether a clipboard program took the text.
    pub fn copied(&mut self, what: &str, confirmed: bool) {
        self.say(if confirmed {
            format!("Copied {what}")
        } else {
            format!("Asked the terminal to copy {what} (OSC 52); it may not allow that")
        });
    }
}
