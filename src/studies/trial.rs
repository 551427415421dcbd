//! One run of a study: what it is, whether it is still to do, and doing it.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::{Outcome, Runner};
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::experiments::{Budget, EvalEnvironment, Experiment, Fingerprint, Length, Needs, Status};
use crate::experiments::{EarlierRun, behaviour_of, code_hash, folder_under, is_requeued};
use crate::presets::{AnyBuilder, Preset};
use crate::run_files::{STATUS_FILE, holds_a_checkpoint};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(super) struct Trial {
    pub environment: EnvironmentFactory,
    /// What [`behaviour_of`] gives for the environment, which all the trials on that environment share.
    pub behaviour: Arc<OnceLock<Option<String>>>,
    pub agent: String,
    /// Trials share the builder, since it may hold a model's weights.
    pub builder: Arc<Result<AnyBuilder>>,
    /// What the study varies, each as `key=value`.
    pub settings: Vec<String>,
    pub seed: u64,
}

#[derive(Clone)]
pub(super) struct RunPlan {
    /// What `train` would call the run's folder. The name of `folder` starts with this.
    pub name: String,
    pub folder: PathBuf,
    pub needs: Needs,
    pub budget: u64,
    /// The stored status, or that of a run which has not begun.
    pub status: Status,
    pub is_finished: bool,
    /// Whether the run in its folder is not known to be of the same code, and is to be moved aside.
    pub replaces: bool,
}

impl Trial {
    pub fn new(environment: &EnvironmentFactory, agent: String, builder: Result<AnyBuilder>) -> Self {
        let (environment, builder) = (environment.clone(), Arc::new(builder));
        Self { environment, behaviour: Arc::default(), agent, builder, settings: Vec::new(), seed: 0 }
    }

    pub fn builder(&self) -> Result<AnyBuilder> {
        let builder = self.settings.iter().fold((*self.builder).clone()?, |builder, setting| builder.set(setting));
        Ok(builder.env(&self.environment).seed(self.seed))
    }

    /// A preset to inspect and not to train. Making it touches no GPU, which a cluster's login node lacks.
    pub fn preview(&self) -> Result<Preset> {
        self.builder()?.on_cpu().threads(1).build()
    }

    /// Finds the run's folder and what is left to do there, and writes nothing.
    pub fn plan(&self, runner: &Runner) -> Result<RunPlan> {
        self.plan_for(&self.preview()?, runner, None)
    }

    /// Plans the preset's run, or with `last_step` only its first part.
    pub fn plan_for(&self, preset: &Preset, runner: &Runner, last_step: Option<u64>) -> Result<RunPlan> {
        preset.ensure_dataset()?;
        let usual = folder_under(&runner.logdir, preset, &self.environment)?;
        let name = usual.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let EarlierRun { folder, status, .. } = choose_folder(&runner.logdir, &name, Length::of(preset))?;
        let fingerprint = Fingerprint { behaviour: self.behaviour(), code: code_hash(preset, &self.environment)? };
        let stored = status.as_ref().map(|status| status.fingerprint.clone()).unwrap_or_default();
        let has_begun = holds_a_checkpoint(&folder) || status.as_ref().is_some_and(|status| status.steps > 0);
        // A job that Slurm has requeued goes on with its own run, whatever has been edited meanwhile.
        let replaces = has_begun && stored != fingerprint && !is_requeued();
        let status = match status.filter(|_| !replaces) {
            Some(status) => status,
            None => Status { fingerprint, ..Status::before_training(preset, &self.environment)? },
        };
        let evaluated_on =
            runner.eval_environment(&self.environment)?.map(|own| EvalEnvironment::of(&own, &self.environment));
        let is_alike = status.options.as_ref().is_none_or(|options| options.eval_environment == evaluated_on);
        let is_tested =
            runner.test_episodes == 0 || is_alike && status.test.is_some_and(|test| test.is_of(runner.test_episodes));
        let budget = last_step.unwrap_or(preset.steps());
        let is_finished = status.finished && status.steps >= budget && is_tested;
        Ok(RunPlan { needs: Needs::of_budget(preset)?, name, folder, budget, status, is_finished, replaces })
    }

    fn behaviour(&self) -> Option<String> {
        self.behaviour.get_or_init(|| behaviour_of(&self.environment)).clone()
    }

    /// `report` is told the steps so far. Without it, the run prints its own progress.
    pub fn run(&self, plan: &RunPlan, runner: &Runner, threads: usize, report: Option<&dyn Fn(u64)>) -> Result<()> {
        let preset = self.builder()?.threads(threads).build()?;
        let (wanted, builder) = (Length::of(&preset), Experiment::builder(preset, &self.environment));
        let mut builder = builder.of_study(self.behaviour());
        if let Some(environment) = runner.eval_environment(&self.environment)? {
            builder = builder.eval_env(&environment);
        }
        let builder = (runner.configure)(builder).run_dir(&plan.folder);
        let builder = if plan.replaces { builder.fresh() } else { builder };
        let builder = if report.is_some() { builder.quiet() } else { builder };
        let mut experiment = if runner.handles_signals { builder.handle_signals() } else { builder }.build()?;
        ensure!(
            experiment.preset().schedule_steps() == wanted.schedule_steps,
            "a run of another length has taken {}; the same command again gives this one a folder of its own",
            plan.folder.display()
        );
        experiment.train_with(Budget::Steps(plan.budget), |progress| {
            report.inspect(|report| report(progress.steps));
            ControlFlow::Continue(())
        })?;
        if runner.test_episodes > 0 { experiment.test(runner.test_episodes).map(drop) } else { Ok(()) }
    }

    pub fn outcome(&self, plan: &Result<RunPlan>) -> Outcome {
        let (plan, error) = (plan.as_ref().ok(), plan.as_ref().err().cloned());
        Outcome {
            environment: self.environment.name().to_owned(),
            agent: self.agent.clone(),
            settings: self.settings.clone(),
            seed: self.seed,
            run_dir: plan.map(|plan| plan.folder.clone()),
            finished: plan.is_some_and(|plan| plan.is_finished),
            recent_return: plan.and_then(|plan| plan.status.recent_return),
            test_mean: plan.and_then(|plan| plan.status.test).map(|test| test.mean),
            breaks_limits: plan.and_then(|plan| plan.status.test).is_some_and(|test| test.breaks_limits),
            needs: plan.map(|plan| plan.needs),
            error,
        }
    }
}

/// Chooses the folder that `train` would use, unless a run of another length has that.
fn choose_folder(logdir: &Path, name: &str, wanted: Length) -> Result<EarlierRun> {
    let steps = wanted.budget;
    let [usual, own] = [name, &format!("{name}_{steps}steps")].map(|name| EarlierRun::at(logdir.join(name)));
    match [&usual, &own].map(|run| run.length.map(|stored| stored.leads_to(wanted))) {
        [_, Some(true)] | [Some(false), None] => Ok(own),
        [Some(true) | None, _] => Ok(usual),
        [Some(false), Some(false)] => Err(Error::invalid(format!(
            "{} holds a run of another length than {steps} steps; move it, or choose another `logdir`",
            own.folder.display()
        ))),
    }
}

impl RunPlan {
    /// Leaves a status in the run's folder, so that a report can tell if it never starts.
    pub fn write_initial_status(&self) -> Result<()> {
        std::fs::create_dir_all(&self.folder).map_err(|cause| Error::io("create", &self.folder, cause))?;
        if self.folder.join(STATUS_FILE).exists() { Ok(()) } else { self.status.write(&self.folder) }
    }
}
