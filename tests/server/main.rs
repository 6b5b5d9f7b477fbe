//! The API and the remote client over real sockets: on a scripted engine, and on the real binary.
#![cfg(test)]

mod access;
mod audio;
mod binary;
mod client;
mod crowding;
mod mutations;
mod remote;
mod replies;
mod requests;
mod scripted;
mod soak;
#[path = "../support/mod.rs"]
mod support;
