//! Keys, pastes, resizes and colours, as bytes on a real terminal.

use std::fs;

use crate::{
    pty::{CTRL_U, ENTER, Output, Pty},
    reply,
    support::Home,
    unloadable, without_model,
};

fn sent(output: &Output, bytes: &[u8]) -> bool {
    output.bytes.windows(bytes.len()).any(|window| window == bytes)
}

#[test]
fn wide_characters_are_edited_whole() {
    let home = Home::new();
    let mut app = without_model(&home);
    app.send("你好世界\x1b[D\x7f").see("› 你好界 │");
    app.until("the cursor 4 cells into the draft", |output| {
        output.parser.screen().cursor_position() == (21, 4 + 4)
    });
}

#[test]
fn pastes_and_every_newline_key_add_lines_and_send_nothing() {
    let home = Home::new();
    let mut app = without_model(&home);
    app.paste("one\r\ntwo\rthree\n").send("four\nfive\x1b\rsix\x1b[13;2useven");
    app.see("│ › one │ │ two │ │ three │ │ four │ │ five │ │ six │ │ seven │")
        .see("ctrl+j new line");
}

#[test]
fn a_burst_of_keys_and_a_huge_paste_arrive_whole() {
    let home = Home::new();
    let mut app = without_model(&home);
    app.send(&"x".repeat(5000)).send("end").see("xend │").send(CTRL_U);
    app.paste(&"a\tline\n".repeat(150_000)).see("[pasted 150,000 lines, 1.1 MB]");
}

#[test]
fn control_codes_stay_text_and_a_copy_goes_by_osc_52() {
    let home = Home::new();
    let mut command = unloadable(&home);
    command.env("SSH_TTY", "/dev/pts/0");
    let mut app = Pty::spawn(command.clone(), 80, 24);
    app.see("esc dismiss").paste("\x1b[2J\x1b[?1003h").send(ENTER);
    reply(&home, 1);
    app.send("\tkc").see("Asked the terminal to copy the message");
    assert!(
        sent(&app.output(), b"\x1b]52;c;G1syShtbPzEwMDNo") && !sent(&app.output(), b"\x1b[?1003h")
    );
    assert!(app.send("\x11").wait().success());

    command.arg("-c");
    let mut app = Pty::spawn(command, 80, 24);
    assert!(!sent(&app.see("␛[2J␛[?1003h").output(), b"\x1b[?1003h"));
}

#[test]
fn the_screen_survives_tiny_sizes_and_wraps_again() {
    let home = Home::new();
    let mut app = without_model(&home);
    app.send("alpha beta gamma delta").see("alpha beta gamma delta │");
    app.resize(20, 5).see("gamma delta │").see("╭──────────────────╮");
    app.resize(1, 1).send("!").resize(80, 24).see("│ › alpha beta gamma delta! ");
}

#[test]
fn the_terminals_background_chooses_the_colours_and_is_not_typed() {
    for (background, accent) in [("ffff/ffff/ffff", 25), ("0000/0000/0000", 111)] {
        let home = Home::new();
        let mut app = without_model(&home);
        assert!(sent(&app.output(), b"\x1b]11;?"));
        app.send(&format!("a\x1b]11;rgb:{background}\x1b\\b")).see("› ab │");
        let mark = app.output().parser.screen().cell(21, 2).unwrap().fgcolor();
        assert_eq!(mark, vt100::Color::Idx(accent));
    }
}

#[test]
fn no_color_draws_no_colour() {
    let home = Home::new();
    let mut command = unloadable(&home);
    command.env("NO_COLOR", "1");
    let mut app = Pty::spawn(command, 80, 24);
    let output = app.see("esc dismiss").output();
    assert!(!sent(&output, b"38;") && !sent(&output, b"48;"));
}

#[test]
fn the_external_editor_gets_the_terminal_and_the_draft() {
    let home = Home::new();
    let editor = home.path().join("my editor");
    let script =
        "echo \"editing $(cat \"$1\").\"\nread more\n[ \"$more\" ] && echo \" $more\" >> \"$1\"\n";
    fs::write(&editor, script).unwrap();
    let mut command = unloadable(&home);
    command.env("EDITOR", format!("sh '{}'", editor.display()));
    let mut app = Pty::spawn(command, 80, 24);
    app.see("esc dismiss").send("abc\x07").see("editing abc.");
    assert!(app.is_cooked());
    app.send("def\r").see("│ › abc def │");
    app.send("\x07")
        .see("editing abc def.")
        .send(ENTER)
        .see("The text is unchanged")
        .see("│ › abc def │");
}

#[test]
fn a_copy_is_confirmed_only_by_this_machines_clipboard_and_reaches_tmux_either_way() {
    for (ssh, says) in [("/dev/pts/0", "Asked the terminal"), ("", "Copied the message")] {
        let home = Home::new();
        // Links, since a script that was just written may be refused as busy.
        fs::write(home.path().join("load-buffer"), "/bin/cat > buffer").unwrap();
        for (name, program) in
            [("tmux", "/bin/sh"), ("wl-copy", "/bin/cat"), ("pbcopy", "/bin/cat")]
        {
            std::os::unix::fs::symlink(program, home.path().join(name)).unwrap();
        }
        let mut command = unloadable(&home);
        command.env("PATH", home.path());
        for (name, value) in [("TMUX", "1"), ("WAYLAND_DISPLAY", "1"), ("SSH_TTY", ssh)] {
            command.env(name, value);
        }
        command.env_remove("SSH_CONNECTION");
        let mut app = Pty::spawn(command, 80, 24);
        app.see("esc dismiss").send("a é\r");
        reply(&home, 1);
        assert!(sent(&app.send("\tkc").see(says).output(), b"\x1b]52;c;YSDDqQ=="));
        assert_eq!(fs::read_to_string(home.path().join("buffer")).unwrap(), "a é");
    }
}
