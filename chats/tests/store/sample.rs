use chats::Ending;

use super::*;

/// Written by the first release. Never replace it: every later version must open it.
const VERSION_1: &[u8] = include_bytes!("version-1.db");

#[test]
fn a_version_1_database_opens_with_all_that_it_holds() {
    let folder = Folder::new();
    std::fs::create_dir(folder.0.path().join("chats")).unwrap();
    std::fs::write(folder.path(), VERSION_1).unwrap();
    let mut store = folder.store();
    store.check().unwrap();
    assert_eq!(store.new_draft().unwrap().text, "not started");

    let mut chat = store.latest().unwrap().unwrap();
    assert_eq!((chat.title(), &*chat.draft().text), ("Sample 見本", "unsent"));
    assert_eq!(texts(&chat), ["Where is 東京?", "In Japan.", "And Zürich?", "In Switz"]);
    let [question, failed, good, _, killed] = chat.messages() else { panic!("{chat:?}") };
    assert_eq!(question.attachments[0].text, "Tōkyō\tJP\n");
    assert_eq!(chat.siblings(good.id), [failed.id, good.id]);
    let failure = Failure::new(FailureKind::Crash, "it broke", "Try again.");
    assert_eq!(failed.ending(), Some(&Ending::Failed(failure)));
    assert_eq!(killed.ending(), Some(&Ending::Interrupted));
    let reply = good.reply.as_ref().unwrap();
    assert_eq!((&*good.reasoning, &*reply.model, reply.stats), ("Easy.", "org/tiny", STATS));
    assert_eq!((reply.sampling.temperature, reply.bits), (Some(0.7), Some(8)));

    for query in ["東京", "zurich", "tokyo", "switz"] {
        assert_eq!(store.search(query, 9).unwrap().len(), 1, "{query}");
    }
    exchange(&mut chat, "Still works?", "Yes.");
    store.save(&mut chat).unwrap();
    store.delete(chat.id()).unwrap();
    store.erase_deleted().unwrap();
    store.check().unwrap();
}

#[test]
fn what_version_1_sent_as_text_counts_as_pasted() {
    let folder = Folder::new();
    std::fs::create_dir(folder.0.path().join("chats")).unwrap();
    std::fs::write(folder.path(), VERSION_1).unwrap();
    let sql = "UPDATE messages SET text = text || ' é @a' WHERE reply IS NULL;
               UPDATE drafts SET text = 'é @a'";
    rusqlite::Connection::open(folder.path()).unwrap().execute_batch(sql).unwrap();

    let chat = folder.store().latest().unwrap().unwrap();
    let [with_file, _, _, plain, _] = chat.messages() else { panic!("{chat:?}") };
    assert_eq!(with_file.pastes, []);
    assert_eq!(plain.pastes.first(), Some(&(0..plain.text.len())));
    assert_eq!(chat.draft().pastes.first(), Some(&(0..5)));
}
