use super::*;
use crate::theme::{Background, Depth};

const SAMPLE: &str = "# Title\n\nSome **bold**, `code` and a [link](https://example.com).\nNext line\n\
    - one\n  - nested 世界\n- [x] two\n\n1. first\n\n   ```sh\n   echo \"a\"\n\n   ls\n   ```\n1. second\n\n\
    > quoted\n>\n> more\n\n```rust\nfn main() {\n\tlet s = \"é\"; // 👩‍💻\n}\n```\n---\n\n[ref]: https://example.org\n\n\
    | 名前 | n |\n|---|--:|\n| ok | 1 |\n| ✅ | 22 |";

struct Bench {
    theme: Theme,
    highlighter: Highlighter,
    width: usize,
}

impl Bench {
    fn new(depth: Depth, width: usize) -> Self {
        let theme = Theme::new(depth, Some(Background::DARK));
        Self { theme, highlighter: Highlighter::new(|| {}), width }
    }

    fn rows(&self, document: &mut Document, text: &str, streaming: bool) -> Vec<Line<'static>> {
        let look = Look { width: self.width, theme: &self.theme, highlighter: &self.highlighter };
        document.sync(text, streaming);
        let mut draw = || -> Vec<_> {
            (0..document.chunk_count())
                .flat_map(|i| document.rows(text, i, look).to_vec())
                .collect()
        };
        draw();
        self.highlighter.settle();
        draw()
    }

    fn one_shot(&self, text: &str, streaming: bool) -> Vec<Line<'static>> {
        self.rows(&mut Document::markdown(), text, streaming)
    }

    fn assert_streams_like_one_shot(&self, text: &str, splits: impl Iterator<Item = usize>) {
        let mut streamed = Document::markdown();
        for end in splits {
            let head = &text[..end];
            assert_eq!(self.rows(&mut streamed, head, true), self.one_shot(head, true), "{head:?}");
        }
        assert_eq!(self.rows(&mut streamed, text, false), self.one_shot(text, false), "{text:?}");
    }
}

fn strings(rows: &[Line]) -> Vec<String> {
    rows.iter().map(|row| row.to_string().trim_end().to_owned()).collect()
}

fn shown(text: &str, width: usize) -> Vec<String> {
    strings(&Bench::new(Depth::None, width).one_shot(text, false))
}

fn every_split(text: &str) -> impl Iterator<Item = usize> {
    (0..=text.len()).filter(|&end| text.is_char_boundary(end))
}

#[test]
fn every_kind_of_block() {
    insta::assert_snapshot!(shown(SAMPLE, 40).join("\n"));
}

#[test]
fn streamed_equals_one_shot_at_every_split() {
    let bench = Bench::new(Depth::Indexed, 30);
    bench.assert_streams_like_one_shot(SAMPLE, every_split(SAMPLE));
    let pieces = [
        "\n",
        "\n",
        "\n\n",
        "\r\n",
        "word ",
        "世界",
        "- ",
        "1. ",
        "  ",
        "    ",
        "\t",
        "> ",
        "# ",
        "```",
        "```c\n",
        "~~~\n",
        "| a | b |\n",
        "|---|---|\n",
        "**",
        "`",
        "[a]",
        ": x",
        "---",
        "===",
        "<b>",
        "\x1b",
        "\"",
        "/*",
    ];
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let text: String = (0..40).map(|_| pieces[random.usize(..pieces.len())]).collect();
        bench.assert_streams_like_one_shot(&text, every_split(&text));
    }
}

fn long_blocks() -> [String; 5] {
    let lines = |line: fn(usize) -> String| (0..300).map(line).collect::<String>();
    [
        format!("```c\n{}```\nafter", lines(|n| format!("int w{n};\n"))),
        format!("- item\n  ```\n{}  ```\n- after", lines(|n| format!("  w{n}\n"))),
        format!("| head |\n|---|\n{}\nafter", lines(|n| format!("| w{n} |\n"))),
        lines(|n| format!("- w{n}\n")) + "\nafter",
        lines(|n| format!("w{n} {}", "and so on ".repeat(6))) + "after",
    ]
}

#[test]
fn long_blocks_are_cut_into_chunks_that_lose_nothing() {
    let bench = Bench::new(Depth::None, 50);
    for text in long_blocks() {
        let mut document = Document::markdown();
        let all = strings(&bench.rows(&mut document, &text, false)).join("\n");
        assert!(document.chunk_count() > 1);
        let words: Vec<_> =
            all.split([' ', '\n', ';']).filter(|word| word.starts_with('w')).collect();
        assert_eq!(words, (0..300).map(|n| format!("w{n}")).collect::<Vec<_>>());
        assert!(all.ends_with("after") && !all.contains("```") && !all.contains('|'), "{all}");
        bench.assert_streams_like_one_shot(&text, every_split(&text).step_by(text.len() / 13));
    }
}

#[test]
fn a_comment_keeps_its_colour_across_chunks() {
    let bench = Bench::new(Depth::Indexed, 30);
    let rows = bench.one_shot(&format!("```c\n/*\n{}*/\nreturn", "return\n".repeat(100)), false);
    let ink = |row: usize| rows[row].spans.iter().find(|s| s.content == "return").unwrap().style.fg;
    assert_eq!(ink(100), bench.theme.dim.fg);
    assert_eq!(ink(103), bench.theme.keyword.fg);
}

#[test]
fn finished_lines_do_not_change_and_an_open_fence_is_code() {
    let text = "A paragraph.\n- one\n\n- two\n\nThen:\n```python\nprint(1)\n\nx = 2\n```\nDone.";
    let bench = Bench::new(Depth::None, 40);
    let end = shown(text, 40);
    for split in every_split(text) {
        let mut rows = bench.one_shot(&text[..split], true);
        rows.pop();
        assert_eq!(strings(&rows), end[..rows.len()], "{:?}", &text[..split]);
    }
    assert_eq!(shown("```\nlet x", 20), ["╭", "│ let x"]);
}

#[test]
fn table_columns_line_up_and_the_last_row_shows() {
    let table = "| 名前 | ok |\n|---|---|\n| ✅ | yes |\n| a | ✅";
    assert_eq!(shown(table, 40), ["名前 │ ok", "─────┼────", "✅   │ yes", "a    │ ✅"]);
    assert_eq!(shown(table, 9), ["名前: ✅", "ok: yes", "", "名前: a", "ok: ✅"]);
}

#[test]
fn rows_fit_and_hold_no_control_codes_at_any_width() {
    let text = format!(
        "{SAMPLE}\n\n\x1b[2J &#27;[1m [a](\x1b]0;x)\n```\x1b\n\x07\n```\n{}deep",
        "> ".repeat(50)
    );
    for width in 0..40 {
        for row in Bench::new(Depth::None, width)
            .one_shot(&text.replace("rust", "").replace("sh", ""), false)
        {
            assert!(!row.to_string().contains(char::is_control));
            assert!(width < 14 || row.width() <= width, "{row} at {width}");
        }
    }
}

#[test]
fn code_with_no_fence_keeps_its_indentation() {
    assert_eq!(
        shown("def f(n):\n    if n:\n\t\treturn", 40),
        ["def f(n):", "    if n:", "        return"]
    );
}

#[test]
fn code_is_copied_as_written() {
    let code: Vec<_> = code_blocks(SAMPLE).into_iter().map(|block| block.code).collect();
    assert_eq!(code, ["echo \"a\"\n\nls", "fn main() {\n\tlet s = \"é\"; // 👩‍💻\n}"]);
}

#[test]
fn any_long_text_is_cut_the_same_in_pieces_and_every_chunk_is_drawn() {
    let lines =
        ["", "```", "```c", "  ~~~", "- a", "1. ```", "    b", "|---|", "| é |", "> 世", "\r"];
    let bench = Bench::new(Depth::None, 40);
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut run = || match random.u8(..30) {
            0 => random.choice(["世", "`", "|-", "a "]).unwrap().repeat(random.usize(..5000)),
            kind => {
                let times = if kind < 4 { random.usize(..200) } else { 1 };
                format!("{}\n", random.choice(lines).unwrap()).repeat(times)
            }
        };
        let text = (0..40).map(|_| run()).collect::<String>() + "\n\nTheEnd";
        let (mut whole, mut pieces, mut end) = (Splitter::new(false), Splitter::new(false), 0);
        whole.scan(&text);
        while end < text.len() {
            end = text.ceil_char_boundary(end + random.usize(1..3000));
            pieces.scan(&text[..end]);
        }
        assert_eq!(pieces.chunks, whole.chunks, "seed {seed}");
        let rows = strings(&bench.one_shot(&text, false));
        assert!(rows.last().unwrap().ends_with("TheEnd"), "seed {seed}");
    }
}

#[test]
fn the_marks_in_formulas_and_python_names_are_no_emphasis() {
    for text in ["2*3*4 is 24", "x**2 + y**2", "a*b + c*d", "see __init__.py"] {
        assert_eq!(shown(text, 40), [text]);
    }
    assert_eq!(shown("*a* (**b**) __Two words__ 日本**語**", 40), ["a (b) Two words 日本語"]);
}

#[test]
fn a_wrapped_line_of_code_is_marked() {
    assert_eq!(shown("```\nf(one, two)\ng()", 10)[1..], ["│ f(one,", "↳ two)", "│ g()"]);
}

#[test]
fn a_backslash_goes_only_where_it_escapes_markup() {
    for text in [r"C:\Users\.config", r"\\host\share", r"\{ a \, b \} \\\\ c"] {
        assert_eq!(shown(text, 40), [text]);
    }
    assert_eq!(shown(r"1\. \*a\* b\_c", 40), ["1. *a* b_c"]);
}

#[test]
fn a_link_shows_its_address_unless_that_is_an_anchor() {
    assert_eq!(shown("[Setup](#setup), [more](a.md#b)", 40), ["Setup, more (a.md#b)"]);
}
