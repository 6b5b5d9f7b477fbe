use protocol::{Command, Event, FailureKind, FinishReason, Hosting, Input, Request};

use crate::client::*;

fn fail(client: &mut Client, drills: &[&str]) {
    for drill in drills {
        assert!(client.ask(story(drill)).ending.unwrap_err().kind.is_engine_fault());
    }
}

#[test]
fn eight_failures_in_a_row_stop_the_engine_and_seven_do_not() {
    for (hosting, worst) in [(Hosting::Runner, "abort@1"), (Hosting::InProcess, "panic@1")] {
        let seven =
            ["eval@1", "build@0", worst, "schedule@1", "eval+cleanup@0", "readback@0", "prefill@0"];
        let mut client = Client::start(hosting);
        fail(&mut client, &seven);
        let want = client.ask(story("ok")).finished();
        fail(&mut client, &seven);

        // Neither of these counts, and neither starts the count again.
        let empty = client.ask(Request { input: Input::Tokens(Vec::new()), ..story("ok") });
        assert_eq!(empty.ending.unwrap_err().kind, FailureKind::BadInput);
        let id = client.submit(Request { max_tokens: None, ..story("ok") });
        let stopped = client.follow(id, |client, event| {
            if matches!(event, Event::Token { .. }) {
                client.send(Command::Cancel(id));
            }
        });
        assert_eq!(stopped.ending, Ok(FinishReason::Cancelled));
        assert!(client.halts.is_empty());

        let eighth = client.submit(story("eval@3"));
        // With another context, they cannot share its steps.
        let queued = [(); 2].map(|()| client.submit(Request { model: resized(), ..story("ok") }));
        assert_eq!(client.follow(eighth, |_, _| {}).ending.unwrap_err().kind, FailureKind::Backend);
        for id in queued.into_iter().chain([client.submit(story("ok"))]) {
            assert_eq!(client.follow(id, |_, _| {}).ending.unwrap_err().kind, FailureKind::Halted);
        }
        assert!(matches!(&client.halts[..], [halt] if halt.message.contains("fault drill: eval")));
        assert!(hosting == Hosting::InProcess || !exists(client.pid()));

        client.send(Command::Restart);
        fail(&mut client, &["eval@1"]);
        assert_eq!(client.ask(story("ok")).finished(), want);
        client.shut_down();
    }
}
