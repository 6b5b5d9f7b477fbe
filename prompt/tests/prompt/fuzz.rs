//! What the seeded property tests share.

use fastrand::Rng;

/// `FUZZ_TIMES=100` runs a hundred times the cases.
pub fn cases(usual: usize) -> usize {
    usual * std::env::var("FUZZ_TIMES").map_or(1, |times| times.parse().expect("a number"))
}

pub fn pick<'a, T>(random: &mut Rng, kinds: &'a [T]) -> &'a T {
    &kinds[random.usize(..kinds.len())]
}

/// Up to `most` of `kinds`, in any order.
pub fn soup(random: &mut Rng, kinds: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).map(|_| *pick(random, kinds)).collect()
}
