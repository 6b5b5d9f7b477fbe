//! Values as LFM2 and Gemma 4 write them: JSON's kinds, in Python's spelling or with bare keys.

use std::str::Chars;

use serde_json::{Map, Value};

use crate::markers::{self, QUOTE};

const MAX_DEPTH: usize = 64;

/// The text that is left to read. Each method gives `None` for text that is malformed.
pub(super) struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    /// Takes white space, and `wanted` if that follows.
    pub fn eat(&mut self, wanted: &str) -> bool {
        self.0 = self.0.trim_start();
        markers::strip(self.0, wanted).inspect(|rest| self.0 = rest).is_some()
    }

    pub fn expect(&mut self, wanted: &str) -> Option<()> {
        self.eat(wanted).then_some(())
    }

    /// The text up to `end`, which is taken too.
    pub fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, rest) = markers::split(self.0, end)?;
        self.0 = rest;
        Some(before)
    }

    /// A name, a number or a keyword.
    pub fn word(&mut self) -> Option<&'a str> {
        let text = self.0.trim_start();
        self.0 = text.trim_start_matches(|c: char| c.is_alphanumeric() || "_-+.$".contains(c));
        Some(&text[..text.len() - self.0.len()]).filter(|word| !word.is_empty())
    }

    /// Items with commas between, and then `close`.
    pub fn items<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.expect(close)?;
                break;
            }
        }
        Some(items)
    }

    pub fn value(&mut self) -> Option<Value> {
        let mut json = serde_json::Deserializer::from_str(self.0).into_iter();
        match json.next()? {
            Ok(value) => {
                self.0 = &self.0[json.byte_offset()..];
                Some(value)
            }
            Err(_) => self.loose_value(0),
        }
    }

    fn loose_value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        if self.eat("{") {
            let entries = self.items("}", |cursor| {
                let key = cursor.string().or_else(|| cursor.word().map(str::to_owned))?;
                cursor.expect(":")?;
                Some((key, cursor.loose_value(depth + 1)?))
            })?;
            return Some(Map::from_iter(entries).into());
        }
        for (open, close) in [("[", "]"), ("(", ")")] {
            if self.eat(open) {
                return self.items(close, |cursor| cursor.loose_value(depth + 1)).map(Value::Array);
            }
        }
        self.string().map(Value::String).or_else(|| match self.word()? {
            "True" => Some(true.into()),
            "False" => Some(false.into()),
            "None" => Some(Value::Null),
            word => serde_json::from_str(word).ok(),
        })
    }

    /// Takes nothing but white space unless there is a whole string.
    fn string(&mut self) -> Option<String> {
        self.0 = self.0.trim_start();
        if let Some(rest) = markers::strip(self.0, QUOTE) {
            let (text, rest) = markers::split(rest, QUOTE)?;
            self.0 = rest;
            return Some(text.to_owned());
        }
        let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|q| self.0.starts_with(q))?;
        let mut characters = self.0[quote.len()..].chars();
        // In UTF-16, since an escape may be half of a pair.
        let mut units = Vec::new();
        while !characters.as_str().starts_with(quote) {
            let character = match characters.next()? {
                '\\' => match characters.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'b' => '\x08',
                    'f' => '\x0c',
                    'x' => char::from_u32(hexadecimal(&mut characters, 2)?)?,
                    'U' => char::from_u32(hexadecimal(&mut characters, 8)?)?,
                    'u' => {
                        units.push(hexadecimal(&mut characters, 4)? as u16);
                        continue;
                    }
                    escaped @ ('\\' | '\'' | '"' | '/') => escaped,
                    other => {
                        units.push(u16::from(b'\\'));
                        other
                    }
                },
                plain => plain,
            };
            units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
        }
        let text = String::from_utf16(&units).ok()?;
        self.0 = &characters.as_str()[quote.len()..];
        Some(text)
    }
}

fn hexadecimal(characters: &mut Chars<'_>, digits: usize) -> Option<u32> {
    (0..digits).try_fold(0, |value, _| Some(value << 4 | characters.next()?.to_digit(16)?))
}
