use std::sync::atomic::Ordering;

use rusqlite::{Connection, Params};

use super::read;
use crate::{
    ChatId, Error, ErrorKind, Message, MessageId,
    chat::{Changes, Edit},
    search::index_terms,
};

/// Stands for the chat that has no message yet.
pub(super) const NEW_CHAT: ChatId = ChatId(0);
const ERASED_AT_ONCE: u32 = 50;

fn run(db: &Connection, sql: &str, params: impl Params) -> rusqlite::Result<usize> {
    db.prepare_cached(sql)?.execute(params)
}

fn exists(db: &Connection, id: MessageId) -> rusqlite::Result<bool> {
    db.prepare_cached("SELECT 1 FROM messages WHERE id = ?")?.exists([id.0])
}

pub(super) fn apply(db: &Connection, changes: &Changes) -> Result<(), Error> {
    let chat = changes.chat;
    // Another copy of the app has erased the chat that this one still has open.
    let lost = || changes.lost.store(true, Ordering::Relaxed);
    for edit in &changes.edits {
        match edit {
            Edit::Put(message) => {
                if !message.parent.map_or(Ok(true), |parent| exists(db, parent))? {
                    lost();
                    continue;
                }
                run(
                    db,
                    "INSERT INTO chats (id, title, created, updated) VALUES (?1, ?2, ?3, ?4)
                     ON CONFLICT DO UPDATE SET updated = max(updated, ?4)",
                    (
                        chat.0,
                        &changes.title,
                        changes.created.as_millisecond(),
                        message.created.as_millisecond(),
                    ),
                )?;
                put(db, chat, message)?;
            }
            Edit::Append { message, text, reasoning } if exists(db, *message)? => {
                let sql = "INSERT INTO pieces (message, text, reasoning) VALUES (?, ?, ?)";
                run(db, sql, (message.0, text, reasoning))?;
            }
            Edit::Append { .. } => lost(),
            Edit::Retract(id) => {
                let sql = "SELECT 1 FROM messages WHERE chat = ? AND parent = ?";
                if !db.prepare_cached(sql)?.exists((chat.0, id.0))? {
                    remove(db, *id)?;
                    remove_if_empty(db, chat)?;
                }
            }
            Edit::Title => {
                run(db, "UPDATE chats SET title = ? WHERE id = ?", (&changes.title, chat.0))?;
            }
            Edit::Leaf(leaf) => {
                run(db, "UPDATE chats SET leaf = ? WHERE id = ?", (leaf.map(|id| id.0), chat.0))?;
            }
            Edit::Draft(text) => set_draft(db, chat, text)?,
            Edit::NewDraft(text) => set_draft(db, NEW_CHAT, text)?,
        }
    }
    Ok(())
}

fn set_draft(db: &Connection, chat: ChatId, text: &str) -> rusqlite::Result<()> {
    let sql = "REPLACE INTO drafts SELECT ?1, ?2
               WHERE ?1 = 0 OR EXISTS (SELECT 1 FROM chats WHERE id = ?1)";
    run(db, sql, (chat.0, text)).map(drop)
}

fn put(db: &Connection, chat: ChatId, message: &Message) -> Result<(), Error> {
    let Some(mut stored) = read::message(db, message.id)? else {
        // Writing in a chat that another copy of the app has deleted brings it back.
        run(db, "UPDATE chats SET deleted = NULL WHERE id = ? AND deleted > 0", [chat.0])?;
        return insert(db, chat, message);
    };
    unindex(db, &stored)?;
    read::add_pieces(db, &mut stored)?;
    if !message.text.starts_with(&stored.text) {
        // Another copy of the app has continued this reply, and its text becomes a branch.
        insert(db, chat, &Message { id: MessageId::fresh(), ..stored })?;
    }
    run(db, "DELETE FROM pieces WHERE message = ?", [message.id.0])?;
    run(
        db,
        "UPDATE messages SET text = ?, reasoning = ?, reply = ? WHERE id = ?",
        (&message.text, &message.reasoning, reply_json(message)?, message.id.0),
    )?;
    index(db, message)
}

fn reply_json(message: &Message) -> serde_json::Result<Option<String>> {
    message.reply.as_ref().map(serde_json::to_string).transpose()
}

fn insert(db: &Connection, chat: ChatId, message: &Message) -> Result<(), Error> {
    let attachments = Some(&message.attachments).filter(|files| !files.is_empty());
    run(
        db,
        "INSERT INTO messages (id, chat, parent, created, reply, text, attachments, reasoning)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (
            message.id.0,
            chat.0,
            message.parent.map(|parent| parent.0),
            message.created.as_millisecond(),
            reply_json(message)?,
            &message.text,
            attachments.map(serde_json::to_string).transpose()?,
            &message.reasoning,
        ),
    )?;
    index(db, message)
}

fn index(db: &Connection, message: &Message) -> Result<(), Error> {
    change_index(db, None, message)
}

/// The index keeps no text, so it has to be told what it holds of `row`.
fn unindex(db: &Connection, row: &Message) -> Result<(), Error> {
    change_index(db, Some("delete"), row)
}

fn change_index(db: &Connection, command: Option<&str>, message: &Message) -> Result<(), Error> {
    let terms = index_terms(&read::searched_text(message));
    if !terms.is_empty() {
        let seq: i64 = db
            .prepare_cached("SELECT seq FROM messages WHERE id = ?")?
            .query_row([message.id.0], |row| row.get(0))?;
        run(
            db,
            "INSERT INTO search (search, rowid, terms) VALUES (?, ?, ?)",
            (command, seq, terms),
        )?;
    }
    Ok(())
}

fn remove(db: &Connection, id: MessageId) -> Result<(), Error> {
    match read::message(db, id) {
        Ok(Some(row)) => unindex(db, &row)?,
        Err(error) if error.kind != ErrorKind::UnreadableChat => return Err(error),
        // An unreadable chat can still be deleted.
        _ => {}
    }
    run(db, "DELETE FROM messages WHERE id = ?", [id.0])?;
    Ok(())
}

fn remove_if_empty(db: &Connection, chat: ChatId) -> rusqlite::Result<bool> {
    let empty = !db.prepare_cached("SELECT 1 FROM messages WHERE chat = ?")?.exists([chat.0])?;
    if empty {
        run(db, "DELETE FROM drafts WHERE chat = ?", [chat.0])?;
        run(db, "DELETE FROM chats WHERE id = ?", [chat.0])?;
    }
    Ok(empty)
}

/// Erases the newest messages of a deleted chat, and says whether nothing is left to do.
pub(super) fn erase_some(db: &Connection, chat: ChatId) -> Result<bool, Error> {
    // Time 0 puts it past restoring, and lets any copy of the app finish the job.
    if run(db, "UPDATE chats SET deleted = 0 WHERE id = ? AND deleted IS NOT NULL", [chat.0])? == 0
    {
        return Ok(true);
    }
    let ids: Vec<i64> = db
        .prepare_cached("SELECT id FROM messages WHERE chat = ? ORDER BY seq DESC LIMIT ?")?
        .query_map((chat.0, ERASED_AT_ONCE), |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    // In rising order, the index takes them all in one pass.
    ids.into_iter().rev().try_for_each(|id| remove(db, MessageId(id)))?;
    Ok(remove_if_empty(db, chat)?)
}
