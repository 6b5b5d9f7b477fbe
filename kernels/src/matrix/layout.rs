//! How a packed matrix lies in memory.
//!
//! It is a row of *panels*. A panel is 16 rows, one to a lane, so that a product never sums across
//! lanes. A *unit* of work is one panel from each half of the matrix: two streams draw more from memory
//! than one, and the halves of a gated matrix are the gate and the up projection.
//!
//! - Floats: for each pair of inputs, 32 weights. bfloat16 keeps a row's two together; the other types
//!   have the first input's 16, then the second's.
//! - Affine: for each group, 16 scales, 16 biases, then vectors of codes. A lane of a vector has four
//!   bytes: four inputs at 8 bits, or eight at 4 bits, the first four in the low nibbles.
//! - Microscaled: 16 float factors, then for each group 16 scale bytes and the codes. At 4 bits those lie
//!   as affine ones do, and at 8 bits each input has 16 bytes.

use half::{bf16, f16};

use super::micro::Micro;
use crate::simd::LANES;

pub const PANELS: usize = 2;
/// What every number of inputs is a multiple of.
pub const BLOCK: usize = 32;
pub const VECTOR_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Float {
    Bf16,
    F16,
    F32,
}

impl Float {
    pub fn size(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    #[inline(always)]
    pub(super) fn read(self, bytes: &[u8]) -> f32 {
        match self {
            Self::Bf16 => f32::from_bits(u32::from(u16::from_le_bytes([bytes[0], bytes[1]])) << 16),
            Self::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Self::F32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
        }
    }

    #[inline(always)]
    pub(super) fn write(self, value: f32, bytes: &mut [u8]) {
        match self {
            Self::Bf16 => bytes[..2].copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
            Self::F16 => bytes[..2].copy_from_slice(&f16::from_f32(value).to_le_bytes()),
            Self::F32 => bytes[..4].copy_from_slice(&value.to_le_bytes()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Float(Float),
    /// A weight is `scale × code + bias`, with 4 or 8 `bits` and a `group` that is a multiple of 32.
    Affine {
        bits: u8,
        group: usize,
        scales: Float,
    },
    Micro(Micro),
}

impl Format {
    /// What float weights with this many inputs are quantized to.
    pub fn quantized(bits: u8, inputs: usize) -> Self {
        Self::Affine {
            bits,
            group: if inputs.is_multiple_of(64) { 64 } else { BLOCK },
            scales: Float::Bf16,
        }
    }

    /// None for floats.
    pub(super) fn groups(self) -> Option<Groups> {
        match self {
            Self::Float(_) => None,
            Self::Affine { bits, group, scales } => Some(Groups::affine(bits, group, scales)),
            Self::Micro(micro) => Some(Groups::micro(micro)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub format: Format,
    /// A multiple of [`Layout::INPUT_MULTIPLE`], and of the format's group.
    pub inputs: usize,
    pub outputs: usize,
    /// Whether there are two rows for each output, which is `silu(gate) × up`.
    pub gated: bool,
}

impl Layout {
    pub const INPUT_MULTIPLE: usize = BLOCK;
    /// Changes whenever the same weights would pack to other bytes.
    pub const VERSION: u32 = 4;

    /// A multiple of 64.
    pub fn bytes(&self) -> usize {
        PANELS * self.units() * self.panel_bytes()
    }

    pub(super) fn units(&self) -> usize {
        self.outputs.div_ceil(if self.gated { LANES } else { PANELS * LANES })
    }

    pub(super) fn panel_bytes(&self) -> usize {
        match self.format {
            Format::Float(float) => LANES * self.inputs * float.size(),
            quantized => quantized.groups().map_or(0, |groups| {
                (groups.start + self.inputs / groups.inputs * groups.bytes)
                    .next_multiple_of(VECTOR_BYTES)
            }),
        }
    }

    /// The source row, gate rows first, that stands at `lane` of a panel. None in the padding.
    pub(super) fn row_at(&self, panel: usize, lane: usize) -> Option<usize> {
        let is_up = self.gated && panel >= self.units();
        let (panel, first) = if is_up { (panel - self.units(), self.outputs) } else { (panel, 0) };
        Some(panel * LANES + lane)
            .filter(|&output| output < self.outputs)
            .map(|output| first + output)
    }
}

/// The groups of a quantized panel.
#[derive(Clone, Copy)]
pub struct Groups {
    /// Where the first one is.
    pub start: usize,
    pub inputs: usize,
    /// The size of the scales and any biases, which come before the codes.
    pub header: usize,
    pub bytes: usize,
}

impl Groups {
    #[inline(always)]
    pub fn affine(bits: u8, inputs: usize, scales: Float) -> Self {
        Self::new(0, 2 * LANES * scales.size(), bits, inputs)
    }

    #[inline(always)]
    pub fn micro(micro: Micro) -> Self {
        Self::new(LANES * size_of::<f32>(), LANES, micro.bits(), micro.group())
    }

    #[inline(always)]
    fn new(start: usize, header: usize, bits: u8, inputs: usize) -> Self {
        Self { start, inputs, header, bytes: header + LANES * inputs * usize::from(bits) / 8 }
    }
}

/// Where in a panel the float weight of `lane` for `input` is.
#[inline(always)]
pub fn float_offset(float: Float, lane: usize, input: usize) -> usize {
    let within = if float == Float::Bf16 { lane * 2 + input % 2 } else { input % 2 * LANES + lane };
    (input / 2 * 2 * LANES + within) * float.size()
}

/// Where in a group's header the scale and the bias of `lane` are.
#[inline(always)]
pub fn header_offsets(scales: Float, lane: usize) -> [usize; 2] {
    [lane * scales.size(), (LANES + lane) * scales.size()]
}

/// Where among a group's codes the `word`th four bytes of `lane` are.
#[inline(always)]
pub fn word_offset(lane: usize, word: usize) -> usize {
    word * VECTOR_BYTES + lane * 4
}
