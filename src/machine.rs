//! The CPU, and how much memory this process may have, so that what cannot fit is refused before it is begun.

use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use sysinfo::{CpuRefreshKind, System};

use crate::{Error, Result};

/// The least of the machine's memory, the limit of a container or a Slurm job, and `ulimit`'s.
static LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| {
    let mut system = System::new();
    system.refresh_memory();
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let container = cgroup_limit(&cgroups, "/sys/fs/cgroup".as_ref());
    let limits = [Some(system.total_memory()), container, job_limit(variable)].into_iter();
    #[cfg(unix)]
    let limits = {
        use rustix::process::{Resource, getrlimit};
        limits.chain([getrlimit(Resource::As).current.map(usable_address_space), getrlimit(Resource::Data).current])
    };
    limits.flatten().filter(|&bytes| bytes > 0).min()
});

/// What a run can have under `ulimit -v`, which also counts the code and libraries that are mapped already, and the room that
/// growing lists and threads reserve and never touch.
#[cfg(unix)]
fn usable_address_space(limit: u64) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmSize:")?.split_whitespace().next()?.parse().ok());
    (limit.saturating_sub(kibibytes.unwrap_or(0_u64) << 10) / 4 * 3).max(1)
}

/// The least limit of these cgroups and of all above them, which bind too. `sysinfo` reads only the topmost.
fn cgroup_limit(cgroups: &str, mount: &Path) -> Option<u64> {
    let least = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (top, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group: &Path| std::fs::read_to_string(top.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(path).ancestors().filter_map(limit).min()
    };
    cgroups.lines().filter_map(least).min()
}

/// What Slurm has allotted on this node, by whichever of `--mem`, `--mem-per-cpu` and `--mem-per-gpu` was given.
fn job_limit(variable: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let product = |each: &str, count: &str| Some(variable(each)?.saturating_mul(variable(count)?));
    let mebibytes = product("SLURM_MEM_PER_GPU", "SLURM_GPUS_ON_NODE")
        .or_else(|| variable("SLURM_MEM_PER_NODE"))
        .or_else(|| product("SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"))?;
    Some(mebibytes.saturating_mul(1 << 20))
}

/// A count that a scheduler or a launcher has left in the environment.
pub(crate) fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

/// The CPU's brand name.
pub(crate) fn processor() -> String {
    let mut system = System::new();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    system.cpus().first().map(|cpu| cpu.brand().to_owned()).unwrap_or_default()
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(crate) fn memory_limit() -> Option<u64> {
    *LIMIT
}

/// Refuses `what` if it takes more memory than there is. `remedy` says how to make it smaller.
pub(crate) fn ensure_fits(what: &str, bytes: u64, remedy: &str) -> Result<()> {
    let Some(limit) = memory_limit().filter(|&limit| bytes > limit) else { return Ok(()) };
    Err(Error::unavailable(format!("{what} needs {} of memory, and there is {}; {remedy}", Bytes(bytes), Bytes(limit))))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_any_cgroup_above_binds() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("slurm/job_7/memory.max", "3000\n"),
            ("slurm/job_7/step_batch/memory.max", "5000\n"),
            ("slurm/job_7/step_batch/task_0/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9000\n"),
            ("memory/job:8/memory.limit_in_bytes", "2000\n"),
            ("memory/job:8/task_0/memory.limit_in_bytes", "9223372036854771712\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        let limit = |cgroups| cgroup_limit(cgroups, mount.path());
        assert_eq!(limit("0::/slurm/job_7/step_batch/task_0\n"), Some(3000));
        assert_eq!(limit("5:cpu,cpuacct:/slurm/job_7\n4:memory:/job:8/task_0\n0::/\n"), Some(2000));
        // A container is told its path on the host, and has its own cgroup mounted as the top.
        assert_eq!(limit("4:memory:/docker/1f2e\n"), Some(9000));
        assert_eq!([limit("0::/elsewhere\n"), limit("")], [None, None]);
    }

    #[test]
    fn a_jobs_memory_may_be_given_for_each_node_cpu_or_gpu() {
        let limit = |given: &str| {
            let all = [(given, 100), ("SLURM_CPUS_ON_NODE", 6), ("SLURM_GPUS_ON_NODE", 2)];
            job_limit(|name| all.iter().find(|(key, _)| *key == name).map(|&(_, value)| value)).map(|bytes| bytes >> 20)
        };
        let limits = ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU", "none"].map(limit);
        assert_eq!(limits, [Some(100), Some(600), Some(200), None]);
    }
}
