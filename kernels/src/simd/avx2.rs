use std::arch::{asm, x86_64::*};

use bytemuck::cast;

use super::{Aligned, LANES, Simd, intrinsics};

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c"))
        .then_some(Self(()))
    }
}

/// Applies an intrinsic to both halves of its arguments.
macro_rules! halves {
    ($intrinsic:ident($($argument:expr),*)) => {
        [$intrinsic($($argument[0]),*), $intrinsic($($argument[1]),*)]
    };
}

/// Keeps a running sum in a register and its additions in order. The compiler would otherwise regroup
/// them into trees, which spill and halve the speed.
#[inline]
#[target_feature(enable = "avx2")]
fn pinned([mut low, mut high]: I) -> I {
    // SAFETY: it holds no instruction.
    unsafe {
        asm!("/* {0} {1} */", inout(ymm_reg) low, inout(ymm_reg) high, options(nomem, nostack, preserves_flags))
    };
    [low, high]
}

type F = [__m256; 2];
type I = [__m256i; 2];

impl Simd for Avx2 {
    type F = F;
    type I = I;
    type Plain = Self;

    const ROOMY: bool = false;
    const NARROW_PAIRS: bool = true;

    fn plain(self) -> Self {
        self
    }

    #[inline(always)]
    fn enable<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` exists, so `detect` found these instructions.
        unsafe { enabled(kernel) }
    }

    intrinsics! {
        fn splat(value: f32) -> F = [_mm256_set1_ps(value); 2];
        fn add(a: F, b: F) -> F = halves!(_mm256_add_ps(a, b));
        fn sub(a: F, b: F) -> F = halves!(_mm256_sub_ps(a, b));
        fn mul(a: F, b: F) -> F = halves!(_mm256_mul_ps(a, b));
        fn div(a: F, b: F) -> F = halves!(_mm256_div_ps(a, b));
        fn mul_add(a: F, b: F, c: F) -> F = halves!(_mm256_fmadd_ps(a, b, c));
        fn max(a: F, b: F) -> F = halves!(_mm256_max_ps(a, b));
        fn min(a: F, b: F) -> F = halves!(_mm256_min_ps(a, b));
        fn swap(a: F, distance: usize) -> F = match distance {
            1 => [_mm256_permute_ps::<0xb1>(a[0]), _mm256_permute_ps::<0xb1>(a[1])],
            2 => [_mm256_permute_ps::<0x4e>(a[0]), _mm256_permute_ps::<0x4e>(a[1])],
            4 => [_mm256_permute2f128_ps::<1>(a[0], a[0]), _mm256_permute2f128_ps::<1>(a[1], a[1])],
            _ => [a[1], a[0]],
        };

        fn splat_int(value: i32) -> I = [_mm256_set1_epi32(value); 2];
        fn add_int(a: I, b: I) -> I = halves!(_mm256_add_epi32(a, b));
        fn max_int(a: I, b: I) -> I = halves!(_mm256_max_epi32(a, b));
        fn and(a: I, b: I) -> I = halves!(_mm256_and_si256(a, b));
        fn shift_left(a: I, bits: i32) -> I = halves!(_mm256_sllv_epi32(a, [_mm256_set1_epi32(bits); 2]));
        fn shift_right(a: I, bits: i32) -> I = halves!(_mm256_srlv_epi32(a, [_mm256_set1_epi32(bits); 2]));

        fn round(a: F) -> I = halves!(_mm256_cvtps_epi32(a));
        fn to_bytes(a: I) -> [i8; LANES] = {
            let [low, high]: [__m128i; 2] = cast(_mm256_packs_epi32(a[0], a[1]));
            cast(_mm_shuffle_epi32::<0xd8>(_mm_packs_epi16(low, high)))
        };
        fn to_float(a: I) -> F = halves!(_mm256_cvtepi32_ps(a));
        fn widen_u16(values: [u16; LANES]) -> I = halves!(_mm256_cvtepu16_epi32(cast::<_, [__m128i; 2]>(values)));
        fn widen_f16(values: [u16; LANES]) -> F = halves!(_mm256_cvtph_ps(cast::<_, [__m128i; 2]>(values)));

        fn dot4(sum: I, weights: I, x: i32) -> I = {
            let pairs = halves!(_mm256_maddubs_epi16(weights, [_mm256_set1_epi32(x); 2]));
            pinned(halves!(_mm256_add_epi16(sum, pairs)))
        };
        fn look_up(table: [u8; 16], bytes: I) -> I = halves!(_mm256_shuffle_epi8(cast::<_, I>([table; 4]), bytes));
        fn product2(weights: I, x: i32) -> I = halves!(_mm256_madd_epi16(weights, [_mm256_set1_epi32(x); 2]));
        fn dot2(sum: I, weights: I, x: i32) -> I = {
            let products = halves!(_mm256_madd_epi16(weights, [_mm256_set1_epi32(x); 2]));
            pinned(halves!(_mm256_add_epi32(sum, products)))
        };

        fn prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T0>(address.cast());
        fn end_streams() = _mm_sfence();
    }

    #[inline(always)]
    unsafe fn stream(self, a: F, to: &mut Aligned) {
        // SAFETY: `detect` found these instructions, `to` is aligned, and the caller sees to the fence.
        unsafe {
            _mm256_stream_ps(to.0.as_mut_ptr(), a[0]);
            _mm256_stream_ps(to.0.as_mut_ptr().add(8), a[1]);
        }
    }
}
