//! Runs the `cpu` back end's operations on one observation at a time, and allocates nothing after the first.

use std::sync::Arc;

use crate::approximation::cpu::{Batch, Context, Pool, Workspace};
use crate::approximation::plan::Plan;
use crate::environments::Observation;

/// The buffers of one network, which come to their full size at its first pass.
#[derive(Default)]
pub(crate) struct Tape(Option<Workspace>);

impl Tape {
    pub(super) fn run(
        &mut self,
        plan: &Arc<Plan>,
        parameters: &[f32],
        input: &Observation,
        memory: &mut [f32],
    ) -> &mut [f32] {
        run(self.0.get_or_insert_with(|| with_room(plan)), parameters, input.raw(), memory, true)
    }
}

/// How much room an image takes depends on how much of it repeats, so this makes a pass in which nothing is shared.
#[cold]
fn with_room(plan: &Arc<Plan>) -> Workspace {
    let (mut workspace, blank) = (Workspace::new(plan), Observation::zeros(plan.input.element(), plan.input.shape()));
    run(&mut workspace, &vec![0.0; plan.parameter_count()], blank.raw(), &mut vec![0.0; plan.memory_size], false);
    workspace
}

#[inline]
fn run<'a>(
    workspace: &'a mut Workspace,
    parameters: &[f32],
    observations: &[u8],
    memory: &mut [f32],
    shares_fields: bool,
) -> &'a mut [f32] {
    let batch = Batch {
        rows: 1,
        observations,
        actions: &[],
        fractions: &[],
        sequences: 1,
        memory: &[],
        first: &[],
        shares_fields,
        is_learning: false,
    };
    workspace.forward(Context { parameters, noise: &[], pool: Pool::FRUGAL }, batch, memory, workspace.plan.output_node)
}

/// Nothing in it outlasts a pass, so a clone needs only the same room.
impl Clone for Tape {
    fn clone(&self) -> Self {
        Self(self.0.as_ref().map(|workspace| with_room(&workspace.plan)))
    }
}
