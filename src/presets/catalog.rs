//! The built-in presets. Their numbers are in `presets/<family>/<agent>.toml`.

use std::fmt;
use std::str::FromStr;

use super::{AnyAlgorithm, PresetBuilder};
use crate::environments::EnvironmentFactory;
use crate::{Error, Result};

/// The presets for one kind of task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Family {
    /// ALE's games, under the published preprocessing, and Catch, which stands in for one.
    Atari,
    /// Vectors, with choices among the actions.
    ClassicControl,
    /// Vectors, and one or two continuous axes.
    Continuous,
    /// Any other image or grid, alone or beside vectors, and any actions.
    Pixels,
    /// Vectors, and three continuous axes or more.
    Robotics,
}

pub(super) struct Entry {
    /// As in `atari/dqn`.
    pub path: &'static str,
    pub text: &'static str,
    pub builder: fn() -> PresetBuilder<AnyAlgorithm>,
}

macro_rules! families {
    ($($(#[$family_doc:meta])* $family:ident { $($(#[$doc:meta])* $agent:ident: $algorithm:ident,)* })*) => {
        $($(#[$family_doc])*
        pub mod $family {
            use crate::presets::PresetBuilder;
            $($(#[$doc])*
            pub fn $agent() -> PresetBuilder<crate::agents::$algorithm> {
                PresetBuilder::built_in(concat!(stringify!($family), "/", stringify!($agent)))
            })*
        })*

        const ENTRIES: &[Entry] = &[$($(Entry {
            path: concat!(stringify!($family), "/", stringify!($agent)),
            text: include_str!(concat!("../../presets/", stringify!($family), "/", stringify!($agent), ".toml")),
            builder: || $family::$agent().erase(),
        },)*)*];
    };
}

families! {
    /// Presets for Atari.
    atari {
        /// Deep Q-learning.
        dqn: DqnHyperparameters,
        /// Double Q-learning, with a dueling network and prioritised replay.
        ddqn: DqnHyperparameters,
        /// Categorical Q-learning.
        c51: DqnHyperparameters,
        /// Q-learning with all six of Rainbow's switches.
        rainbow: DqnHyperparameters,
        /// Quantile regression DQN (QR-DQN).
        qrdqn: DqnHyperparameters,
        /// Implicit quantile networks (IQN).
        iqn: DqnHyperparameters,
        /// The most score for a million steps on a CPU, on any game.
        quick: DqnHyperparameters,
        /// Advantage actor-critic.
        a2c: A2cHyperparameters,
        /// Proximal policy optimisation.
        ppo: PpoHyperparameters,
        /// Proximal policy optimisation with memory, for tasks that do not show their whole state.
        ppo_lstm: PpoHyperparameters,
        /// Vanilla policy gradient: REINFORCE with a learned baseline.
        vpg: A2cHyperparameters,
        /// Vanilla actor-critic, which learns from every step.
        vac: A2cHyperparameters,
        /// Vanilla SARSA, which learns from every step.
        vsarsa: PqnHyperparameters,
        /// Vanilla Q-learning, which learns from every step.
        vqn: PqnHyperparameters,
        /// Parallelised Q-learning, with no replay and no target network.
        pqn: PqnHyperparameters,
        /// Trust region policy optimisation.
        trpo: TrpoHyperparameters,
        /// Implicit Q-learning (IQL), which learns offline, from a dataset alone.
        iql: IqlHyperparameters,
    }
    /// Presets for tasks with vector observations, and discrete or compound actions.
    classic_control {
        /// Deep Q-learning.
        dqn: DqnHyperparameters,
        /// Double Q-learning, with a dueling network and prioritised replay.
        ddqn: DqnHyperparameters,
        /// Categorical Q-learning.
        c51: DqnHyperparameters,
        /// Q-learning with all six of Rainbow's switches.
        rainbow: DqnHyperparameters,
        /// Quantile regression DQN (QR-DQN).
        qrdqn: DqnHyperparameters,
        /// Implicit quantile networks (IQN).
        iqn: DqnHyperparameters,
        /// Advantage actor-critic.
        a2c: A2cHyperparameters,
        /// Proximal policy optimisation.
        ppo: PpoHyperparameters,
        /// Proximal policy optimisation with memory, for tasks that do not show their whole state.
        ppo_lstm: PpoHyperparameters,
        /// Vanilla policy gradient: REINFORCE with a learned baseline.
        vpg: A2cHyperparameters,
        /// Vanilla actor-critic, which learns from every step.
        vac: A2cHyperparameters,
        /// Vanilla SARSA, which learns from every step.
        vsarsa: PqnHyperparameters,
        /// Vanilla Q-learning, which learns from every step.
        vqn: PqnHyperparameters,
        /// Parallelised Q-learning, with no replay and no target network.
        pqn: PqnHyperparameters,
        /// Trust region policy optimisation.
        trpo: TrpoHyperparameters,
        /// Implicit Q-learning (IQL), which learns offline, from a dataset alone.
        iql: IqlHyperparameters,
    }
    /// Presets for tasks that are seen as images or grids, alone or beside vectors. They keep colours and rewards, and
    /// fit the network to each image's size.
    pixels {
        /// Deep Q-learning.
        dqn: DqnHyperparameters,
        /// Double Q-learning, with a dueling network and prioritised replay.
        ddqn: DqnHyperparameters,
        /// Categorical Q-learning.
        c51: DqnHyperparameters,
        /// Q-learning with all six of Rainbow's switches.
        rainbow: DqnHyperparameters,
        /// Quantile regression DQN (QR-DQN).
        qrdqn: DqnHyperparameters,
        /// Implicit quantile networks (IQN).
        iqn: DqnHyperparameters,
        /// Advantage actor-critic.
        a2c: A2cHyperparameters,
        /// Proximal policy optimisation.
        ppo: PpoHyperparameters,
        /// Proximal policy optimisation with memory, for tasks that do not show their whole state.
        ppo_lstm: PpoHyperparameters,
        /// Vanilla policy gradient: REINFORCE with a learned baseline.
        vpg: A2cHyperparameters,
        /// Vanilla actor-critic, which learns from every step.
        vac: A2cHyperparameters,
        /// Vanilla SARSA, which learns from every step.
        vsarsa: PqnHyperparameters,
        /// Vanilla Q-learning, which learns from every step.
        vqn: PqnHyperparameters,
        /// Parallelised Q-learning, with no replay and no target network.
        pqn: PqnHyperparameters,
        /// Trust region policy optimisation.
        trpo: TrpoHyperparameters,
        /// Implicit Q-learning (IQL), which learns offline, from a dataset alone.
        iql: IqlHyperparameters,
        /// Deep deterministic policy gradient.
        ddpg: DdpgHyperparameters,
        /// Twin delayed DDPG.
        td3: DdpgHyperparameters,
        /// Soft actor-critic.
        sac: SacHyperparameters,
        /// Truncated quantile critics: SAC whose critics learn the distribution of returns.
        tqc: SacHyperparameters,
        /// CrossQ: SAC with batch normalisation in place of target networks.
        crossq: SacHyperparameters,
    }
    /// Presets for tasks with vector observations and one or two continuous axes.
    continuous {
        /// Deep deterministic policy gradient.
        ddpg: DdpgHyperparameters,
        /// Twin delayed DDPG.
        td3: DdpgHyperparameters,
        /// Soft actor-critic.
        sac: SacHyperparameters,
        /// Truncated quantile critics: SAC whose critics learn the distribution of returns.
        tqc: SacHyperparameters,
        /// CrossQ: SAC with batch normalisation in place of target networks.
        crossq: SacHyperparameters,
        /// Proximal policy optimisation.
        ppo: PpoHyperparameters,
        /// Proximal policy optimisation with memory, for tasks that do not show their whole state.
        ppo_lstm: PpoHyperparameters,
        /// Trust region policy optimisation.
        trpo: TrpoHyperparameters,
        /// Implicit Q-learning (IQL), which learns offline, from a dataset alone.
        iql: IqlHyperparameters,
        /// Advantage actor-critic.
        a2c: A2cHyperparameters,
        /// Vanilla policy gradient: REINFORCE with a learned baseline.
        vpg: A2cHyperparameters,
    }
    /// Presets for tasks with vector observations and three continuous axes or more, such as MuJoCo's.
    robotics {
        /// Deep deterministic policy gradient.
        ddpg: DdpgHyperparameters,
        /// Twin delayed DDPG.
        td3: DdpgHyperparameters,
        /// Soft actor-critic.
        sac: SacHyperparameters,
        /// Truncated quantile critics: SAC whose critics learn the distribution of returns.
        tqc: SacHyperparameters,
        /// CrossQ: SAC with batch normalisation in place of target networks.
        crossq: SacHyperparameters,
        /// Proximal policy optimisation.
        ppo: PpoHyperparameters,
        /// Proximal policy optimisation with memory, for tasks that do not show their whole state.
        ppo_lstm: PpoHyperparameters,
        /// Trust region policy optimisation.
        trpo: TrpoHyperparameters,
        /// Implicit Q-learning (IQL), which learns offline, from a dataset alone.
        iql: IqlHyperparameters,
        /// Advantage actor-critic.
        a2c: A2cHyperparameters,
        /// Vanilla policy gradient: REINFORCE with a learned baseline.
        vpg: A2cHyperparameters,
    }
}

pub(super) fn entry(path: &str) -> Result<&'static Entry> {
    let unknown = || Error::unknown(format!("unknown preset `{path}`"), path, ENTRIES.iter().map(|entry| entry.path));
    ENTRIES.iter().find(|entry| entry.path.eq_ignore_ascii_case(path)).ok_or_else(unknown)
}

impl Family {
    /// Every family.
    pub const ALL: &[Self] = &[Self::Atari, Self::ClassicControl, Self::Continuous, Self::Pixels, Self::Robotics];

    /// The family that suits an environment's spaces.
    pub fn of(environment: &EnvironmentFactory) -> Self {
        match environment.observation_space().has_images() {
            true if environment.is_arcade() => Self::Atari,
            true => Self::Pixels,
            false if !environment.action_space().is_continuous() => Self::ClassicControl,
            false if environment.action_space().axes() < 3 => Self::Continuous,
            false => Self::Robotics,
        }
    }

    /// The names of its presets.
    pub fn agents(self) -> impl Iterator<Item = &'static str> {
        let prefix = format!("{self}/");
        ENTRIES.iter().filter_map(move |entry| entry.path.strip_prefix(&prefix))
    }

    /// One of its presets, by name. Letter case does not matter.
    pub fn preset(self, agent: &str) -> Result<PresetBuilder<AnyAlgorithm>> {
        if let Ok(entry) = entry(&format!("{self}/{agent}")) {
            return Ok((entry.builder)());
        }
        if in_any_family(agent).is_some() {
            let agents = Vec::from_iter(self.agents()).join(", ");
            return Err(Error::invalid(format!("the family {self} has no `{agent}`; choose from {agents}")));
        }
        Err(Error::unknown(format!("unknown agent `{agent}`"), agent, self.agents()))
    }
}

impl fmt::Display for Family {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Atari => "atari",
            Self::ClassicControl => "classic_control",
            Self::Continuous => "continuous",
            Self::Pixels => "pixels",
            Self::Robotics => "robotics",
        })
    }
}

impl FromStr for Family {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let names = Vec::from_iter(Self::ALL.iter().map(Self::to_string));
        let choices = Vec::from_iter(names.iter().map(String::as_str).zip(Self::ALL.iter().copied()));
        crate::settings::choose("family", &name.replace('-', "_"), &choices)
    }
}

fn in_any_family(agent: &str) -> Option<&'static Entry> {
    Family::ALL.iter().find_map(|family| entry(&format!("{family}/{agent}")).ok())
}

/// The error for an agent that cannot take an environment's actions. `cause` completes "the agent …".
pub(super) fn misfit(agent: &str, cause: Error, environment: &EnvironmentFactory) -> Error {
    let family = Family::of(environment);
    let fits = |agent: &&str| {
        family.preset(agent).and_then(|preset| preset.action_support()?.scale(environment.action_space())).is_ok()
    };
    let agents = Vec::from_iter(family.agents().filter(fits)).join(", ");
    Error::invalid(format!("`{agent}` {cause}; these agents fit it: {agents}"))
}

/// The preset of this name from the family that suits `environment`, with that environment set.
pub fn named(agent: &str, environment: &EnvironmentFactory) -> Result<PresetBuilder<AnyAlgorithm>> {
    if let Some(entry) = in_any_family(agent) {
        let support = (entry.builder)().action_support()?;
        support.scale(environment.action_space()).map_err(|cause| misfit(agent, cause, environment))?;
    }
    Ok(Family::of(environment).preset(agent)?.env(environment))
}
