//! `cargo bench -p prompt`: the time around a request that is not the model's.

use std::{error::Error, hint::black_box, time::Instant};

use prompt::ChatFormat;
use protocol::{Message, Role};

const CONTEXT: usize = 8192;
const RUNS: usize = 9;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = hub::fetch("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    time("open the tokenizer and template", || ChatFormat::open(&folder));
    time("ask for the available memory", prompt::available_memory);
    let format = ChatFormat::open(&folder)?;

    // This crate's own source stands in for a mix of prose and code.
    let lines: Vec<_> = include_str!("../src/format.rs").lines().collect();
    let texts = lines.chunks(10).map(|lines| lines.join("\n")).cycle();
    let roles = [Role::User, Role::Assistant].into_iter().cycle();
    let chat: Vec<_> =
        roles.zip(texts).map(|(role, text)| Message::new(role, text)).take(10_001).collect();
    for messages in [1, 51, chat.len()] {
        let name = format!("prompt for a chat of {messages} messages");
        time(&name, || format.prompt(&chat[..messages], None, CONTEXT));
    }
    for (kind, unit) in
        [("words", "some text "), ("one word", "abcdefghij"), ("spaces", "          ")]
    {
        let huge = [Message::new(Role::User, unit.repeat(5_000_000))];
        time(&format!("refuse 50 MB of {kind}"), || format.prompt(&huge, None, CONTEXT));
    }

    let tokens = format.prompt(&chat[..51], None, CONTEXT)?.tokens;
    time("stream 100,000 tokens", || {
        let mut reply = format.reply(None, &["a stop string".to_owned()]);
        tokens.iter().cycle().take(100_000).try_for_each(|&token| reply.push(token).map(drop))
    });
    Ok(())
}

fn time<T>(name: &str, work: impl Fn() -> T) {
    let mut times = [(); RUNS].map(|()| {
        let start = Instant::now();
        black_box(work());
        start.elapsed()
    });
    times.sort();
    println!("{name:<40}{:>10.2} ms", times[RUNS / 2].as_secs_f64() * 1e3);
}
