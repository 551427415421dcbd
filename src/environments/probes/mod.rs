//! Tiny tasks whose values are known exactly. Each needs one more thing of an agent than those before it, so the
//! first that an agent fails says where its fault is. Each [`Challenge`] does the same for one kind of task: parts, grids,
//! compound actions, memory or goals. Each [`Fact`] tries sets, picks, privileged parts or limits. The [`Lottery`] has a known distribution of returns.
//!
//! ```
//! use autodidact::environments::probes::{Kind, Probe};
//!
//! let probe = Probe::discrete(Kind::Endless);
//! assert_eq!(probe.environment()?.name(), "probe/Endless");
//! assert_eq!(probe.cases(0.75)[0].value, 4.0);
//! # Ok::<(), autodidact::Error>(())
//! ```

mod challenge;
mod fact;
mod lottery;

pub use challenge::Challenge;
pub use fact::Fact;
pub use lottery::Lottery;
use strum::VariantArray;

use super::wrappers::TimeLimit;
use super::{Action, Environment, EnvironmentFactory, Observation, Space, State};
use crate::Result;
use crate::error::ensure;
use crate::random::Random;

/// Only the endless task ever reaches this limit.
const TIME_LIMIT: u64 = 8;
/// The different observations of any probe, which it shows one-hot.
const OBSERVATIONS: usize = 2;
/// The best continuous action where the discrete action of that index is best. They are inside the bounds, so an
/// agent cannot pass by saturating.
const TARGETS: [f32; 2] = [-0.5, 0.5];

/// What a probe asks of an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
#[non_exhaustive]
pub enum Kind {
    /// One step, which pays 1. It tries the value loss and the optimiser.
    ConstantReward,
    /// One step, which pays 1 or −1 by the observation. It tries that the network sees its input.
    RewardByObservation,
    /// Two steps, of which the second pays 1. It tries discounting.
    DelayedReward,
    /// One step, which pays 1 for the best action. It tries the choice of actions.
    RewardByAction,
    /// One step, whose best action depends on the observation.
    RewardByBoth,
    /// Pays 1 a step for ever, but is cut short after 8. It tries bootstrapping through a time limit.
    Endless,
    /// A first step leads to a choice whose best-paying action is illegal, and taking that is an error. Other episodes
    /// start at the same observation with every action legal, so the agent learns what it must not bootstrap from.
    IllegalAction,
}

/// A probe task, with two discrete actions or with one continuous action from −1 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    kind: Kind,
    continuous: bool,
}

/// A state of a probe, and the truth about it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Case {
    /// The state to ask an agent about.
    pub state: State,
    /// The discounted return from here under the best policy.
    pub value: f32,
    /// The best legal action, or `None` if the action makes no difference.
    pub best_action: Option<Action>,
    /// The value of each discrete action, or `None` for an illegal one. It is empty if actions are continuous.
    pub action_values: Vec<Option<f32>>,
}

impl Probe {
    /// The form with discrete actions.
    pub fn discrete(kind: Kind) -> Self {
        Self { kind, continuous: false }
    }

    /// The form with a continuous action, which every kind but [`Kind::IllegalAction`] has. Where the action matters,
    /// it pays 1 less its squared distance from the best one.
    pub fn continuous(kind: Kind) -> Option<Self> {
        (kind != Kind::IllegalAction).then_some(Self { kind, continuous: true })
    }

    /// Every probe with discrete actions, the simplest first.
    pub fn all_discrete() -> impl Iterator<Item = Self> {
        Kind::VARIANTS.iter().copied().map(Self::discrete)
    }

    /// Every probe with a continuous action, the simplest first.
    pub fn all_continuous() -> impl Iterator<Item = Self> {
        Kind::VARIANTS.iter().copied().filter_map(Self::continuous)
    }

    /// What it asks of an agent.
    pub fn kind(self) -> Kind {
        self.kind
    }

    /// The task, to train on.
    pub fn environment(self) -> Result<EnvironmentFactory> {
        let name = format!("probe/{:?}{}", self.kind, if self.continuous { "Continuous" } else { "" });
        let task = move || ProbeEnvironment { probe: self, situations: self.situations(), current: 0 };
        EnvironmentFactory::new(name, move || Ok(TimeLimit::new(task(), TIME_LIMIT)))
    }

    /// Every state that an agent acts in, with its true values under this discount.
    pub fn cases(self, discount_factor: f64) -> Vec<Case> {
        let situations = self.situations();
        let case = |(index, situation): (usize, &Situation)| {
            let future = match situation.next {
                None => 0.0,
                Some(next) if next == index => discount_factor / (1.0 - discount_factor),
                Some(_) => discount_factor,
            };
            let future = future as f32 * situation.next.map_or(0.0, |next| situations[next].best_reward());
            let action_value = |choice| situation.allows(choice).then(|| situation.rewards[choice] + future);
            let as_action = |choice| if self.continuous { vec![TARGETS[choice]].into() } else { Action::from(choice) };
            Case {
                state: situation.with_flags(State::first(situation.observation())),
                value: situation.best_reward() + future,
                best_action: situation.best_choice().map(as_action),
                action_values: if self.continuous { Vec::new() } else { (0..2).map(action_value).collect() },
            }
        };
        situations.iter().enumerate().map(case).collect()
    }

    /// A situation's successor is itself or is the last of its episode, which is what `cases` counts on.
    fn situations(self) -> Vec<Situation> {
        let start = |shown, rewards| Situation { shown, rewards, starts: true, next: None, illegal: None };
        let leading_on = Situation { next: Some(1), ..start(0, [0.0; 2]) };
        match self.kind {
            Kind::ConstantReward => vec![start(0, [1.0; 2])],
            Kind::RewardByObservation => vec![start(0, [-1.0; 2]), start(1, [1.0; 2])],
            Kind::DelayedReward => vec![leading_on, Situation { starts: false, ..start(1, [1.0; 2]) }],
            Kind::RewardByAction => vec![start(0, [0.0, 1.0])],
            Kind::RewardByBoth => vec![start(0, [1.0, 0.0]), start(1, [0.0, 1.0])],
            Kind::Endless => vec![Situation { next: Some(0), ..start(0, [1.0; 2]) }],
            Kind::IllegalAction => {
                let free = start(1, [-1.0, 1.0]);
                vec![leading_on, Situation { starts: false, illegal: Some(1), ..free }, free]
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Situation {
    /// The index of its observation.
    shown: usize,
    /// What each discrete action pays.
    rewards: [f32; 2],
    /// Whether episodes start here.
    starts: bool,
    /// The index of the situation that follows, unless the episode ends.
    next: Option<usize>,
    illegal: Option<usize>,
}

impl Situation {
    fn allows(&self, choice: usize) -> bool {
        self.illegal != Some(choice)
    }

    fn best_choice(&self) -> Option<usize> {
        let best = usize::from(self.rewards[1] > self.rewards[0]);
        (self.rewards[0] != self.rewards[1]).then_some(if self.allows(best) { best } else { 1 - best })
    }

    fn best_reward(&self) -> f32 {
        self.rewards[self.best_choice().unwrap_or(0)]
    }

    fn reward(&self, action: &Action) -> Result<f32> {
        if let &Action::Discrete(choice) = action {
            ensure!(self.allows(choice), "the action {choice} is illegal here");
            return Ok(self.rewards[choice]);
        }
        let value = action.continuous()?[0];
        Ok(self.best_reward() - self.best_choice().map_or(0.0, |best| (value - TARGETS[best]).powi(2)))
    }

    fn observation(&self) -> Observation {
        Observation::one_hot(self.shown, OBSERVATIONS)
    }

    fn with_flags(&self, state: State) -> State {
        State { legal_actions: self.illegal.map(|_| (0..2).map(|choice| self.allows(choice)).collect()), ..state }
    }
}

struct ProbeEnvironment {
    probe: Probe,
    situations: Vec<Situation>,
    current: usize,
}

impl Environment for ProbeEnvironment {
    fn observation_space(&self) -> Space {
        Space::floats(&[OBSERVATIONS], 0.0, 1.0)
    }

    fn action_space(&self) -> Space {
        if self.probe.continuous { Space::bounded([-1.0], [1.0]) } else { Space::discrete(2) }
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let starts: Vec<usize> = (0..self.situations.len()).filter(|&index| self.situations[index].starts).collect();
        self.current = starts[Random::new(seed).below(starts.len())];
        let situation = self.situations[self.current];
        Ok(situation.with_flags(State::first(situation.observation())))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.action_space().check_action(action)?;
        let left = self.situations[self.current];
        let reward = left.reward(action)?;
        self.current = left.next.unwrap_or(self.current);
        let reached = self.situations[self.current];
        Ok(reached.with_flags(State::after_step(reached.observation(), reward, left.next.is_none())))
    }
}
