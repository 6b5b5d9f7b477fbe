use protocol::{Command, Event, FailureKind, FinishReason, Part, PromptInfo};

use super::rig::{Home, Rig, failure, prompt_info, turns};
use crate::{app::Effect, terminal::Input};

fn numbered(lines: std::ops::Range<usize>) -> String {
    lines.map(|n| format!("line {n}.\n")).collect()
}

fn copied(rig: &mut Rig) -> String {
    match rig.app.effects.pop() {
        Some(Effect::Copy { text, .. }) => text,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_failure_shows_under_the_text_so_far_and_a_retry_is_a_branch() {
    let mut rig = Rig::new();
    let first = rig.send("Hi");
    rig.begin(&first, "Hel");
    rig.fail(&first, failure(FailureKind::Backend, "MLX threw: GPU timeout"));
    rig.see("Hel ✗ MLX threw: GPU timeout Try again. ctrl+r retry");
    let second = rig.press("ctrl-r").answer("Hello");
    assert_eq!(turns(&second), ["User: Hi"]);
    rig.see("Hello").see("2/2").press("shift-left").see("GPU timeout").see("1/2");
}

#[test]
fn a_turn_that_failed_with_no_text_leaves_alternating_roles() {
    let mut rig = Rig::new();
    let first = rig.send("One");
    rig.fail(&first, failure(FailureKind::Crash, "killed"));
    assert_eq!(turns(&rig.send("Two")), ["User: One\n\nTwo"]);
}

#[test]
fn a_stopped_reply_keeps_its_text_and_can_be_continued() {
    for key in ["esc", "ctrl-c"] {
        let mut rig = Rig::new();
        let first = rig.send("Count");
        rig.begin(&first, "1, 2");
        rig.see("esc stop").press(key);
        rig.command(|command| (command == Command::Cancel(first.id)).then_some(()));
        rig.finish(&first, FinishReason::Cancelled);
        let second = rig.see("Stopped · alt+n continue").press("alt-n").answer(", 3");
        assert_eq!(turns(&second), ["User: Count", "Assistant: 1, 2"]);
        rig.see("1, 2, 3");
    }
}

#[test]
fn esc_never_quits_or_loses_the_draft_and_ctrl_c_quits_only_twice() {
    let mut rig = Rig::new();
    rig.write("abc").press("esc esc esc ctrl-a ctrl-d");
    assert_eq!((rig.draft(), rig.app.effects.len()), ("bc", 0));
    rig.press("ctrl-c alt-z");
    assert_eq!(rig.draft(), "bc");
    rig.press("ctrl-c ctrl-c");
    assert!(rig.app.effects.is_empty());
    rig.press("ctrl-c ctrl-d");
    assert_eq!(rig.app.effects, [Effect::Quit, Effect::Quit]);
}

#[test]
fn editing_a_message_branches_and_gives_the_draft_back() {
    let mut rig = Rig::new();
    rig.exchange("First", "A");
    rig.exchange("Second", "B");
    rig.write("unsent").press("tab up up up e").write("!").see("Editing");
    assert_eq!(turns(&rig.press("enter").answer("C")), ["User: First!"]);
    assert_eq!(rig.draft(), "unsent");
    rig.see("2/2").press("tab left").see("Second");
}

#[test]
fn messages_and_code_are_copied_exactly() {
    let answer = "Two:\n```make\nall:\n\tcc **a**.c\n```\n```sh\nls\n```";
    let mut rig = Rig::new();
    rig.exchange("a\tb", answer);
    assert_eq!(copied(rig.press("alt-c")), answer);
    assert_eq!(copied(rig.write("/code 2").press("enter")), "ls");
    assert_eq!(copied(rig.press("tab b enter")), "all:\n\tcc **a**.c");
    assert_eq!(copied(rig.press("up c")), "a\tb");
}

#[test]
fn the_view_stays_put_while_a_reply_streams_and_follows_again_at_the_end() {
    let mut rig = Rig::new();
    let request = rig.send("Go");
    rig.begin(&request, &numbered(0..300));
    let top = |rig: &mut Rig| rig.screen().lines().take(15).collect::<Vec<_>>().join("\n");
    let before = top(rig.press("pageup"));
    rig.stream(&request, Part::Answer, &numbered(300..310));
    assert_eq!(top(&mut rig), before);
    rig.press("pagedown pagedown");
    rig.stream(&request, Part::Answer, &numbered(310..400));
    rig.see("line 399.").app.input(Input::Wheel(-2));
    assert!(!rig.shows("line 399."));
}

#[test]
fn paging_passes_every_line_once_in_both_directions() {
    let mut rig = Rig::new();
    rig.exchange("a", &format!("```\n{}```\n{}", numbered(0..120), numbered(120..130)));
    rig.exchange("b", &numbered(130..250));
    for (start, key) in [("ctrl-home", "pagedown"), ("ctrl-end", "pageup")] {
        let mut seen = rig.press(start).screen();
        (0..20).for_each(|_| seen += &rig.press(key).screen());
        assert!((0..250).all(|n| seen.contains(&format!("line {n}."))), "{seen}");
    }
}

#[test]
fn reasoning_is_folded_and_can_be_opened_or_turned_off() {
    let mut rig = Rig::new();
    let request = rig.send("2+2?");
    rig.begin(&request, "");
    rig.stream(&request, Part::Reasoning, "hmm, carry the one");
    rig.see("▸ Reasoning for").stream(&request, Part::Answer, "Four");
    rig.finish(&request, FinishReason::Stop);
    assert!(!rig.see("▸ Reasoned for").shows("carry"));
    rig.press("alt-o").see("│ hmm, carry the one Four").press("alt-t").see("Reasoning is off");
    assert!(matches!(rig.send("3+3?").input, protocol::Input::Chat { reasoning: Some(false), .. }));
}

#[test]
fn a_line_marks_where_the_context_starts_and_a_merged_system_prompt_is_told_once() {
    let mut rig = Rig::ready(Home::new("system = 'Be brief.'"), |_| ());
    rig.exchange("Old", "A");
    for told in [true, false] {
        let request = rig.send("New");
        assert_eq!(turns(&request)[0], "System: Be brief.");
        let prompt =
            PromptInfo { dropped_messages: 2, system_prompt_merged: true, ..prompt_info() };
        rig.app.hear(Event::Started { id: request.id, prompt });
        rig.finish(&request, FinishReason::Stop);
        assert_eq!(rig.shows("no system role"), told);
    }
    let mut rig = rig.reopen();
    let screen = rig.screen();
    let at = |words| screen.find(words).unwrap();
    assert!(at("› Old") < at("no longer sees") && at("no longer sees") < at("› New"));
    let larger = protocol::ModelInfo { context: 4096, ..rig.app.models.loaded.clone().unwrap() };
    rig.app.hear(Event::Loaded(larger));
    assert!(!rig.shows("no longer sees"));
}

#[test]
fn a_message_that_cannot_fit_returns_to_the_draft() {
    let mut rig = Rig::new();
    rig.exchange("Hi", "Hello");
    let long = numbered(0..500);
    let request = rig.send(&long);
    rig.write("also");
    rig.fail(
        &request,
        failure(FailureKind::TooLong, "it takes 3000 tokens of 2048").concerning("context"),
    );
    rig.see("3000 tokens of 2048").see("[pasted 500 lines");
    assert_eq!((rig.draft(), rig.app.chat.messages().len()), (&*format!("{long}\nalso"), 2));
    rig.press("f2").see("▌ context");
}

#[test]
fn enter_during_a_reply_sends_when_it_ends() {
    let mut rig = Rig::new();
    let first = rig.send("One");
    rig.begin(&first, "A");
    rig.write("Two").press("enter").see("Sends when the reply ends").assert_nothing_asked();
    rig.finish(&first, FinishReason::Stop);
    assert_eq!(turns(&rig.next_request()), ["User: One", "Assistant: A", "User: Two"]);
}

#[test]
fn a_halted_engine_says_why_and_restarts_on_one_key() {
    for key in ["f5", "ctrl-r"] {
        let mut rig = Rig::new();
        let request = rig.send("Hi");
        rig.fail(&request, failure(FailureKind::Backend, "threw"));
        rig.app.hear(Event::Halted(failure(FailureKind::Halted, "stopped after 8 failures")));
        rig.see("Stopped after 8 failures").press(key);
        rig.command(|command| (command == Command::Restart).then_some(()));
        assert!(!rig.shows("8 failures"));
    }
}

#[test]
fn a_timer_runs_only_while_something_is_happening() {
    let mut rig = Rig::new();
    let request = rig.send("Hi");
    assert!(rig.app.tick_interval().is_some());
    rig.finish(&request, FinishReason::Stop);
    assert!(rig.press("f2").app.tick_interval().is_some());
    assert_eq!(rig.press("esc alt-n").app.tick_interval(), None);
}

#[test]
fn a_reply_that_is_cut_off_names_its_limit() {
    for (most, limit) in [(41, "Cut off at max_tokens"), (500, "Cut off by a full context")] {
        let mut rig = Rig::ready(Home::new(&format!("sampling.max_tokens = {most}")), |_| ());
        let request = rig.send("Count");
        rig.begin(&request, "1, 2");
        rig.finish(&request, FinishReason::Length);
        rig.see(limit);
    }
}

#[test]
fn a_long_message_shows_its_start_and_its_end() {
    for lines in [20, 5000] {
        let mut rig = Rig::new();
        rig.resize(80, 40).paste(&"a\n".repeat(9)).paste("middle\n").paste(&"b\n".repeat(lines));
        rig.write("Why?").press("enter").answer("A");
        assert!(rig.shows("in all b b Why?") && !rig.shows("middle"), "{}", rig.screen());
    }
}

#[test]
fn a_reply_that_fills_the_context_is_continued_only_if_older_turns_can_make_room() {
    let mut rig = Rig::new();
    let stats = protocol::Stats { prompt_tokens: 2000, reply_tokens: 48, ..Default::default() };
    let fill = |rig: &mut Rig, dropped_messages| {
        let id = rig.send("Count").id;
        rig.app
            .hear(Event::Started { id, prompt: PromptInfo { dropped_messages, ..prompt_info() } });
        rig.app.hear(Event::Text { id, part: protocol::Part::Answer, text: "1, 2".into() });
        rig.app.hear(Event::Finished { id, reason: FinishReason::Length, stats });
    };
    for dropped_messages in [0, 2] {
        fill(&mut rig, dropped_messages);
        rig.see("full context · ctrl+r retry").press("alt-n").see("fills the context");
        rig.assert_nothing_asked();
    }
    fill(&mut rig, 2);
    rig.see("full context · alt+n continue").press("alt-n").next_request();
}
