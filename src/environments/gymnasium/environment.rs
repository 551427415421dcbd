use std::ops::Range;
use std::sync::Arc;

use ndarray::ArrayView2;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toml::Table;

use super::connection::{BoundsWarning, Connection};
use super::process::Worker;
use super::protocol::{Description, Inspection, Link};
use crate::environments::batch::{Lockstep, Single};
use crate::environments::factory::MakeBatch;
use crate::environments::wrappers::WrapperOptions;
use crate::environments::{Action, BatchEnvironment, EnvironmentFactory, GoalOutcome, Image, Space, State};
use crate::error::{ensure, say};
use crate::host::by_interface;
use crate::{Result, settings};

/// The option for a task whose environments cannot share a process.
pub(super) const PROCESS_PER_ENV: &str = "process_per_env";
/// The option that names the parts of an observation which no network takes, to train without them.
pub(super) const LEAVE_OUT: &str = "leave_out";
const LIMIT: &str = "max_episode_steps";
/// Gymnasium's own value for no time limit. A vector environment records it, since its 0 stands for the limit that it has.
const NO_LIMIT: i64 = -1;

/// `id` is `ID` or `module:ID`. Options that are not ours are keyword arguments of the library's `make`.
pub(crate) fn factory(library: &str, id: &str, options: Table) -> Result<EnvironmentFactory> {
    let name = format!("{library}:{id}");
    let well_formed = id.split(':').count() <= 2 && id.split(':').all(|part| !part.is_empty());
    ensure!(well_formed, "`{name}` is not of the form `{library}:ID` or `{library}:module:ID`");
    let make = if library == "pettingzoo" { super::games::factory_at } else { factory_at };
    make(Location::Workers(None), name, options)
}

/// It is given the order, as JSON, and the number of environments.
type Open = dyn Fn(&str, usize) -> Result<Box<dyn Link>> + Send + Sync;

/// Where a task's environments run.
#[derive(Clone)]
pub enum Location {
    /// In processes of ours. They make the task by its id, or by the pickle in this file.
    Workers(Option<String>),
    /// In the interpreter that has loaded us.
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only `bindings` makes one"))]
    Here(Arc<Open>),
}

impl std::fmt::Debug for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(if matches!(self, Self::Here(_)) { "Here" } else { "Workers" })
    }
}

pub(crate) fn factory_at(location: Location, name: String, options: Table) -> Result<EnvironmentFactory> {
    let factory = factory_in_layout(&location, &name, options.clone(), false)?;
    Ok(factory.with_flattened(Arc::new(move || factory_in_layout(&location, &name, options.clone(), true))))
}

fn factory_in_layout(location: &Location, name: &str, mut options: Table, flatten: bool) -> Result<EnvironmentFactory> {
    let leave_out = options.remove(LEAVE_OUT);
    let defaults = Options { wrappers: WrapperOptions::with_limit(0), process_per_env: false };
    let our_names = settings::to_table(&defaults)?;
    let (mut ours, keywords): (Table, Table) =
        options.into_iter().partition(|(key, _)| our_names.contains_key(&settings::normal_key(key)));
    // Only a run's record spells out every option. Its task has been accepted before, and is to go on as it was.
    let is_recorded = defaults.wrappers.recorded()?.keys().all(|key| ours.contains_key(key));
    let limit = ours.iter_mut().find(|(key, _)| settings::normal_key(key) == LIMIT).map(|(_, limit)| limit);
    let replaces_limit = limit.is_some();
    let keeps_vector_limit = is_recorded && limit.as_ref().is_some_and(|limit| limit.as_integer() == Some(0));
    if let Some(limit) = limit.filter(|limit| limit.as_integer() == Some(NO_LIMIT)) {
        *limit = 0.into();
    }
    let Options { mut wrappers, process_per_env } = settings::overridden(&defaults, ours, name)?;
    let order = json!({
        "keywords": settings::to_json(&keywords.clone().into()),
        LIMIT: replaces_limit.then_some(wrappers.max_episode_steps),
        "keeps_vector_limit": keeps_vector_limit,
        "is_recorded": is_recorded,
        LEAVE_OUT: leave_out,
        "flatten": flatten,
        "other_options": Vec::from_iter(our_names.keys().map(String::as_str).chain([LEAVE_OUT])),
    });

    let launch = Arc::new(Launch::new(location, name, order));
    let (sample, inspection) = Bridge::sample(&launch).map_err(|error| error.context(name))?;
    let Description { spaces, left_out, max_episode_steps, is_vector, .. } = sample.connections[0].description.clone();
    left_out.iter().for_each(|reason| say(format!("{name}: {reason}, so it is left out")));
    wrappers.max_episode_steps = max_episode_steps.unwrap_or(0);
    let (mut recorded, repeat) = (wrappers.recorded()?, wrappers.action_repeat);
    recorded.extend(process_per_env.then(|| (PROCESS_PER_ENV.to_owned(), true.into())));
    if is_vector && replaces_limit && !keeps_vector_limit && wrappers.max_episode_steps == 0 {
        recorded.insert(LIMIT.to_owned(), NO_LIMIT.into());
    }
    let (mut sample, launch_one) = (Single(sample), Arc::clone(&launch));
    let make_one = move || Bridge::open(&launch_one, 1, 1).map(Single);
    let mut factory = EnvironmentFactory::from_sample(name.to_owned(), &mut sample, make_one)?;
    // A vector environment has its own way of using the cores.
    let open = move |count, threads| Bridge::open(&launch, count, if is_vector { 1 } else { threads });
    let batch: Arc<MakeBatch> = Arc::new(move |count, threads| Ok(Lockstep::boxed(open(count, threads)?, count)));
    // Most vector environments cannot reset one environment with a seed of its own, which wrappers need.
    let with_batch = |factory: EnvironmentFactory| match process_per_env {
        true => factory,
        false => factory.with_batch(Arc::clone(&batch), !is_vector),
    };
    let has_only_limit = wrappers == WrapperOptions::with_limit(wrappers.max_episode_steps);
    let has_own_actions = !wrappers.rescale_actions;
    factory = with_batch(factory).wrap_sample(Box::new(sample), Arc::new(move |env| wrappers.apply(env)))?;
    if has_only_limit {
        // Gymnasium keeps the time limit itself.
        factory = with_batch(factory);
    }
    let [observations, actions] = spaces.descriptions;
    let has_processes = matches!(location, Location::Workers(_));
    let factory = factory
        .with_source_digest(inspection.source_digest)
        .with_default_options(inspection.default_options)
        .with_space_descriptions((!flatten).then_some(observations), has_own_actions.then_some(actions));
    Ok(factory.with_options(keywords).with_options(recorded).with_frames_per_step(repeat).threaded(has_processes))
}

#[derive(Serialize, Deserialize)]
struct Options {
    #[serde(flatten)]
    wrappers: WrapperOptions,
    process_per_env: bool,
}

/// What starts a worker.
pub(super) struct Launch {
    location: Location,
    order: String,
    bounds_warning: Arc<BoundsWarning>,
}

impl Launch {
    pub fn new(location: &Location, name: &str, mut order: serde_json::Value) -> Self {
        order["id"] = name.split_once(':').map_or(name, |(_, id)| id).into();
        order["pickle"] = if let Location::Workers(pickle) = location { pickle.as_deref() } else { None }.into();
        let python = r#"`env_options={{"{key}": {python}}}`"#;
        order["option_form"] = by_interface("`--env-options {key}={text}`", "the option `{key}={text}`", python).into();
        Self { location: location.clone(), order: order.to_string(), bounds_warning: BoundsWarning::new(name) }
    }
}

/// Every worker is sent its request before any is waited for, so they run side by side with no threads of ours.
pub(super) struct Bridge {
    pub connections: Vec<Connection>,
    /// The environments of each connection.
    shares: Vec<Range<usize>>,
    failed_env: Option<usize>,
}

impl Bridge {
    pub fn open(Launch { location, order, bounds_warning }: &Launch, count: usize, processes: usize) -> Result<Self> {
        let shares =
            Vec::from_iter((0..processes).map(|index| index * count / processes..(index + 1) * count / processes));
        let start = |share: &Range<usize>| match location {
            Location::Workers(_) => {
                Ok(Box::new(Worker::start(&[order, &share.len().to_string(), &count.to_string()])?) as _)
            }
            Location::Here(open) => open(order, share.len()),
        };
        let workers = shares.iter().map(start).collect::<Result<Vec<_>>>()?;
        let connections = workers.into_iter().map(|worker| Connection::open(worker, Arc::clone(bounds_warning)));
        Ok(Self { connections: connections.collect::<Result<_>>()?, shares, failed_env: None })
    }

    /// One environment to learn the spaces from, which has passed the checks before training.
    pub fn sample(launch: &Launch) -> Result<(Self, Inspection)> {
        let mut sample = Self::open(launch, 1, 1)?;
        let inspection = sample.connections[0].inspect()?;
        Ok((sample, inspection))
    }

    /// The worker of an environment, and its index there.
    fn worker_of(&mut self, index: usize) -> (&mut Connection, usize) {
        let worker = self.shares.partition_point(|share| share.end <= index);
        self.failed_env = Some(index);
        (&mut self.connections[worker], index - self.shares[worker].start)
    }

    /// `ask` sends a worker its request, and says whether there was one. Every reply is read, even after a failure.
    pub fn gather(
        &mut self,
        ask: impl Fn(&mut Connection, Range<usize>) -> bool,
        mut receive: impl FnMut(&mut Connection) -> Result<()>,
    ) -> Result<()> {
        let workers = self.connections.iter_mut().zip(&self.shares);
        let asked =
            Vec::from_iter(workers.filter_map(|(worker, share)| ask(worker, share.clone()).then_some((worker, share))));
        let mut outcome = Ok(());
        self.failed_env = None;
        for (connection, share) in asked {
            if let (Err(error), Ok(())) = (receive(connection), &outcome) {
                (outcome, self.failed_env) = (Err(error), connection.busy_env().map(|index| share.start + index));
            }
        }
        outcome
    }
}

impl BatchEnvironment for Bridge {
    fn observation_space(&self) -> Space {
        self.connections[0].description.spaces.observations.clone()
    }

    fn action_space(&self) -> Space {
        self.connections[0].description.spaces.actions.clone()
    }

    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> Result<()> {
        self.gather(
            |connection, share| connection.send_reset(seeds, share),
            |connection| connection.receive_states(states),
        )
    }

    fn step(&mut self, actions: &[Action], states: &mut Vec<State>) -> Result<()> {
        let space = &self.connections[0].description.spaces.actions;
        actions.iter().try_for_each(|action| space.check_action(action))?;
        let ask = |connection: &mut Connection, share: Range<usize>| {
            connection.send_step(&actions[share]);
            true
        };
        self.gather(ask, |connection| connection.receive_states(states))
    }

    fn resets_on_next_step(&self) -> bool {
        self.connections[0].description.resets_on_next_step
    }

    fn failed_env(&self) -> Option<usize> {
        self.failed_env
    }

    fn render(&mut self, index: usize) -> Result<Image> {
        let (connection, place) = self.worker_of(index);
        connection.request_picture(place)
    }

    fn set_parameter(&mut self, index: usize, name: &str, value: f64) -> Result<()> {
        let (connection, place) = self.worker_of(index);
        connection.set_parameter(place, name, value)
    }

    fn goal_rewards(&mut self, achieved: ArrayView2<f32>, desired: ArrayView2<f32>) -> Result<Vec<f32>> {
        Ok(self.goal_outcomes(achieved, desired, &[])?.iter().map(|outcome| outcome.reward).collect())
    }

    fn goal_outcomes(
        &mut self,
        achieved: ArrayView2<f32>,
        desired: ArrayView2<f32>,
        attachments: &[&[u8]],
    ) -> Result<Vec<GoalOutcome>> {
        self.connections[0].request_goal_outcomes([achieved.view(), desired.view()], attachments)
    }
}
