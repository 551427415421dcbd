//! The trait that an actor's outputs come from, and its implementation by one network.

use std::any::Any;

use std::borrow::Cow;

use ndarray::Array2;

use super::{Actor, HiddenState};
use crate::approximation::Approximation;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Observations, State, States};
use crate::random::Random;
use crate::{Error, Result};

/// How an [`Actor`] gets from states to the outputs that its [`Decision`](super::Decision) reads. Implement it for an actor
/// that searches, or that uses several networks, and give it to [`Actor::custom`].
///
/// The actor applies action masks, ε and sampling. The [`Checkpoint`] walk must list the weights and any per-environment
/// state, since a checkpoint of self-play holds the opponents' actors.
///
/// ```
/// use autodidact::approximation::Approximation;
/// use autodidact::checkpoint::{Archive, Checkpoint};
/// use autodidact::environments::Observations;
/// use autodidact::policies::{Acting, Actor, Decision, Query};
/// use autodidact::{Result, ndarray::Array2, random::Random};
///
/// /// Values each action by the lower of two estimates.
/// struct Pessimist([Approximation; 2]);
///
/// impl Acting for Pessimist {
///     fn outputs(&mut self, query: Query, _: &mut Random) -> Result<Array2<f32>> {
///         let observations = Observations::of(query.states())?;
///         let mut values = self.0[0].predict(&observations)?;
///         values.zip_mut_with(&self.0[1].predict(&observations)?, |value, &other| *value = value.min(other));
///         Ok(values)
///     }
///
///     fn try_clone(&self) -> Result<Box<dyn Acting>> {
///         Ok(Box::new(Self([self.0[0].frozen()?, self.0[1].frozen()?])))
///     }
///
///     fn export(&self) -> Result<Actor> {
///         Actor::new(&self.0[0], Decision::Values)
///     }
/// }
///
/// impl Checkpoint for Pessimist {
///     fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
///         archive.child("networks", &mut self.0[..])
///     }
/// }
/// ```
pub trait Acting: Checkpoint + Any + Send {
    /// A row of finite outputs for each state, which has been preprocessed. Draw any random numbers from `random`, so that an
    /// evaluation follows from its seed.
    fn outputs(&mut self, query: Query, random: &mut Random) -> Result<Array2<f32>>;

    /// A copy with the same weights and no episode under way.
    fn try_clone(&self) -> Result<Box<dyn Acting>>;

    /// The actor that a [`Policy`](super::Policy) or an ONNX file holds in place of this one, since a file holds no code. It must come from
    /// [`Actor::new`], and may have an encoder and a rule. By default exporting is refused.
    fn export(&self) -> Result<Actor> {
        Err(Error::unavailable(format!(
            "the actor `{}` runs code of its own, which an export cannot hold; implement `Acting::export` to name the \
             network that acts in its place",
            self.describe()
        )))
    }

    /// One line for a dry run and for errors. The default is the name of the type.
    fn describe(&self) -> String {
        std::any::type_name::<Self>().to_owned()
    }
}

/// A batch of states that outputs are wanted for, and the parallel environments that they come from.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    pub(super) states: &'a States,
    /// `None` if row `i` is environment `i`.
    pub(super) environments: Option<&'a [usize]>,
    pub(super) is_peek: bool,
    /// The observations, if they are side by side already. The states' own are then placeholders.
    pub(super) stacked: Option<&'a Observations>,
}

impl<'a> Query<'a> {
    /// For states that are acted on, so that their episodes move on by a step. Row `i` is environment `i`.
    pub fn act(states: &'a States) -> Self {
        Self { states, environments: None, is_peek: false, stacked: None }
    }

    /// For states that are only asked about, as if they were the next to be acted on.
    pub fn peek(states: &'a States) -> Self {
        Self { is_peek: true, ..Self::act(states) }
    }

    /// The states.
    pub fn states(self) -> &'a States {
        self.states
    }

    /// Each state with the index of its environment, by which to keep per-environment state. In self-play an opponent gets
    /// only some of the environments at a time.
    pub fn rows(self) -> impl Iterator<Item = (usize, &'a State)> {
        self.states.iter().enumerate().map(move |(row, state)| (self.environments.map_or(row, |all| all[row]), state))
    }

    /// Whether per-environment state must stay as it is.
    pub fn is_peek(self) -> bool {
        self.is_peek
    }

    /// The states' observations, as a network takes them.
    pub(super) fn observations(self) -> Result<Cow<'a, Observations>> {
        Ok(match self.stacked {
            Some(stacked) => Cow::Borrowed(stacked),
            None => Cow::Owned(Observations::of(self.states)?),
        })
    }
}

/// A copy of a network that does not learn, with its hidden state and the encoder whose features it takes.
pub(super) struct FrozenNetwork {
    pub encoder: Option<Approximation>,
    pub network: Approximation,
    pub hidden_state: HiddenState,
    pub encoder_state: HiddenState,
}

impl FrozenNetwork {
    pub fn of(network: &Approximation) -> Result<Self> {
        let (hidden_state, encoder_state) = Default::default();
        Ok(Self { encoder: None, network: network.frozen()?, hidden_state, encoder_state })
    }

    pub fn is_recurrent(&self) -> bool {
        self.encoder.iter().chain([&self.network]).any(|network| network.memory_size() > 0)
    }

    pub fn predict(&mut self, query: Query) -> Result<Array2<f32>> {
        let mut inputs = query.observations()?;
        if let Some(encoder) = &mut self.encoder {
            inputs = Cow::Owned(self.encoder_state.features(encoder, query, &inputs)?);
        }
        self.hidden_state.step(&mut self.network, query, &*inputs)
    }
}

impl Acting for FrozenNetwork {
    fn outputs(&mut self, query: Query, _: &mut Random) -> Result<Array2<f32>> {
        self.predict(query)
    }

    fn try_clone(&self) -> Result<Box<dyn Acting>> {
        let encoder = self.encoder.as_ref().map(Approximation::frozen).transpose()?;
        Ok(Box::new(Self { encoder, ..Self::of(&self.network)? }))
    }

    fn describe(&self) -> String {
        Vec::from_iter(self.encoder.iter().chain([&self.network]).map(Approximation::describe)).join("; then ")
    }
}

impl Checkpoint for FrozenNetwork {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        for (name, network) in [("encoder", self.encoder.as_mut()), ("network", Some(&mut self.network))] {
            let Some(network) = network else { continue };
            let mut parameters = network.parameters()?;
            archive.array(name, &mut parameters)?;
            if archive.is_loading() {
                network.set_parameters(&parameters)?;
            }
        }
        archive.child("encoder_state", &mut self.encoder_state)?;
        self.hidden_state.checkpoint(archive)
    }
}
