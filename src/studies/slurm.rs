use std::ffi::OsString;

use shell_quote::{Bash, Quote};

use super::runner::{outcomes, unfinished};
use super::trial::RunPlan;
use super::{Outcomes, Runner, Sweep, cluster};
use crate::error::ensure;
use crate::experiments::portable;
use crate::{Error, ErrorKind, Result};

const EXPERIMENT: &str = "AUTODIDACT_EXPERIMENT";
/// The index of a task's run in its sweep, a space, and the name of its folder.
const RUN: &str = "AUTODIDACT_RUN";

/// A [`Sweep`] as a Slurm array job, with a task for each unfinished run. Where those are more than the cluster allows
/// in one array, it is several.
///
/// Each task starts this same program again, with the same arguments and in the same folder. There
/// [`submit`](Self::submit) does the task's run in place of submitting, and does nothing for an experiment of another
/// name. So one program can submit several, with agents and environments of its own.
///
/// ```no_run
/// use autodidact::studies::{Runner, SlurmExperiment, Sweep};
/// use autodidact::{environments, presets::atari};
///
/// let sweep = Sweep::new().env(&environments::named("Pong")?).agent(atari::dqn()).seeds(1..=5);
/// SlurmExperiment::new("pong", sweep, Runner::new()).sbatch("time=4:00:00").sbatch("mem=10G").submit()?;
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SlurmExperiment {
    name: String,
    sweep: Sweep,
    runner: Runner,
    options: Vec<String>,
    command: Option<Vec<OsString>>,
}

/// What [`SlurmExperiment::submit`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Submission {
    /// The job id of each array. There is none if every run was finished already.
    pub job_ids: Vec<String>,
    /// How the runs stood. Those that cannot start have errors, and were left out.
    pub runs: Outcomes,
}

impl SlurmExperiment {
    /// The name is the job's, and must differ from that of the program's other experiments.
    pub fn new(name: impl Into<String>, sweep: Sweep, runner: Runner) -> Self {
        Self { name: name.into(), sweep, runner: runner.handle_signals(), options: Vec::new(), command: None }
    }

    /// Passes on any long option of `sbatch`, as `key=value` or `key`. It wins over the script's own, except that
    /// `array=%20` only limits how many tasks run at once, for which several arrays run one after another.
    pub fn sbatch(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// The program and the arguments that each task runs, where they are not this process's. It must make this same
    /// experiment and call `submit`.
    pub fn command(self, command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { command: Some(command.into_iter().map(Into::into).collect()), ..self }
    }

    /// The script of each array that [`submit`](Self::submit) would submit.
    pub fn scripts(&self) -> Result<Vec<String>> {
        let pending = unfinished(&self.runner.plan(&self.sweep.trials()?)?);
        self.arrays(&pending)?.map(|runs| self.script_for(runs)).collect()
    }

    /// Submits the array, from the folder `slurm` under the runner's, where its script and its tasks' output are kept.
    /// Within a task it gives `None`.
    pub fn submit(&self) -> Result<Option<Submission>> {
        if let Some(name) = std::env::var_os(EXPERIMENT) {
            return if name == *self.name { self.run_task().map(|()| None) } else { Ok(None) };
        }
        let trials = self.sweep.trials()?;
        let plans = self.runner.plan(&trials)?;
        let pending = unfinished(&plans);
        let mut job_ids = Vec::new();
        for runs in self.arrays(&pending)? {
            job_ids.push(self.submit_array(&self.script_for(runs)?, &job_ids)?);
            runs.iter().try_for_each(|(_, plan)| plan.write_initial_status())?;
        }
        Ok(Some(Submission { job_ids, runs: outcomes(&trials, &plans) }))
    }

    fn arrays<'a>(&self, pending: &'a [(usize, RunPlan)]) -> Result<impl Iterator<Item = &'a [(usize, RunPlan)]>> {
        Ok(pending.chunks(if pending.is_empty() { 1 } else { cluster::max_array_size(self.option("clusters"))? }))
    }

    /// The value that was last given to this option of `sbatch`.
    fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().map(|option| key_and_value(option)).rfind(|(key, _)| *key == name)?.1
    }

    fn run_task(&self) -> Result<()> {
        let (run, trials) = (std::env::var(RUN).unwrap_or_default(), self.sweep.trials()?);
        let changed = || {
            let causes = "its settings have changed since it was submitted, or two experiments have that name";
            Error::invalid(format!("the experiment `{}` has no run `{run}`: {causes}", self.name))
        };
        let index: usize = run.split(' ').next().and_then(|index| index.parse().ok()).ok_or_else(changed)?;
        let trial = trials.get(index).ok_or_else(changed)?;
        let is_same = |plan: &RunPlan| run.starts_with(&format!("{index} {}", plan.name));
        let plan = Some(trial.plan(&self.runner)?).filter(is_same).ok_or_else(changed)?;
        let threads = self.runner.threads.unwrap_or_else(cluster::allotted_threads);
        if plan.is_finished { Ok(()) } else { trial.run(&plan, &self.runner, threads, None) }
    }

    fn script_for(&self, pending: &[(usize, RunPlan)]) -> Result<String> {
        let unknown = |cause| Error::new(ErrorKind::Io, format!("cannot tell how this program was started: {cause}"));
        let command: Vec<OsString> = self.command.clone().map_or_else(crate::host::own_command, Ok).map_err(unknown)?;
        let quoted = |text: &str| -> String { Bash::quote(text) };
        let word = |word: &OsString| word.to_str().map_or_else(|| Bash::quote(word.as_encoded_bytes()), quoted);
        let runs = pending.iter().map(|(index, plan)| {
            format!("  {}\n", quoted(&format!("{index} {}", plan.folder.file_name().unwrap_or_default().display())))
        });
        Ok(format!(
            "#!/bin/bash\n{}\nruns=(\n{})\nprogram=({})\n\
             export {EXPERIMENT}={} {RUN}=\"${{runs[SLURM_ARRAY_TASK_ID]}}\"\ncd {} || exit\n\n{}",
            self.directives(pending.len() - 1)?,
            runs.collect::<String>(),
            command.iter().map(word).collect::<Vec<_>>().join(" "),
            quoted(&self.name),
            word(&std::env::current_dir().map_err(unknown)?.into()),
            include_str!("slurm.sh"),
        ))
    }

    fn directives(&self, last_task: usize) -> Result<String> {
        let (name, array) = (self.name.replace(char::is_control, " "), format!("0-{last_task}"));
        let own = [("job-name", name), ("array", array.clone()), ("open-mode", "append".into())];
        let mut options: Vec<(&str, Option<String>)> = own.map(|(key, value)| (key, Some(value))).into();
        options.extend([("requeue", None), ("signal", Some("B:USR1@120".into()))]);
        for option in &self.options {
            let (key, value) = key_and_value(option);
            let is_long = key.len() > 1 && key.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
            ensure!(is_long, "{key:?} is not the long name of an sbatch option, such as `time` or `cpus-per-task`");
            ensure!(!option.contains(char::is_control), "the sbatch option `{key}` cannot hold a line break or a tab");
            let value = match value.filter(|_| key == "array") {
                Some(limit) if limit.starts_with('%') => Some(format!("{array}{limit}")),
                Some(_) => return Err(Error::invalid("the sweep sets `array`; `array=%20` runs 20 tasks at a time")),
                None => value.map(str::to_owned),
            };
            options.retain(|(earlier, _)| *earlier != key);
            options.push((key, value));
        }
        let line = |(key, value): (&str, Option<String>)| match value {
            Some(value) => format!("#SBATCH --{key}={}\n", directive_text(&value)),
            None => format!("#SBATCH --{key}\n"),
        };
        Ok(options.into_iter().map(line).collect())
    }

    /// Submits one array, and gives its job id. `earlier` has the ids of the arrays before it.
    fn submit_array(&self, script: &str, earlier: &[String]) -> Result<String> {
        let (folder, name) = (self.runner.logdir.join("slurm"), portable(&self.name));
        let Some(last) = earlier.last() else { return cluster::submit(&folder, &format!("{name}.sh"), script, None) };
        // Slurm limits the running tasks of each array by itself, so under such a limit the arrays take turns. It cannot
        // join that to a choice of conditions, which the first array has waited for anyway.
        let own = self.option("dependency").filter(|own| !own.contains('?')).map(|own| format!(",{own}"));
        let dependency = self.option("array").map(|_| format!("afterany:{last}{}", own.unwrap_or_default()));
        let (queued, remedy) = (earlier.join(","), "when they have ended, the same command submits the rest");
        cluster::submit(&folder, &format!("{name}.{}.sh", earlier.len() + 1), script, dependency).map_err(|error| {
            Error::new(error.kind(), format!("{error}; the arrays before it are queued as {queued}, and {remedy}"))
        })
    }
}

fn key_and_value(option: &str) -> (&str, Option<&str>) {
    let (key, value) = option.split_once('=').map_or((option, None), |(key, value)| (key, Some(value)));
    (key.trim().trim_start_matches('-'), value)
}

/// Quotes the value of a `#SBATCH` line. `sbatch` reads those lines itself, and knows only quotes and backslashes.
fn directive_text(text: &str) -> String {
    let is_plain = !text.contains(|letter: char| letter.is_whitespace() || "\"'\\#".contains(letter));
    if is_plain { text.to_owned() } else { format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")) }
}
