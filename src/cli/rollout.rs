use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use serde_json::json;

use super::action_file;
use super::arguments::{EnvironmentArguments, count};
use super::eval::ActionSelection;
use super::output::{print, reader_has_gone};
use super::registry::Registry;
use crate::approximation::{MAX_THREADS, available_threads};
use crate::environments::{Action, Actions, EnvironmentFactory, Observation, Space, State, States, VectorEnvironment};
use crate::error::{say, warn};
use crate::experiments::{DatasetWriter, Listener};
use crate::policies::Conversions;
use crate::{Device, Result, ensure_within};

const DEFAULT_STEPS: u64 = 1000;

#[derive(Args)]
pub(super) struct Rollout {
    #[command(flatten)]
    environment: EnvironmentArguments,
    /// A model file, a run's folder or an exported policy to act by
    #[arg(long, value_name = "MODEL", default_value = "random")]
    policy: PathBuf,
    #[command(flatten)]
    selection: ActionSelection,
    /// A file with one JSON action a line, played until it or the first episode ends
    #[arg(long, value_name = "FILE", conflicts_with_all = ["policy", "envs", "episodes", "epsilon", "greedy", "sample"])]
    actions: Option<PathBuf>,
    /// The steps to take, over all environments [default: 1000, or as many as --actions or --episodes take]
    #[arg(long, value_name = "N", value_parser = count)]
    steps: Option<u64>,
    /// Stop when this many episodes have ended. It takes one environment, so that short episodes are not favoured
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "envs")]
    episodes: Option<u64>,
    /// Record the episodes in this folder, as a dataset
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Also keep a picture of each step, in a folder for each episode
    #[arg(long, requires = "out")]
    png: bool,
    /// The parallel environments
    #[arg(long, value_name = "N", default_value = "1")]
    envs: usize,
    /// The most threads to step them on [default: the cores, up to 8]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// The seed of the first episode, from which the others' follow
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    seed: u64,
    /// Print every state as a line of JSON
    #[arg(long)]
    trace: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

/// How observations are laid out, and how a Python task's own values differ.
type Form<'a> = (&'a Space, &'a Conversions);
type Choose = Box<dyn FnMut(&States) -> Result<Actions>>;

impl Rollout {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let mut environment = registry.environment(&self.environment.env, &self.environment.env_options)?;
        let threads = self.threads.unwrap_or_else(available_threads);
        ensure_within("threads", threads, 1..=MAX_THREADS)?;
        let (budget, choose): (u64, Choose) = if let Some(path) = &self.actions {
            let mut script = action_file::read(path, environment.action_space())?.into_iter();
            let budget = self.steps.unwrap_or(u64::MAX).min(script.len() as u64);
            (budget, Box::new(move |_| Ok(script.next().into_iter().collect())))
        } else {
            let mut agent = self.selection.apply(registry.test_agent(&self.policy, &environment, Device::Cpu)?)?;
            agent.reseed(self.seed);
            environment = agent.fitting(&environment)?;
            let default_steps = if self.episodes.is_some() { u64::MAX } else { DEFAULT_STEPS };
            (self.steps.unwrap_or(default_steps), Box::new(move |states| agent.act(states)))
        };
        let mut envs =
            VectorEnvironment::with_threads(&environment, self.envs, self.seed, environment.useful_threads(threads))?;
        let mut writer = self.out.as_ref().map(|folder| DatasetWriter::create(folder, &environment)).transpose()?;
        let (start, signals) = (Instant::now(), Listener::new(writer.is_some())?);
        let played = self.play((&environment, &mut envs), choose, budget, &mut writer, &signals);
        let seconds = start.elapsed().as_secs_f64();
        // What was recorded before a failure or an interrupt is kept.
        let finished = writer.map(DatasetWriter::finish).transpose();
        let (steps, returns) = played?;
        finished.and_then(|_| self.summarise(steps, seconds, &returns))
    }

    /// Gives the steps that were taken, and the returns of the episodes that ended.
    fn play(
        &self,
        (environment, envs): (&EnvironmentFactory, &mut VectorEnvironment),
        mut choose: Choose,
        budget: u64,
        writer: &mut Option<DatasetWriter>,
        signals: &Listener,
    ) -> Result<(u64, Vec<f64>)> {
        let episodes = if self.actions.is_some() { 1 } else { self.episodes.unwrap_or(u64::MAX) };
        let (mut steps, mut returns) = (0, Vec::new());
        let form = (environment.observation_space(), &Conversions::of(environment.task())?);
        self.trace_starts(form, envs.states())?;
        let mut last_end = 0;
        while steps < budget && (returns.len() as u64) < episodes && (writer.is_some() || !reader_has_gone()) {
            signals.check()?;
            if budget == u64::MAX && steps - last_end == environment.longest_episode {
                warn(format!("it stops at episode {}, which {}", returns.len() + 1, environment.describe_cut()));
                break;
            }
            if steps > 0 {
                self.trace_starts(form, envs.states())?;
            }
            if let Some(writer) = writer.as_mut().filter(|_| self.png) {
                writer.add_pictures(&envs.render()?)?;
            }
            let actions = choose(envs.states())?;
            signals.waiting(0.0, || envs.step(actions).map(drop))?;
            let transitions = envs.transitions();
            writer.iter_mut().try_for_each(|writer| writer.add(transitions))?;
            for (index, transition) in transitions.iter().enumerate() {
                self.trace(form, index, &transition.next, Some(&transition.action))?;
            }
            steps += self.envs as u64;
            last_end = if envs.finished().is_empty() { last_end } else { steps };
            returns.extend(envs.finished().iter().map(|episode| episode.total_reward));
        }
        Ok((steps, returns))
    }

    fn trace_starts(&self, form: Form, states: &States) -> Result<()> {
        let mut starts = states.iter().enumerate().filter(|(_, state)| state.first);
        starts.try_for_each(|(index, state)| self.trace(form, index, state, None))
    }

    fn trace(&self, (space, conversions): Form, index: usize, state: &State, action: Option<&Action>) -> Result<()> {
        if !self.trace || state.idle {
            return Ok(());
        }
        let State { observation, reward, done, mask, first, info, legal_actions, .. } = state;
        let flat =
            |values: &Observation| values.as_bytes().map_or_else(|| json!(values.as_floats()), |bytes| json!(bytes));
        let parts = space.parts().iter().enumerate();
        let parts = parts.map(|(index, part)| (part.name(), flat(&space.part_at(index, observation))));
        let values = if space.has_bytes_among_parts() { parts.collect() } else { flat(observation) };
        let mut line = json!({
            "env": index,
            "observation": values,
            "reward": reward,
            "done": done,
            "mask": mask,
            "first": first,
            "info": info,
            "legal_actions": legal_actions,
            "action": action,
        });
        if let Some(conversion) = conversions.observations.as_ref().filter(|own| !own.changes_nothing) {
            line["task_observation"] = conversion.original(observation.raw()).into();
        }
        if let Some((conversion, action)) = conversions.actions.as_ref().filter(|own| !own.changes_nothing).zip(action)
        {
            let mut converted = conversion.room_for(action);
            conversion.write(action, &mut converted);
            line["task_action"] = json!(converted);
        }
        print(line)
    }

    fn summarise(&self, steps: u64, seconds: f64, returns: &[f64]) -> Result<()> {
        let (speed, episodes) = (steps as f64 / seconds.max(f64::MIN_POSITIVE), returns.len());
        let mean = (episodes > 0).then(|| returns.iter().sum::<f64>() / episodes as f64);
        if self.json {
            let summary = json!({ "steps": steps, "seconds": seconds, "steps_per_second": speed, "episodes": episodes, "mean_return": mean });
            return print(summary);
        }
        let mean = mean.map(|mean| format!(", with a mean return of {mean:.2}")).unwrap_or_default();
        let summary = format!("{steps} steps in {seconds:.2} s ({speed:.0} a second); {episodes} episodes ended{mean}");
        if self.trace {
            // A trace is all JSON, for another program to read.
            say(summary);
            return Ok(());
        }
        print(summary)
    }
}
