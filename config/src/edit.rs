//! Changes one value in TOML text by splicing, so that every other byte stays as it was.

use std::ops::Range;

use toml_edit::{Document, Item, Key};

/// `text` with the value at `path` set to the TOML `value`, or removed.
pub(crate) fn splice(document: &Document<&str>, path: &[&str], value: Option<&str>) -> String {
    let text = document.raw();
    // The root, then as much of the path as exists.
    let mut chain = vec![document.as_item()];
    for name in path {
        let Some(item) = chain[chain.len() - 1].get(name) else { break };
        chain.push(item);
    }
    let existing = chain.get(path.len()).and_then(|item| item.as_value()?.span());
    // Dotted and implied tables are written nowhere, so their keys live in an ancestor's body.
    let parents = &chain[..chain.len().min(path.len())];
    let depth = parents.iter().rposition(|item| has_body(item)).unwrap_or(0);
    let body = parents[depth];

    let (range, new) = match (existing, value) {
        (Some(span), Some(value)) => (span, value.to_owned()),
        (Some(span), None) if body.is_inline_table() => (inline_pair(text, span), String::new()),
        (Some(span), None) => (whole_pair(text, span), String::new()),
        (None, None) => return text.into(),
        (None, Some(value)) => {
            let rest = &path[depth..];
            let pair = format!("{} = {value}", dotted(rest));
            if let Some(inline) = body.as_inline_table() {
                let at = inline.span().map_or(0, |span| span.start + 1);
                (at..at, format!(" {pair}{}", if inline.is_empty() { " " } else { "," }))
            } else if rest.len() == 1 || parents.last().is_some_and(|item| is_dotted(item)) {
                new_line(text, place_in(text, body, depth == 0, rest[0]), &pair)
            } else {
                let (section, name) = path.split_at(path.len() - 1);
                let gap = if text.is_empty() { "" } else { "\n" };
                let lines = format!("{gap}[{}]\n{} = {value}", dotted(section), dotted(name));
                new_line(text, text.len(), &lines)
            }
        }
    };
    let new = if text.contains("\r\n") { new.replace('\n', "\r\n") } else { new };
    format!("{}{new}{}", &text[..range.start], &text[range.end..])
}

fn is_dotted(item: &Item) -> bool {
    item.as_table_like().is_some_and(|table| table.is_dotted())
}

fn has_body(item: &Item) -> bool {
    item.is_table_like() && !is_dotted(item) && !item.as_table().is_some_and(|t| t.is_implicit())
}

fn dotted(path: &[&str]) -> String {
    path.iter().map(|name| Key::new(*name).to_string()).collect::<Vec<_>>().join(".")
}

fn line_start(text: &str, at: usize) -> usize {
    let after_bom = text.len() - text.trim_start_matches('\u{feff}').len();
    text[..at].rfind('\n').map_or(after_bom, |newline| newline + 1)
}

fn next_line(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |newline| at + newline + 1)
}

fn new_line(text: &str, at: usize, line: &str) -> (Range<usize>, String) {
    let unfinished = line_start(text, at) < at;
    (at..at, format!("{}{line}\n", if unfinished { "\n" } else { "" }))
}

/// Where a new line goes in a table: under its commented-out example, else after the last value.
fn place_in(text: &str, table: &Item, is_root: bool, name: &str) -> usize {
    let header = table.span().filter(|_| !is_root);
    let start = header.map_or(line_start(text, 0), |span| next_line(text, span.end));
    let values = table.as_table().map(|table| table.get_values()).unwrap_or_default();
    let spans: Vec<_> = values.iter().filter_map(|(_, value)| value.span()).collect();
    let example = format!("# {name} =");
    let mut at = start;
    for line in text[start..].split_inclusive('\n') {
        let inside_value = spans.iter().any(|span| span.contains(&at));
        at += line.len();
        if !inside_value && line.trim_start().starts_with('[') {
            break;
        }
        if !inside_value && line.starts_with(&example) {
            return at;
        }
    }
    spans.iter().map(|span| next_line(text, span.end)).max().unwrap_or(start)
}

/// The line of the value at `span`, less a trailing comment.
fn whole_pair(text: &str, span: Range<usize>) -> Range<usize> {
    let end = next_line(text, span.end);
    line_start(text, span.start)..text[span.end..end].find('#').map_or(end, |at| span.end + at)
}

/// The pair in an inline table whose value is at `span`, with the comma after it.
fn inline_pair(text: &str, span: Range<usize>) -> Range<usize> {
    let start = text[..span.start].rfind(['{', ',', '\n']).map_or(0, |at| at + 1);
    let rest = text[span.end..].trim_start();
    start..rest.strip_prefix(',').map_or(span.end, |rest| text.len() - rest.len())
}
