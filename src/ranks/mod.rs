//! The processes that train one agent together, over MPI.

#[cfg_attr(not(feature = "mpi"), path = "without_mpi.rs")]
mod world;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::machine::variable;
use crate::{Error, Result};

/// The processes that act as one learner, and which of them this is.
///
/// Each has its own environments and random streams. They start from the same weights and average their gradients, so
/// their weights stay equal. Only the first writes files and prints.
///
/// ```no_run
/// use autodidact::{Experiment, Ranks, environments, presets::classic_control};
///
/// // Started as `mpirun -n 4 PROGRAM`, in a build with the `mpi` feature. Started by itself, it trains alone.
/// Ranks::join(|ranks| {
///     let env = environments::named("CartPole-v1")?;
///     let preset = classic_control::ppo().env(&env).ranks(ranks).build()?;
///     Experiment::new(preset, &env)?.train(300_000)
/// })?;
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ranks {
    rank: usize,
    count: usize,
    local_rank: usize,
}

impl Ranks {
    /// One process, by itself.
    pub const ALONE: Self = Self { rank: 0, count: 1, local_rank: 0 };

    /// Calls `work` with the processes that `mpirun` or `srun` started, or with [`ALONE`](Self::ALONE) if there is only
    /// this one. A program calls it once. If `work` fails or panics in one of several, that prints why and ends them all.
    pub fn join<T>(work: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        // Without one of MPI's own variables, the tasks of an `srun` have no way to find each other.
        let over_pmix = variable("PMIX_RANK").and(variable("SLURM_STEP_NUM_TASKS"));
        match variable("OMPI_COMM_WORLD_SIZE").or(variable("PMI_SIZE")).or(over_pmix) {
            Some(2..) => world::join(work),
            _ => work(Self::ALONE),
        }
    }

    /// This process's number, from 0.
    pub fn rank(self) -> usize {
        self.rank
    }

    /// This process's number among those on its own machine, from 0. They take that machine's GPUs in turn.
    pub fn local_rank(self) -> usize {
        self.local_rank
    }

    /// How many processes there are.
    pub fn count(self) -> usize {
        self.count
    }

    /// Whether this is the process that writes and prints.
    pub fn is_first(self) -> bool {
        self.rank == 0
    }

    /// Replaces each value by its mean over the processes. All of them must make this call, with as many values.
    pub fn average(self, values: &mut [f32]) {
        if self.count > 1 {
            world::sum(values);
            values.iter_mut().for_each(|value| *value /= self.count as f32);
        }
    }

    /// The mean and the variance of all the processes' values together, from those of its own. All of them must make
    /// this call, each for as many values.
    pub fn pool_moments(self, [own_mean, own_variance]: [f32; 2]) -> [f32; 2] {
        let mut mean = [own_mean];
        self.average(&mut mean);
        let mut variance = [own_variance + (own_mean - mean[0]).powi(2)];
        self.average(&mut variance);
        [mean[0], variance[0]]
    }

    pub(crate) fn sum(self, values: &mut [f64]) {
        if self.count > 1 {
            world::sum(values);
        }
    }

    /// As [`pool_moments`](Self::pool_moments), for several values at once.
    pub(crate) fn pool_each(self, means: &mut [f64], variances: &mut [f64]) {
        let (share, own_means) = ((self.count as f64).recip(), means.to_vec());
        means.iter_mut().for_each(|mean| *mean *= share);
        self.sum(means);
        for ((variance, own_mean), mean) in variances.iter_mut().zip(own_means).zip(&*means) {
            *variance = share * (*variance + (own_mean - mean).powi(2));
        }
        self.sum(variances);
    }

    /// Replaces each value by the largest that any process has.
    pub(crate) fn maximum(self, values: &mut [f64]) {
        if self.count > 1 {
            world::maximum(values);
        }
    }

    /// For each flag, whether any process has it set.
    pub(crate) fn any<const N: usize>(self, flags: [bool; N]) -> [bool; N] {
        let mut votes = flags.map(f64::from);
        self.sum(&mut votes);
        votes.map(|votes| votes > 0.0)
    }

    /// The first process gets what each of the others gives, and they get nothing.
    pub(crate) fn collect(self, give: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        if self.is_first() {
            return Ok((1..self.count).map(world::receive).collect());
        }
        world::send(0, &give()?);
        Ok(Vec::new())
    }

    /// The first process sends each of the others its share, which they return. The first returns `None`.
    pub(crate) fn scatter(self, shares: &[Vec<u8>]) -> Option<Vec<u8>> {
        shares.iter().zip(1..).for_each(|(share, rank)| world::send(rank, share));
        (!self.is_first()).then(|| world::receive(0))
    }

    /// Gives every process what the first one makes.
    pub(crate) fn announce<T: Serialize + DeserializeOwned>(self, make: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.is_first() {
            return serde_json::from_slice(&world::receive(0)).map_err(Error::invalid);
        }
        let value = make()?;
        for rank in 1..self.count {
            world::send(rank, &serde_json::to_vec(&value).map_err(Error::invalid)?);
        }
        Ok(value)
    }
}
