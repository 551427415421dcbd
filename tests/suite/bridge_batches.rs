//! Many environments in each Python process, and Gymnasium's vector environments.

use std::collections::BTreeSet;

use autodidact::environments::{self, Action, EnvironmentFactory, Transition, VectorEnvironment};
use autodidact::presets::classic_control;
use autodidact::random::derive_seed;

use crate::batches::{assert_only_asked_for, play};
use crate::shell::Shell;
use crate::support::{Python, silent};

const TASKS: &str = "gymnasium:tests.suite.python.batches";
const MODES: [&str; 3] = ["NextStep", "SameStep", "Disabled"];

fn task(id: &str, options: &[&str]) -> EnvironmentFactory {
    environments::named_with(&format!("{TASKS}:{id}"), options).unwrap()
}

fn without_info(transitions: Vec<Transition>) -> Vec<Transition> {
    let cleared = |mut step: Transition| {
        (step.state.info, step.next.info) = Default::default();
        step
    };
    transitions.into_iter().map(cleared).collect()
}

#[test]
fn each_thread_gets_a_process_and_their_number_changes_nothing() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let (shared, apart) = (task("Globals-v0", &[]), task("Globals-v0", &["process_per_env=true"]));
    let [one, two, five] = [(&shared, 1, None), (&shared, 2, Some(33)), (&apart, 1, None)]
        .map(|(task, threads, at)| play(task, threads, at).0);
    let processes = |steps: &[Transition]| {
        BTreeSet::from_iter(steps[..5].iter().map(|step| step.state.info.get("process").unwrap() as u64)).len()
    };
    assert_eq!([processes(&one), processes(&two), processes(&five)], [1, 2, 5]);
    assert_eq!(one[0].next.observation, five[0].next.observation);
    assert_eq!(without_info(one), without_info(two));
}

#[test]
fn wrapped_environments_share_a_process_and_play_as_they_would_apart() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let (steps, _) = play(&task("Globals-v0", &["action_repeat=2", "random_action_chance=0.1"]), 1, None);
    assert!(steps[..5].iter().all(|step| step.state.info.get("process") == steps[0].state.info.get("process")));
    let cartpole = |apart: bool| {
        let options = [
            "action_repeat=3",
            "random_action_chance=0.2",
            "max_episode_steps=25",
            &format!("process_per_env={apart}"),
        ];
        environments::named_with("gymnasium:CartPole-v1", options).unwrap()
    };
    assert!(play(&cartpole(false), 2, Some(33)) == play(&cartpole(true), 1, None));
}

#[test]
fn a_repeat_that_ends_early_resets_and_steps_nothing_that_was_not_asked_for() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    for options in [&["action_repeat=3"][..], &["action_repeat=3", "masks_from=70"]] {
        for threads in [1, 2] {
            assert_only_asked_for(&play(&task("Tally-v0", options), threads, None).0);
        }
    }
}

#[test]
fn a_vector_environment_gives_its_true_final_observations_in_every_mode() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    for mode in MODES {
        let (transitions, _) = play(&task("Counters-v0", &[&format!("mode={mode}")]), 2, None);
        assert_eq!(transitions.iter().any(|step| step.state.idle), mode == "NextStep");
        for (index, steps) in (0..5).map(|index| (index, transitions[index..].iter().step_by(5))) {
            let end = index as f32 + 2.0;
            for (count, Transition { state, action, next, .. }) in
                (0..index + 2).cycle().zip(steps.filter(|step| !step.state.idle))
            {
                let (count, is_final) = (count as f32, count == index + 1);
                assert_eq!((state.observation.to_vec(), state.first), (vec![count], count == 0.0), "{mode}");
                assert_eq!((next.observation.to_vec(), next.done), (vec![count + 1.0], is_final), "{mode}");
                assert_eq!(
                    (next.reward, next.mask == 0.0),
                    (5.0 + action.discrete().unwrap() as f32, is_final && index % 2 == 0)
                );
                assert!(!is_final || next.info.get("count") == Some(end.into()), "{mode}");
            }
        }
    }
}

#[test]
fn gymnasiums_own_vector_environments_work_and_resume_exactly_without_autoreset() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let cartpole = |options: &[&str]| environments::named_with("gymnasium:CartPole-v1", options).unwrap();
    let separate = play(&cartpole(&[]), 1, None);
    for mode in MODES {
        let task = cartpole(&["vectorization_mode=sync", &format!("vector_kwargs={{autoreset_mode='{mode}'}}")]);
        let (transitions, restarted) = play(&task, 1, Some(70));
        assert_eq!(
            (transitions == separate.0, restarted),
            if mode == "Disabled" { (true, 0) } else { (false, 5) },
            "{mode}"
        );
        // A pole falls at 12°, and starts within 0.05 radians.
        let ends = Vec::from_iter(transitions.iter().filter(|step| step.next.mask == 0.0));
        assert!(ends.len() > 5 && ends.iter().all(|step| step.next.observation.to_vec()[2].abs() > 0.209), "{mode}");
    }
    let vectorised = cartpole(&["vectorization_mode=vector_entry_point"]);
    let mut experiment = silent(classic_control::ppo(), &vectorised);
    experiment.train(150_000).unwrap();
    assert!(experiment.test(10).unwrap().mean() >= 475.0);
}

#[test]
fn a_vector_environment_of_the_wrong_size_is_refused() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let mut envs = VectorEnvironment::new(&task("Counters-v0", &["mode=NextStep", "lost=1"]), 4, 0).unwrap();
    let error = envs.step(vec![Action::Discrete(0); 4]).unwrap_err().to_string();
    assert_eq!(error, format!("{TASKS}:Counters-v0: `step` gave 3 observations for a batch of 4"));
    let error =
        VectorEnvironment::new(&task("Counters-v0", &["mode=NextStep", "size=1"]), 4, 0).unwrap_err().to_string();
    assert!(error.ends_with("it was asked for a batch of 4, and has 1 as its `num_envs`"), "{error}");
}

#[test]
fn an_environment_that_dies_hangs_raises_or_gives_nan_is_named_and_the_run_can_go_on() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let third_episode = derive_seed(derive_seed(derive_seed(0, "training", 0), "copy", 3), "episode", 2);
    for (harm, cause) in
        [("die", "has died"), ("hang", "has not answered for 5 s"), ("raise", "KeyError"), ("spoil", "NaN")]
    {
        let (shell, victim) = (Shell::new(), third_episode % (1 << 32));
        let options = format!(
            "--env-options harm={harm} victim={victim} --hyperparameters n_envs=6 --threads 2 --checkpoint-every 12"
        );
        let mut command =
            shell.command(&format!("autodidact train {TASKS}:Globals-v0 ppo --steps 2000 --run-dir run {options}"));
        let output = command
            .env("PYTHONPATH", env!("CARGO_MANIFEST_DIR"))
            .env("AUTODIDACT_PYTHON_TIMEOUT", "5")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            said.contains(&format!("environment 3 of {TASKS}:Globals-v0 (seed {third_episode}, step 3)"))
                && said.contains(cause),
            "{said}"
        );
        assert!(!output.status.success() && crate::support::status(&shell.path("run"))["steps"].as_u64() >= Some(48));
    }
}
