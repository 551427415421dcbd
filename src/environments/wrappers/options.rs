use serde::{Deserialize, Serialize};

use super::{ActionRepeat, BoundActions, ClipActions, RandomActions, RescaleActions, TimeLimit};
use crate::environments::Environment;
use crate::{Error, Result};

/// The options that every named environment takes, from the innermost wrapper to the outermost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WrapperOptions {
    /// Counts the task's own steps, so repeating actions does not lengthen its episodes. 0 is no limit.
    pub max_episode_steps: u64,
    pub action_repeat: u64,
    random_action_chance: f64,
    /// The lowest and the highest value of each axis that lacks its own, or nothing.
    action_bounds: Vec<f64>,
    pub rescale_actions: bool,
    clip_actions: bool,
}

impl WrapperOptions {
    /// Nothing but a time limit.
    pub fn with_limit(max_episode_steps: u64) -> Self {
        Self {
            max_episode_steps,
            action_repeat: 1,
            random_action_chance: 0.0,
            action_bounds: Vec::new(),
            rescale_actions: false,
            clip_actions: false,
        }
    }

    /// As a run records them. An option that the first release lacked renames no run while it is unused.
    pub fn recorded(&self) -> Result<toml::Table> {
        let mut options = crate::settings::to_table(self)?;
        options.retain(|key, _| key != "action_bounds" || !self.action_bounds.is_empty());
        Ok(options)
    }

    pub fn apply(&self, task: impl Environment + 'static) -> Result<Box<dyn Environment>> {
        // Even with no limit, this is what refuses a step after the end.
        let limit = if self.max_episode_steps == 0 { u64::MAX } else { self.max_episode_steps };
        let mut wrapped: Box<dyn Environment> = Box::new(TimeLimit::new(task, limit));
        if self.action_repeat != 1 {
            wrapped = Box::new(ActionRepeat::new(wrapped, self.action_repeat)?);
        }
        match self.action_bounds[..] {
            [] => {}
            [low, high] => wrapped = Box::new(BoundActions::new(wrapped, low as f32, high as f32)?),
            _ => return Err(Error::invalid("`action_bounds` takes the lowest and the highest value, as in [-5, 5]")),
        }
        if self.random_action_chance != 0.0 {
            wrapped = Box::new(RandomActions::new(wrapped, self.random_action_chance)?);
        }
        if self.rescale_actions {
            wrapped = Box::new(RescaleActions::new(wrapped)?);
        }
        if self.clip_actions {
            wrapped = Box::new(ClipActions::new(wrapped)?);
        }
        Ok(wrapped)
    }
}
