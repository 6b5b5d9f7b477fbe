use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::simd::Aligned;

/// Work memory that is reused from call to call. It starts on a cache line, so that no vector is split
/// between two.
#[derive(Default)]
pub struct Buffer {
    lines: Vec<Aligned>,
    bytes: usize,
}

impl Buffer {
    /// `len` values, which hold whatever was there before.
    pub fn reuse<T: Pod>(&mut self, len: usize) -> &mut [T] {
        self.bytes = len * size_of::<T>();
        if size_of_val(&self.lines[..]) < self.bytes {
            self.lines = vec![Aligned::zeroed(); self.bytes.div_ceil(size_of::<Aligned>())];
        }
        cast_slice_mut(&mut cast_slice_mut::<_, u8>(&mut self.lines)[..self.bytes])
    }

    /// What the last [`Buffer::reuse`] gave.
    pub fn values<T: Pod>(&self) -> &[T] {
        cast_slice(&cast_slice::<_, u8>(&self.lines)[..self.bytes])
    }
}
