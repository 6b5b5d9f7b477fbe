//! Times the chat app through a pseudo-terminal of 160x50.
//!
//! `cargo bench --bench terminal [-- launch|long-chat|long-reply|paste|search|growth|decode|read-ahead|reopen]`

#[path = "bench/growth.rs"]
mod growth;
#[allow(dead_code)] // shared with the tests
mod pty;
#[path = "../support/mod.rs"]
mod support;

use std::{
    fs,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use chats::{Chat, Store};
use protocol::{
    Command, Commands, Event, FinishReason, Handle, Input, ModelSpec, Part, Request, Stats,
};
use pty::{CTRL_F, ENDLESS, ENTER, PAGE_UP, Pty};
use support::{BINARY, Home, Ran};

const COLS: u16 = 160;
const ROWS: u16 = 50;
const KEYS: usize = 400;
/// Names the kind of reply to stream when this program stands in for the app.
const SCRIPT: &str = "BENCH_SCRIPT";
const SHAPES: [&str; 4] = ["markdown", "code", "table", "paragraph"];

fn report(name: &str, mut times: Vec<Duration>) {
    times.sort();
    let at = |share: f64| {
        times[((times.len() as f64 * share).ceil() as usize).max(1) - 1].as_secs_f64() * 1e3
    };
    println!(
        "{:7.1} median {:7.1} p99 {:7.1} worst, ms, of {:3}   {name}",
        at(0.5),
        at(0.99),
        at(1.0),
        times.len()
    );
}

fn app(home: &Home, arguments: &[&str]) -> Pty {
    let mut command = pty::command(BINARY, home);
    command.args(["-m", support::MODEL]);
    command.args(arguments);
    Pty::spawn(command, COLS, ROWS)
}

fn timed(app: &mut Pty, work: impl FnOnce(&mut Pty) -> &mut Pty) -> Duration {
    let start = Instant::now();
    work(app);
    start.elapsed()
}

/// From each key's byte to its letter before the cursor, at gaps that drift against the frames.
fn type_keys(app: &mut Pty) -> Vec<Duration> {
    let press = |index: usize| {
        sleep(Duration::from_millis(7 + index as u64 % 11));
        let letter = char::from(b'A' + (index % 26) as u8).to_string();
        timed(app, |app| {
            app.send(&letter).until("the letter", |output| {
                let screen = output.parser.screen();
                let (row, column) = screen.cursor_position();
                screen
                    .cell(row, column.saturating_sub(1))
                    .is_some_and(|cell| cell.contents() == letter)
            })
        })
    };
    (0..KEYS).map(press).collect()
}

fn type_while_streaming(name: &str, app: &mut Pty) {
    let times = type_keys(app.see("esc stop").see(" tok/s"));
    let still = app.output().parser.screen().contents().contains("esc stop");
    assert!(still, "the reply ended before the typing did");
    report(name, times);
}

fn line(shape: &str, n: usize) -> String {
    match (shape, n, n % 10) {
        ("code", 0, _) => "```rust\n".into(),
        ("code", ..) | ("markdown", _, 7) => {
            format!("    let total_{n} = items.iter().map(|x| x * {n}).sum::<u64>(); // why\n")
        }
        ("table", 1, _) => "|---|---|---|\n".into(),
        ("table", ..) => format!("| {n} | 名前 {n} | **ok** |\n"),
        ("markdown", _, 0) => format!("## Part {n}\n"),
        ("markdown", _, 2 | 9) => "\n".into(),
        ("markdown", _, 3..=5) => {
            format!("- item {n} with `code` and a [link](https://example.com)\n")
        }
        ("markdown", _, 6) => "```rust\n".into(),
        ("markdown", _, 8) => "```\n".into(),
        _ => format!("Sentence {n} goes on for a while, with *some* emphasis and 日本語 in it.\n"),
    }
}

fn lines(shape: &str, numbers: std::ops::Range<usize>) -> String {
    numbers.map(|n| line(shape, n)).collect()
}

fn save_chat(store: &mut Store, turns: impl Iterator<Item = (String, String)>) -> Result<()> {
    let mut chat = Chat::default();
    for (question, text) in turns {
        let model = ModelSpec { name: support::MODEL.into(), ..ModelSpec::default() };
        let request = Request::new(model, Input::Tokens(Vec::new()));
        let question = chat.add_user(chat.last().map(|last| last.id), question.into(), Vec::new());
        chat.add_reply(question, &request);
        chat.record(&Event::Text { id: request.id, part: Part::Answer, text });
        chat.record(&Event::Finished {
            id: request.id,
            reason: FinishReason::Stop,
            stats: Stats::default(),
        });
    }
    Ok(store.save(&mut chat)?)
}

fn time_opening(name: &str, home: &Home, last_words: &str) {
    let open = |_| app(home, &["-c"]).see(last_words).started.elapsed();
    report(&format!("launch with -c to the end of {name}"), (0..7).map(open).collect());
}

fn launch(home: &Home) -> Result<()> {
    report(
        "launch to the first frame",
        (0..20).map(|_| app(home, &[]).see("f1 help").started.elapsed()).collect(),
    );
    let mut app = app(home, &[]);
    app.see("f1 help").send("Say hello.\r").see(" tok/s").see("tab select");
    sleep(Duration::from_secs(1));
    let before = cpu_time(app.pid());
    sleep(Duration::from_secs(5));
    if let Some((before, after)) = before.zip(cpu_time(app.pid())) {
        println!(
            "{:7} µs of CPU time in 5 s of idling, app and runner",
            (after - before).as_micros()
        );
    }
    Ok(())
}

/// How long the threads of a process and its children have run. Only Linux tells.
fn cpu_time(pid: u32) -> Option<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten() {
        let read = |name| fs::read_to_string(thread.path().join(name)).ok();
        total += Duration::from_nanos(read("schedstat")?.split(' ').next()?.parse().ok()?);
        for child in read("children")?.split_whitespace() {
            total += cpu_time(child.parse().ok()?)?;
        }
    }
    Some(total)
}

fn long_chat(home: &Home) -> Result<()> {
    let turn =
        |n: usize| (format!("Question {n}, please?"), lines("markdown", n * 10..n * 10 + 10));
    save_chat(&mut Store::open(&home.paths().chats_database())?, (0..5000).map(turn))?;
    time_opening("10,000 messages", home, "total_49997");
    let mut app = app(home, &[&["-c", "--system", ""], &ENDLESS[..]].concat());
    app.see("total_49997").see("8-bit").send("Go on.\r");
    type_while_streaming("key to screen, the model streaming into 10,000 messages", &mut app);
    Ok(())
}

fn long_reply(home: &Home) -> Result<()> {
    for shape in SHAPES {
        let reply = lines(shape, 0..100_000) + "TheEnd";
        save_chat(
            &mut Store::open(&home.paths().chats_database())?,
            [("Go.".into(), reply)].into_iter(),
        )?;
        time_opening(&format!("100,000 lines of {shape}"), home, "TheEnd");

        let mut command = pty::command(std::env::current_exe()?, home);
        command.env(SCRIPT, shape);
        command.env("MLXCHAT_MODEL", ".");
        let mut app = Pty::spawn(command, COLS, ROWS);
        app.see("f1 help").send("\x15Go.\r").see("10001");
        type_while_streaming(
            &format!("key to screen, streaming past 100,000 lines of {shape}"),
            &mut app,
        );
        let page = |_| {
            let before = app.output().parser.screen().rows(0, COLS).take(8).collect::<Vec<_>>();
            timed(&mut app, |app| {
                app.send(PAGE_UP).until("a page", |output| {
                    output.parser.screen().rows(0, COLS).take(8).ne(before.clone())
                })
            })
        };
        report("  and PageUp there", (0..100).map(page).collect());
        app.send("\x03\x03\x11").wait();
    }
    Ok(())
}

/// No small model writes 100,000 lines, so this engine sends them at once and then 300 tokens a
/// second, while it keeps every core busy as a real one does.
fn scripted_app(shape: String) -> Result<()> {
    let (sender, events) = tokio::sync::mpsc::unbounded_channel();
    let commands = Commands::new(move |command| {
        let (sender, shape) = (sender.clone(), shape.clone());
        let id = match command {
            Command::Generate(request) => request.id,
            Command::Shutdown => std::process::exit(0),
            _ => return,
        };
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            thread::spawn(|| {
                loop {
                    std::hint::spin_loop()
                }
            });
        }
        thread::spawn(move || {
            let prompt = protocol::PromptInfo {
                tokens: 1,
                cached_tokens: 0,
                dropped_messages: 0,
                system_prompt_merged: false,
                sampling: Default::default(),
            };
            let _ = sender.send(Event::Started { id, prompt });
            let words = (100_000..).flat_map(|n| {
                line(&shape, n).split_inclusive(' ').map(String::from).collect::<Vec<_>>()
            });
            for text in [lines(&shape, 0..100_000)].into_iter().chain(words) {
                let _ = sender.send(Event::Token { id, token: 0 });
                let _ = sender.send(Event::Text { id, part: Part::Answer, text });
                sleep(Duration::from_millis(3));
            }
        });
    });
    pty::chat_with(Handle { commands, events })
}

fn paste(home: &Home) -> Result<()> {
    for (name, piece) in [
        ("many lines", "a\tshort line of a log\n"),
        ("one line", "words without end "),
        ("one line of CJK", "日本語の文"),
    ] {
        let (text, mut app) = (piece.repeat(1_000_000 / piece.len()), app(home, &[]));
        app.see("8-bit");
        let land = |_| {
            app.send("x\x03").see("Message, /");
            timed(&mut app, |app| app.paste(&text).see("[pasted"))
        };
        report(&format!("a 1 MB paste in {name} lands"), (0..5).map(land).collect());
        report("  key to screen after it", type_keys(&mut app));
        app.send("\x01\t\x05").until("the paste to open", |output| {
            !output.parser.screen().contents().contains("[pasted")
        });
        report("  and with the paste opened", type_keys(&mut app));
        app.send("\x03\x11").wait();
    }
    Ok(())
}

fn search(home: &Home) -> Result<()> {
    let mut store = Store::open(&home.paths().chats_database())?;
    for chat in 0..1000 {
        let turn = |n: usize| (format!("What about topic{n}x?"), lines("prose", n * 4..n * 4 + 4));
        save_chat(&mut store, (chat * 50..chat * 50 + 50).map(turn))?;
    }
    drop(store);
    let mut app = app(home, &[]);
    app.see("8-bit").send(CTRL_F).see("1,000 chats");
    for (query, answer) in [
        ("topic31337x", "1 hit"),
        ("emphasis", "100 hits"),
        ("本語", "100 hits"),
        ("sentence 123456", "1 hit"),
        ("absent", "0 hits"),
    ] {
        let ask = |_| {
            let time = timed(&mut app, |app| app.paste(query).see(answer));
            app.send(pty::CTRL_U).see("1,000 chats");
            time
        };
        report(&format!("search for {query:?} in 100,000 messages"), (0..10).map(ask).collect());
    }
    Ok(())
}

/// The same seeded reply from `run` and in the chat, in turns.
fn decode(home: &Home) -> Result<()> {
    const PROMPT: &str = "Write a long tutorial on Python, with lists and code.";
    let arguments = ["--seed", "1", "--max-tokens", "300"];
    let mut pairs = Vec::new();
    for _ in 0..15 {
        let ran = Ran::of(
            home.command().args(["run", "--json", "-m", support::MODEL, PROMPT]).args(arguments),
        )
        .json();
        let mut app = app(home, &arguments);
        app.see("8-bit").send(PROMPT).send(ENTER).see("esc stop");
        // Reading the whole screen after every frame would take time from the engine.
        app.until("the reply's end", |output| {
            output.parser.screen().contents_between(ROWS - 1, 0, ROWS - 1, COLS).contains("select")
        });
        app.send("\x11").wait();
        let chat = Store::open(&home.paths().chats_database())?.latest()?.context("no chat")?;
        let reply = chat.last().context("no reply")?;
        ensure!(ran["text"] == reply.text, "the replies differ");
        let chat_speed = reply.reply.as_ref().and_then(|reply| reply.stats.decode_tok_s());
        pairs.push(ran["decode_tok_s"].as_f64().zip(chat_speed).context("no speed")?);
    }
    pairs.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
    for (run, chat) in pairs {
        println!(
            "{:7.1} % decode: {chat:.1} tok/s in the chat, {run:.1} from `run`",
            chat / run * 100.0
        );
    }
    Ok(())
}

const LARGER_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";

fn larger_app(home: &Home, arguments: &[&str]) -> Result<Pty> {
    let mut command = pty::command(BINARY, home);
    command.args(["-m", &hub::fetch(LARGER_MODEL)?.to_string_lossy(), "--max-tokens", "1"]);
    command.args(arguments);
    let mut app = Pty::spawn(command, COLS, ROWS);
    app.see("8-bit");
    Ok(app)
}

/// From Enter to the count of a reply's first token on the screen, and the size of its prompt.
fn first_token(app: &mut Pty, home: &Home) -> Result<(Duration, usize)> {
    let replies =
        |output: &pty::Output| output.parser.screen().contents().matches(" 1 token").count();
    let before = replies(&app.output());
    let time =
        timed(app, |app| app.send(ENTER).until("a token", |output| replies(output) > before));
    app.see("tab select").send("\x11").wait();
    let chat = Store::open(&home.paths().chats_database())?.latest()?.context("no chat")?;
    Ok((
        time,
        chat.last().and_then(|last| last.reply.as_ref()).context("no reply")?.stats.prompt_tokens,
    ))
}

fn wait_until_idle(app: &Pty) {
    let mut last = None;
    while last.replace(cpu_time(app.pid())) != last {
        sleep(Duration::from_secs(1));
    }
}

fn prose(sentences: std::ops::Range<usize>) -> String {
    sentences
        .map(|n| format!("In year {n} the harbour was rebuilt and trade grew again.\n"))
        .collect()
}

fn read_ahead(home: &Home) -> Result<()> {
    for round in 0..3 {
        let mut app = larger_app(home, &[])?;
        app.paste(&prose(100 + round..232 + round));
        if round == 0 {
            sleep(Duration::from_millis(400));
            report("key to screen while the engine reads ahead", type_keys(&mut app));
        }
        wait_until_idle(&app);
        let (time, tokens) = first_token(&mut app, home)?;
        report(&format!("Enter to the first token after a pause, {tokens} tokens"), vec![time]);
    }
    Ok(())
}

fn reopen(home: &Home) -> Result<()> {
    home.write_config("read_ahead = false");
    let (time, tokens) = first_token(larger_app(home, &[])?.paste(&prose(100..365)), home)?;
    report(&format!("Enter to the first token, prefilling {tokens} tokens"), vec![time]);
    for _ in 0..3 {
        let mut app = larger_app(home, &["-c"])?;
        let ready = app.see("1 token ·").send("And then?").see("› And then? ").started.elapsed();
        let (time, tokens) = first_token(&mut app, home)?;
        report(&format!("launch with -c to the first token, {tokens} tokens"), vec![ready + time]);
    }
    Ok(())
}

fn main() -> Result<()> {
    if let Ok(shape) = std::env::var(SCRIPT) {
        return scripted_app(shape);
    }
    support::model();
    let wanted: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let parts = [
        ("launch", launch as fn(&Home) -> _),
        ("long-chat", long_chat),
        ("long-reply", long_reply),
        ("paste", paste),
        ("search", search),
        ("growth", growth::growth),
        ("decode", decode),
        ("read-ahead", read_ahead),
        ("reopen", reopen),
    ];
    for (_, part) in
        parts.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|w| w == name))
    {
        let home = Home::warm();
        // The first load packs the weights.
        home.run(&["run", "-m", support::MODEL, "--max-tokens", "1", "Hi"]).ok();
        part(&home)?;
    }
    Ok(())
}
