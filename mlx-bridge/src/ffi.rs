//! The C++ surface. Whatever can throw returns `Result`; cxx ends the process on any other throw.

pub use bridge::*;

use crate::kernel::{Job, run_job};

/// C++ can only push to a Rust vector a byte at a time.
fn append(bytes: &mut Vec<u8>, more: &[u8]) {
    bytes.extend_from_slice(more);
}

#[cxx::bridge(namespace = "mlx_bridge")]
mod bridge {
    #[derive(Debug, Hash)]
    enum Dtype {
        Bool,
        Uint8,
        Uint32,
        Int32,
        Float16,
        Bfloat16,
        Float32,
    }

    enum Unary {
        Log,
        Negative,
        Sigmoid,
        IsNan,
        Exp,
        Tanh,
        InverseRoot,
    }

    enum Binary {
        Add,
        Subtract,
        Multiply,
        Divide,
        Minimum,
        Maximum,
        LogAddExp,
        Less,
        Xor,
        ShiftRight,
    }

    /// Operations along the last axis. Reductions keep it, with length 1.
    enum RowOp {
        Max,
        Sum,
        Any,
        ArgMax,
        ArgSort,
        Softmax,
        /// Each element becomes the sum of those before it.
        SumBefore,
    }

    enum Limit {
        Cache,
        Memory,
        Wired,
    }

    /// Bytes.
    #[derive(Clone, Copy, Debug)]
    struct Memory {
        active: usize,
        cached: usize,
        peak: usize,
    }

    extern "Rust" {
        type Job;
        fn run_job(job: &mut Job, inputs: &[&[u8]], output: &mut [u8]) -> Result<()>;
        fn append(bytes: &mut Vec<u8>, more: &[u8]);
    }

    unsafe extern "C++" {
        include!("mlx-bridge/cpp/bridge.h");

        type RawArray;
        type ArrayList;

        fn new_list() -> Result<UniquePtr<ArrayList>>;
        fn push(list: Pin<&mut ArrayList>, a: &RawArray) -> Result<()>;

        fn item(list: &ArrayList, index: usize) -> Result<UniquePtr<RawArray>>;

        fn shape(a: &RawArray) -> &[i32];
        fn dtype(a: &RawArray) -> Result<Dtype>;
        fn from_bytes(bytes: &[u8], shape: &[i32], dtype: Dtype) -> Result<UniquePtr<RawArray>>;
        fn zeros(shape: &[i32], dtype: Dtype) -> Result<UniquePtr<RawArray>>;
        fn arange(stop: i32, dtype: Dtype) -> Result<UniquePtr<RawArray>>;

        fn astype(a: &RawArray, dtype: Dtype) -> Result<UniquePtr<RawArray>>;
        fn reshape(a: &RawArray, shape: &[i32]) -> Result<UniquePtr<RawArray>>;
        fn swap_axes(a: &RawArray, first: i32, second: i32) -> Result<UniquePtr<RawArray>>;
        fn slice(a: &RawArray, axis: usize, start: i32, stop: i32) -> Result<UniquePtr<RawArray>>;
        fn slice_update(
            a: &RawArray,
            update: &RawArray,
            axis: usize,
            start: i32,
        ) -> Result<UniquePtr<RawArray>>;
        fn concatenate(parts: &ArrayList, axis: i32) -> Result<UniquePtr<RawArray>>;
        fn take(a: &RawArray, indices: &RawArray) -> Result<UniquePtr<RawArray>>;
        fn take_from_rows(a: &RawArray, indices: &RawArray) -> Result<UniquePtr<RawArray>>;
        fn put(a: &RawArray, indices: &RawArray, values: &RawArray) -> Result<UniquePtr<RawArray>>;

        fn unary(op: Unary, a: &RawArray) -> Result<UniquePtr<RawArray>>;
        fn binary(op: Binary, a: &RawArray, b: &RawArray) -> Result<UniquePtr<RawArray>>;
        fn row_op(op: RowOp, a: &RawArray) -> Result<UniquePtr<RawArray>>;
        fn select(
            condition: &RawArray,
            yes: &RawArray,
            no: &RawArray,
        ) -> Result<UniquePtr<RawArray>>;
        fn matmul(a: &RawArray, b: &RawArray) -> Result<UniquePtr<RawArray>>;
        fn rms_norm(x: &RawArray, weight: &RawArray, eps: f32) -> Result<UniquePtr<RawArray>>;
        fn rope(x: &RawArray, periods: &RawArray, offset: i32) -> Result<UniquePtr<RawArray>>;
        /// `mask` and `sinks` have one array or none.
        fn attention(
            qkv: &ArrayList,
            scale: f32,
            mask: &ArrayList,
            sinks: &ArrayList,
        ) -> Result<UniquePtr<RawArray>>;
        fn delta_rule(inputs: &ArrayList) -> Result<UniquePtr<ArrayList>>;

        fn kernel(
            job: Box<Job>,
            inputs: &ArrayList,
            shape: &[i32],
            dtype: Dtype,
        ) -> Result<UniquePtr<RawArray>>;
        fn throw_now(message: &str) -> Result<()>;
        fn throw_when_scheduled(
            a: &RawArray,
            message: &str,
            standard: bool,
        ) -> Result<UniquePtr<RawArray>>;

        fn eval(arrays: &ArrayList) -> Result<()>;
        fn async_eval(arrays: &ArrayList) -> Result<()>;
        fn to_bytes(a: &RawArray) -> Result<Vec<u8>>;
        fn synchronize() -> Result<()>;
        fn clear_streams() -> Result<()>;

        fn version() -> Result<String>;
        fn has_gpu() -> Result<bool>;
        fn gpu_memory() -> Result<usize>;
        fn use_gpu(gpu: bool) -> Result<()>;
        fn set_knob(name: &str, value: i32) -> Result<()>;
        fn set_limit(limit: Limit, bytes: usize) -> Result<usize>;
        fn memory() -> Result<Memory>;
        fn clear_cache() -> Result<()>;
    }
}
