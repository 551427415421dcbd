//! What is asked of Slurm: how large an array may be, a submission, and the CPUs that it gave a task.

use std::path::Path;
use std::process::Command;

use crate::approximation::{MAX_THREADS, available_threads};
use crate::checkpoint::write_atomically;
use crate::machine::variable;
use crate::{Error, ErrorKind, Result};

/// Slurm's own default for `MaxArraySize`.
const DEFAULT_ARRAY_SIZE: usize = 1001;

/// The most tasks of one array, on these clusters or on the local one. Where none answers, it is Slurm's default.
pub(super) fn max_array_size(clusters: Option<&str>) -> Result<usize> {
    let clusters = clusters.map(|names| format!("--clusters={names}"));
    let config = Command::new("scontrol").args(clusters).args(["show", "config"]).output();
    let size = config.ok().and_then(|config| array_size_in(&String::from_utf8_lossy(&config.stdout)));
    let refusal = "this cluster allows no job arrays; run the sweep within one job, without Slurm's arrays";
    if size == Some(0) { Err(unavailable(refusal)) } else { Ok(size.unwrap_or(DEFAULT_ARRAY_SIZE)) }
}

/// `max_array_tasks`, among the `SchedulerParameters`, can set a lower limit than `MaxArraySize`.
fn array_size_in(config: &str) -> Option<usize> {
    let pairs = config.lines().filter_map(|line| line.split_once('='));
    let pairs =
        pairs.flat_map(|(key, value)| value.split(',').map(move |part| part.split_once('=').unwrap_or((key, part))));
    let limits = pairs.filter(|(key, _)| ["maxarraysize", "max_array_tasks"].contains(&&*key.trim().to_lowercase()));
    limits.filter_map(|(_, value)| value.trim().parse().ok()).min()
}

/// Writes a script into `folder` and submits it from there. Gives the job's id.
pub(super) fn submit(folder: &Path, file: &str, script: &str, dependency: Option<String>) -> Result<String> {
    std::fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, cause))?;
    write_atomically(&folder.join(file), script.as_bytes())?;
    let mut sbatch = Command::new("sbatch");
    sbatch.arg("--parsable").args(dependency.map(|jobs| format!("--dependency={jobs}")));
    // Slurm puts the output in the folder that it is submitted from, so no path has to pass through its patterns.
    let output = sbatch.arg(Path::new(".").join(file)).current_dir(folder).output();
    let output = output.map_err(|cause| unavailable(format!("cannot run `sbatch`, which Slurm provides: {cause}")))?;
    if !output.status.success() {
        let (path, cause) = (folder.join(file), String::from_utf8_lossy(&output.stderr));
        return Err(unavailable(format!("Slurm refused {}: {}", path.display(), cause.trim().replace('\n', "; "))));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().split(';').next().unwrap_or_default().to_owned())
}

/// The threads of a Slurm task. Only `--cpus-per-task` sets `SLURM_CPUS_PER_TASK`. `SLURM_CPUS_ON_NODE` counts what
/// `--cpus-per-gpu` or `--exclusive` came to, which can be a whole node and more than one run has work for.
pub(super) fn allotted_threads() -> usize {
    let cpus = |name: &str, most: usize| variable(name).map(|cpus| (cpus as usize).clamp(1, most));
    cpus("SLURM_CPUS_PER_TASK", MAX_THREADS).or_else(|| cpus("SLURM_CPUS_ON_NODE", available_threads())).unwrap_or(1)
}

fn unavailable(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lower_of_the_two_limits_on_an_array_holds() {
        let size =
            "MailProg                = /bin/mail\nMaxArraySize            = 100001\nMaxJobCount             = 50\n";
        assert_eq!(array_size_in(size), Some(100_001));
        for parameters in ["max_array_tasks=300,defer", "bf_window=20,max_array_tasks=300"] {
            assert_eq!(array_size_in(&format!("{size}SchedulerParameters     = {parameters}\n")), Some(300));
        }
        assert_eq!(array_size_in(""), None);
    }
}
