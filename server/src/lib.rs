//! The OpenAI-compatible API, the client for remote servers, and the switchboard that lets both
//! share an engine with a front end.
//!
//! Invariant: it knows the engine only through `protocol`.
//! Invariant: each field of a request is honoured or refused by name.
//! Invariant: a request chooses among the listed models, and never names a path or a download.
//! Invariant: a remote hears nothing but `Generate` and [`remote::models`], and a key goes only to
//! the host in its remote's URL. No key reaches a message or the log.
#![forbid(unsafe_code)]

mod api;
pub mod remote;
mod switchboard;

use std::net::IpAddr;

pub use api::{Options, Server, StartError};
pub use switchboard::Switchboard;

/// Whether a URL's host is this machine, whatever the DNS says.
fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// An empty variable counts as unset.
fn key_in(variable: &str) -> Option<String> {
    let key = std::env::var_os(variable)?.to_string_lossy().trim().to_owned();
    (!key.is_empty()).then_some(key)
}
