//! The store and the library on real database files.

mod branches;
mod deleting;
mod export;
mod faults;
mod sample;
mod saving;
mod searching;

use std::{path::PathBuf, time::Duration};

use chats::{Chat, MessageId, Store};
use protocol::{
    Event, Failure, FailureKind, FinishReason, Input, ModelSpec, Part, Request, RequestId, Stats,
};

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().expect("a temporary folder"))
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("chats/chats.db")
    }

    fn store(&self) -> Store {
        Store::open(&self.path()).expect("the store opens")
    }

    fn sql(&self, sql: &str) {
        rusqlite::Connection::open(self.path()).and_then(|db| db.execute_batch(sql)).expect(sql);
    }

    fn files(&self) -> Vec<PathBuf> {
        let folders = ["chats", "chats/copies"].map(|name| self.0.path().join(name));
        let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.is_file()).collect()
    }

    fn copies(&self) -> PathBuf {
        self.path().with_file_name("copies")
    }
}

const STATS: Stats = Stats {
    draft_gain: None,
    prompt_tokens: 12,
    cached_tokens: 0,
    reply_tokens: 11,
    first_token: Duration::from_millis(40),
    decode: Duration::from_millis(100),
};

fn request() -> Request {
    let model = ModelSpec { name: "org/tiny".into(), ..ModelSpec::default() };
    Request::new(model, Input::Chat { messages: Vec::new(), reasoning: None })
}

fn ask(chat: &mut Chat, text: &str) -> MessageId {
    chat.add_user(chat.last().map(|last| last.id), text.into(), Vec::new())
}

fn start(chat: &mut Chat, question: MessageId) -> (MessageId, RequestId) {
    let request = request();
    (chat.add_reply(question, &request), request.id)
}

fn stream(chat: &mut Chat, id: RequestId, text: &str) {
    chat.record(&Event::Text { id, part: Part::Answer, text: text.into() });
}

fn finish(chat: &mut Chat, id: RequestId, reason: FinishReason) {
    chat.record(&Event::Finished { id, reason, stats: STATS });
}

fn fail(chat: &mut Chat, id: RequestId, kind: FailureKind) {
    let failure = Failure::new(kind, "it broke", "Try again.");
    chat.record(&Event::Failed { id, failure, stats: STATS });
}

fn answer(chat: &mut Chat, question: MessageId, text: &str) -> MessageId {
    let (reply, id) = start(chat, question);
    stream(chat, id, text);
    finish(chat, id, FinishReason::Stop);
    reply
}

fn exchange(chat: &mut Chat, question: &str, text: &str) -> MessageId {
    let question = ask(chat, question);
    answer(chat, question, text)
}

fn saved(store: &mut Store, question: &str, text: &str) -> Chat {
    let mut chat = Chat::default();
    exchange(&mut chat, question, text);
    store.save(&mut chat).expect("the chat is saved");
    chat
}

fn texts(chat: &Chat) -> Vec<&str> {
    chat.path().map(|message| message.text.as_str()).collect()
}
