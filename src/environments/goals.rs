//! The rewards of goals that were never asked for, which hindsight needs.

use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use ndarray::{Array2, ArrayView2};

use super::{Environment, EnvironmentFactory, Space};
use crate::error::ensure;
use crate::threads::lock;
use crate::{Error, ErrorKind, Result};

/// A goal in each row.
pub(crate) type Goals<'a> = ArrayView2<'a, f32>;

/// The bytes of an observation's `achieved_goal` and of its `desired_goal`, if it has both, as floats of one size.
pub(crate) fn goal_places(space: &Space) -> Option<[Range<usize>; 2]> {
    let floats = || space.parts().iter().filter(|part| part.space().is_continuous());
    let place = |name| floats().find(|part| part.name() == name).map(|part| part.place());
    let (achieved, desired) = (place("achieved_goal")?, place("desired_goal")?);
    (achieved.len() == desired.len()).then_some([achieved, desired])
}

pub(super) fn rewards_goals(environment: &mut impl Environment) -> bool {
    goal_places(&environment.observation_space()).is_some_and(|[achieved, _]| {
        let none = Array2::zeros((0, achieved.len() / size_of::<f32>()));
        environment.goal_outcomes(none.view(), none.view(), &[]).is_ok()
    })
}

/// What a step would have come to with another goal.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct GoalOutcome {
    /// Its reward.
    pub reward: f32,
    /// Whether it would have ended its episode, if the task can say.
    pub terminated: Option<bool>,
}

impl GoalOutcome {
    /// An outcome with these fields.
    pub fn new(reward: f32, terminated: Option<bool>) -> Self {
        Self { reward, terminated }
    }

    pub(super) fn of_rewards(rewards: Vec<f32>) -> Vec<Self> {
        rewards.into_iter().map(|reward| Self::new(reward, None)).collect()
    }
}

/// An environment's [`goal_rewards`](Environment::goal_rewards), in the units in which a replay buffer keeps rewards.
#[derive(Clone, derive_more::Debug)]
pub struct GoalRewards {
    #[debug(skip)]
    source: Arc<Mutex<GoalEvaluator>>,
    scale: f64,
    clip: f64,
}

/// The achieved goals, the desired goals, and the attachment of each row.
type GoalRequest = (Array2<f32>, Array2<f32>, Vec<Arc<[u8]>>);

type Reply = Result<Vec<GoalOutcome>>;

/// An environment may be tied to its thread, and an agent may not, so the instance that answers has a thread of its own.
/// It is made when it is first asked.
struct GoalEvaluator {
    environment: EnvironmentFactory,
    thread: Option<(Sender<GoalRequest>, Receiver<Reply>)>,
}

impl GoalRewards {
    /// An environment's own rewards, neither scaled nor clipped.
    pub fn new(environment: &EnvironmentFactory) -> Self {
        let source = GoalEvaluator { environment: environment.clone(), thread: None };
        Self { source: Arc::new(Mutex::new(source)), scale: 1.0, clip: f64::INFINITY }
    }

    pub(crate) fn scaled(self, scale: f64, clip: f64) -> Self {
        Self { scale, clip, ..self }
    }

    /// Makes it, and its clones, ask this environment from now on.
    pub(crate) fn ask(&self, environment: &EnvironmentFactory) {
        *lock(&self.source) = GoalEvaluator { environment: environment.clone(), thread: None };
    }

    /// A reward for each row.
    pub fn of(&self, achieved: Array2<f32>, desired: Array2<f32>) -> Result<Vec<f32>> {
        let attachments = vec![Arc::default(); achieved.nrows()];
        Ok(self.outcomes((achieved, desired, attachments))?.iter().map(|outcome| outcome.reward).collect())
    }

    pub(crate) fn outcomes(&self, request: GoalRequest) -> Reply {
        let (rows, mut source) = (request.0.nrows(), lock(&self.source));
        let GoalEvaluator { environment, thread } = &mut *source;
        let (requests, replies) = thread.get_or_insert_with(|| serve(environment.clone()));
        requests.send(request).ok();
        let checked = replies.recv().unwrap_or_else(|_| Err(Error::environment("it panicked"))).and_then(|rewards| {
            ensure!(rewards.len() == rows, "it gave {} rewards for {rows} goals", rewards.len());
            ensure!(rewards.iter().all(|outcome| outcome.reward.is_finite()), "it gave a reward that is not finite");
            Ok(rewards)
        });
        let place = || format!("the goal rewards of {}", environment.name());
        let mut outcomes = checked.map_err(|error| error.with_kind(ErrorKind::Environment).context(place()))?;
        for GoalOutcome { reward, .. } in &mut outcomes {
            *reward = (self.scale * f64::from(*reward)).clamp(-self.clip, self.clip) as f32;
        }
        Ok(outcomes)
    }
}

fn serve(environment: EnvironmentFactory) -> (Sender<GoalRequest>, Receiver<Reply>) {
    let ((requests, inbox), (outbox, replies)) = (channel::<GoalRequest>(), channel());
    std::thread::spawn(move || {
        let mut env = environment.make();
        for (achieved, desired, attachments) in inbox {
            let attachments = Vec::from_iter(attachments.iter().map(Arc::as_ref));
            let env = env.as_mut().map_err(|error| error.clone());
            outbox.send(env.and_then(|env| env.goal_outcomes(achieved.view(), desired.view(), &attachments))).ok();
        }
    });
    (requests, replies)
}
