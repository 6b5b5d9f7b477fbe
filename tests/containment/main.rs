//! The engine behind its channel, with the real binary as its runner and the real model.
#![cfg(test)]

mod client;
mod faults;
mod gpu;
mod guard;
mod schemas;
mod settings;
mod sharing;
mod soak;
mod speech;
#[path = "../support/mod.rs"]
mod support;
