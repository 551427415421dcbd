//! What stands in for MPI in a build without it. There is then only ever one rank, which has nobody to talk to.

use super::Ranks;
use crate::Result;

pub(super) fn join<T>(_: impl FnOnce(Ranks) -> Result<T>) -> Result<T> {
    Err(crate::features::MPI.missing("one run over several processes"))
}

pub(super) fn sum<T>(_: &mut [T]) {}

pub(super) fn maximum(_: &mut [f64]) {}

pub(super) fn send(_: usize, _: &[u8]) {}

pub(super) fn receive(_: usize) -> Vec<u8> {
    Vec::new()
}
