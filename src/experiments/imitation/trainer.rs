//! A network's passes over a dataset.

use ndarray::{Array2, s};

use crate::approximation::{Approximation, Inputs};
use crate::datasets::Dataset;
use crate::environments::{Action, Observations, State};
use crate::policies::{ActionScale, Decision, Frames, Rewards, RunningNormalizer, Visit};
use crate::random::Random;
use crate::{Result, losses};

/// Stacked frames take several times the memory of recorded ones, so episodes are preprocessed in groups of about this size.
const GROUP_BYTES: usize = 256 << 20;
/// The weight of the value's squared error, where one network learns both.
const VALUE_COEFFICIENT: f32 = 0.25;

pub(super) struct CloningTrainer<'a> {
    pub network: Approximation,
    /// How an actor's outputs become actions. Without it the network is a critic, whose every output learns the return.
    pub decision: Option<Decision>,
    /// Whether the network learns the return, which an actor does in its last output.
    pub learns_value: bool,
    pub frames: Frames,
    pub rewards: Rewards,
    pub scale: ActionScale,
    pub dataset: &'a Dataset,
    pub minibatch_size: usize,
    pub random: Random,
}

/// A step as the agent would have seen and done it, and the discounted return from there.
type Example = ((State, Action), f32);

impl CloningTrainer<'_> {
    /// Fits the normalisers, and the units of actions that lack a bound.
    pub fn learn_statistics(&mut self, episodes: &[usize]) -> Result<()> {
        let (flags, axes) = (self.scale.agent_space.flags(), self.scale.agent_space.axes());
        let mut actions = RunningNormalizer::new(axes);
        for step in episodes.iter().flat_map(|&episode| self.dataset.transitions(episode)) {
            self.frames.process_raw(0, &step.state, Visit::Training)?;
            self.rewards.count(0, &step.next);
            actions.update(step.action.axes())?;
        }
        if self.scale.has_unfitted_axes() {
            // An axis with one bound starts at that bound, which may be far from 0.
            let examples = self.examples(episodes[0])?;
            let outputs = self.outputs(&[&examples[0].0], false)?;
            self.scale.fit_open_axes(&actions, &outputs.slice(s![0, flags..flags + axes]).to_vec());
        }
        Ok(())
    }

    fn examples(&mut self, episode: usize) -> Result<Vec<Example>> {
        let (mut examples, mut future) = (Vec::new(), 0.0);
        for mut step in self.dataset.transitions(episode) {
            let state = self.scale.masked(self.frames.process(0, &step.state, Visit::Testing)?);
            let action = self.scale.to_agent(&step.action);
            self.rewards.apply(&mut step.next);
            if step.next.done && step.next.mask != 0.0 && self.learns_value {
                // A truncated episode bootstraps from the critic as it is so far.
                let last = (self.frames.process(0, &step.next, Visit::Peek)?, action.clone());
                future = self.outputs(&[&last], false)?.last().copied().unwrap_or_default();
            }
            examples.push(((state, action), step.next.reward));
        }
        for (_, reward) in examples.iter_mut().rev() {
            *reward += self.rewards.discount_factor as f32 * future;
            future = *reward;
        }
        Ok(examples)
    }

    fn outputs(&mut self, batch: &[&(State, Action)], learns: bool) -> Result<Array2<f32>> {
        let states = Observations::stack(batch.iter().map(|(state, _)| &state.observation))?;
        let shape = (batch.len(), self.scale.agent_space.axes());
        let actions =
            self.network.takes_actions().then(|| Array2::from_shape_fn(shape, |(row, axis)| batch[row].1.axes()[axis]));
        let inputs = actions.as_ref().map_or(Inputs::from(&states), |actions| (&states, actions).into());
        if learns { self.network.forward(inputs) } else { self.network.predict(inputs) }
    }

    /// Gives the means of the loss, the error and the critic's loss.
    pub fn pass(&mut self, episodes: &mut [usize], learns: bool) -> Result<[f64; 3]> {
        let seen = &self.frames.output;
        let group_size = GROUP_BYTES / (size_of::<Example>() + seen.size() * seen.element().bytes());
        let (mut group, mut sums, mut count) = (Vec::new(), [0.0; 3], 0.0);
        self.random.shuffle(episodes);
        for (index, &episode) in episodes.iter().enumerate() {
            group.extend(self.examples(episode)?);
            if group.len() < group_size && index + 1 < episodes.len() {
                continue;
            }
            let mut order: Vec<&Example> = group.iter().collect();
            self.random.shuffle(&mut order);
            for batch in order.chunks(self.minibatch_size) {
                for (sum, own) in sums.iter_mut().zip(self.step(batch, learns)?) {
                    *sum += f64::from(own) * batch.len() as f64;
                }
                count += batch.len() as f64;
            }
            group.clear();
        }
        Ok(sums.map(|sum| sum / count))
    }

    /// Gives the minibatch's loss, its error and the critic's loss.
    fn step(&mut self, batch: &[&Example], learns: bool) -> Result<[f32; 3]> {
        let (steps, returns): (Vec<_>, Vec<_>) = batch.iter().map(|(step, target)| (step, *target)).unzip();
        let outputs = self.outputs(&steps, learns)?;
        let mut loss = match self.decision {
            Some(decision) => losses::imitation(decision, &self.scale.agent_space, &outputs, &steps)?,
            None => losses::regression(&outputs, &returns, (outputs.ncols() as f64).recip())?,
        };
        let mut critic_loss = loss.value;
        if self.decision.is_some() && self.learns_value {
            let own = losses::regression(&outputs.slice(s![.., -1..]).to_owned(), &returns, 1.0)?;
            loss.gradient.slice_mut(s![.., -1..]).scaled_add(VALUE_COEFFICIENT, &own.gradient);
            critic_loss = own.value;
        }
        if learns {
            self.network.backward(&loss.gradient).and_then(|()| self.network.step())?;
        }
        Ok([loss.value, loss.errors.iter().sum::<f32>() / batch.len() as f32, critic_loss])
    }
}
