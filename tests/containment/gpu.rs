//! CUDA's graph cache under prompts of ever new lengths. `cargo xtask gpu-check` runs these.

use protocol::{Applies, Backend, Command, EngineSettings, Failure, Hosting, Input, Request};

use crate::{client::*, settings::with_knob, support::Home};

const CACHE_SIZE: &str = "MLX_CUDA_GRAPH_CACHE_SIZE";
const CHECK: &str = "MLX_ENABLE_CACHE_THRASHING_CHECK";

/// The app's own defaults, but for the size of the cache.
fn with_cache(home: &Home, size: &str) -> EngineSettings {
    let defaults = config::Config::load(home.paths(), Default::default()).engine_settings(None);
    with_knob(
        EngineSettings { backend: Backend::Cuda, ..defaults },
        CACHE_SIZE,
        size,
        Applies::NewEngine,
    )
}

fn ask(client: &mut Client, length: u32) -> Result<(), Failure> {
    let input = Input::Tokens((100..100 + 3 * length).collect());
    client.ask(Request { input, ..story("ok") }).ending.map(drop)
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn with_a_small_cache_every_request_is_answered() {
    let home = Home::new();
    let mut client = Client::with(Hosting::Runner, with_cache(&home, "8"));
    assert_eq!((1..=120).try_for_each(|length| ask(&mut client, length)), Ok(()));
    assert_eq!(client.pids.len(), 1);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn with_the_check_on_thrashing_is_named_and_a_larger_cache_cures_it() {
    let home = Home::new();
    let checked = |size| with_knob(with_cache(&home, size), CHECK, "1", Applies::NewProcess);
    let mut client = Client::with(Hosting::Runner, checked("1"));
    let (length, failure) = (1..=120)
        .find_map(|length| Some((length, ask(&mut client, length).err()?)))
        .expect("a cache of one graph thrashes");
    assert!(failure.message.contains("Cache thrashing"), "{failure}");
    assert_eq!(failure.setting.as_deref(), Some("cuda_graph_cache_size"));

    client.send(Command::Configure(checked("4000")));
    assert_eq!(ask(&mut client, length), Ok(()));
    assert_eq!(client.halts, []);
}
