//! The calls into MPI. Its default handler ends every process if one of them fails.

use std::panic::{AssertUnwindSafe, catch_unwind};

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Equivalence, Source};

use super::Ranks;
use crate::error::say;
use crate::{Error, Result};

pub(super) fn join<T>(work: impl FnOnce(Ranks) -> Result<T>) -> Result<T> {
    let (universe, _) = mpi::initialize_with_threading(Threading::Serialized)
        .ok_or_else(|| Error::invalid("MPI has been started already; call `Ranks::join` once"))?;
    let world = universe.world();
    let local_rank = world.split_shared(world.rank()).rank() as usize;
    let ranks = Ranks { rank: world.rank() as usize, count: world.size() as usize, local_rank };
    // The others may be waiting for this one, so leaving in the usual way would wait for ever.
    match catch_unwind(AssertUnwindSafe(|| work(ranks))) {
        Err(_) => world.abort(101),
        // The ranks agree on an interrupt before they stop.
        Ok(Err(error)) if !error.is_interrupt() => {
            say(format!("error: rank {}: {error}", ranks.rank));
            world.abort(error.exit_status().into())
        }
        Ok(result) => result,
    }
}

pub(super) fn sum<T: Equivalence + Clone>(values: &mut [T]) {
    let own = values.to_vec();
    SimpleCommunicator::world().all_reduce_into(own.as_slice(), values, SystemOperation::sum());
}

pub(super) fn maximum(values: &mut [f64]) {
    let own = values.to_vec();
    SimpleCommunicator::world().all_reduce_into(own.as_slice(), values, SystemOperation::max());
}

/// MPI counts in 32 bits, so a long message goes in pieces, and an empty one ends it.
pub(super) fn send(rank: usize, bytes: &[u8]) {
    let world = SimpleCommunicator::world();
    bytes.chunks(1 << 30).chain([&[][..]]).for_each(|piece| world.process_at_rank(rank as i32).send(piece));
}

pub(super) fn receive(rank: usize) -> Vec<u8> {
    let world = SimpleCommunicator::world();
    let pieces = std::iter::repeat_with(|| world.process_at_rank(rank as i32).receive_vec::<u8>().0);
    pieces.take_while(|piece| !piece.is_empty()).collect::<Vec<_>>().concat()
}
