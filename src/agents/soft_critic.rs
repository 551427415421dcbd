use ndarray::{Array2, Axis, concatenate, s};

use super::OffPolicyCore;
use crate::Result;
use crate::approximation::{Approximation, Mode, Pending};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::Space;
use crate::losses::TwinCritics;
use crate::memory::Batch;
use crate::policies::{CriticActions, HiddenState};

/// Where a [`SoftCritic`] gets the values of the next states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NextValues {
    /// From its target network.
    Target,
    /// From the pass that values the present states, as in CrossQ.
    SamePass,
    /// From its target network, in a batch that has the present states too, as in XQC.
    JointTarget,
}

/// The twin critics of a soft actor-critic, in one network. They learn the return of the reward, or that of a limit's cost.
#[derive(Debug)]
#[non_exhaustive]
pub struct SoftCritic {
    /// Each of its two heads takes and gives [`CriticActions`].
    pub network: Approximation,
    /// The network's hidden state.
    pub hidden_state: HiddenState,
    /// What the outputs are.
    pub twins: TwinCritics,
    next_values: NextValues,
}

impl SoftCritic {
    /// Takes a network that has not yet seen an episode.
    pub fn new(network: Approximation, twins: TwinCritics, next_values: NextValues) -> Self {
        Self { network, hidden_state: HiddenState::default(), twins, next_values }
    }

    /// The outputs for the next states, and the remembered outputs, which begin with those for the present ones.
    fn outputs(&mut self, batch: &Batch, taken: &Array2<f32>, next: &Array2<f32>) -> Result<[Array2<f32>; 2]> {
        if self.next_values == NextValues::Target {
            let next = self.network.start_target((batch.next_inputs(), next))?;
            return Pending::read([next, self.network.start_forward((batch.inputs(), taken))?]);
        }
        // Batch norm must see the actions of both policies, or those of the present one would be out of its distribution.
        let actions = concatenate![Axis(0), *taken, *next];
        let [targets, outputs] = batch.with_joint_inputs(|inputs| {
            let outputs = self.network.start_forward((inputs, &actions))?;
            match self.next_values {
                NextValues::SamePass => Pending::read([outputs.clone(), outputs]),
                _ => Pending::read([self.network.start_target_as(Mode::Learning, (inputs, &actions))?, outputs]),
            }
        })?;
        Ok([targets.slice_move(s![taken.nrows().., ..]), outputs])
    }

    /// Takes a step towards reward + discount · (bonus + the value of the `next` action), sets any priorities, and gives the loss.
    pub fn learn(
        &mut self,
        core: &mut OffPolicyCore,
        batch: &Batch,
        [taken, next]: [&CriticActions; 2],
        [rewards, bonuses]: [&[f32]; 2],
    ) -> Result<f32> {
        let [next_outputs, outputs] = self.outputs(batch, &taken.inputs, &next.inputs)?;
        let (values, next_values) = (taken.pick(outputs.view(), 2), next.pick(next_outputs.view(), 2));
        let loss =
            core.prioritize(batch, self.twins.loss(&values, &next_values, [rewards, &batch.discounts, bonuses])?)?;
        self.network.backward(&taken.spread(&loss.gradient, 2, outputs.nrows()))?;
        self.network.step().map(|()| loss.value)
    }

    /// Judges an action in each of a batch's states. It gives their mean value; the gradient of `weight` times that mean with respect
    /// to their continuous axes; and `weight` times the value of each option of their choices.
    pub fn judge(
        &mut self,
        batch: &Batch,
        actions: &CriticActions,
        space: &Space,
        weight: f32,
    ) -> Result<(f32, [Array2<f32>; 2])> {
        let outputs = self.network.forward_as(Mode::Acting, (batch.inputs(), &actions.inputs))?;
        let (values, slopes) = self.twins.value(&actions.pick(outputs.view(), 2))?;
        let (rows, axes, share) = (values.len(), space.axes(), (values.len() as f32).recip());
        let (mut of_axes, mut of_options) = (Array2::zeros((rows, 0)), Array2::zeros((rows, 0)));
        if axes > 0 {
            let of_inputs = self.network.input_gradient(&actions.spread(&(slopes * (share * weight)), 2, rows))?;
            of_axes = of_inputs.slice_move(s![.., ..axes]);
        }
        if !space.is_continuous() {
            of_options = self.twins.action_values(outputs) * weight;
        }
        Ok((share * values.iter().sum::<f32>(), [of_axes, of_options]))
    }
}

impl Checkpoint for SoftCritic {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("network", &mut self.network)?;
        archive.child("hidden_state", &mut self.hidden_state)
    }
}
