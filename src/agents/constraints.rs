//! Lagrange multipliers for limits, steered by the measured costs with a proportional and an integral term (Stooke et al. 2020).

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::Setup;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::Transitions;
use crate::logging::Scalars;
use crate::policies::{Limit, ReturnScale};
use crate::{Ranks, Result, ensure_within};

/// A multiplier's start and its bounds. Costs and rewards are scaled to returns of one size, so these need no units.
const INITIAL_MULTIPLIER: f64 = 0.3;
const MULTIPLIERS: [f64; 2] = [0.003, 100.0];
/// The weight of each period in the recent cost, and in the usual size of its distance from the aim.
const RECENT_WEIGHT: f64 = 0.1;
const USUAL_WEIGHT: f64 = 0.02;
/// The weight of each update in the usual value of a limit's critic.
const VALUE_WEIGHT: f64 = 0.002;
/// A fall of that value by the largest return would add this to the multiplier's logarithm.
const VALUE_GAIN: f64 = 10.0;

/// A learning rate counts as slow under this share of the full one.
const SLOW_LEARNING: f64 = 0.4;

/// The hyperparameters of [`Constraints`]. An algorithm holds them under `#[serde(flatten)]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LimitHyperparameters {
    /// How far the logarithm of a limit's multiplier moves in a period whose cost is off its aim by the usual distance.
    pub multiplier_learning_rate: f64,
    /// Training aims this far under each limit, as a share of the limit or of the cost's deviation, whichever is less.
    pub limit_margin: f64,
}

impl Default for LimitHyperparameters {
    fn default() -> Self {
        Self { multiplier_learning_rate: 0.03, limit_margin: 0.3 }
    }
}

/// What an agent needs to keep [`Setup::limits`], beside a critic for each: the costs as rewards, and the weight of each critic.
#[derive(Debug)]
pub struct Constraints {
    settings: LimitHyperparameters,
    each: Vec<Constraint>,
    discount_factor: f64,
    ranks: Ranks,
    /// The share of its usual speed at which a multiplier may fall.
    falling_speed: f64,
}

#[derive(Debug)]
struct Constraint {
    limit: Limit,
    scale: ReturnScale,
    /// The discounted sum of each environment's excess so far.
    returns: Vec<f64>,
    /// The count, the sum and the sum of squares of the excess, since the last update.
    period: [f64; 3],
    updates: f64,
    /// The running means of the excess and of its square.
    recent: [f64; 2],
    usual_distance: f64,
    /// How many values of the limit's critic have been noted, the latest, and their running mean.
    values: [f64; 3],
    /// The integral term of the multiplier's logarithm, and that logarithm.
    logarithms: [f64; 2],
}

impl Constraints {
    /// It has a constraint for each of the task's limits, and so may have none.
    pub fn new(settings: LimitHyperparameters, discount_factor: f64, setup: &Setup) -> Result<Self> {
        ensure_within("multiplier_learning_rate", settings.multiplier_learning_rate, 0.0..=1.0)?;
        ensure_within("limit_margin", settings.limit_margin, 0.0..=1.0)?;
        let constraint = |limit: &Limit| Constraint {
            limit: limit.clone(),
            scale: ReturnScale::new(setup.return_scale, f64::INFINITY),
            returns: Vec::new(),
            period: [0.0; 3],
            updates: 0.0,
            recent: [0.0; 2],
            usual_distance: 0.0,
            values: [0.0; 3],
            logarithms: [INITIAL_MULTIPLIER.ln(); 2],
        };
        Ok(Self {
            settings,
            each: setup.limits().iter().map(constraint).collect(),
            discount_factor,
            ranks: setup.ranks,
            falling_speed: 1.0,
        })
    }

    /// Counts a step of each parallel environment, and gives its excess of each cost over that cost's limit, with a column for each
    /// limit. The limit is subtracted since it is on the mean, so ending an episode early must not help to keep it.
    pub fn observe(&mut self, transitions: &Transitions) -> Result<Array2<f32>> {
        let mut excesses = Array2::zeros((transitions.len(), self.each.len()));
        for (own, mut column) in self.each.iter_mut().zip(excesses.columns_mut()) {
            own.returns.resize(transitions.len(), 0.0);
            for (env, step) in transitions.iter().enumerate().filter(|(_, step)| !step.state.idle) {
                let excess = own.limit.cost(&step.next.info)? - own.limit.most;
                let goes_on = step.next.mask > 0.0 && !(step.next.done && self.discount_factor == 1.0);
                own.returns[env] = own.scale.add(self.discount_factor * own.returns[env], excess) * f64::from(goes_on);
                own.period = [own.period[0] + 1.0, own.period[1] + excess, own.period[2] + excess * excess];
                column[env] = excess as f32;
            }
        }
        Ok(excesses)
    }

    /// The reward that a limit's critic learns for an excess, or for a discounted sum of them.
    pub fn reward(&self, limit: usize, excess: f32) -> f32 {
        (-self.each[limit].scale.factor() * f64::from(excess)) as f32
    }

    /// Takes the mean value that a limit's critic gives the present policy. An off-policy agent's policy changes much between two
    /// [updates](Self::update), so the multiplier rises at once with the cost that the critic foresees. Only the distance from the
    /// usual value counts, so a critic's bias does not.
    pub fn note_value(&mut self, limit: usize, value: f32) {
        let [count, latest, usual] = &mut self.each[limit].values;
        (*count, *latest) = (*count + 1.0, value.into());
        *usual += count.recip().max(VALUE_WEIGHT) * (*latest - *usual);
    }

    /// Takes the policy's learning rate, as a share of its full one. A policy that learns slowly cannot come back from over a limit
    /// before the run ends, so its multipliers then fall slowly too, and rise as quickly as ever.
    pub fn note_learning_rate(&mut self, share: f64) {
        self.falling_speed = (share / SLOW_LEARNING).min(1.0);
    }

    /// Moves the multipliers by the steps since the last call. A cost that is one deviation over its aim also adds about
    /// `proportional_gain` to a multiplier's logarithm until the next call. That damps the swings of a policy that changes slowly,
    /// and a high gain makes a quick one swing.
    pub fn update(&mut self, proportional_gain: f64) {
        for own in &mut self.each {
            own.scale.pool(self.ranks);
            let mut sums = std::mem::take(&mut own.period).map(|sum| sum as f32);
            self.ranks.average(&mut sums);
            if sums[0] > 0.0 {
                let moments = [sums[1], sums[2]].map(|sum| f64::from(sum / sums[0]));
                own.update(moments, self.settings, proportional_gain, self.falling_speed);
            }
        }
    }

    /// The weight of the reward's critic, and then that of each limit's. They sum to 1.
    pub fn weights(&self) -> Vec<f32> {
        let multipliers = [1.0].into_iter().chain(self.each.iter().map(Constraint::multiplier));
        let sum: f64 = multipliers.clone().sum();
        multipliers.map(|multiplier| (multiplier / sum) as f32).collect()
    }

    /// Reports each limit's recent cost and its multiplier.
    pub fn report(&self, scalars: &mut Scalars) {
        for own in self.each.iter().filter(|own| own.updates > 0.0) {
            scalars.set(&own.limit.label("rollout/limits/"), own.limit.most + own.recent[0]);
            scalars.set(&own.limit.label("train/multipliers/"), own.multiplier());
        }
    }
}

impl Constraint {
    /// `moments` are the period's mean excess, and its mean square.
    fn update(
        &mut self,
        moments: [f64; 2],
        settings: LimitHyperparameters,
        proportional_gain: f64,
        falling_speed: f64,
    ) {
        self.updates += 1.0;
        let weight = |least: f64| self.updates.recip().max(least);
        for (recent, moment) in self.recent.iter_mut().zip(moments) {
            *recent += weight(RECENT_WEIGHT) * (moment - *recent);
        }
        let deviation = (self.recent[1] - self.recent[0].powi(2)).max(0.0).sqrt();
        let margin = settings.limit_margin * deviation.min(self.limit.most.abs());
        self.usual_distance += weight(USUAL_WEIGHT) * ((moments[0] + margin).abs() - self.usual_distance);
        if self.usual_distance > 0.0 {
            let ([lowest, highest], error) = (MULTIPLIERS.map(f64::ln), moments[0] + margin);
            let error = error.max(falling_speed * error);
            let integral = self.logarithms[0] + settings.multiplier_learning_rate * error / self.usual_distance;
            let integral = integral.clamp(lowest, highest);
            self.logarithms = [integral, integral + proportional_gain * error / (deviation + self.usual_distance)];
        }
    }

    fn multiplier(&self) -> f64 {
        let [_, latest, usual] = self.values;
        (self.logarithms[1] + (VALUE_GAIN * (usual - latest) / self.scale.size).clamp(-5.0, 5.0)).exp()
    }
}

impl Checkpoint for Constraints {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        self.each.iter_mut().enumerate().try_for_each(|(index, own)| archive.child(index, own))
    }
}

impl Checkpoint for Constraint {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("scale", &mut self.scale)?;
        archive.learned("logarithms", &[2], &mut self.logarithms)?;
        archive.vec("returns", &mut self.returns)?;
        archive.array("period", &mut self.period)?;
        archive.array("values", &mut self.values)?;
        archive.array("recent", &mut self.recent)?;
        archive.array("updates", std::slice::from_mut(&mut self.updates))?;
        archive.array("usual_distance", std::slice::from_mut(&mut self.usual_distance))
    }
}
