use protocol::{Applies, Command, EngineSettings, Event, FailureKind, Hosting, Knob, Request};

use crate::client::*;

pub fn with_knob(
    mut settings: EngineSettings,
    name: &str,
    value: &str,
    applies: Applies,
) -> EngineSettings {
    settings.knobs.insert(name.into(), Knob { value: value.into(), applies });
    settings
}

#[test]
fn a_live_change_keeps_the_runner_and_another_replaces_it_between_replies() {
    let mut client = Client::start(Hosting::Runner);
    let long = || Request { max_tokens: Some(40), ..story("ok") };
    let want = client.ask(long()).finished();

    let mut live = with_knob(settings(), "MLX_BFS_MAX_WIDTH", "7", Applies::Live);
    live.limits.cache = Some(1234);
    client.send(Command::Configure(live.clone()));
    let status = client.status_where(|status| status.knobs.contains_key("MLX_BFS_MAX_WIDTH"));
    assert_eq!(
        (&*status.knobs["MLX_BFS_MAX_WIDTH"], status.limits.cache, client.pids.len()),
        ("7", Some(1234), 1)
    );
    assert!(status.memory.active > 70_000_000 && status.memory.peak >= status.memory.active);

    let restarting = with_knob(live, "MLX_USE_CUDA_GRAPHS", "0", Applies::NewProcess);
    let id = client.submit(long());
    let reply = client.follow(id, |client, event| {
        if matches!(event, Event::Started { .. }) {
            client.send(Command::Configure(EngineSettings {
                threads: Some(1),
                ..restarting.clone()
            }));
        }
    });
    assert_eq!(reply.finished(), want);
    let status = client.status_where(|status| status.knobs.contains_key("MLX_USE_CUDA_GRAPHS"));
    assert_eq!((status.threads, client.pids.len()), (1, 2));
    assert_eq!(client.ask(long()).finished(), want);
    client.shut_down();
}

#[test]
fn in_process_a_knob_that_needs_a_new_process_is_not_claimed() {
    let mut client = Client::start(Hosting::InProcess);
    let next_launch = with_knob(settings(), "MLX_CUDA_FFT_CACHE_SIZE", "9", Applies::NewProcess);
    client.send(Command::Configure(with_knob(
        next_launch,
        "MLX_CUDA_CONV_CACHE_SIZE",
        "9",
        Applies::NewEngine,
    )));
    let status =
        client.status_where(|status| status.knobs.contains_key("MLX_CUDA_CONV_CACHE_SIZE"));
    assert!(!status.knobs.contains_key("MLX_CUDA_FFT_CACHE_SIZE"));
    client.ask(story("ok")).finished();
    client.shut_down();
}

#[test]
fn a_model_beyond_the_memory_limit_is_refused_until_the_limit_is_raised() {
    let mut client = Client::start(Hosting::Runner);
    let want = client.ask(story("ok")).finished();
    let mut tight = settings();
    tight.limits.memory = Some(100_000_000);
    client.send(Command::Configure(tight));
    let failure = client.ask(story("ok")).ending.unwrap_err();
    assert_eq!(
        (failure.kind, failure.setting.as_deref()),
        (FailureKind::Memory, Some("memory_limit"))
    );
    assert!(failure.message.contains("100.0 MB"), "{failure}");
    client.send(Command::Configure(settings()));
    assert_eq!(client.ask(story("ok")).finished(), want);
}
