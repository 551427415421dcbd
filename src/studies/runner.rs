use std::collections::{BTreeMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use super::Outcomes;
use super::progress::StudyProgress;
use super::trial::{RunPlan, Trial};
use crate::approximation::{MAX_THREADS, available_threads};
use crate::environments::EnvironmentFactory;
use crate::error::{panic_message, say};
use crate::experiments::{ExperimentBuilder, Listener, Relay, Status};
use crate::machine::{cores, ensure_fits};
use crate::{Error, ErrorKind, Result, ensure_within};

/// How often the thread that waits for the runs looks for a signal to pass on to them.
const POLLING_PERIOD: Duration = Duration::from_millis(100);

/// Where the runs of a study go, and how they are carried out. None of this changes what they learn.
#[derive(Clone, derive_more::Debug)]
#[debug("Runner {{ logdir: {logdir:?}, jobs: {jobs}, .. }}")]
#[must_use]
pub struct Runner {
    pub(super) logdir: PathBuf,
    pub(crate) jobs: usize,
    pub(crate) threads: Option<usize>,
    pub(super) test_episodes: u64,
    pub(super) quiet: bool,
    pub(super) handles_signals: bool,
    pub(super) configure: Arc<dyn Fn(ExperimentBuilder) -> ExperimentBuilder + Send + Sync>,
    eval_env: Option<Arc<MakeEvalEnvironment>>,
    /// The evaluation environments made so far, by the training environment's name and options. Making one may start a process.
    eval_environments: Arc<Mutex<BTreeMap<String, EnvironmentFactory>>>,
}

type MakeEvalEnvironment = dyn Fn(&EnvironmentFactory) -> Result<EnvironmentFactory> + Send + Sync;

impl Default for Runner {
    fn default() -> Self {
        Self::new()
    }
}

impl Runner {
    /// A run on each core, with folders under `runs`, and a test of 100 episodes at the end of each.
    pub fn new() -> Self {
        Self {
            logdir: "runs".into(),
            jobs: cores().min(MAX_THREADS),
            threads: None,
            test_episodes: 100,
            quiet: false,
            handles_signals: false,
            configure: Arc::new(|builder| builder),
            eval_env: None,
            eval_environments: Arc::default(),
        }
    }

    /// The folder under which each run has its own.
    pub fn logdir(self, folder: impl Into<PathBuf>) -> Self {
        Self { logdir: folder.into(), ..self }
    }

    /// How many runs go on at once, each on a thread of this process.
    pub fn jobs(self, jobs: usize) -> Self {
        Self { jobs, ..self }
    }

    /// The most threads of each run. The default is its share of the cores.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The episodes of each run's final test. 0 leaves it out.
    pub fn test_episodes(self, test_episodes: u64) -> Self {
        Self { test_episodes, ..self }
    }

    /// Prints nothing. Otherwise progress goes to standard error.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// Lets a signal save and stop every run, as [`ExperimentBuilder::handle_signals`] does for one.
    pub fn handle_signals(self) -> Self {
        Self { handles_signals: true, ..self }
    }

    /// Sets any other option of each run's experiment, such as `eval_every`.
    pub fn experiment(
        self,
        configure: impl Fn(ExperimentBuilder) -> ExperimentBuilder + Send + Sync + 'static,
    ) -> Self {
        Self { configure: Arc::new(configure), ..self }
    }

    /// Evaluates and tests each run on what `make` makes of its training environment.
    pub fn eval_env(
        self,
        make: impl Fn(&EnvironmentFactory) -> Result<EnvironmentFactory> + Send + Sync + 'static,
    ) -> Self {
        Self { eval_env: Some(Arc::new(make)), eval_environments: Arc::default(), ..self }
    }

    pub(super) fn eval_environment(&self, training: &EnvironmentFactory) -> Result<Option<EnvironmentFactory>> {
        let Some(make) = &self.eval_env else { return Ok(None) };
        let mut made = crate::threads::lock(&self.eval_environments);
        let key = format!("{} {}", training.name(), training.options());
        if !made.contains_key(&key) {
            made.insert(key.clone(), make(training)?);
        }
        Ok(made.get(&key).cloned())
    }

    /// Refuses a study of which no run can start.
    pub(super) fn plan(&self, trials: &[Trial]) -> Result<Vec<Result<RunPlan>>> {
        let plans: Vec<_> = trials.iter().map(|trial| trial.plan(self)).collect();
        match plans.first() {
            Some(Err(error)) if plans.iter().all(Result::is_err) => Err(error.clone()),
            _ => Ok(plans),
        }
    }

    /// Does the unfinished runs. Only a wrong call or an interrupt is an error; a run's failure is in its outcome.
    pub(super) fn run(&self, trials: &[Trial], plans: Vec<Result<RunPlan>>) -> Result<Outcomes> {
        ensure_within("jobs", self.jobs, 1..=MAX_THREADS)?;
        let pending = unfinished(&plans);
        let jobs = self.jobs.min(pending.len());
        let mut memory: Vec<u64> = pending.iter().map(|(_, plan)| plan.needs.memory).collect();
        memory.sort_unstable();
        let peak = memory.iter().rev().take(jobs).fold(0, |sum: u64, &bytes| sum.saturating_add(bytes));
        // A run that cannot fit even by itself fails by itself.
        ensure_fits(&format!("doing {jobs} runs at once"), if jobs > 1 { peak } else { 0 }, "lower `jobs`")?;
        pending.iter().try_for_each(|(_, plan)| plan.write_initial_status())?;

        if !self.quiet {
            crate::features::warn_if_unoptimized();
            if let changed @ 1.. = pending.iter().filter(|(_, plan)| plan.replaces).count() {
                say(format!(
                    "{changed} earlier runs are not known to be of the task and the code as they are now, so they are moved \
                     aside, to `NAME.replaced-N`, and run again"
                ));
            }
        }
        let failures = self.run_in_parallel(trials, &pending)?;
        let ended = |plan: RunPlan| match failures.get(&plan.folder) {
            Some(error) => Err(error.clone()),
            None => {
                Ok(RunPlan { status: Status::read(&plan.folder)?.unwrap_or(plan.status), is_finished: true, ..plan })
            }
        };
        Ok(outcomes(trials, &Vec::from_iter(plans.into_iter().map(|plan| plan.and_then(ended)))))
    }

    /// Does the pending runs, and gives the folder of each that failed, with the cause.
    fn run_in_parallel(&self, trials: &[Trial], pending: &[(usize, RunPlan)]) -> Result<BTreeMap<PathBuf, Error>> {
        let signals = Listener::new(self.handles_signals)?;
        let threads = self.threads.unwrap_or((cores().min(MAX_THREADS) / self.jobs).clamp(1, available_threads()));
        let steps: Vec<AtomicU64> = pending.iter().map(|(_, plan)| plan.status.steps.into()).collect();
        let (next, (sender, endings)) = (AtomicUsize::new(0), mpsc::channel());
        let relay = Relay::default();
        let work = |sender: mpsc::Sender<_>| {
            relay.join();
            let slots = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for slot in slots.take_while(|&slot| slot < pending.len() && signals.check().is_ok()) {
                let ((index, plan), report) = (&pending[slot], |done| steps[slot].store(done, Relaxed));
                let result = catch_unwind(AssertUnwindSafe(|| trials[*index].run(plan, self, threads, Some(&report))));
                let result = result.map_err(|payload| format!("it panicked: {}", panic_message(&*payload)));
                sender.send((slot, result.unwrap_or_else(|cause| Err(Error::new(ErrorKind::RunsFailed, cause))))).ok();
            }
        };
        let mut progress = (!self.quiet).then(|| StudyProgress::new(trials.len(), pending, &steps));
        let period = progress.as_ref().map_or(Duration::MAX, |progress| progress.line.period());
        let (mut failures, mut shown) = (BTreeMap::new(), Instant::now());
        std::thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, self.jobs.min(pending.len())) {
                scope.spawn(move || work(sender));
            }
            loop {
                relay.pass_on(&signals);
                match signals.waiting(0.0, || endings.recv_timeout(period.min(POLLING_PERIOD))) {
                    Err(mpsc::RecvTimeoutError::Disconnected) => break,
                    Err(mpsc::RecvTimeoutError::Timeout) if shown.elapsed() < period => {}
                    Err(mpsc::RecvTimeoutError::Timeout) => {
                        progress.iter().for_each(StudyProgress::show);
                        shown = Instant::now();
                    }
                    Ok((_, Err(error))) if error.is_interrupt() => {}
                    Ok((slot, result)) => {
                        progress.iter_mut().for_each(|shown| shown.ended(slot, &trials[pending[slot].0], &result));
                        failures.extend(result.err().map(|error| (pending[slot].1.folder.clone(), error)));
                    }
                }
            }
        });
        let resumable = |error: Error| Error::new(error.kind(), format!("{error}, and saved; start it again to go on"));
        signals.check().map(|()| failures).map_err(resumable)
    }
}

/// The runs that are still to do, each with its index. Of two that are the same run, the first stands for both.
pub(super) fn unfinished(plans: &[Result<RunPlan>]) -> Vec<(usize, RunPlan)> {
    let mut folders = HashSet::new();
    let valid = plans.iter().enumerate().filter_map(|(index, plan)| Some((index, plan.clone().ok()?)));
    valid.filter(|(_, plan)| !plan.is_finished && folders.insert(plan.folder.clone())).collect()
}

pub(super) fn outcomes(trials: &[Trial], plans: &[Result<RunPlan>]) -> Outcomes {
    Outcomes(trials.iter().zip(plans).map(|(trial, plan)| trial.outcome(plan)).collect())
}
