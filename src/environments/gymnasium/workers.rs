//! A task's workers, as one batch.

use std::sync::Arc;

use super::connection::{BoundsWarning, Connection, Output};
use super::protocol::{Inspection, Link};
use crate::Result;
use crate::environments::Image;
use crate::environments::batch::{BatchResult, EnvBatch, Failure, at};
use crate::error::say;
use crate::host::by_interface;

/// It is given the order, as JSON, and the number of environments.
type Open = dyn Fn(&str, usize) -> Result<Box<dyn Link>> + Send + Sync;

/// Where a task's environments run.
#[derive(Clone, derive_more::Debug)]
pub enum Location {
    /// In processes of ours. They make the task by its id, or by the pickle in this file.
    Workers(Option<String>),
    /// In the interpreter that has loaded us.
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only `bindings` makes one"))]
    Here(#[debug(skip)] Arc<Open>),
}

#[cfg(unix)]
fn start_worker(arguments: &[&str]) -> Result<Box<dyn Link>> {
    Ok(Box::new(super::process::Worker::start(arguments)?))
}

#[cfg(not(unix))]
fn start_worker(_: &[&str]) -> Result<Box<dyn Link>> {
    let remedy = "use the Python package, which runs it in its own interpreter, or WSL";
    let remedy = by_interface(remedy, remedy, "leave out `processes` and `process_per_env`");
    Err(crate::Error::unavailable(format!("a Python task runs in worker processes only on Unix; {remedy}")))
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
        let bounds_warning = Arc::new(BoundsWarning { task: name.to_owned(), has_warned: false.into() });
        Self { location: location.clone(), order: order.to_string(), bounds_warning }
    }

    pub fn batch(&self, count: usize, processes: usize) -> Result<Bridge> {
        let shares = (0..processes).map(|index| index * count / processes..(index + 1) * count / processes);
        let total = count.to_string();
        let start = |own: usize| match &self.location {
            Location::Workers(_) => start_worker(&[&self.order, &own.to_string(), &total]),
            Location::Here(open) => open(&self.order, own),
        };
        let links = shares.clone().map(|share| start(share.len())).collect::<Result<Vec<_>>>()?;
        let open = |(link, share)| Connection::open(link, share, Arc::clone(&self.bounds_warning));
        links.into_iter().zip(shares).map(open).collect::<Result<_>>().map(Bridge)
    }

    pub fn single(&self) -> Result<Connection> {
        Ok(self.batch(1, 1)?.0.remove(0))
    }

    /// One environment to learn the spaces from, which has passed the checks before training.
    pub fn sample(&self) -> Result<(Connection, Inspection)> {
        let name = &self.bounds_warning.task;
        let mut sample = self.single().map_err(|error| error.context(name))?;
        let inspection = sample.inspect().map_err(|error| error.context(name))?;
        sample.description.left_out.iter().for_each(|reason| say(format!("{name}: {reason}, so it is left out")));
        Ok((sample, inspection))
    }
}

/// Every worker is sent its request before any is waited for, so they run side by side with no threads of ours.
pub(super) struct Bridge(Vec<Connection>);

impl Bridge {
    fn worker_of(&mut self, index: usize) -> &mut Connection {
        let worker = self.0.partition_point(|worker| worker.share.end <= index);
        &mut self.0[worker]
    }

    /// `ask` sends a worker its request, and says whether there was one. Every reply is read, even after a failure.
    fn gather<O: Output>(&mut self, ask: impl Fn(&mut Connection) -> bool, outputs: &mut Vec<O>) -> BatchResult<()> {
        let mut outcome = Ok(());
        for worker in Vec::from_iter(self.0.iter_mut().filter_map(|worker| ask(worker).then_some(worker))) {
            if let (Err(error), Ok(())) = (worker.receive(|output| outputs.push(output)), &outcome) {
                outcome = Err(Failure { index: worker.link.busy_env().map(|index| worker.share.start + index), error });
            }
        }
        outcome
    }
}

impl<O: Output> EnvBatch<O::Input, O> for Bridge {
    fn reset(&mut self, seeds: &[(usize, u64)], outputs: &mut Vec<O>) -> BatchResult<()> {
        self.gather(|worker| worker.send_reset(seeds), outputs)
    }

    fn step(&mut self, indices: &[usize], inputs: &[O::Input], outputs: &mut Vec<O>) -> BatchResult<()> {
        // A wrapper may have changed an action since it was checked. Games have no wrappers.
        let description = &self.0[0].description;
        if description.game.is_none() {
            let space = &description.spaces.actions;
            inputs.iter().flat_map(O::actions).try_for_each(|action| space.check_action(action))?;
        }
        self.gather(|worker| worker.send_step::<O>(indices, inputs), outputs)
    }

    fn render(&mut self, index: usize) -> BatchResult<Image> {
        at(index, || self.worker_of(index).request_picture(index))
    }

    fn set_parameter(&mut self, index: usize, name: &str, value: f64) -> BatchResult<()> {
        at(index, || self.worker_of(index).send_parameter(index, name, value))
    }

    fn resets_on_next_step(&self) -> bool {
        self.0[0].description.resets_on_next_step
    }
}
