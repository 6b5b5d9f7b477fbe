//! Every call that only Linux has, with what stands in for it on macOS.

pub use imp::*;

#[cfg(target_os = "linux")]
mod imp {
    use std::{fs, io, path::PathBuf};

    use memmap2::{Advice, Mmap, MmapMut};
    use rustix::{process, thread};

    const HUGE_PAGE: usize = 2 << 20;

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

    /// Zeroed memory that decode reads through once a token, missing the TLB on every small page.
    pub fn large_memory(bytes: usize) -> io::Result<MmapMut> {
        // Only a mapping of whole huge pages is aligned to them.
        let memory = MmapMut::map_anon(bytes.next_multiple_of(if bytes < HUGE_PAGE {
            1
        } else {
            HUGE_PAGE
        }))?;
        let _ = memory.advise_range(Advice::HugePage, 0, bytes);
        Ok(memory)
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
    pub fn large_memory(bytes: usize) -> io::Result<MmapMut> {
        MmapMut::map_anon(bytes)
    }

    pub fn prefer_huge_file_pages(_: &Mmap) {}
}
