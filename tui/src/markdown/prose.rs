//! One chunk of Markdown as rows.

use std::{mem, ops::Range};

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use ratatui::{
    style::Style,
    text::{Line, Span},
};

use super::{
    Look,
    code::{self, CodeBlock},
    highlight::Origin,
    table::Table,
};
use crate::text;

pub fn render(source: &str, origin: Origin, look: Look) -> Vec<Line<'static>> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let parser = Parser::new_ext(source, options);
    // A link's definition may be in another chunk than its use, so definitions stay readable.
    let mut definitions: Vec<_> =
        parser.reference_definitions().iter().map(|d| d.1.span.clone()).collect();
    definitions.sort_by_key(|span| span.start);
    let mut writer = Writer {
        source,
        origin,
        look,
        rows: Vec::new(),
        inline: Vec::new(),
        styles: Vec::new(),
        margins: Vec::new(),
        numbers: Vec::new(),
        links: Vec::new(),
        code: None,
        table: None,
        gap: false,
    };
    for (event, range) in parser.into_offset_iter() {
        writer.event(event, range);
    }
    for span in definitions {
        writer.inline.push(Span::styled(source[span].to_owned(), look.theme.dim));
        writer.flush();
    }
    writer.rows
}

/// Such as `__init__`, which Markdown takes for bold.
fn is_python_name(source: &str) -> bool {
    source.bytes().all(|byte| byte == b'_' || byte.is_ascii_lowercase())
}

/// What a quote or a list item puts before each of its rows.
struct Margin {
    /// A bullet or number that no row has used yet.
    marker: Option<Span<'static>>,
    rest: Span<'static>,
}

struct Writer<'a> {
    source: &'a str,
    origin: Origin,
    look: Look<'a>,
    rows: Vec<Line<'static>>,
    inline: Vec<Span<'static>>,
    styles: Vec<Style>,
    margins: Vec<Margin>,
    /// The next number of each open list.
    numbers: Vec<Option<u64>>,
    /// The address of each open link, and where its text starts in `inline`.
    links: Vec<(String, usize)>,
    code: Option<CodeBlock>,
    table: Option<Table>,
    /// Whether the last row is blank.
    gap: bool,
}

impl<'a> Writer<'a> {
    fn event(&mut self, event: Event, range: Range<usize>) {
        let (theme, at) = (self.look.theme, range.start);
        match event {
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) if self.is_formula(at) => {
                self.write("*", Style::new());
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong)
                if self.is_formula(at) || is_python_name(&self.source[range.clone()]) =>
            {
                self.write(&self.source[at..at + 2], Style::new());
            }
            Event::Start(tag) => self.start(tag, at),
            Event::End(TagEnd::CodeBlock) => self.close_code(range),
            Event::End(tag) => self.end(tag),
            Event::InlineHtml(html) if matches!(&*html, "<br>" | "<br/>" | "<br />") => {
                self.write("\n", Style::new());
            }
            Event::Text(text) if self.code.is_none() && self.follows_own_backslash(at) => {
                self.write(&format!("\\{text}"), Style::new());
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => match &mut self.code
            {
                Some(block) => block.code.push_str(&text),
                None => self.write(&text, Style::new()),
            },
            Event::Code(code) if theme.kind.fg.is_some() => self.write(&code, theme.kind),
            Event::Code(code) => self.write(&format!("`{code}`"), Style::new()),
            // Models mean their line breaks and indentation, as in a poem or in code with no fence.
            Event::SoftBreak | Event::HardBreak => {
                let next = &self.source[range.end..];
                let indent = &next[..next.len() - next.trim_start_matches([' ', '\t']).len()];
                self.write("\n", Style::new());
                self.write(if self.margins.is_empty() { indent } else { "" }, Style::new());
            }
            Event::Rule => {
                self.open_block(at);
                self.emit(vec![Span::styled("─".repeat(self.inner().width), theme.faint)]);
            }
            Event::TaskListMarker(true) => self.write("[✓] ", theme.good),
            Event::TaskListMarker(false) => self.write("[ ] ", theme.dim),
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }

    fn start(&mut self, tag: Tag, at: usize) {
        let (theme, plain) = (self.look.theme, Style::new());
        let mut style = plain;
        match tag {
            Tag::Paragraph | Tag::HtmlBlock => self.open_block(at),
            Tag::Heading { level, .. } => {
                self.open_block(at);
                style = match level {
                    HeadingLevel::H1 => theme.accent.bold().underlined(),
                    HeadingLevel::H2 => theme.accent.bold(),
                    _ => plain.bold(),
                };
            }
            Tag::BlockQuote(_) => {
                self.open_block(at);
                self.margins.push(Margin { marker: None, rest: Span::styled("▎ ", theme.dim) });
                style = plain.italic();
            }
            Tag::CodeBlock(kind) => {
                self.open_block(at);
                self.code = Some(CodeBlock::new(&kind));
            }
            Tag::List(first) => {
                self.open_block(at);
                self.numbers.push(first);
            }
            Tag::Item => self.open_item(at),
            Tag::Table(alignments) => {
                self.open_block(at);
                self.table = Some(Table { alignments, rows: Vec::new() });
            }
            Tag::TableHead | Tag::TableRow => {
                self.table.iter_mut().for_each(|table| table.rows.push(Vec::new()));
                style = if tag == Tag::TableHead { plain.bold() } else { plain };
            }
            Tag::Emphasis => style = plain.italic(),
            Tag::Strong => style = plain.bold(),
            Tag::Strikethrough => style = plain.crossed_out(),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((dest_url.into_string(), self.inline.len()));
                style = theme.accent.underlined();
            }
            _ => {}
        }
        self.styles.push(self.style().patch(style));
    }

    fn end(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::HtmlBlock => self.flush(),
            TagEnd::BlockQuote(_) | TagEnd::Item => {
                self.flush();
                if self.margins.last().is_some_and(|margin| margin.marker.is_some()) {
                    self.emit(Vec::new());
                }
                self.margins.pop();
            }
            TagEnd::List(_) => drop(self.numbers.pop()),

            TagEnd::TableCell => {
                let row = self.table.as_mut().and_then(|table| table.rows.last_mut());
                row.into_iter().for_each(|row| row.push(mem::take(&mut self.inline)));
            }
            TagEnd::Table => {
                let rows = self.table.take().map(|table| table.render(self.inner()));
                rows.into_iter().flatten().for_each(|row| self.emit(row));
            }
            TagEnd::Link | TagEnd::Image => {
                let Some((address, first)) = self.links.pop() else { return };
                let label: String =
                    self.inline[first..].iter().map(|span| &*span.content).collect();
                // An anchor leads nowhere in a terminal.
                if label != address && !address.is_empty() && !address.starts_with('#') {
                    self.write(&format!(" ({address})"), self.look.theme.dim);
                }
            }
            _ => {}
        }
    }

    fn open_item(&mut self, at: usize) {
        if self.follows_blank_line(at) {
            self.open_block(at);
        }
        let depth = self.numbers.len();
        let marker = match self.numbers.last_mut() {
            Some(Some(number)) => format!("{}. ", mem::replace(number, *number + 1)),
            _ => if depth % 2 == 1 { "• " } else { "◦ " }.to_owned(),
        };
        let rest = text::spaces(text::width(&marker), Style::new());
        self.margins
            .push(Margin { marker: Some(Span::styled(marker, self.look.theme.accent)), rest });
    }

    fn close_code(&mut self, range: Range<usize>) {
        self.styles.pop();
        let Some(CodeBlock { language, code }) = self.code.take() else { return };
        let look = self.inner();
        let marks =
            look.highlighter.marks((self.origin.0, self.origin.1 + range.start), &language, &code);
        let rows = code::rows(&code, 0..code.len(), 0, &marks, look);
        // The source has two more lines than the code once both fences are there.
        let fences = self.source[range].lines().count().saturating_sub(code.lines().count());
        let label = (fences > 0).then(|| code::label(&language, look));
        let end = (fences > 1).then(|| code::end(look));
        label.into_iter().chain(rows).chain(end).for_each(|row| self.emit(row));
    }

    /// Markdown takes the stars of `2*3*4` and `x**2 + y**2` for emphasis, and would drop them.
    fn is_formula(&self, at: usize) -> bool {
        let (before, rest) = self.source.split_at(at);
        before.ends_with(|c: char| c.is_ascii_alphanumeric()) && rest.starts_with('*')
    }

    /// A backslash before what needs no escaping belongs to a path, a pattern or LaTeX.
    fn follows_own_backslash(&self, at: usize) -> bool {
        let (before, rest) = self.source.split_at(at);
        before.strip_suffix('\\').is_some_and(|before| {
            rest.starts_with(['\\', '{', '}', ',', ';'])
                || rest.starts_with('.') && !before.ends_with(|c: char| c.is_ascii_digit())
        })
    }

    fn follows_blank_line(&self, at: usize) -> bool {
        let mut lines = self.source[..at].rsplit('\n');
        lines.nth(1).is_some_and(|line| line.trim_matches([' ', '\t', '>']).is_empty())
    }

    /// Inside lists, spacing follows the source, so that a later item never moves an earlier one.
    fn open_block(&mut self, at: usize) {
        self.flush();
        let fresh_item = self.margins.last().is_some_and(|margin| margin.marker.is_some());
        let spaced = self.margins.is_empty() || self.follows_blank_line(at);
        if spaced && !fresh_item && !self.gap && !self.rows.is_empty() {
            self.emit(Vec::new());
            self.gap = true;
        }
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    fn write(&mut self, text: &str, style: Style) {
        self.inline.push(Span::styled(text.to_owned(), self.style().patch(style)));
    }

    fn flush(&mut self) {
        if !self.inline.is_empty() {
            let rows = text::wrap(&mem::take(&mut self.inline), self.inner().width);
            rows.into_iter().for_each(|row| self.emit(row));
        }
    }

    /// How many outer margins to leave out, and the width of the others, which get half the row.
    fn margin_fit(&self) -> (usize, usize) {
        let (mut hidden, mut used) = (self.margins.len(), 0);
        for margin in self.margins.iter().rev() {
            let wider = used + margin.rest.width();
            if wider > self.look.width / 2 {
                break;
            }
            (hidden, used) = (hidden - 1, wider);
        }
        (hidden, used)
    }

    fn inner(&self) -> Look<'a> {
        Look { width: self.look.width - self.margin_fit().1, ..self.look }
    }

    fn emit(&mut self, spans: Vec<Span<'static>>) {
        let hidden = self.margin_fit().0;
        let margins =
            self.margins.iter_mut().map(|m| m.marker.take().unwrap_or_else(|| m.rest.clone()));
        self.rows.push(margins.collect::<Vec<_>>().into_iter().skip(hidden).chain(spans).collect());
        self.gap = false;
    }
}
