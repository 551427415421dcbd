//! Whatever is done to a file, loading it gives an error that names it: never a panic, and never wrong weights.

use std::path::Path;

use autodidact::checkpoint::Snapshot;
use autodidact::environments;
use autodidact::experiments::Dataset;
use autodidact::presets::{PresetFile, classic_control};
use autodidact::random::Random;
use autodidact::{ErrorKind, Experiment, Policy, Preset, Result};

use crate::support::{files_under, model_bytes, quick};

/// Runs the calling test again in a process that may have only 2 GB, and returns true within that process.
fn is_under_a_cap_on_memory() -> bool {
    const MARK: &str = "AUTODIDACT_TEST_IS_CAPPED";
    if cfg!(not(target_os = "linux")) || std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut command = std::process::Command::new("bash");
    command.args(["-c", "ulimit -d 2000000; exec \"$@\"", "bash"]).arg(std::env::current_exe().unwrap());
    let output = command.args(["--exact", std::thread::current().name().unwrap()]).env(MARK, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains(" 1 passed"), "{report}{}", String::from_utf8_lossy(&output.stderr));
    false
}

/// Cuts the bytes short, or flips one bit; half of the time near the start, where sizes are declared.
fn damaged(good: &[u8], random: &mut Random) -> Vec<u8> {
    let reach = if random.chance(0.5) { good.len() } else { 2usize << random.below(11) };
    let (mut bytes, place) = (good.to_vec(), random.below(reach.min(good.len())));
    if random.chance(0.3) {
        bytes.truncate(place);
    } else {
        bytes[place] ^= 1 << random.below(8);
    }
    bytes
}

/// `load` gives the bytes of all that it loaded. Damage may pass only if it left those as they were, as it does when
/// it falls on the stale bytes of a part file.
fn assert_damage_is_caught(path: &Path, cases: usize, load: impl Fn() -> Result<Vec<u8>>) {
    let (good, expected, mut random) = (std::fs::read(path).unwrap(), load().unwrap(), Random::new(0));
    let mut caught = 0;
    for case in 0..cases {
        std::fs::write(path, damaged(&good, &mut random)).unwrap();
        match load() {
            Ok(loaded) => assert!(loaded == expected, "case {case}"),
            Err(error) => {
                assert!(
                    error.kind() == ErrorKind::Format && error.to_string().contains(path.to_str().unwrap()),
                    "{error}"
                );
                caught += 1;
            }
        }
    }
    assert!(caught > 0);
    std::fs::write(path, good).unwrap();
}

fn experiment(agent: &str, folder: &Path) -> Result<Experiment> {
    let cartpole = environments::named("CartPole-v1")?;
    let preset = quick(autodidact::presets::named(agent, &cartpole)?).build()?;
    Experiment::builder(preset, &cartpole).run_dir(folder).quiet().build()
}

#[test]
fn a_damaged_model_or_checkpoint_is_an_error_that_names_the_file_and_nothing_is_lost() {
    if !is_under_a_cap_on_memory() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    experiment("rainbow", folder.path()).unwrap().train(100).unwrap();
    let (before, model) = (files_under(folder.path()), folder.path().join("model.safetensors"));
    assert_damage_is_caught(&model, 1000, || Ok(model_bytes(&Preset::load(&model)?)));
    let parts = before.keys().filter(|path| path.parent().unwrap().ends_with("checkpoint") && !path.ends_with("lock"));
    assert!(parts.clone().count() >= 2);
    let copy = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    for path in parts {
        assert_damage_is_caught(path, 200, || {
            Snapshot::of(experiment("rainbow", folder.path())?.into_preset().agent_mut())?.save(&copy)?;
            Ok(std::fs::read(&copy).unwrap())
        });
    }
    assert!(files_under(folder.path()) == before);
}

#[test]
fn so_is_a_damaged_policy_or_dataset() {
    if !is_under_a_cap_on_memory() {
        return;
    }
    let cartpole = environments::named("CartPole-v1").unwrap();
    let (folder, _) = crate::imitation::record(&cartpole, 90, |_| 1.into());
    let (policy, episodes) = (folder.path().join("policy"), folder.path().join("episodes-000000.safetensors"));
    classic_control::rainbow().env(&cartpole).build().unwrap().policy().unwrap().save(&policy).unwrap();
    assert_damage_is_caught(&policy, 500, || Policy::load(&policy)?.to_bytes());
    assert_damage_is_caught(&episodes, 500, || {
        let dataset = Dataset::load(&folder)?;
        Ok(format!("{:?}", Vec::from_iter((0..20).flat_map(|episode| dataset.transitions(episode)))).into())
    });
}

#[test]
fn a_file_of_another_kind_agent_task_or_version_says_so() {
    if !is_under_a_cap_on_memory() {
        return;
    }
    let [dqn, ppo] = ["dqn", "ppo"].map(|agent| {
        let folder = tempfile::tempdir().unwrap();
        experiment(agent, folder.path()).unwrap().train(100).unwrap();
        folder
    });
    let [model, state] =
        [dqn.path().join("model.safetensors"), dqn.path().join("checkpoint").join("state.safetensors")];
    let assert_says = |result: Result<()>, path: &Path, cause: &str| {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(path.to_str().unwrap()) && message.contains(cause), "{message}");
    };
    let start_from = |task: &str, setting: &str, path: &Path| {
        classic_control::dqn().env(&environments::named(task)?).set(setting).weights_from(path).build().map(drop)
    };
    let shapes = "of f32 (4) and actions of discrete (2), but this is Acrobot-v1, with observations of f32 (6)";
    assert_says(start_from("Acrobot-v1", "seed=0", &model), &model, shapes);
    assert_says(start_from("CartPole-v1", "hidden_layers=[7, 7]", &model), &model, "[4, 64] where [4, 7] is needed");
    assert_says(
        start_from("CartPole-v1", "seed=0", ppo.path()),
        ppo.path(),
        "a model of classic_control/ppo, does not fit",
    );
    assert_says(Preset::load(&state).map(drop), &state, "it is a checkpoint, not a model");

    for path in [&model, &state] {
        let (mut newer, version) = (std::fs::read(path).unwrap(), br#"\"version\":1"#);
        let place = newer.windows(version.len()).position(|window| window == version).unwrap();
        newer[place + version.len() - 1] = b'2';
        std::fs::write(path, newer).unwrap();
        assert_says(Preset::load(path).map(drop), path, "format version 2, and this release reads version 1");
    }
    let resume = || experiment("dqn", dqn.path()).map(drop);
    assert_says(resume(), &state, "format version 2, and this release reads version 1");
    std::fs::copy(ppo.path().join("model.safetensors"), &state).unwrap();
    assert_says(resume(), &state, "is a model, not a checkpoint");
    std::fs::copy(ppo.path().join("checkpoint/state.safetensors"), &state).unwrap();
    assert_says(resume(), dqn.path(), "`preset` is \"classic_control/ppo\" there");
}

#[test]
fn no_damaged_preset_file_causes_a_panic() {
    if !is_under_a_cap_on_memory() {
        return;
    }
    let extremes =
        ["0", "-1", "1e300", "nan", "inf", "9223372036854775807", "\"\"", "[]", "[[]]", "[0]", "{}", "1979-05-27"];
    let (mut random, folder, mut refused) = (Random::new(0), tempfile::tempdir().unwrap(), 0);
    let cases = [("rainbow", "CartPole-v1"), ("ppo", "Pendulum-v1"), ("td3", "Pendulum-v1"), ("sac", "Pendulum-v1")];
    for (agent, task) in cases.into_iter().chain([("trpo", "CartPole-v1"), ("pqn", "CartPole-v1")]) {
        let (environment, path) = (environments::named(task).unwrap(), folder.path().join("preset.toml"));
        let builder = quick(autodidact::presets::named(agent, &environment).unwrap()).set("hidden_layers=[4]");
        let good = builder.clone().config().unwrap();
        let keys = good.lines().filter_map(|line| line.split(' ').next());
        let set = keys.flat_map(|key| extremes.map(|value| format!("{key} = {value}").into_bytes()));
        for bytes in set.chain((0..60).map(|_| damaged(good.as_bytes(), &mut random))) {
            std::fs::write(&path, bytes).unwrap();
            let preset = PresetFile::load(&path).and_then(|file| builder.clone().file(&file).build());
            let experiment =
                preset.and_then(|preset| Experiment::builder(preset, &environment).without_files().quiet().build());
            refused += usize::from(experiment.and_then(|mut experiment| experiment.train(48)).is_err());
        }
    }
    assert!(refused > 1000, "{refused}");
}
