//! Behaviour cloning.

mod trainer;

use std::ops::ControlFlow;

use serde::Serialize;

use self::trainer::CloningTrainer;
use crate::agents::Body;
use crate::approximation::Approximation;
use crate::datasets::Dataset;
use crate::error::{ensure, say};
use crate::presets::{AUTO, Preset};
use crate::random::Random;
use crate::{Error, Result, ensure_within};

/// A validation loss must fall by this share to count as better.
const IMPROVEMENT: f64 = 0.001;
/// A dataset of one episode is cut into this many, so that some can be held out.
const PIECES: u64 = 20;

/// Teaches a preset's actor to do what was done in a [`Dataset`]. Its critic, if it has one, learns the discounted returns there, so
/// that training on from the clone does not begin with advantages that are noise.
///
/// Some episodes are held out, whole, or some stretches of a sole episode. Training stops when the loss on them no longer falls, and the best weights are kept.
///
/// ```no_run
/// use autodidact::experiments::{Dataset, Imitation};
/// use autodidact::presets::classic_control;
///
/// let dataset = Dataset::load("recordings")?;
/// let mut preset = classic_control::ppo().env(&dataset.environment()).build()?;
/// println!("{}", Imitation::new().run(&mut preset, &dataset)?);
/// preset.save("cloned.safetensors")?;
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias("BC", "behavior cloning"))]
pub struct Imitation {
    epochs: usize,
    patience: usize,
    validation_share: f64,
    learning_rate: f64,
    minibatch_size: usize,
    quiet: bool,
}

/// How well an [`Imitation`] did at its best epoch. It prints as a one-line summary.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ImitationResult {
    /// The number of passes over the episodes.
    pub epochs: usize,
    /// The epoch whose weights were kept, counted from 1.
    pub best_epoch: usize,
    /// The episodes that were learned from.
    pub training_episodes: usize,
    /// The episodes that were held out.
    pub validation_episodes: usize,
    /// The mean of [`losses::imitation`](crate::losses::imitation) during the best epoch.
    pub training_loss: f64,
    /// The loss on the episodes held out, after the best epoch.
    pub validation_loss: f64,
    /// The share of the held-out actions that are the clone's best, where actions are discrete.
    pub validation_accuracy: Option<f64>,
    /// The mean squared error of the critic on the episodes held out, in the units of the preset's scaled rewards, if it has one.
    pub critic_loss: Option<f64>,
}

impl Default for Imitation {
    fn default() -> Self {
        Self::new()
    }
}

impl Imitation {
    /// An imitation with the defaults that each method states.
    pub fn new() -> Self {
        Self { epochs: 200, patience: 10, validation_share: 0.1, learning_rate: 1e-3, minibatch_size: 64, quiet: false }
    }

    /// The most passes over the episodes. The default is 200.
    pub fn epochs(self, epochs: usize) -> Self {
        Self { epochs, ..self }
    }

    /// Training stops after this many passes in a row with no better validation loss. The default is 10.
    pub fn patience(self, patience: usize) -> Self {
        Self { patience, ..self }
    }

    /// The share of episodes to hold out, which is at least one and never all. The default is 0.1.
    pub fn validation_share(self, validation_share: f64) -> Self {
        Self { validation_share, ..self }
    }

    /// Adam's learning rate. The default is 1e-3.
    pub fn learning_rate(self, learning_rate: f64) -> Self {
        Self { learning_rate, ..self }
    }

    /// The steps in one update. The default is 64.
    pub fn minibatch_size(self, minibatch_size: usize) -> Self {
        Self { minibatch_size, ..self }
    }

    /// Prints nothing. Otherwise each epoch's losses go to standard error.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// Trains the preset's actor, its critic and its normalisers. The split and the order of examples follow from its seed.
    pub fn run(&self, preset: &mut Preset, dataset: &Dataset) -> Result<ImitationResult> {
        self.run_with(preset, dataset, |_| ControlFlow::Continue(()))
    }

    /// As [`run`](Self::run), with a `callback` that sees the best result so far after each epoch and can stop there.
    pub fn run_with(
        &self,
        preset: &mut Preset,
        dataset: &Dataset,
        mut callback: impl FnMut(&ImitationResult) -> ControlFlow<()>,
    ) -> Result<ImitationResult> {
        preset.check_fits(&dataset.environment())?;
        ensure!(
            preset.name() != AUTO,
            "`auto` chooses its networks as it trains, so clone into `ppo`; `auto` can go on from that"
        );
        let pieces = (dataset.episodes().len() == 1).then(|| dataset.cut(dataset.steps().div_ceil(PIECES) as usize));
        let dataset = pieces.as_ref().unwrap_or(dataset);
        if !self.quiet {
            crate::features::warn_if_unoptimized();
        }
        let (mut random, threads) = (Random::named(preset.seed(), "imitation"), preset.threads());
        let (mut training, mut validation) = self.split(dataset.episodes().len(), &mut random)?;
        let Body { frames: own_frames, agent, scale: own_scale, rewards: own_rewards, .. } = preset.agent_mut();
        let test_actor = agent.actor()?;
        let (decision, learns_value) = (Some(test_actor.decision_for_imitation()?), test_actor.has_value_output);
        let unable = || Error::invalid("this agent has no network of its own for imitation to train; try ppo");
        let trainable_copy = |original: &Approximation| {
            let mut network = original.sibling().threads(threads).learning_rate(self.learning_rate).build()?;
            network.set_parameters(&original.parameters()?).map(|()| network)
        };
        let actor = agent.acting_network().ok_or_else(unable)?;
        let (network, frames, rewards) = (trainable_copy(actor)?, own_frames.without_history(), own_rewards.clone());
        let (scale, minibatch_size) = (own_scale.clone(), self.minibatch_size);
        let mut trainer =
            CloningTrainer { network, decision, learns_value, frames, rewards, scale, dataset, minibatch_size, random };
        trainer.learn_statistics(&training)?;

        let mut is_stopped = false;
        let watch = |result: &ImitationResult| {
            is_stopped = callback(result).is_break();
            !is_stopped
        };
        let (mut result, parameters) = self.fit(&mut trainer, &mut training, &mut validation, watch)?;
        actor.start_from(&parameters)?;
        if let Some(critic) = agent.critic_network().filter(|_| !is_stopped) {
            (trainer.network, trainer.decision, trainer.learns_value) = (trainable_copy(critic)?, None, true);
            let watch = |_: &ImitationResult| callback(&result).is_continue();
            let (fitted, parameters) = self.fit(&mut trainer, &mut training, &mut validation, watch)?;
            critic.start_from(&parameters)?;
            result.critic_loss = fitted.critic_loss;
        }
        (*own_frames, *own_rewards, *own_scale) = (trainer.frames.without_history(), trainer.rewards, trainer.scale);
        preset.mark_as_pretrained().map(|()| result)
    }

    /// Trains and writes the model. A signal ends the training, and is an error once the best epoch is saved.
    #[cfg(feature = "cli")]
    pub(crate) fn run_and_save(
        &self,
        preset: &mut Preset,
        dataset: &Dataset,
        out: &std::path::Path,
        handles_signals: bool,
    ) -> Result<ImitationResult> {
        let is_onnx = out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"));
        ensure!(!is_onnx, "`imitate` writes a model; `export` makes ONNX from that");
        crate::run_files::check_overwrite(out, Some(crate::checkpoint::Scope::Model))?;
        let signals = super::Listener::new(handles_signals)?;
        let watch = |_: &_| signals.check().map_or(ControlFlow::Break(()), ControlFlow::Continue);
        let result = self.run_with(preset, dataset, watch)?;
        preset.save(out)?;
        let saved = |error: Error| Error::new(error.kind(), format!("{error}, and saved the best epoch: {result}"));
        signals.check().map(|()| result).map_err(saved)
    }

    /// The indices of the episodes to learn from, and of those to hold out.
    fn split(&self, count: usize, random: &mut Random) -> Result<(Vec<usize>, Vec<usize>)> {
        ensure_within("epochs", self.epochs, 1..=1_000_000)?;
        ensure_within("patience", self.patience, 1..=1_000_000)?;
        ensure_within("validation_share", self.validation_share, 0.0..=1.0)?;
        ensure_within("minibatch_size", self.minibatch_size, 1..=65_536)?;
        ensure!(count >= 2, "imitation needs at least two steps, so that one can be held out");
        let mut episodes: Vec<usize> = (0..count).collect();
        random.shuffle(&mut episodes);
        let training =
            episodes.split_off(((self.validation_share * count as f64).round() as usize).clamp(1, count - 1));
        Ok((training, episodes))
    }

    fn fit(
        &self,
        trainer: &mut CloningTrainer,
        training: &mut [usize],
        validation: &mut [usize],
        mut continues: impl FnMut(&ImitationResult) -> bool,
    ) -> Result<(ImitationResult, Vec<f32>)> {
        let mut pass = |epoch| {
            let [training_loss, ..] = trainer.pass(training, true)?;
            let [validation_loss, error, critic_loss] = trainer.pass(validation, false)?;
            if !self.quiet {
                let whose = if trainer.decision.is_none() { "the critic's " } else { "" };
                say(format!(
                    "{whose}epoch {epoch}: loss {training_loss:.5}, and {validation_loss:.5} on the episodes held out"
                ));
            }
            let result = ImitationResult {
                epochs: epoch,
                best_epoch: epoch,
                training_episodes: training.len(),
                validation_episodes: validation.len(),
                training_loss,
                validation_loss,
                validation_accuracy: trainer.scale.environment_space.choice_sizes().next().map(|_| 1.0 - error),
                critic_loss: trainer.learns_value.then_some(critic_loss),
            };
            trainer.network.parameters().map(|parameters| (result, parameters))
        };
        let mut best = pass(1)?;
        while continues(&best.0) && best.0.epochs < self.epochs.min(best.0.best_epoch + self.patience) {
            best.0.epochs += 1;
            let latest = pass(best.0.epochs)?;
            if latest.0.validation_loss < (1.0 - IMPROVEMENT) * best.0.validation_loss {
                best = latest;
            }
        }
        Ok(best)
    }
}

impl std::fmt::Display for ImitationResult {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { epochs, best_epoch, validation_loss, validation_episodes, .. } = self;
        write!(formatter, "kept epoch {best_epoch} of {epochs}: loss {validation_loss:.5}")?;
        if let Some(share) = self.validation_accuracy {
            write!(formatter, " and accuracy {:.1}%", 100.0 * share)?;
        }
        write!(formatter, " on {validation_episodes} episodes held out")
    }
}
