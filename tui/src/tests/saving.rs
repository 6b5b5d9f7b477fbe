use std::fs;

use protocol::FailureKind;

use super::rig::{Home, Rig, failure};

#[test]
fn the_chat_its_error_and_its_draft_come_back() {
    let mut rig = Rig::new();
    rig.exchange("\x1b[2Ja\tb", "\x1b[?1003hok");
    let request = rig.send("More");
    rig.begin(&request, "Half");
    rig.fail(&request, failure(FailureKind::Backend, "it threw"));
    rig.write("unsent");
    let mut rig = rig.reopen();
    rig.see("␛[2Ja    b").see("␛[?1003hok").see("40 tok/s").see("Half ✗ It threw");
    assert_eq!((rig.draft(), &*rig.app.chat.at(0).unwrap().text), ("unsent", "\x1b[2Ja\tb"));
}

#[test]
fn each_chat_keeps_its_own_draft() {
    let mut rig = Rig::new();
    rig.exchange("First", "A");
    rig.write("for the first").press("ctrl-n").write("for a new one");
    rig.press("ctrl-f")
        .see("1 chat")
        .press("enter")
        .see("› for the first")
        .press("ctrl-n")
        .see("› for a new one");
}

#[test]
fn no_save_writes_nothing() {
    let mut rig = Rig::ready(Home::new(""), |options| options.save = false);
    rig.exchange("Secret", "A");
    rig.write("draft").see("Not saved");
    let mut rig = rig.reopen();
    assert!(rig.app.chat.is_empty() && rig.press("up").draft().is_empty());
}

#[test]
fn search_jumps_to_a_hit_deep_in_another_branch() {
    let mut rig = Rig::new();
    let filler = "filler\n\n".repeat(200);
    rig.exchange("Cities", &format!("{filler}go to 東京都 by train\n\n{filler}"));
    rig.press("ctrl-r").answer("Nothing here");
    rig.press("ctrl-n").exchange("Other", "B");
    rig.press("ctrl-f").write("京都").press("enter").see("go to 東京都 by train");
    assert_eq!(rig.write("more trains").draft(), "more trains");
    rig.press("tab").see("┃ go to 東京都 by train");
}

#[test]
fn chats_are_renamed_exported_deleted_and_brought_back() {
    let mut rig = Rig::new();
    rig.exchange("First", "Answer");
    rig.press("ctrl-n ctrl-f")
        .see("1 chat")
        .press("ctrl-r ctrl-u")
        .write("Plans")
        .press("enter")
        .see("▌ Plans");
    let file = rig.home.path("out.md");
    for says in ["Exported to", "exists already"] {
        rig.press("ctrl-s ctrl-u").paste(file.to_str().unwrap()).press("enter").see(says);
    }
    assert!(fs::read_to_string(&file).unwrap().starts_with("# Plans"));
    rig.press("ctrl-x").see("0 chats").press("ctrl-z").see("1 chat").press("enter").see("Answer");

    let file = rig.home.path("my chat.JSON");
    rig.paste(&format!("/export \"{}\"", file.display())).press("enter").see("Exported to");
    assert!(fs::read_to_string(file).unwrap().contains(r#""text": "Answer""#));
    rig.write("/delete").press("enter").see("/undelete brings it back");
    assert!(rig.reopen().app.chat.is_empty());
}

#[test]
fn a_damaged_database_is_reported_and_left_alone_while_chat_goes_on() {
    let home = Home::new("");
    let junk = "not a database ".repeat(100);
    let database = home.write("chats/chats.db", &junk);
    let mut rig = Rig::ready(home, |options| options.continue_latest = true);
    rig.see("is damaged").exchange("Hi", "Hello");
    rig.see("Hello").see("Not saved:").press("ctrl-f").see("is damaged");
    assert!(rig.app.close().is_err());
    assert_eq!(fs::read_to_string(database).unwrap(), junk);
}
