//! The feeds of a step, laid end to end.

use std::ops::Range;

use mlx_bridge::{Array, Dtype, Error, Result, try_concatenate};

use super::{Backend, Feed};

pub struct Batch {
    /// Each feed's rows among all, and among the wanted ones.
    spans: Vec<[Span; 2]>,
    pub wanted: Vec<u32>,
}

/// Consecutive rows of one sequence.
#[derive(Clone)]
pub struct Span {
    pub rows: Range<usize>,
    /// Of the first row.
    pub position: usize,
    /// The rows that hold tokens. The rest are padding.
    pub tokens: usize,
}

impl Span {
    pub fn positions(&self) -> Range<usize> {
        self.position..self.position + self.rows.len()
    }
}

impl Batch {
    /// Begins the step in each cache, and gives the tokens too. `padded` says how many rows a feed gets.
    pub fn begin<B: Backend>(
        feeds: &mut [Feed<'_, B>],
        padded: fn(usize) -> usize,
    ) -> Result<(Self, Array)> {
        let (mut batch, mut parts, mut start) =
            (Self { spans: Vec::new(), wanted: Vec::new() }, Vec::new(), 0);
        for Feed { cache, tokens, wanted } in feeds {
            let len = tokens.rows();
            if len == 0 || wanted.end > len {
                return Err(Error::new(
                    "a step was asked for logits of tokens that it was not fed",
                ));
            }
            let (position, before) = (cache.begin_step(), batch.wanted.len());
            batch.spans.push([
                Span { rows: start..start + padded(len), position, tokens: len },
                Span {
                    rows: before..before + wanted.len(),
                    position: position + wanted.start,
                    tokens: wanted.len(),
                },
            ]);
            batch.wanted.extend(wanted.clone().map(|row| (start + row) as u32));
            parts.push(tokens.clone());
            if padded(len) > len {
                parts.push(Array::try_zeros(&[padded(len) - len], Dtype::Uint32)?);
            }
            start += padded(len);
        }
        if batch.wanted.is_empty() {
            return Err(Error::new("a step was asked for no logits"));
        }
        Ok((batch, try_concatenate(&parts, 0)?))
    }

    /// Each feed that has such rows, with its index.
    pub fn spans(&self, wanted_only: bool) -> impl Iterator<Item = (usize, Span)> {
        let spans = self.spans.iter().map(move |both| both[usize::from(wanted_only)].clone());
        spans.enumerate().filter(|(_, span)| span.tokens > 0)
    }
}
