/// Looks for the first of some markers in text that arrives in pieces.
pub(super) struct Scanner {
    markers: Vec<String>,
    /// The end of the text so far, while it could be the beginning of a marker.
    held: String,
}

/// A marker that was found, and the text after it.
pub(super) struct Hit {
    pub marker: String,
    pub rest: String,
}

impl Scanner {
    pub fn new(markers: &[String]) -> Self {
        let markers = markers.iter().filter(|marker| !marker.is_empty()).cloned().collect();
        Self { markers, held: String::new() }
    }

    /// The new text that is surely before any marker and, once one is found, that one.
    pub fn push(&mut self, piece: &str, is_last: bool) -> (String, Option<Hit>) {
        let mut text = std::mem::take(&mut self.held) + piece;
        // The marker that ends first wins, however the text was divided.
        let place = |marker: &String| text.find(marker).map(|start| (start + marker.len(), start));
        if let Some((end, start)) = self.markers.iter().filter_map(place).min() {
            let (rest, marker) = (text.split_off(end), text.split_off(start));
            return (text, Some(Hit { marker, rest }));
        }
        let begins_marker = |&at: &usize| self.markers.iter().any(|m| m.starts_with(&text[at..]));
        if !is_last && let Some(at) = text.char_indices().map(|(at, _)| at).find(begins_marker) {
            self.held = text.split_off(at);
        }
        (text, None)
    }
}
