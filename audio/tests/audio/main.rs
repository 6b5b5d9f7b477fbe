//! Real files and miniaudio's silent devices.
// Helpers in a test file may unwrap as its tests do.
#![allow(clippy::unwrap_used)]

mod decoding;
mod devices;
