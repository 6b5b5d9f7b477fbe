//! The microscaled formats: tiny floats, with a scale of one byte for each group.

use bytemuck::cast;
use half::f16;

use crate::simd::{LANES, Simd};

pub const E2M1_OFFSET: u8 = 12;
/// Twice the value of each code, plus [`E2M1_OFFSET`].
pub const E2M1_TABLE: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];
/// An E4M3 with its bits moved into a float16 is this much too small.
const E4M3_LOSS: f32 = 256.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Micro {
    /// E2M1 codes, and a power of two for each 32.
    Mxfp4,
    /// E2M1 codes, and an E4M3 for each 16.
    Nvfp4,
    /// E4M3 codes, and a power of two for each 32.
    Mxfp8,
}

impl Micro {
    pub const ALL: [Self; 3] = [Self::Mxfp4, Self::Nvfp4, Self::Mxfp8];

    pub fn name(self) -> &'static str {
        match self {
            Self::Mxfp4 => "mxfp4",
            Self::Nvfp4 => "nvfp4",
            Self::Mxfp8 => "mxfp8",
        }
    }

    #[inline(always)]
    pub fn bits(self) -> u8 {
        if self == Self::Mxfp8 { 8 } else { 4 }
    }

    #[inline(always)]
    pub fn group(self) -> usize {
        if self == Self::Nvfp4 { 16 } else { 32 }
    }

    pub(super) fn value(self, code: u8) -> f32 {
        match self {
            Self::Mxfp8 => e4m3(code),
            _ => (f32::from(E2M1_TABLE[usize::from(code)]) - f32::from(E2M1_OFFSET)) / 2.0,
        }
    }

    pub(super) fn scale(self, code: u8) -> f32 {
        if self == Self::Nvfp4 { e4m3(code) } else { f32::from_bits(u32::from(code) << 23) }
    }

    #[inline(always)]
    pub(super) fn has_nan(self, codes: &[u8], scales: &[u8]) -> bool {
        let any_full =
            |bytes: &[u8], mask| bytes.iter().fold(0, |most, byte| most.max(byte & mask)) == mask;
        any_full(scales, if self == Self::Nvfp4 { 0x7f } else { 0xff })
            || (self == Self::Mxfp8 && any_full(codes, 0x7f))
    }

    #[inline(always)]
    pub(super) fn widen_scales<S: Simd>(self, s: S, codes: [u8; LANES]) -> S::F {
        if self == Self::Nvfp4 {
            return widen_e4m3(s, codes);
        }
        let mut wide = [0; LANES];
        for i in 0..LANES {
            wide[i] = i32::from(codes[i]) << 23;
        }
        cast(wide)
    }

    /// What makes up for the table's doubling and for [`widen_e4m3`], once for a whole sum.
    #[inline(always)]
    pub(super) fn widening_loss(self) -> f32 {
        match self {
            Self::Mxfp4 => 0.5,
            Self::Nvfp4 => 0.5 * E4M3_LOSS,
            Self::Mxfp8 => E4M3_LOSS,
        }
    }
}

#[inline(always)]
fn e4m3_as_f16(code: u8) -> u16 {
    (i16::from(code as i8) << 7) as u16 & 0xbfff
}

fn e4m3(code: u8) -> f32 {
    f16::from_bits(e4m3_as_f16(code)).to_f32() * E4M3_LOSS
}

/// The values, divided by [`E4M3_LOSS`].
#[inline(always)]
pub fn widen_e4m3<S: Simd>(s: S, codes: [u8; LANES]) -> S::F {
    let mut halves = [0; LANES];
    for i in 0..LANES {
        halves[i] = e4m3_as_f16(codes[i]);
    }
    s.widen_f16(halves)
}
