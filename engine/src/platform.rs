//! Every call that only Linux has, with what stands in for it on macOS.

pub use imp::*;

#[cfg(target_os = "linux")]
mod imp {
    use std::{fs, io, path::PathBuf};

    use memmap2::{Advice, Mmap, MmapMut};
    use rustix::{process, thread};

    /// Still this very program after an upgrade has replaced its file.
    pub fn own_program() -> io::Result<PathBuf> {
        Ok("/proc/self/exe".into())
    }

    /// The runner ends with the thread that started it, even if it is stopped or stuck, and is the
    /// out-of-memory killer's first choice, before the app. None of it is needed for it to work.
    pub fn become_runner() {
        let _ = process::set_parent_process_death_signal(Some(process::Signal::KILL));
        let _ = fs::write("/proc/self/oom_score_adj", "500");
        let _ = thread::set_name(c"mlxchat");
    }

    /// Decode reads all weights once a token, and misses the TLB on every small page.
    pub fn prefer_huge_pages(memory: &MmapMut) {
        let _ = memory.advise(Advice::HugePage);
    }

    pub fn prefer_huge_file_pages(file: &Mmap) {
        let _ = file.advise(Advice::HugePage);
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::{io, path::PathBuf};

    use memmap2::{Mmap, MmapMut};

    pub fn own_program() -> io::Result<PathBuf> {
        std::env::current_exe()
    }

    /// macOS has no signal for a parent's death. The runner exits when its input closes.
    pub fn become_runner() {}

    /// Apple Silicon has pages of 16 KB and no larger ones.
    pub fn prefer_huge_pages(_: &MmapMut) {}

    pub fn prefer_huge_file_pages(_: &Mmap) {}
}
