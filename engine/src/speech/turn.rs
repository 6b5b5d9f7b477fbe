//! One window's or piece's dealings with MLX, and the places where a fault drill strikes them.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use bytemuck::{cast_slice, cast_slice_mut};
use mlx_bridge::{Array, Element, Error, Result, try_kernel};

use super::{Slice, layers::Runner};
use crate::{
    backend::LoadOptions,
    decode::drill::{Drill, Step},
    panics,
};

pub struct Turn {
    options: LoadOptions,
    cancel: Arc<AtomicBool>,
    drill: Drill,
    index: usize,
}

impl Turn {
    pub fn new(slice: &Slice<'_>, drill: Drill, index: usize) -> Self {
        Self { options: slice.options.clone(), cancel: Arc::clone(slice.cancel), drill, index }
    }

    /// If so, what the kernels gave is garbage.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }

    /// An array that `work` computes from float `inputs`. If it gives up, the array is all NaN, or out of range.
    pub fn kernel<T: Element, const N: usize>(
        &self,
        inputs: [&Array; N],
        shape: &[usize],
        work: impl FnOnce(&mut Runner<'_>, [&[f32]; N], &mut [T]) -> Option<()> + Send + 'static,
    ) -> Result<Array> {
        let (options, cancel) = (self.options.clone(), Arc::clone(&self.cancel));
        try_kernel(&inputs, shape, T::DTYPE, move |inputs, output| {
            let runner = &mut Runner { cpu: &mut options.cpu(), cancel: &cancel };
            let inputs = std::array::from_fn(|index| cast_slice(inputs[index]));
            if panics::quietly(|| work(runner, inputs, cast_slice_mut(output))).is_none() {
                output.fill(u8::MAX);
            }
            Ok(())
        })
    }

    /// Marks the end of the model's first half, which a drill takes for its prefill.
    pub fn encoded(&self, array: Array) -> Result<Array> {
        self.drill.to_schedule(Step::Prefill(self.index), array)
    }

    /// Builds on a matrix whose shape depends on the data. A `build` drill makes it a column short.
    pub fn shaped<T>(&self, matrix: &Array, build: impl FnOnce(&Array) -> Result<T>) -> Result<T> {
        let Err(drill) = self.drill.halfway_through_layers(self.step()) else {
            return build(matrix);
        };
        build(&matrix.try_slice(1, 1..matrix.shape()[1])?)
            .map_err(|mismatch| Error::new(format!("{drill}: {mismatch}")))
    }

    /// Evaluates the turn's result and copies it out, in one call of `try_array_to_raw_bytes`.
    pub fn read<T: Element>(&self, result: Array) -> Result<Vec<T>> {
        self.drill.to_read(self.step(), self.drill.to_schedule(self.step(), result)?)?.try_to_vec()
    }

    fn step(&self) -> Step {
        Step::Decode { index: self.index, rows: 1 }
    }
}
