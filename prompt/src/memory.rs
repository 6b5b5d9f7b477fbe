//! Whether a model fits in memory.

use bytesize::ByteSize;
use protocol::{Failure, FailureKind};
use rustix::process::{Resource, getrlimit};
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Footprint, ModelConfig};

const LARGEST_DEFAULT_CONTEXT: usize = 32_768;
/// A model that leaves memory for fewer tokens is no use for a chat.
const SMALLEST_DEFAULT_CONTEXT: usize = 512;
/// A context that memory limits is rounded down to a multiple of this.
const CONTEXT_BLOCK: usize = 256;

/// A number of bytes as people read it, such as `3.4 GB`.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// Bytes that this process could still take without swapping, or passing its container's limit or its
/// own.
pub fn available_memory() -> u64 {
    // Where the system will not say, no model is refused for its size.
    let Ok(mut system) = System::new() else { return u64::MAX };
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let free = system.available_memory();
    let Ok(pid) = sysinfo::get_current_pid() else { return free };
    let sizes = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, sizes);
    let Some(process) = system.process(pid) else { return free };
    // A group's `free_memory` counts its page cache as used, though the kernel gives that back.
    let in_group =
        process.cgroup_limits().map(|group| group.total_memory.saturating_sub(group.rss));
    let addresses = getrlimit(Resource::As).current;
    let addresses = addresses.map(|limit| limit.saturating_sub(process.virtual_memory()));
    in_group.into_iter().chain(addresses).fold(free, u64::min)
}

/// The context to run with. It is never more than the model's own, whatever was requested.
pub fn fit(
    config: &ModelConfig,
    bits: u8,
    requested_context: Option<usize>,
    available: u64,
) -> Result<usize, DoesNotFit> {
    fit_sizes(
        |bits| Footprint::of(config, bits),
        config.max_positions,
        bits,
        requested_context,
        available,
    )
}

/// [`fit`], for a model of which only the sizes are known.
pub fn fit_sizes(
    footprint_at: impl Fn(u8) -> Footprint,
    max_positions: usize,
    bits: u8,
    requested_context: Option<usize>,
    available: u64,
) -> Result<usize, DoesNotFit> {
    let own = |context: usize| context.min(max_positions);
    let smallest = own(SMALLEST_DEFAULT_CONTEXT);
    let least = requested_context.map_or(smallest, own);
    let most = own(requested_context.unwrap_or(LARGEST_DEFAULT_CONTEXT));
    let footprint = footprint_at(bits);
    let room = footprint.largest_context(available, most);
    let rounded = room - room % CONTEXT_BLOCK;
    if room >= least {
        return Ok(if room >= most { most } else { rounded.max(least) });
    }
    let fits_at = |&fewer: &u8| footprint_at(fewer).total(least) <= available;
    Err(DoesNotFit {
        needed: footprint.total(least),
        available,
        bits,
        context: least,
        smaller_context: (rounded > 0).then_some(rounded),
        fewer_bits: [8, 4].into_iter().find(fits_at),
    })
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "at {bits} bits with a context of {context} tokens the model needs {} of memory, but {} is available",
    size(*needed),
    size(*available)
)]
pub struct DoesNotFit {
    pub needed: u64,
    pub available: u64,
    pub bits: u8,
    pub context: usize,
    /// A context that would fit at the same bits.
    pub smaller_context: Option<usize>,
    /// Bits at which the same context would fit.
    pub fewer_bits: Option<u8>,
}

impl DoesNotFit {
    /// What would fit.
    pub fn advice(&self) -> String {
        match (self.smaller_context, self.fewer_bits) {
            (Some(context), Some(bits)) => {
                format!("It would fit with a context of {context}, or at {bits} bits.")
            }
            (Some(context), None) => format!("It would fit with a context of {context}."),
            (None, Some(bits)) => format!("It would fit at {bits} bits."),
            (None, None) => "Close other programs, or choose a smaller model.".to_owned(),
        }
    }
}

impl From<DoesNotFit> for Failure {
    fn from(refusal: DoesNotFit) -> Self {
        let failure = Self::new(FailureKind::Memory, refusal.to_string(), refusal.advice());
        if refusal.smaller_context.is_some() { failure.concerning("context") } else { failure }
    }
}
