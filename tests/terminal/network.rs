//! One chat serves its model, and another reaches it as a remote.

use crate::{
    CTRL_R,
    pty::{self, ENTER},
    reply, start,
    support::{BINARY, Home, MODEL, Ran},
    take_turn, with_model,
};

const QUESTION: &str = "What is the capital of France?";

#[test]
fn a_shared_model_answers_another_chat_and_run_until_it_is_stopped() {
    let (_turn, host_home, home) = (take_turn(), Home::warm(), Home::new());
    let mut command = with_model(&host_home, 12);
    command.env("MLXCHAT_API_KEY", "open sesame");
    let mut host = start(command, 100, 24);
    host.see("8-bit").send("/serve 0\r").see("· serving :");
    let screen = host.output().parser.screen().contents();
    let port = screen.split("serving :").nth(1).and_then(|rest| rest.split(' ').next()).unwrap();
    home.write_config(&format!(
        "[remotes.desk]\nurl = 'http://127.0.0.1:{port}/v1'\napi_key_env = 'DESK_KEY'"
    ));

    let (model, mut run) = (format!("desk:{MODEL}"), home.command());
    run.args(["run", "--json", "-m", &model, QUESTION]);
    Ran::of(&mut run).says(1, &["DESK_KEY"]);
    let ran = Ran::of(run.env("DESK_KEY", "open sesame"));
    ran.says(0, &["leaves the machine for 127.0.0.1"]);
    assert!(ran.json()["text"].as_str().unwrap().contains("Paris"));
    assert_eq!(ran.json()["remote"], format!("127.0.0.1:{port}"));

    let mut command = pty::command(BINARY, &home);
    command.env("DESK_KEY", "open sesame");
    let mut guest = pty::Pty::spawn(command, 100, 24);
    guest.see("Choose a model").send("desk:").see(&format!("▌ {model} ↗ leaves this machine"));
    guest.send(ENTER).see("Leaves this machine for").send(QUESTION).send(ENTER).see("Paris");
    assert_eq!(reply(&home, 1).reply.unwrap().model, model);

    host.send("/serve\r").see("Stopped serving");
    guest.send(CTRL_R).see("ctrl+r retry · ctrl+o models");
    host.send(&format!("/serve {port}\r")).see("Serving SmolLM2");
    guest.send(CTRL_R);
    assert_eq!(reply(&home, 3).text, reply(&home, 1).text);
    assert_eq!(home.paths().last_model(), None);
}
