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

#[test]
fn a_paste_from_windows_reads_like_any_other() {
    let mut rig = Rig::new();
    assert_eq!(rig.paste("\u{feff}a\r\nb\rc").draft(), "a\nb\nc");
    rig.press("ctrl-f").paste("\u{feff}one\r\ntwo\r\n").see("› one two");
    assert!(rig.screen().contains("› one two"));
}

#[test]
fn what_is_far_too_large_is_refused_before_it_is_saved() {
    let mut rig = Rig::new();
    rig.paste(&"x".repeat(17_000_000)).see("17.0 MB, over the limit of 16.0 MB");
    let text = "word ".repeat(20_000);
    rig.press("f1").paste(&text).see("too much for this field").press("esc");
    rig.paste(&text).press("enter").see("the context holds 2,048 tokens").assert_nothing_asked();
    assert!(rig.app.chat.is_empty() && rig.draft() == text);
    rig.press("f2 enter").write("9000").press("enter").see("Saved; context");
    assert!(!rig.shows("the context holds"));
}

#[test]
fn commands_go_by_other_programs_names_too_and_set_values() {
    let mut rig = Rig::new();
    rig.exchange("One", "A");
    assert!(rig.write("/Clear").press("enter").app.chat.is_empty());
    rig.write("/system Be brief").press("enter").see("did you mean `/settings system`?");
    rig.press("ctrl-u").write("/set system Be brief").press("enter").see("Saved");
    rig.write("/set top_p 7").press("enter").see("it takes a number from 0 to 1");
    assert_eq!(rig.press("up").draft(), "/set top_p 7");
    rig.press("down")
        .write("/set temprature 0")
        .press("enter")
        .see("did you mean `sampling.temperature`?");
    rig.press("esc").write("/set top_k=3").press("enter").see("Saved; top_k");
    assert_eq!(turns(&rig.exchange("Two", "B"))[0], "System: Be brief");
    assert_eq!(rig.write("/quit").press("enter").app.effects, [crate::app::Effect::Quit]);
}

#[test]
fn tab_on_a_name_never_selects_messages_and_a_folder_can_be_sent_as_text() {
    let mut rig = Rig::new();
    rig.exchange("One", "A");
    let file = rig.home.write("docs/Ada's \"notes\".txt", "milk");
    let folder = rig.home.path("docs").display().to_string();
    // No mail is read in between, so Tab comes before the folder's names do.
    rig.resize(200, 24).write(&format!("@{folder}/ada")).press("tab").see(&format!("+ {file}"));
    rig.press("ctrl-u").write(&format!("@{folder}/zz")).press("tab").see("Nothing starts with");
    rig.press("ctrl-u").write(&format!("@{folder} ")).press("enter").see("again sends it as text");
    assert!(!turns(&rig.press("enter").next_request()).concat().contains("milk"));
}

#[test]
fn recalling_passes_over_a_long_message_until_the_cursor_moves() {
    let mut rig = Rig::new();
    rig.exchange("one", "A");
    rig.exchange(&"line\n".repeat(200), "B");
    assert_eq!(rig.press("up up").draft(), "one");
    assert!(rig.press("down tab left up").write("!").draft().ends_with("line!\nline\n"));
}

#[test]
fn a_dropped_file_is_attached_only_after_an_at_sign_and_says_so() {
    let mut rig = Rig::new();
    let dropped = format!("'{}' ", rig.home.write("my notes.txt", "milk"));
    rig.paste(&dropped).see("an @ before it attaches the file");
    assert!(!turns(&rig.press("enter").answer("A")).concat().contains("milk"));
    assert!(turns(&rig.write("@").send(&dropped)).concat().contains("milk"));
}

#[test]
fn a_path_in_a_large_paste_is_never_attached_however_the_paste_comes_back() {
    let mut rig = Rig::new();
    let (private, notes) = (rig.home.write("private", "hidden"), rig.home.write("notes", "milk"));
    let pasted = format!("/new\n{}@{private}\n", "line\n".repeat(11));
    let check = |rig: &mut Rig| {
        let sent = turns(&rig.press("enter").answer("A")).pop().unwrap();
        assert!(
            sent.contains("milk") && sent.contains(&pasted) && !sent.contains("hidden"),
            "{sent}"
        );
    };
    rig.paste(&pasted).write(&format!("@{notes} "));
    let mut rig = rig.reopen();
    check(rig.see("[pasted 13 lines"));
    check(rig.press("up").see("[pasted 13 lines"));
    let mut rig = rig.reopen();
    check(rig.press("up").see("[pasted 13 lines"));
    check(rig.press("alt-e").see("[pasted 13 lines"));
    check(rig.press("up ctrl-a tab"));
    let edited = format!("Well?\n{}", rig.press("up").draft());
    rig.app.edited_outside(Ok(edited));
    check(&mut rig);
    check(rig.press("up"));
}

#[test]
fn tab_finds_a_file_in_the_folders_below_but_not_what_git_ignores() {
    let mut rig = Rig::new();
    for name in [".git/HEAD", "a/b/Export.rs", "a/reexport.rs", "target/export.rs"] {
        rig.home.write(&format!("repo/{name}"), "");
    }
    rig.home.write("repo/.gitignore", "target");
    let repo = rig.home.path("repo").display().to_string();
    rig.resize(200, 24).write(&format!("@{repo}/expo")).press("tab").see("▌ a/b/Export.rs");
    assert!(rig.shows("a/reexport.rs") && !rig.shows("target"));
    assert_eq!(rig.press("enter").draft(), format!("@{repo}/a/b/Export.rs "));
    rig.press("ctrl-u").write(&format!("@{repo}/ree")).press("tab");
    rig.see(&format!("+ {repo}/a/reexport.rs"));
}

#[test]
fn files_that_fit_only_one_at_a_time_are_marked_before_enter() {
    let mut rig = Rig::new();
    rig.app.composer.mentioned = vec!["a".into(), "b".into()];
    rig.app.composer.known_costs = ["a", "b"].map(|name| (name.into(), Ok(Some(1500)))).into();
    assert!(rig.shows("+ a · 1,500 tokens ! b · 1,500 tokens, with the others more than"));
}
