//! A guess at a word that no dictionary has, from the commonest sounds of English spellings.

/// The first that matches is taken. `^` and `$` stand for the word's ends.
#[rustfmt::skip]
const SPELLINGS: &[(&str, &str)] = &[
    ("^kn", "n"), ("^ng", "n"), ("^wr", "ɹ"), ("^ps", "s"), ("^x", "z"), ("^y", "j"),
    ("^", ""),
    ("tion", "ʃən"), ("sion", "ʒən"), ("ture$", "ʧəɹ"), ("ous$", "əs"), ("igh", "I"), ("tch", "ʧ"),
    ("sch", "sk"), ("chr", "kɹ"), ("ch", "ʧ"), ("sh", "ʃ"), ("zh", "ʒ"), ("th", "θ"), ("ph", "f"),
    ("wh", "w"), ("gh", "ɡ"), ("kh", "k"), ("ck", "k"), ("ng", "ŋ"), ("qu", "kw"), ("dg", "ʤ"),
    ("ee", "i"), ("ea", "i"), ("oo", "u"), ("ou", "W"), ("ow", "O"), ("oa", "O"), ("oi", "Y"),
    ("oy", "Y"), ("ai", "A"), ("ay", "A"), ("ei", "A"), ("ey", "i"), ("au", "ɔ"), ("aw", "ɔ"),
    ("eu", "u"), ("ew", "u"), ("ie", "i"), ("ia", "iə"), ("io", "iO"), ("ar", "ɑɹ"), ("or", "ɔɹ"),
    ("er", "əɹ"), ("ir", "ɜɹ"), ("ur", "ɜɹ"), ("le$", "əl"),
    ("a$", "ə"), ("i$", "i"), ("o$", "O"), ("u$", "u"), ("y$", "i"), ("h$", ""),
    ("a", "æ"), ("c", "k"), ("e", "ɛ"), ("g", "ɡ"), ("i", "ɪ"), ("j", "ʤ"), ("o", "ɑ"), ("q", "k"),
    ("r", "ɹ"), ("u", "ʌ"), ("x", "ks"), ("y", "ɪ"), ("$", ""),
];
const VOWELS: &str = "AIOWYiuæɑɔəɛɜɪʌ";

/// `word` is in lower-case ASCII letters.
pub fn sound_out(word: &str) -> String {
    let marked = format!("^{word}$");
    let (mut rest, mut sounds) = (marked.as_str(), Vec::new());
    while let Some(letter) = rest.chars().next() {
        let has_vowel = sounds.iter().any(|&sound| VOWELS.contains(sound));
        let (len, sound) = match rest.as_bytes() {
            [b'c', b'e' | b'i' | b'y', ..] => (1, "s"),
            [b'e', b'$'] if has_vowel => (1, ""),
            // A silent e makes the vowel before it long.
            [b'a' | b'e' | b'i' | b'o' | b'u', between, b'e', b'$']
                if !b"aeiour".contains(between) =>
            {
                let long = "aeiou".find(letter).unwrap_or(0);
                (1, &"AiIOu"[long..=long])
            }
            _ => match SPELLINGS.iter().find(|(spelling, _)| rest.starts_with(spelling)) {
                Some(&(spelling, sound)) => (spelling.len(), sound),
                None => (1, &rest[..1]),
            },
        };
        sounds.extend(sound.chars());
        rest = &rest[len..];
    }
    sounds.dedup();
    let vowels: Vec<usize> = (0..sounds.len()).filter(|&at| VOWELS.contains(sounds[at])).collect();
    if let Some(&stressed) = vowels.get(vowels.len().saturating_sub(2)) {
        sounds.insert(stressed, 'ˈ');
    }
    String::from_iter(sounds).replace("ˈəɹ", "ˈɜɹ")
}
