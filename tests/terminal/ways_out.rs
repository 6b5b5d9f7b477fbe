//! However the app ends or pauses, the terminal is as it was.

use protocol::{Command, Commands, Handle};
use rustix::process::Signal;

use crate::{
    CTRL_D, eventually,
    pty::{self, Pty},
    reply, saved_chat,
    support::{self, BINARY, Home},
    without_model,
};

#[track_caller]
fn assert_screen_restored(app: &Pty) {
    let output = app.output();
    let screen = output.parser.screen();
    assert!(!screen.alternate_screen() && !screen.hide_cursor());
    assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
    let count =
        |code: &[u8]| output.bytes.windows(code.len()).filter(|bytes| *bytes == code).count();
    assert_eq!(count(b"\x1b[>1u"), count(b"\x1b[<u"), "each push of keyboard modes is popped");
}

#[track_caller]
fn assert_restored(app: &Pty) {
    assert_screen_restored(app);
    assert!(app.is_cooked() && !app.output().parser.screen().bracketed_paste());
}

#[test]
fn keys_that_quit_restore_the_terminal() {
    for keys in [CTRL_D, "\x03\x03", "/exit\r"] {
        let home = Home::new();
        let mut app = without_model(&home);
        assert!(!app.is_cooked() && app.output().parser.screen().alternate_screen());
        assert!(app.send(keys).wait().success());
        assert_restored(&app);
    }
}

#[test]
fn signals_restore_the_terminal_and_keep_the_draft() {
    let home = Home::new();
    let mut draft = String::new();
    for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT] {
        let mut app = without_model(&home);
        app.see(&format!("› {draft}")).send("x");
        draft.push('x');
        support::signal(app.see(&format!("› {draft} │")).pid(), signal);
        app.wait();
        assert_restored(&app);
    }
}

/// Runs itself again in a terminal, with an engine handle that panics on the UI thread.
#[test]
fn a_panic_restores_the_terminal_before_it_is_printed() {
    const INNER: &str = "INSIDE_THE_TERMINAL";
    if std::env::var_os(INNER).is_some() {
        let commands =
            Commands::new(|command| assert!(command != Command::Restart, "a bug in the app"));
        let (_events, events) = tokio::sync::mpsc::unbounded_channel();
        return pty::chat_with(Handle { commands, events }).unwrap();
    }
    let home = Home::new();
    let mut command = pty::command(std::env::current_exe().unwrap(), &home);
    command.args(["a_panic_restores", "--nocapture"]);
    command.env(INNER, "1");
    command.env("RUST_BACKTRACE", "0");
    let mut app = Pty::spawn(command, 80, 24);
    assert!(!app.see("Choose a model").send("\x1b[15~").wait().success());
    assert_restored(app.see("a bug in the app"));
}

#[test]
fn ctrl_z_gives_the_shell_back_and_fg_returns_to_the_draft() {
    let home = Home::new();
    let mut command = pty::command("sh", &home);
    command.arg("-i");
    command.env("APP", BINARY);
    let mut shell = Pty::spawn(command, 80, 24);
    shell.send("\"$APP\" -m .\r").see("esc dismiss").send("abc\x1a");
    shell.until("the shell's word on the job", |output| {
        let screen = output.parser.screen().contents();
        screen.contains("Stopped") || screen.contains("Suspended")
    });
    assert_screen_restored(&shell);
    shell.send("echo $((6 * 7))x\r").see("42x").send("fg\r").see("│ › abc │");
    eventually("raw mode", || (!shell.is_cooked()).then_some(()));
    shell.send("d").see("│ › abcd │").send("\x11");
    shell.until("the app to end", |output| !output.parser.screen().alternate_screen());
    assert!(shell.send("exit\r").wait().success());
}

/// A limit on the size of files stands in for the full disk.
#[test]
fn a_save_that_fails_is_shown_and_ends_in_an_error_with_the_last_good_chat_kept() {
    let home = Home::new();
    let mut command = pty::command("sh", &home);
    command.args(["-c", "trap '' XFSZ; ulimit -f 1000; exec \"$0\" -m .", BINARY]);
    let mut app = Pty::spawn(command, 80, 24);
    app.see("esc dismiss").send("Kept\r");
    reply(&home, 1);
    app.paste(&"too much\n".repeat(200_000)).see("Not saved:").see("full");
    assert_eq!(app.send("\x11").wait().exit_code(), 1);
    assert_restored(app.see("the last changes were not saved"));
    assert_eq!(saved_chat(&home).unwrap().title(), "Kept");
}

#[test]
fn without_a_terminal_it_points_to_run() {
    Home::new().run(&[]).says(1, &["needs a terminal", "mlxchat run"]);
}
