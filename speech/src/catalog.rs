//! Which files each model needs, and the checks that a request has to pass.

use protocol::{Failure, FailureKind};

pub const DEFAULT_WHISPER: &str = "openai/whisper-base";
pub const DEFAULT_KOKORO: &str = "onnx-community/Kokoro-82M-v1.0-ONNX";
pub const DEFAULT_VOICE: &str = "af_heart";

pub const WHISPER_FILES: [&str; 4] =
    ["config.json", "generation_config.json", "tokenizer.json", "model.safetensors"];

/// Kokoro's English voices: American or British, then female or male.
#[rustfmt::skip]
pub const VOICES: [&str; 28] = [
    "af_alloy", "af_aoede", "af_bella", "af_heart", "af_jessica", "af_kore", "af_nicole",
    "af_nova", "af_river", "af_sarah", "af_sky", "am_adam", "am_echo", "am_eric", "am_fenrir",
    "am_liam", "am_michael", "am_onyx", "am_puck", "am_santa", "bf_alice", "bf_emma",
    "bf_isabella", "bf_lily", "bm_daniel", "bm_fable", "bm_george", "bm_lewis",
];

/// The code and the name of each language that Whisper knows.
#[rustfmt::skip]
pub const LANGUAGES: [(&str, &str); 100] = [
    ("af", "afrikaans"), ("am", "amharic"), ("ar", "arabic"), ("as", "assamese"),
    ("az", "azerbaijani"), ("ba", "bashkir"), ("be", "belarusian"), ("bg", "bulgarian"),
    ("bn", "bengali"), ("bo", "tibetan"), ("br", "breton"), ("bs", "bosnian"), ("ca", "catalan"),
    ("cs", "czech"), ("cy", "welsh"), ("da", "danish"), ("de", "german"), ("el", "greek"),
    ("en", "english"), ("es", "spanish"), ("et", "estonian"), ("eu", "basque"), ("fa", "persian"),
    ("fi", "finnish"), ("fo", "faroese"), ("fr", "french"), ("gl", "galician"),
    ("gu", "gujarati"), ("ha", "hausa"), ("haw", "hawaiian"), ("he", "hebrew"), ("hi", "hindi"),
    ("hr", "croatian"), ("ht", "haitian creole"), ("hu", "hungarian"), ("hy", "armenian"),
    ("id", "indonesian"), ("is", "icelandic"), ("it", "italian"), ("ja", "japanese"),
    ("jw", "javanese"), ("ka", "georgian"), ("kk", "kazakh"), ("km", "khmer"), ("kn", "kannada"),
    ("ko", "korean"), ("la", "latin"), ("lb", "luxembourgish"), ("ln", "lingala"), ("lo", "lao"),
    ("lt", "lithuanian"), ("lv", "latvian"), ("mg", "malagasy"), ("mi", "maori"),
    ("mk", "macedonian"), ("ml", "malayalam"), ("mn", "mongolian"), ("mr", "marathi"),
    ("ms", "malay"), ("mt", "maltese"), ("my", "myanmar"), ("ne", "nepali"), ("nl", "dutch"),
    ("nn", "nynorsk"), ("no", "norwegian"), ("oc", "occitan"), ("pa", "punjabi"),
    ("pl", "polish"), ("ps", "pashto"), ("pt", "portuguese"), ("ro", "romanian"),
    ("ru", "russian"), ("sa", "sanskrit"), ("sd", "sindhi"), ("si", "sinhala"), ("sk", "slovak"),
    ("sl", "slovenian"), ("sn", "shona"), ("so", "somali"), ("sq", "albanian"), ("sr", "serbian"),
    ("su", "sundanese"), ("sv", "swedish"), ("sw", "swahili"), ("ta", "tamil"), ("te", "telugu"),
    ("tg", "tajik"), ("th", "thai"), ("tk", "turkmen"), ("tl", "tagalog"), ("tr", "turkish"),
    ("tt", "tatar"), ("uk", "ukrainian"), ("ur", "urdu"), ("uz", "uzbek"), ("vi", "vietnamese"),
    ("yi", "yiddish"), ("yo", "yoruba"), ("yue", "cantonese"), ("zh", "chinese"),
];

/// The phoneme table, the weights and the voice, as paths within Kokoro's repository or folder.
pub fn kokoro_files(voice: &str) -> Result<[String; 3], Failure> {
    check_voice(voice)?;
    Ok(["tokenizer.json".into(), "onnx/model.onnx".into(), format!("voices/{voice}.bin")])
}

pub fn check_voice(voice: &str) -> Result<(), Failure> {
    if VOICES.contains(&voice) {
        return Ok(());
    }
    Err(bad_input(
        format!("there is no voice {}", quoted(voice)),
        format!("Choose one of {}.", VOICES.join(", ")),
    ))
}

pub fn check_speed(speed: f32) -> Result<(), Failure> {
    if speed.is_finite() && speed > 0.0 {
        return Ok(());
    }
    Err(bad_input(
        format!("speech cannot have a speed of {speed}"),
        "Give a number above 0, where 1 is the voice's own pace.",
    ))
}

/// The code of a language that is given by code, by English name, or as a locale such as `pt-BR`.
pub fn check_language(language: &str) -> Result<&'static str, Failure> {
    let wanted = language.split(['-', '_']).next().unwrap_or(language);
    let is_wanted = |(code, name): &&(&str, &str)| {
        code.eq_ignore_ascii_case(wanted) || name.eq_ignore_ascii_case(wanted)
    };
    LANGUAGES.iter().find(is_wanted).map(|&(code, _)| code).ok_or_else(|| {
        bad_input(
            format!("Whisper knows no language {}", quoted(language)),
            "Give a code such as en, de or ja, or leave it out to have it detected.",
        )
    })
}

pub(crate) fn bad_input(message: impl Into<String>, advice: impl Into<String>) -> Failure {
    Failure::new(FailureKind::BadInput, message, advice)
}

/// The start of a name that was given, with its control characters escaped.
fn quoted(name: &str) -> String {
    format!("{:?}", name.chars().take(40).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_voice_becomes_a_path() {
        assert_eq!(kokoro_files(DEFAULT_VOICE).unwrap()[2], "voices/af_heart.bin");
        for voice in ["", "../../config", "AF_HEART", "af_heart\x1b[2J"] {
            let failure = kokoro_files(voice).unwrap_err();
            assert!(failure.advice.contains("bm_george") && !failure.message.contains('\x1b'));
        }
    }

    #[test]
    fn a_speed_is_finite_and_positive() {
        assert!([1e-30, 1.0, 1e30].into_iter().all(|speed| check_speed(speed).is_ok()));
        let wrong = [0.0, -1.0, f32::NAN, f32::INFINITY];
        assert!(wrong.into_iter().all(|speed| check_speed(speed).is_err()));
    }

    #[test]
    fn a_language_goes_by_code_name_or_locale() {
        for given in ["pt", "PT", "Portuguese", "pt-BR", "pt_BR.UTF-8"] {
            assert_eq!(check_language(given), Ok("pt"));
        }
        assert!(check_language("klingon").is_err() && check_language("").is_err());
    }
}
