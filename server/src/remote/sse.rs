//! Reads server-sent events.

use std::io::{self, BufRead, Read};

const MOST_EVENT_BYTES: u64 = 4_000_000;

/// The data of the next event, or `None` at the stream's end. A line that was cut off is dropped.
pub fn next_data(stream: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut stream = stream.take(MOST_EVENT_BYTES);
    let (mut data, mut line) = (Vec::new(), String::new());
    loop {
        line.clear();
        stream.read_line(&mut line)?;
        let Some(whole) = line.strip_suffix('\n') else {
            return match stream.limit() {
                0 => Err(io::Error::other("it sent an event that has no end")),
                _ => Ok((!data.is_empty()).then(|| data.join("\n"))),
            };
        };
        let whole = whole.trim_start_matches('\u{feff}').trim_end_matches('\r');
        match whole.strip_prefix("data:") {
            Some(value) => data.push(value.trim_start().to_owned()),
            None if whole.is_empty() && !data.is_empty() => return Ok(Some(data.join("\n"))),
            None => {}
        }
    }
}
