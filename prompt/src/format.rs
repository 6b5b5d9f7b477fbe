use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use protocol::{Message, Role, Sampling};
use serde_json::Value;

use crate::{
    CONFIG, ModelError, PromptError, ReplyStream, TOKENIZER,
    files::{GENERATION_CONFIG, SPECIAL_TOKENS, Settings, TOKENIZER_CONFIG},
    fitting,
    reply::Opening,
    template::Template,
    vocabulary::Vocabulary,
};

const FIRST_SAMPLE_BYTES: usize = 256 << 10;

/// How a model reads and writes a chat: its tokenizer, template, end tokens and sampling.
pub struct ChatFormat {
    vocabulary: Vocabulary,
    template: Option<Template>,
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
    opening: Opening,
}

impl ChatFormat {
    /// A folder without a template opens; only [`Self::prompt`] needs one.
    pub fn open(folder: &Path) -> Result<Self, ModelError> {
        let read = |name| Settings::read_or_empty(&folder.join(name));
        let vocabulary = Vocabulary::read(&folder.join(TOKENIZER))?;
        let (generation, tokenizer_config) = (read(GENERATION_CONFIG)?, read(TOKENIZER_CONFIG)?);
        let mut special_tokens = named_tokens(&read(SPECIAL_TOKENS)?);
        special_tokens.extend(named_tokens(&tokenizer_config));

        // Models name the end of a turn in any one of these files, and not always in the others.
        let mut end_tokens = end_ids(&generation)?;
        end_tokens.extend(end_ids(&read(CONFIG)?)?);
        let spelled = special_tokens.get("eos_token");
        end_tokens.extend(spelled.and_then(|token| vocabulary.tokenizer.token_to_id(token)));

        let template = Template::find(folder, &tokenizer_config, &special_tokens)?;
        Ok(Self { vocabulary, template, end_tokens, sampling: sampling(&generation)? })
    }

    /// What the model's makers recommend.
    pub fn sampling(&self) -> Sampling {
        self.sampling
    }

    pub fn is_end(&self, token: u32) -> bool {
        self.end_tokens.contains(&token)
    }

    pub fn has_reasoning_switch(&self) -> bool {
        self.template.as_ref().is_some_and(|template| template.has_reasoning_switch)
    }

    /// The tokens that `text` takes in a message. Text that the tokenizer rejects counts one a byte.
    pub fn count_tokens(&self, text: &str) -> usize {
        self.vocabulary.encode_text(text).map_or(text.len(), |tokens| tokens.len())
    }

    /// The prompt for the next reply, or for the rest of a final assistant message.
    /// It has fewer than `context` tokens.
    pub fn prompt(
        &self,
        messages: &[Message],
        reasoning: Option<bool>,
        context: usize,
    ) -> Result<Prompt, PromptError> {
        let system_messages = messages.iter().take_while(|m| m.role == Role::System).count();
        let (system, chat) = messages.split_at(system_messages);
        let chat = match chat {
            [earlier @ .., last] if last.role == Role::Assistant && last.content.is_empty() => {
                earlier
            }
            _ => chat,
        };
        let build = |cut: usize| {
            for message in system.iter().chain(&chat[cut..]) {
                self.refuse_if_huge(&message.content, context)?;
            }
            let prompt = self.render(system, &chat[cut..], reasoning)?;
            match prompt.tokens.len() {
                0 => Err(PromptError::Template("it wrote nothing".to_owned())),
                tokens if tokens < context => Ok(Prompt { dropped_messages: cut, ..prompt }),
                tokens => Err(PromptError::TooLong { tokens, estimated: false, context }),
            }
        };

        let budget = fitting::prompt_budget(context);
        let mut cuts = fitting::cuts(chat, budget);
        // The last turn may eat into the reply's room; earlier ones may not.
        let mut longest = build(cuts.pop().unwrap_or(0))?;
        for cut in cuts.into_iter().rev() {
            match build(cut) {
                Ok(prompt) if prompt.tokens.len() <= budget => longest = prompt,
                Ok(_) | Err(PromptError::TooLong { .. }) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(longest)
    }

    /// Turns a reply's tokens into text. `prompt` is `None` where the input was raw tokens.
    pub fn reply<'a>(&self, prompt: impl Into<Option<&'a Prompt>>, stop: &[String]) -> ReplyStream {
        let opening = prompt.into().map_or(Opening::Fresh, |prompt| prompt.opening);
        ReplyStream::new(&self.vocabulary, opening, stop)
    }

    /// Tokenizes ever longer beginnings of a long message, to stop at the first that is too much.
    fn refuse_if_huge(&self, text: &str, context: usize) -> Result<(), PromptError> {
        let mut sample = FIRST_SAMPLE_BYTES;
        while sample < text.len() {
            let counted = self.count_tokens(&text[..text.floor_char_boundary(sample)]);
            if counted > context {
                let tokens = counted * text.len() / sample;
                return Err(PromptError::TooLong { tokens, estimated: true, context });
            }
            sample *= 4;
        }
        Ok(())
    }

    fn render(
        &self,
        system: &[Message],
        chat: &[Message],
        reasoning: Option<bool>,
    ) -> Result<Prompt, PromptError> {
        let template = self.template.as_ref().ok_or(PromptError::NoTemplate)?;
        let last = chat.last().ok_or(PromptError::Empty)?;
        let system_prompt_merged = !system.is_empty() && !template.has_system_role;
        let mut messages: Vec<Message> = Vec::with_capacity(system.len() + chat.len());
        for message in system.iter().chain(chat) {
            let is_merged = system_prompt_merged && message.role == Role::System;
            let role = if is_merged { Role::User } else { message.role };
            let content = self.vocabulary.mask(&message.content);
            // Many templates insist that speakers alternate.
            match messages.last_mut().filter(|previous| previous.role == role) {
                Some(previous) => previous.content.extend(["\n\n", &content]),
                None => messages.push(Message::new(role, content)),
            }
        }
        let (masked, opening) = if last.role == Role::Assistant {
            (template.continue_reply(messages, reasoning)?, Opening::continuing(&last.content))
        } else {
            let masked = template.start_reply(&messages, reasoning)?;
            let opening = Opening::after(&masked);
            (masked, opening)
        };
        Ok(Prompt {
            tokens: self.vocabulary.encode_masked(&masked)?,
            text: self.vocabulary.unmask(&masked),
            dropped_messages: 0,
            system_prompt_merged,
            opening,
        })
    }
}

/// `bos_token` and its like, each stored as a string or as an object with `content`.
fn named_tokens(settings: &Settings) -> BTreeMap<String, String> {
    let named = settings.values.iter().filter(|(name, _)| name.ends_with("_token"));
    let spelling = |token: &Value| Some(token.get("content").unwrap_or(token).as_str()?.to_owned());
    named.filter_map(|(name, token)| Some((name.clone(), spelling(token)?))).collect()
}

fn end_ids(settings: &Settings) -> Result<BTreeSet<u32>, ModelError> {
    let key = "eos_token_id";
    let ids: Vec<i64> = match settings.values.get(key) {
        Some(Value::Array(_)) => settings.require(key)?,
        _ => settings.get(key)?.into_iter().collect(),
    };
    // Some configs write -1 for none.
    Ok(ids.into_iter().filter_map(|id| id.try_into().ok()).collect())
}

/// Values that no sampler could use are left unset.
fn sampling(generation: &Settings) -> Result<Sampling, ModelError> {
    let within = |key, least: f32, most: f32| {
        Ok::<_, ModelError>(generation.get(key)?.filter(|value| (least..=most).contains(value)))
    };
    let greedy = generation.get("do_sample")? == Some(false);
    Ok(Sampling {
        temperature: if greedy { Some(0.0) } else { within("temperature", 0.0, f32::MAX)? },
        top_k: generation.get::<i64>("top_k")?.map(|k| k.try_into().unwrap_or(0)),
        top_p: within("top_p", f32::MIN_POSITIVE, 1.0)?,
        min_p: within("min_p", 0.0, 1.0)?,
        repetition_penalty: within("repetition_penalty", f32::MIN_POSITIVE, f32::MAX)?,
        seed: None,
    })
}
