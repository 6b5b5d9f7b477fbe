//! Each kernel against a slow, obvious one, on every instruction set that this CPU has.
#![cfg(test)]

mod attention;
mod formats;
mod layers;
mod linear;
mod sample;
mod signal;

use kernels::{Cpu, Isa};

fn cpus(threads: usize) -> impl Iterator<Item = (&'static str, Cpu)> {
    Isa::available().map(move |isa| (isa.name(), Cpu::new(isa, threads).unwrap()))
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
