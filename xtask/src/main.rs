//! The project's chores: `cargo xtask --help`.
//!
//! Invariant: a chore never changes the user's settings, chats or caches.
#![forbid(unsafe_code)]

mod cargo;
mod compare;
mod dist;
mod gpu_check;
mod licenses;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure mlxchat beside llama.cpp, and print a Markdown table
    Compare(compare::Args),
    /// Measure each architecture's and format's decode beside the memory's bandwidth
    Families(compare::families::Args),
    /// Make an archive that runs without Rust or Python
    Dist(dist::Args),
    /// Run the checks that need a GPU
    GpuCheck,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Compare(args) => compare::run(&args),
        Task::Families(args) => compare::families::run(&args),
        Task::Dist(args) => dist::run(&args),
        Task::GpuCheck => gpu_check::run(),
    }
}
