//! Tiny checkpoints that mlx-lm wrote, against the float32 logits that it gave for them. The scripts
//! named `tiny_*.py` make them.
#![cfg(test)]

mod architectures;
mod case;
mod formats;
#[path = "../../../prompt/tests/prompt/fuzz.rs"]
#[allow(dead_code, reason = "shared with tests of text")]
mod fuzz;
