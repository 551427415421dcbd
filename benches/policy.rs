//! The time that a `Policy` takes to act, as a ratio to the agent that it came from in the same run, and that of its C and its compiled form.
//!
//!     cargo bench --bench policy

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use autodidact::environments::{self, State, VectorEnvironment};
use autodidact::policies::TestAgent;
use autodidact::{Error, Result, presets::Family};
use autodidact_runtime::Values;

/// The median over 21 rounds of the mean time of a call, in microseconds.
fn time(states: &[State], mut act: impl FnMut(&State) -> Result<()>) -> Result<f64> {
    let round = |_| {
        let start = Instant::now();
        states.iter().try_for_each(|state| act(black_box(state)))?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / states.len() as f64)
    };
    let mut times = (0..21).map(round).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// Times `policy_act` as `time` does, on the observations in a file.
const DRIVER: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "policy.h"
static policy_state state;
static float observations[BYTES / sizeof(float)];
static int compare(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }
int main(void) {
    double times[21];
    if (!fread(observations, BYTES, 1, fopen("observations", "rb"))) return 1;
    for (int round = 0; round < 21; round++) {
        const clock_t start = clock();
        for (long index = 0; index < COUNT; index++) {
            policy_input input = {.observation = (void *)((char *)observations + index * (BYTES / COUNT))};
            policy_action action;
            if (policy_act(&state, &input, &action)) return 1;
        }
        times[round] = 1e6 * (clock() - start) / CLOCKS_PER_SEC / COUNT;
    }
    qsort(times, 21, sizeof *times, compare);
    return !printf("%f", times[10]);
}
"#;

/// The time of the `policy.c` in a folder, when it is compiled with these flags.
fn time_c(folder: &Path, states: &[State], flags: &str) -> Result<f64> {
    let raw = |state: &State| match state.observation.as_floats() {
        Some(floats) => bytemuck::cast_slice(floats).to_vec(),
        None => state.observation.as_bytes().unwrap_or_default().to_vec(),
    };
    let bytes = Vec::from_iter(states.iter().flat_map(raw));
    std::fs::write(folder.join("observations"), &bytes).and_then(|()| std::fs::write(folder.join("main.c"), DRIVER))?;
    let command =
        format!("cc -std=c99 {flags} -DBYTES={} -DCOUNT={} main.c policy.c -lm && ./a.out", bytes.len(), states.len());
    let output = Command::new("sh").args(["-c", &command]).current_dir(folder).output()?;
    String::from_utf8_lossy(&output.stdout).parse().map_err(|_| Error::invalid(String::from_utf8_lossy(&output.stderr)))
}

fn main() -> Result<()> {
    for (task, agent, layers, count) in [
        ("CartPole-v1", "dqn", "[64, 64]", 10_000),
        ("CartPole-v1", "ppo", "[64, 64]", 10_000),
        ("LunarLanderContinuous-v3", "sac", "[64, 64]", 10_000),
        ("LunarLanderContinuous-v3", "sac", "[256, 256]", 1000),
        ("Catch", "dqn", "[512]", 20),
    ] {
        let env = environments::named(task)?;
        let family = if task == "Catch" { Family::Atari } else { Family::of(&env) };
        let preset = family.preset(agent)?.env(&env).set(&format!("hidden_layers={layers}")).build()?;
        let (mut environments, mut random) = (VectorEnvironment::new(&env, 1, 0)?, TestAgent::random(&env)?);
        let step = |_| Ok(environments.step(random.act(environments.states())?)?[0].state.clone());
        let states = (0..count).map(step).collect::<Result<Vec<_>>>()?;
        let (mut policy, mut test_agent) = (preset.policy()?, preset.test_agent()?);
        let ours = time(&states, |state| policy.act_on(state).map(|action| _ = black_box(action)))?;
        let theirs = time(&states, |state| test_agent.act_one(state).map(|action| _ = black_box(action)))?;
        let bytes = policy.to_bytes()?.len();
        println!(
            "{task} {agent} {layers}: {ours:.2} µs, {:.2} of the test agent's time; a file of {bytes} bytes",
            ours / theirs
        );
        let folder = tempfile::tempdir()?;
        policy
            .save_c(folder.path().join("policy.c"))
            .and_then(|()| policy.save_compiled(folder.path().join("policy.bin")))?;
        let mut compiled =
            autodidact_runtime::Policy::load(folder.path().join("policy.bin")).map_err(Error::invalid)?;
        let of_runtime = time(&states, |State { observation, .. }| {
            let values =
                observation.as_floats().map_or(observation.as_bytes().unwrap_or_default().into(), Values::from);
            compiled.act(values).map(|action| _ = black_box(action)).map_err(Error::invalid)
        })?;
        let [native, plain] = ["-O3 -march=native", "-O2"].map(|flags| time_c(folder.path(), &states, flags));
        let [native, plain, runtime] = [native?, plain?, of_runtime].map(|time| time / ours);
        println!("    times that: C for this CPU {native:.2}, C at -O2 {plain:.2}, autodidact-runtime {runtime:.2}");
    }
    Ok(())
}
