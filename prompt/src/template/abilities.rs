//! What a template can do, learnt by trying it: some raise an error on what they do not know, and
//! some leave it out in silence.

use minijinja::Value;
use protocol::Tool;
use serde_json::{Value as Json, json};

use super::{
    CONTINUE_HERE,
    jinja::{Jinja, Variables},
    tools::{definition, structured_call},
};
use crate::{markers::CallStyle, reply::call_forms};

const TOOL: &str = "probed_tool";
const VALUES: [&str; 2] = ["first_probed_value", "second_probed_value"];
const IDS: [&str; 2] = ["call00001", "call00002"];

pub(super) struct Abilities {
    pub system_role: bool,
    /// Whether a system message may also follow other messages.
    pub late_system_role: bool,
    pub switch: Option<Switch>,
    /// What follows a reply's text.
    pub after_reply: String,
    pub tools: Option<ToolAbilities>,
}

/// The variable that turns reasoning on and off.
#[derive(Clone, Copy)]
pub(super) enum Switch {
    Flag(&'static str),
    /// gpt-oss always reasons, and can only be told to keep it short.
    Effort,
}

#[derive(Clone, Copy)]
pub(super) struct ToolAbilities {
    pub style: &'static CallStyle,
    pub offer: Offer,
    /// How many of a message's `tool_calls` it writes, counted up to two.
    pub calls_written: usize,
    pub tool_role: bool,
}

/// How the model learns of its tools.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Offer {
    Variable,
    /// Phi-4-mini: as JSON text in the system message's `tools`.
    SystemField,
    /// SmolLM2 was trained on tools in the system prompt, but its template does not put them there.
    SystemText,
}

impl Switch {
    pub fn set(self, on: bool) -> (&'static str, Value) {
        match self {
            Self::Flag(name) => (name, on.into()),
            Self::Effort => ("reasoning_effort", if on { "medium" } else { "low" }.into()),
        }
    }
}

impl Abilities {
    pub fn of(jinja: &Jinja, source: &str) -> Self {
        let shows = |messages: &[Json]| {
            let variables = Variables { messages: messages.to_vec(), ..Variables::default() };
            jinja.render(&variables).is_ok_and(|text| text.contains(CONTINUE_HERE))
        };
        let (system, user) = (said("system", CONTINUE_HERE), said("user", "Hi"));
        let switches = [Switch::Flag("enable_thinking"), Switch::Flag("thinking"), Switch::Effort];
        let switch = switches.into_iter().find(|switch| {
            let [off, on] = [false, true].map(|on| {
                let (messages, switch) = (vec![user.clone()], Some(switch.set(on)));
                jinja.render(&Variables { messages, switch, ..Variables::default() }).ok()
            });
            off.is_some() && on.is_some() && off != on
        });
        let messages = vec![user.clone(), said("assistant", CONTINUE_HERE)];
        let closed = jinja.render(&Variables { messages, is_closed: true, ..Variables::default() });
        let after_reply = closed.iter().find_map(|text| text.rsplit_once(CONTINUE_HERE));
        Self {
            system_role: shows(&[system.clone(), user.clone()]),
            late_system_role: shows(&[user.clone(), said("assistant", "Hi"), system, user]),
            switch,
            after_reply: after_reply.map_or("", |(_, after)| after).to_owned(),
            tools: CallStyle::of(source).and_then(|style| ToolAbilities::of(jinja, style)),
        }
    }
}

impl ToolAbilities {
    fn of(jinja: &Jinja, style: &'static CallStyle) -> Option<Self> {
        let property = json!({"type": "string", "description": "Any."});
        let parameters =
            json!({"type": "object", "properties": {"key": property}, "required": ["key"]});
        let (description, parameters) = (Some("Any.".to_owned()), Some(parameters));
        let tool = Tool { name: TOOL.to_owned(), description, parameters, strict: false };
        let render = |messages| {
            let tools = Some(vec![definition(&tool)]);
            jinja.render(&Variables { messages, tools, ..Variables::default() }).unwrap_or_default()
        };
        let user = said("user", "Hi");
        let in_field = json!({"role": "system", "content": "Hi", "tools": CONTINUE_HERE});
        let offer = if render(vec![user.clone()]).contains(TOOL) {
            Offer::Variable
        } else if render(vec![in_field, user.clone()]).contains(CONTINUE_HERE) {
            Offer::SystemField
        } else if *style == CallStyle::SMOLLM2 {
            Offer::SystemText
        } else {
            return None;
        };

        let [one, two] = [1, 2].map(|count| {
            let calls =
                (0..count).map(|n| structured_call(IDS[n], TOOL, json!({"key": VALUES[n]})));
            let calls =
                json!({"role": "assistant", "content": "", "tool_calls": Vec::from_iter(calls)});
            let result = |id| json!({"role": "tool", "content": CONTINUE_HERE, "tool_call_id": id});
            render(
                [user.clone(), calls].into_iter().chain(IDS[..count].iter().map(result)).collect(),
            )
        });
        // Other families use the same markers around forms that we cannot read.
        let opener = one.split_once(VALUES[0]).and_then(|(before, _)| before.rfind(style.opener));
        if let Some(opener) = opener {
            call_forms::read(&one[opener + style.opener.len()..], std::slice::from_ref(&tool))?;
        }
        Some(Self {
            style,
            offer,
            calls_written: usize::from(one.contains(VALUES[0]))
                + usize::from(two.contains(VALUES[1])),
            tool_role: one.contains(CONTINUE_HERE) && offer != Offer::SystemText,
        })
    }
}

pub(super) fn said(role: &str, content: &str) -> Json {
    json!({"role": role, "content": content})
}
