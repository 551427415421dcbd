//! Which candidate plays the next turn. One plays on while it improves. When it stops, the next is tried, and when all have been,
//! the best has the rest of the budget.

use serde::{Deserialize, Serialize};

use super::tally::Tally;

/// The turns that a candidate has before it is judged.
const FIRST_TURNS: usize = 3;
/// A candidate is improving if its last so many turns beat as many before them.
const RECENT_TURNS: usize = 2;
/// A gain under this share of a candidate's lead over random play is not worth waiting for.
const LEAST_GAIN: f64 = 0.03;
/// Fewer episodes than this cannot show that a gain is more than chance, so one that is at least `LARGE_GAIN` of the lead is believed.
const FEW_EPISODES: u64 = 20;
const LARGE_GAIN: f64 = 0.1;
/// No candidate is started with fewer turns than this left.
const TURNS_FOR_A_NEWCOMER: f64 = 9.0;
/// The best candidate has at least the last so many turns, in which its learning rate falls to 0.
pub(super) const LAST_TURNS: f64 = 5.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// The episodes of each turn that the candidate has played.
    pub turns: Vec<Tally>,
    /// Why the candidate was dropped, if it was.
    pub failure: Option<String>,
}

impl Record {
    /// The episodes of the last turn.
    pub fn level(&self) -> Tally {
        self.turns.last().copied().unwrap_or_default()
    }

    /// The episodes of the last turns, and those of as many before. Random play stands for the turns before the first.
    fn halves(&self, random: &Tally) -> [Tally; 2] {
        let mut halves = self
            .turns
            .rchunks(RECENT_TURNS)
            .map(|turns| turns.iter().fold(Tally::default(), |all, &turn| all.joined(turn)));
        [halves.next().unwrap_or_default(), halves.next().unwrap_or(*random)]
    }

    /// What the return has gained in a turn lately, if that is clear.
    fn slope(&self, random: &Tally) -> Option<f64> {
        let [recent, earlier] = self.halves(random);
        let (gain, lead) = (recent.mean - earlier.mean, recent.mean - random.mean);
        let is_believed = recent.episodes < FEW_EPISODES && recent.beats(random) && gain > LARGE_GAIN * lead;
        (is_believed || recent.beats(&earlier) && gain > LEAST_GAIN * lead).then_some(gain / RECENT_TURNS as f64)
    }
}

pub(super) struct Standings<'a> {
    pub random: &'a Tally,
    /// In the order in which the candidates are tried.
    pub records: Vec<&'a Record>,
}

impl Standings<'_> {
    fn alive(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.records.len()).filter(|&index| self.records[index].failure.is_none())
    }

    fn tried(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        self.alive().filter(|&index| self.records[index].level().episodes > 0)
    }

    pub fn beats_random(&self, index: usize) -> bool {
        self.records[index].level().beats(self.random) || self.records[index].halves(self.random)[0].beats(self.random)
    }

    /// The candidate with the best last turn. A later candidate is more costly or less usual, so it must be clearly better.
    pub fn leader(&self) -> Option<usize> {
        self.tried().reduce(
            |best, index| if self.records[index].level().beats(&self.records[best].level()) { index } else { best },
        )
    }

    /// Whether no candidate is left to try, or to wait for.
    pub fn is_settled(&self, present: usize) -> bool {
        let record = self.records[present];
        let has_tried_all = self.alive().all(|index| self.records[index].turns.len() >= FIRST_TURNS);
        has_tried_all
            && self.leader() == Some(present)
            && self.beats_random(present)
            && record.slope(self.random).is_none()
    }

    /// Who plays after a turn of `present`. It is `None` if all have been dropped.
    pub fn next(&self, present: usize, turns_left: f64) -> Option<usize> {
        let (record, leader) = (self.records[present], self.leader());
        let best = leader.filter(|&leader| self.beats_random(leader));
        let could_lead = |slope: f64| {
            best.is_none_or(|best| record.level().mean + slope * turns_left / 2.0 > self.records[best].level().mean)
        };
        let goes_on = record.turns.len() < FIRST_TURNS || record.slope(self.random).is_some_and(could_lead);
        if record.failure.is_none() && goes_on && (turns_left > LAST_TURNS || best.is_none()) {
            return Some(present);
        }
        let mut untried = self.alive().filter(|&index| self.records[index].turns.is_empty());
        // A newcomer starts from nothing, so it needs as many turns as the best has had, before the last ones.
        let to_catch_up = best.map_or(0.0, |best| self.records[best].turns.len() as f64 + LAST_TURNS);
        let newcomer = untried.clone().next().filter(|_| turns_left >= TURNS_FOR_A_NEWCOMER.max(to_catch_up));
        // While none has learned anything, the steps go to the one that may need long to show it. Where rewards are rare that is the
        // first, which seeks novelty, and otherwise it is the last, which has memory.
        let slowest = if self.random.is_uninformative() { self.tried().next() } else { self.tried().next_back() };
        newcomer.or(best).or(slowest).or_else(|| untried.next())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Who plays each of 25 turns, where a candidate's mean return is a function of its own turns, and random play's is 0.
    fn players(curves: &[fn(f64) -> f64]) -> String {
        let around = |mean: f64| Tally::of([mean - 0.1, mean + 0.1]);
        let (random, mut records, mut present) = (around(0.0), vec![Record::default(); curves.len()], 0);
        let play = |turn: i32| {
            let (played, turns) = (present, &mut records[present].turns);
            turns.push(around(curves[present](turns.len() as f64 + 1.0)));
            present = Standings { random: &random, records: records.iter().collect() }
                .next(present, f64::from(24 - turn))
                .unwrap();
            played.to_string()
        };
        (0..25).map(play).collect()
    }

    #[test]
    fn a_candidate_that_improves_is_never_interrupted() {
        assert_eq!(players(&[|turns| turns, |_| 99.0]), "0".repeat(25));
    }

    #[test]
    fn after_a_plateau_the_others_are_tried_and_the_best_goes_on() {
        assert_eq!(players(&[|_| 10.0, |_| 5.0, |turns| 0.5 * turns]), format!("000111222{}", "0".repeat(16)));
        assert_eq!(players(&[|_| 10.0, |turns| 2.0 * turns, |_| 0.0]), format!("000{}", "1".repeat(22)));
    }

    #[test]
    fn a_newcomer_is_not_tried_once_it_could_not_have_as_many_turns_as_the_best() {
        assert_eq!(players(&[|turns| turns.min(6.0), |_| 0.0]), format!("{}111{}", "0".repeat(8), "0".repeat(14)));
        assert_eq!(players(&[|turns| turns.min(9.0), |_| 0.0]), "0".repeat(25));
    }

    #[test]
    fn a_large_gain_over_few_noisy_episodes_is_believed() {
        let noisy = |means: [f64; 4], pairs: usize| {
            let turns = means.map(|mean| Tally::of([mean - 50.0, mean + 50.0].repeat(pairs))).to_vec();
            Record { turns, failure: None }.slope(&Tally::of([0.0, 0.0]))
        };
        assert_eq!(noisy([170.0, 170.0, 200.0, 200.0], 2).map(f64::round), Some(15.0));
        assert_eq!([noisy([190.0, 190.0, 200.0, 200.0], 2), noisy([170.0, 170.0, 200.0, 200.0], 5)], [None, None]);
    }

    #[test]
    fn while_none_beats_random_play_the_last_has_the_steps() {
        assert_eq!(players(&[|_| 0.0, |_| -1.0, |_| 0.0]), format!("000111{}", "2".repeat(19)));
    }

    #[test]
    fn if_random_play_had_only_one_return_the_first_has_them() {
        let (random, flat) = (Tally::of([0.0; 9]), Record { turns: vec![Tally::of([0.0; 9]); 3], failure: None });
        assert_eq!(Standings { random: &random, records: vec![&flat; 3] }.next(2, 15.0), Some(0));
    }
}
