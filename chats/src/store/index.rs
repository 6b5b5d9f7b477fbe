//! The search index: one FTS5 table for each span of messages, with their `seq` as its rowid.
//!
//! FTS5 only marks a row as deleted until its table is rewritten, which for a single table of
//! 100,000 messages takes seconds. Its `secure-delete` option is slower still.

use rusqlite::{Connection, Result};

const SPAN: i64 = 2048;

fn table_of(seq: i64) -> String {
    format!("search_{}", seq / SPAN)
}

pub(super) fn put(db: &Connection, seq: i64, terms: &str) -> Result<()> {
    let table = table_of(seq);
    let create = format!(
        "CREATE VIRTUAL TABLE IF NOT EXISTS {table} USING fts5
         (terms, content = '', contentless_delete = 1, detail = none, tokenize = 'ascii')"
    );
    db.prepare_cached(&create)?.execute([])?;
    let replace = format!("REPLACE INTO {table} (rowid, terms) VALUES (?, ?)");
    db.prepare_cached(&replace)?.execute((seq, terms))?;
    // The table is full, and once rewritten it takes a search one look-up for each term.
    if together(&seq, &(seq + 1)) { Ok(()) } else { rewrite(db, &table) }
}

fn rewrite(db: &Connection, table: &str) -> Result<()> {
    db.execute(&format!("INSERT INTO {table} ({table}) VALUES ('optimize')"), []).map(drop)
}

/// Whether two messages are in the same table.
pub(super) fn together(a: &i64, b: &i64) -> bool {
    a / SPAN == b / SPAN
}

/// Removes every trace of some messages that are [`together`].
pub(super) fn erase(db: &Connection, seqs: &[i64]) -> Result<()> {
    let Some(table) = seqs.first().copied().map(table_of) else { return Ok(()) };
    let mut delete = db.prepare(&format!("DELETE FROM {table} WHERE rowid = ?"))?;
    seqs.iter().try_for_each(|seq| delete.execute([seq]).map(drop))?;
    rewrite(db, &table)
}

/// Every table, the newest first.
pub(super) fn tables(db: &Connection) -> Result<impl Iterator<Item = String>> {
    let span: (Option<i64>, Option<i64>) = db.query_row(
        "SELECT (SELECT min(seq) FROM messages), (SELECT max(seq) FROM messages)",
        [],
        |row| row.try_into(),
    )?;
    let spans = span.0.zip(span.1).into_iter().flat_map(|(first, last)| first / SPAN..=last / SPAN);
    Ok(spans.rev().map(|number| table_of(number * SPAN)))
}
