//! `mlxchat logs`.

use std::{process::ExitCode, sync::mpsc};

use anyhow::{Context, Result};
use config::Paths;
use logs::{Filter, Follower, Level, Reader, Record};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Keep printing new records
    #[arg(short, long)]
    follow: bool,
    /// How many of the latest records to start with
    #[arg(short = 'n', long, default_value_t = 200, value_name = "N")]
    lines: usize,
    /// The least severe records to show
    #[arg(long, value_name = "error|warn|info|debug")]
    level: Option<Level>,
    /// Only the records of one request
    #[arg(long, value_name = "ID")]
    request: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let folder = Paths::discover()?.logs();
    let unreadable = || format!("cannot read the log in {}", folder.display());
    let level = args.level.unwrap_or(Level::TRACE);
    let filter = Filter { level, request: args.request, ..Filter::default() };
    if args.follow {
        let (sender, batches) = mpsc::sync_channel(1);
        let _follower = Follower::start(&folder, move |batch| _ = sender.send(batch))
            .with_context(unreadable)?;
        let mut most = args.lines;
        for batch in batches {
            print_last(most, &filter, batch.with_context(unreadable)?)?;
            most = usize::MAX;
        }
    } else {
        print_last(args.lines, &filter, Reader::new(&folder).read().with_context(unreadable)?)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_last(most: usize, filter: &Filter, mut records: Vec<Record>) -> Result<()> {
    records.retain(|record| filter.keeps(record));
    // Indented, a record's further lines cannot pass for records.
    let lines = |record: &Record| record.to_string().replace('\n', "\n    ") + "\n";
    output::print(
        &records[records.len().saturating_sub(most)..].iter().map(lines).collect::<String>(),
    )
}
