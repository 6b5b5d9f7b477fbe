//! A chat's changes as rows, and erasing them.

use std::sync::atomic::Ordering;

use rusqlite::{Connection, OptionalExtension, Params};
use serde::Serialize;

use super::{index, read};
use crate::{
    ChatId, Draft, Error, Message, MessageId,
    chat::{Changes, Edit},
    search::index_terms,
};

/// Stands for the chat that has no message yet.
pub(super) const NEW_CHAT: ChatId = ChatId(0);

fn run(db: &Connection, sql: &str, params: impl Params) -> rusqlite::Result<usize> {
    db.prepare_cached(sql)?.execute(params)
}

fn exists(db: &Connection, id: MessageId) -> rusqlite::Result<bool> {
    seq(db, id).map(|seq| seq.is_some())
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
                     ON CONFLICT DO UPDATE SET updated = max(updated, ?4), deleted = iif(?5, NULL, deleted)",
                    (
                        chat.0,
                        &changes.title,
                        changes.created.as_millisecond(),
                        message.created.as_millisecond(),
                        // A new message brings back a chat that another copy has deleted.
                        !exists(db, message.id)?,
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
                    erase(db, seq(db, *id)?.as_slice())?;
                    erase_if_empty(db, chat)?;
                }
            }
            Edit::Title => {
                run(db, "UPDATE chats SET title = ? WHERE id = ?", (&changes.title, chat.0))?;
            }
            Edit::Leaf(leaf) => {
                run(db, "UPDATE chats SET leaf = ? WHERE id = ?", (leaf.map(|id| id.0), chat.0))?;
            }
            Edit::Draft(draft) => set_draft(db, chat, draft)?,
            Edit::NewDraft(draft) => set_draft(db, NEW_CHAT, draft)?,
        }
    }
    Ok(())
}

fn set_draft(db: &Connection, chat: ChatId, draft: &Draft) -> Result<(), Error> {
    let sql = "REPLACE INTO drafts SELECT ?1, ?2, ?3
               WHERE ?1 = 0 OR EXISTS (SELECT 1 FROM chats WHERE id = ?1)";
    run(db, sql, (chat.0, &draft.text, list_json(&draft.pastes)?))?;
    Ok(())
}

fn list_json(list: &[impl Serialize]) -> serde_json::Result<Option<String>> {
    (!list.is_empty()).then(|| serde_json::to_string(list)).transpose()
}

fn put(db: &Connection, chat: ChatId, message: &Message) -> Result<(), Error> {
    let Some(mut stored) = read::message(db, message.id)? else {
        return insert(db, chat, message);
    };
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
    run(
        db,
        "INSERT INTO messages (id, chat, parent, created, reply, text, attachments, reasoning, pastes)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            message.id.0,
            chat.0,
            message.parent.map(|parent| parent.0),
            message.created.as_millisecond(),
            reply_json(message)?,
            &message.text,
            list_json(&message.attachments)?,
            &message.reasoning,
            list_json(&message.pastes)?,
        ),
    )?;
    index(db, message)
}

fn seq(db: &Connection, id: MessageId) -> rusqlite::Result<Option<i64>> {
    let mut select = db.prepare_cached("SELECT seq FROM messages WHERE id = ?")?;
    select.query_row([id.0], |row| row.get(0)).optional()
}

fn index(db: &Connection, message: &Message) -> Result<(), Error> {
    let terms = index_terms(&read::searched_text(message));
    Ok(seq(db, message.id)?.map_or(Ok(()), |seq| index::put(db, seq, &terms))?)
}

/// Erases messages that are [`index::together`].
fn erase(db: &Connection, seqs: &[i64]) -> rusqlite::Result<()> {
    index::erase(db, seqs)?;
    seqs.iter().try_for_each(|seq| run(db, "DELETE FROM messages WHERE seq = ?", [seq]).map(drop))
}

fn erase_if_empty(db: &Connection, chat: ChatId) -> rusqlite::Result<()> {
    if !db.prepare_cached("SELECT 1 FROM messages WHERE chat = ?")?.exists([chat.0])? {
        run(db, "DELETE FROM drafts WHERE chat = ?", [chat.0])?;
        run(db, "DELETE FROM chats WHERE id = ?", [chat.0])?;
    }
    Ok(())
}

/// Erases the newest messages of deleted `chats`, and says whether nothing is left to do.
///
/// Rewriting a table of the index is most of the work, so that is done once for all of them.
pub(super) fn erase_some(db: &Connection, chats: &[ChatId]) -> Result<bool, Error> {
    let mut select = db.prepare_cached("SELECT seq FROM messages WHERE chat = ?")?;
    let (mut doomed, mut seqs) = (Vec::new(), Vec::<i64>::new());
    for &chat in chats {
        // Time 0 puts it past restoring, and lets any copy of the app finish the job.
        let sql = "UPDATE chats SET deleted = 0 WHERE id = ? AND deleted IS NOT NULL";
        if run(db, sql, [chat.0])? > 0 {
            doomed.push(chat);
            for seq in select.query_map([chat.0], |row| row.get(0))? {
                seqs.push(seq?);
            }
        }
    }
    seqs.sort_unstable();
    let newest = seqs.chunk_by(index::together).next_back().unwrap_or(&[]);
    erase(db, newest)?;
    doomed.into_iter().try_for_each(|chat| erase_if_empty(db, chat))?;
    Ok(newest.len() == seqs.len())
}
