//! A record, its line in the file, and filters for it.

use std::fmt;

use tracing::Level;

/// One line of the log: `TIME LEVEL PID SOURCE: MESSAGE key=value…`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Local time with its offset, such as `2027-01-02T11:33:53.120+01:00`.
    pub time: String,
    pub level: Level,
    pub pid: u32,
    /// The crate that wrote it.
    pub source: String,
    /// The request that it concerns, such as `4711-2`.
    pub request: Option<String>,
    /// The message and its other fields. Its only control code is the line feed.
    pub text: String,
}

const REQUEST: &str = "request=";

impl Record {
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let mut rest = line;
        let mut word = || {
            let (word, after) = rest.trim_start().split_once(' ')?;
            rest = after;
            Some(word)
        };
        let (time, level, pid, source) = (word()?, word()?, word()?, word()?);
        let request = rest.strip_prefix(REQUEST).and_then(|rest| rest.split_once(' '));
        Some(Self {
            time: printable(time),
            level: level.parse().ok()?,
            pid: pid.parse().ok()?,
            source: printable(source.strip_suffix(':')?),
            request: request.map(|(id, _)| printable(id)),
            text: unescape(request.map_or(rest, |(_, text)| text)),
        })
    }

    /// The line as the file holds it.
    pub(crate) fn to_line(&self) -> String {
        self.to_string().replace('\\', r"\\").replace('\n', r"\n") + "\n"
    }

    /// `11:33:53`
    pub fn clock(&self) -> &str {
        self.time.get(11..19).unwrap_or(&self.time)
    }
}

/// Spells out every control code but the line feed.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

fn unescape(text: &str) -> String {
    let parts: Vec<_> = text.split(r"\\").map(|part| part.replace(r"\n", "\n")).collect();
    printable(&parts.join("\\"))
}

/// The whole record, which takes several lines if its text does.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:5} {} {}: ", self.time, self.level, self.pid, self.source)?;
        if let Some(request) = &self.request {
            write!(f, "{REQUEST}{request} ")?;
        }
        f.write_str(&self.text)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    /// The least severe level to keep.
    pub level: Level,
    pub request: Option<String>,
    /// Text to find in a record's message, source or request, in any case.
    pub search: String,
}

impl Default for Filter {
    fn default() -> Self {
        Self { level: Level::TRACE, request: None, search: String::new() }
    }
}

impl Filter {
    pub fn keeps(&self, record: &Record) -> bool {
        let search = self.search.to_lowercase();
        let fields = [&record.text, &record.source].into_iter().chain(&record.request);
        record.level <= self.level
            && (self.request.is_none() || self.request == record.request)
            && (search.is_empty() || fields.into_iter().any(|f| f.to_lowercase().contains(&search)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_its_line_and_no_line_yields_a_control_code() {
        let pieces =
            ["\\", "n", "\n", "\r", "\x1b[2J", "\u{9b}", " ", ":", "é", "7", "INFO", REQUEST];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String =
                (0..random.usize(..12)).filter_map(|_| random.choice(pieces)).collect();
            let (time, source, request) = ("now".into(), "tui".into(), Some("7-1".into()));
            let record = Record {
                time,
                level: Level::INFO,
                pid: 7,
                source,
                request,
                text: printable(&text),
            };
            let line = record.to_line();
            assert_eq!(line.find('\n'), Some(line.len() - 1));
            assert_eq!(Record::parse(line.trim_end_matches('\n')), Some(record));

            let forged = Record::parse(&format!("{text} INFO 7 {text}: {text}"));
            let shown =
                forged.map(|record| record.to_string() + record.clock()).unwrap_or_default();
            assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
        }
    }
}
