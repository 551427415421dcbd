use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use toml::Table;

use super::protocol::Description;
use super::workers::Launch;
pub use super::workers::Location;
use crate::environments::EnvironmentFactory;
use crate::environments::batch::Lockstep;
use crate::environments::wrappers::{BatchFactory, BatchKind, BatchWrappers, WrapperOptions};
use crate::error::ensure;
use crate::{Result, settings};

/// The option for a task whose environments cannot share a process.
pub(super) const PROCESS_PER_ENV: &str = "process_per_env";
/// The option that names the parts of an observation which no network takes, to train without them.
pub(super) const LEAVE_OUT: &str = "leave_out";
/// The option for the most members of each `Sequence`. With 0 the bridge chooses.
pub(super) const MAX_MEMBERS: &str = "max_members";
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

pub(crate) fn factory_at(location: Location, name: String, options: Table) -> Result<EnvironmentFactory> {
    let mut factory = factory_in_layout(&location, &name, options.clone(), false)?;
    factory.flattened = Some(Arc::new(move || factory_in_layout(&location, &name, options.clone(), true)));
    Ok(factory)
}

fn factory_in_layout(location: &Location, name: &str, mut options: Table, flatten: bool) -> Result<EnvironmentFactory> {
    let (leave_out, max_members) = (options.remove(LEAVE_OUT), options.remove(MAX_MEMBERS));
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
        MAX_MEMBERS: max_members,
        "flatten": flatten,
        "other_options": Vec::from_iter(our_names.keys().map(String::as_str).chain([LEAVE_OUT, MAX_MEMBERS])),
    });

    let launch = Arc::new(Launch::new(location, name, order));
    let (mut sample, inspection) = launch.sample()?;
    let Description { spaces, max_episode_steps, is_vector, has_one_seed, .. } = sample.description.clone();
    wrappers.max_episode_steps = max_episode_steps.unwrap_or(0);
    let (launch_one, applied) = (Arc::clone(&launch), wrappers.clone());
    let mut factory = EnvironmentFactory::from_sample(name.to_owned(), &mut sample, move || launch_one.single())?;
    let make = move |count, threads| match has_one_seed.is_some() {
        // A vector environment has its own way of using the cores.
        true => Ok(Lockstep::boxed(launch.batch(count, 1)?, count, spaces.actions.clone())),
        false => Ok(Box::new(launch.batch(count, threads)?) as _),
    };
    // Most vector environments cannot reset one environment with a seed of its own, which wrappers need.
    let takes = if has_one_seed.is_some() { BatchWrappers::None } else { BatchWrappers::All };
    let kind = match has_one_seed {
        None => BatchKind::Separate,
        Some(false) => BatchKind::Vector,
        Some(true) => BatchKind::VectorWithOneSeed,
    };
    let batch = (!process_per_env).then(|| BatchFactory { make: Arc::new(make), takes, kind });
    factory.batch = batch.clone();
    factory = factory.wrap_sample(Box::new(sample), Arc::new(move |env| applied.apply(env)))?;
    if wrappers == WrapperOptions::with_limit(wrappers.max_episode_steps) {
        // Gymnasium keeps the time limit itself.
        factory.batch = batch;
    }
    let [observations, actions] = spaces.descriptions;
    factory.task.gymnasium_observations = (!flatten).then_some(observations);
    factory.task.gymnasium_actions = (!wrappers.rescale_actions).then_some(actions);
    factory.task.default_options = inspection.default_options;
    factory.task.is_ale = inspection.is_ale;
    factory.source_digest = Some(inspection.source_digest);
    factory = factory.with_options(keywords).with_wrapper_options(&wrappers)?;
    let recorded = &mut factory.task.environment_options;
    recorded.extend(process_per_env.then(|| (PROCESS_PER_ENV.to_owned(), true.into())));
    // A record without this option is of a run that left its sequences out.
    if factory.task.observation_space.has_sets() {
        recorded.insert(MAX_MEMBERS.to_owned(), max_members.unwrap_or(0.into()));
        recorded.extend(leave_out.map(|parts| (LEAVE_OUT.to_owned(), parts)));
    }
    if is_vector && replaces_limit && !keeps_vector_limit && wrappers.max_episode_steps == 0 {
        recorded.insert(LIMIT.to_owned(), NO_LIMIT.into());
    }
    Ok(factory.threaded(matches!(location, Location::Workers(_))))
}

#[derive(Serialize, Deserialize)]
struct Options {
    #[serde(flatten)]
    wrappers: WrapperOptions,
    process_per_env: bool,
}
