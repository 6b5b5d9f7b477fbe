//! Keeping one message's Markdown from swallowing the next.

use pulldown_cmark::{Event, Parser, Tag};

/// The starts and ends of the HTML blocks that a blank line does not end.
const RAW_HTML: [(&str, &str); 8] = [
    ("<pre", "</pre>"),
    ("<script", "</script>"),
    ("<style", "</style>"),
    ("<textarea", "</textarea>"),
    ("<?", "?>"),
    ("<!--", "-->"),
    ("<![", "]]>"),
    ("<!", ">"),
];

/// `text` as whole lines, with the end of any code fence or raw HTML that it leaves open.
pub(crate) fn closed(text: &str) -> String {
    let lines = format!("{}\n", text.trim_end_matches('\n'));
    let probe = format!("{lines}\n#");
    let swallower = Parser::new(&probe).into_offset_iter().find(|(event, span)| {
        matches!(event, Event::Start(Tag::CodeBlock(_) | Tag::HtmlBlock)) && span.end == probe.len()
    });
    match swallower.and_then(|(_, span)| closer(probe[span].trim_start())) {
        Some(closer) => format!("{lines}{closer}\n"),
        None => lines,
    }
}

fn closer(block: &str) -> Option<&str> {
    let starts =
        |start: &str| block.get(..start.len()).is_some_and(|b| b.eq_ignore_ascii_case(start));
    match block.chars().next()? {
        '<' => RAW_HTML.iter().find(|(start, _)| starts(start)).map(|&(_, end)| end),
        mark => block.split(|c| c != mark).next(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends_with_heading(text: &str) -> bool {
        let followed = format!("{text}\n## Next\n");
        let events: Vec<_> = Parser::new(&followed).collect();
        matches!(&events[..], [.., Event::Start(Tag::Heading { .. }), Event::Text(title), _] if &**title == "Next")
    }

    #[test]
    fn only_what_is_open_is_closed() {
        for (text, closer) in [
            ("````md\n```\ncode", "````\n"),
            ("<?php\n\necho 1;", "?>\n"),
            ("- ```\n  code\n  ```", ""),
            ("a\n\n    ```", ""),
            ("```\n    ```", "```\n"),
        ] {
            assert_eq!(closed(text), format!("{text}\n{closer}"));
        }
    }

    #[test]
    fn no_text_swallows_the_next_heading_and_none_is_closed_without_need() {
        let pieces = [
            "\n",
            "\n",
            "\n",
            "\n",
            "\r\n",
            "```",
            "```",
            "````",
            "~~~",
            "`",
            " ",
            "  ",
            "    ",
            "\t",
            "\u{a0}",
            "- ",
            "1. ",
            "> ",
            "rust",
            "é",
            "<!--",
            "-->",
            "<?php",
            "<PRE>",
            "<script ",
            "<div>",
            "<![CDATA[",
            "<!DOCTYPE",
            "[a]:",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut closings = 0;
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(..14)).filter_map(|_| random.choice(pieces)).collect();
            let (lines, closed) = (format!("{}\n", text.trim_end_matches('\n')), closed(&text));
            assert!(closed.starts_with(&lines) && ends_with_heading(&closed), "{text:?}");
            assert_eq!(closed == lines, ends_with_heading(&lines), "{text:?}");
            closings += usize::from(closed != lines);
        }
        assert!(closings > 2000, "{closings}");
    }
}
