use ndarray::Array2;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CommonHyperparameters, Setup};
use crate::approximation::Approximation;
use crate::checkpoint::Checkpoint;
use crate::environments::{Actions, Space, States, Transitions};
use crate::error::ensure;
use crate::logging::Scalars;
use crate::memory::ReplayBuffer;
use crate::policies::{ActionScale, Actor};
use crate::{Error, Result};

/// An update rule. It works on batches, with one row for each parallel environment.
///
/// An agent sits inside a [`Body`](super::Body). It therefore sees preprocessed states, acts from −1 to 1 on each
/// continuous axis, and can count on each `act` being followed by one `observe`. Its [`Checkpoint`] walk is what
/// saves both its models and its checkpoints. A [`Trainer`](crate::Trainer) may save it between `act` and `observe`, so the walk must list
/// whatever the one keeps for the other.
pub trait Agent: Checkpoint + Send {
    /// Chooses an action for each state, with any exploration. [`Decision::actions`](crate::policies::Decision::actions) does
    /// that for a network's outputs.
    fn act(&mut self, states: &States) -> Result<Actions>;

    /// Takes in what followed from those actions, and learns if that is due.
    fn observe(&mut self, transitions: &Transitions) -> Result<()>;

    /// A copy of the part that chooses actions, as it should be tested. One that searches comes from [`Actor::custom`].
    fn actor(&self) -> Result<Actor>;

    /// A copy of the part that chooses actions, as it now explores. A [`Trainer`](crate::Trainer) that learns in the background acts by
    /// that, and later gives the agent those steps through `act` and `observe`, with the copy's actions in place of its own.
    fn exploring_actor(&self) -> Result<Actor> {
        Err(Error::unavailable("this agent has no `Agent::exploring_actor`"))
    }

    /// The network that [`actor`](Self::actor) copies, for [imitation](crate::experiments::Imitation) to train.
    fn acting_network(&mut self) -> Option<&mut Approximation> {
        None
    }

    /// A separate critic, each of whose outputs is the value of a state, or of a state and a continuous action. Imitation
    /// fits it to a dataset's returns.
    fn critic_network(&mut self) -> Option<&mut Approximation> {
        None
    }

    /// The replay buffer, for a [dataset](crate::presets::PresetBuilder::dataset) to fill.
    fn replay(&mut self) -> Option<&mut ReplayBuffer> {
        None
    }

    /// Takes one step of learning from the replay buffer alone. It stands in for `act` and `observe` if the algorithm
    /// [is offline](Algorithm::is_offline).
    fn learn_offline(&mut self) -> Result<()> {
        Err(Error::unavailable("this agent does not learn offline"))
    }

    /// The number of updates so far.
    fn updates(&self) -> u64;

    /// Reports how learning has gone since the last call.
    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        let _ = scalars;
        Ok(())
    }

    /// The discounted return that the agent expects from each state: a column for each action if it learns the values of
    /// discrete actions, and otherwise one column.
    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        let _ = states;
        Err(Error::unavailable("this agent does not report values"))
    }
}

/// The actions that an algorithm can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ActionSupport {
    /// One choice. Several choices at once reach the agent as one among their combinations, if those are 1,024 or fewer.
    Discrete,
    /// Continuous values, each with two finite bounds.
    Bounded,
    /// What `Discrete` takes, or continuous values.
    Plain,
    /// Any action. [Compound](crate::environments::Action::Compound) ones reach the agent as they are.
    Any,
    /// What `Any` takes, if each continuous value has two finite bounds.
    AnyBounded,
}

impl ActionSupport {
    /// How such an agent's actions become those of `space`, or why they cannot.
    pub(crate) fn scale(self, space: &Space) -> Result<ActionScale> {
        let is_continuous = space.is_continuous();
        ensure!(self != Self::Discrete || !is_continuous, "needs discrete actions, and this task's are {space}");
        ensure!(self != Self::Bounded || is_continuous, "needs continuous actions, and this task's are {space}");
        match self {
            Self::Discrete | Self::Plain => ActionScale::joining(space),
            Self::Bounded | Self::Any | Self::AnyBounded => Ok(ActionScale::new(space)),
        }
    }
}

/// The hyperparameters of an algorithm, which know how to make its agent.
///
/// They serialise as one flat table, whose keys are the names used in preset files and on the command line.
///
/// A setting that is added after runs have been stored gets a `#[serde(default)]`, with the value under which the code
/// ran before. A stored model or run that lacks the setting takes that value, whatever the preset says by then, and
/// at that value the setting is no part of a run's identity or of its folder's name.
pub trait Algorithm: Serialize + DeserializeOwned + 'static {
    /// The hyperparameters that every algorithm has.
    fn common(&self) -> &CommonHyperparameters;

    /// Whether the agent can be one learner over several [`Ranks`](crate::Ranks). For that, every rank must update at the same
    /// steps, and [average](crate::Ranks::average) any change to its networks that does not come from gradients.
    fn suits_several_ranks(&self) -> bool {
        false
    }

    /// The actions that the agent can take. Any others are refused before the agent is made.
    fn action_support(&self) -> ActionSupport {
        ActionSupport::Plain
    }

    /// Whether the agent keeps to [`Setup::limits`]. Otherwise the setting `limits` is refused.
    fn keeps_limits(&self) -> bool {
        false
    }

    /// Whether the agent searches [clones of a game](crate::environments::State::game), and makes both players' moves. Each row of
    /// a batch is then one game, whose state is that of the player who is to move, and there is no pool of opponents.
    fn searches(&self) -> bool {
        false
    }

    /// Whether the agent learns from a dataset alone, and never acts in training.
    fn is_offline(&self) -> bool {
        false
    }

    /// The agent first updates when its run has more steps than this. A shorter budget gets a warning.
    fn steps_before_learning(&self) -> u64 {
        0
    }

    /// The largest return, in size, that the agent can represent, if it has such a limit. `normalize_rewards` then keeps returns
    /// within it, whatever `return_scale` is.
    fn largest_return(&self) -> Option<f64> {
        None
    }

    /// For hyperparameters that hold a stock algorithm's, through
    /// [`with_algorithm`](crate::presets::PresetBuilder::with_algorithm): which of that algorithm's own the agent reads.
    /// A change to any other is refused. The common, on-policy and off-policy ones count as read. With `None`, nothing is refused.
    fn borrowed_settings(&self) -> Option<&[&str]> {
        None
    }

    /// Checks the hyperparameters, and makes an untrained agent.
    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>>;
}
