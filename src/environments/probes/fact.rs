use crate::Result;
use crate::environments::{Action, Environment, EnvironmentFactory, Observation, Space, State};
use crate::error::ensure;
use crate::random::Random;

/// The most members of a probe's set.
const MOST: usize = 6;

/// A task of one step that tries one thing that can be stated about a task, and whose best policy is known.
///
/// ```
/// use autodidact::environments::probes::Fact;
/// use autodidact::presets::classic_control;
///
/// let preset = classic_control::ppo().env(&Fact::Pick.environment()?).set(Fact::Pick.setting()).build()?;
/// assert!(preset.config().contains(r#"picks = ["things"]"#));
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fact {
    /// Up to six things each have a colour and a size, and there may be none. It pays 1 for saying whether some thing of the wanted
    /// colour is large.
    Set,
    /// One of the things has the wanted colour, and it pays 1 for picking that.
    Pick,
    /// As `Pick`, with a choice before the pick that must name the size of the thing. Each of the two pays a half.
    CompoundPick,
    /// It pays 1 for naming what the sensor shows, plus a `luck` of 1 or −1 that only a critic may see. A state's value is 1 plus
    /// that luck.
    Privileged,
    /// A continuous action from −1 to 1 pays 1 less its squared distance from 1, and its `cost` is the action itself. The best
    /// action is therefore the limit, 0.25.
    Limit,
}

impl Fact {
    /// Every such probe.
    pub const ALL: &[Self] = &[Self::Set, Self::Pick, Self::CompoundPick, Self::Privileged, Self::Limit];

    /// The task, to train on.
    pub fn environment(self) -> Result<EnvironmentFactory> {
        self.with_members(MOST)
    }

    /// The task, with so many members at most in its set.
    pub fn with_members(self, most: usize) -> Result<EnvironmentFactory> {
        let task = move || FactEnvironment { fact: self, most, things: Vec::new(), signs: [0.0; 2], is_over: true };
        EnvironmentFactory::new(format!("probe/{self:?}"), move || Ok(task()))
    }

    /// The setting that states the fact, for [`PresetBuilder::set`](crate::presets::PresetBuilder::set).
    pub fn setting(self) -> &'static str {
        match self {
            Self::Set => "sets=things",
            Self::Pick | Self::CompoundPick => "picks=things",
            Self::Privileged => "privileged=luck",
            Self::Limit => "limits={cost=0.25}",
        }
    }
}

struct FactEnvironment {
    fact: Fact,
    most: usize,
    /// The colour and the size of each, as 1 or −1, and a number that means nothing.
    things: Vec<[f32; 3]>,
    /// The wanted colour or the sensor, and the luck.
    signs: [f32; 2],
    is_over: bool,
}

impl FactEnvironment {
    fn observation(&self) -> Result<Observation> {
        let (space, [shown, luck]) = (self.observation_space(), self.signs.map(|sign| Observation::from([sign])));
        match self.fact {
            Fact::Limit => Ok(shown),
            Fact::Privileged => space.observation([("luck", luck), ("sensor", shown)]),
            _ => space.observation([("wanted", shown), ("things", Observation::set(&self.things)?)]),
        }
    }

    fn reward(&self, action: &Action) -> Result<f32> {
        let ([wanted, luck], choices) = (self.signs, action.choices());
        let names = |is_so: bool| f32::from(choices[0] == usize::from(is_so));
        Ok(match self.fact {
            Fact::Set => names(self.things.iter().any(|&[colour, size, _]| colour == wanted && size > 0.0)),
            Fact::Pick | Fact::CompoundPick => {
                let place = choices[choices.len() - 1];
                let is_large = self.things.iter().any(|&[colour, size, _]| colour == wanted && size > 0.0);
                let of_pick = f32::from(self.things.get(place).is_some_and(|thing| thing[0] == wanted));
                if self.fact == Fact::Pick { of_pick } else { (of_pick + names(is_large)) / 2.0 }
            }
            Fact::Privileged => names(wanted > 0.0) + luck,
            Fact::Limit => 1.0 - (1.0 - action.axes()[0]).powi(2),
        })
    }
}

impl Environment for FactEnvironment {
    fn observation_space(&self) -> Space {
        match self.fact {
            Fact::Limit => Space::vector(1),
            Fact::Privileged => Space::dictionary([("luck", Space::vector(1)), ("sensor", Space::vector(1))]),
            _ => Space::dictionary([("wanted", Space::vector(1)), ("things", Space::set(self.most, 3))]),
        }
    }

    fn action_space(&self) -> Space {
        match self.fact {
            Fact::Set | Fact::Privileged => Space::discrete(2),
            Fact::Pick => Space::discrete(self.most),
            Fact::CompoundPick => {
                Space::dictionary([("size", Space::discrete(2)), ("thing", Space::discrete(self.most))])
            }
            Fact::Limit => Space::bounded([-1.0], [1.0]),
        }
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let mut random = Random::new(seed);
        let sign = |random: &mut Random| if random.chance(0.5) { 1.0 } else { -1.0 };
        (self.signs, self.is_over) = ([sign(&mut random), sign(&mut random)], false);
        let count = if self.fact == Fact::Set { random.below(self.most + 1) } else { 1 + random.below(self.most) };
        self.things = (0..count).map(|_| [sign(&mut random), sign(&mut random), random.normal()]).collect();
        if self.fact != Fact::Set {
            self.things.iter_mut().for_each(|thing| thing[0] = -self.signs[0]);
            self.things[random.below(count)][0] = self.signs[0];
        }
        Ok(State::first(self.observation()?))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        ensure!(!std::mem::replace(&mut self.is_over, true), "no episode is under way; call `reset` before `step`");
        self.action_space().check_action(action)?;
        let state = State::terminal(self.observation()?, self.reward(action)?);
        Ok(if self.fact == Fact::Limit { state.with_info("cost", action.axes()[0]) } else { state })
    }
}
