//! What templates expect of Python and of transformers.

use minijinja::{
    Environment, Error, ErrorKind, State, Value,
    value::{Kwargs, Serde, ValueKind},
};

use crate::PromptError;

const MAX_JSON_DEPTH: usize = 64;

pub(super) fn install(environment: &mut Environment<'_>) {
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", tojson);
    environment.add_filter("string", |value: &Value| to_text(value, 0));
    environment.set_formatter(|out, state, value| match float(value) {
        Some(text) => out.write_str(&text).map_err(Error::from),
        None => minijinja::escape_formatter(out, state, value),
    });
    // MiniJinja can loop over `none`; templates test this to learn whether there are tools.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(invalid)
    });
}

/// As `tojson` writes it.
pub(super) fn dumps(value: &serde_json::Value) -> Result<String, PromptError> {
    let (between_items, after_key) = (", ".to_owned(), ": ".to_owned());
    let style = JsonStyle { between_items, after_key, ..JsonStyle::default() };
    style
        .dump(None, &Serde(value).into(), 0)
        .map_err(|cause| PromptError::Template(cause.to_string()))
}

/// As Python source.
pub(super) fn repr(value: &serde_json::Value) -> String {
    to_text(&Serde(value).into(), 1)
}

/// Python's `str`, which inside a container is its `repr`.
fn to_text(value: &Value, depth: usize) -> String {
    let inner = |item: &Value| to_text(item, depth + 1);
    let items = |item: &dyn Fn(Value) -> String| {
        value.try_iter().into_iter().flatten().map(item).collect::<Vec<_>>().join(", ")
    };
    let entry =
        |key| format!("{}: {}", inner(&key), inner(&value.get_item(&key).unwrap_or_default()));
    match value.kind() {
        ValueKind::Map if depth < MAX_JSON_DEPTH => format!("{{{}}}", items(&entry)),
        ValueKind::Seq if depth < MAX_JSON_DEPTH => format!("[{}]", items(&|item| inner(&item))),
        ValueKind::String if depth > 0 => format!("{value:?}"),
        _ => float(value).unwrap_or_else(|| value.to_string()),
    }
}

/// Rust turns to an exponent where Python does, but Python gives it a sign and two digits.
fn float(value: &Value) -> Option<String> {
    let is_float = value.is_number() && !value.is_integer();
    let text = format!("{:?}", is_float.then(|| f64::try_from(value.clone()))?.ok()?);
    let Some((digits, exponent)) = text.split_once('e') else { return Some(text) };
    Some(format!("{digits}e{:+03}", exponent.parse::<i32>().ok()?))
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Python's `json.dumps`. Jinja's own filter escapes HTML, which a model never saw in training.
fn tojson(state: &State, value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<u8>>("indent")?.map(usize::from);
    let (between_items, after_key) = match options.get::<Option<Value>>("separators")? {
        Some(pair) => {
            (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string())
        }
        None => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let (ensure_ascii, sort_keys) = (flag("ensure_ascii")?, flag("sort_keys")?);
    options.assert_all_used()?;
    JsonStyle { indent, between_items, after_key, ensure_ascii, sort_keys }.dump(
        Some(state),
        value,
        0,
    )
}

#[derive(Default)]
struct JsonStyle {
    indent: Option<usize>,
    between_items: String,
    after_key: String,
    ensure_ascii: bool,
    sort_keys: bool,
}

impl JsonStyle {
    fn dump(&self, state: Option<&State>, value: &Value, depth: usize) -> Result<String, Error> {
        if depth > MAX_JSON_DEPTH {
            return Err(invalid("a value is nested too deeply for JSON"));
        }
        let inner = |item: &Value| self.dump(state, item, depth + 1);
        let json = match value.kind() {
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let entry = |key: &Value| {
                    let item = inner(&value.get_item(key)?)?;
                    Ok(self.string(&key.to_string())? + &self.after_key + &item)
                };
                self.enclose('{', keys.iter().map(entry).collect::<Result<_, Error>>()?, '}', depth)
            }
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| inner(&item));
                self.enclose('[', items.collect::<Result<_, _>>()?, ']', depth)
            }
            ValueKind::String => self.string(&value.to_string())?,
            _ => float(value).map_or_else(|| serde_json::to_string(value), Ok).map_err(invalid)?,
        };
        state.map_or(Ok(()), |state| state.consume_fuel(1 + json.len() as u64 / 64))?;
        Ok(json)
    }

    fn enclose(&self, open: char, items: Vec<String>, close: char, depth: usize) -> String {
        let new_line = |depth: usize| match self.indent {
            Some(indent) if !items.is_empty() => format!("\n{}", " ".repeat(indent * depth)),
            _ => String::new(),
        };
        let (inside, outside) = (new_line(depth + 1), new_line(depth));
        let items = items.join(&format!("{}{inside}", self.between_items));
        format!("{open}{inside}{items}{outside}{close}")
    }

    fn string(&self, text: &str) -> Result<String, Error> {
        let json = serde_json::to_string(text).map_err(invalid)?;
        if !self.ensure_ascii {
            return Ok(json);
        }
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        Ok(json.encode_utf16().map(escape).collect())
    }
}
