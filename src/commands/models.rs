//! `mlxchat models`: the models on disk, and some to download.

use std::process::ExitCode;

use anyhow::Result;
use hub::{Listed, Outlook, Source, size};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::{app::App, output};

/// A longer name shifts only its own row.
const WIDEST_NAME: usize = 56;

#[derive(clap::Args)]
pub struct Args {
    /// Also list the models that cannot run, with the reason
    #[arg(short, long)]
    all: bool,
    /// Print every model on disk as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    name: String,
    source: &'static str,
    folder: Option<String>,
    bytes: u64,
    bits: Option<u8>,
    context: Option<usize>,
    status: &'static str,
    detail: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let app = App::plain()?;
    let hub = app.hub();
    let limit = app.config.engine_settings(None).limits.memory;
    let available = hub::available_memory().min(limit.unwrap_or(u64::MAX));
    let to_row = |model: &Listed| {
        let spec = app.config.model_spec(&model.name, hub.cache());
        Row::new(model, model.outlook(spec.bits, spec.context, available))
    };
    let on_disk = hub.list().into_iter().map(|model| to_row(&model));
    let (mut rows, hidden): (Vec<_>, Vec<_>) =
        on_disk.partition(|row| args.all || args.json || row.status != UNUSABLE);
    if args.json {
        output::print_json(&rows)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut suggested = hub.suggested();
    suggested.retain(|model| rows.iter().all(|row| row.name != model.name));
    let mut offers: Vec<_> = suggested.iter().map(to_row).collect();
    offers.sort_by_key(|row| row.status != FITS);
    rows.extend(offers);
    output::print(&table(&rows))?;
    if !suggested.is_empty() {
        output::note("`mlxchat pull NAME` downloads a suggested model, or any other.");
    }
    if !hidden.is_empty() {
        output::note(format!("{} more on disk cannot run; --all says why.", hidden.len()));
    }
    Ok(ExitCode::SUCCESS)
}

const FITS: &str = "fits";
const UNUSABLE: &str = "unusable";

impl Row {
    fn new(model: &Listed, outlook: Outlook) -> Self {
        let (bits, context, status, detail) = match outlook {
            Outlook::Fits { bits, context } => (Some(bits), Some(context), FITS, model.note.into()),
            Outlook::TooLarge(refusal) => {
                let detail = format!("needs {}. {}", size(refusal.needed), refusal.advice());
                (Some(refusal.bits), None, "too large", detail)
            }
            Outlook::Incomplete => (None, None, "incomplete", "pull it to resume".into()),
            Outlook::Unusable(_) if model.is_speech() => (None, None, "speech", String::new()),
            Outlook::Unusable(reason) => (None, None, UNUSABLE, reason),
        };
        let source = match model.source {
            Source::Cache => "cache",
            Source::LmStudio => "LM Studio",
            Source::Folder => "folder",
            Source::Suggested => "suggested",
        };
        let folder = model.folder.as_ref().map(|folder| folder.display().to_string());
        Self {
            name: model.name.clone(),
            source,
            folder,
            bytes: model.bytes,
            bits,
            context,
            status,
            detail,
        }
    }

    fn cells(&self) -> [String; 6] {
        let number = |value: Option<usize>| value.map_or("-".to_owned(), |value| value.to_string());
        let separator = if self.detail.is_empty() { "" } else { ": " };
        let status = format!("{}{separator}{}", self.status, self.detail);
        let (bits, context) = (number(self.bits.map(usize::from)), number(self.context));
        [self.name.clone(), size(self.bytes), bits, context, self.source.to_owned(), status]
            .map(|cell| tui::printable(&cell).to_string())
    }
}

fn table(rows: &[Row]) -> String {
    let heading = ["NAME", "SIZE", "BITS", "CONTEXT", "WHERE", "STATUS"].map(str::to_owned);
    let lines: Vec<_> = [heading].into_iter().chain(rows.iter().map(Row::cells)).collect();
    let widths = lines.iter().map(|[name, ..]| name.width());
    let width = widths.filter(|&width| width <= WIDEST_NAME).max().unwrap_or(0);
    let line = |[name, size, bits, context, source, status]: &[String; 6]| {
        let gap = " ".repeat(width.saturating_sub(name.width()));
        format!("{name}{gap}  {size:>8}  {bits:>4}  {context:>7}  {source:<9}  {status}\n")
    };
    lines.iter().map(line).collect()
}
