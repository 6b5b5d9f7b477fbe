//! Markdown laid out a chunk at a time, so that a frame costs what is on screen and no more.

mod code;
mod highlight;
mod prose;
mod split;
mod table;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
};

pub use code::{CodeBlock, code_blocks};
pub use highlight::Highlighter;
use ratatui::{style::Style, text::Line};
use split::{Kind, Splitter};

use crate::{text, theme::Theme};

/// Enough for the tallest screen.
const CACHED_CHUNKS: usize = 256;

pub type Rows = Rc<[Line<'static>]>;

/// What rows depend on besides their text.
#[derive(Clone, Copy)]
pub struct Look<'a> {
    pub width: usize,
    pub theme: &'a Theme,
    pub highlighter: &'a Highlighter,
}

/// The layout of one text that only ever grows. The text itself stays with its owner.
pub struct Document {
    id: u64,
    splitter: Splitter,
    /// How much of the text is shown.
    len: usize,
    cache: HashMap<usize, (Stamp, Rows)>,
}

/// The end of a chunk, the width and the highlighter's revision when it was laid out.
type Stamp = (usize, usize, u64);

impl Document {
    pub fn markdown() -> Self {
        Self::new(false)
    }

    pub fn plain() -> Self {
        Self::new(true)
    }

    fn new(plain: bool) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Self { id, splitter: Splitter::new(plain), len: 0, cache: HashMap::new() }
    }

    /// Catches up with `text`. While it is `streaming`, a last line of nothing but markup waits,
    /// since the first `-` of a list would otherwise flash the line above as a heading.
    pub fn sync(&mut self, text: &str, streaming: bool) {
        self.splitter.scan(text);
        let unmarked = text.trim_end_matches(|c: char| "-=*_`~#>|:+ ".contains(c));
        let undecided = streaming && (unmarked.is_empty() || unmarked.ends_with('\n'));
        self.len = if undecided { unmarked.len() } else { text.len() };
    }

    pub fn chunk_count(&self) -> usize {
        self.splitter.chunks.len()
    }

    pub fn chunk_at(&self, byte: usize) -> usize {
        self.splitter.chunks.partition_point(|chunk| chunk.start <= byte) - 1
    }

    pub fn rows(&mut self, text: &str, index: usize, look: Look) -> Rows {
        let chunks = &self.splitter.chunks;
        let chunk = &chunks[index];
        let end = chunks.get(index + 1).map_or(self.len.max(chunk.start), |next| next.start);
        let stamp = (end, look.width, look.highlighter.revision());
        if let Some((_, rows)) = self.cache.get(&index).filter(|cached| cached.0 == stamp) {
            return rows.clone();
        }
        let source = text::unix_lines(&text[chunk.start..end]);
        let origin = (self.id, chunk.start);
        let mut rows = match &chunk.kind {
            Kind::Plain => text::paragraph(&source, Style::new(), look.width),
            Kind::Markdown => prose::render(&source, origin, look),
            Kind::Table(head) => {
                prose::render(&(text[head.clone()].to_owned() + &source), origin, look)
            }
            Kind::Code(fence) => code::continuation(text, chunk.start..end, fence, self.id, look),
        };
        if chunk.gap && !rows.is_empty() && !text[..chunk.start].trim_start().is_empty() {
            rows.insert(0, Line::default());
        }
        if self.cache.len() >= CACHED_CHUNKS {
            self.cache.clear();
        }
        let rows = Rows::from(rows);
        self.cache.insert(index, (stamp, rows.clone()));
        rows
    }
}
