use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The names under which tasks say whether an episode has succeeded.
pub(crate) const SUCCESS: [&str; 2] = ["is_success", "success"];

/// Named numbers and flags that an environment reports beside its observation, such as `life_lost`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Info(Option<Box<Entries>>);

/// The entries are behind one pointer, which keeps a state small and so quick to move.
#[derive(Clone, Debug, Default, PartialEq)]
struct Entries {
    named: Vec<(Cow<'static, str>, Entry)>,
    attachment: Option<Arc<[u8]>>,
    /// The sum and the count of each number over the earlier steps that an action was repeated for.
    skipped: Vec<(Cow<'static, str>, f64, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Entry {
    Flag(bool),
    Number(f64),
}

impl Info {
    /// Sets a number.
    pub fn set(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<f64>) {
        self.insert(name.into(), Entry::Number(value.into()));
    }

    /// Sets a flag.
    pub fn set_flag(&mut self, name: impl Into<Cow<'static, str>>, value: bool) {
        self.insert(name.into(), Entry::Flag(value));
    }

    /// The number of this name. A flag counts as 0 or 1.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// Whether the flag of this name is there and set.
    pub fn flag(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| value != 0.0)
    }

    /// Every name with its number.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.entries().map(|(name, entry)| match *entry {
            Entry::Flag(flag) => (name.as_ref(), f64::from(flag)),
            Entry::Number(number) => (name.as_ref(), number),
        })
    }

    /// Keeps these bytes with the step. Hindsight hands them back to [`goal_outcomes`](super::Environment::goal_outcomes)
    /// whenever it gives the step another goal.
    pub fn attach(&mut self, bytes: &[u8]) {
        self.0.get_or_insert_default().attachment = Some(bytes.into());
    }

    pub(crate) fn attachment(&self) -> Option<&Arc<[u8]>> {
        self.0.as_ref()?.attachment.as_ref()
    }

    /// The number of this name, averaged over the steps that the action was [repeated](super::wrappers::ActionRepeat) for.
    pub(crate) fn step_mean(&self, name: &str) -> Option<f64> {
        let (sum, count) = self.skipped_sum(name);
        Some((sum + self.get(name)?) / (count + 1.0))
    }

    pub(crate) fn skipped_sum(&self, name: &str) -> (f64, f64) {
        let mut sums = self.0.iter().flat_map(|entries| &entries.skipped);
        sums.find(|(known, ..)| known == name).map_or((0.0, 0.0), |&(_, sum, count)| (sum, count))
    }

    /// Sets every flag that `earlier` has set and sums its numbers, so that an event or a cost in a skipped step is not lost.
    pub(super) fn absorb(&mut self, earlier: Self) {
        for ((name, entry), (_, value)) in earlier.entries().zip(earlier.iter()) {
            let (sum, count) = earlier.skipped_sum(name);
            let mut sum = sum + value;
            if *entry == Entry::Flag(true) {
                // The flag that is kept is not this step's own, so the sum makes up for it.
                sum += self.get(name).unwrap_or(0.0) - 1.0;
                self.insert(name.clone(), *entry);
            }
            self.0.get_or_insert_default().skipped.push((name.clone(), sum, count + 1.0));
        }
    }

    fn entries(&self) -> impl Iterator<Item = &(Cow<'static, str>, Entry)> {
        self.0.iter().flat_map(|entries| &entries.named)
    }

    fn insert(&mut self, name: Cow<'static, str>, entry: Entry) {
        let entries = &mut self.0.get_or_insert_default().named;
        match entries.iter_mut().find(|(known, _)| *known == name) {
            Some((_, current)) => *current = entry,
            None => entries.push((name, entry)),
        }
    }
}

impl Serialize for Info {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.entries().map(|(name, entry)| (name, entry)))
    }
}
