//! The statistics of an instance norm.

use super::rows_per_task;
use crate::{
    Cpu,
    simd::{Simd, dispatch, vectorized},
};

impl Cpu {
    /// The mean and the variance of each channel.
    pub fn moments(&mut self, x: &[f32], width: usize) -> Vec<(f32, f32)> {
        let (isa, task_len) = (self.isa, 4 * rows_per_task(width) * width);
        let mut blocks = vec![0.0f64; x.len().div_ceil(task_len) * 2 * width];
        self.pool.for_chunks(&mut blocks, 2 * width, |task, block| {
            let (sums, squares) = block.split_at_mut(width);
            let rows = x[task * task_len..x.len().min((task + 1) * task_len)].chunks_exact(width);
            dispatch!(isa, s => vectorized!(s, for row in rows {
                for ((&value, sum), square) in row.iter().zip(&mut *sums).zip(&mut *squares) {
                    *sum += f64::from(value);
                    *square += f64::from(value) * f64::from(value);
                }
            }))
        });
        let mut totals = vec![0.0; 2 * width];
        for block in blocks.chunks_exact(2 * width) {
            totals.iter_mut().zip(block).for_each(|(total, part)| *total += part);
        }
        let rows = (x.len() / width) as f64;
        let moments = |channel: usize| {
            let (mean, mean_square) = (totals[channel] / rows, totals[width + channel] / rows);
            (mean as f32, (mean_square - mean * mean).max(0.0) as f32)
        };
        (0..width).map(moments).collect()
    }
}
