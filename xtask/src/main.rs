//! The project's chores: `cargo xtask --help`.
//!
//! Invariant: a chore never touches the user's settings, chats or caches.
#![forbid(unsafe_code)]

mod compare;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure mlxchat beside llama.cpp, and print a Markdown table
    Compare(compare::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Compare(args) => compare::run(&args),
    }
}
