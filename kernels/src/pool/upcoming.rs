//! Memory would idle between jobs, so a thread that waits loads the start of its share of the next weights.

use super::share_start;
use crate::simd::prefetch_far;

const LINE_BYTES: usize = 64;
/// Of each stream. They take about as long to come as a spin takes.
const LINES_AT_A_TIME: usize = 8;
/// Of each stream. Both fit in any core's own cache.
const MOST_BYTES: usize = 64 << 10;

/// What a job will read: two streams, one after the other, with a piece of each for every task. It is only a
/// hint, and need not outlive the memory.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Upcoming {
    pub address: usize,
    pub tasks: usize,
    pub piece_bytes: usize,
}

pub struct Fetcher {
    thread: usize,
    threads: usize,
    upcoming: Upcoming,
    /// In the first stream.
    next: usize,
    end: usize,
}

impl Fetcher {
    pub fn new(thread: usize, threads: usize) -> Self {
        Self { thread, threads, upcoming: Upcoming::default(), next: 0, end: 0 }
    }

    pub fn aim(&mut self, upcoming: Upcoming) {
        if upcoming != self.upcoming {
            let Upcoming { address, tasks, piece_bytes } = upcoming;
            let start = |thread| address + share_start(tasks, thread, self.threads) * piece_bytes;
            let (next, end) = (start(self.thread), start(self.thread + 1));
            (self.upcoming, self.next, self.end) = (upcoming, next, end.min(next + MOST_BYTES));
        }
    }

    /// Whether there was anything left to load.
    pub fn fetch_some(&mut self) -> bool {
        let lines = (self.next..self.end).step_by(LINE_BYTES).take(LINES_AT_A_TIME);
        let any = lines.len() > 0;
        for line in lines {
            prefetch_far(line);
            prefetch_far(line + self.upcoming.tasks * self.upcoming.piece_bytes);
            self.next += LINE_BYTES;
        }
        any
    }
}
