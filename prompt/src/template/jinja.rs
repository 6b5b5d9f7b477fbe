//! Jinja, as transformers sets it up.

use std::collections::BTreeMap;

use minijinja::{Environment, ErrorKind, Value, context, syntax::SyntaxConfig, value::Serde};
use serde_json::Value as Json;

use super::python;
use crate::PromptError;

const NAME: &str = "chat_template";
/// Bounds a render's time, and its memory to about 64 bytes a unit.
const FUEL: u64 = 10_000_000;

pub(super) struct Jinja(Environment<'static>);

/// What a template is given.
#[derive(Default)]
pub(super) struct Variables {
    pub messages: Vec<Json>,
    pub tools: Option<Vec<Json>>,
    pub switch: Option<(&'static str, Value)>,
    /// Whether the text ends with the last message, and not with the opening of a reply.
    pub is_closed: bool,
}

impl Jinja {
    /// `special_tokens` are variables such as `bos_token`.
    pub fn compile(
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
        environment.add_template_owned(NAME, without_generation_tags(source))?;
        Ok(Self(environment))
    }

    pub fn render(&self, variables: &Variables) -> Result<String, PromptError> {
        let variables = context! {
            messages => Serde(&variables.messages),
            tools => Serde(&variables.tools),
            documents => (),
            add_generation_prompt => !variables.is_closed,
            ..Value::from_pairs(variables.switch.clone())
        };
        let rendered = self.0.get_template(NAME).and_then(|chat| chat.render(variables));
        rendered.map_err(|error| match error.kind() {
            ErrorKind::OutOfFuel => PromptError::TooMuchWork,
            _ => PromptError::Template(error.to_string()),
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
