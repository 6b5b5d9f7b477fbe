//! Chat templates, rendered as transformers renders them.

mod python;

use std::{collections::BTreeMap, path::Path};

use minijinja::{Environment, ErrorKind, Value, context, syntax::SyntaxConfig, value::Serde};
use protocol::{Message, Role};
use serde::Deserialize;

use crate::{
    ModelError, PromptError,
    files::{Settings, TEMPLATE, TEMPLATE_JSON, read_if_present},
};

const NAME: &str = "chat_template";
const REASONING_SWITCH: &str = "enable_thinking";
/// Bounds a render's time, and its memory to about 64 bytes a unit.
const FUEL: u64 = 10_000_000;
/// Follows a message that is to be continued, to show where the template's closing text begins.
const CONTINUE_HERE: &str = "\u{fdd1}";

pub(crate) struct Template {
    environment: Environment<'static>,
    pub has_reasoning_switch: bool,
    pub has_system_role: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    One(String),
    Named(Vec<Named>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

impl Template {
    /// `special_tokens` are variables such as `bos_token`.
    pub fn find(
        folder: &Path,
        tokenizer_config: &Settings,
        special_tokens: &BTreeMap<String, String>,
    ) -> Result<Option<Self>, ModelError> {
        let compile = |source: &str, file: &Path| {
            let refusal = |cause| ModelError::unsupported(file, format!("a template with {cause}"));
            Self::compile(source, special_tokens).map(Some).map_err(refusal)
        };
        let file = folder.join(TEMPLATE);
        if let Some(source) = read_if_present(&file)?.filter(|source| !source.trim().is_empty()) {
            return compile(&source, &file);
        }
        for settings in [tokenizer_config, &Settings::read_or_empty(&folder.join(TEMPLATE_JSON))?] {
            let source = settings.get(NAME)?.and_then(|stored| match stored {
                Stored::One(source) => Some(source),
                Stored::Named(all) => {
                    all.into_iter().find(|one| one.name == "default").map(|one| one.template)
                }
            });
            if let Some(source) = source.filter(|source| !source.trim().is_empty()) {
                return compile(&source, &settings.file);
            }
        }
        Ok(None)
    }

    fn compile(
        source: &str,
        special_tokens: &BTreeMap<String, String>,
    ) -> Result<Self, minijinja::Error> {
        let mut environment = Environment::new();
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(FUEL));
        // Debug output would quote messages in errors, and errors are logged.
        environment.set_debug(false);
        python::install(&mut environment);
        for (name, token) in special_tokens {
            environment.add_global(name.clone(), token.clone());
        }
        // Jinja reads every kind of line end as `\n`.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        environment.add_template_owned(NAME, without_generation_tags(&source))?;

        let has_reasoning_switch = source.contains(REASONING_SWITCH);
        let mut template = Self { environment, has_reasoning_switch, has_system_role: true };
        // Some templates raise an error on a system message, and some leave it out in silence.
        let probe = [Message::new(Role::System, CONTINUE_HERE), Message::new(Role::User, "Hi")];
        template.has_system_role =
            template.render(&probe, None, true).is_ok_and(|text| text.contains(CONTINUE_HERE));
        Ok(template)
    }

    /// The chat, then the opening of a new reply.
    pub fn start_reply(
        &self,
        messages: &[Message],
        reasoning: Option<bool>,
    ) -> Result<String, PromptError> {
        self.render(messages, reasoning, true)
    }

    /// The chat, ending with the text of its last message.
    pub fn continue_reply(
        &self,
        mut messages: Vec<Message>,
        reasoning: Option<bool>,
    ) -> Result<String, PromptError> {
        messages.last_mut().ok_or(PromptError::Empty)?.content.push_str(CONTINUE_HERE);
        let mut text = self.render(&messages, reasoning, false)?;
        let lost = || PromptError::Template("it leaves out the reply to continue".to_owned());
        text.truncate(text.rfind(CONTINUE_HERE).ok_or_else(lost)?);
        Ok(text)
    }

    fn render(
        &self,
        messages: &[Message],
        reasoning: Option<bool>,
        add_generation_prompt: bool,
    ) -> Result<String, PromptError> {
        let switch = Value::from_pairs(reasoning.map(|on| (REASONING_SWITCH, on)));
        let variables = context! {
            messages => Serde(messages), tools => (), documents => (), add_generation_prompt, ..switch
        };
        let rendered = self.environment.get_template(NAME).and_then(|chat| chat.render(variables));
        rendered.map_err(|error| {
            PromptError::Template(match error.kind() {
                ErrorKind::OutOfFuel => "it took too much time or memory".to_owned(),
                _ => error.to_string(),
            })
        })
    }
}

/// `{% generation %}` only marks text for training. `with` has the same scope and spacing.
fn without_generation_tags(source: &str) -> String {
    let rename = |after_opening: &str| {
        let tag = after_opening.split_once("%}").map_or("", |(tag, _)| tag);
        match tag.trim_matches(['-', '+']).trim() {
            "generation" | "endgeneration" => after_opening.replacen("generation", "with", 1),
            _ => after_opening.to_owned(),
        }
    };
    source.split("{%").map(rename).collect::<Vec<_>>().join("{%")
}
