//! A chat request's messages and tools.

use protocol::{Message, Role, Tool, ToolCall, ToolChoice, Tools};
use serde_json::{Map, Value, json};

use super::{error::ApiError, fields::Fields};

const MOST_MESSAGES: usize = 10_000;
const MOST_TOOLS: usize = 128;
const LONGEST_TOOL_NAME: usize = 64;

pub fn messages(request: &mut Fields) -> Result<Vec<Message>, ApiError> {
    let given: Vec<Value> = request.require("messages")?;
    if !(1..=MOST_MESSAGES).contains(&given.len()) {
        return Err(request.invalid("messages", format!("must hold 1 to {MOST_MESSAGES} messages")));
    }
    Fields::each("messages", given).map(|fields| message(fields?)).collect()
}

fn message(mut fields: Fields) -> Result<Message, ApiError> {
    let role = match &*fields.require::<String>("role")? {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" => Role::Tool,
        _ => {
            return Err(
                fields.invalid("role", "must be system, developer, user, assistant or tool")
            );
        }
    };
    let (mut text, name) = (content(&mut fields)?, fields.take::<String>("name")?);
    let mut message = Message::new(role, "");
    match (role, name) {
        (Role::Assistant, _) => {
            let calls = fields.take("tool_calls")?.unwrap_or_default();
            let path = fields.path("tool_calls");
            message.tool_calls = Fields::each(&path, calls)
                .map(|call| tool_call(call?))
                .collect::<Result<_, _>>()?;
            let no_words = (!message.tool_calls.is_empty()).then(String::new);
            text = text.or(fields.take("refusal")?).or(no_words);
            // What clients send back of a reply. Earlier reasoning stays out of a prompt.
            fields.pass_over(&["reasoning_content", "reasoning", "annotations", "parsed"]);
        }
        (Role::Tool, _) => message.tool_call_id = Some(fields.require("tool_call_id")?),
        // Templates have no place for a speaker's name.
        (Role::User, Some(name)) => text = text.map(|text| format!("{name}: {text}")),
        _ => {}
    }
    message.content = text.ok_or_else(|| ApiError::missing(&fields.path("content")))?;
    fields.finish().map(|()| message)
}

fn content(message: &mut Fields) -> Result<Option<String>, ApiError> {
    let parts = match message.value("content") {
        None => return Ok(None),
        Some(Value::String(text)) => return Ok(Some(text)),
        Some(Value::Array(parts)) => parts,
        Some(_) => return Err(message.invalid("content", "must be a string or an array of parts")),
    };
    let text_of = |mut part: Fields| {
        let kind: String = part.require("type")?;
        if kind != "text" && kind != "refusal" {
            return Err(part.unsupported("type", format!("is {kind}, but only text is supported")));
        }
        let text: String = part.require(&kind)?;
        // Every prefix is reused without being marked.
        part.pass_over(&["prompt_cache_breakpoint", "cache_control"]);
        part.finish().map(|()| text)
    };
    let path = message.path("content");
    let texts: Result<Vec<_>, _> = Fields::each(&path, parts).map(|part| text_of(part?)).collect();
    Ok(Some(texts?.join("\n")))
}

fn tool_call(mut call: Fields) -> Result<ToolCall, ApiError> {
    let id = call.require("id")?;
    call.pass_over(&["index"]);
    let mut function = function_of(call)?;
    let (name, arguments) = (function.require("name")?, function.require::<String>("arguments")?);
    let arguments = if arguments.trim().is_empty() { "{}".to_owned() } else { arguments };
    function.pass_over(&["parsed_arguments"]);
    function.finish().map(|()| ToolCall { id, name, arguments })
}

/// The inside of `{"type": "function", "function": {…}}`.
fn function_of(mut wrapper: Fields) -> Result<Fields, ApiError> {
    wrapper.only("type", &[json!("function")])?;
    let function = wrapper.require_object("function")?;
    wrapper.finish().map(|()| function)
}

pub fn tools(request: &mut Fields) -> Result<Tools, ApiError> {
    let given: Vec<Value> = request.take("tools")?.unwrap_or_default();
    if given.len() > MOST_TOOLS {
        return Err(request.invalid("tools", format!("may hold at most {MOST_TOOLS} tools")));
    }
    let mut offered = Vec::new();
    for fields in Fields::each("tools", given) {
        offered.push(tool(function_of(fields?)?, &offered)?);
    }
    let choice = match request.value("tool_choice") {
        None => ToolChoice::Auto,
        Some(Value::String(mode)) => choice_named(&mode, "tool_choice")?,
        Some(object) if object["type"] == "allowed_tools" => {
            let mut choice = Fields::nested("tool_choice", object)?;
            let mut allowed = choice.require_object("allowed_tools")?;
            let path = allowed.path("tools");
            let names = Fields::each(&path, allowed.require("tools")?);
            let names: Vec<_> =
                names.map(|named| one_of(&offered, named?)).collect::<Result<_, _>>()?;
            offered.retain(|tool| names.contains(&tool.name));
            choice_named(&allowed.require::<String>("mode")?, &allowed.path("mode"))?
        }
        Some(object) => {
            ToolChoice::Named(one_of(&offered, Fields::nested("tool_choice", object)?)?)
        }
    };
    if choice == ToolChoice::Required && offered.is_empty() {
        return Err(request.invalid("tool_choice", "requires a call, but there are no tools"));
    }
    Ok(Tools { offered, choice, single_call: request.take("parallel_tool_calls")? == Some(false) })
}

fn tool(mut function: Fields, earlier: &[Tool]) -> Result<Tool, ApiError> {
    let name: String = function.require("name")?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !is_plain || !(1..=LONGEST_TOOL_NAME).contains(&name.len()) {
        let rule = format!("must be 1 to {LONGEST_TOOL_NAME} letters, digits, _ or -");
        return Err(function.invalid("name", rule));
    }
    if earlier.iter().any(|tool| tool.name == name) {
        return Err(function.invalid("name", "is that of an earlier tool"));
    }
    let description = function.take("description")?;
    let parameters = function.take::<Map<_, _>>("parameters")?.map(Value::Object);
    let strict = function.take("strict")? == Some(true);
    function.finish().map(|()| Tool { name, description, parameters, strict })
}

fn choice_named(mode: &str, path: &str) -> Result<ToolChoice, ApiError> {
    match mode {
        "auto" => Ok(ToolChoice::Auto),
        "none" => Ok(ToolChoice::None),
        "required" => Ok(ToolChoice::Required),
        _ => Err(ApiError::invalid(path, "must be auto, none or required")),
    }
}

fn one_of(offered: &[Tool], reference: Fields) -> Result<String, ApiError> {
    let mut function = function_of(reference)?;
    let name: String = function.require("name")?;
    if offered.iter().all(|tool| tool.name != name) {
        return Err(function.invalid("name", "is not one of the tools"));
    }
    Ok(name)
}
