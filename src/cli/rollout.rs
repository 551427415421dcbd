use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use serde_json::json;

use super::arguments::{EnvironmentArguments, count};
use super::eval::test_agent;
use super::output::print;
use super::registry::Registry;
use crate::approximation::{MAX_THREADS, available_threads};
use crate::environments::{Action, Actions, Space, State, States, VectorEnvironment};
use crate::error::ensure;
use crate::{Device, Error, Result, ensure_within};

const DEFAULT_STEPS: u64 = 1000;
const MAX_ACTION_FILE_BYTES: u64 = 256 << 20;

#[derive(Args)]
pub(super) struct Rollout {
    #[command(flatten)]
    environment: EnvironmentArguments,
    /// A model file or a run's folder to act by
    #[arg(long, value_name = "MODEL", default_value = "random")]
    policy: PathBuf,
    /// A file with one JSON action a line, played until it or the first episode ends
    #[arg(long, value_name = "FILE", conflicts_with_all = ["policy", "envs"])]
    actions: Option<PathBuf>,
    /// The steps to take, over all copies [default: 1000, or all of --actions]
    #[arg(long, value_name = "N", value_parser = count)]
    steps: Option<u64>,
    /// The copies of the environment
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

type Choose = Box<dyn FnMut(&States) -> Result<Actions>>;

impl Rollout {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let environment = self.environment.factory(registry)?;
        let threads = self.threads.unwrap_or_else(available_threads);
        ensure_within("threads", threads, 1..=MAX_THREADS)?;
        let (budget, mut choose): (u64, Choose) = if let Some(path) = &self.actions {
            let mut script = read_actions(path, environment.action_space())?.into_iter();
            let budget = self.steps.unwrap_or(u64::MAX).min(script.len() as u64);
            (budget, Box::new(move |_| Ok(script.next().into_iter().collect())))
        } else {
            let mut agent = test_agent(registry, &self.policy, &environment, Device::Cpu)?;
            agent.reseed(self.seed);
            (self.steps.unwrap_or(DEFAULT_STEPS), Box::new(move |states| agent.act(states)))
        };
        let mut copies =
            VectorEnvironment::with_threads(&environment, self.envs, self.seed, environment.useful_threads(threads))?;

        let (start, mut steps, mut returns) = (Instant::now(), 0, Vec::new());
        self.trace_starts(copies.states())?;
        while steps < budget {
            for (copy, transition) in copies.step(choose(copies.states())?)?.iter().enumerate() {
                self.trace(copy, &transition.next, Some(&transition.action))?;
            }
            steps += self.envs as u64;
            returns.extend(copies.finished().iter().map(|episode| episode.total_reward));
            if steps >= budget || self.actions.is_some() && !returns.is_empty() {
                break;
            }
            self.trace_starts(copies.states())?;
        }
        self.summarise(steps, start.elapsed().as_secs_f64(), &returns)
    }

    fn trace_starts(&self, states: &States) -> Result<()> {
        states
            .iter()
            .enumerate()
            .filter(|(_, state)| state.first)
            .try_for_each(|(copy, state)| self.trace(copy, state, None))
    }

    fn trace(&self, copy: usize, state: &State, action: Option<&Action>) -> Result<()> {
        if !self.trace {
            return Ok(());
        }
        let State { observation, reward, done, mask, first, info, legal_actions, .. } = state;
        let values = observation.as_bytes().map_or_else(|| json!(observation.as_floats()), |bytes| json!(bytes));
        print(json!({
            "env": copy,
            "observation": values,
            "reward": reward,
            "done": done,
            "mask": mask,
            "first": first,
            "info": info,
            "legal_actions": legal_actions,
            "action": action,
        }))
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
            crate::error::say(summary);
            return Ok(());
        }
        print(summary)
    }
}

fn read_actions(path: &Path, space: &Space) -> Result<Vec<Action>> {
    let text = crate::settings::read_text(path, MAX_ACTION_FILE_BYTES)?;
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let read = |(line, number)| {
        parse_action(line, space).map_err(|error| error.context(format!("{}, line {number}", path.display())))
    };
    let actions = lines.map(read).collect::<Result<Vec<_>>>()?;
    ensure!(!actions.is_empty(), "{} holds no actions", path.display());
    Ok(actions)
}

/// The space says what the numbers mean, so `1`, `1.0` and `[1]` are all the same action.
fn parse_action(line: &str, space: &Space) -> Result<Action> {
    let numbers =
        serde_json::from_str::<Vec<f64>>(line).or_else(|_| serde_json::from_str(line).map(|number| vec![number]));
    let numbers = numbers
        .map_err(|_| Error::invalid(format!("`{:.40}` is not a JSON number or list of numbers", line.trim())))?;
    let action = match numbers[..] {
        [choice] if space.choices().is_some() && choice >= 0.0 && choice.fract() == 0.0 => {
            Action::Discrete(choice as usize)
        }
        _ => Action::Continuous(numbers.iter().map(|&number| number as f32).collect()),
    };
    space.check_action(&action).map(|()| action)
}
