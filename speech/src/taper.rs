use std::{array, f64::consts::TAU};

/// The periodic Hann window.
pub fn hann<const N: usize>() -> [f32; N] {
    array::from_fn(|at| (0.5 - 0.5 * (TAU * at as f64 / N as f64).cos()) as f32)
}
