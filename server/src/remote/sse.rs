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

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    fn all_data(bytes: &[u8], buffer: usize) -> io::Result<Vec<String>> {
        let mut stream = BufReader::with_capacity(buffer, bytes);
        std::iter::from_fn(|| next_data(&mut stream).transpose()).collect()
    }

    #[test]
    fn events_read_the_same_however_they_are_written_split_or_cut_off() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
            let (end, mut text) = (pick(&["\n", "\r\n"]), pick(&["", "\u{feff}"]).to_owned());
            let mut wanted = Vec::new();
            for _ in 0..6 {
                let data = pick(&["{}", "[DONE]", "é😀", "data: a", ": b", "{\n1}"]);
                text += &pick(&["", ": ping\n", ": ping\n\n", "event: x\nid: 1\n", "\n"])
                    .replace('\n', end);
                data.lines().for_each(|line| text.extend([pick(&["data:", "data: "]), line, end]));
                text += end;
                wanted.push(data);
            }
            assert_eq!(all_data(text.as_bytes(), random.usize(1..40)).unwrap(), wanted, "{text:?}");

            let cut = text.floor_char_boundary(random.usize(..text.len()));
            let got = all_data(&text.as_bytes()[..cut], 8).unwrap();
            let is_whole_lines =
                |(got, want): (&String, &&str)| *got == *want || want.lines().next() == Some(got);
            assert!(got.iter().zip(&wanted).all(is_whole_lines), "{:?}", &text[..cut]);
        }
    }

    #[test]
    fn an_event_without_end_is_an_error() {
        assert!(next_data(&mut BufReader::new(io::repeat(b'a'))).is_err());
    }
}
