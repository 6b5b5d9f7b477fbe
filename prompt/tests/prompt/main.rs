#![allow(clippy::unwrap_used)]

mod architectures;
mod calls;
mod config;
mod families;
mod fitting;
mod folders;
mod fuzz;
mod grammars;
mod memory;
mod properties;
mod quantization;
mod reply;
mod templates;
mod tokenizers;
mod tools;
mod weights;
