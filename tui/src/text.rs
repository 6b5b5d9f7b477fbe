//! Text as the terminal sees it: whole characters, their cells, and no control codes.

use std::borrow::Cow;

use ratatui::{
    buffer::CellWidth,
    style::Style,
    text::{Line, Span},
};
use unicode_segmentation::UnicodeSegmentation;

const TAB: &str = "    ";

fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')
}

/// `text` for one row: a tab becomes spaces and any other control code a visible symbol.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\t' => shown.push_str(TAB),
            '\0'..='\x1f' => shown.extend(char::from_u32(0x2400 + u32::from(c))),
            c if is_control(c) => shown.push('\u{2426}'),
            c => shown.push(c),
        }
    }
    shown.into()
}

/// The grapheme clusters of `text`. Plain ASCII skips the Unicode tables.
pub fn clusters(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let len = match text.as_bytes() {
            [first, next, ..] if first.is_ascii() && next.is_ascii() && *first != b'\r' => 1,
            _ => text.graphemes(true).next()?.len(),
        };
        let (cluster, rest) = text.split_at(len);
        text = rest;
        Some(cluster)
    })
}

/// The cells that one cluster takes once it is printable.
pub fn cells(cluster: &str) -> usize {
    match cluster {
        "\t" => TAB.len(),
        _ if cluster.len() == 1 => 1,
        _ => printable(cluster).cell_width().into(),
    }
}

pub fn width(text: &str) -> usize {
    clusters(text).map(cells).sum()
}

pub fn spans_width(spans: &[Span]) -> usize {
    spans.iter().map(|span| width(&span.content)).sum()
}

/// The start of `text` that fits in `room` cells.
fn head(text: &str, mut room: usize) -> &str {
    let fits = |cluster: &&str| room.checked_sub(cells(cluster)).map(|left| room = left).is_some();
    &text[..clusters(text).take_while(fits).map(str::len).sum()]
}

/// `text` made printable and cut between whole characters, with an ellipsis if it was too wide.
pub fn clip(text: &str, room: usize) -> String {
    if head(text, room).len() == text.len() {
        return printable(text).into_owned();
    }
    room.checked_sub(1).map(|room| format!("{}…", printable(head(text, room)))).unwrap_or_default()
}

/// `text` clipped or padded to exactly `room` cells.
pub fn column(text: &str, room: usize) -> String {
    let text = clip(text, room);
    let padding = " ".repeat(room.saturating_sub(width(&text)));
    text + &padding
}

pub fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(printable(text.as_ref()).into_owned(), style)
}

pub fn spaces(count: usize, style: Style) -> Span<'static> {
    Span::styled(" ".repeat(count), style)
}

/// A row of `room` cells with `right` at its end. `left` gives way first.
pub fn spread(left: Vec<Span<'static>>, right: Vec<Span<'static>>, room: usize) -> Line<'static> {
    let right_width = spans_width(&right);
    let gap = if right.is_empty() { 0 } else { 2 };
    let mut free = room.saturating_sub(right_width + gap);
    let mut spans = Vec::new();
    for piece in left {
        let shown = clip(&piece.content, free);
        let whole = shown == piece.content;
        free = free.saturating_sub(width(&shown));
        spans.push(Span::styled(shown, piece.style));
        if !whole {
            break;
        }
    }
    spans.push(spaces(room.saturating_sub(spans_width(&spans) + right_width), Style::new()));
    spans.extend(right);
    spans.into()
}

/// How many bytes of `units`, each a piece of text and its cells, make the next row.
///
/// The row ends after a line feed, or between words if it can. It takes at least one unit, and
/// the space that it breaks at may hang one cell past `room`.
pub fn row_len<'a>(units: impl Iterator<Item = (&'a str, usize)>, room: usize) -> usize {
    let (mut len, mut used, mut word_start) = (0, 0, 0);
    let mut indenting = true;
    for (unit, cells) in units {
        if unit == "\n" {
            return len + 1;
        }
        let blank = unit == " " || unit == "\t";
        // Scripts with wide characters put no spaces between words.
        if cells > 1 && !blank && !indenting && !"，。、！？：；）」".contains(unit) {
            word_start = len;
        }
        if used + cells > room && len > 0 {
            return match unit {
                " " => len + 1,
                _ if word_start > 0 => word_start,
                _ => len,
            };
        }
        len += unit.len();
        used += cells;
        indenting &= blank;
        if blank && !indenting {
            word_start = len;
        }
    }
    len
}

/// Breaks styled text into printable rows of at most `room` cells. There is always one row.
pub fn wrap(spans: &[Span], room: usize) -> Vec<Vec<Span<'static>>> {
    let text: String = spans.iter().map(|span| &*span.content).collect();
    let mut rows = Vec::new();
    let (mut start, mut index, mut span_start) = (0, 0, 0);
    while start < text.len() || rows.is_empty() {
        let next = start + row_len(clusters(&text[start..]).map(|c| (c, cells(c))), room);
        let row = &text[start..next];
        let end =
            next - usize::from(row.ends_with('\n') || next < text.len() && row.ends_with(' '));
        let end = end - usize::from(end == text.len() && row.ends_with(' ') && width(row) > room);
        let mut pieces = Vec::new();
        while start < end {
            let span_end = span_start + spans[index].content.len();
            if span_end <= start {
                (index, span_start) = (index + 1, span_end);
                continue;
            }
            let stop = span_end.min(end);
            pieces.push(span(&text[start..stop], spans[index].style));
            start = stop;
        }
        rows.push(pieces);
        start = next;
    }
    rows
}

/// One style of text as wrapped rows.
pub fn paragraph(text: &str, style: Style, room: usize) -> Vec<Line<'static>> {
    wrap(&[Span::styled(text, style)], room).into_iter().map(Line::from).collect()
}

/// Line ends as a terminal or another system sends them, made line feeds.
pub fn unix_lines(text: &str) -> Cow<'_, str> {
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text.into()
    }
}

/// A file's text without the byte order mark and line ends that some editors save.
pub fn file_text(text: &str) -> Cow<'_, str> {
    unix_lines(text.strip_prefix('\u{feff}').unwrap_or(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str, room: usize) -> Vec<String> {
        paragraph(text, Style::new(), room).iter().map(Line::to_string).collect()
    }

    #[test]
    fn control_codes_become_visible() {
        assert_eq!(printable("\x1b[2J\u{9b}1m\x07a\tb\r"), "␛[2J␦1m␇a    b␍");
    }

    #[test]
    fn a_title_is_cut_between_whole_characters_at_every_width() {
        let title = "🦀 日本語の題 👩‍💻";
        for room in 0..=20 {
            let shown = clip(title, room);
            assert!(width(&shown) <= room, "{shown} at {room}");
            let kept: Vec<_> = clusters(shown.trim_end_matches('…')).collect();
            assert_eq!(kept, clusters(title).take(kept.len()).collect::<Vec<_>>());
            assert_eq!(shown == title, room >= 16);
            assert_eq!(width(&column(title, room)), room);
        }
    }

    #[test]
    fn rows_break_between_words_and_inside_only_long_ones() {
        assert_eq!(rows("one two three", 7), ["one two", "three"]);
        assert_eq!(rows("a abcdefgh\n\nz", 5), ["a", "abcde", "fgh", "", "z"]);
        assert_eq!(rows("  abcdef", 5), ["  abc", "def"]);
        assert_eq!(rows("你好世界。再见", 8), ["你好世", "界。再见"]);
        assert_eq!(rows("", 5), [""]);
    }

    #[test]
    fn wrapping_loses_nothing_and_never_overflows() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["a", "word", " ", "  ", "\n", "世", "👩‍💻", "e\u{301}", "\x1b", "\t"];
        for _ in 0..500 {
            let text: String = (0..30).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let room = random.usize(4..20);
            let rows = rows(&text, room);
            assert!(rows.iter().all(|row| width(row) <= room), "{text:?} at {room}");
            let ink = |text: &str| text.split_whitespace().collect::<String>();
            assert_eq!(ink(&rows.concat()), printable(&ink(&text)));
        }
    }
}
