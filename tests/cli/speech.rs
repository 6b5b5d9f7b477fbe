//! What `transcribe` and `speak` settle before they need a model.

use std::fs;

use crate::support::{Home, Ran};

#[test]
fn bad_input_is_refused_before_any_model_is_fetched() {
    let home = Home::new();
    fs::write(home.path().join("notes.mp3"), "words").unwrap();
    for (arguments, code, says) in [
        (&["transcribe", "notes.mp3"][..], 1, "notes.mp3 is not WAV, AIFF, MP3"),
        (&["transcribe", "gone.wav"], 1, "gone.wav cannot be read"),
        (&["transcribe", "-"], 1, "stdin is not WAV"),
        (&["transcribe", "--language", "klingon", "notes.mp3"], 2, "`--language` cannot be"),
        (&["speak"], 2, "nothing to say"),
        (&["speak", "```\ncode\n```"], 2, "code is left out"),
        (&["speak", "--speed", "-1", "Hi"], 2, "from 0.25 to 4"),
        (&["speak", "--speed", "nan", "Hi"], 2, "from 0.25 to 4"),
        (&["speak", "--voice", "../x", "Hi"], 2, "bm_george"),
        (&["speak", "Hi", "-o", "notes.mp3"], 2, "written as WAV"),
        (&["speak", "Hi", "-o", "no/folder.wav"], 1, "a folder that exists"),
    ] {
        Ran::of(home.command().args(arguments).current_dir(home.path())).says(code, &[says]);
    }
    assert_eq!(fs::read_to_string(home.path().join("notes.mp3")).unwrap(), "words");
}

#[test]
fn a_model_that_cannot_be_fetched_leaves_the_output_file_alone() {
    let (home, name) = (Home::new(), "old.wav");
    let wav = audio::wav(&[0.0; 160], 16_000).unwrap();
    fs::write(home.path().join(name), &wav).unwrap();
    for arguments in [&["transcribe", name][..], &["speak", "Hi", "-o", name]] {
        let mut command = home.command();
        command.args(arguments).args(["-m", "acme/speech"]).current_dir(home.path());
        Ran::of(&mut command).says(1, &["acme/speech", "HF_HUB_OFFLINE"]);
    }
    assert_eq!(fs::read(home.path().join(name)).unwrap(), wav);
}
