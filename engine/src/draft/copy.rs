//! Guesses copied from the context: what followed the last time that the text ended like this.

use super::{Guess, odds::Evidence};

/// A longer match is no likelier to go on, and finding it would take longer.
const LONGEST: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    /// Where the token that followed stands.
    next: usize,
    len: usize,
}

/// The longest earlier match of the end of `tokens`, and of those the latest.
pub fn find(tokens: &[u32]) -> Option<Match> {
    let (last, earlier) = tokens.split_last()?;
    let mut best: Option<Match> = None;
    for (at, _) in earlier.iter().enumerate().rev().filter(|(_, token)| *token == last) {
        let backwards = tokens[..=at].iter().rev().zip(tokens.iter().rev());
        let len = backwards.take(LONGEST).take_while(|(then, now)| then == now).count();
        if best.is_none_or(|best| len > best.len) {
            best = Some(Match { next: at + 1, len });
        }
        if len == LONGEST {
            break;
        }
    }
    best
}

impl Match {
    pub fn guess(self, tokens: &[u32]) -> Guess {
        Guess { token: tokens[self.next], evidence: Evidence::of_copy(self.len) }
    }

    /// The match once `tokens` has grown by one, unless that one broke it.
    pub fn followed(self, tokens: &[u32]) -> Option<Self> {
        (tokens.last() == tokens.get(self.next))
            .then_some(Self { next: self.next + 1, len: self.len + 1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        assert_eq!(find(&[1, 2, 7, 2, 8, 1, 2]), Some(Match { next: 2, len: 2 }));
        assert_eq!(find(&[2, 7, 2, 8, 2]), Some(Match { next: 3, len: 1 }));
        assert_eq!(find(&[5; 100]), Some(Match { next: 99, len: LONGEST }));
        assert_eq!([find(&[]), find(&[1]), find(&[1, 2])], [None; 3]);
    }
}
