//! HTTP by hand, so that a test can send anything and leave at any point.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};

pub use crate::support::PATIENCE;
use crate::support::eventually;

pub const CHAT: &str = "/v1/chat/completions";

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    eventually("the server", || holds().then_some(()));
}

/// A chat request that says `text`, with `fields` added.
pub fn saying(text: &str, fields: Value) -> Value {
    let mut body = json!({ "messages": [{ "role": "user", "content": text }] });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

#[derive(Clone)]
pub struct Client {
    pub address: String,
}

impl Client {
    pub fn of(url: &str) -> Self {
        let port = url.trim().trim_end_matches("/v1").rsplit(':').next().unwrap();
        Self { address: format!("127.0.0.1:{port}") }
    }

    /// `headers` replace the Host and Content-Length that it would send.
    pub fn send(&self, start: &str, headers: &[&str], body: &[u8]) -> Connection {
        let has = |name: &str| headers.iter().any(|header| header.starts_with(name));
        let mut lines = vec![format!("{start} HTTP/1.1")];
        lines.extend((!has("Host")).then(|| format!("Host: {}", self.address)));
        if !has("Content-Length") && !has("Transfer-Encoding") {
            lines.push(format!("Content-Length: {}", body.len()));
        }
        lines.extend(headers.iter().map(ToString::to_string));
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(&[(lines.join("\r\n") + "\r\n\r\n").as_bytes(), body].concat()).unwrap();
        Connection(BufReader::new(stream))
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send(&format!("GET {path}"), &[], b"").answer()
    }

    pub fn begin(&self, path: &str, body: &Value) -> Connection {
        self.send(&format!("POST {path}"), &[], body.to_string().as_bytes())
    }

    pub fn post(&self, path: &str, body: &Value) -> Answer {
        self.begin(path, body).answer()
    }

    pub fn chat(&self, text: &str, fields: Value) -> Answer {
        self.post(CHAT, &saying(text, fields))
    }

    pub fn health(&self) -> Value {
        self.get("/health").json()
    }
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    /// Waits for the status and the headers.
    pub fn answer(mut self) -> Answer {
        let head: Vec<_> =
            std::iter::repeat_with(|| self.line()).take_while(|line| !line.is_empty()).collect();
        let status = head[0].split(' ').nth(1).unwrap().parse().unwrap();
        Answer { status, head, connection: self, unread: Vec::new() }
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.0.read_line(&mut line).unwrap() > 0, "the connection broke off");
        line.trim_end().to_owned()
    }

    fn exactly(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    fn chunk(&mut self) -> Option<Vec<u8>> {
        let length = usize::from_str_radix(&self.line(), 16).unwrap();
        let chunk = self.exactly(length);
        self.line();
        (length > 0).then_some(chunk)
    }
}

pub struct Answer {
    pub status: u16,
    head: Vec<String>,
    connection: Connection,
    unread: Vec<u8>,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn bytes(mut self) -> Vec<u8> {
        match self.header("content-length").map(|length| length.parse().unwrap()) {
            Some(length) => self.connection.exactly(length),
            None => std::iter::from_fn(|| self.connection.chunk()).flatten().collect(),
        }
    }

    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    pub fn json(self) -> Value {
        assert_eq!(self.header("content-type"), Some("application/json"));
        self.text().parse().unwrap()
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        let (status, body) = (self.status, self.json());
        assert_eq!(status, 200, "{body}");
        body
    }

    /// The error, given that it has `status` and OpenAI's shape.
    #[track_caller]
    pub fn error(self, status: u16) -> Value {
        let (got, mut body) = (self.status, self.json());
        assert_eq!(got, status, "{body}");
        let keys: Vec<_> = body["error"].as_object().unwrap().keys().collect();
        assert_eq!(keys, ["message", "type", "param", "code"]);
        body["error"].take()
    }

    /// The next server-sent event. `[DONE]` comes as a string.
    pub fn event(&mut self) -> Option<Value> {
        assert_eq!(self.header("content-type"), Some("text/event-stream"));
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                self.unread.extend(self.connection.chunk()?);
                continue;
            };
            let event = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            match event.trim_end().strip_prefix("data: ") {
                Some("[DONE]") => return Some(json!("[DONE]")),
                Some(data) => return Some(data.parse().unwrap()),
                None => assert!(event.starts_with(':')),
            }
        }
    }

    pub fn events(mut self) -> Vec<Value> {
        std::iter::from_fn(|| self.event()).collect()
    }
}

/// One field of a stream's deltas, put together.
pub fn gathered(chunks: &[Value], field: &str) -> String {
    chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"][field].as_str()).collect()
}

pub fn content(completion: &Value) -> &str {
    completion["choices"][0]["message"]["content"].as_str().unwrap()
}
