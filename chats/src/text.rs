//! Text as words, and as a title.

use unicode_segmentation::UnicodeSegmentation;

const TITLE_CHARS: usize = 60;

pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty())
}

pub(crate) fn one_line(text: &str) -> String {
    words(text).collect::<Vec<_>>().join(" ")
}

pub(crate) fn title_from(text: &str) -> String {
    let text = text.trim_start();
    let start = one_line(&text[..text.floor_char_boundary(4096)]);
    match start.grapheme_indices(true).nth(TITLE_CHARS) {
        Some((end, _)) => {
            let word_end = start[..end].rfind(' ').filter(|&space| space > end / 2);
            format!("{}…", &start[..word_end.unwrap_or(end)])
        }
        None => start,
    }
}
