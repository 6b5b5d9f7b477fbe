//! Takes a request's fields one by one, so that whatever is wrong or left over can be named.

use std::{fmt::Display, ops::RangeInclusive};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{error::ApiError, http};

/// Once parsed, a value of two bytes takes a hundred, so a body's size alone is no bound.
const MOST_VALUES: usize = 500_000;

/// A field that is `null` counts as absent.
pub struct Fields {
    /// Such as `messages[0].`.
    prefix: String,
    left: Map<String, Value>,
}

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self, ApiError> {
        let not_text = |cause| http::malformed(format!("it is not encoded as UTF-8 ({cause})"));
        let text = str::from_utf8(body).map_err(not_text)?.trim_start_matches('\u{feff}');
        if count_values(body) > MOST_VALUES {
            return Err(http::too_large(format!("has more than {MOST_VALUES} values")));
        }
        let not_json = |cause| http::malformed(format!("it is not a JSON object ({cause})"));
        serde_json::from_str(text).map(Self::new).map_err(not_json)
    }

    pub fn new(fields: Map<String, Value>) -> Self {
        Self { prefix: String::new(), left: fields }
    }

    /// The object that is the value of the field at `path`.
    pub fn nested(path: &str, value: Value) -> Result<Self, ApiError> {
        match value {
            Value::Object(left) => Ok(Self { prefix: format!("{path}."), left }),
            _ => Err(ApiError::invalid(path, "must be an object")),
        }
    }

    /// Each object of the array at `path`.
    pub fn each(path: &str, items: Vec<Value>) -> impl Iterator<Item = Result<Self, ApiError>> {
        let items = items.into_iter().enumerate();
        items.map(move |(index, item)| Self::nested(&format!("{path}[{index}]"), item))
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn invalid(&self, name: &str, problem: impl Display) -> ApiError {
        ApiError::invalid(&self.path(name), problem)
    }

    pub fn unsupported(&self, name: &str, problem: impl Display) -> ApiError {
        ApiError::unsupported(&self.path(name), problem)
    }

    pub fn value(&mut self, name: &str) -> Option<Value> {
        self.left.remove(name).filter(|value| !value.is_null())
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        let value = self.value(name).map(whole_as_integer).map(serde_json::from_value).transpose();
        value.map_err(|cause| self.invalid(name, format!("is wrong: {cause}")))
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, ApiError> {
        self.take(name)?.ok_or_else(|| ApiError::missing(&self.path(name)))
    }

    pub fn object(&mut self, name: &str) -> Result<Option<Self>, ApiError> {
        self.value(name).map(|value| Self::nested(&self.path(name), value)).transpose()
    }

    pub fn require_object(&mut self, name: &str) -> Result<Self, ApiError> {
        self.object(name)?.ok_or_else(|| ApiError::missing(&self.path(name)))
    }

    pub fn within<T>(&mut self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>, ApiError>
    where
        T: DeserializeOwned + PartialOrd + Display,
    {
        match self.take(name)? {
            Some(value) if !range.contains(&value) => {
                Err(self
                    .invalid(name, format!("must be from {} to {}", range.start(), range.end())))
            }
            value => Ok(value),
        }
    }

    /// For a feature that we lack: takes only the values that ask for nothing.
    pub fn only(&mut self, name: &str, harmless: &[Value]) -> Result<(), ApiError> {
        if self.value(name).is_none_or(|value| harmless.contains(&value)) {
            return Ok(());
        }
        let harmless: Vec<_> = harmless.iter().map(Value::to_string).collect();
        Err(self.unsupported(name, format!("is supported only as {}", harmless.join(" or "))))
    }

    /// For labels and hints, which have no bearing on the answer.
    pub fn pass_over(&mut self, names: &[&str]) {
        names.iter().for_each(|name| drop(self.value(name)));
    }

    /// Refuses the first field that nothing has taken.
    pub fn finish(self) -> Result<(), ApiError> {
        let left = self.left.iter().find(|(_, value)| !value.is_null());
        left.map_or(Ok(()), |(name, _)| Err(self.unsupported(name, "is not supported")))
    }
}

/// Roughly, by the marks that come before one.
fn count_values(json: &[u8]) -> usize {
    let (mut bytes, mut is_quoted, mut count) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b',' | b'[' | b'{' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

/// Some languages write every number with a point, and JSON Schema counts 4.0 as an integer.
fn whole_as_integer(value: Value) -> Value {
    match value.as_f64() {
        Some(number) if value.is_f64() && number as i64 as f64 == number => (number as i64).into(),
        _ => value,
    }
}
