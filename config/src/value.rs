//! What a setting may hold, and how that is read from typed text and from TOML.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
};

use bytesize::ByteSize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Switch,
    Integer {
        min: i64,
        max: i64,
    },
    Number {
        min: f64,
        max: f64,
    },
    /// Bytes.
    Size {
        min: u64,
    },
    Choice(&'static [&'static str]),
    Text,
    Path,
    /// Typed with commas between them.
    Paths,
    /// Of a network interface.
    Address,
    /// The name of an environment variable.
    Variable,
    /// One that Whisper knows, or `auto`.
    Language,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Switch(bool),
    Integer(i64),
    Number(f64),
    Size(u64),
    Text(String),
    List(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}` cannot be {given}: it takes {allowed}")]
pub struct InvalidValue {
    pub key: String,
    pub given: String,
    pub allowed: String,
}

const MAX_SIZE: u64 = bytesize::PB;

impl Kind {
    /// The values that it takes, in words.
    pub fn allowed(self) -> String {
        match self {
            Self::Switch => "true or false".into(),
            Self::Integer { min, max: i64::MAX } => format!("a whole number from {min} up"),
            Self::Integer { min, max } => format!("a whole number from {min} to {max}"),
            Self::Number { min, max } => format!("a number from {min} to {max}"),
            Self::Size { min: 0 } => r#"a size such as "512 MB" or "2GiB""#.into(),
            Self::Size { min } => format!(r#"a size from {} up, such as "8 GB""#, Value::Size(min)),
            Self::Choice([]) => "nothing".into(),
            Self::Choice([others @ .., last]) => format!("{} or {last}", others.join(", ")),
            Self::Text => "text".into(),
            Self::Path => "a name or a path".into(),
            Self::Paths => "a list of folders".into(),
            Self::Address => "an IP address or localhost".into(),
            Self::Variable => "the name of an environment variable".into(),
            Self::Language => "auto, or a language such as en or German".into(),
        }
    }

    pub(crate) fn parse(self, text: &str) -> Option<Value> {
        let word = text.trim();
        match self {
            Self::Switch => match word.to_ascii_lowercase().as_str() {
                "true" | "on" | "yes" | "1" => Some(Value::Switch(true)),
                "false" | "off" | "no" | "0" => Some(Value::Switch(false)),
                _ => None,
            },
            Self::Integer { min, max } => {
                word.parse().ok().filter(|n| (min..=max).contains(n)).map(Value::Integer)
            }
            Self::Number { min, max } => {
                word.parse().ok().filter(|n| (min..=max).contains(n)).map(Value::Number)
            }
            Self::Size { min } => {
                // A fraction of a byte is a forgotten unit.
                let whole_bytes = word.parse::<u64>().is_ok() || word.parse::<f64>().is_err();
                let bytes =
                    word.replace(char::is_whitespace, " ").parse::<ByteSize>().ok()?.as_u64();
                (whole_bytes && (min..=MAX_SIZE).contains(&bytes)).then_some(Value::Size(bytes))
            }
            Self::Choice(choices) => {
                let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(word))?;
                Some(choice.parse().map_or_else(|_| Value::Text((*choice).into()), Value::Integer))
            }
            Self::Text => Some(Value::Text(text.replace("\r\n", "\n").replace('\r', "\n"))),
            // These reach the environment, which cannot hold a NUL.
            Self::Path => {
                (!word.is_empty() && !word.contains('\0')).then(|| Value::Text(word.into()))
            }
            Self::Paths => {
                let folders = word.split(',').map(str::trim).filter(|folder| !folder.is_empty());
                Some(Value::List(folders.map(String::from).collect()))
            }
            Self::Address => {
                let own =
                    word.eq_ignore_ascii_case("localhost").then(|| Ipv4Addr::LOCALHOST.into());
                let address = own.or(word.trim_matches(['[', ']']).parse::<IpAddr>().ok())?;
                Some(Value::Text(address.to_string()))
            }
            Self::Variable => {
                let is_name = word.starts_with(|c: char| !c.is_ascii_digit())
                    && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                is_name.then(|| Value::Text(word.into()))
            }
            Self::Language if word.eq_ignore_ascii_case("auto") => Some(Value::Text("auto".into())),
            Self::Language => {
                speech::check_language(word).ok().map(|code| Value::Text(code.into()))
            }
        }
    }

    pub(crate) fn read(self, toml: &toml_edit::Value) -> Option<Value> {
        use toml_edit::Value as Toml;
        match (self, toml) {
            (Self::Paths, _) => strings(toml).map(Value::List),
            (_, Toml::String(text)) => self.parse(text.value()),
            (Self::Text | Self::Path, _) => None,
            (_, Toml::Integer(number)) => self.parse(&number.value().to_string()),
            (_, Toml::Float(number)) => self.parse(&number.value().to_string()),
            (Self::Switch, Toml::Boolean(on)) => Some(Value::Switch(*on.value())),
            _ => None,
        }
    }
}

/// As in `0,7` or `8,192`, whose comma means one thing in one country and another in the next.
pub(crate) fn has_comma_in_number(text: &str) -> bool {
    let is_inside = |b: &[u8]| b[0].is_ascii_digit() && b[1] == b',' && b[2].is_ascii_digit();
    text.as_bytes().windows(3).any(is_inside)
}

/// A string, or an array of them.
pub(crate) fn strings(toml: &toml_edit::Value) -> Option<Vec<String>> {
    let owned = |item: &toml_edit::Value| item.as_str().map(String::from);
    match toml.as_array() {
        Some(items) => items.iter().map(owned).collect(),
        None => owned(toml).map(|text| vec![text]),
    }
}

impl Value {
    pub fn to_toml(&self) -> String {
        match self {
            Self::Switch(_) | Self::Integer(_) => self.to_string(),
            Self::Number(number) => toml_edit::Value::from(*number).to_string(),
            Self::Size(_) => quoted(&self.to_string()),
            Self::Text(text) => quoted(text),
            Self::List(items) => {
                format!("[{}]", items.iter().map(|i| quoted(i)).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

fn quoted(text: &str) -> String {
    toml_edit::Value::from(text).to_string()
}

/// As a user would type it, so that it parses back to the same value.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch(on) => on.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Size(bytes) => {
                use bytesize::Unit::*;
                let units = [GibiByte, GigaByte, MebiByte, MegaByte, KibiByte, KiloByte];
                let exact = units.into_iter().find(|unit| *bytes > 0 && bytes % unit.bytes() == 0);
                let unit = exact.unwrap_or(Byte);
                write!(f, "{} {}", bytes / unit.bytes(), unit.symbol())
            }
            Self::Text(text) => text.fmt(f),
            Self::List(items) => items.join(", ").fmt(f),
        }
    }
}
