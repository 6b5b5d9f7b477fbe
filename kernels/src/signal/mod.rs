//! Layers over signals, which are stored a moment to a row and a channel to a column.

mod convolution;
mod filter;
mod moments;
mod transform;

pub use convolution::{Filtering, Sweep};
pub use filter::{Filter, FilterShape};
pub use transform::{Curve, Scaling, Transform};

use crate::{
    rowwise,
    simd::{Simd, math},
};

/// What becomes of the values that an output already holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Over,
    Add,
}

impl Write {
    /// Writes as many of the lanes as `out` has room for.
    #[inline(always)]
    fn store<S: Simd>(self, s: S, mut values: S::F, out: &mut [f32]) {
        if self == Self::Add {
            values = s.add(values, s.load(&math::padded(out, 0.0)));
        }
        rowwise::store(s, values, out);
    }
}

/// Rows to a task that does little with each.
fn rows_per_task(width: usize) -> usize {
    (1usize << 14).div_ceil(width)
}
