//! Several clients at once: `mlxchat serve` beside itself with one, and beside llama-server.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    Contest,
    case::Model,
    llama::{self, FLASH, Server},
    replies::{MIN_P, Question, SEED},
    table::{RATE, Row, Target},
};

const CLIENTS: usize = 8;
const TEMPERATURE: f64 = 0.7;
/// Loads the model, and leaves the template's own opening in the cache.
const WARM_UP: Question = Question { text: "Hello", temperature: 0.0, max_tokens: 2 };

struct Reply {
    text: String,
    tokens: u64,
    /// When each piece of text came. A piece is nearly always one token.
    pieces: Vec<Instant>,
}

/// Tokens and their seconds, over one or more bursts of requests.
#[derive(Default)]
struct Served {
    texts: Vec<String>,
    /// From sending the requests to the end of the last reply.
    whole: [f64; 2],
    /// From when every prompt has been read.
    decoding: [f64; 2],
}

impl Contest<'_> {
    pub fn concurrent(&self, model: Model) -> Result<()> {
        let questions = &self.questions(TEMPERATURE)[..CLIENTS];
        let together = Served::by(&self.serve(model)?, questions, CLIENTS)?;
        let alone = Served::by(&self.serve(model)?, questions, 1)?;
        ensure!(together.texts == alone.texts, "a reply changed with its company");
        let mut theirs = Vec::new();
        for flash in FLASH {
            let server = self.llama.serve(model, flash, false, CLIENTS)?;
            theirs.push((flash, Served::by(&server, questions, CLIENTS)?));
        }

        for (span, with_prompts) in [("prompts included", true), ("decoding", false)] {
            let name = &format!("{CLIENTS} requests at once, {span}");
            let ours = together.rate(with_prompts);
            let print = |theirs, against: &str, least| {
                let target = Target::Times(least);
                Row { name, model, unit: RATE, ours, theirs, against, target }.print();
            };
            print(alone.rate(with_prompts), "one at a time, same replies", 5.0);
            let rates = theirs.iter().map(|(flash, served)| (flash, served.rate(with_prompts)));
            let (flash, best) = rates.max_by(|a, b| a.1.total_cmp(&b.1)).context("no setting")?;
            print(best, &format!("{}, {CLIENTS} slots", llama::describe(flash)), 3.0);
        }
        Ok(())
    }

    /// A fresh one each time, so that no prompt is in its cache.
    fn serve(&self, model: Model) -> Result<Server> {
        let mut command = self.ours.command("serve", model);
        command.args(["--port=0", "--draft=none"]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = Server::of(command.spawn()?, String::new(), "");
        let mut line = String::new();
        BufReader::new(server.child.stdout.as_mut().context("no stdout")?).read_line(&mut line)?;
        let url = line.split_whitespace().find_map(|word| word.strip_suffix("/v1"));
        server.url = url.context("mlxchat serve did not start")?.to_owned();
        Ok(server)
    }
}

impl Served {
    fn by(server: &Server, questions: &[Question], at_once: usize) -> Result<Self> {
        ask(server, WARM_UP)?;
        let mut served = Self::default();
        for burst in questions.chunks(at_once) {
            let began = Instant::now();
            let replies: Vec<_> = thread::scope(|scope| {
                let clients = burst.iter().map(|&one| scope.spawn(move || ask(server, one)));
                let ended = clients.collect::<Vec<_>>().into_iter().map(|client| client.join());
                ended.map(|reply| reply.ok().context("a client panicked")?).collect::<Result<_>>()
            })?;
            served.whole[0] += replies.iter().map(|reply| reply.tokens as f64).sum::<f64>();
            served.whole[1] += began.elapsed().as_secs_f64();

            let firsts = replies.iter().filter_map(|reply| reply.pieces.first());
            let all_read = *firsts.max().context("no reply had any text")?;
            let pieces = replies.iter().flat_map(|reply| &reply.pieces);
            served.decoding[0] += pieces.filter(|&&came| came > all_read).count() as f64;
            served.decoding[1] += all_read.elapsed().as_secs_f64();
            served.texts.extend(replies.into_iter().map(|reply| reply.text));
        }
        Ok(served)
    }

    fn rate(&self, with_prompts: bool) -> f64 {
        let [tokens, seconds] = if with_prompts { self.whole } else { self.decoding };
        tokens / seconds
    }
}

fn ask(server: &Server, question: Question) -> Result<Reply> {
    let request = json!({
        "messages": [{ "role": "user", "content": question.text }],
        "max_tokens": question.max_tokens, "temperature": question.temperature, "seed": SEED,
        "min_p": MIN_P, "top_k": 0, "top_p": 1,
        "stream": true, "stream_options": { "include_usage": true },
    });
    let post = server.agent.post(format!("{}/v1/chat/completions", server.url));
    let response = post.content_type("application/json").send(request.to_string())?;
    let mut reply = Reply { text: String::new(), tokens: 0, pieces: Vec::new() };
    for line in BufReader::new(response.into_body().into_reader()).lines() {
        let line = line?;
        let Some(Ok(chunk)) = line.strip_prefix("data: ").map(str::parse::<Value>) else {
            continue;
        };
        ensure!(chunk["error"].is_null(), "a reply failed: {chunk}");
        let text = chunk["choices"][0]["delta"]["content"].as_str().unwrap_or_default();
        reply.pieces.extend((!text.is_empty()).then(Instant::now));
        reply.text += text;
        reply.tokens = chunk["usage"]["completion_tokens"].as_u64().unwrap_or(reply.tokens);
    }
    Ok(reply)
}
