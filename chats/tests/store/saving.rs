use std::{os::unix::fs::PermissionsExt, sync::mpsc, thread, time::Instant};

use chats::{Attachment, Ending, Library};

use chats::Draft;

use super::*;

#[test]
fn everything_about_a_chat_comes_back() {
    let folder = Folder::new();
    let mut chat = Chat::default();
    let file = Attachment { name: "notes.txt".into(), text: "a\0b\r\n".into() };
    let question = chat.add_user(None, "a\tb \x1b[2J \0 ' 🦀".into(), vec![file]);
    let (reply, id) = start(&mut chat, question);
    chat.record(&Event::Text { id, part: Part::Reasoning, text: "hmm".into() });
    thread::sleep(Duration::from_millis(5));
    stream(&mut chat, id, "so far");
    fail(&mut chat, id, FailureKind::Backend);
    chat.set_draft("unsent", &[]);
    chat.rename("Mine");
    folder.store().save(&mut chat).unwrap();

    let loaded = folder.store().latest().unwrap().unwrap();
    assert_eq!(loaded.messages(), chat.messages());
    assert_eq!((loaded.title(), &*loaded.draft().text), ("Mine", "unsent"));
    let details = loaded.get(reply).unwrap().reply.as_ref().unwrap();
    assert!(details.reasoning_time >= Duration::from_millis(5));
    assert_eq!((&*details.model, details.request, details.stats), ("org/tiny", Some(id), STATS));
}

#[test]
fn only_the_owner_can_read_any_of_the_files() {
    let folder = Folder::new();
    let mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    // The database, its two side files, and a copy of each chat.
    for (_, files) in [("new", 4), ("restored from a backup", 5)] {
        let mut store = folder.store();
        saved(&mut store, "q", "a");
        assert_eq!(folder.files().iter().map(mode).collect::<Vec<_>>(), vec![0o600; files]);
        drop(store);
        std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o644)).unwrap();
    }
    assert_eq!(mode(&folder.0.path().join("chats")), 0o700);
}

#[test]
fn the_library_saves_a_streaming_reply_unasked_and_it_can_be_continued() {
    let folder = Folder::new();
    let library = Library::start(folder.path(), |state| panic!("{state:?}")).unwrap();
    let mut chat = Chat::default();
    let question = ask(&mut chat, "q");
    let (reply, id) = start(&mut chat, question);
    for piece in ["", "one ", "two ", "three"] {
        stream(&mut chat, id, piece);
        library.save(&mut chat);
    }
    // What the next launch would find after a kill.
    let mut store = folder.store();
    let patience = Instant::now() + Duration::from_secs(20);
    let mut found = loop {
        match store.latest().unwrap() {
            Some(found) if texts(&found) == ["q", "one two three"] => break found,
            found => assert!(Instant::now() < patience, "{found:?}"),
        }
        thread::sleep(Duration::from_millis(20));
    };
    assert_eq!(found.last().unwrap().ending(), Some(&Ending::Interrupted));
    assert!(found.last().unwrap().is_cut_off());
    assert_eq!(store.search("two thr", 9).unwrap()[0].message, Some(reply));

    let more = request();
    found.continue_reply(reply, &more);
    for piece in [" four", " five"] {
        stream(&mut found, more.id, piece);
        store.save(&mut found).unwrap();
    }
    assert_eq!(store.search("one", 9).unwrap().len(), 1);
    finish(&mut found, more.id, FinishReason::Stop);
    store.save(&mut found).unwrap();
    assert_eq!(store.load(chat.id()).unwrap().messages(), found.messages());
    assert_eq!(texts(&found), ["q", "one two three four five"]);
}

#[test]
fn a_streaming_save_writes_no_more_for_a_long_reply() {
    let written_by_one_save = |lines: usize| {
        let folder = Folder::new();
        let mut store = folder.store();
        let mut chat = Chat::default();
        let question = ask(&mut chat, "q");
        let (_, id) = start(&mut chat, question);
        store.save(&mut chat).unwrap();
        stream(&mut chat, id, &"one line of a long reply\n".repeat(lines));
        store.save(&mut chat).unwrap();
        folder.sql("PRAGMA wal_checkpoint(TRUNCATE)");
        stream(&mut chat, id, "more");
        store.save(&mut chat).unwrap();
        folder.path().with_extension("db-wal").metadata().unwrap().len()
    };
    let (short, long) = (written_by_one_save(1), written_by_one_save(100_000));
    assert!(short > 0 && long <= short + 3 * 4200, "{short} and {long} bytes");
}

#[test]
fn a_draft_follows_its_chat() {
    let folder = Folder::new();
    let library = Library::start(folder.path(), |state| panic!("{state:?}")).unwrap();
    let drafts = |chat: &mut Chat| {
        library.save(chat);
        let (sender, result) = mpsc::channel();
        library.call(
            |store| {
                Ok((store.new_draft()?.text, store.latest()?.map(|chat| chat.draft().text.clone())))
            },
            move |drafts| sender.send(drafts).unwrap(),
        );
        result.recv().unwrap().unwrap()
    };
    let mut chat = Chat::default();
    chat.set_draft("hel", &[]);
    library.save(&mut chat);
    chat.set_draft("hello", &[]);
    assert_eq!(drafts(&mut chat), ("hello".into(), None));
    ask(&mut chat, "hello");
    chat.set_draft("", &[]);
    assert_eq!(drafts(&mut chat), ("".into(), Some("".into())));
    chat.set_draft("next", &[]);
    library.save(&mut chat);
    library.close().unwrap();
    assert_eq!(folder.store().load(chat.id()).unwrap().draft().text, "next");
}

#[test]
fn history_is_the_latest_different_messages() {
    let folder = Folder::new();
    let mut store = folder.store();
    for text in ["a", "b", "c", "b"] {
        saved(&mut store, text, "reply");
    }
    let secret = saved(&mut store, "secret", "reply");
    store.delete(secret.id()).unwrap();
    assert_eq!(store.history(9).unwrap(), ["a", "c", "b"].map(Draft::from));
    assert_eq!(store.history(2).unwrap(), ["c", "b"].map(Draft::from));
}

#[test]
fn copies_that_start_together_all_save() {
    let folder = Folder::new();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let library = Library::start(folder.path(), |state| panic!("{state:?}")).unwrap();
                let mut chat = Chat::default();
                for _ in 0..10 {
                    exchange(&mut chat, "q", "a");
                    library.save(&mut chat);
                }
                library.close().unwrap();
            });
        }
    });
    let store = folder.store();
    let length = |chat: &chats::Summary| store.load(chat.id).unwrap().path().len();
    assert_eq!(store.list().unwrap().iter().map(length).collect::<Vec<_>>(), [20; 4]);
}

#[test]
fn two_copies_on_one_chat_make_branches_and_lose_nothing() {
    let folder = Folder::new();
    let (mut left, mut right) = (folder.store(), folder.store());
    let mut mine = saved(&mut left, "q", "begun");
    let mut theirs = right.load(mine.id()).unwrap();
    let reply = mine.last().unwrap().id;
    for (store, chat, name) in [(&mut left, &mut mine, "left"), (&mut right, &mut theirs, "right")]
    {
        let more = request();
        chat.continue_reply(reply, &more);
        store.save(chat).unwrap();
        stream(chat, more.id, &format!(" by {name}"));
        finish(chat, more.id, FinishReason::Stop);
        exchange(chat, name, "ok");
        store.save(chat).unwrap();
    }
    let both = left.load(mine.id()).unwrap();
    let mut all: Vec<_> = both.messages().iter().map(|message| message.text.as_str()).collect();
    all.sort_unstable();
    assert_eq!(all, ["begun by left", "begun by right", "left", "ok", "ok", "q", "right"]);
    assert_eq!(texts(&both), texts(&theirs));
    left.check().unwrap();
}
