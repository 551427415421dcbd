//! A search's settings and its genetic operators. A candidate's genes say where each value lies in its list or range, from 0 to 1.

use super::Values;
use crate::random::Random;
use crate::{Result, ensure_within};

/// How far a mutation moves a value, as a share of its range.
const MUTATION_DEVIATION: f64 = 0.2;

/// How a search makes each generation after the first.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Method {
    Genetic,
    Random,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SearchSettings {
    pub method: Method,
    pub population: usize,
    pub generations: usize,
    /// Each parent is the best of this many that are drawn at random.
    pub tournament_size: usize,
    /// The chance that a child takes each value from either of two parents, and not all from one.
    pub crossover_rate: f64,
    /// The chance that each value of a child is drawn again from its list, or moved in its range.
    pub mutation_rate: f64,
    pub scoring_seeds: u64,
    pub check_seeds: u64,
    /// Whether the median rule stops candidates early.
    pub prunes: bool,
}

impl SearchSettings {
    pub const DEFAULT: Self = Self {
        method: Method::Genetic,
        population: 12,
        generations: 4,
        tournament_size: 3,
        crossover_rate: 0.7,
        mutation_rate: 0.3,
        scoring_seeds: 3,
        check_seeds: 5,
        prunes: true,
    };

    pub fn validate(&self) -> Result<()> {
        ensure_within("population", self.population, 1..=10_000)?;
        ensure_within("generations", self.generations, 1..=10_000)?;
        ensure_within("tournament_size", self.tournament_size, 1..=10_000)?;
        ensure_within("crossover_rate", self.crossover_rate, 0.0..=1.0)?;
        ensure_within("mutation_rate", self.mutation_rate, 0.0..=1.0)?;
        ensure_within("scoring_seeds", self.scoring_seeds, 1..=1000)?;
        ensure_within("check_seeds", self.check_seeds, 1..=1000)
    }

    /// `parents` has the best first. Without any, the child is random.
    pub fn child(&self, space: &[(String, Values)], parents: &[&[f64]], random: &mut Random) -> Vec<f64> {
        if parents.is_empty() {
            return space.iter().map(|_| random.uniform(0.0, 1.0)).collect();
        }
        let mut select = || (0..self.tournament_size).map(|_| random.below(parents.len())).min().unwrap_or(0);
        let (first, second) = (parents[select()], parents[select()]);
        let crosses = random.chance(self.crossover_rate);
        let inherit = |(index, (_, values)): (usize, &(String, Values))| {
            let gene = if crosses && random.chance(0.5) { second[index] } else { first[index] };
            match random.chance(self.mutation_rate) {
                false => gene,
                true if values.is_list() => random.uniform(0.0, 1.0),
                true => (gene + MUTATION_DEVIATION * f64::from(random.normal())).clamp(0.0, 1.0),
            }
        };
        space.iter().enumerate().map(inherit).collect()
    }
}
