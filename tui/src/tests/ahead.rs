//! Reading ahead, drafts and the KV cache's file.

use protocol::{Command, Draft, Event, FinishReason, Request, Stats};

use super::rig::{Home, Rig, STATS, turns};

fn read_ahead(rig: &mut Rig) -> Request {
    rig.until("a pause", |rig| {
        rig.screen();
        rig.app.ahead.due().is_none().then_some(())
    });
    rig.command(
        |command| if let Command::ReadAhead(request) = command { Some(*request) } else { None },
    )
}

fn plans_to_read(rig: &mut Rig) -> bool {
    rig.screen();
    rig.app.ahead.due().is_some()
}

#[test]
fn a_pause_reads_exactly_what_enter_then_sends_and_takes_no_fault() {
    let home = Home::new("system = 'Be brief.'");
    let mut rig = Rig::ready(home, |options| options.faults = "ok,eval@1".parse().unwrap());
    rig.exchange("One", "A");
    let file = rig.home.write("notes.txt", "milk");
    let ahead = read_ahead(rig.paste(&format!("See @{file} please")));
    let sent = rig.press("enter").next_request();
    assert!(sent.fault.is_some() && sent.kv_file.is_some() && turns(&sent)[3].contains("milk"));
    assert_eq!(ahead, Request { id: ahead.id, fault: None, ..sent.clone() });

    rig.finish(&sent, FinishReason::Stop);
    assert_eq!(turns(&read_ahead(rig.press("tab home e"))), ["System: Be brief.", "User: One"]);
    assert!(!plans_to_read(&mut rig), "once is enough");
}

#[test]
fn nothing_is_read_for_a_command_during_a_reply_or_when_it_is_off() {
    let mut rig = Rig::new();
    assert!(!plans_to_read(&mut rig) && !plans_to_read(rig.write("/new")));
    assert!(plans_to_read(rig.press("ctrl-u").write("Hi")));
    assert!(!plans_to_read(rig.press("enter").write("More")));
    assert!(!plans_to_read(Rig::ready(Home::new("read_ahead = false"), |_| ()).write("Hi")));
}

#[test]
fn no_save_names_no_kv_file() {
    let mut rig = Rig::ready(Home::new(""), |options| options.save = false);
    assert_eq!(rig.exchange("One", "A").kv_file, None);
    assert_eq!(read_ahead(rig.write("Two")).kv_file, None);
}

#[test]
fn the_draft_follows_its_setting_and_its_gain_shows() {
    let mut rig = Rig::new();
    let request = rig.send("One");
    assert_eq!(request.draft, Draft::Context);
    let stats = Stats { draft_gain: Some(1.62), ..STATS };
    rig.app.hear(Event::Finished { id: request.id, reason: FinishReason::Stop, stats });
    assert_eq!(rig.screen().matches("40 tok/s · drafts 1.6×").count(), 2);

    rig.home.configure("draft = 'acme/absent'");
    rig.see("acme/absent").see("f2 change draft").home.configure("draft = 'none'");
    rig.until("the notice to go", |rig| (!rig.shows("acme/absent")).then_some(()));
    assert_eq!(rig.send("Two").draft, Draft::None);
}
