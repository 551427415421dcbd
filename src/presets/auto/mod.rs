//! `auto`: an agent that plays at random for a while, chooses some candidates from what it saw, and gives the budget to those that learn.

mod candidates;
mod explanation;
mod race;
mod standings;
mod tally;

use std::sync::{Arc, Mutex};

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use self::candidates::Context;
pub(super) use self::candidates::{only_agent, parallel_environments};
pub(super) use self::race::Entry;
pub(crate) use self::race::Race;
use super::{AnyBuilder, PresetBuilder};
use crate::agents::{ActionSupport, Agent, Algorithm, CommonHyperparameters, Setup};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, States, Transitions};
use crate::error::ensure;
use crate::logging::Scalars;
use crate::policies::Actor;
use crate::settings::{from_table, parse_document, texts};
use crate::threads::lock;
use crate::{Error, Result, ensure_within};

pub(crate) const NAME: &str = "auto";
/// A run with no budget takes no more steps than this.
pub(super) const MOST_OPEN_STEPS: u64 = 2_000_000;
/// A run with a budget of time takes no more steps than this.
pub(super) const MOST_TIMED_STEPS: u64 = 1_000_000_000;
/// Random play and an off-policy agent's warm-up take half of this.
const FEWEST_STEPS: u64 = 5000;
const FEWEST_MINUTES: f64 = 0.05;
/// The settings of `auto` itself, which no stock agent has.
pub(super) const OWN_SETTINGS: [&str; 3] = ["minutes", "stops_by_itself", "candidates"];

/// The agent that chooses its own learner and numbers, from a task's spaces, its facts, the budget and what it observes.
///
/// It plays at random for a hundredth of the budget, or up to a twentieth if episodes are long. The budget is cut into 25 turns. Each
/// candidate has three, and then plays on while its training return rises. The best has the rest, and at least the last five. If it
/// samples its discrete actions, half a turn of greedy play settles whether tests sample too.
///
/// All those steps count against the budget, and evaluations and tests do not. Where no episode ends, the first candidate has them all.
/// If no budget is stated, a first call of `train` for other than 2,000,000 steps makes that the budget.
///
/// ```
/// use autodidact::{Experiment, environments, presets};
///
/// let env = environments::named("CartPole-v1")?;
/// let preset = presets::auto().env(&env).steps(10_000).build()?;
/// let mut experiment = Experiment::builder(preset, &env).without_files().build()?;
/// experiment.train(10_000)?;
/// assert!(experiment.preset().explanation().unwrap().contains("random play"));
/// # Ok::<(), autodidact::Error>(())
/// ```
pub fn auto() -> AnyBuilder {
    PresetBuilder::of_auto(AutoSettings::default().try_into())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct AutoSettings {
    /// 0 follows the budget.
    pub n_envs: usize,
    /// The budget of time, or 0.
    pub minutes: f64,
    /// Whether the run ends once nothing improves. It does if it was given no budget.
    pub stops_by_itself: bool,
    /// Each is an agent's name and then its settings, parted by spaces. With none, they follow from the task.
    #[serde(deserialize_with = "texts")]
    pub candidates: Vec<String>,
}

fn ensure_enough_steps(steps: u64) -> Result<()> {
    ensure!(steps >= FEWEST_STEPS, "`auto` cannot learn from {steps} steps; it needs at least {FEWEST_STEPS}");
    Ok(())
}

pub(super) fn ensure_enough_minutes(minutes: f64) -> Result<()> {
    ensure!(minutes >= FEWEST_MINUTES, "`auto` cannot learn in {minutes} minutes; it needs at least {FEWEST_MINUTES}");
    Ok(())
}

pub(super) fn not_a_setting(key: &str) -> String {
    format!(
        "`auto` chooses its own numbers, and has no setting `{key}`; to set one, name an agent such as `ppo`. Its settings are steps, \
         minutes, seed, n_envs, candidates, sets, picks, privileged and limits"
    )
}

impl AutoSettings {
    pub fn validate(&self, steps: u64) -> Result<()> {
        ensure_enough_steps(steps)?;
        if self.minutes != 0.0 {
            ensure_enough_minutes(self.minutes)?;
        }
        ensure_within("minutes", self.minutes, 0.0..=1e6)?;
        ensure_within("the number of candidates", self.candidates.len(), 0..=8)
    }
}

/// `AutoSettings` as an [`Algorithm`], which must have common hyperparameters. Of those, only `n_envs` is read.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "AutoSettings", into = "AutoSettings")]
pub(super) struct Auto(AutoSettings, CommonHyperparameters);

impl TryFrom<AutoSettings> for Auto {
    type Error = Error;

    fn try_from(settings: AutoSettings) -> Result<Self> {
        let unread = "discount_factor = 1\nn_envs = 1\nlearning_rate = 1\nlearning_rate_schedule = 1\noptimizer = 'adam'\n\
                      optimizer_epsilon = 1\nmax_gradient_norm = 1\nconvolutions = []\nhidden_layers = []\n\
                      activation = 'relu'\nlayer_norm = false\northogonal_init = false";
        let common = CommonHyperparameters { n_envs: settings.n_envs.max(1), ..from_table(&parse_document(unread)?)? };
        Ok(Self(settings, common))
    }
}

impl From<Auto> for AutoSettings {
    fn from(auto: Auto) -> Self {
        auto.0
    }
}

impl Algorithm for Auto {
    fn common(&self) -> &CommonHyperparameters {
        &self.1
    }

    fn action_support(&self) -> ActionSupport {
        ActionSupport::Any
    }

    fn keeps_limits(&self) -> bool {
        true
    }

    fn agent(self, _: &Setup) -> Result<Box<dyn Agent>> {
        Err(Error::invalid("`auto` can only be the agent of a whole run"))
    }
}

/// A race as an agent. Each candidate has its own preprocessing, so its `Body` passes states and actions through unchanged.
#[derive(Clone, Debug)]
pub(crate) struct SharedRace(pub Arc<Mutex<Race>>);

impl Agent for SharedRace {
    fn act(&mut self, states: &States) -> Result<Actions> {
        lock(&self.0).act(states)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        lock(&self.0).observe(transitions)
    }

    fn actor(&self) -> Result<Actor> {
        Err(Error::unavailable("`auto` has no actor of its own; its preset gives that of its best candidate"))
    }

    fn exploring_actor(&self) -> Result<Actor> {
        Err(Error::unavailable("`auto` compares its candidates by their own play; name an agent, such as `ppo`"))
    }

    fn updates(&self) -> u64 {
        lock(&self.0).updates()
    }

    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        lock(&self.0).diagnostics(scalars)
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        lock(&self.0).model().body.borrow_mut().values(states)
    }
}

impl Checkpoint for SharedRace {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        lock(&self.0).checkpoint(archive)
    }
}
