use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::client::RemoteFile;

pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Hashes a file as the hub does: SHA-256 for a large file, Git's object id for a small one.
pub(crate) struct Hasher {
    context: Context,
    pub bytes: u64,
}

impl Hasher {
    pub fn new(file: &RemoteFile) -> Self {
        let mut context = Context::new(&SHA256);
        if is_hex(&file.hash, 40) {
            context = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
            context.update(format!("blob {}\0", file.size).as_bytes());
        }
        Self { context, bytes: 0 }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    pub fn matches(self, file: &RemoteFile) -> bool {
        let digest = self.context.finish();
        digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>() == file.hash
    }
}
