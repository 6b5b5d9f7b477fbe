use std::{collections::BTreeSet, path::Path};

use protocol::{Input, Message, Request, Role, Sampling, ToolChoice, Tools};
use serde_json::Value;

use crate::{
    CONFIG, ModelError, PromptError, ReplyStream, TOKENIZER,
    files::{GENERATION_CONFIG, SPECIAL_TOKENS, Settings, TOKENIZER_CONFIG},
    fitting,
    generation::{end_ids, named_tokens, sampling},
    grammar,
    reply::{Expected, Opening},
    template::{Rendered, Source, Template, concerns_tools},
    vocabulary::Vocabulary,
};

const FIRST_SAMPLE_BYTES: usize = 256 << 10;
/// At a time, since the tokenizer takes up to a hundred times its text in memory.
const COUNTED_BYTES: usize = 64 << 10;

/// How a model reads and writes a chat: its tokenizer, template, end tokens and sampling.
pub struct ChatFormat {
    vocabulary: Vocabulary,
    template: Option<Template>,
    /// For chats with tools, where the folder has a template of its own for them.
    tool_template: Option<Template>,
    end_tokens: BTreeSet<u32>,
    sampling: Sampling,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompt {
    pub text: String,
    pub tokens: Vec<u32>,
    /// How many of the oldest messages, the system prompt aside, were left out to fit the context.
    pub dropped_messages: usize,
    /// Whether the template has no system role, so that the system prompt went before the first message.
    pub system_prompt_merged: bool,
    expected: Expected,
}

impl Prompt {
    fn raw(text: String, tokens: Vec<u32>, opening: Opening) -> Self {
        let expected = Expected::plain(opening);
        Self { text, tokens, dropped_messages: 0, system_prompt_merged: false, expected }
    }
}

struct Chat<'a> {
    messages: &'a [Message],
    reasoning: Option<bool>,
    tools: &'a Tools,
    keep_messages: bool,
}

impl ChatFormat {
    /// A folder without a template opens; only [`Self::prompt`] needs one.
    pub fn open(folder: &Path) -> Result<Self, ModelError> {
        let read = |name| Settings::read_or_empty(&folder.join(name));
        let (config, generation) = (read(CONFIG)?, read(GENERATION_CONFIG)?);
        let tokenizer_config = read(TOKENIZER_CONFIG)?;
        let family = config.get("model_type")?.unwrap_or_default();
        let vocabulary = Vocabulary::read(&folder.join(TOKENIZER), &tokenizer_config, family)?;
        let mut special_tokens = named_tokens(&read(SPECIAL_TOKENS)?);
        special_tokens.extend(named_tokens(&tokenizer_config));
        let [template, tool_template] = Source::find(folder, &tokenizer_config)?.map(|source| {
            source
                .map(|source| Template::compile(&source, &special_tokens, &vocabulary))
                .transpose()
        });
        let (template, tool_template) = (template?, tool_template?);

        // Models name the end of a turn in any one of these places, and not always in the others.
        let mut end_tokens = BTreeSet::new();
        let text_config = config.section("text_config")?;
        for settings in [&generation, &config].into_iter().chain(&text_config) {
            end_tokens.extend(end_ids(settings)?);
        }
        end_tokens.extend(special_tokens.get("eos_token").and_then(|token| vocabulary.id(token)));
        let templates = template.iter().chain(&tool_template);
        end_tokens.extend(templates.flat_map(|template| template.end_tokens(&vocabulary)));
        let sampling = sampling(&generation)?;
        Ok(Self { vocabulary, template, tool_template, end_tokens, sampling })
    }

    /// What the model's makers recommend.
    pub fn sampling(&self) -> Sampling {
        self.sampling
    }

    pub fn is_end(&self, token: u32) -> bool {
        self.end_tokens.contains(&token)
    }

    pub fn end_tokens(&self) -> impl Iterator<Item = u32> {
        self.end_tokens.iter().copied()
    }

    pub fn has_reasoning_switch(&self) -> bool {
        self.template.as_ref().is_some_and(Template::has_reasoning_switch)
    }

    pub fn takes_tools(&self) -> bool {
        self.template(true).is_ok_and(Template::takes_tools)
    }

    /// The bytes of each of a model's `count` ids, for llguidance: a control token's begin with 0xFF,
    /// and an id that the tokenizer lacks has none.
    pub fn token_bytes(&self, count: usize) -> Vec<Vec<u8>> {
        self.vocabulary.token_bytes(count)
    }

    /// About the tokens that `text` takes in a message. What the tokenizer rejects counts one a byte.
    pub fn count_tokens(&self, mut text: &str) -> usize {
        let mut count = 0;
        while !text.is_empty() {
            let piece;
            (piece, text) = text.split_at(text.floor_char_boundary(COUNTED_BYTES));
            count += self.vocabulary.encode_text(piece).map_or(piece.len(), |tokens| tokens.len());
        }
        count
    }

    /// The prompt for the next reply, or for the rest of a final assistant message.
    /// It has fewer than `context` tokens.
    pub fn prompt(
        &self,
        messages: &[Message],
        reasoning: Option<bool>,
        context: usize,
    ) -> Result<Prompt, PromptError> {
        let tools = &Tools::default();
        self.fit(&Chat { messages, reasoning, tools, keep_messages: false }, context)
    }

    /// The same for any request's input, with its tools. Raw tokens are passed on unchecked.
    pub fn prompt_for(&self, request: &Request, context: usize) -> Result<Prompt, PromptError> {
        match &request.input {
            &Input::Chat { ref messages, reasoning } => {
                let (tools, keep_messages) = (&request.tools, request.keep_messages);
                self.fit(&Chat { messages, reasoning, tools, keep_messages }, context)
            }
            Input::Text(text) => {
                self.refuse_if_huge(text, context)?;
                let tokens = self.vocabulary.encode_raw(text)?;
                if tokens.is_empty() {
                    return Err(PromptError::Empty);
                }
                within(Prompt::raw(text.clone(), tokens, Opening::MidAnswer), context)
            }
            Input::Tokens(tokens) => Ok(Prompt::raw(String::new(), tokens.clone(), Opening::Fresh)),
        }
    }

    /// Turns a reply's tokens into text and calls.
    pub fn reply<'a>(&self, prompt: impl Into<Option<&'a Prompt>>, stop: &[String]) -> ReplyStream {
        let plain = Expected::plain(Opening::Fresh);
        let expected = prompt.into().map_or(&plain, |prompt| &prompt.expected);
        ReplyStream::new(&self.vocabulary, expected, stop)
    }

    /// What the whole reply has to match, in llguidance's Lark: any reasoning, and then an answer to
    /// `schema` or the calls that the request insists on. `None` if the reply is free.
    pub fn grammar(&self, prompt: &Prompt, schema: Option<&Value>) -> Option<String> {
        grammar::of(&prompt.expected, schema, &self.vocabulary)
    }

    fn template(&self, with_tools: bool) -> Result<&Template, PromptError> {
        let for_tools = self.tool_template.as_ref().filter(|_| with_tools);
        for_tools.or(self.template.as_ref()).ok_or(PromptError::NoTemplate)
    }

    fn fit(&self, whole: &Chat<'_>, context: usize) -> Result<Prompt, PromptError> {
        let system_messages = whole.messages.iter().take_while(|m| m.role == Role::System).count();
        let (system, chat) = whole.messages.split_at(system_messages);
        let chat = match chat {
            [earlier @ .., last] if *last == Message::new(Role::Assistant, "") => earlier,
            _ => chat,
        };
        let callable = callable(whole.tools)?;
        let shown = if callable.offered.is_empty() { &[] } else { whole.tools.offered.as_slice() };
        let template = self.template(!shown.is_empty() || chat.iter().any(concerns_tools))?;
        if chat.is_empty() {
            return Err(PromptError::Empty);
        }
        let build = |cut: usize| {
            let messages = || system.iter().chain(&chat[cut..]);
            for text in messages().flat_map(fitting::texts) {
                self.refuse_if_huge(text, context)?;
            }
            let Rendered { masked, opening, dialect, system_prompt_merged } =
                template.render(messages(), whole.reasoning, shown, &self.vocabulary)?;
            self.refuse_if_huge(&masked, context)?;
            let tokens = self.vocabulary.encode_masked(&masked)?;
            if tokens.is_empty() {
                return Err(PromptError::Template("it wrote nothing".to_owned()));
            }
            let text = self.vocabulary.unmask(&masked);
            let expected = Expected { opening, dialect, tools: callable.clone() };
            within(
                Prompt { text, tokens, dropped_messages: cut, system_prompt_merged, expected },
                context,
            )
        };
        if whole.keep_messages {
            return build(0);
        }

        let budget = fitting::prompt_budget(context);
        let mut cuts = fitting::cuts(chat, budget);
        // The last turn may eat into the reply's room; earlier ones may not.
        let shortest = build(cuts.pop().unwrap_or(0))?;
        let longest = fitting::earliest(&cuts, |cut| match build(cut) {
            Ok(prompt) => Ok(Some(prompt).filter(|prompt| prompt.tokens.len() <= budget)),
            Err(PromptError::TooLong { .. } | PromptError::TooMuchWork) => Ok(None),
            Err(error) => Err(error),
        });
        Ok(longest?.unwrap_or(shortest))
    }

    /// Tokenizes ever longer beginnings of a long message, to stop at the first that is too much.
    fn refuse_if_huge(&self, text: &str, context: usize) -> Result<(), PromptError> {
        let mut sample = FIRST_SAMPLE_BYTES;
        while sample < text.len() {
            let counted =
                self.vocabulary.encode_masked(&text[..text.floor_char_boundary(sample)])?.len();
            if counted > context {
                let tokens = counted * text.len() / sample;
                return Err(PromptError::TooLong { tokens, estimated: true, context });
            }
            sample *= 4;
        }
        Ok(())
    }
}

fn within(prompt: Prompt, context: usize) -> Result<Prompt, PromptError> {
    match prompt.tokens.len() {
        tokens if tokens < context => Ok(prompt),
        tokens => Err(PromptError::TooLong { tokens, estimated: false, context }),
    }
}

/// `tools` with only those that its choice leaves.
fn callable(tools: &Tools) -> Result<Tools, PromptError> {
    let mut callable = tools.clone();
    match &tools.choice {
        ToolChoice::Auto => return Ok(callable),
        ToolChoice::None => return Ok(Tools::default()),
        ToolChoice::Required => {}
        ToolChoice::Named(name) => {
            callable.offered.retain(|tool| tool.name == *name);
            callable.single_call = true;
        }
    }
    if callable.offered.is_empty() { Err(PromptError::NoSuchTool) } else { Ok(callable) }
}
