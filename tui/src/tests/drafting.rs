use protocol::FinishReason;

use super::rig::{Home, Rig, turns};

#[test]
fn a_paste_is_one_message_with_its_tabs() {
    let mut rig = Rig::new();
    rig.paste("one\r\ntwo\ra\tb\n").press("ctrl-j alt-enter shift-enter").assert_nothing_asked();
    assert!(rig.screen().contains("a    b"));
    assert_eq!(turns(&rig.press("enter").next_request()), ["User: one\ntwo\na\tb\n\n\n\n"]);
}

#[test]
fn an_unknown_command_is_never_sent_but_paths_and_comments_are() {
    let mut rig = Rig::new();
    rig.write("/modle x").press("enter").see("did you mean `/model`?");
    rig.press("ctrl-u")
        .write("/new idea")
        .press("enter")
        .see("takes nothing")
        .assert_nothing_asked();
    rig.press("ctrl-u");
    for text in ["/etc/hosts is what?", "// why", " /new"] {
        assert_eq!(turns(&rig.exchange(text, "A")).pop().unwrap(), format!("User: {text}"));
    }
}

#[test]
fn commands_complete() {
    let mut rig = Rig::new();
    rig.write("/se").see("/settings").press("tab");
    assert_eq!(rig.draft(), "/settings ");
    rig.write("top_k").press("enter").see("▌ top_k").press("esc").write("/he").press("enter");
    rig.see("Keys and commands");
    assert_eq!(rig.draft(), "");
}

#[test]
fn history_is_recalled_across_launches_without_losing_the_draft() {
    let mut rig = Rig::new();
    rig.exchange("one", "A");
    let mut rig = rig.reopen();
    rig.exchange("two", "B");
    rig.write("new");
    for (key, draft) in
        [("up", "two"), ("up", "one"), ("up", "one"), ("down", "two"), ("down", "new")]
    {
        assert_eq!(rig.press(key).draft(), draft);
    }
    rig.press("up");
    assert_eq!(rig.reopen().draft(), "new");
}

#[test]
fn files_complete_attach_and_are_refused_by_name() {
    let mut rig = Rig::new();
    let notes = rig.home.write("my notes.txt", "\u{feff}milk\r\n");
    let image = rig.home.write("a.png", b"\x89PNG\0");
    rig.resize(200, 24)
        .write(&format!("@{}", notes.trim_end_matches(" notes.txt")))
        .see("my notes.txt")
        .press("tab");
    rig.see(&format!("+ {notes}")).write(&format!("@{image} ")).press("enter").see("Not sent");
    rig.see("a.png cannot be attached: it is binary").assert_nothing_asked();
    let request = rig.press("ctrl-w").press("enter").next_request();
    assert!(turns(&request)[0].starts_with(&format!("User: {notes}:\n```\nmilk\n```")));
    rig.finish(&request, FinishReason::Stop);
    rig.write("ask @ada about @types/node ")
        .press("enter")
        .see("again sends it as text")
        .assert_nothing_asked();
    rig.press("enter").next_request();
}

#[test]
fn keys_are_rebound_while_the_app_runs_and_hints_follow() {
    let mut rig = Rig::ready(Home::new(""), |_| ());
    rig.home
        .configure("temprature = 0.5\n[keys]\nsend = 'ctrl-s'\nnewline = 'enter'\nretyr = 'f9'");
    rig.see("`temprature` is not a setting").see("config.toml:6: `retyr` is not a command");
    rig.write("a").press("enter").write("b").see("ctrl+s send · enter new line");
    assert_eq!(turns(&rig.press("ctrl-s").next_request()), ["User: a\nb"]);
}
