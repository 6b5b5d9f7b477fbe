//! Cuts a text into chunks that are small and can each be laid out alone.
//!
//! A cut depends only on the whole lines before it, so text that arrives in pieces is cut exactly
//! as it would be all at once.

use std::ops::Range;

/// A chunk this long ends at the next good place; four times as long, anywhere.
const LINES: usize = 48;
const BYTES: usize = 4096;
/// Highlighting starts afresh this far into a code block, so that its end never waits for its start.
const RUN_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub start: usize,
    pub kind: Kind,
    /// Whether a blank row sets it off from the chunk before.
    pub gap: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Markdown,
    /// More rows of a long table, whose first two lines are here.
    Table(Range<usize>),
    /// More lines of a long code block.
    Code(Fence),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fence {
    mark: char,
    len: usize,
    pub indent: usize,
    pub info: Range<usize>,
    /// Where the code that is highlighted together with this chunk starts.
    pub run: usize,
}

impl Fence {
    fn opened_by(line: &str, at: usize) -> Option<Self> {
        let body = line.trim_start();
        let body = after_list_marker(body).unwrap_or(body).trim_start();
        let mark = body.chars().next().filter(|c| matches!(c, '`' | '~'))?;
        let info = body.trim_start_matches(mark);
        let (len, end) = (body.len() - info.len(), at + line.len());
        let indent = line.len() - body.len();
        (len >= 3 && !(mark == '`' && info.contains('`'))).then_some(Self {
            mark,
            len,
            indent,
            info: end - info.len()..end,
            run: end,
        })
    }

    pub fn is_closed_by(&self, line: &str) -> bool {
        let body = line.trim();
        body.len() >= self.len
            && indent(line) < self.indent + 4
            && body.chars().all(|c| c == self.mark)
    }
}

fn indent(line: &str) -> usize {
    line.bytes().map_while(|b| [(b' ', 1), (b'\t', 4)].iter().find(|w| w.0 == b)).map(|w| w.1).sum()
}

fn after_list_marker(line: &str) -> Option<&str> {
    let after_digits = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest = if after_digits.len() < line.len() {
        after_digits.strip_prefix(['.', ')'])
    } else {
        line.strip_prefix(['-', '*', '+'])
    };
    rest?.strip_prefix([' ', '\t'])
}

fn is_table_rule(line: &str) -> bool {
    line.trim().bytes().all(|b| b"|-: ".contains(&b)) && line.contains('|') && line.contains('-')
}

/// The next whole line of `rest`, or a chunk's worth of a very long one.
fn next_line(rest: &str) -> Option<&str> {
    let window = &rest[..rest.floor_char_boundary(2 * BYTES)];
    let end = match window.find('\n') {
        Some(feed) => feed + 1,
        None if rest.len() <= 2 * BYTES => return None,
        None => window.rfind(' ').filter(|&space| space > BYTES).map_or(window.len(), |s| s + 1),
    };
    Some(&rest[..end])
}

#[derive(Debug)]
pub struct Splitter {
    pub chunks: Vec<Chunk>,
    plain: bool,
    scanned: usize,
    /// Lines in the last chunk.
    lines: usize,
    previous_line: usize,
    after_blank: bool,
    in_list: bool,
    fence: Option<Fence>,
    table: Option<Range<usize>>,
}

impl Splitter {
    pub fn new(plain: bool) -> Self {
        let kind = if plain { Kind::Plain } else { Kind::Markdown };
        Self {
            chunks: vec![Chunk { start: 0, kind, gap: false }],
            plain,
            scanned: 0,
            lines: 0,
            previous_line: 0,
            after_blank: false,
            in_list: false,
            fence: None,
            table: None,
        }
    }

    /// Reads what was added to `text` since the last call.
    pub fn scan(&mut self, text: &str) {
        while let Some(line) = text.get(self.scanned..).and_then(next_line) {
            if self.plain {
                if self.fullness() > 0 {
                    self.cut(self.scanned, Kind::Plain, false);
                }
            } else if !self.code_line(line) {
                self.prose_line(line);
            }
            self.lines += 1;
            self.previous_line = self.scanned;
            self.scanned += line.len();
        }
    }

    /// How many times over the last chunk has reached its preferred size.
    fn fullness(&self) -> usize {
        let start = self.chunks.last().map_or(0, |chunk| chunk.start);
        (self.lines / LINES).max((self.scanned - start) / BYTES)
    }

    fn cut(&mut self, start: usize, kind: Kind, gap: bool) {
        if self.chunks.last().is_some_and(|chunk| chunk.start == start) {
            return;
        }
        self.chunks.push(Chunk { start, kind, gap });
        self.lines = 0;
    }

    /// Whether `line` belongs to an open code block.
    fn code_line(&mut self, line: &str) -> bool {
        let Some(mut fence) = self.fence.take() else { return false };
        let continued = matches!(self.chunks.last(), Some(Chunk { kind: Kind::Code(_), .. }));
        let leaves_list = self.in_list && indent(line) < 2 && !line.trim().is_empty();
        if leaves_list {
            self.cut(self.scanned, Kind::Markdown, true);
        } else if fence.is_closed_by(line) {
            if continued || !self.in_list {
                self.cut(self.scanned + line.len(), Kind::Markdown, true);
            }
        } else {
            if self.fullness() > 0 {
                if self.scanned - fence.run > RUN_BYTES {
                    fence.run = self.scanned;
                }
                self.cut(self.scanned, Kind::Code(fence.clone()), false);
            }
            self.fence = Some(fence);
        }
        !leaves_list
    }

    fn prose_line(&mut self, line: &str) {
        let at = self.scanned;
        let blank = line.trim().is_empty();
        let margin = indent(line);
        let item = margin < 4 && after_list_marker(line.trim_start()).is_some();
        let fence = Fence::opened_by(line, at).filter(|_| margin < 4 || self.in_list);
        let top_level = !blank && margin < 2;
        let starts_block = top_level && (self.after_blank || fence.is_some() && !item);
        if starts_block && !(item && self.in_list) {
            self.cut(at, Kind::Markdown, true);
            self.in_list = false;
        } else if self.fullness() >= if top_level && self.table.is_none() { 1 } else { 4 } {
            let kind = self.table.clone().map_or(Kind::Markdown, Kind::Table);
            self.cut(at, kind, self.after_blank || self.table.is_some());
        }
        if blank || fence.is_some() {
            self.table = None;
        } else if self.table.is_none() && !self.after_blank && is_table_rule(line) {
            self.table = Some(self.previous_line..at + line.len());
        }
        self.in_list |= item;
        self.after_blank = blank;
        self.fence = fence;
    }
}
