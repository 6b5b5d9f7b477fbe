#![allow(clippy::unwrap_used)]

mod config;
mod fitting;
mod folders;
mod memory;
mod quantization;
mod reply;
mod templates;
mod weights;
