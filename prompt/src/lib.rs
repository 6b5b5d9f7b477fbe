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
mod format;
mod grammar;
mod markers;
mod memory;
mod quantization;
mod reply;
mod rope;
mod template;
mod token_ids;
mod tokenizer_file;
mod vocabulary;
mod weights;

pub use config::ModelConfig;
pub use error::{ModelError, PromptError};
pub use files::{CONFIG, SUPPORT_FILES, TOKENIZER, WEIGHT_INDEX};
pub use format::{ChatFormat, Prompt};
pub use memory::{DoesNotFit, Footprint, available_memory, fit, size};
pub use quantization::{AFFINE_BITS, AFFINE_GROUPS, Quantization};
pub use reply::{ReasoningSplitter, ReplyStream};
pub use rope::Rope;
pub use token_ids::TokenIds;
pub use weights::{choose_weights, weight_files};
