//! Tools, calls and results in the shape that a template takes them in.

use std::collections::HashMap;

use protocol::{Message, Role, Tool, ToolCall};
use serde_json::{Map, Value as Json, json};

use super::{
    abilities::{Offer, ToolAbilities, said},
    jinja::Variables,
    python,
};
use crate::{
    PromptError,
    markers::{CallStyle, Layout},
    vocabulary::Vocabulary,
};

/// Mistral's templates insist on it.
const ID_LENGTH: usize = 9;

pub(super) fn definition(tool: &Tool) -> Json {
    let mut function = json!({"name": tool.name});
    if let Some(description) = &tool.description {
        function["description"] = description.as_str().into();
    }
    if let Some(parameters) = &tool.parameters {
        function["parameters"] = parameters.clone();
    }
    json!({"type": "function", "function": function})
}

pub(super) fn structured_call(id: &str, name: &str, arguments: Json) -> Json {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

impl ToolAbilities {
    /// The texts of `messages` are masked already.
    pub fn variables(
        self,
        messages: &[Message],
        tools: &[Tool],
        vocabulary: &Vocabulary,
    ) -> Result<Variables, PromptError> {
        let mut history = History { abilities: self, vocabulary, short_ids: HashMap::new() };
        let mut variables = Variables::default();
        for exchange in messages.chunk_by(|_, next| next.role == Role::Tool) {
            history.write(exchange, &mut variables.messages)?;
        }
        if !tools.is_empty() {
            self.offer(tools, vocabulary, &mut variables)?;
        }
        Ok(variables)
    }

    fn offer(
        self,
        tools: &[Tool],
        vocabulary: &Vocabulary,
        variables: &mut Variables,
    ) -> Result<(), PromptError> {
        let mut tools: Vec<_> =
            tools.iter().map(|tool| vocabulary.mask_json(definition(tool))).collect();
        if self.offer == Offer::Variable {
            if *self.style == CallStyle::CHANNELS {
                // Its template fails on a tool without one.
                for tool in
                    tools.iter_mut().filter(|tool| tool["function"]["description"].is_null())
                {
                    tool["function"]["description"] = "".into();
                }
            }
            variables.tools = Some(tools);
            return Ok(());
        }
        let messages = &mut variables.messages;
        if messages.first().is_none_or(|first| first["role"] != "system") {
            messages.insert(0, said("system", "You are a helpful assistant."));
        }
        if self.offer == Offer::SystemField {
            let functions = tools.iter().map(|tool| tool["function"].clone()).collect();
            messages[0]["tools"] = python::dumps(&functions)?.into();
        } else {
            let own = messages[0]["content"].as_str().unwrap_or_default();
            let text = format!(
                "{own}\n\nYou can call the functions below. If none of them is needed, answer in words.\n\n\
                 <tools>{}</tools>\n\nTo call functions, write only this, with no other text:\n\
                 <tool_call>[{{\"name\": \"function_name\", \"arguments\": {{\"argument\": \"value\"}}}}]</tool_call>",
                python::dumps(&tools.into())?
            );
            messages[0]["content"] = text.into();
        }
        Ok(())
    }
}

struct History<'a> {
    abilities: ToolAbilities,
    vocabulary: &'a Vocabulary,
    short_ids: HashMap<String, String>,
}

impl History<'_> {
    /// `exchange` is a message and the results that follow it.
    fn write(&mut self, exchange: &[Message], out: &mut Vec<Json>) -> Result<(), PromptError> {
        let [message, results @ ..] = exchange else { return Ok(()) };
        let calls = message.tool_calls.as_slice();
        let mut unanswered: Vec<_> = results.iter().collect();
        if message.role == Role::Tool {
            unanswered.insert(0, message);
        } else if calls.len() > 1 && self.abilities.calls_written == 1 {
            // Each call becomes a message of its own, followed by its result.
            for (index, call) in calls.iter().enumerate() {
                let content = if index == 0 { message.content.as_str() } else { "" };
                out.push(self.calling(content, std::slice::from_ref(call))?);
                let is_own = |result: &mut &Message| result.tool_call_id.as_ref() == Some(&call.id);
                out.extend(unanswered.extract_if(.., is_own).map(|result| self.result(result)));
            }
        } else if calls.is_empty() {
            out.push(json!({"role": message.role, "content": message.content}));
        } else {
            out.push(self.calling(&message.content, calls)?);
        }
        out.extend(unanswered.into_iter().map(|result| self.result(result)));
        Ok(())
    }

    fn calling(&mut self, content: &str, calls: &[ToolCall]) -> Result<Json, PromptError> {
        let mut structured = Vec::new();
        for call in calls {
            let text = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
            let arguments: Map<_, _> = serde_json::from_str(text)
                .map_err(|_| PromptError::BadArguments(call.name.clone()))?;
            let call = structured_call(&self.id(&call.id), &call.name, arguments.into());
            structured.push(self.vocabulary.mask_json(call));
        }
        if self.abilities.calls_written > 0 {
            return Ok(json!({"role": "assistant", "content": content, "tool_calls": structured}));
        }
        // The template expects the calls in the text, as the model wrote them.
        let calls = spelled_out(self.abilities.style, &structured)?;
        Ok(said("assistant", format!("{content}\n{calls}").trim_start_matches('\n')))
    }

    fn result(&mut self, result: &Message) -> Json {
        if !self.abilities.tool_role {
            // A small model would copy tags into its answer.
            let text = format!("The function returned: {}\nNow answer in words.", result.content);
            return said("user", &text);
        }
        let mut message = said("tool", &result.content);
        if let Some(id) = &result.tool_call_id {
            message["tool_call_id"] = self.vocabulary.mask(&self.id(id)).into();
        }
        message
    }

    fn id(&mut self, id: &str) -> String {
        let is_short = id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if is_short || self.abilities.style.opener != CallStyle::MISTRAL.opener {
            return id.to_owned();
        }
        let next = format!("call{:05}", self.short_ids.len());
        self.short_ids.entry(id.to_owned()).or_insert(next).clone()
    }
}

fn spelled_out(style: &CallStyle, calls: &[Json]) -> Result<String, PromptError> {
    let one = |call: &Json| {
        let name = call["function"]["name"].as_str().unwrap_or_default();
        let arguments = &call["function"]["arguments"];
        if *style == CallStyle::LFM2 {
            let keywords = arguments.as_object().into_iter().flatten();
            let keywords = keywords.map(|(key, value)| format!("{key}={}", python::repr(value)));
            return Ok(format!("{name}({})", keywords.collect::<Vec<_>>().join(", ")));
        }
        Ok(style.head(name) + &python::dumps(arguments)? + style.tail)
    };
    let calls = calls.iter().map(one).collect::<Result<Vec<_>, PromptError>>()?;
    let CallStyle { opener, closer, .. } = style;
    let body = match style.layout {
        Layout::Listed => format!("[{}]", calls.join(", ")),
        Layout::Repeated(between) => calls.join(&format!("{closer}{between}{opener}")),
        Layout::Single => calls.join("; "),
    };
    Ok(format!("{opener}{body}{closer}"))
}
