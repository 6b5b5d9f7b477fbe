//! What makes replies start sooner and come faster, on the real engine.

use std::{fs, thread, time::Duration};

use crate::{
    pty::{ENTER, Pty},
    reply, saved_chat, start,
    support::Home,
    take_turn, with_model,
};

fn kv_files(home: &Home) -> usize {
    fs::read_dir(home.paths().kv_caches()).map_or(0, Iterator::count)
}

fn stats(home: &Home, number: usize) -> protocol::Stats {
    reply(home, number).reply.expect("it is a reply").stats
}

fn quit(mut app: Pty) {
    assert!(app.send("\x11").wait().success());
}

#[test]
fn a_draft_is_read_before_enter_and_the_cache_outlasts_the_app_but_not_the_chat() {
    let (_turn, home) = (take_turn(), Home::warm());
    let mut app = start(with_model(&home, 4), 80, 24);
    // Reading ahead shows nothing, so on a slow machine the pause grows until it is long enough.
    let was_read = |turn: &usize| {
        app.paste(&format!("{turn}: {}", "One more apple. ".repeat(25)));
        thread::sleep(Duration::from_millis(600 << turn));
        app.send(ENTER);
        let stats = stats(&home, *turn);
        stats.prompt_tokens > 100 && stats.prompt_tokens - stats.cached_tokens <= 1
    };
    let turns = (1..=6).find(was_read).expect("a draft was read ahead");
    quit(app);

    home.write_config("read_ahead = false");
    let mut command = with_model(&home, 4);
    command.arg("-c");
    let mut app = start(command, 80, 24);
    app.see("apple").send("Thanks.\r");
    assert!(stats(&home, turns + 1).cached_tokens > 100);
    assert_eq!(kv_files(&home), 1);
    app.send("/delete\r").see("Deleted");
    quit(app);
    assert_eq!(kv_files(&home), 0);
}

#[test]
fn no_save_leaves_no_chat_and_no_cache() {
    let (_turn, home) = (take_turn(), Home::warm());
    let mut command = with_model(&home, 4);
    command.arg("--no-save");
    let mut app = start(command, 80, 24);
    app.paste(&"One more apple. ".repeat(50)).send(ENTER).see(" tok/s").see("tab select");
    assert_eq!(kv_files(&home), 0);
    quit(app);
    assert!(saved_chat(&home).is_none());
}

#[test]
fn drafts_are_tried_and_change_nothing_in_the_reply() {
    let (_turn, home) = (take_turn(), Home::warm());
    let mut app = start(with_model(&home, 40), 80, 24);
    let sentence =
        "The quick brown fox jumps over the lazy dog while the cat sleeps under the old table.";
    app.send(&format!("Repeat this exactly: {sentence}\r"));
    assert!(stats(&home, 1).draft_gain.is_some());
    app.send("/settings draft\r").send("\r\x15none\r").see("draft none config").send("\x1bOQ\x12");
    assert_eq!(stats(&home, 2).draft_gain, None);
    assert_eq!(reply(&home, 1).text, reply(&home, 2).text);
}
