mod acting;
mod conversions;
mod file;
mod onnx;

use std::sync::Arc;

use ndarray::aview1;

pub(crate) use self::conversions::Conversions;
use super::rule::Stack;
use super::{ActionScale, Actor, Decision, Frames, Rule, TestAgent, best_action};
use crate::approximation::{Standalone, Tape};
use crate::environments::{Action, ObservationView, Room, Space, Task};
use crate::{Device, Error, ErrorKind, Result};

/// A trained actor, alone, for a game, a robot or a web page. It takes observations as its task gives them, does all
/// the preprocessing that its agent had, and gives the best action as the task takes it.
///
/// Acting allocates nothing. A clone shares the weights and has an episode of its own, so give one to each thread or
/// creature. It needs none of the crate's features, and builds for `wasm32`.
///
/// ```
/// use autodidact::{Policy, environments, presets::classic_control};
///
/// let preset = classic_control::dqn().env(&environments::named("CartPole-v1")?).build()?;
/// let file = preset.policy()?.to_bytes()?;
///
/// let mut policy = Policy::from_bytes(&file)?;
/// assert!(policy.act(&[0.0, 0.1, 0.02, -0.3])?.discrete()? < 2);
/// assert!(policy.act(&[0.0, f32::NAN, 0.0, 0.0]).is_err());
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone)]
pub struct Policy {
    actor: Arc<Shared>,
    conversions: Arc<Conversions>,
    frames: Frames,
    starts_episode: bool,
    /// Room for the task's observation, laid out as the agent takes it.
    converted: Room,
    seen: Room,
    /// That of any recurrent layers, and room for what it becomes, which is kept only if the step succeeds.
    memory: [Vec<f32>; 2],
    tape: Tape,
    stack: Stack,
    action: Action,
    /// Room for that action in the task's own values.
    converted_action: Action,
}

struct Shared {
    task: Task,
    network: Standalone,
    rule: Option<Rule>,
    decision: Decision,
    scale: ActionScale,
}

impl Policy {
    pub(crate) fn of(task: &Task, frames: &Frames, scale: &ActionScale, actor: &Actor) -> Result<Self> {
        let (network, decision) = actor.standalone(scale.agent_space())?;
        Self::new(task.clone(), (frames, scale.clone()), network, (actor.rule.clone(), decision))?.with_conversions()
    }

    fn new(
        task: Task,
        (frames, scale): (&Frames, ActionScale),
        network: Standalone,
        (rule, decision): (Option<Rule>, Decision),
    ) -> Result<Self> {
        let actor = Shared { scale, task, network, rule, decision };
        let (actions, mut frames) = (&actor.task.action_space, frames.without_history());
        let available = actor.rule.iter().try_fold(actor.network.outputs(), |outputs, rule| rule.width(outputs))?;
        actor.decision.width(actor.scale.agent_space(), available)?;
        let action = actions.action(actions.choice_sizes().map(|_| 0), vec![0.0; actions.axes()]);
        // Every buffer comes to its full size now.
        let (seen, mut tape, mut stack) = (Room::of(frames.output()), Tape::default(), Stack::default());
        frames.make_room(1);
        let mut memory = [(); 2].map(|()| vec![0.0; actor.network.memory_size()]);
        let outputs = actor.network.predict(&seen, &mut memory[1], &mut tape);
        actor.rule.iter().for_each(|rule| _ = rule.run(outputs, &mut stack));
        Ok(Self {
            actor: Arc::new(actor),
            conversions: Arc::default(),
            converted: Room::of(frames.input()),
            frames,
            starts_episode: true,
            seen,
            memory,
            tape,
            stack,
            converted_action: action.clone(),
            action,
        })
    }

    /// The same policy, taking and giving a Python task's own values. One from a file that was written without them does not.
    pub(crate) fn with_conversions(mut self) -> Result<Self> {
        self.conversions = Conversions::of(self.task())?.into();
        if let Some(conversion) = &self.conversions.actions {
            self.converted_action = conversion.room_for(&self.action);
        }
        Ok(self)
    }

    /// Makes the next observation the first of an episode, so that no earlier frame is stacked with it or remembered.
    pub fn reset(&mut self) {
        self.starts_episode = true;
    }

    /// Sets `action` for an observation that is laid out as the agent takes it, or else for the one in `converted`.
    fn choose(&mut self, observation: Option<ObservationView>, legal: Option<&[bool]>, first: bool) -> Result<()> {
        let observation = observation.unwrap_or_else(|| (&*self.converted).into());
        let Shared { network, rule, decision, scale, .. } = &*self.actor;
        observation.check(self.frames.input())?;
        if let Some(legal) = legal {
            scale.environment_space().check_flags(legal)?;
            scale.environment_space().check_some_legal(legal)?;
        }
        self.frames.see(observation.raw(), first, &mut self.seen);
        self.starts_episode = false;
        let [memory, next_memory] = &mut self.memory;
        if first {
            memory.fill(0.0);
        }
        next_memory.copy_from_slice(memory);
        let outputs = network.predict(&self.seen, next_memory, &mut self.tape);
        let outputs = if let Some(rule) = rule { rule.run(outputs, &mut self.stack) } else { outputs };
        if !outputs.iter().all(|output| output.is_finite()) {
            return Err(Error::new(ErrorKind::NonFinite, "the observation is so large that the network overflows"));
        }
        std::mem::swap(memory, next_memory);
        let size = scale.agent_space().size();
        match *decision {
            Decision::Squashed => outputs.iter_mut().for_each(|output| *output = output.tanh()),
            decision => decision.write_action_values(outputs, size),
        }
        let ((choices, axes), actions) = (self.action.numbers_mut(), scale.environment_space());
        if scale.joins() {
            let illegal = (0..size).filter(|&joint| legal.is_some_and(|legal| !scale.allows(joint, legal)));
            illegal.for_each(|joint| outputs[joint] = f32::NEG_INFINITY);
            choices
                .iter_mut()
                .zip(scale.split(best_action(aview1(&outputs[..size]), None)))
                .for_each(|(choice, to)| *choice = to);
            return Ok(());
        }
        for (choice, flags) in choices.iter_mut().zip(actions.flag_ranges()) {
            *choice = best_action(aview1(&outputs[flags.clone()]), legal.map(|legal| &legal[flags]));
        }
        axes.iter_mut().zip(scale.stretched(&outputs[actions.flags()..])).for_each(|(axis, to)| *axis = to);
        Ok(())
    }

    /// The name of the environment that it was trained on.
    pub fn environment_name(&self) -> &str {
        &self.task().environment
    }

    pub(crate) fn task(&self) -> &Task {
        &self.actor.task
    }

    /// Whether an action depends on the episode's earlier steps.
    #[cfg(all(feature = "cli", unix))]
    pub(crate) fn remembers(&self) -> bool {
        let settings = self.frames.settings();
        self.actor.network.memory_size() > 0
            || settings.frame_stack > 1
            || settings.frame_difference
            || settings.time_feature
    }

    /// Its frames and its memory, so that a copy in another process can go on with its episode.
    #[cfg(all(feature = "cli", unix))]
    pub(crate) fn checkpoint_episode(&mut self, archive: &mut crate::checkpoint::Archive) -> Result<()> {
        archive.child("observations", &mut self.frames)?;
        archive.value("starts_episode", &mut self.starts_episode)?;
        archive.array("memory", &mut self.memory[0])
    }

    /// What it takes and gives, as in "observations of uint8 (96, 96, 3), actions of int64 ()".
    #[cfg(feature = "cli")]
    pub(crate) fn describe_values(&self) -> String {
        let Conversions { observations, actions } = &*self.conversions;
        format!(
            "observations of {}, actions of {}",
            observations.as_ref().map_or_else(|| self.observation_space().to_string(), ToString::to_string),
            actions.as_ref().map_or_else(|| self.action_space().to_string(), ToString::to_string)
        )
    }

    /// The observations of the `Environment` that it was trained on, in which an image has its channels first and a choice is
    /// one-hot. [`act_on`](Self::act_on) takes these.
    pub fn observation_space(&self) -> &Space {
        self.frames.input()
    }

    /// The actions of the `Environment` that it was trained on, in which each choice is counted from 0.
    pub fn action_space(&self) -> &Space {
        self.actor.scale.environment_space()
    }

    /// An agent with the same weights, to [`evaluate`](crate::experiments::evaluate) or to watch.
    pub fn test_agent(&self, device: Device) -> Result<TestAgent> {
        let actor = Actor::new(&self.actor.network.approximation(device)?, self.actor.decision)?;
        let actor = self.actor.rule.iter().cloned().try_fold(actor, Actor::with_rule)?;
        Ok(TestAgent::new(&self.frames, Some(actor), self.actor.scale.clone()).trained_on(&self.actor.task))
    }
}

impl std::fmt::Debug for Policy {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Policy").field("environment", &self.environment_name()).finish_non_exhaustive()
    }
}
