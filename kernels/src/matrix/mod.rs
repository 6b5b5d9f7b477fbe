//! Weight matrices: their packed layout, and the fused linear layer that multiplies by them.

mod activations;
mod layout;
mod linear;
mod micro;
mod pack;
mod quantize;
mod source;
mod tile;

pub use layout::{Float, Format, Layout};
pub use linear::Linear;
pub use micro::Micro;
pub use quantize::Quantized;
pub use source::{Floats, Source, Stored};
