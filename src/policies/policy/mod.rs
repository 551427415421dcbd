mod file;
mod onnx;

use std::sync::Arc;

use ndarray::aview1;

use super::rule::Stack;
use super::{ActionScale, Actor, Decision, Frames, Rule, TestAgent, best_action};
use crate::approximation::{Standalone, Tape};
use crate::environments::{Action, ObservationView, Room, Space, State, Task};
use crate::{Device, Error, ErrorKind, Result};

/// A trained actor, alone, for a game, a robot or a web page. It takes raw observations, does all the preprocessing
/// that its agent had, and gives the best action in the environment's units.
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
    frames: Frames,
    starts_episode: bool,
    seen: Room,
    /// That of any recurrent layers, and room for what it becomes, which is kept only if the step succeeds.
    memory: [Vec<f32>; 2],
    tape: Tape,
    stack: Stack,
    action: Action,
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
        Self::new(task.clone(), (frames, scale.clone()), network, (actor.rule.clone(), decision))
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
        Ok(Self { actor: Arc::new(actor), frames, starts_episode: true, seen, memory, tape, stack, action })
    }

    /// The action for the episode's next observation: flat floats or bytes, as the environment gives them.
    ///
    /// A wrong length or a number that is not finite is an error, and the episode goes on as if it had not been given.
    pub fn act<'a>(&mut self, observation: impl Into<ObservationView<'a>>) -> Result<&Action> {
        self.choose(observation.into(), None, self.starts_episode)
    }

    /// The same, where `legal` says for each discrete action, or each option of each choice, whether it may be taken.
    pub fn act_among<'a>(&mut self, observation: impl Into<ObservationView<'a>>, legal: &[bool]) -> Result<&Action> {
        self.choose(observation.into(), Some(legal), self.starts_episode)
    }

    /// The same for an [`Environment`](crate::environments::Environment)'s state, which says by itself what is legal and
    /// when an episode starts.
    pub fn act_on(&mut self, state: &State) -> Result<&Action> {
        self.choose((&state.observation).into(), state.legal_actions.as_deref(), self.starts_episode || state.first)
    }

    /// Makes the next observation the first of an episode, so that no earlier frame is stacked with it or remembered.
    pub fn reset(&mut self) {
        self.starts_episode = true;
    }

    fn choose(&mut self, observation: ObservationView, legal: Option<&[bool]>, first: bool) -> Result<&Action> {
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
            return Ok(&self.action);
        }
        for (choice, flags) in choices.iter_mut().zip(actions.flag_ranges()) {
            *choice = best_action(aview1(&outputs[flags.clone()]), legal.map(|legal| &legal[flags]));
        }
        axes.iter_mut().zip(scale.stretched(&outputs[actions.flags()..])).for_each(|(axis, to)| *axis = to);
        Ok(&self.action)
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

    /// The observations that it takes.
    pub fn observation_space(&self) -> &Space {
        self.frames.input()
    }

    /// The actions that it gives.
    pub fn action_space(&self) -> &Space {
        self.actor.scale.environment_space()
    }

    /// An agent with the same weights, to [`evaluate`](crate::experiments::evaluate) or to watch.
    pub fn test_agent(&self, device: Device) -> Result<TestAgent> {
        let actor = Actor::new(&self.actor.network.approximation(device)?, self.actor.decision)?;
        let actor = self.actor.rule.iter().cloned().try_fold(actor, Actor::with_rule)?;
        Ok(TestAgent::new(&self.frames, Some(actor), self.actor.scale.clone()))
    }
}

impl std::fmt::Debug for Policy {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Policy").field("environment", &self.environment_name()).finish_non_exhaustive()
    }
}
