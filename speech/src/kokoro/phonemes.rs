//! English text to the phonemes that Kokoro was trained on.

use misaki_rs::{G2P, Language};

use super::{plain::plain, sounding_out::sound_out};

/// The shortest word that is looked for inside an unknown one.
const SHORTEST_PART: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accent {
    American,
    British,
}

impl Accent {
    pub fn of(voice: &str) -> Self {
        if voice.starts_with('b') { Self::British } else { Self::American }
    }
}

pub struct Phonemizer(G2P);

impl Phonemizer {
    pub fn new(accent: Accent) -> Self {
        Self(G2P::new(match accent {
            Accent::American => Language::EnglishUS,
            Accent::British => Language::EnglishGB,
        }))
    }

    pub(super) fn phonemes(&self, text: &str) -> String {
        // Only a fallback can fail, and none is set.
        let (_, words) = self.0.g2p(&plain(text)).unwrap_or_default();
        let mut phonemes = String::new();
        for word in words {
            match word.phonemes.filter(|known| !known.contains(&self.0.unk)) {
                Some(known) => phonemes.push_str(&known),
                None => phonemes.push_str(&self.unknown(&word.text)),
            }
            phonemes.push_str(&word.whitespace);
        }
        phonemes.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Reads each run of letters or digits on its own, and the dots between them.
    fn unknown(&self, word: &str) -> String {
        if let Some(stem) = ["'s", "’s"].into_iter().find_map(|ending| word.strip_suffix(ending))
        {
            return self.0.lexicon.append_s(&self.unknown(stem));
        }
        let characters: Vec<char> = word.chars().collect();
        let same_run = |a: &char, b: &char| {
            (a.is_ascii_digit() && b.is_ascii_digit())
                || (a.is_ascii_alphabetic() && b.is_ascii_lowercase())
                || (a.is_ascii_uppercase() && b.is_ascii_uppercase())
        };
        let runs: Vec<String> = characters.chunk_by(same_run).map(String::from_iter).collect();
        let spoken = runs.iter().enumerate().filter_map(|(index, run)| match run.as_bytes()[0] {
            b'.' if index + 1 < runs.len() => self.known("dot"),
            b'.' | b'!' | b'?' | b',' if index + 1 == runs.len() => Some(run.clone()),
            b'0'..=b'9' | b'@' | b'&' | b'%' | b'+' => self.known(run),
            letter if letter.is_ascii_alphabetic() => Some(self.letters(run)),
            _ => None,
        });
        spoken.collect::<Vec<_>>().join(" ")
    }

    fn known(&self, text: &str) -> Option<String> {
        let (phonemes, _) = self.0.g2p(text).ok()?;
        Some(phonemes).filter(|phonemes| !phonemes.is_empty() && !phonemes.contains(&self.0.unk))
    }

    /// As an acronym, a known word, two of those, or by the rules of spelling.
    fn letters(&self, run: &str) -> String {
        let look_up = |part: &str| Some(self.0.lexicon.get_word(part, "NN", None, None)?.0);
        let spell =
            |part: &str| part.to_uppercase().chars().map(|c| look_up(&c.to_string())).collect();
        let part = |part: &str| match part.contains(['a', 'e', 'i', 'o', 'u', 'y']) {
            true => look_up(part).filter(|_| part.len() >= SHORTEST_PART),
            false => spell(part),
        };
        let word = run.to_lowercase();
        let compound = || {
            (3..word.len().saturating_sub(2))
                .find_map(|at| Some(part(&word[..at])? + &part(&word[at..])?))
        };
        let phonemes = look_up(run).or_else(|| part(&word)).or_else(compound);
        // Kokoro has its own signs for the flap and the glottal stop.
        phonemes.unwrap_or_else(|| sound_out(&word)).replace('ɾ', "T").replace('ʔ', "t")
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::sync::LazyLock;

    use super::*;

    pub fn american() -> &'static Phonemizer {
        static SHARED: LazyLock<Phonemizer> = LazyLock::new(|| Phonemizer::new(Accent::American));
        &SHARED
    }

    #[test]
    fn numbers_signs_and_abbreviations_sound_like_their_words() {
        for (written, said) in [
            (
                "It costs $3.50, or 45%.",
                "It costs three dollars and fifty cents, or forty five percent.",
            ),
            (
                "on Jan. 5th at 10:05, 9:30 or 8:00",
                "on January fifth at ten oh five, nine thirty or eight o'clock",
            ),
            (
                "2*3 = 6, 4 < 5 > 1",
                "two times three equals six, four less than five greater than one",
            ),
            ("pages 3-4 vs. 20°C", "pages three to four versus twenty degrees Celsius"),
            ("the naïve café", "the naive cafe"),
            ("\u{200b}the har\u{ad}bour", "the harbour"),
            ("see example.com", "see example dot com"),
            ("[one](/tu/)", "(one)(/tu/)"),
        ] {
            let sounds = |text| american().phonemes(text).replace(['ˈ', 'ˌ', ' '], "");
            assert_eq!(sounds(written), sounds(said), "{written}");
        }
    }

    #[test]
    fn unknown_words_are_spoken() {
        for (word, phonemes) in [
            ("blorptastic", "blɔɹptˈæstɪk"),
            ("Zorbine's", "zˈɔɹbInz"),
            ("mlxchat", "ˈɛmˈɛlˈɛksʧˈæt"),
            ("Qwen3", "kwˈɛn θɹˈi"),
        ] {
            assert_eq!(american().phonemes(word), phonemes);
        }
    }
}
