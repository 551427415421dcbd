use serde::{Deserialize, Serialize};

use super::{ActionRepeat, ClipActions, RandomActions, RescaleActions, TimeLimit};
use crate::Result;
use crate::environments::Environment;

/// The options that every named environment takes, from the innermost wrapper to the outermost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WrapperOptions {
    /// Counts the task's own steps, so repeating actions does not lengthen its episodes. 0 is no limit.
    pub max_episode_steps: u64,
    pub action_repeat: u64,
    random_action_chance: f64,
    rescale_actions: bool,
    clip_actions: bool,
}

impl WrapperOptions {
    /// Nothing but a time limit.
    pub fn with_limit(max_episode_steps: u64) -> Self {
        Self {
            max_episode_steps,
            action_repeat: 1,
            random_action_chance: 0.0,
            rescale_actions: false,
            clip_actions: false,
        }
    }

    pub fn apply(&self, task: impl Environment + 'static) -> Result<Box<dyn Environment>> {
        // Even with no limit, this is what refuses a step after the end.
        let limit = if self.max_episode_steps == 0 { u64::MAX } else { self.max_episode_steps };
        let mut wrapped: Box<dyn Environment> = Box::new(TimeLimit::new(task, limit));
        if self.action_repeat != 1 {
            wrapped = Box::new(ActionRepeat::new(wrapped, self.action_repeat)?);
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
