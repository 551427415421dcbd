//! An evaluation on parallel environments, which start their episodes together.

use super::Evaluator;
use crate::Result;
use crate::datasets::DatasetWriter;
use crate::environments::{EnvironmentFactory, EnvironmentMonitor, Monitored, Transition};
use crate::experiments::Listener;
use crate::experiments::episode_runner::{Outcome, Tally, ensure_plays_alone};
use crate::policies::TestAgent;

impl Evaluator {
    /// A batch is played until its last episode ends, since most vector environments can be seeded only all at once.
    pub(super) fn play_in_batches(
        &self,
        mut agent: TestAgent,
        (environment, n_envs): (&EnvironmentFactory, usize),
        mut writer: Option<&mut DatasetWriter>,
        signals: &Listener,
    ) -> Result<Vec<Outcome>> {
        ensure_plays_alone(&agent, environment)?;
        let mut envs = Monitored::environments(environment, 0..n_envs, environment.useful_threads(self.threads))?;
        let (limits, mut played) = (agent.frames.settings.facts.limits.clone(), Vec::<Outcome>::new());
        for first in (0..self.episodes).step_by(n_envs) {
            let wanted = n_envs.min((self.episodes - first) as usize);
            // A vectorised task cannot leave an environment unstarted, so its spare ones repeat the last episode.
            let mut playing = Vec::from_iter(0..if environment.is_vectorised() { n_envs } else { wanted });
            let seed_of = |env: usize| self.seeds_of(first + env.min(wanted - 1) as u64).episode;
            let seeds = Vec::from_iter(playing.iter().map(|&env| (env, seed_of(env))));
            let mut randoms = Vec::from_iter(seeds.iter().map(|&(_, seed)| TestAgent::random_of(seed)));
            let start = |env| {
                let seed = seed_of(if environment.has_one_seed() { 0 } else { env });
                Outcome { seed, tally: Tally::new(&limits), ..Outcome::default() }
            };
            let mut outcomes = Vec::from_iter((0..wanted).map(start));
            agent.reseed(seed_of(0));
            envs.reset(&seeds)?;
            let mut states = std::mem::take(&mut envs.outputs);
            for _ in 0..environment.longest_episode {
                if playing.first().is_none_or(|&env| env >= wanted) {
                    break;
                }
                signals.check()?;
                let actions = agent.act_in_episodes(&playing, &states, &mut randoms)?;
                envs.step(&playing, &actions)?;
                for (((&env, state), action), next) in
                    playing.iter().zip(states.drain(..)).zip(actions).zip(&envs.outputs)
                {
                    let Some(outcome) = outcomes.get_mut(env) else { break };
                    outcome.tally.add(&next.info, &limits)?;
                    (outcome.is_over, outcome.episode) = (next.done, envs.monitors[env].episode);
                    if next.done || outcome.episode.length == environment.longest_episode {
                        outcome.info = next.info.clone();
                    }
                    if let Some(writer) = &mut writer {
                        writer.add_to(env, &Transition::new(state, action, next.clone()))?;
                    }
                }
                playing.retain(|&env| !envs.monitors[env].is_over());
                states.extend(envs.outputs.drain(..).filter(|state| !state.done));
            }
            let is_cut = outcomes.iter().any(|outcome| !outcome.is_over);
            played.append(&mut outcomes);
            if is_cut {
                break;
            }
        }
        Ok(played)
    }
}
