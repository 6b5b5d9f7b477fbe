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
    /// Measure each architecture's and format's decode beside the memory's bandwidth
    Families(compare::families::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Compare(args) => compare::run(&args),
        Task::Families(args) => compare::families::run(&args),
    }
}
