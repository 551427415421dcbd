//! Whether the numbers of two tasks with the same shapes also mean the same.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Space, Task};

impl Task {
    /// How an agent of this task would misread the values of `other`, as in "the action starts at 0 there and at -1 here".
    pub fn misreading_of(&self, other: &Self) -> Option<String> {
        let kinds = [
            ("observation", [self, other].map(|task| (&task.observation_space, &task.gymnasium_observations))),
            ("action", [self, other].map(|task| (&task.action_space, &task.gymnasium_actions))),
        ];
        kinds.into_iter().find_map(|(kind, both)| {
            let [there, here] = both.map(|(space, _)| Vec::from_iter(space.parts().iter().map(|part| part.name())));
            if !there.is_empty() && !here.is_empty() && there != here {
                return Some(format!("the {kind} has the parts {there:?} there and {here:?} here"));
            }
            let [there, here] = both.map(|(_, description)| starts(description.as_deref()));
            there.iter().find_map(|(path, there)| {
                let here = here.get(path).filter(|&here| here != there)?;
                Some(format!("the {kind}{path} starts at {there} there and at {here} here"))
            })
        })
    }

    /// How the weights of this task's agent would change their meaning in an agent that is made for `other`. Actions, and images
    /// of floats, are scaled by their bounds.
    pub fn change_of_meaning(&self, other: &Self) -> Option<String> {
        let of_actions = || {
            let mut axes = self.action_space.axis_bounds().zip(other.action_space.axis_bounds()).enumerate();
            let (axis, (there, here)) = axes.find(|(_, (there, here))| there != here)?;
            Some(format!("axis {axis} of the action has the bounds {there:?} there and {here:?} here"))
        };
        let of_images = || {
            let hulls = |space: &Space| Vec::from_iter(space.leaves().filter(|leaf| leaf.is_image()).map(Space::hull));
            let mut pairs = hulls(&self.observation_space).into_iter().zip(hulls(&other.observation_space));
            let (there, here) = pairs.find(|(there, here)| there != here)?;
            Some(format!("an image has the bounds {there:?} there and {here:?} here"))
        };
        self.misreading_of(other).or_else(of_actions).or_else(of_images)
    }
}

/// The first value of each `Discrete` and `MultiDiscrete` in a Gymnasium space, by its path, as in `["lane"]`.
fn starts(description: Option<&str>) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    let mut waiting = Vec::from_iter(description.and_then(|text| Some((String::new(), text.parse::<Value>().ok()?))));
    while let Some((path, space)) = waiting.pop() {
        let parts = space[1].as_array().into_iter().flatten();
        match space[0].as_str() {
            Some("Dict") => waiting.extend(parts.map(|pair| (format!("{path}[{}]", pair[0]), pair[1].clone()))),
            Some("Tuple") => waiting.extend(parts.zip(0..).map(|(part, at)| (format!("{path}[{at}]"), part.clone()))),
            Some("Discrete" | "MultiDiscrete") => drop(found.insert(path, space[2].clone())),
            _ => {}
        }
    }
    found
}
