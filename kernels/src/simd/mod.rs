//! Vectors of 16 lanes on every instruction set, so that each algorithm is written once and all
//! share one weight layout.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod math;
mod portable;

use bytemuck::{Pod, Zeroable, cast};

pub const LANES: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Aligned(pub [f32; LANES]);

/// A value of an implementing type proves that the CPU has its instructions.
pub trait Simd: Copy + Send + Sync {
    type F: Pod;
    type I: Pod;
    /// The same without what only bfloat16 needs, so that other kernels are compiled once for both.
    type Plain: Simd<F = Self::F>;

    /// Whether there are 32 full-width registers, which pay for larger tiles.
    const ROOMY: bool;
    /// Whether products of bytes are added in pairs that have to fit in 16 bits.
    const NARROW_PAIRS: bool;

    /// Calls `kernel` with these instructions enabled. Only what is inlined into it gets them.
    fn enable<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn plain(self) -> Self::Plain;

    fn splat(self, value: f32) -> Self::F;
    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a × b + c`.
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// `b` if either is NaN.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// `b` if either is NaN.
    fn min(self, a: Self::F, b: Self::F) -> Self::F;

    /// Lane `i` gets lane `i ^ distance`, for a `distance` of 1, 2, 4 or 8.
    fn swap(self, a: Self::F, distance: usize) -> Self::F;

    fn splat_int(self, value: i32) -> Self::I;
    fn add_int(self, a: Self::I, b: Self::I) -> Self::I;
    fn max_int(self, a: Self::I, b: Self::I) -> Self::I;
    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn shift_left(self, a: Self::I, bits: i32) -> Self::I;
    /// Shifts zeros in.
    fn shift_right(self, a: Self::I, bits: i32) -> Self::I;

    /// To the nearest integer, for values below 2^22 in size.
    fn round(self, a: Self::F) -> Self::I;
    /// For values from -128 to 127.
    fn to_bytes(self, a: Self::I) -> [i8; LANES];
    fn to_float(self, a: Self::I) -> Self::F;
    fn widen_u16(self, values: [u16; LANES]) -> Self::I;
    fn widen_f16(self, values: [u16; LANES]) -> Self::F;

    /// Adds each lane's four unsigned bytes times the four signed bytes of `x`. With
    /// [`Simd::NARROW_PAIRS`], a lane's sum is two `i16`, which must not overflow: one for the first two bytes
    /// of each four, and one for the last two.
    fn dot4(self, sum: Self::I, weights: Self::I, x: i32) -> Self::I;

    /// Replaces each byte, which must be below 16, by its entry in `table`.
    fn look_up(self, table: [u8; 16], bytes: Self::I) -> Self::I;

    /// Each lane's two `i16` times the two of `x`, added.
    #[inline(always)]
    fn product2(self, weights: Self::I, x: i32) -> Self::I {
        self.dot2(self.zero_int(), weights, x)
    }

    /// Adds each lane's two `i16` times the two of `x`.
    fn dot2(self, sum: Self::I, weights: Self::I, x: i32) -> Self::I;

    /// Two inputs in the form that [`Simd::dot_bf16`] takes.
    #[inline(always)]
    fn bf16_operand(self, x: [f32; 2]) -> [f32; 2] {
        x
    }

    /// Adds each lane's two bfloat16 times the two inputs.
    #[inline(always)]
    fn dot_bf16(self, sum: Self::F, weights: Self::I, x: &[f32; 2]) -> Self::F {
        math::dot_widened_bf16(self, sum, weights, x)
    }

    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    /// A store that does not first read what it overwrites, for what will not be read soon.
    ///
    /// # Safety
    /// [`Simd::end_streams`] must come before any other use of `to`.
    #[inline(always)]
    unsafe fn stream(self, a: Self::F, to: &mut Aligned) {
        *to = cast(a);
    }

    #[inline(always)]
    fn end_streams(self) {}

    #[inline(always)]
    fn zero(self) -> Self::F {
        Zeroable::zeroed()
    }

    #[inline(always)]
    fn zero_int(self) -> Self::I {
        Zeroable::zeroed()
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Self::F {
        cast(*values)
    }

    #[inline(always)]
    fn lanes(self, a: Self::F) -> [f32; LANES] {
        cast(a)
    }

    #[inline(always)]
    fn int_lanes(self, a: Self::I) -> [i32; LANES] {
        cast(a)
    }
}

/// Starts loading a line into the core's second cache.
#[inline(always)]
pub fn prefetch_far(_address: usize) {
    // SAFETY: every x86-64 has it, and it cannot fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(_address));
    }
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(crate) Kind);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16(avx512::Avx512<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    Portable(portable::Portable),
}

impl Isa {
    /// The fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let kinds = [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Kind::Avx512Bf16),
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Kind::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Kind::Avx2),
            Some(Kind::Portable(portable::Portable)),
        ];
        kinds.into_iter().flatten().map(Self)
    }

    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self(Kind::Portable(portable::Portable)))
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512Bf16(_) => "avx512-bf16",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(_) => "avx2",
            Kind::Portable(_) => "portable",
        }
    }
}

/// Evaluates `$body` with `$simd` bound to the [`Simd`] of an [`Isa`].
macro_rules! dispatch {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Kind::Avx512Bf16($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Kind::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Kind::Avx2($simd) => $body,
            $crate::simd::Kind::Portable($simd) => $body,
        }
    };
}
pub(crate) use dispatch;

/// Compiles `$body` for the instructions of `$simd`.
macro_rules! vectorized {
    ($simd:expr, $body:expr) => {
        $simd.enable(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorized;

/// A loop of up to eight rounds that is always unrolled, so that arrays it indexes stay in registers.
macro_rules! unrolled {
    ($index:ident in $count:expr => $body:expr) => {
        const { assert!($count <= 8) };
        unrolled!($index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident, $count:expr, $body:expr, $($round:literal)*) => {$(
        if const { $round < $count } {
            let $index: usize = $round % $count;
            $body;
        }
    )*};
}
pub(crate) use unrolled;

/// Defines methods of [`Simd`] whose bodies call its intrinsics.
#[cfg(target_arch = "x86_64")]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: `self` exists, so `detect` found these instructions.
            unsafe { $body }
        }
    )*};
}
#[cfg(target_arch = "x86_64")]
use intrinsics;
