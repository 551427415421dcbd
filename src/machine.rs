//! The processor, and how much memory this process may have, so that what cannot fit is refused before it is begun.

use std::fmt;
use std::sync::LazyLock;

use sysinfo::{CpuRefreshKind, System};

use crate::{Error, ErrorKind, Result};

/// The least of the machine's memory, the limit of a container or a Slurm job, and `ulimit`'s.
static LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| {
    let mut system = System::new();
    system.refresh_memory();
    let container = system.cgroup_limits().map(|limits| limits.total_memory);
    let job = variable("SLURM_MEM_PER_NODE").map(|mebibytes| mebibytes.saturating_mul(1 << 20));
    let limits = [Some(system.total_memory()), container, job].into_iter();
    #[cfg(unix)]
    let limits = {
        use rustix::process::{Resource, getrlimit};
        limits.chain([Resource::As, Resource::Data].map(|resource| getrlimit(resource).current))
    };
    limits.flatten().filter(|&bytes| bytes > 0).min()
});

/// A count that a scheduler or a launcher has left in the environment.
pub(crate) fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

/// Its maker's name for it.
pub(crate) fn processor() -> String {
    let mut system = System::new();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    system.cpus().first().map(|cpu| cpu.brand().to_owned()).unwrap_or_default()
}

pub(crate) fn memory_limit() -> Option<u64> {
    *LIMIT
}

/// Refuses `what` if it takes more memory than there is. `cure` says how to make it smaller.
pub(crate) fn ensure_fits(what: &str, bytes: u64, cure: &str) -> Result<()> {
    let Some(limit) = memory_limit().filter(|&limit| bytes > limit) else { return Ok(()) };
    let message = format!("{what} needs {} of memory, and there is {}; {cure}", Bytes(bytes), Bytes(limit));
    Err(Error::new(ErrorKind::Unavailable, message))
}

/// Prints as in `7.08 GB`.
pub(crate) struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 as f64 {
            bytes @ ..1e9 => write!(formatter, "{:.1} MB", bytes / 1e6),
            bytes => write!(formatter, "{:.2} GB", bytes / 1e9),
        }
    }
}
