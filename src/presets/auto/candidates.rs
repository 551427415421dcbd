//! The agents that are worth trying on a task, and their numbers. Those were chosen on the field test, with seeds from 101.

use super::tally::Tally;
use crate::environments::{EnvironmentFactory, Space};
use crate::policies::Facts;
use crate::presets::{self, Family};

/// With fewer steps than this, continuous actions are learned from replay.
const STEPS_FOR_CONTINUOUS_ROLLOUTS: u64 = 400_000;
/// With fewer steps than this, replay is still tried first for continuous actions.
const STEPS_FOR_CONTINUOUS_ROLLOUTS_FIRST: u64 = 750_000;
/// With fewer steps than this, discrete actions are learned from replay.
const STEPS_FOR_DISCRETE_ROLLOUTS: u64 = 1_500_000;
/// With fewer steps than this, a share of the run is too little for any on-policy agent.
const STEPS_FOR_ANY_ROLLOUTS: u64 = 100_000;
/// An off-policy agent updates less often where it would pass these, which bounds the time of a run.
const MOST_Q_UPDATES: u64 = 250_000;
const MOST_CRITIC_UPDATES: u64 = 125_000;
/// Episodes at least this long get a candidate that looks over the whole of one.
const LONG_EPISODE: u64 = 500;

/// What is known of a task before any step.
pub(in crate::presets) struct Context<'a> {
    pub environment: &'a EnvironmentFactory,
    pub facts: &'a Facts,
    pub steps: u64,
    pub n_envs: usize,
}

/// The agent for a task on which there is nothing to choose among, if it is such a task.
pub(in crate::presets) fn only_agent(
    environment: &EnvironmentFactory,
    has_data: bool,
    ranks: usize,
) -> Option<&'static str> {
    let (task, actions) = (environment.task(), environment.action_space());
    let off_policy = if fits("dqn", environment) { "dqn" } else { "sac" };
    match () {
        () if has_data && environment.is_stand_in => Some("iql"),
        () if environment.suits_search() => Some("alphazero"),
        () if task.game.is_some() || ranks > 1 => Some("ppo"),
        () if Family::of(environment) == Family::Atari => Some("quick"),
        () if task.has_goals && is_bounded(actions) => Some(off_policy),
        () if has_data => Some(if off_policy == "sac" { "xqc" } else { off_policy }),
        () => None,
    }
}

/// Each turn of a race must hold whole episodes of every parallel environment.
pub(in crate::presets) fn parallel_environments(steps: Option<u64>) -> usize {
    match steps {
        Some(..STEPS_FOR_ANY_ROLLOUTS) => 1,
        Some(..150_000) => 2,
        Some(..250_000) => 4,
        Some(..500_000) | None => 8,
        Some(_) => 16,
    }
}

fn fits(agent: &str, environment: &EnvironmentFactory) -> bool {
    presets::named(agent, environment).is_ok()
}

fn is_bounded(actions: &Space) -> bool {
    actions.with_huge_bounds_open().axis_bounds().all(|(low, high)| low.is_finite() && high.is_finite())
}

impl Context<'_> {
    /// In the order in which to try them, each as an agent's name and its settings. `random` has the episodes of random play.
    pub(super) fn candidates(&self, random: &Tally) -> Vec<String> {
        let Self { environment, facts, steps, .. } = *self;
        let (observations, actions) = (environment.observation_space(), environment.action_space());
        let (is_sparse, has_images) = (random.is_uninformative(), observations.has_images());
        let has_sets = observations.has_sets() || !facts.padded_sets.is_empty();
        let learns_q = fits("dqn", environment) && facts.picks.len() < 2 && facts.limits.is_empty();
        let off_policy = match () {
            () if learns_q => Some(self.dqn(is_sparse)),
            () if is_bounded(actions) => Some(self.soft_actor_critic(random)),
            () => None,
        };
        let (ppo, curious) = (self.on_policy("ppo"), self.on_policy("ppo") + " novelty=1");
        let Some(off_policy) = off_policy else { return vec![ppo, curious, self.recurrent_ppo()] };
        let has_few_steps = match learns_q {
            true => steps < STEPS_FOR_DISCRETE_ROLLOUTS && !(has_sets && steps >= STEPS_FOR_CONTINUOUS_ROLLOUTS),
            false => steps < STEPS_FOR_CONTINUOUS_ROLLOUTS,
        };
        let recurrent = match steps < STEPS_FOR_CONTINUOUS_ROLLOUTS {
            true => off_policy.clone() + " recurrent=gru",
            false => self.recurrent_ppo(),
        };
        // Under limits the return falls as a candidate learns to keep them, so returns cannot rank candidates.
        if !facts.limits.is_empty() {
            return vec![if has_few_steps { off_policy } else { ppo }];
        }
        if steps < STEPS_FOR_ANY_ROLLOUTS {
            // A privileged part says that the policy does not see the whole state.
            return if facts.privileged.is_empty() { vec![off_policy, recurrent] } else { vec![recurrent] };
        }
        let has_long_episodes = random.longest >= LONG_EPISODE;
        match () {
            () if is_sparse && (has_images || !has_few_steps) => vec![curious, off_policy, recurrent],
            () if has_few_steps => vec![off_policy, curious, recurrent],
            () if learns_q => vec![ppo, curious, recurrent],
            () => {
                let far_sighted = Vec::from_iter(has_long_episodes.then(|| self.far_sighted(random.longest)));
                match steps < STEPS_FOR_CONTINUOUS_ROLLOUTS_FIRST {
                    true => [vec![off_policy], far_sighted, vec![curious, recurrent]].concat(),
                    false => [vec![ppo], far_sighted, vec![off_policy, curious, recurrent]].concat(),
                }
            }
        }
    }

    /// A preset's setting for this task.
    fn stock(&self, agent: &str, key: &str) -> u64 {
        let value = || presets::named(agent, self.environment).ok()?.setting(key)?.as_integer()?.try_into().ok();
        value().unwrap_or(1)
    }

    /// The rollout keeps the preset's size with fewer parallel environments.
    fn on_policy(&self, agent: &str) -> String {
        let n_steps = self.stock(agent, "n_steps");
        match n_steps * self.stock(agent, "n_envs") / self.n_envs as u64 {
            longer if longer > n_steps && self.facts.limits.is_empty() => format!("{agent} n_steps={longer}"),
            _ => agent.to_owned(),
        }
    }

    /// A wide GRU, under a policy that stays random for long, finds a rare cue several times as soon as the preset does.
    fn recurrent_ppo(&self) -> String {
        let entropy = if self.environment.action_space().is_continuous() { "" } else { " entropy_coefficient=0.01" };
        format!("{} recurrent=gru recurrent_width=128{entropy}", self.on_policy("ppo_lstm"))
    }

    /// With narrow noise, a long horizon settles on a poor gait.
    fn far_sighted(&self, longest: u64) -> String {
        format!(
            "ppo discount_factor={} gae_lambda=0.98 initial_log_std=0 n_steps={}",
            1.0 - 0.5 / longest.min(1000) as f64,
            4096_usize.div_ceil(self.n_envs)
        )
    }

    fn dqn(&self, is_sparse: bool) -> String {
        let frequency = self.steps.div_ceil(MOST_Q_UPDATES).max(self.stock("dqn", "update_frequency"));
        // A race reads the returns of training, so ε must be low within a candidate's first turns.
        let exploration = format!("linear(1,0.01,{})", self.steps / 15);
        format!(
            "dqn update_frequency={frequency} exploration={exploration}{}",
            if is_sparse { " novelty=0.1" } else { "" }
        )
    }

    fn soft_actor_critic(&self, random: &Tally) -> String {
        let (mut text, frequency) = ("xqc".to_owned(), self.steps.div_ceil(MOST_CRITIC_UPDATES));
        if frequency > 1 {
            text += &format!(" update_frequency={frequency} gradient_steps=1 minibatch_size=256");
            text += " discount_factor=0.995 polyak_rate=0.01 learning_rate=1e-3";
        }
        // A reward is slow to travel over the short steps that long episodes tend to have, and where updates are few.
        if random.longest >= LONG_EPISODE || frequency > 1 {
            text += " return_steps=3";
        }
        if random.is_uninformative() {
            text += " novelty=0.1 noise_color=1";
        }
        text
    }
}
