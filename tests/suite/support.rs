//! What several test modules need.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use autodidact::environments::{EnvironmentFactory, State, VectorEnvironment};
use autodidact::policies::TestAgent;
use autodidact::presets::{Family, PresetBuilder};
use autodidact::{Experiment, Preset};

/// The agents whose continuous actions need bounds.
pub const NEED_BOUNDS: [&str; 6] = ["ddpg", "td3", "sac", "tqc", "crossq", "xqc"];

/// Whether a test that loops over every preset gives this one continuous actions.
pub fn acts_continuously(family: Family, agent: &str) -> bool {
    [Family::Continuous, Family::Robotics].contains(&family) || family == Family::Pixels && NEED_BOUNDS.contains(&agent)
}

/// Says that the calling test cannot run here. In CI, where `scripts/test` has installed everything, that is a failure.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test cannot run in CI: {reason}");
    say_skipped(&format!("{reason}; `scripts/test` installs what it needs"));
}

fn say_skipped(reason: &str) {
    let thread = std::thread::current();
    // The test harness swallows `eprintln!`, but not this.
    let line = format!("SKIPPED {}: {reason}\n", thread.name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// The Python that the Gymnasium bridge would use.
pub struct Python(PathBuf);

impl Python {
    /// `None`, after saying that the test is skipped, unless all these modules are installed.
    pub fn with(modules: &[&str]) -> Option<Self> {
        let python = Self(std::env::var_os("AUTODIDACT_PYTHON").unwrap_or("python3".into()).into());
        let probe = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))";
        if Command::new(&python.0).args(["-c", probe]).args(modules).status().is_ok_and(|status| status.success()) {
            return Some(python);
        }
        skip(&format!("it needs Python with {}", modules.join(", ")));
        None
    }

    /// Runs a script of `tests/suite/python` with one JSON argument, and reads its last line of output as JSON.
    pub fn run(&self, script: &str, argument: &serde_json::Value) -> serde_json::Value {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/python").join(script);
        let output = Command::new(&self.0).arg(script).arg(argument.to_string()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        last_json(&output.stdout)
    }
}

/// The last line of a program's output, as JSON.
pub fn last_json(output: &[u8]) -> serde_json::Value {
    let text = String::from_utf8_lossy(output);
    serde_json::from_str(text.lines().last().unwrap_or_default()).unwrap_or_else(|cause| panic!("{cause} in {text}"))
}

/// An experiment that prints nothing and writes nothing.
pub fn silent<H>(builder: PresetBuilder<H>, environment: &EnvironmentFactory) -> Experiment {
    Experiment::builder(builder.env(environment).build().unwrap(), environment).without_files().quiet().build().unwrap()
}

/// Some states of random play, each passed off as the start of an episode so that they can stand in one batch.
pub fn sample_states(environment: &EnvironmentFactory, count: usize) -> Vec<State> {
    let (mut copies, mut agent) =
        (VectorEnvironment::new(environment, 1, 7).unwrap(), TestAgent::random(environment).unwrap());
    let mut step =
        || State::first(copies.step(agent.act(copies.states()).unwrap()).unwrap()[0].next.observation.clone());
    (0..count).map(|_| step()).collect()
}

/// The bytes of a preset's model file.
pub fn model_bytes(preset: &Preset) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    preset.save(folder.path().join("model")).unwrap();
    std::fs::read(folder.path().join("model")).unwrap()
}

/// The rows of a run's two CSV logs, without the columns that hold times.
pub fn timeless_logs(folder: &Path) -> [Vec<Vec<String>>; 2] {
    ["monitor.csv", "progress.csv"].map(|name| {
        let text = std::fs::read_to_string(folder.join(name)).unwrap();
        let mut reader = csv::ReaderBuilder::new().has_headers(false).comment(Some(b'#')).from_reader(text.as_bytes());
        let records = Vec::from_iter(reader.records().map(Result::unwrap));
        let rows: Vec<Vec<&str>> = records.iter().map(|record| record.iter().collect()).collect();
        let is_kept = |column: usize| !["t", "time/fps", "time/time_elapsed"].contains(&rows[0][column]);
        let kept = |row: &Vec<&str>| {
            (0..row.len()).filter(|&column| is_kept(column)).map(|column| row[column].to_owned()).collect()
        };
        rows.iter().map(kept).collect()
    })
}

/// The path and the bytes of every file under a folder.
pub fn files_under(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let of_entry = |path: PathBuf| match path.is_dir() {
        true => files_under(&path),
        false => BTreeMap::from([(path.clone(), std::fs::read(path).unwrap())]),
    };
    std::fs::read_dir(folder).unwrap().flat_map(|entry| of_entry(entry.unwrap().path())).collect()
}

/// Makes these `key=value` assignments, except those of settings that only other presets have. A key that none has is a panic.
pub fn with_any<H: Clone>(mut builder: PresetBuilder<H>, assignments: &[&str]) -> PresetBuilder<H> {
    static OF_ANY_PRESET: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
        let presets = Family::ALL.iter().flat_map(|family| family.agents().map(|agent| family.preset(agent).unwrap()));
        presets.flat_map(|preset| keys(&preset)).collect()
    });
    let own = keys(&builder);
    for assignment in assignments {
        let key = assignment.split('=').next().unwrap().trim();
        if own.contains(key) || !OF_ANY_PRESET.contains(key) {
            builder = builder.set(assignment);
        }
    }
    builder.clone().config().unwrap();
    builder
}

fn keys<H: Clone>(builder: &PresetBuilder<H>) -> BTreeSet<String> {
    let settings: toml::Table = builder.clone().config().unwrap().parse().unwrap();
    settings.into_iter().map(|(key, _)| key).collect()
}

#[test]
#[should_panic(expected = "did you mean `epochs`")]
fn with_any_refuses_a_key_that_no_preset_has() {
    let _ = with_any(autodidact::presets::classic_control::ppo(), &["replay_start_size=1", "epohcs=1"]);
}

/// Any preset, set to make its first updates within 48 steps.
pub fn quick<H: Clone>(builder: PresetBuilder<H>) -> PresetBuilder<H> {
    let small = ["n_envs=2", "n_steps=12", "minibatch_size=8", "epochs=1", "conjugate_gradient_steps=2"];
    with_any(with_any(builder, &small), &["replay_start_size=36", "whole_episodes=false", "offline=false"])
}

/// Waits until `is_so`, for at most five minutes.
#[cfg(all(unix, feature = "cli"))]
pub fn wait_for(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !is_so() {
        assert!(start.elapsed().as_secs() < 300, "gave up waiting for {what}");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

/// A run's `status.json`, or null if it has none yet.
#[cfg(all(unix, feature = "cli"))]
pub fn status(folder: &Path) -> serde_json::Value {
    std::fs::read(folder.join("status.json")).map(|bytes| serde_json::from_slice(&bytes).unwrap()).unwrap_or_default()
}

/// The arguments that make this test binary run one of its ignored tests, as a program of a user's would run.
#[cfg(all(unix, feature = "cli"))]
pub fn own_program(test: &str) -> [std::ffi::OsString; 5] {
    [std::env::current_exe().unwrap().into(), "--ignored".into(), "--exact".into(), "--nocapture".into(), test.into()]
}

/// If the CPU lacks it, this says that the calling test, or its part on rounding, is skipped. No script can install it, so CI
/// does not fail for that.
pub fn has_bfloat16() -> bool {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512bf16") {
        return true;
    }
    say_skipped("what needs bfloat16, which this CPU lacks");
    false
}
