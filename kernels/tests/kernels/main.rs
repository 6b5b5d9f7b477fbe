//! Each kernel against a slow, obvious one, on every instruction set that this CPU has.
#![cfg(test)]

mod attention;
mod formats;
mod layers;
mod linear;
mod sample;
mod signal;

use kernels::{Cpu, Format, Isa};

fn cpus(threads: usize) -> impl Iterator<Item = (&'static str, Cpu)> {
    Isa::available().map(move |isa| (isa.name(), Cpu::new(isa, threads).unwrap()))
}

/// How many times coarser than usual the inputs of a product may be rounded. Without VNNI, eight inputs of one
/// sign share 120 steps at 8 bits, which suits a model's few large values and not these tests' even ones.
fn coarseness(isa: &str, format: Format) -> f32 {
    let is_narrow = !isa.starts_with("avx512") && matches!(format, Format::Affine { bits: 8, .. });
    if is_narrow { 2.0 } else { 1.0 }
}

/// Evenly spread between -1 and 1.
fn values(seed: u64, len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.f32() * 2.0 - 1.0).collect()
}

/// The length of the difference, as a share of the length of `want`.
fn relative_error(got: &[f32], want: &[f32]) -> f32 {
    assert_eq!(got.len(), want.len());
    let wrong: f32 = got.iter().zip(want).map(|(got, want)| (got - want).powi(2)).sum();
    (wrong / want.iter().map(|value| value * value).sum::<f32>()).sqrt()
}
