//! The layer that checks and scores a batch, and says where a failure happened.

use super::{BatchResult, EnvBatch, Failure};
use crate::environments::Image;
use crate::{Error, Result};

/// Checks, scores and logs the episodes of one environment or one game. Stored runs depend on its seeds and its log.
pub(crate) trait EnvironmentMonitor {
    type Input;
    type Output;
    type Entry;

    /// The seed of an environment's episode. Both count from 0.
    fn episode_seed(seed: u64, index: u64, episode: u64) -> u64;

    /// Starts an episode, whose first output comes next.
    fn begin(&mut self, seed: u64);

    fn check_input(&mut self, input: &Self::Input) -> Result<()>;

    fn check_output(&mut self, output: &mut Self::Output) -> Result<()>;

    /// Whether no episode is under way.
    fn is_over(&self) -> bool;

    /// Adds the environment, the seed and the step to an error.
    fn locate(&self, error: Error) -> Error;

    fn write(&self, input: &Self::Input, log: &mut Vec<Self::Entry>);

    /// Takes the next input off the front of a log, unless the episode as it now stands cannot take that.
    fn read(&mut self, log: &mut &[Self::Entry]) -> Option<Self::Input>;
}

/// A batch with a monitor for each of its environments.
pub(crate) struct Monitored<M: EnvironmentMonitor> {
    batch: Box<dyn EnvBatch<M::Input, M::Output>>,
    name: String,
    pub monitors: Vec<M>,
    /// What the last reset or step gave, for each environment that was in it.
    pub outputs: Vec<M::Output>,
}

impl<M: EnvironmentMonitor> Monitored<M> {
    /// Errors give the environments these `numbers`, from which `monitor` gets its label.
    pub fn new(
        name: &str,
        numbers: std::ops::Range<usize>,
        batch: BatchResult<Box<dyn EnvBatch<M::Input, M::Output>>>,
        monitor: impl Fn(String) -> M,
    ) -> Result<Self> {
        let label = |number| format!("environment {number} of {name}");
        let batch = batch.map_err(|Failure { index, error }| match index {
            Some(index) => error.context(label(numbers.start + index)),
            None => error.context(name),
        })?;
        let monitors = numbers.map(label).map(monitor).collect();
        Ok(Self { batch, name: name.to_owned(), monitors, outputs: Vec::new() })
    }

    /// Calls the batch itself, and locates its failure.
    pub fn call<T>(
        &mut self,
        call: impl FnOnce(&mut dyn EnvBatch<M::Input, M::Output>) -> BatchResult<T>,
    ) -> Result<T> {
        call(&mut *self.batch).map_err(|failure| self.locate(failure))
    }

    fn locate(&self, Failure { index, error }: Failure) -> Error {
        match index.and_then(|index| self.monitors.get(index)) {
            Some(monitor) => monitor.locate(error),
            None => error.context(&self.name),
        }
    }

    pub fn reset(&mut self, seeds: &[(usize, u64)]) -> Result<()> {
        self.outputs.clear();
        if seeds.is_empty() {
            return Ok(());
        }
        seeds.iter().for_each(|&(index, seed)| self.monitors[index].begin(seed));
        self.batch.reset(seeds, &mut self.outputs).map_err(|failure| self.locate(failure))?;
        self.check_outputs(seeds.iter().map(|&(index, _)| index))
    }

    pub fn step(&mut self, indices: &[usize], inputs: &[M::Input]) -> Result<()> {
        self.outputs.clear();
        indices.iter().zip(inputs).try_for_each(|(&index, input)| self.monitors[index].check_input(input))?;
        self.batch.step(indices, inputs, &mut self.outputs).map_err(|failure| self.locate(failure))?;
        self.check_outputs(indices.iter().copied())
    }

    fn check_outputs(&mut self, indices: impl Iterator<Item = usize>) -> Result<()> {
        indices.zip(&mut self.outputs).try_for_each(|(index, output)| self.monitors[index].check_output(output))
    }

    pub fn render(&mut self, index: usize) -> Result<Image> {
        self.call(|batch| batch.render(index))
    }
}
