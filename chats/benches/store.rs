//! Times the store on 100,000 messages: `cargo bench -p chats [-- FILE]`.
//!
//! Messages are passages of FILE, or else made-up words whose frequencies follow Zipf's law.
//! The database is kept in the build folder, so that a second run only measures.

use std::{error::Error, path::Path, time::Instant};

use chats::{Chat, Store};
use protocol::{Event, FinishReason, Input, ModelSpec, Part, Request, Stats};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn made_up_text(random: &mut fastrand::Rng) -> String {
    let letter = |random: &mut fastrand::Rng| {
        char::from(b"etaoinshrdlcumwfgypbvkjxqz"[(random.f32().powi(2) * 26.0) as usize])
    };
    let words: Vec<String> =
        (0..50_000).map(|_| (0..random.usize(2..9)).map(|_| letter(random)).collect()).collect();
    let ranks = (0..2_000_000).map(|_| 50_000_f32.powf(random.f32()) as usize - 1);
    ranks.map(|rank| words[rank].as_str()).collect::<Vec<_>>().join(" ")
}

fn passage<'a>(text: &'a str, bytes: usize, random: &mut fastrand::Rng) -> &'a str {
    let start = text.floor_char_boundary(random.usize(..text.len()));
    &text[start..text.floor_char_boundary(start + random.usize(1..2 * bytes))]
}

fn start_reply(chat: &mut Chat, question: &str) -> protocol::RequestId {
    let model = ModelSpec { name: "org/model".into(), ..ModelSpec::default() };
    let request = Request::new(model, Input::Tokens(Vec::new()));
    let question = chat.add_user(chat.last().map(|last| last.id), question.into(), Vec::new());
    chat.add_reply(question, &request);
    request.id
}

fn chat_of(messages: usize, text: &str, random: &mut fastrand::Rng) -> Chat {
    let mut chat = Chat::default();
    for _ in 0..messages / 2 {
        let id = start_reply(&mut chat, passage(text, 100, random));
        chat.record(&Event::Text {
            id,
            part: Part::Answer,
            text: passage(text, 900, random).into(),
        });
        chat.record(&Event::Finished { id, reason: FinishReason::Stop, stats: Stats::default() });
    }
    chat
}

fn time<T>(name: &str, runs: usize, mut work: impl FnMut() -> Result<T>) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..runs {
        let start = Instant::now();
        work()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    println!("{:9.2} ms median {:9.2} ms worst   {name}", times[runs / 2], times[runs - 1]);
    Ok(())
}

fn main() -> Result<()> {
    let random = &mut fastrand::Rng::with_seed(1);
    let file = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let text = file.map_or_else(|| Ok(made_up_text(random)), std::fs::read_to_string)?;
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("chats-{}.db", text.len()));
    let mut store = Store::open(&path)?;
    for made in store.list()?.len()..901 {
        let mut chat = chat_of(if made == 0 { 10_000 } else { 100 }, &text, random);
        store.save(&mut chat)?;
    }
    println!("{} MB in {}", path.metadata()?.len() / 1_000_000, path.display());

    let chats = store.list()?;
    time("open and list 901 chats", 9, || Ok(Store::open(&path)?.list()?))?;
    time("open and search for nothing", 9, || Ok(Store::open(&path)?.search("qqqqzzzz", 100)?))?;
    time("load 10,000 messages", 9, || Ok(store.load(chats[900].id)?))?;

    let mut counts = std::collections::BTreeMap::new();
    text.split_whitespace().for_each(|word| *counts.entry(word).or_insert(0) += 1);
    let mut words: Vec<_> = counts.keys().copied().filter(|word| word.len() > 3).collect();
    words.sort_by_key(|word| std::cmp::Reverse(counts[word]));
    let joined = format!("{}{}", words[0], words[1]);
    let many = words[..8].join(" ");
    let rare = words[words.len() / 2];
    for query in ["e", "th", words[0], words[999], rare, &many, &joined, "語", "qqqqzzzz"] {
        let name = format!("search {query:?}, {} hits", store.search(query, 100)?.len());
        time(&name, 9, || Ok(store.search(query, 100)?))?;
    }
    time("search 500 random words and halves", 500, || {
        let [a, b] = [(); 2].map(|()| words[random.usize(..2000)]);
        let half = &a[..a.floor_char_boundary(a.len() / 2 + 1)];
        Ok(store.search(&if random.bool() { a.into() } else { format!("{half}{b}") }, 100)?)
    })?;

    let mut chat = chat_of(20, &text, random);
    let id = start_reply(&mut chat, "Write a lot.");
    store.save(&mut chat)?;
    let lines = |random: &mut fastrand::Rng, count| Event::Text {
        id,
        part: Part::Answer,
        text: (0..count).flat_map(|_| [passage(&text, 40, random), "\n"]).collect(),
    };
    for (name, before) in [("a short reply", 0), ("a reply of 100,000 lines", 100_000)] {
        chat.record(&lines(random, before));
        store.save(&mut chat)?;
        time(&format!("save one more line of {name}"), 99, || {
            chat.record(&lines(random, 1));
            Ok(store.save(&mut chat)?)
        })?;
    }
    chat.stop_replies();
    time("finish and index that reply", 1, || Ok(store.save(&mut chat)?))?;
    time("load it", 9, || Ok(store.load(chat.id())?))?;
    time("search with it among the hits", 9, || Ok(store.search(words[0], 100)?))?;
    let mut large = chat_of(10_000, &text, random);
    time("save 10,000 messages at once", 1, || Ok(store.save(&mut large)?))?;
    for (name, id) in
        [("it", chat.id()), ("100 messages", chats[0].id), ("10,000 messages", large.id())]
    {
        store.delete(id)?;
        time(&format!("erase {name}"), 1, || Ok(store.erase_deleted()?))?;
    }
    chats[1..].iter().step_by(9).try_for_each(|chat| store.delete(chat.id))?;
    time("erase 100 chats from all over the database", 1, || Ok(store.erase_deleted()?))
}
