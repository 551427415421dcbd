//! What `auto` has chosen, in words.

use super::Race;
use crate::logging::significant;

impl Race {
    pub fn explanation(&self) -> String {
        let (course, standings, winner) = (&self.course, self.standings(), self.winner());
        let (chosen, random) = (&course.candidates[winner], significant(course.random.mean));
        let steps = |index: usize| self.preset(index).body.borrow().steps();
        let mut lines =
            vec![format!("auto chose `{}`, which had {} of the {} steps.", chosen.text, steps(winner), course.steps)];
        let level = chosen.record.level();
        lines.push(match () {
            () if level.episodes == 0 || course.random.episodes == 0 => {
                "Too few episodes ended to compare it with random play or with others. Give the run a larger budget, or the task shorter episodes.".to_owned()
            }
            () if standings.beats_random(winner) => {
                format!("Its last return in training was {}, and random play's was {random}.", significant(level.mean))
            }
            () => format!(
                "Nothing clearly beat random play, whose return was {random}. Check that the reward depends on the actions, and that the \
                 observation shows what matters. Then pay for progress on the way to the goal, start some episodes nearer to it, or give \
                 the run more steps."
            ),
        });
        if let Some(greedy) = course.greedy.filter(|greedy| level.beats(greedy)) {
            lines.push(format!(
                "Its greedy play returned only {}, so tests sample its actions (`test_sampling`).",
                significant(greedy.mean)
            ));
        }
        for (index, other) in course.candidates.iter().enumerate().filter(|&(index, _)| index != winner) {
            match &other.record.failure {
                Some(failure) => lines.push(format!("`{}` was dropped: {failure}.", other.text)),
                None if other.record.turns.is_empty() => {}
                None => {
                    let (text, mean) = (&other.text, other.record.level().mean);
                    let doubt = if mean > level.mean { ", which may be more only by chance" } else { "" };
                    lines.push(format!("`{text}` came to {} in {} steps{doubt}.", significant(mean), steps(index)));
                }
            }
        }
        lines.join("\n")
    }
}
