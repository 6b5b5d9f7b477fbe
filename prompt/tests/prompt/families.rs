//! Small templates and tokenizers with the markers of each family.

use prompt::{ChatFormat, Prompt, ReplyStream};
use protocol::{Input, Message, ModelSpec, Part, Request, Tool};
use serde_json::{Value, json};

use crate::folders::*;

pub struct Family {
    /// Its special tokens, with spaces between.
    specials: &'static str,
    template: &'static str,
}

pub const HERMES: Family = Family {
    specials: "",
    template: "{{ tools | tojson if tools }}{# </think> #}{% for m in messages %}[{{ m.role }}]{{ m.content }}\
               {% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}{% endfor %}",
};
/// Like SmolLM3's, it leaves `tool_calls` out.
pub const SMOLLM3: Family = Family {
    specials: "<tool_call> </tool_call>",
    template: "{# <tool_call> #}{{ tools | string if tools }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}",
};
pub const LLAMA: Family = Family {
    specials: "<|python_tag|> <|eom_id|>",
    template: "{# Environment: ipython #}{{ tools | tojson if tools }}{% for m in messages %}[{{ m.role }}]{{ m.content }}\
               {% if m.tool_calls %}{{ raise_exception('one') if m.tool_calls[1] else m.tool_calls[0].function.arguments }}{% endif %}{% endfor %}",
};
pub const MISTRAL: Family = Family {
    specials: "[TOOL_CALLS]",
    template: "{{ tools | tojson if tools }}{% for m in messages %}[{{ m.role }}{{ m.tool_call_id }}]{{ m.content }}\
               {% for c in m.tool_calls %}[TOOL_CALLS][{{ dict(c.function, id=c.id) | tojson }}]{% endfor %}{% endfor %}",
};
pub const MINISTRAL: Family = Family {
    specials: "[TOOL_CALLS] [ARGS] [CALL_ID] [THINK] [/THINK]",
    template: "{# [ARGS] #}{{ tools }}",
};
pub const GPT_OSS: Family = Family {
    specials: "<|start|> <|channel|> <|constrain|> <|message|> <|end|> <|return|> <|call|>",
    template: "{# <|channel|> #}{{ reasoning_effort }}{% for t in tools or [] %}{{ t.function.name + t.function.description }}\
               {% endfor %}{{ messages[-1].content }}<|end|>",
};
pub const GRANITE: Family = Family {
    specials: "<|tool_call|>",
    template: "{# <|tool_call|> #}{{ tools | tojson if tools }}{{ '<think></think><response>' if thinking }}\
               {% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}",
};
pub const PHI: Family = Family {
    specials: "<|tool_call|> <|/tool_call|>",
    template: "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ '<|tool|>' + m.tools + '<|/tool|>' if m.tools }}{% endfor %}",
};
pub const LFM2: Family = Family {
    specials: "<|tool_call_start|> <|tool_call_end|>",
    template: "List of tools: {{ tools[0].function.name if tools }}\
               {% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}",
};
pub const GEMMA: Family = Family {
    specials: "<|tool_call> <tool_call|> <|\"|> <|channel> <channel|> <|tool_response>",
    template: "{# <|tool_call> #}{{ tools }}",
};

/// The ids of a family's special tokens begin here.
const FIRST_SPECIAL: u32 = DAY + 1;

impl Family {
    pub fn format(&self) -> ChatFormat {
        let token = |content| json!({"content": content, "special": true});
        let ids = (FIRST_SPECIAL..).map(|id| id.to_string());
        let added: Value = ids.zip(self.specials.split_whitespace().map(token)).collect();
        let settings = json!({"eos_token": "</s>", "added_tokens_decoder": added}).to_string();
        format(&[("tokenizer_config.json", &settings), ("chat_template.jinja", self.template)])
    }

    pub fn vocabulary(&self) -> usize {
        FIRST_SPECIAL as usize + self.specials.split_whitespace().count()
    }

    /// Its special tokens, and otherwise a token for each byte.
    pub fn tokens(&self, mut text: &str) -> Vec<u32> {
        let mut tokens = Vec::new();
        while let Some(next) = text.chars().next() {
            let mut specials = self.specials.split_whitespace().zip(FIRST_SPECIAL..);
            let special = specials.find(|(special, _)| text.starts_with(special));
            let (taken, rest) = text.split_at(special.map_or(next.len_utf8(), |(s, _)| s.len()));
            tokens.extend(special.map_or_else(|| bytes(taken).collect(), |(_, id)| vec![id]));
            text = rest;
        }
        tokens
    }

    pub fn read(&self, request: &Request, reply: &str) -> Read {
        let format = self.format();
        Read::of(&format, &format.prompt_for(request, 9999).unwrap(), &self.tokens(reply))
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Read {
    pub reasoning: String,
    pub answer: String,
    /// Each is its name and its arguments.
    pub calls: Vec<String>,
}

impl Read {
    pub fn of(format: &ChatFormat, prompt: &Prompt, tokens: &[u32]) -> Self {
        Self::from(format.reply(prompt, &[]), tokens.iter().copied())
    }

    pub fn from(mut reply: ReplyStream, tokens: impl IntoIterator<Item = u32>) -> Self {
        let mut pieces: Vec<_> =
            tokens.into_iter().flat_map(|token| reply.push(token).unwrap()).collect();
        pieces.extend(reply.finish());
        let [reasoning, answer] = [Part::Reasoning, Part::Answer].map(|wanted| {
            pieces
                .iter()
                .filter(|(part, _)| *part == wanted)
                .map(|(_, text)| text.as_str())
                .collect()
        });
        let calls: Vec<_> =
            reply.take_calls().into_iter().map(|call| call.name + &call.arguments).collect();
        assert_eq!(reply.called(), !calls.is_empty());
        Self { reasoning, answer, calls }
    }

    pub fn new(reasoning: &str, answer: &str, calls: &[&str]) -> Self {
        let calls = calls.iter().map(|&call| call.to_owned()).collect();
        Self { reasoning: reasoning.to_owned(), answer: answer.to_owned(), calls }
    }
}

pub fn chat(messages: &[Message]) -> Request {
    Request::new(ModelSpec::default(), Input::Chat { messages: messages.to_vec(), reasoning: None })
}

/// Offers `add`, with a number `n` and a text `s`, and `now`.
pub fn with_tools(messages: &[Message]) -> Request {
    let properties = json!({"n": {"enum": [5]}, "s": {"type": "string", "maxLength": 3}});
    let tool = |name: &str, parameters| Tool {
        name: name.to_owned(),
        description: None,
        parameters,
        strict: false,
    };
    let mut request = chat(messages);
    request.tools.offered = vec![
        tool("add", Some(json!({"properties": properties, "required": ["n"]}))),
        tool("now", None),
    ];
    request
}
