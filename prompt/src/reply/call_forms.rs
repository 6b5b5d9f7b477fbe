//! Reads the calls that follow an opener. Each family's form is known by how it begins.

use protocol::{Tool, ToolCall};
use serde_json::{Map, Value};

use super::literal::Cursor;
use crate::markers::{self, ARGUMENTS, CALL_ID};

/// The calls that `text` begins with, and the text after them. `None` if one is malformed or names
/// no tool among `tools`.
pub(crate) fn read<'a>(text: &'a str, tools: &[Tool]) -> Option<(Vec<ToolCall>, &'a str)> {
    let mut cursor = Cursor(text);
    let mut calls = Vec::new();
    if cursor.eat("[") {
        calls = cursor.items("]", |cursor| one(cursor, tools))?;
    } else {
        calls.push(one(&mut cursor, tools)?);
        loop {
            let mut ahead = Cursor(cursor.0);
            let _ = ahead.eat(";") || ahead.eat(",");
            let Some(next) = one(&mut ahead, tools) else { break };
            calls.push(next);
            cursor = ahead;
        }
    }
    Some((calls, cursor.0))
}

/// A call whose name was given apart from its arguments.
pub(super) fn with_name(name: &str, arguments: &str, tools: &[Tool]) -> Option<ToolCall> {
    let is_empty = arguments.trim().is_empty();
    checked(name, if is_empty { Value::Null } else { Cursor(arguments).value()? }, tools)
}

fn one(cursor: &mut Cursor<'_>, tools: &[Tool]) -> Option<ToolCall> {
    if cursor.eat("<function=") {
        return xml(cursor, tools);
    }
    if cursor.0.starts_with('{') {
        let mut object = cursor.value()?;
        let mut call = object.get_mut("function").filter(|f| f.is_object()).map(Value::take);
        let call = call.as_mut().unwrap_or(&mut object).as_object_mut()?;
        let name = call.remove("name")?;
        let arguments = call.remove("arguments").or_else(|| call.remove("parameters"));
        // An object that only happens to have a tool's name in it is no call.
        let arguments = arguments.or_else(|| call.is_empty().then_some(Value::Null))?;
        return checked(name.as_str()?, arguments, tools);
    }
    cursor.eat("call:");
    let name = cursor.word()?;
    if cursor.eat("(") {
        let keywords = cursor.items(")", |cursor| {
            let key = cursor.word()?.to_owned();
            cursor.expect("=")?;
            Some((key, cursor.value()?))
        })?;
        return checked(name, Map::from_iter(keywords).into(), tools);
    }
    if cursor.eat(CALL_ID) {
        cursor.word()?;
    }
    cursor.eat(ARGUMENTS);
    checked(name, cursor.value()?, tools)
}

/// Qwen3.5's form, in which only the tool's schema tells the number 5 from the text `5`.
fn xml(cursor: &mut Cursor<'_>, tools: &[Tool]) -> Option<ToolCall> {
    let name = cursor.until(">")?.trim();
    let schema = tools.iter().find(|tool| tool.name == name)?.parameters.as_ref();
    let mut arguments = Map::new();
    while cursor.eat("<parameter=") {
        let key = cursor.until(">")?.trim();
        let text = cursor.until("</parameter>")?;
        let text = text.strip_prefix('\n').unwrap_or(text);
        let text = text.strip_suffix('\n').unwrap_or(text);
        let allows = |kind| schema.is_some_and(|all| allows(&all["properties"][key], kind));
        let mut literal = Cursor(text);
        let value = literal.value().filter(|_| literal.0.trim().is_empty());
        let value = value.filter(|value| !allows("string") || (value.is_null() && allows("null")));
        arguments.insert(key.to_owned(), value.unwrap_or_else(|| text.into()));
    }
    cursor.expect("</function>")?;
    checked(name, arguments.into(), tools)
}

fn allows(schema: &Value, kind: &str) -> bool {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    schema["type"] == kind
        || list("type").any(|one| one == kind)
        || (kind == "string" && list("enum").any(Value::is_string))
        || list("anyOf").chain(list("oneOf")).any(|one| allows(one, kind))
}

fn checked(name: &str, arguments: Value, tools: &[Tool]) -> Option<ToolCall> {
    let arguments: Map<_, _> = match arguments {
        Value::Object(arguments) => arguments,
        Value::Null => Map::new(),
        Value::String(json) => serde_json::from_str(&json).ok()?,
        _ => return None,
    };
    let arguments = Value::from(arguments).to_string().replace(markers::is_sign, "");
    tools.iter().any(|tool| tool.name == name).then(|| ToolCall::new(name, arguments))
}
