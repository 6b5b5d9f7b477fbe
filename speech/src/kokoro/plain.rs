//! Writes out in words what the dictionary would skip or misread.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

const MONTHS: &str =
    "January February March April June July August September October November December";

#[rustfmt::skip]
const REWRITES: [(&str, &str); 24] = [
    // Soft hyphens, and other marks without width.
    (r"\p{Cf}", ""),
    // The dictionary takes [word](/phonemes/) as an instruction.
    (r"\[", "("),
    (r"\]", ")"),
    (r"\b(\d{1,2}):00\b", "$1 o'clock"),
    (r"\b(\d{1,2}):0(\d)\b", "$1 oh $2"),
    (r"\b(\d{1,2}):(\d\d)\b", "$1 $2"),
    (r"(^|[\s(])(\d{1,2}|\d{4})[-–](\d{1,3}|[12]\d{3})($|[\s,.;)])", "$1$2 to $3$4"),
    (r"(\d0)s\b", "$1's"),
    (r"(\d)[/⁄](\d)", "$1 over $2"),
    (r"(\d) ?\* ?(\d)|×", "$1 times $2"),
    (r"(\w)\^(\w)", "$1 to the power of $2"),
    (r"÷", " divided by "),
    (r"<=|≤", " at most "),
    (r">=|≥", " at least "),
    (r" < ", " less than "),
    (r" > ", " greater than "),
    (r"[-=]>|→", " to "),
    (r"=+", " equals "),
    (r"°C\b", " degrees Celsius"),
    (r"°F\b", " degrees Fahrenheit"),
    (r"°", " degrees "),
    (r"\bvs\b\.?", "versus"),
    (r"ß", "ss"),
    (r"[\s\p{Cc}]+", " "),
];

pub fn plain(text: &str) -> String {
    static PATTERNS: LazyLock<[Regex; REWRITES.len()]> =
        LazyLock::new(|| REWRITES.map(|(pattern, _)| compiled(pattern)));
    static SHORT_MONTH: LazyLock<Regex> =
        LazyLock::new(|| compiled(r"\b([A-Z][a-z]{2,3})\.? (\d)"));
    static LONG_NUMBER: LazyLock<Regex> = LazyLock::new(|| compiled(r"\d{16,}"));

    let unaccented: String = text.nfkd().filter(|&c| !is_combining_mark(c)).collect();
    let text = SHORT_MONTH.replace_all(&unaccented, |found: &Captures<'_>| {
        let month = MONTHS.split(' ').find(|month| month.starts_with(&found[1]));
        month.map_or(found[0].to_owned(), |month| format!("{month} {}", &found[2]))
    });
    let text = LONG_NUMBER.replace_all(&text, |found: &Captures<'_>| {
        found[0].chars().flat_map(|digit| [' ', digit]).collect::<String>()
    });
    let rewrites = PATTERNS.iter().zip(REWRITES);
    let text = rewrites.fold(text.into_owned(), |text, (pattern, (_, words))| {
        pattern.replace_all(&text, words).into_owned()
    });
    text.trim().to_owned()
}

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants")
}
