use std::sync::atomic::{AtomicI32, Ordering};

use bytemuck::cast;

use crate::{
    Cpu,
    simd::{Simd, dispatch, vectorized},
};

const STREAMS: usize = 4;
const STREAM_BYTES: usize = 1 << 20;

impl Cpu {
    /// Reads `memory` as fast as these threads can, which is the limit of decode. Returns a sum of it.
    pub fn read(&mut self, memory: &[u8]) -> i32 {
        let (isa, total) = (self.isa, AtomicI32::new(0));
        let pieces = memory.as_chunks::<STREAM_BYTES>().0.as_chunks::<STREAMS>().0;
        self.pool.for_each(pieces.len(), |index| {
            let sum = dispatch!(isa, s => vectorized!(s, {
                let mut sum = s.zero_int();
                for line in 0..STREAM_BYTES / 64 {
                    for stream in &pieces[index] {
                        s.prefetch(stream.as_ptr().wrapping_add(line * 64 + 1024));
                        sum = s.add_int(sum, cast(stream.as_chunks::<64>().0[line]));
                    }
                }
                s.int_lanes(sum)
            }));
            total.fetch_add(sum.into_iter().fold(0, i32::wrapping_add), Ordering::Relaxed);
        });
        total.into_inner()
    }
}
