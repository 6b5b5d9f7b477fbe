use chats::Attachment;

use super::*;

/// The marked text of each hit in a chat of `messages`, the latest first.
fn searcher(messages: &[&str]) -> impl Fn(&str) -> Vec<String> + use<> {
    let folder = Folder::new();
    let mut chat = Chat::default();
    messages.iter().for_each(|text| _ = ask(&mut chat, text));
    chat.rename("¤");
    let mut store = folder.store();
    store.save(&mut chat).expect("the chat is saved");
    move |query| {
        let _kept_until_now = &folder;
        let hits = store.search(query, 999).expect(query).into_iter();
        hits.map(|hit| hit.preview.text[hit.preview.matched].to_owned()).collect()
    }
}

#[test]
fn any_script_is_found_whatever_its_case_and_accents() {
    for (text, query, marked) in [
        ("我喜欢吃北京烤鸭。", "北京", "北京"),
        ("我喜欢吃北京烤鸭。", "鸭", "鸭"),
        ("東京タワーへ行きました", "タワーへ行き", "タワーへ行き"),
        ("ｶﾞｲﾄﾞ", "ガイド", "ｶﾞｲﾄﾞ"),
        ("안녕하세요", "하세", "하세"),
        ("ฉันชอบกินข้าวผัด", "ข้าว", "ข้าว"),
        ("नमस्ते दुनिया", "दुनिया", "दुनिया"),
        ("قرأت الْكِتَاب", "كتاب", "كِتَاب"),
        ("שָׁלוֹם", "שלום", "שָׁלוֹם"),
        ("Привет, МИР", "мир", "МИР"),
        ("ΟΔΌΣ", "οδος", "ΟΔΌΣ"),
        ("Un CAFÉ noir", "cafe", "CAFÉ"),
        ("Un cafe\u{301} noir", "café", "cafe\u{301}"),
        ("Hauptstraße 1", "STRASSE", "straße"),
        ("İstanbul'da ılık", "ilik istanbul", "ılık"),
        ("Łódź", "lodz", "Łódź"),
        ("don’t", "don't", "don’t"),
        ("let ringBuffer = 1", "buffer", "Buffer"),
        ("I like C++ and R", "c++", "C++"),
        ("I like C++ and R", "r", "R"),
        ("a 🦀!", "🦀", "🦀"),
    ] {
        assert_eq!(searcher(&[text])(query), [marked], "{query} in {text}");
    }
}

#[test]
fn a_query_is_only_ever_text() {
    let queries = ["\"", "a\"b", "*", "x*", "NEAR(p", "terms:y", "-z", "^", "%", "_", "'", "\\"];
    let search = searcher(&[&queries.join(" "), "plain words"]);
    for query in queries {
        assert_eq!(search(query), [query]);
    }
    for query in ["", " \0\n", "plain OR missing", "pl*", "\u{301}", &"plain".repeat(9999)] {
        assert_eq!(search(query), [""; 0], "{query}");
    }
}

#[test]
fn hits_equal_a_plain_scan() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut text = |length| -> String {
        (0..random.usize(1..length))
            .filter_map(|_| random.choice(['a', 'b', '.', '語', ' ']))
            .collect()
    };
    let messages: Vec<_> = (0..80).map(|_| text(60)).collect();
    let search = searcher(&messages.iter().map(String::as_str).collect::<Vec<_>>());
    for query in (0..300).map(|_| text(9)).filter(|query| !query.trim().is_empty()) {
        let holds = |text: &&String| query.split_whitespace().all(|word| text.contains(word));
        assert_eq!(search(&query).len(), messages.iter().filter(holds).count(), "{query:?}");
    }
}

#[test]
fn a_hit_leads_to_its_message_on_any_branch() {
    let folder = Folder::new();
    let mut store = folder.store();
    let mut chat = Chat::default();
    let file = Attachment { name: "todo.txt".into(), text: "buy a needle".into() };
    let question = chat.add_user(None, "Sewing".into(), vec![file]);
    let long = format!("{}\n\n\x1bthe Needle\tis here {}", "x".repeat(99), "y".repeat(999));
    let hidden = answer(&mut chat, question, &long);
    answer(&mut chat, question, "other");
    chat.rename("Needles");
    store.save(&mut chat).unwrap();

    let hits = store.search("needle", 9).unwrap();
    let messages: Vec<_> = hits.iter().map(|hit| hit.message).collect();
    assert_eq!(messages, [None, Some(hidden), Some(question)]);
    let preview = format!("…{} the Needle is here {}…", "x".repeat(17), "y".repeat(151));
    assert_eq!(hits[1].preview.text, preview);
    assert_eq!(store.search("needle", 2).unwrap(), hits[..2]);

    let mut loaded = store.load(hits[1].chat.id).unwrap();
    loaded.show(hidden);
    assert_eq!(texts(&loaded), ["Sewing", &long]);
}

#[test]
fn any_piece_of_any_message_finds_it_and_marks_whole_characters() {
    let pieces = "a|B|ß|İ|é|e\u{301}|\u{301}|ﬃ|㎒|ｶﾞ|한|ς|👩‍💻|\"|*|(|＂|\0|\u{a0}|\n| |OR";
    let pieces: Vec<_> = pieces.split('|').collect();
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..3 {
        let message = |_| (0..12).filter_map(|_| random.choice(&pieces).copied()).collect();
        let messages: Vec<String> = (0..20).map(message).collect();
        let search = searcher(&messages.iter().map(String::as_str).collect::<Vec<_>>());
        for message in messages.iter().cycle().take(100) {
            let piece = message.chars().skip(random.usize(..12)).take(random.usize(1..9));
            let query: String = piece.collect();
            let hits = search(&query);
            let has_letters = query.contains(char::is_alphabetic);
            assert!(!has_letters || !hits.is_empty(), "{query:?} in {message:?}");
        }
    }
}
