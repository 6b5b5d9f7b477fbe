use ratatui::style::Style;

use super::{Edit::*, Motion::*, *};

fn typed(text: &str) -> Editor {
    let mut editor = Editor::default();
    text.chars().for_each(|c| editor.type_char(c));
    editor
}

fn view(editor: &mut Editor, width: usize) -> (Vec<String>, (usize, usize)) {
    let window = editor.window(width, 1000, Style::new());
    (window.rows.iter().map(ToString::to_string).collect(), window.cursor)
}

#[test]
fn the_cursor_moves_and_deletes_by_whole_characters() {
    let mut editor = typed("你好世界");
    editor.edit(Move(Left));
    editor.edit(Delete(Left));
    assert_eq!(view(&mut editor, 20), (vec!["你好界".to_owned()], (4, 0)));
    let mut editor = typed("a👩‍💻e\u{301}🇫🇷");
    for left in ["a👩‍💻e\u{301}", "a👩‍💻", "a", "", ""] {
        editor.edit(Delete(Left));
        assert_eq!(editor.text(), left);
    }
}

#[test]
fn a_paste_keeps_its_lines_and_tabs() {
    let mut editor = Editor::default();
    editor.paste("one\r\ntwo\rth\tree\n");
    assert_eq!(editor.text(), "one\ntwo\nth\tree\n");
    assert_eq!(view(&mut editor, 20).0, ["one", "two", "th    ree", ""]);
}

#[test]
fn a_large_paste_is_one_character_until_it_is_opened() {
    let pasted = "line\n".repeat(20);
    let mut editor = typed("see ");
    editor.paste(&pasted);
    editor.type_char('!');
    assert_eq!(view(&mut editor, 60).0, ["see [pasted 20 lines, 100 B]!"]);
    editor.edit(Move(Left));
    editor.edit(Delete(Left));
    assert_eq!(editor.text(), "see !");
    editor.edit(Undo);
    assert_eq!(editor.text(), format!("see {pasted}!"));
    assert_eq!(view(&mut editor, 60).0.len(), 1);
    editor.unfold();
    assert_eq!(view(&mut editor, 60).0.len(), 21);
}

#[test]
fn readline_keys() {
    let mut editor = typed("cat src/main.rs now");
    for (edit, text) in [
        (Delete(WordLeft), "cat src/main.rs "),
        (Delete(FieldLeft), "cat "),
        (Move(LineStart), "cat "),
        (Yank, "src/main.rs cat "),
        (Delete(WordRight), "src/main.rs  "),
        (Delete(LineEnd), "src/main.rs "),
        (Transpose, "src/main.r s"),
        (Delete(LineStart), ""),
    ] {
        editor.edit(edit);
        assert_eq!(editor.text(), text, "{edit:?}");
    }
}

#[test]
fn undo_takes_back_a_word_at_a_time() {
    let mut editor = typed("one two");
    for (edit, text) in [(Undo, "one"), (Undo, ""), (Undo, ""), (Redo, "one"), (Redo, "one two")] {
        editor.edit(edit);
        assert_eq!(editor.text(), text);
    }
}

#[test]
fn moving_up_and_down_keeps_the_column() {
    let mut editor = typed("abcdef\nx\nabcd");
    view(&mut editor, 20);
    assert!(editor.move_row(-1) && editor.move_row(-1));
    assert_eq!(editor.cursor(), 4);
    assert!(!editor.move_row(-1));
}

#[test]
fn kept_rows_equal_fresh_ones_and_undo_returns_to_nothing() {
    let motions = [Left, Right, WordLeft, WordRight, FieldLeft, LineStart, LineEnd];
    let characters: Vec<_> = "aaaaaabbbb   \n\t世\u{301}".chars().collect();
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut editor, width) = (Editor::default(), random.usize(1..12));
        for _ in 0..300 {
            match random.u8(..30) {
                0..=3 => editor.edit(Move(motions[random.usize(..7)])),
                4 => editor.edit(Delete(motions[random.usize(..7)])),
                5 => editor.edit([Undo, Redo, Transpose, Yank][random.usize(..4)]),
                6 => drop(editor.move_row(random.isize(-1..=1))),
                7 => editor.paste(&"x\n".repeat(random.usize(9..13))),
                _ => editor.type_char(characters[random.usize(..characters.len())]),
            }
            let kept = view(&mut editor, width);
            let mut fresh = Editor::with_text(editor.text());
            (fresh.cursor, fresh.folds) = (editor.cursor, editor.folds.clone());
            assert_eq!(kept, view(&mut fresh, width), "seed {seed}: {:?}", editor.text());
        }
        (0..300).for_each(|_| editor.edit(Undo));
        assert_eq!(editor.text(), "");
    }
}

#[test]
fn pasted_text_stays_pasted_and_typed_text_typed_through_any_edit() {
    let motions = [Left, Right, WordLeft, WordRight, FieldLeft, LineStart, LineEnd];
    for seed in 0..40 {
        let (mut random, mut editor) = (fastrand::Rng::with_seed(seed), Editor::default());
        for _ in 0..200 {
            match random.u8(..14) {
                0..=3 => editor.edit(Move(motions[random.usize(..7)])),
                4 | 5 => editor.edit(Delete(motions[random.usize(..7)])),
                6 | 7 => editor.edit([Undo, Redo, Yank][random.usize(..3)]),
                8 => editor.paste(&"é @\n".repeat(11)),
                9 => editor.unfold(),
                10 if random.u8(..4) == 0 => editor = Editor::restore(&editor.to_draft()),
                _ => editor.type_char('t'),
            }
            let is_right = |(at, c)| editor.is_pasted(at) == (c != 't');
            assert!(editor.text().char_indices().all(is_right), "seed {seed}: {editor:?}");
        }
    }
}

#[test]
fn stored_pastes_that_make_no_sense_are_left_out() {
    let draft = Draft { text: "aébc".into(), pastes: vec![0..2, 1..3, 0..4, 4..5, 5..9] };
    assert_eq!(Editor::restore(&draft).pastes(), [1..3, 4..5]);
}
