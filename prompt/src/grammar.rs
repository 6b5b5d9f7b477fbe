//! The grammar of a reply that has to match a JSON schema or call a tool, in llguidance's Lark.

use protocol::{Tool, ToolChoice};
use serde_json::{Value, json};

use crate::{
    markers::{CallStyle, Layout, Reasoning},
    reply::{Expected, Opening},
    vocabulary::Vocabulary,
};

const TERMINALS: &str = r"TEXT: /(?s:.+)/
NOT_JSON: /[^{](?s:.*)/
GAP: /[ \n]{1,4}/
";
const ANALYSIS: [&str; 2] = ["<|channel|>analysis<|message|>", "<|end|><|start|>assistant"];
const FINAL: &str = "<|channel|>final<|message|>";

/// `None` if the reply is free.
pub(crate) fn of(
    expected: &Expected,
    schema: Option<&Value>,
    vocabulary: &Vocabulary,
) -> Option<String> {
    let Expected { dialect, tools, .. } = expected;
    let is_forced = matches!(tools.choice, ToolChoice::Required | ToolChoice::Named(_));
    if !is_forced && schema.is_none() && !tools.offered.iter().any(|tool| tool.strict) {
        return None;
    }
    let mut grammar = Grammar { vocabulary, rules: TERMINALS.to_owned(), count: 0 };
    let reasoning = grammar.reasoning(expected);
    let has_header = dialect.reasoning == Reasoning::Channels && expected.opening == Opening::Fresh;
    let header = grammar.literal(if has_header { FINAL } else { "" });
    let answer = schema.map(|schema| format!("{header} {}", grammar.json(schema.clone())));
    let Some(style) = dialect.calls.filter(|_| !tools.offered.is_empty()) else {
        return Some(format!("start: {reasoning} {}\n{}", answer?, grammar.rules));
    };

    let each = tools.offered.iter().map(|tool| {
        let arguments =
            if is_forced || tool.strict { arguments(tool) } else { json!({"type": "object"}) };
        let (head, tail) = (grammar.literal(&style.head(&tool.name)), grammar.literal(style.tail));
        format!("{head} {} {tail}", grammar.json(arguments))
    });
    let each = each.collect::<Vec<_>>().join(" | ");
    let call = grammar.rule("", &each);
    let (opener, closer) = (grammar.literal(style.opener), grammar.literal(style.closer));
    let more = |next: String| if tools.single_call { String::new() } else { format!("({next})*") };
    let opened = match style.layout {
        Layout::Listed => format!(r#""[" {call} {} "]" {closer}"#, more(format!(r#"", " {call}"#))),
        _ => format!("{call} {closer}"),
    };
    let opened = grammar.rule("", &opened);
    // A bare call and an answer in JSON begin alike, so only one of them can be allowed.
    let is_bare = *style == CallStyle::LLAMA && (is_forced || answer.is_none());
    let calls = match style.layout {
        Layout::Repeated(between) => {
            let next = format!("{} {opener} {opened}", grammar.literal(between));
            format!("{opener} {opened} {}", more(next))
        }
        _ if is_bare => format!("({opener})? {opened}"),
        _ => format!("{opener} {opened}"),
    };
    let reply = match answer {
        _ if is_forced => calls,
        Some(answer) => format!("{answer} | {calls}"),
        None if is_bare => format!("NOT_JSON | {calls}"),
        None if dialect.reasoning == Reasoning::Channels => format!("{header} TEXT | {calls}"),
        None => format!("({} {opened})* TEXT?", grammar.text_through(style.opener)),
    };
    Some(format!("start: {reasoning} ({reply})\n{}", grammar.rules))
}

/// A tool has no use for arguments that it does not list, and small models would invent them.
fn arguments(tool: &Tool) -> Value {
    let mut schema = tool.parameters.clone().unwrap_or_else(|| json!({"properties": {}}));
    if let Some(keywords) = schema.as_object_mut() {
        keywords.entry("type").or_insert("object".into());
        if keywords.contains_key("properties") && !keywords.contains_key("allOf") {
            keywords.entry("additionalProperties").or_insert(false.into());
        }
    }
    schema
}

/// Each method gives an expression, and adds the rules that it needs.
struct Grammar<'a> {
    vocabulary: &'a Vocabulary,
    rules: String,
    count: usize,
}

impl Grammar<'_> {
    fn reasoning(&mut self, expected: &Expected) -> String {
        let [open, close] = match expected.dialect.reasoning {
            Reasoning::Tags(tags) => [tags.open, tags.close],
            Reasoning::Channels => ANALYSIS,
        };
        if expected.opening.is_reasoning() {
            format!("{} GAP?", self.text_through(close))
        } else if expected.opening == Opening::Fresh && expected.dialect.reasons {
            format!("({} {} GAP?)?", self.literal(open), self.text_through(close))
        } else {
            String::new()
        }
    }

    /// Text in which the markers that are special tokens have to be those tokens.
    fn literal(&self, text: &str) -> String {
        let signed = self.vocabulary.signed(text);
        let pieces = signed.split_inclusive(|c| self.vocabulary.token_of_sign(c).is_some());
        let expressions = pieces.flat_map(|piece| {
            let mut characters = piece.chars();
            let token = characters.next_back().and_then(|last| self.vocabulary.token_of_sign(last));
            let text = if token.is_some() { characters.as_str() } else { piece };
            [
                (!text.is_empty()).then(|| json!(text).to_string()),
                token.map(|id| format!("<[{id}]>")),
            ]
        });
        expressions.flatten().collect::<Vec<_>>().join(" ")
    }

    /// Any text, up to and with the first `marker`.
    fn text_through(&mut self, marker: &str) -> String {
        let body = format!("TEXT? {}", self.literal(marker));
        self.rule(if self.vocabulary.signed(marker) == marker { "[lazy]" } else { "" }, &body)
    }

    fn json(&mut self, schema: Value) -> String {
        let mut schema = if schema.is_object() { schema } else { json!({"allOf": [schema]}) };
        // Given free white space, a small model may write nothing else.
        schema["x-guidance"] =
            json!({"whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?"});
        self.rule("", &format!("%json {schema}"))
    }

    fn rule(&mut self, options: &str, body: &str) -> String {
        self.count += 1;
        let name = format!("rule{}", self.count);
        self.rules.push_str(&format!("{name}{options}: {body}\n"));
        name
    }
}
