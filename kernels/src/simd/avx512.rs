use std::{
    arch::{asm, x86_64::*},
    mem::transmute,
};

use bytemuck::cast;
use half::bf16;

use super::{Aligned, LANES, Simd, intrinsics, math};

/// AVX-512 with VNNI, and with the bfloat16 dot product if `BF16`.
#[derive(Clone, Copy, Debug)]
pub struct Avx512<const BF16: bool>(());

impl<const BF16: bool> Avx512<BF16> {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni")
            && (!BF16 || is_x86_feature_detected!("avx512bf16"));
        found.then_some(Self(()))
    }
}

/// Keeps a running sum's additions where they are written. The compiler would otherwise put them off, and
/// spill every operand that waits for them.
#[inline]
#[target_feature(enable = "avx512f")]
fn pinned(mut sum: I) -> I {
    // SAFETY: it holds no instruction.
    unsafe { asm!("/* {0} */", inout(zmm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

type F = __m512;
type I = __m512i;

impl<const BF16: bool> Simd for Avx512<BF16> {
    type F = F;
    type I = I;
    type Plain = Avx512<false>;

    const ROOMY: bool = true;
    const NARROW_PAIRS: bool = false;

    fn plain(self) -> Avx512<false> {
        Avx512(())
    }

    #[inline(always)]
    fn enable<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni,avx512bf16")]
        fn enabled_with_bf16<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` exists, so `detect` found these instructions.
        unsafe { if BF16 { enabled_with_bf16(kernel) } else { enabled(kernel) } }
    }

    intrinsics! {
        fn splat(value: f32) -> F = _mm512_set1_ps(value);
        fn add(a: F, b: F) -> F = _mm512_add_ps(a, b);
        fn sub(a: F, b: F) -> F = _mm512_sub_ps(a, b);
        fn mul(a: F, b: F) -> F = _mm512_mul_ps(a, b);
        fn div(a: F, b: F) -> F = _mm512_div_ps(a, b);
        fn mul_add(a: F, b: F, c: F) -> F = _mm512_fmadd_ps(a, b, c);
        fn max(a: F, b: F) -> F = _mm512_max_ps(a, b);
        fn min(a: F, b: F) -> F = _mm512_min_ps(a, b);
        fn swap(a: F, distance: usize) -> F = match distance {
            1 => _mm512_permute_ps::<0xb1>(a),
            2 => _mm512_permute_ps::<0x4e>(a),
            4 => _mm512_shuffle_f32x4::<0xb1>(a, a),
            _ => _mm512_shuffle_f32x4::<0x4e>(a, a),
        };

        fn splat_int(value: i32) -> I = _mm512_set1_epi32(value);
        fn add_int(a: I, b: I) -> I = _mm512_add_epi32(a, b);
        fn max_int(a: I, b: I) -> I = _mm512_max_epi32(a, b);
        fn and(a: I, b: I) -> I = _mm512_and_si512(a, b);
        fn shift_left(a: I, bits: i32) -> I = _mm512_sllv_epi32(a, _mm512_set1_epi32(bits));
        fn shift_right(a: I, bits: i32) -> I = _mm512_srlv_epi32(a, _mm512_set1_epi32(bits));

        fn round(a: F) -> I = _mm512_cvtps_epi32(a);
        fn to_bytes(a: I) -> [i8; LANES] = cast(_mm512_cvtepi32_epi8(a));
        fn to_float(a: I) -> F = _mm512_cvtepi32_ps(a);
        fn widen_u16(values: [u16; LANES]) -> I = _mm512_cvtepu16_epi32(cast(values));
        fn widen_f16(values: [u16; LANES]) -> F = _mm512_cvtph_ps(cast(values));

        fn dot4(sum: I, weights: I, x: i32) -> I = pinned(_mm512_dpbusd_epi32(sum, weights, _mm512_set1_epi32(x)));
        fn look_up(table: [u8; 16], bytes: I) -> I = _mm512_shuffle_epi8(cast([table; 4]), bytes);
        fn dot2(sum: I, weights: I, x: i32) -> I = _mm512_dpwssd_epi32(sum, weights, _mm512_set1_epi32(x));

        fn prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T0>(address.cast());
        fn end_streams() = _mm_sfence();
    }

    #[inline(always)]
    unsafe fn stream(self, a: F, to: &mut Aligned) {
        // SAFETY: `detect` found these instructions, `to` is aligned, and the caller sees to the fence.
        unsafe { _mm512_stream_ps(to.0.as_mut_ptr(), a) }
    }

    #[inline(always)]
    fn bf16_operand(self, x: [f32; 2]) -> [f32; 2] {
        if BF16 { [cast([bf16::from_f32(x[0]), bf16::from_f32(x[1])]), 0.0] } else { x }
    }

    #[inline(always)]
    fn dot_bf16(self, sum: F, weights: I, x: &[f32; 2]) -> F {
        if !BF16 {
            return math::dot_widened_bf16(self, sum, weights, x);
        }
        let pair = self.splat_int(cast(x[0]));
        // SAFETY: `detect` found BF16, and both vector types are 64 bytes of any value.
        unsafe {
            _mm512_dpbf16_ps(sum, transmute::<I, __m512bh>(weights), transmute::<I, __m512bh>(pair))
        }
    }
}
