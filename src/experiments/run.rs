//! All that changes as an experiment goes on, which is what its checkpoint holds.

use serde::{Deserialize, Serialize};

use super::budget::BudgetTracker;
use super::callbacks::Callbacks;
use super::evaluation::Details;
use super::games::{MultiAgentRunner, ladder};
use super::length::Length;
use super::logs::Logs;
use super::signals::Listener;
use super::status::{EvalEnvironment, RunOptions};
use super::time_split::{SAMPLING_PERIOD, TimeSplit, timed};
use super::trainer::Frame;
use super::{Evaluation, Progress};
use crate::checkpoint::{Archive, Checkpoint, Snapshot};
use crate::environments::{EnvironmentFactory, Episode, Info, VectorEnvironment};
use crate::presets::Preset;
use crate::random::derive_seed;
use crate::{ErrorKind, Result};

pub(super) struct Run {
    pub preset: Preset,
    /// Absent for an offline agent, and for a game, which has `games` instead.
    pub envs: Option<VectorEnvironment>,
    pub games: Option<MultiAgentRunner>,
    /// The episodes of a trainer's creatures that ended in the last step, each with its last `info`.
    finished: Vec<(Episode, Info)>,
    /// A snapshot of a trainer's creatures. It is empty unless the trainer's caller has asked for this checkpoint.
    pub creatures: Vec<u8>,
    pub callbacks: Callbacks,
    pub logs: Logs,
    pub budget: BudgetTracker,
    pub record: RunRecord,
    /// In the first rank, the state of each of the others as it was last collected.
    other_ranks: Vec<Vec<u8>>,
    /// Whether the last step failed in an environment, so that the agent is sound.
    has_environment_failed: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct RunRecord {
    /// The time spent training.
    pub seconds: f64,
    /// The highest mean of the evaluations during training.
    pub best_mean: Option<f64>,
    /// The opponents of self-play that `best_mean` is against.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ladder: Vec<String>,
    /// True from when such an evaluation falls due until it has been played to its end.
    pub evaluation_is_due: bool,
    /// The episodes of the last test, unless there has been training since.
    pub test: Vec<Episode>,
    #[serde(default)]
    pub test_details: Details,
    /// The evaluations since the best one.
    #[serde(default)]
    pub stale_evaluations: u64,
    /// What the test and the best mean are of, if not the training environment.
    eval_environment: Option<EvalEnvironment>,
    /// All that could stop the run early, as text.
    #[serde(default)]
    stoppers: String,
    /// Whether this checkpoint was written after an environment had failed, and so holds no episodes under way.
    #[serde(default)]
    pub follows_failure: bool,
}

/// A run before its first step.
pub(super) struct InitialState {
    pub length: Length,
    body: Snapshot,
    callbacks: Vec<Option<Snapshot>>,
}

impl RunRecord {
    pub fn test(&self) -> Option<Evaluation> {
        (!self.test.is_empty()).then(|| Evaluation::of_summary(self.test.clone(), self.test_details.clone()))
    }
}

impl Run {
    pub fn new(mut preset: Preset, environment: &EnvironmentFactory, logs: Logs, callbacks: Callbacks) -> Result<Self> {
        let ((envs, games), ranks) = (make_environments(&mut preset, environment)?, preset.ranks());
        Ok(Self {
            envs,
            games,
            finished: Vec::new(),
            creatures: Vec::new(),
            callbacks,
            logs,
            budget: BudgetTracker::new(preset.agent_mut().steps(), preset.steps()),
            record: RunRecord::default(),
            other_ranks: vec![Vec::new(); if ranks.is_first() { ranks.count() - 1 } else { 0 }],
            has_environment_failed: false,
            preset,
        })
    }

    /// What [`start_over`](Self::start_over) needs. It must be taken before a checkpoint is loaded.
    pub fn initial_state(&mut self) -> Result<InitialState> {
        let body = Snapshot::of(self.preset.agent_mut())?;
        Ok(InitialState { length: Length::of(&self.preset), body, callbacks: self.callbacks.states()? })
    }

    /// Undoes the loading of a checkpoint.
    pub fn start_over(&mut self, initial_state: InitialState, environment: &EnvironmentFactory) -> Result<()> {
        let InitialState { length, body, callbacks } = initial_state;
        self.preset.set_budget(length.budget);
        self.preset.replace_agents(length.schedule_steps)?;
        body.restore(self.preset.agent_mut())?;
        self.callbacks.start_over(callbacks)?;
        // The old environments go first, since two sets may not fit in memory.
        (self.envs, self.games) = (None, None);
        (self.envs, self.games) = make_environments(&mut self.preset, environment)?;
        self.logs.start_over();
        self.creatures.clear();
        (self.budget, self.record) = (BudgetTracker::new(self.steps(), length.budget), RunRecord::default());
        Ok(())
    }

    /// If the last step failed in an environment, ends that step and all episodes so that the run can be saved. Says whether it has.
    pub fn abandon_episodes(&mut self) -> Result<bool> {
        // The other ranks are waiting for this one's step.
        if !self.has_environment_failed || self.preset.ranks().count() > 1 {
            return Ok(false);
        }
        self.preset.agent_mut().abandon_step()?;
        let steps = self.steps();
        self.envs.iter_mut().for_each(|envs| envs.abandon_episodes(steps));
        self.games.iter_mut().for_each(|runner| runner.games.is_abandoned = true);
        self.record.follows_failure = true;
        Ok(true)
    }

    /// Forgets what held only under other options: scores on another environment, and early stops by other rules.
    pub fn go_on_under(&mut self, options: &RunOptions) {
        let record = &mut self.record;
        if record.eval_environment != options.eval_environment {
            record.eval_environment.clone_from(&options.eval_environment);
            (record.test, record.best_mean, record.stale_evaluations) = Default::default();
        }
        let callbacks = Vec::from_iter(self.callbacks.names());
        let stoppers = format!("{:?}", (options.stop_at_score, options.stop_without_improvement, callbacks));
        if std::mem::replace(&mut record.stoppers, stoppers) != record.stoppers {
            self.budget.stops.clear();
        }
    }

    pub fn steps(&self) -> u64 {
        self.preset.body.borrow().steps()
    }

    /// Steps every environment once, for the `turn`th time in this call of `train`.
    pub fn step(&mut self, turn: u64, times: &mut TimeSplit, signals: &Listener) -> Result<()> {
        let (steps, usual) = (self.steps(), times.total / turn as f64);
        let weight = if turn.is_multiple_of(SAMPLING_PERIOD) { SAMPLING_PERIOD } else { 0 };
        let agent = self.preset.agent_mut();
        let learned = match (&mut self.envs, &mut self.games) {
            (_, Some(games)) => games
                .step(&mut self.preset, times, weight, (signals, usual))
                .inspect_err(|error| self.has_environment_failed = error.kind() == ErrorKind::Environment),
            (None, _) => agent.learn_offline(),
            (Some(envs), _) => {
                timed(&mut times.acting, weight, || agent.act_on_checked(envs.states())).and_then(|actions| {
                    timed(&mut times.environments, weight, || signals.waiting(usual, || envs.step(actions).map(drop)))
                        .inspect_err(|_| self.has_environment_failed = true)?;
                    agent.observe_checked(envs.transitions())
                })
            }
        };
        learned.map_err(|error| error.context(format!("after {steps} steps of training")))?;
        self.record.test.clear();
        if let Some(MultiAgentRunner { transitions, finished, .. }) = &self.games {
            transitions.iter().filter(|step| !step.next.done).for_each(|step| self.logs.step(&step.next.info, false));
            finished.iter().for_each(|(_, info)| self.logs.step(info, true));
            return finished.iter().try_for_each(|(episode, info)| self.logs.episode(*episode, info));
        }
        let Some(envs) = &self.envs else { return Ok(()) };
        let active = envs.transitions().iter().filter(|step| !step.state.idle);
        active.for_each(|step| self.logs.step(&step.next.info, step.next.done));
        if self.preset.ranks().count() > 1 {
            return self.episodes_of_all_ranks().try_for_each(|episode| self.logs.episode(episode, &Info::default()));
        }
        ended(envs).try_for_each(|(episode, info)| self.logs.episode(episode, info))
    }

    /// Learns from a step that a trainer's creatures have taken.
    pub fn learn_from(&mut self, Frame { transitions, unscaled, finished }: Frame) -> Result<()> {
        let (steps, agent) = (self.steps(), self.preset.agent_mut());
        let learned = match unscaled.is_empty() {
            true => agent.observe_checked(&transitions),
            false => agent.follow(&transitions, unscaled),
        };
        learned.map_err(|error| error.context(format!("after {steps} steps of training")))?;
        let active = transitions.iter().filter(|step| !step.state.idle);
        active.for_each(|step| self.logs.step(&step.next.info, step.next.done));
        self.finished = finished;
        self.finished.iter().try_for_each(|(episode, info)| self.logs.episode(*episode, info))
    }

    /// This rank's episodes that ended in the last step, each with its last `info`.
    pub fn ended(&self) -> impl Iterator<Item = (Episode, &Info)> {
        let others = self.games.iter().flat_map(|games| &games.finished).chain(&self.finished);
        self.envs.iter().flat_map(ended).chain(others.map(|(episode, info)| (*episode, info)))
    }

    /// How many environments could not be brought back to the middle of their episodes.
    pub fn restarted(&self) -> usize {
        self.envs.as_ref().map_or(0, VectorEnvironment::restarted)
            + self.games.as_ref().map_or(0, |runner| runner.games.lost.len())
    }

    pub fn log_progress(&mut self, progress: &Progress) -> Result<()> {
        let agent = self.preset.agent_mut();
        let mut scalars = self.logs.summary(progress, self.record.seconds);
        agent.diagnostics(&mut scalars)?;
        self.games.iter_mut().try_for_each(|games| games.report(agent, &mut scalars))?;
        self.logs.progress(progress.steps, scalars, self.envs.as_ref())
    }

    fn episodes_of_all_ranks(&self) -> impl Iterator<Item = Episode> + use<> {
        let (ranks, n_envs) = (self.preset.ranks(), self.preset.n_envs());
        let mut places = vec![[0.0; 2]; ranks.count() * n_envs];
        for (place, (episode, _)) in places[ranks.rank() * n_envs..].iter_mut().zip(self.ended()) {
            *place = [episode.total_reward, episode.length as f64];
        }
        ranks.sum(places.as_flattened_mut());
        let ended = places.into_iter().filter(|[_, length]| *length > 0.0);
        ended.map(|[total_reward, length]| Episode { total_reward, length: length as u64 })
    }

    /// Brings every rank's state to the first, so that one checkpoint holds them all at one step.
    pub fn collect_ranks(&mut self) -> Result<()> {
        self.other_ranks = self.preset.ranks().collect(|| Snapshot::of(self)?.to_bytes())?;
        Ok(())
    }

    /// Gives the other ranks their states back, once the first has been restored.
    pub fn scatter_ranks(&mut self) -> Result<()> {
        self.preset.ranks().scatter(&self.other_ranks).map_or(Ok(()), |own| Snapshot::from_bytes(&own)?.restore(self))
    }

    /// Whether an earlier process took the run further than this one has asked for yet.
    pub fn is_ahead_of_program(&self) -> bool {
        self.budget.is_behind(self.steps(), self.steps_at_once())
    }

    /// The steps that the environments of all ranks take together.
    pub fn steps_at_once(&self) -> usize {
        self.preset.n_envs() * self.preset.ranks().count()
    }

    pub fn has_spent_budget(&mut self) -> bool {
        self.budget.is_met(self.steps(), self.logs.episodes)
    }
}

fn make_environments(
    preset: &mut Preset,
    environment: &EnvironmentFactory,
) -> Result<(Option<VectorEnvironment>, Option<MultiAgentRunner>)> {
    // A mistake in the ladder must show now, and not at the first evaluation.
    ladder(preset, environment)?;
    let seed = derive_seed(preset.seed(), "training", preset.ranks().rank() as u64);
    let threads = environment.useful_threads(preset.threads());
    Ok(match &environment.task().game {
        Some(game) => (None, Some(MultiAgentRunner::new(preset, environment, game, seed, threads)?)),
        None if preset.is_offline() || environment.is_stepped_by_caller => (None, None),
        None => (Some(VectorEnvironment::with_threads(environment, preset.n_envs(), seed, threads)?), None),
    })
}

fn ended(envs: &VectorEnvironment) -> impl Iterator<Item = (Episode, &Info)> {
    let last_steps = envs.transitions().iter().filter(|step| step.next.done && !step.state.idle);
    envs.finished().iter().copied().zip(last_steps.map(|step| &step.next.info))
}

impl Checkpoint for Run {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("callbacks", &mut self.callbacks)?;
        archive.child("body", self.preset.agent_mut())?;
        archive.child("environments", &mut self.envs)?;
        archive.child("arena", &mut self.games)?;
        if !self.creatures.is_empty() || archive.is_loading() && archive.holds("creatures") {
            archive.vec("creatures", &mut self.creatures)?;
        }
        archive.child("logs", &mut self.logs)?;
        archive.child("goal", &mut self.budget)?;
        for (state, rank) in self.other_ranks.iter_mut().zip(1..) {
            archive.vec(&format!("rank{rank}"), state)?;
        }
        archive.value("record", &mut self.record)
    }
}
