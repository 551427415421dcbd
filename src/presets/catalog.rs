//! The built-in presets. Their numbers are in `presets/<family>/<agent>.toml`.

use std::str::FromStr;

use strum::{Display, EnumIter, IntoStaticStr, VariantArray};

use super::{AnyAlgorithm, PresetBuilder};
use crate::environments::EnvironmentFactory;
use crate::{Error, Result};

/// The presets for one kind of task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumIter, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Family {
    /// ALE's games, under the published preprocessing.
    Atari,
    /// Vectors, and discrete or compound actions.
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

/// Defines `constructor!(agent)`, which writes that agent's function in a family's module.
macro_rules! agents {
    ($($agent:ident: $algorithm:ident, $doc:literal;)*) => {
        macro_rules! constructor {$(
            ($agent) => {
                #[doc = $doc]
                pub fn $agent() -> crate::presets::PresetBuilder<crate::agents::$algorithm> {
                    crate::presets::PresetBuilder::built_in(&format!("{FAMILY}/{}", stringify!($agent)))
                }
            };
        )*}
    };
}

agents! {
    dqn: DqnHyperparameters, "Deep Q-learning.";
    ddqn: DqnHyperparameters, "Double Q-learning, with a dueling network and prioritised replay.";
    c51: DqnHyperparameters, "Categorical Q-learning.";
    rainbow: DqnHyperparameters, "Q-learning with all six of Rainbow's switches.";
    qrdqn: DqnHyperparameters, "Quantile regression DQN (QR-DQN).";
    iqn: DqnHyperparameters, "Implicit quantile networks (IQN).";
    quick: DqnHyperparameters, "The most score for a million steps on a CPU, on any game.";
    a2c: A2cHyperparameters, "Advantage actor-critic.";
    ppo: PpoHyperparameters, "Proximal policy optimisation.";
    ppo_lstm: PpoHyperparameters, "Proximal policy optimisation with a recurrent layer, for tasks that do not show their whole state.";
    vpg: A2cHyperparameters, "Vanilla policy gradient: REINFORCE with a learned baseline.";
    vac: A2cHyperparameters, "Vanilla actor-critic, which learns from every step.";
    vsarsa: PqnHyperparameters, "Vanilla SARSA, which learns from every step.";
    vqn: PqnHyperparameters, "Vanilla Q-learning, which learns from every step.";
    pqn: PqnHyperparameters, "Parallelised Q-learning, with no replay and no target network.";
    trpo: TrpoHyperparameters, "Trust region policy optimisation.";
    iql: IqlHyperparameters, "Implicit Q-learning (IQL), which learns offline, from a dataset alone.";
    ddpg: DdpgHyperparameters, "Deep deterministic policy gradient.";
    td3: DdpgHyperparameters, "Twin delayed DDPG.";
    sac: SacHyperparameters, "Soft actor-critic.";
    tqc: SacHyperparameters, "Truncated quantile critics: SAC whose critics learn the distribution of returns.";
    crossq: SacHyperparameters, "CrossQ: SAC with batch normalisation in place of target networks.";
    xqc: SacHyperparameters, "XQC at a CPU's size: SAC with normalised networks and categorical critics, for the most score from few steps.";
}

macro_rules! families {
    ($($(#[$doc:meta])* $family:ident: $($agent:ident),*;)*) => {
        $($(#[$doc])*
        pub mod $family {
            const FAMILY: &str = stringify!($family);
            $(constructor!($agent);)*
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
    atari: dqn, ddqn, c51, rainbow, qrdqn, iqn, quick, a2c, ppo, ppo_lstm, vpg, vac, vsarsa, vqn, pqn, trpo, iql;
    /// Presets for tasks with vector observations, and discrete or compound actions.
    classic_control: dqn, ddqn, c51, rainbow, qrdqn, iqn, a2c, ppo, ppo_lstm, vpg, vac, vsarsa, vqn, pqn, trpo, iql, sac,
        tqc, crossq, xqc;
    /// Presets for tasks that are seen as images or grids, alone or beside vectors. They keep colours, clip no reward, and
    /// fit the network to each image's size.
    pixels: dqn, ddqn, c51, rainbow, qrdqn, iqn, a2c, ppo, ppo_lstm, vpg, vac, vsarsa, vqn, pqn, trpo, iql, ddpg,
        td3, sac, tqc, crossq, xqc;
    /// Presets for tasks with vector observations and one or two continuous axes.
    continuous: ddpg, td3, sac, tqc, crossq, xqc, ppo, ppo_lstm, trpo, iql, a2c, vpg;
    /// Presets for tasks with vector observations and three continuous axes or more, such as MuJoCo's.
    robotics: ddpg, td3, sac, tqc, crossq, xqc, ppo, ppo_lstm, trpo, iql, a2c, vpg;
}

static OF_NO_FAMILY: [Entry; 2] = [
    Entry { path: super::AUTO, text: "", builder: super::auto },
    Entry {
        path: super::search::ALPHAZERO,
        text: include_str!("../../presets/alphazero.toml"),
        builder: || super::alphazero().erase(),
    },
];

/// The names of the agents that fit their numbers to a task by themselves.
pub(crate) fn agents_of_no_family<'a>() -> impl Iterator<Item = &'a str> {
    OF_NO_FAMILY.iter().map(|entry| entry.path)
}

pub(super) fn entry(path: &str) -> Result<&'static Entry> {
    let unknown = || Error::unknown(format!("unknown preset `{path}`"), path, ENTRIES.iter().map(|entry| entry.path));
    ENTRIES.iter().chain(&OF_NO_FAMILY).find(|entry| entry.path.eq_ignore_ascii_case(path)).ok_or_else(unknown)
}

impl Family {
    /// Every family.
    pub const ALL: &[Self] = Self::VARIANTS;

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

    /// The names of the family's presets.
    pub fn agents(self) -> impl Iterator<Item = &'static str> {
        let prefix = format!("{self}/");
        ENTRIES.iter().filter_map(move |entry| entry.path.strip_prefix(&prefix))
    }

    /// One of the family's presets, by name. Letter case does not matter.
    pub fn preset(self, agent: &str) -> Result<PresetBuilder<AnyAlgorithm>> {
        if let Some(entry) = OF_NO_FAMILY.iter().find(|entry| entry.path.eq_ignore_ascii_case(agent)) {
            return Ok((entry.builder)());
        }
        if let Ok(entry) = entry(&format!("{self}/{agent}")) {
            return Ok((entry.builder)());
        }
        if in_any_family(agent).is_some() {
            let agents = Vec::from_iter(self.agents()).join(", ");
            return Err(Error::invalid(format!("the family {self} has no `{agent}`; choose from {agents}")));
        }
        Err(Error::unknown(format!("unknown agent `{agent}`"), agent, self.agents().chain(agents_of_no_family())))
    }
}

impl FromStr for Family {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        crate::settings::variant("family", &name.replace('-', "_"))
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
