//! What the user has written, and which parts of it were pasted.

use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Draft {
    pub text: String,
    /// Bytes of `text`, in order. They are only text: no file that they name is attached.
    pub pastes: Vec<Range<usize>>,
}

impl From<String> for Draft {
    fn from(text: String) -> Self {
        Self { text, pastes: Vec::new() }
    }
}

impl From<&str> for Draft {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
