//! Numbers as people read them.

use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};
pub use prompt::size as bytes;
use protocol::{Failure, Remote, Stats};

/// The time today, the weekday this week, and otherwise the date.
pub fn moment(then: Timestamp, now: &ZonedDateTime) -> String {
    let then = then.to_zoned_datetime(now.time_zone().clone());
    let pattern = match (now.date() - then.date()).get_days() {
        0 => "today %H:%M",
        1 => "yesterday",
        2..7 => "%A",
        _ if then.year() == now.year() => "%-d %b",
        _ => "%-d %b %Y",
    };
    then.strftime(pattern).to_string()
}

/// `12,345`.
pub fn number(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1000), number % 1000),
    }
}

/// `1 line`, `2 lines`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        ..10 => format!("{:.1} s", duration.as_secs_f32()),
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// `0:07`, `1:02:03`.
pub fn clock(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}

pub fn speed(tokens_a_second: f64) -> String {
    format!("{tokens_a_second:.*} tok/s", usize::from(tokens_a_second < 10.0))
}

/// What drafts gained, if that is worth a mention.
pub fn gain(stats: &Stats) -> Option<String> {
    stats.draft_gain.filter(|&gain| gain > 1.05).map(|gain| format!("drafts {gain:.1}×"))
}

/// An error's words with a capital, unless they start with a name such as `config.json`.
pub fn sentence(words: &str) -> String {
    let mut words = words.trim().to_owned();
    let is_word = |(first, _): (&str, _)| first.bytes().all(|b| b.is_ascii_lowercase());
    if words.split_once(' ').is_some_and(is_word) {
        words[..1].make_ascii_uppercase();
    }
    words
}

/// The cause, then what to try.
pub fn failure(failure: &Failure) -> String {
    format!("{}. {}", sentence(failure.message.trim_end_matches(['.', '\n'])), failure.advice)
}

pub fn host(remote: &Remote) -> &str {
    config::host(&remote.url).unwrap_or(&remote.name)
}

/// A model's name without its owner or folder. A remote one's stays whole, to show where it is.
pub fn model(name: &str) -> &str {
    if name.split('/').next().is_some_and(|first| first.contains(':')) {
        return name;
    }
    name.trim_end_matches('/').rsplit('/').next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_as_exact_as_they_are_recent() {
        let at = |time: &str| time.parse::<Timestamp>().unwrap();
        let now = at("2026-03-12T00:30+02:00")
            .to_zoned_datetime(jiff::tz::TimeZone::fixed(jiff::tz::offset(2)));
        for (then, shown) in [
            ("2026-03-11T22:05Z", "today 00:05"),
            ("2026-03-11T21:59Z", "yesterday"),
            ("2026-03-09T12:00Z", "Monday"),
            ("2026-01-05T12:00Z", "5 Jan"),
            ("2025-12-24T12:00Z", "24 Dec 2025"),
        ] {
            assert_eq!(moment(at(then), &now), shown);
        }
    }
}
