use std::ops::Range;

/// Markers to look for in text that may go on.
pub(super) struct Markers(Vec<String>);

impl Markers {
    pub fn new(markers: &[String]) -> Self {
        Self(markers.iter().filter(|marker| !marker.is_empty()).cloned().collect())
    }

    /// The marker that ends first, which is the same however the text was divided. Nothing after it
    /// is looked at.
    pub fn find(&self, text: &str) -> Option<Range<usize>> {
        (1..=text.len()).find_map(|end| {
            let so_far = &text.as_bytes()[..end];
            let ending = self.0.iter().filter(|marker| so_far.ends_with(marker.as_bytes()));
            ending.map(String::len).max().map(|length| end - length..end)
        })
    }

    /// How much of a `text` without markers is surely no beginning of one.
    pub fn certain(&self, text: &str, is_last: bool) -> usize {
        let begins_marker = |&at: &usize| self.0.iter().any(|one| one.starts_with(&text[at..]));
        let mut places = text.char_indices().map(|(at, _)| at);
        if is_last { text.len() } else { places.find(begins_marker).unwrap_or(text.len()) }
    }
}

/// Looks for the first of some markers in text that arrives in pieces.
pub(super) struct Scanner {
    markers: Markers,
    /// The end of the text so far, while it could be the beginning of a marker.
    held: String,
}

impl Scanner {
    pub fn new(markers: &[String]) -> Self {
        Self { markers: Markers::new(markers), held: String::new() }
    }

    /// The new text that is surely before any marker and, once one is found, the text after that.
    pub fn push(&mut self, piece: &str, is_last: bool) -> (String, Option<String>) {
        let mut text = std::mem::take(&mut self.held) + piece;
        if let Some(marker) = self.markers.find(&text) {
            let rest = text.split_off(marker.end);
            text.truncate(marker.start);
            return (text, Some(rest));
        }
        self.held = text.split_off(self.markers.certain(&text, is_last));
        (text, None)
    }
}
