//! Queries: the list, one chat, the history and search.

use std::collections::HashSet;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params_from_iter};
use serde::de::DeserializeOwned;

use super::index;
use crate::{
    Chat, ChatId, Draft, Ending, Error, ErrorKind, Message, MessageId, Preview,
    message::from_millis, search::Query,
};

/// A chat as the list shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub id: ChatId,
    pub title: String,
    /// When its newest message was written.
    pub updated: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hit {
    pub chat: Summary,
    /// For [`Chat::show`]. `None` if the title matched.
    pub message: Option<MessageId>,
    pub preview: Preview,
}

const MESSAGE: &str =
    "m.id, m.parent, m.created, m.text, m.reasoning, m.attachments, m.reply, m.pastes";
const CHATS: &str = "FROM chats WHERE deleted IS NULL ORDER BY updated DESC";

/// A column of JSON, in which NULL stands for nothing.
fn json<T: DeserializeOwned + Default>(row: &Row, column: usize) -> Result<T, Error> {
    let json = row.get::<_, Option<String>>(column)?;
    Ok(json.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default())
}

fn draft_from(row: &Row) -> Result<Draft, Error> {
    Ok(Draft { text: row.get(0)?, pastes: json(row, 1)? })
}

fn message_from(row: &Row) -> Result<Message, Error> {
    Ok(Message {
        id: MessageId(row.get(0)?),
        parent: row.get::<_, Option<i64>>(1)?.map(MessageId),
        created: from_millis(row.get(2)?),
        text: row.get(3)?,
        reasoning: row.get(4)?,
        attachments: json(row, 5)?,
        reply: json(row, 6)?,
        pastes: json(row, 7)?,
    })
}

fn summary_from(row: &Row) -> rusqlite::Result<Summary> {
    Ok(Summary { id: ChatId(row.get(0)?), title: row.get(1)?, updated: from_millis(row.get(2)?) })
}

/// A message's row, which lacks its pieces.
pub(super) fn message(db: &Connection, id: MessageId) -> Result<Option<Message>, Error> {
    let mut select =
        db.prepare_cached(&format!("SELECT {MESSAGE} FROM messages m WHERE id = ?"))?;
    select.query_and_then([id.0], message_from)?.next().transpose()
}

pub(super) fn add_pieces(db: &Connection, message: &mut Message) -> Result<(), Error> {
    let mut select =
        db.prepare_cached("SELECT text, reasoning FROM pieces WHERE message = ? ORDER BY seq")?;
    let mut rows = select.query([message.id.0])?;
    while let Some(row) = rows.next()? {
        message.text += &row.get::<_, String>(0)?;
        message.reasoning += &row.get::<_, String>(1)?;
    }
    Ok(())
}

pub(super) fn list(db: &Connection) -> Result<Vec<Summary>, Error> {
    let mut select = db.prepare_cached(&format!("SELECT id, title, updated {CHATS}"))?;
    Ok(select.query_map([], summary_from)?.collect::<Result<_, _>>()?)
}

/// Also of those that are deleted and not erased yet.
pub(super) fn all_ids(db: &Connection) -> Result<HashSet<ChatId>, Error> {
    let mut select = db.prepare("SELECT id FROM chats")?;
    Ok(select.query_map([], |row| row.get(0).map(ChatId))?.collect::<Result<_, _>>()?)
}

pub(super) fn latest(db: &Connection) -> Result<Option<ChatId>, Error> {
    let sql = format!("SELECT id {CHATS} LIMIT 1");
    Ok(db.query_row(&sql, [], |row| row.get(0)).optional()?.map(ChatId))
}

pub(super) fn load(db: &Connection, id: ChatId) -> Result<Chat, Error> {
    let sql = "SELECT title, created, leaf FROM chats WHERE id = ? AND deleted IS NULL";
    let head = db.query_row(sql, [id.0], |row| row.try_into()).optional()?;
    let (title, created, leaf): (String, i64, Option<i64>) =
        head.ok_or_else(|| Error::new(ErrorKind::NoSuchChat, id))?;

    let sql = format!("SELECT {MESSAGE} FROM messages m WHERE chat = ? ORDER BY seq");
    let mut messages: Vec<_> =
        db.prepare_cached(&sql)?.query_and_then([id.0], message_from)?.collect::<Result<_, _>>()?;
    for message in &mut messages {
        if let Some(reply) = message.reply.as_mut().filter(|reply| reply.ending.is_none()) {
            reply.ending = Some(Ending::Interrupted);
            add_pieces(db, message)?;
        }
    }
    let (created, leaf) = (from_millis(created), leaf.map(MessageId));
    Ok(Chat::restore(id, title, created, draft(db, id)?, messages, leaf))
}

pub(super) fn draft(db: &Connection, id: ChatId) -> Result<Draft, Error> {
    let mut select = db.prepare_cached("SELECT text, pastes FROM drafts WHERE chat = ?")?;
    Ok(select.query_and_then([id.0], draft_from)?.next().transpose()?.unwrap_or_default())
}

pub(super) fn history(db: &Connection, limit: usize) -> Result<Vec<Draft>, Error> {
    let mut select = db.prepare(
        "SELECT m.text, m.pastes FROM messages m CROSS JOIN chats c ON c.id = m.chat
         WHERE m.reply IS NULL AND m.text != '' AND c.deleted IS NULL ORDER BY m.seq DESC",
    )?;
    let mut seen = HashSet::new();
    let sent = select.query_and_then([], draft_from)?;
    let different =
        sent.filter(|one| one.as_ref().map_or(true, |one| seen.insert(one.text.clone())));
    let mut history: Vec<_> = different.take(limit).collect::<Result<_, _>>()?;
    history.reverse();
    Ok(history)
}

/// The chats that were deleted before `cutoff`, or are among `ours` and still deleted.
pub(super) fn deleted(db: &Connection, cutoff: i64, ours: &[ChatId]) -> Result<Vec<ChatId>, Error> {
    let mut select = db.prepare("SELECT id, deleted FROM chats WHERE deleted IS NOT NULL")?;
    let all: Vec<(i64, i64)> = select.query_map([], |r| r.try_into())?.collect::<Result<_, _>>()?;
    let due = all.into_iter().filter(|&(id, when)| when < cutoff || ours.contains(&ChatId(id)));
    Ok(due.map(|(id, _)| ChatId(id)).collect())
}

pub(super) fn search(db: &Connection, query: &Query, limit: usize) -> Result<Vec<Hit>, Error> {
    let in_title = |chat: Summary| {
        query.preview(&chat.title).map(|preview| Hit { chat, message: None, preview })
    };
    let mut hits: Vec<_> = list(db)?.into_iter().filter_map(in_title).take(limit).collect();

    let select = format!("SELECT {MESSAGE}, c.id, c.title, c.updated");
    let in_chat = "CROSS JOIN chats c ON c.id = m.chat WHERE c.deleted IS NULL";
    // Replies that are streaming, or were when their app was killed, are not yet in the index.
    let unfinished = format!(
        "{select} FROM messages m {in_chat}
         AND m.id IN (SELECT message FROM pieces) ORDER BY m.seq DESC"
    );
    let expression = query.index_expression();
    let indexed = index::tables(db)?.map(|table| {
        let sql = format!(
            "{select} FROM {table} CROSS JOIN messages m ON m.seq = {table}.rowid {in_chat}
             AND {table} MATCH ? ORDER BY {table}.rowid DESC"
        );
        (sql, Some(&expression))
    });
    let mut seen = HashSet::new();
    for (sql, expression) in [(unfinished, None)].into_iter().chain(indexed) {
        if hits.len() >= limit {
            break;
        }
        let mut statement = db.prepare_cached(&sql)?;
        let mut rows = statement.query(params_from_iter(expression))?;
        while hits.len() < limit
            && let Some(row) = rows.next()?
        {
            // One unreadable message must not hide the others.
            let Ok(mut message) = message_from(row) else { continue };
            add_pieces(db, &mut message)?;
            if seen.insert(message.id)
                && let Some(preview) = query.preview(&searched_text(&message))
            {
                let (id, updated) = (ChatId(row.get(8)?), from_millis(row.get(10)?));
                let chat = Summary { id, title: row.get(9)?, updated };
                hits.push(Hit { chat, message: Some(message.id), preview });
            }
        }
    }
    Ok(hits)
}

pub(super) fn searched_text(message: &Message) -> String {
    let files = message.attachments.iter().flat_map(|file| ["\n", &file.name, "\n", &file.text]);
    [message.text.as_str()].into_iter().chain(files).collect()
}
