//! Picks a token from logits, in transformers' order: penalty, temperature, top-k, top-p, min-p.
//!
//! Each token gets Gumbel noise from a hash of (seed, position, token), and the highest total wins.
//! So a draw depends on nothing that came before it.

use std::{
    borrow::Cow,
    cmp::Ordering,
    f32::consts::{LN_2, LOG2_E},
};

use crate::{
    Cpu,
    simd::{Isa, LANES, Simd, dispatch, math, vectorized},
};

/// The repetition penalty applies to this many of the latest tokens.
pub const PENALTY_WINDOW: usize = 64;
/// A lead beyond this is reported as this.
const CLEAR_MARGIN: f32 = 8.0;
/// MurmurHash3's finalizer constants.
pub const NOISE_MULTIPLIERS: [u32; 2] = [0x85eb_ca6b, 0xc2b2_ae35];
/// No draw from 23 bits is more than this above another.
const NOISE_SPREAD: f32 = 20.0;
/// Logits that are passed over together if none of them can matter.
const CHUNK: usize = 4 * LANES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    /// 0 always picks the best token.
    pub temperature: f32,
    /// 0 keeps every token.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub repetition_penalty: f32,
    pub seed: u64,
}

impl Sampler {
    /// The two words that go into the hash of every token at `position`.
    pub fn noise_keys(&self, position: usize) -> [u32; 2] {
        let key = split_mix(split_mix(self.seed) ^ position as u64);
        [key as u32, (key >> 32) as u32]
    }

    /// Below this temperature the logits' own rounding decides, and dividing by it could overflow.
    pub fn is_greedy(&self) -> bool {
        self.temperature < 1e-5
    }
}

fn split_mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}

#[inline(always)]
fn hash(keys: [u32; 2], token: u32) -> u32 {
    keys.into_iter().fold(token, |hash, key| {
        let hash = NOISE_MULTIPLIERS
            .into_iter()
            .fold(hash ^ key, |hash, by| (hash ^ hash >> 15).wrapping_mul(by));
        hash ^ hash >> 16
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    pub token: u32,
    /// How far its score, noise included, was ahead of the next best.
    pub margin: f32,
}

#[derive(Clone, Copy)]
struct Candidate {
    token: u32,
    logit: f32,
}

fn best_first(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.total_cmp(&a.logit).then(a.token.cmp(&b.token))
}

/// One row to pick a token from.
pub struct Logits<'a> {
    pub values: &'a [f32],
    /// What is first added to each value.
    pub offsets: Option<&'a [f32]>,
    pub sampler: Sampler,
    pub position: usize,
    pub recent: &'a [u32],
}

impl Cpu {
    /// [`Isa::sample`] for each row, in parallel.
    pub fn sample(&mut self, rows: &[Logits<'_>]) -> Vec<Option<Pick>> {
        let (isa, mut picks) = (self.isa, vec![None; rows.len()]);
        self.pool.for_chunks(&mut picks, 1, |row, pick| {
            let Logits { values, offsets, sampler, position, recent } = &rows[row];
            let values = offsets.map_or(Cow::Borrowed(*values), |offsets| {
                values.iter().zip(offsets).map(|(value, offset)| value + offset).collect()
            });
            pick[0] = isa.sample(sampler, *position, recent, &values);
        });
        picks
    }
}

impl Isa {
    /// The token for `position`, with those in `recent` penalized. None if a logit is NaN or infinite.
    pub fn sample(
        self,
        sampler: &Sampler,
        position: usize,
        recent: &[u32],
        logits: &[f32],
    ) -> Option<Pick> {
        let mut penalized = Cow::Borrowed(logits);
        for &token in recent.iter().filter(|_| sampler.repetition_penalty != 1.0) {
            if let Some(&logit) = logits.get(token as usize) {
                let penalty = sampler.repetition_penalty;
                penalized.to_mut()[token as usize] =
                    if logit < 0.0 { logit * penalty } else { logit / penalty };
            }
        }
        dispatch!(self, s => vectorized!(s, draw(s, sampler, position, &penalized)))
    }
}

#[inline(always)]
fn draw<S: Simd>(s: S, sampler: &Sampler, position: usize, logits: &[f32]) -> Option<Pick> {
    let (mut peaks, mut poison) = (s.splat(f32::MIN), s.zero());
    for chunk in logits.chunks(LANES) {
        let vector = s.load(&math::padded(chunk, f32::MIN));
        (peaks, poison) = (s.max(peaks, vector), s.add(poison, s.sub(vector, vector)));
    }
    if math::total(s, poison).is_nan() {
        return None;
    }
    let peak = math::largest(s, peaks);
    if sampler.is_greedy() {
        let mut two = leaders(logits, peak - CLEAR_MARGIN, 2);
        two.sort_unstable_by(best_first);
        let margin = two.get(1).map_or(CLEAR_MARGIN, |second| peak - second.logit);
        return Some(Pick { token: two.first()?.token, margin });
    }

    let temperature = sampler.temperature;
    let floor = peak + temperature * sampler.min_p.min(1.0).ln().max(-NOISE_SPREAD);
    let limit = if sampler.top_k == 0 { logits.len() } else { sampler.top_k.min(logits.len()) };
    let mut race = Race::new(sampler, position, peak);
    if sampler.top_p >= 1.0 && limit == logits.len() {
        race.enter_all(s, logits, floor);
    } else if sampler.top_p >= 1.0 {
        leaders(logits, floor, limit).into_iter().for_each(|candidate| race.enter(candidate));
    } else {
        let weight = |candidate: &Candidate| ((candidate.logit - peak) / temperature).exp();
        let (mut ranked, total);
        if limit < logits.len() {
            ranked = leaders(logits, f32::MIN, limit);
            total = ranked.iter().map(weight).sum();
            ranked.retain(|candidate| candidate.logit >= floor);
        } else {
            total = total_weight(s, logits, peak, temperature);
            // All tokens below this together weigh less than top-p leaves out.
            let negligible = ((1.0 - sampler.top_p) * total / logits.len() as f32).ln().min(0.0);
            ranked = leaders(logits, floor.max(peak + temperature * negligible), limit);
        }
        ranked.sort_unstable_by(best_first);
        let mut before = 0.0;
        let within = ranked.iter().take_while(|candidate| {
            let kept = before < sampler.top_p * total;
            before += weight(candidate);
            kept
        });
        let kept = within.count().max(1);
        ranked[..kept].iter().for_each(|&candidate| race.enter(candidate));
    }
    Some(Pick { token: race.winner?, margin: (race.best - race.second).min(CLEAR_MARGIN) })
}

/// The two highest noisy scores so far.
struct Race {
    keys: [u32; 2],
    peak: f32,
    temperature: f32,
    winner: Option<u32>,
    best: f32,
    second: f32,
}

impl Race {
    fn new(sampler: &Sampler, position: usize, peak: f32) -> Self {
        let (keys, temperature) = (sampler.noise_keys(position), sampler.temperature);
        Self {
            keys,
            peak,
            temperature,
            winner: None,
            best: f32::NEG_INFINITY,
            second: f32::NEG_INFINITY,
        }
    }

    #[inline(always)]
    fn score(&self, logit: f32) -> f32 {
        (logit - self.peak) / self.temperature
    }

    /// The hash's leading ones bound the noise, which spares most tokens two logarithms.
    #[inline(always)]
    fn may_place(&self, logit: f32, bits: u32) -> bool {
        self.score(logit) + (bits.leading_ones() + 1) as f32 * LN_2 > self.second
    }

    #[inline(always)]
    fn enter(&mut self, Candidate { token, logit }: Candidate) {
        let bits = hash(self.keys, token);
        if self.may_place(logit, bits) {
            let uniform = ((bits >> 9) as f32 + 0.5) / (1 << 23) as f32;
            let noisy = self.score(logit) - (-uniform.ln()).ln();
            self.second = self.second.max(noisy.min(self.best));
            if noisy > self.best {
                (self.best, self.winner) = (noisy, Some(token));
            }
        }
    }

    /// Every token at or above `floor`. Most chunks are ruled out whole, by their best logit and best hash.
    #[inline(always)]
    fn enter_all<S: Simd>(&mut self, s: S, logits: &[f32], floor: f32) {
        for (first, chunk) in (0..).step_by(CHUNK).zip(logits.chunks(CHUNK)) {
            let best = highest(s, chunk);
            if best < floor {
                continue;
            }
            let mut bits = 0;
            for offset in 0..CHUNK as u32 {
                bits = bits.max(hash(self.keys, first + offset));
            }
            if self.may_place(best, bits) {
                for (token, &logit) in (first..).zip(chunk).filter(|(_, logit)| **logit >= floor) {
                    self.enter(Candidate { token, logit });
                }
            }
        }
    }
}

#[inline(always)]
fn highest<S: Simd>(s: S, logits: &[f32]) -> f32 {
    let mut peaks = s.splat(f32::MIN);
    for vector in logits.chunks(LANES) {
        peaks = s.max(peaks, s.load(&math::padded(vector, f32::MIN)));
    }
    math::largest(s, peaks)
}

#[inline(always)]
fn total_weight<S: Simd>(s: S, logits: &[f32], peak: f32, temperature: f32) -> f32 {
    let mut total = s.zero();
    for chunk in logits.chunks(LANES) {
        let below = s.sub(s.load(&math::padded(chunk, f32::NEG_INFINITY)), s.splat(peak));
        total = s.add(total, math::exp2(s, s.mul(below, s.splat(LOG2_E / temperature))));
    }
    math::total(s, total)
}

/// The best `limit` tokens of those at or above `floor`, in no order.
#[inline(always)]
fn leaders(logits: &[f32], mut floor: f32, limit: usize) -> Vec<Candidate> {
    let keep_best = |found: &mut Vec<Candidate>| {
        let last = found.select_nth_unstable_by(limit - 1, best_first).1.logit;
        found.truncate(limit);
        last
    };
    let mut found = Vec::new();
    for (index, chunk) in logits.chunks(CHUNK).enumerate() {
        if chunk.iter().fold(false, |any, &logit| any | (logit >= floor)) {
            let candidates = ((index * CHUNK) as u32..)
                .zip(chunk)
                .map(|(token, &logit)| Candidate { token, logit });
            found.extend(candidates.filter(|candidate| candidate.logit >= floor));
            if found.len() > 4 * limit {
                floor = keep_best(&mut found);
            }
        }
    }
    if found.len() > limit {
        keep_best(&mut found);
    }
    found
}
