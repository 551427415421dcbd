//! Runs the `cpu` back end's kernels on one observation at a time, and allocates nothing after the first.

use std::sync::Arc;

use super::Standalone;
use crate::approximation::backend::PassInput;
use crate::approximation::cpu::{Context, Workspace};
use crate::approximation::linalg::Pool;
use crate::approximation::plan::{HIDDEN_STATE, Plan};
use crate::environments::Observation;

/// The buffers of one network, which come to their full size at its first pass.
#[derive(Default)]
pub(crate) struct Buffers(Option<Workspace>);

impl Standalone {
    /// `observation` must be of the network's space, and `buffers` used with no other network. `hidden_state` starts an episode
    /// as zeros, and is moved on by one step.
    pub fn predict<'a>(
        &self,
        observation: &Observation,
        hidden_state: &mut [f32],
        buffers: &'a mut Buffers,
    ) -> &'a mut [f32] {
        let (plan, workspace) = (&self.plan, buffers.0.get_or_insert_with(|| full_sized(&self.plan)));
        let mut batch = PassInput { rows: 1, observations: observation.raw(), sequences: 1, ..PassInput::default() };
        if let Some(index) = plan.input(HIDDEN_STATE) {
            batch.inputs[index] = hidden_state;
        }
        workspace.forward(context(&self.parameters, true), &batch, usize::MAX);
        if let Some(node) = plan.hidden_state_node {
            hidden_state.copy_from_slice(workspace.value(node));
        }
        workspace.value(plan.output_node)
    }
}

fn context(parameters: &[f32], shares_fields: bool) -> Context<'_> {
    Context { shares_fields, ..Context::new(parameters, &[], Pool::NO_ALLOCATION) }
}

/// How much room an image takes depends on how much of it repeats, so this makes a pass in which nothing is shared.
#[cold]
fn full_sized(plan: &Arc<Plan>) -> Workspace {
    let blank = Observation::zeros(plan.observation_space.element(), plan.observation_space.shape());
    let batch = PassInput { rows: 1, observations: blank.raw(), sequences: 1, ..PassInput::default() };
    let mut workspace = Workspace::new(plan);
    workspace.forward(context(&vec![0.0; plan.parameter_count()], false), &batch, usize::MAX);
    workspace
}

/// Nothing in the buffers outlasts a pass, so a clone needs only the same room.
impl Clone for Buffers {
    fn clone(&self) -> Self {
        Self(self.0.as_ref().map(|workspace| full_sized(&workspace.plan)))
    }
}
