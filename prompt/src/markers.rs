//! The markers with which each family sets reasoning and tool calls apart from its answer.
//!
//! A marker that is a special token passes through a reply's text as a *sign*, one noncharacter.
//! So a model that only spells the marker out, to talk about it, sets nothing off.

pub(crate) const THINK_OPEN: &str = "<think>";
pub(crate) const THINK_CLOSE: &str = "</think>";

pub(crate) const START: &str = "<|start|>";
pub(crate) const CHANNEL: &str = "<|channel|>";
pub(crate) const MESSAGE: &str = "<|message|>";
pub(crate) const END: &str = "<|end|>";
pub(crate) const ARGUMENTS: &str = "[ARGS]";
pub(crate) const CALL_ID: &str = "[CALL_ID]";
pub(crate) const QUOTE: &str = "<|\"|>";

const FIRST_SIGN: char = '\u{fdd2}';
const LAST_SIGN: char = '\u{fdef}';
/// The markers that some tokenizer has as special tokens.
const SIGNED: [&str; 23] = [
    START,
    CHANNEL,
    "<|constrain|>",
    MESSAGE,
    END,
    "[THINK]",
    "[/THINK]",
    "[TOOL_CALLS]",
    ARGUMENTS,
    CALL_ID,
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    QUOTE,
    "<tool_call>",
    "</tool_call>",
    "<|tool_call|>",
    "<|/tool_call|>",
    "<|tool_call_start|>",
    "<|tool_call_end|>",
    "<|python_tag|>",
    "<|tool_calls|>",
];

pub(crate) fn signs() -> impl Iterator<Item = (&'static str, char)> {
    SIGNED.into_iter().zip(FIRST_SIGN..=LAST_SIGN)
}

pub(crate) fn is_sign(character: char) -> bool {
    (FIRST_SIGN..=LAST_SIGN).contains(&character)
}

/// The text before and after the first `marker`, be it a sign or spelled out.
pub(crate) fn split<'a>(text: &'a str, marker: &str) -> Option<(&'a str, &'a str)> {
    let sign = signs().find(|&(spelling, _)| spelling == marker);
    sign.and_then(|(_, sign)| text.split_once(sign)).or_else(|| text.split_once(marker))
}

/// The text after `marker`, if it begins with that.
pub(crate) fn strip<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    let sign = signs().find(|&(spelling, _)| spelling == marker);
    sign.and_then(|(_, sign)| text.strip_prefix(sign)).or_else(|| text.strip_prefix(marker))
}

/// How a model sets its reasoning apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reasoning {
    Tags(Tags),
    /// gpt-oss: a reply is a run of messages, each with a header that names its channel.
    Channels,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tags {
    pub open: &'static str,
    pub close: &'static str,
    /// What may enclose an answer that follows reasoning.
    pub answer: Option<[&'static str; 2]>,
}

impl Tags {
    pub const THINK: Self = Self::new(THINK_OPEN, THINK_CLOSE);

    const fn new(open: &'static str, close: &'static str) -> Self {
        Self { open, close, answer: None }
    }
}

impl Reasoning {
    /// `knows` says whether the template or the vocabulary has a marker.
    pub fn of(template: &str, knows: impl Fn(&str) -> bool) -> Self {
        let tags = if template.contains(CHANNEL) {
            return Self::Channels;
        } else if template.contains("<response>") {
            Tags { answer: Some(["<response>", "</response>"]), ..Tags::THINK }
        } else if template.contains("Here is my thought process:") {
            Tags::new("Here is my thought process:", "Here is my response:")
        } else if template.contains(THINK_OPEN) {
            Tags::THINK
        } else if knows("<|channel>") {
            Tags::new("<|channel>thought", "<channel|>")
        } else if knows("[THINK]") {
            Tags::new("[THINK]", "[/THINK]")
        } else {
            Tags::THINK
        };
        Self::Tags(tags)
    }
}

/// How a model writes tool calls: `opener`, then `head` with its `NAME`, the arguments and `tail`
/// for each call, then `closer`.
///
/// That is the form to which we hold a forced call. Qwen3.5, LFM2 and Gemma 4 write arguments in
/// forms of their own when left free, and those are read too.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct CallStyle {
    pub opener: &'static str,
    /// Openers that the model uses as well.
    pub other_openers: &'static [&'static str],
    pub head: &'static str,
    pub tail: &'static str,
    pub closer: &'static str,
    pub layout: Layout,
    /// The tokens with which the model stops to wait for a result.
    pub end_tokens: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// Each call has an opener of its own, after this text.
    Repeated(&'static str),
    /// The calls are a list in brackets.
    Listed,
    /// A reply has one call.
    Single,
}

impl CallStyle {
    pub const HERMES: Self = Self {
        head: "\n{\"name\": \"NAME\", \"arguments\": ",
        tail: "}\n",
        layout: Layout::Repeated("\n"),
        ..Self::SMOLLM2
    };
    pub const SMOLLM2: Self = Self::listed("<tool_call>", "</tool_call>");
    pub const LFM2: Self = Self::listed("<|tool_call_start|>", "<|tool_call_end|>");
    pub const PHI: Self = Self {
        other_openers: &["<|tool_calls|>", "functools"],
        ..Self::listed("<|tool_call|>", "<|/tool_call|>")
    };
    pub const GRANITE: Self =
        Self { other_openers: &["<tool_call>"], ..Self::listed("<|tool_call|>", "") };
    pub const MISTRAL: Self = Self::listed("[TOOL_CALLS]", "");
    pub const MINISTRAL: Self =
        Self { head: "NAME[ARGS]", tail: "", layout: Layout::Repeated(""), ..Self::MISTRAL };
    pub const GEMMA: Self = Self {
        head: "call:NAME",
        tail: "",
        layout: Layout::Repeated(""),
        end_tokens: &["<|tool_response>"],
        ..Self::listed("<|tool_call>", "<tool_call|>")
    };
    /// The model mostly leaves the opener out.
    pub const LLAMA: Self = Self {
        head: "{\"name\": \"NAME\", \"parameters\": ",
        layout: Layout::Single,
        end_tokens: &["<|eom_id|>"],
        ..Self::listed("<|python_tag|>", "")
    };
    pub const CHANNELS: Self = Self {
        head: "NAME <|constrain|>json<|message|>",
        tail: "",
        layout: Layout::Single,
        end_tokens: &["<|call|>"],
        ..Self::listed("<|channel|>commentary to=functions.", "")
    };

    const fn listed(opener: &'static str, closer: &'static str) -> Self {
        Self {
            opener,
            other_openers: &[],
            head: "{\"name\": \"NAME\", \"arguments\": ",
            tail: "}",
            closer,
            layout: Layout::Listed,
            end_tokens: &[],
        }
    }

    /// The style of the first evidence that a template has.
    pub fn of(template: &str) -> Option<&'static Self> {
        const EVIDENCE: [(&str, &CallStyle); 11] = [
            (CHANNEL, &CallStyle::CHANNELS),
            ("<|tool_call>", &CallStyle::GEMMA),
            (ARGUMENTS, &CallStyle::MINISTRAL),
            ("[TOOL_CALLS]", &CallStyle::MISTRAL),
            ("<|tool_call_start|>", &CallStyle::LFM2),
            ("List of tools: ", &CallStyle::LFM2),
            ("<|/tool|>", &CallStyle::PHI),
            ("<|tool_call|>", &CallStyle::GRANITE),
            ("<tool_call>", &CallStyle::HERMES),
            ("Environment: ipython", &CallStyle::LLAMA),
            ("named SmolLM, trained by Hugging Face<|im_end|>", &CallStyle::SMOLLM2),
        ];
        EVIDENCE.into_iter().find(|(text, _)| template.contains(text)).map(|(_, style)| style)
    }

    pub fn head(&self, name: &str) -> String {
        self.head.replace("NAME", name)
    }
}

/// What a template teaches its model about the shape of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dialect {
    pub reasoning: Reasoning,
    /// Whether the model is known to reason. Any model's `<think>` is understood.
    pub reasons: bool,
    pub calls: Option<&'static CallStyle>,
}

impl Dialect {
    pub const PLAIN: Self =
        Self { reasoning: Reasoning::Tags(Tags::THINK), reasons: false, calls: None };
}
