//! What of a Markdown text is worth saying, a sentence at a time, also while the text still grows.

use std::ops::Range;

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd};
use unicode_segmentation::UnicodeSegmentation;

/// Words whose full stop is followed by a capital and ends no sentence.
const ABBREVIATIONS: [&str; 10] = ["Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Mt", "vs", "e.g", "i.e"];
/// Inline code is said if it is a name no longer than this, since the sentence would break without it.
const LONGEST_NAME: usize = 40;
/// What is left of markup that is not closed yet, or never is.
const MARKS: [char; 6] = ['*', '_', '`', '~', '|', '#'];

/// All that is worth saying of a user's own text, one sentence a line. People indent their prose, so only
/// a fence marks code there.
pub fn prose(text: &str) -> String {
    let lines: Vec<_> = text.trim_start_matches('\u{feff}').lines().map(str::trim_start).collect();
    whole(&lines.join("\n"))
}

fn whole(markdown: &str) -> String {
    let sentences = Narration::default().advance(markdown, true);
    sentences.into_iter().map(|sentence| sentence + "\n").collect()
}

/// Where each sentence of `text` but the first starts.
fn sentence_starts(text: &str) -> impl Iterator<Item = usize> {
    let is_end = |before: &str| {
        let word = before.split_whitespace().next_back().and_then(|word| word.strip_suffix('.'));
        let word = word.unwrap_or_default().trim_start_matches('(');
        let is_initial = word.len() == 1 && word != "I" && word.starts_with(char::is_uppercase);
        // With no space after it, a mark is part of an address or a formula.
        let is_set_off = before.ends_with(|c: char| c.is_whitespace() || !c.is_ascii());
        is_set_off && !is_initial && !ABBREVIATIONS.contains(&word)
    };
    let starts = text.split_sentence_bound_indices().skip(1).map(|(start, _)| start);
    starts.filter(move |&start| is_end(&text[..start]))
}

/// A place in a text that only ever grows.
#[derive(Clone, Debug, Default)]
pub struct Narration {
    /// The start of the top-level block that it is in, from where the text can be parsed alone.
    block: usize,
    /// How much of the text has been given out.
    read: usize,
}

/// The words of one line, and where each run of them stands in the Markdown.
#[derive(Default)]
struct Line {
    words: String,
    runs: Vec<(Range<usize>, Range<usize>)>,
}

impl Narration {
    /// The sentences that have become certain since the last call. If `is_whole`, all that are left.
    pub fn advance(&mut self, markdown: &str, is_whole: bool) -> Vec<String> {
        let options =
            Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
        let (base, mut line, mut sentences) = (self.block, Line::default(), Vec::new());
        let settled =
            if is_whole { markdown.len() } else { markdown.rfind('\n').map_or(0, |at| at + 1) };
        let (mut depth, mut is_silent) = (0, false);
        let text = markdown.get(base..).unwrap_or_default();
        for (event, source) in Parser::new_ext(text, options).into_offset_iter() {
            let source = base + source.start..base + source.end;
            match &event {
                Event::Start(tag) => {
                    if depth == 0 && source.start < settled {
                        self.block = markdown[..source.start].rfind('\n').map_or(0, |at| at + 1);
                    }
                    depth += 1;
                    is_silent |= matches!(
                        tag,
                        Tag::CodeBlock(_) | Tag::Link { link_type: LinkType::Autolink, .. }
                    );
                }
                Event::End(_) => (depth, is_silent) = (depth - 1, false),
                _ => {}
            }
            match event {
                _ if is_silent || source.end <= self.read && line.words.is_empty() => {}
                Event::Text(words) => line.push(&words, source, self.read),
                Event::Code(name) if is_name(&name) => line.push(&name, source, self.read),
                Event::End(TagEnd::TableCell) => line.push(", ", source.end..source.end, 0),
                // A line that was only wrapped.
                Event::SoftBreak
                    if markdown[source.end..].trim_start().starts_with(char::is_lowercase) =>
                {
                    line.push(" ", source, self.read)
                }
                event if ends_line(&event) => {
                    let Some(end) = line.runs.last().map(|(_, source)| source.end) else {
                        continue;
                    };
                    if end > settled {
                        break;
                    }
                    self.read = end;
                    sentences.extend(split(&std::mem::take(&mut line).words));
                }
                _ => {}
            }
        }
        if let Some((length, read)) = line.finished_part() {
            self.read = read;
            sentences.extend(split(&line.words[..length]));
        }
        sentences
    }
}

impl Line {
    /// Leaves out what comes before `read`.
    fn push(&mut self, words: &str, source: Range<usize>, read: usize) {
        let skipped = read.saturating_sub(source.start);
        if skipped > 0 && words.len() != source.len() {
            return;
        }
        let start = self.words.len();
        self.words += words.get(skipped..).unwrap_or(words);
        self.runs.push((start..self.words.len(), source.start + skipped..source.end));
    }

    /// Of a line that still grows, the length of its whole sentences and where the rest starts.
    fn finished_part(&self) -> Option<(usize, usize)> {
        // What follows may turn out to be code, a tag or a link's address.
        let certain = self.words.find(['`', '<', '[']).unwrap_or(self.words.len());
        let words = &self.words[..certain];
        // Until the next one has a letter, more could join the two.
        let starts = sentence_starts(words).filter(|&at| words[at..].contains(char::is_alphabetic));
        let start = starts.last()?;
        let (run, source) = self.runs.iter().find(|(run, _)| run.contains(&start))?;
        let is_verbatim = run.len() == source.len();
        (is_verbatim || start == run.start).then(|| (start, source.start + start - run.start))
    }
}

fn is_name(code: &str) -> bool {
    let name = code.trim_end_matches("()");
    name.len() <= LONGEST_NAME && name.chars().all(|c| c.is_alphanumeric() || "_-. ".contains(c))
}

fn ends_line(event: &Event) -> bool {
    use TagEnd::*;
    matches!(
        event,
        Event::SoftBreak
            | Event::HardBreak
            | Event::Start(Tag::List(_) | Tag::Paragraph | Tag::Heading { .. })
            | Event::End(Paragraph | Heading(_) | Item | TableHead | TableRow | CodeBlock)
    )
}

fn split(line: &str) -> Vec<String> {
    let bounds: Vec<_> = [0].into_iter().chain(sentence_starts(line)).chain([line.len()]).collect();
    let sentences = bounds.array_windows().map(|&[start, end]| tidy(&line[start..end]));
    sentences.filter(|sentence| sentence.contains(char::is_alphanumeric)).collect()
}

fn tidy(sentence: &str) -> String {
    let words = sentence.split_whitespace().filter(|word| !word.contains("://"));
    // A star alone multiplies, and C# is a name.
    let words = words.map(|word| match word {
        "*" => word,
        _ => word.trim_start_matches(MARKS).trim_end_matches(&MARKS[..MARKS.len() - 1]),
    });
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join(" ").trim_end_matches([',', ' ']).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLY: &str = "# A *plan*\n\nAsk Dr. Who, e.g. Monday. Use **`rev`** here! It costs $3.50 \
        &amp; more. See [the docs. Now](https://a.b/c?D=e) or <https://x.y> at https://z.y/?Q.\n\n\
        ```rust\nlet a = 1. Secret;\n\nb()\n```\n\n1. Don't run `a[0]. B;` twice. Ever\n   - Nested\n\n\
        2. 2 * 3 in C#\n\n       indented. Secret\n\n> Quoted <b>twice</b>\n\n---\n\n你好。再见";

    #[test]
    fn code_markup_and_addresses_are_left_out() {
        let said = "A plan\nAsk Dr. Who, e.g. Monday.\nUse rev here!\nIt costs $3.50 & more.\n\
            See the docs.\nNow or at\nDon't run twice.\nEver\nNested\n2 * 3 in C#\nQuoted twice\n\
            你好。\n再见\n";
        assert_eq!(whole(REPLY), said);
        assert_eq!(prose("| a | b |\n|---|---|\n| 1 | 2 |"), "a, b\n1, 2\n");
        assert_eq!(prose("```\nonly code\n```\n***\n"), "");
    }

    #[test]
    fn a_wrapped_line_goes_on_and_a_verse_does_not() {
        for end in ["\n", "\r\n"] {
            let text =
                "It was late, and\n  the rain had\nstopped. Roses are red\nViolets are blue\n";
            let said = "It was late, and the rain had stopped.\nRoses are red\nViolets are blue\n";
            assert_eq!(prose(&text.replace('\n', end)), said);
        }
    }

    #[test]
    fn a_users_indented_text_is_said() {
        let text = "\u{feff}# One\n\n\tTwo.\n\n    Three.\n    ```\n    code\n    ```\n";
        assert_eq!(prose(text), "One\nTwo.\nThree.\n");
    }

    #[test]
    fn a_sentence_is_given_as_soon_as_the_next_begins() {
        let mut narration = Narration::default();
        assert_eq!(narration.advance("One. ", false), [""; 0]);
        assert_eq!(narration.advance("One. T", false), ["One."]);
        assert_eq!(narration.advance("One. Two:\n```\nlet", false), ["Two:"]);
    }

    #[test]
    fn however_it_streams_the_same_is_said() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut narration, mut said, mut end) = (Narration::default(), Vec::new(), 0);
            while end < REPLY.len() {
                end = REPLY.ceil_char_boundary(end + random.usize(1..=1 + seed as usize));
                said.extend(narration.advance(&REPLY[..end], false));
            }
            said.extend(narration.advance(REPLY, true));
            assert_eq!(said.join("\n") + "\n", whole(REPLY), "seed {seed}");
        }
    }

    #[test]
    fn no_markdown_makes_it_panic_or_say_a_word_twice() {
        let parts =
            "\n,\n\n,\r\n,. ,! ,```,`,*,**,- ,1. ,> ,|,|-|,    ,\t,[,](,),<,>,&amp;,\\,é,。,#,=";
        let parts: Vec<_> = parts.split(',').collect();
        for seed in 0..1500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut narration, mut text, mut said) = (Narration::default(), String::new(), vec![]);
            for word in 10..40 {
                text += parts[random.usize(..parts.len())];
                text += &if random.bool() {
                    format!("{}x{word}", random.choice(['W', 'w']).unwrap())
                } else {
                    String::new()
                };
                said.extend(narration.advance(&text, word == 39));
            }
            let said = said.concat();
            assert!((10..40).all(|word| said.matches(&format!("x{word}")).count() < 2), "{text:?}");
        }
    }
}
