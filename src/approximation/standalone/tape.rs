//! Runs the `cpu` back end's operations on one observation at a time, and allocates nothing after the first.

use std::sync::Arc;

use crate::approximation::backend::Batch;
use crate::approximation::cpu::{Context, Workspace};
use crate::approximation::linalg::Pool;
use crate::approximation::plan::{HIDDEN_STATE, Plan};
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
        hidden_state: &mut [f32],
    ) -> &mut [f32] {
        run(self.0.get_or_insert_with(|| with_room(plan)), parameters, input.raw(), hidden_state, true)
    }
}

/// How much room an image takes depends on how much of it repeats, so this makes a pass in which nothing is shared.
#[cold]
fn with_room(plan: &Arc<Plan>) -> Workspace {
    let (mut workspace, blank) =
        (Workspace::new(plan), Observation::zeros(plan.observation_space.element(), plan.observation_space.shape()));
    run(
        &mut workspace,
        &vec![0.0; plan.parameter_count()],
        blank.raw(),
        &mut vec![0.0; plan.hidden_state_size()],
        false,
    );
    workspace
}

#[inline]
fn run<'a>(
    workspace: &'a mut Workspace,
    parameters: &[f32],
    observations: &[u8],
    hidden_state: &mut [f32],
    shares_fields: bool,
) -> &'a mut [f32] {
    let (mut batch, plan) = (Batch { rows: 1, observations, sequences: 1, ..Batch::default() }, &workspace.plan);
    let (output_node, hidden_state_node) = (plan.output_node, plan.hidden_state_node);
    if let Some(index) = plan.input(HIDDEN_STATE) {
        batch.inputs[index] = hidden_state;
    }
    workspace.forward(Context { parameters, noise: &[], pool: Pool::NO_ALLOCATION, shares_fields }, &batch, usize::MAX);
    if let Some(node) = hidden_state_node {
        hidden_state.copy_from_slice(workspace.value(node));
    }
    workspace.value(output_node)
}

/// Nothing in it outlasts a pass, so a clone needs only the same room.
impl Clone for Tape {
    fn clone(&self) -> Self {
        Self(self.0.as_ref().map(|workspace| with_room(&workspace.plan)))
    }
}
