//! `mlxchat chats`: saved chats from the shell.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use chats::{Chat, Hit, Store, Summary};
use config::Paths;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::output;

#[derive(clap::Subcommand)]
pub enum Args {
    /// List the chats, the latest first
    List {
        #[arg(long)]
        json: bool,
    },
    /// Find the titles and messages that hold every word
    Search {
        #[arg(required = true)]
        words: Vec<String>,
        /// The most hits to show
        #[arg(short = 'n', long, default_value_t = 50)]
        limit: usize,
        #[arg(long)]
        json: bool,
    },
    /// Print a chat as Markdown
    Show {
        /// Its id, or the start of it [default: the latest chat]
        id: Option<String>,
    },
    /// Print a chat as Markdown, or with every branch as JSON
    Export {
        /// Its id, or the start of it [default: the latest chat]
        id: Option<String>,
        #[arg(long)]
        json: bool,
    },
    /// Erase chats for good
    Rm {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    let paths = Paths::discover()?;
    let mut store = Store::open(&paths.chats_database())?.with_kv_folder(paths.kv_caches());
    store.repair().into_iter().for_each(output::warn);
    match args {
        Args::List { json } => {
            print_all(&store.list()?, json, summary_json, line, "No chats yet.")?
        }
        Args::Search { words, limit, json } => {
            let hits = store.search(&words.join(" "), limit)?;
            print_all(&hits, json, hit_json, hit_lines, "Nothing found.")?;
        }
        Args::Show { id } | Args::Export { id, json: false } => {
            output::print(&load(&store, id)?.to_markdown())?;
        }
        Args::Export { id, json: true } => output::print(&load(&store, id)?.to_json())?,
        Args::Rm { ids, yes } => return remove(&mut store, &ids, yes),
    }
    Ok(ExitCode::SUCCESS)
}

fn remove(store: &mut Store, ids: &[String], yes: bool) -> Result<ExitCode> {
    let chats = by_id(store)?;
    let doomed: Vec<_> = ids.iter().map(|id| find(&chats, id)).collect::<Result<_>>()?;
    let lines: String = doomed.iter().copied().map(line).collect();
    if !yes && !output::confirm(&format!("Erase for good?\n{lines}"))? {
        return Ok(ExitCode::FAILURE);
    }
    doomed.iter().try_for_each(|chat| store.delete(chat.id))?;
    store.erase_deleted()?;
    doomed.iter().for_each(|chat| output::note(format!("Erased {}  {}", chat.id, chat.title)));
    Ok(ExitCode::SUCCESS)
}

fn by_id(store: &Store) -> Result<Vec<(String, Summary)>> {
    Ok(store.list()?.into_iter().map(|chat| (chat.id.to_string(), chat)).collect())
}

fn find<'a>(chats: &'a [(String, Summary)], id: &str) -> Result<&'a Summary> {
    let start = id.trim().to_lowercase();
    let found = chats.iter().filter(|(whole, _)| !start.is_empty() && whole.starts_with(&start));
    match found.collect::<Vec<_>>()[..] {
        [] => bail!("there is no chat `{id}`; `mlxchat chats list` shows the ids"),
        [(_, chat)] => Ok(chat),
        ref all => bail!("{} chats have an id that starts with `{id}`; give more of it", all.len()),
    }
}

fn load(store: &Store, id: Option<String>) -> Result<Chat> {
    match id {
        Some(id) => Ok(store.load(find(&by_id(store)?, &id)?.id)?),
        None => store.latest()?.context("there are no chats yet"),
    }
}

fn print_all<T>(
    items: &[T],
    json: bool,
    to_json: fn(&T) -> Value,
    to_text: fn(&T) -> String,
    if_none: &str,
) -> Result<()> {
    if json {
        return output::print_json(&items.iter().map(to_json).collect::<Vec<_>>());
    }
    if items.is_empty() {
        output::note(if_none);
    }
    output::print(&items.iter().map(to_text).collect::<String>())
}

fn line(chat: &Summary) -> String {
    let updated = chat.updated.to_zoned_datetime(TimeZone::system());
    format!("{}  {}  {}\n", chat.id, updated.strftime("%Y-%m-%d %H:%M"), chat.title)
}

fn hit_lines(hit: &Hit) -> String {
    let preview = hit.message.map(|_| format!("    {}\n", hit.preview.text));
    line(&hit.chat) + &preview.unwrap_or_default()
}

fn summary_json(chat: &Summary) -> Value {
    json!({ "id": chat.id.to_string(), "title": chat.title, "updated": chat.updated })
}

fn hit_json(hit: &Hit) -> Value {
    let message = hit.message.map(|id| id.to_string());
    json!({ "chat": summary_json(&hit.chat), "message": message, "preview": hit.preview.text })
}
