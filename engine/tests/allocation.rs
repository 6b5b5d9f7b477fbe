//! Alone in its binary, because it counts what the whole process allocates.
#![cfg(test)]

mod common;

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use engine::backend::{Backend, Feed, StepOptions};
use kernels::Isa;
use mlx_bridge::{Array, runtime::try_memory, try_async_eval, try_eval};

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        // SAFETY: as for this method.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as for this method.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static COUNTING: Counting = Counting;

#[test]
fn a_decode_step_allocates_far_less_than_one_layer_of_the_cache() {
    const DEPTH: usize = 600;
    const STEPS: usize = 16;
    let backend = common::load(&common::real_model(), 4, Isa::best());
    let mut cache = backend.new_cache();
    let mut launch = |count: usize| {
        let tokens = Array::try_from_slice(&vec![100; count], &[count]).unwrap();
        let feed = Feed { cache: &mut cache, tokens, wanted: count - 1..count };
        let logits = backend.forward(&mut [feed], &StepOptions::default()).unwrap();
        try_async_eval(&[&logits]).unwrap();
        logits
    };
    launch(DEPTH);
    let mut current = launch(1);
    try_eval(&[&current]).unwrap();

    let before = ALLOCATED.load(Relaxed);
    for _ in 0..STEPS {
        let next = launch(1);
        try_eval(&[&std::mem::replace(&mut current, next)]).unwrap();
    }
    try_eval(&[&current]).unwrap();
    let per_step = (ALLOCATED.load(Relaxed) - before) / STEPS;
    let whole_cache = backend.bytes_outside_mlx(DEPTH) - backend.bytes_outside_mlx(0);
    assert!(per_step < whole_cache / backend.graph().layers / 10, "{per_step} bytes a step");
    // MLX holds the logits of the steps in flight, and nothing else.
    assert!(try_memory().unwrap().peak < 6 * backend.graph().vocabulary * size_of::<f32>());
}
