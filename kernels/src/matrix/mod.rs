//! Weight matrices: their packed layout, and the fused linear layer that multiplies by them.

mod activations;
mod layout;
mod linear;
mod pack;
mod source;
mod tile;

pub use layout::{Float, Format, Layout};
pub use linear::Linear;
pub use source::{Floats, Quantized, Source, Stored};
