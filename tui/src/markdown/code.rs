//! Code blocks: their rows, and their text as it was written.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use ratatui::{
    style::Style,
    text::{Line, Span},
};

use super::{Look, highlight::Marks, split::Fence};
use crate::text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeBlock {
    pub language: String,
    pub code: String,
}

impl CodeBlock {
    pub(super) fn new(kind: &CodeBlockKind) -> Self {
        let language = match kind {
            CodeBlockKind::Fenced(info) => language(info),
            CodeBlockKind::Indented => "",
        };
        Self { language: language.to_owned(), code: String::new() }
    }
}

fn language(info: &str) -> &str {
    info.trim().split([' ', ',', ':', '{']).next().unwrap_or_default()
}

/// Each code block of `markdown`, less the line feed before its closing fence.
pub fn code_blocks(markdown: &str) -> Vec<CodeBlock> {
    let mut blocks = Vec::new();
    let mut open = None;
    for event in Parser::new(markdown) {
        match (event, &mut open) {
            (Event::Start(Tag::CodeBlock(kind)), _) => open = Some(CodeBlock::new(&kind)),
            (Event::Text(code), Some(block)) => block.code.push_str(&code),
            (Event::End(TagEnd::CodeBlock), Some(block)) => {
                block.code.truncate(block.code.strip_suffix('\n').unwrap_or(&block.code).len());
                blocks.extend(open.take());
            }
            _ => {}
        }
    }
    blocks
}

/// One row of a block. Where there is no tint, a rule down the left marks it as code.
fn row(mut spans: Vec<Span<'static>>, is_wrapped: bool, look: Look) -> Vec<Span<'static>> {
    let margin = match look.theme.has_surface() {
        // Unmarked, the rest of a long line would pass for a line of its own.
        _ if is_wrapped => Span::styled("↳ ", look.theme.dim),
        true => Span::raw("  "),
        false => Span::styled("│ ", look.theme.faint),
    };
    spans.insert(0, margin);
    if !look.theme.has_surface() {
        return spans;
    }
    spans.push(text::spaces(look.width.saturating_sub(text::spans_width(&spans)), Style::new()));
    spans.into_iter().map(|span| span.patch_style(look.theme.surface)).collect()
}

/// The row that opens a block and names its language.
pub fn label(language: &str, look: Look) -> Vec<Span<'static>> {
    let name = vec![text::span(language, look.theme.dim)];
    if look.theme.has_surface() {
        row(text::spread(Vec::new(), name, look.width.saturating_sub(3)).spans, false, look)
    } else {
        [vec![Span::styled("╭ ", look.theme.faint)], name].concat()
    }
}

/// The row that ends a block: half a row of its tint.
pub fn end(look: Look) -> Vec<Span<'static>> {
    vec![match look.theme.surface.bg {
        Some(tint) => Span::styled("▀".repeat(look.width), Style::new().fg(tint)),
        None => Span::styled("╰", look.theme.faint),
    }]
}

/// The rows of `code[shown]`, less the first `indent` spaces of each line.
pub fn rows(
    code: &str,
    shown: Range<usize>,
    indent: usize,
    marks: &Marks,
    look: Look,
) -> Vec<Vec<Span<'static>>> {
    let mut rows = Vec::new();
    let mut line_start = shown.start;
    for line in code[shown].split_inclusive('\n') {
        let end = line_start + line.trim_end_matches(['\n', '\r']).len();
        let mut at = line_start + line.bytes().take(indent).take_while(|&b| b == b' ').count();
        let mut spans = Vec::new();
        for (stop, class) in &marks[marks.partition_point(|mark| mark.0 <= at)..] {
            let Some(piece) = code.get(at..end.min(*stop)).filter(|_| at < end) else { break };
            spans.push(Span::styled(piece, class.style(look.theme)));
            at += piece.len();
        }
        spans.push(Span::raw(&code[at..end]));
        let wrapped = text::wrap(&spans, look.width.saturating_sub(3));
        rows.extend(
            wrapped.into_iter().enumerate().map(|(index, spans)| row(spans, index > 0, look)),
        );
        line_start += line.len();
    }
    rows
}

/// The rows of a later chunk of a long block.
pub fn continuation(
    text: &str,
    chunk: Range<usize>,
    fence: &Fence,
    document: u64,
    look: Look,
) -> Vec<Line<'static>> {
    let last_line = text[chunk.clone()].split_inclusive('\n').next_back();
    let closing = last_line.filter(|line| fence.is_closed_by(line)).map_or(0, str::len);
    let run = &text[fence.run..chunk.end - closing];
    let language = language(&text[fence.info.clone()]);
    let marks = look.highlighter.marks((document, fence.run), language, run);
    let inner = Look { width: look.width.saturating_sub(fence.indent), ..look };
    let indented =
        |spans| Line::from([vec![text::spaces(fence.indent, Style::new())], spans].concat());
    let shown = chunk.start - fence.run..run.len();
    let end = (closing > 0).then(|| end(inner));
    rows(run, shown, fence.indent, &marks, inner).into_iter().chain(end).map(indented).collect()
}
