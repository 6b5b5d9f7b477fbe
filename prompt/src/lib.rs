//! A model folder without its weights: config, sizes, tokenizer, template and context fitting.
//!
//! Invariant: a model that we cannot run exactly is refused by name, never run approximately.
//! Invariant: only the template writes special tokens; in a message they stay text.
//! Invariant: a prompt depends on the chat, the context and the date, never on earlier calls.
//! Invariant: nothing here knows of MLX or the network.
#![forbid(unsafe_code)]

mod config;
mod error;
mod files;
mod fitting;
mod footprint;
mod format;
#[cfg(test)]
#[path = "../tests/prompt/fuzz.rs"]
mod fuzz;
mod generation;
mod grammar;
mod markers;
mod memory;
pub mod model;
mod quantization;
mod reply;
mod template;
mod tokenizer;
mod vocabulary;
mod weights;

pub use config::{ModelConfig, run_bits};
pub use error::{ModelError, PromptError};
pub use files::{CONFIG, SUPPORT_FILES, TOKENIZER, WEIGHT_INDEX, read_text};
pub use footprint::{Footprint, KEPT_STEPS, KEPT_TURNS, RING_SLACK};
pub use format::{ChatFormat, Prompt};
pub use memory::{DoesNotFit, available_memory, fit, fit_sizes, size};
pub use model::FAMILIES;
pub use quantization::{AFFINE_BITS, AFFINE_GROUPS, Quantization};
pub use reply::{ReasoningSplitter, ReplyStream};
pub use tokenizer::TokenIds;
pub use weights::{choose_weights, weight_files};
