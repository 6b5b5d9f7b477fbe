//! Chat templates, rendered as transformers renders them.

mod abilities;
mod jinja;
mod python;
mod source;
mod tools;

use std::collections::BTreeMap;

use protocol::{Message, Role, Tool};
use serde_json::json;

pub(crate) use self::source::Source;
use self::{
    abilities::{Abilities, Switch},
    jinja::{Jinja, Variables},
};
use crate::{
    ModelError, PromptError,
    markers::{Dialect, Reasoning, THINK_CLOSE},
    reply::Opening,
    vocabulary::Vocabulary,
};

/// Follows a message that is to be continued, to show where the template's closing text begins.
const CONTINUE_HERE: &str = "\u{fdd1}";

pub(crate) struct Template {
    jinja: Jinja,
    abilities: Abilities,
    dialect: Dialect,
}

pub(crate) struct Rendered {
    /// The text, with the special tokens of its messages masked.
    pub masked: String,
    pub opening: Opening,
    pub dialect: Dialect,
    pub system_prompt_merged: bool,
}

impl Template {
    pub fn compile(
        source: &Source,
        special_tokens: &BTreeMap<String, String>,
        vocabulary: &Vocabulary,
    ) -> Result<Self, ModelError> {
        let Source { text, file } = source;
        let jinja = Jinja::compile(text, special_tokens)
            .map_err(|cause| ModelError::unsupported(file, format!("a template with {cause}")))?;
        let abilities = Abilities::of(&jinja, text);
        let knows = |marker: &str| text.contains(marker) || vocabulary.id(marker).is_some();
        let reasoning = Reasoning::of(text, knows);
        let reasons = match reasoning {
            Reasoning::Tags(tags) if tags.close == THINK_CLOSE => knows(THINK_CLOSE),
            _ => true,
        };
        let dialect =
            Dialect { reasoning, reasons, calls: abilities.tools.map(|tools| tools.style) };
        Ok(Self { jinja, abilities, dialect })
    }

    pub fn has_reasoning_switch(&self) -> bool {
        self.abilities.switch.is_some()
    }

    pub fn takes_tools(&self) -> bool {
        self.abilities.tools.is_some()
    }

    /// The tokens that end a turn or wait for a tool. Converted models often fail to list them.
    pub fn end_tokens<'a>(&'a self, vocabulary: &'a Vocabulary) -> impl Iterator<Item = u32> {
        let after_calls = self.dialect.calls.into_iter().flat_map(|style| style.end_tokens);
        let after_reply = match self.dialect.reasoning {
            Reasoning::Channels => vocabulary.id("<|return|>"),
            Reasoning::Tags(_) => {
                vocabulary.control_token_at(self.abilities.after_reply.trim_start())
            }
        };
        after_calls.filter_map(|token| vocabulary.id(token)).chain(after_reply)
    }

    /// The chat and then the opening of a new reply, or the chat up to the end of a last reply's text.
    pub fn render<'a>(
        &self,
        chat: impl Iterator<Item = &'a Message>,
        reasoning: Option<bool>,
        tools: &[Tool],
        vocabulary: &Vocabulary,
    ) -> Result<Rendered, PromptError> {
        let (mut messages, system_prompt_merged) = self.in_turns(chat, vocabulary);
        let last = messages.last_mut().ok_or(PromptError::Empty)?;
        let continued = (last.role == Role::Assistant && last.tool_calls.is_empty()).then(|| {
            let opening = Opening::continuing(&last.content, self.dialect.reasoning);
            last.content.push_str(CONTINUE_HERE);
            opening
        });
        let mut variables = match self.abilities.tools {
            Some(abilities) => abilities.variables(&messages, tools, vocabulary)?,
            None if !tools.is_empty() || messages.iter().any(concerns_tools) => {
                return Err(PromptError::NoTools);
            }
            None => {
                let plain =
                    |message: &Message| json!({"role": message.role, "content": message.content});
                Variables { messages: messages.iter().map(plain).collect(), ..Variables::default() }
            }
        };
        let switch = self.abilities.switch.unwrap_or(Switch::Flag("enable_thinking"));
        variables.switch = reasoning.map(|on| switch.set(on));
        variables.is_closed = continued.is_some();

        let mut masked = self.jinja.render(&variables)?;
        if continued.is_some() {
            let lost = || PromptError::Template("it leaves out the reply to continue".to_owned());
            masked.truncate(masked.rfind(CONTINUE_HERE).ok_or_else(lost)?);
        }
        let opening = continued.unwrap_or_else(|| Opening::after(&masked, self.dialect.reasoning));
        let mut dialect = self.dialect;
        if let Reasoning::Tags(tags) = dialect.reasoning {
            dialect.reasons &= !masked.trim_end().ends_with(tags.close);
        }
        Ok(Rendered { masked, opening, dialect, system_prompt_merged })
    }

    /// Masks each text, and says whether the system prompt had to become the user's.
    fn in_turns<'a>(
        &self,
        chat: impl Iterator<Item = &'a Message>,
        vocabulary: &Vocabulary,
    ) -> (Vec<Message>, bool) {
        let mut messages: Vec<Message> = Vec::new();
        let (mut is_leading, mut system_prompt_merged) = (true, false);
        for message in chat {
            is_leading &= message.role == Role::System;
            let Abilities { system_role, late_system_role, .. } = self.abilities;
            let has_role = if is_leading { system_role } else { late_system_role };
            system_prompt_merged |= is_leading && !has_role;
            let role =
                if message.role == Role::System && !has_role { Role::User } else { message.role };
            let content = vocabulary.mask(&message.content);
            let (tool_calls, tool_call_id) =
                (message.tool_calls.clone(), message.tool_call_id.clone());
            // Many templates insist that speakers alternate.
            match messages.last_mut().filter(|last| last.role == role && !concerns_tools(last)) {
                Some(last) => {
                    if !content.is_empty() {
                        last.content.extend(["\n\n", &content]);
                    }
                    last.tool_calls = tool_calls;
                }
                None => messages.push(Message { role, content, tool_calls, tool_call_id }),
            }
        }
        (messages, system_prompt_merged)
    }
}

pub(crate) fn concerns_tools(message: &Message) -> bool {
    message.role == Role::Tool || !message.tool_calls.is_empty()
}
