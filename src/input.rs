//! What the commands read from stdin.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, ensure};

/// Far more than any context holds.
const MAX_TEXT_BYTES: u64 = 16_000_000;

/// Nothing if stdin is a terminal.
pub fn piped_bytes(limit: u64) -> Result<Vec<u8>> {
    let mut piped = Vec::new();
    if !io::stdin().is_terminal() {
        io::stdin().take(limit + 1).read_to_end(&mut piped).context("cannot read stdin")?;
    }
    ensure!(piped.len() as u64 <= limit, "stdin holds more than {}", hub::size(limit));
    Ok(piped)
}

/// With line feeds, and without a byte-order mark.
pub fn piped_text() -> Result<String> {
    let piped = String::from_utf8(piped_bytes(MAX_TEXT_BYTES)?)
        .context("stdin is not UTF-8 text (`iconv` converts UTF-16 and other encodings)")?;
    ensure!(!piped.contains('\0'), "stdin holds NUL bytes, so it is binary or UTF-16");
    Ok(tui::file_text(&piped).into_owned())
}
