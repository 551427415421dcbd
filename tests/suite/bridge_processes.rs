//! The bridge's workers start, die and are cleaned up without harm.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use autodidact::environments::{self, Action, Environment};

use crate::support::{self, Python};

const TROUBLE: &str = "gymnasium:tests.suite.python.tasks:Trouble-v0";
/// Far less than the 120 s for which the task's processes would otherwise sleep.
const PATIENCE: Duration = Duration::from_secs(30);

fn options(harm: &str, pid_file: &Path) -> [String; 2] {
    [format!("harm={harm}"), format!("pid_file={}", pid_file.display())]
}

fn started(harm: &str, pid_file: &Path) -> Box<dyn Environment> {
    let mut task = environments::named_with(TROUBLE, options(harm, pid_file)).unwrap().make().unwrap();
    task.reset(0).unwrap();
    task
}

fn eval(name: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_autodidact"));
    command.args(["eval", name, "random", "--episodes", "1"]);
    command
}

fn eventually(condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !condition() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
    condition()
}

/// How many of the processes in the file are alive. A zombie is not.
fn living(pid_file: &Path) -> usize {
    let is_alive = |pid: &&str| {
        let state = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
        state.trim_ascii().first().is_some_and(|&letter| letter != b'Z')
    };
    std::fs::read_to_string(pid_file).unwrap().split_whitespace().filter(is_alive).count()
}

#[test]
fn a_dead_worker_is_an_error_even_if_its_child_holds_the_socket() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let pids = tempfile::NamedTempFile::new().unwrap();
    let (mut task, start) = (started("die", pids.path()), Instant::now());
    let error = task.step(&Action::Discrete(0)).unwrap_err();
    assert!(start.elapsed() < PATIENCE);
    assert_eq!(error.to_string(), "the Python worker has died (exit status: 7)");
    assert!(task.reset(0).is_err());
    assert!(eventually(|| living(pids.path()) == 0));
}

#[test]
fn dropping_an_environment_ends_its_processes() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let pids = tempfile::NamedTempFile::new().unwrap();
    let mut task = started("none", pids.path());
    task.step(&Action::Discrete(0)).unwrap();
    assert_eq!(living(pids.path()), 2);
    drop(task);
    assert!(eventually(|| living(pids.path()) == 0));
}

#[test]
fn a_stuck_worker_ends_when_its_parent_is_killed() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let pids = tempfile::NamedTempFile::new().unwrap();
    let mut command = eval(TROUBLE);
    let mut parent =
        command.arg("--env-options").args(options("stick", pids.path())).stderr(Stdio::null()).spawn().unwrap();
    let stuck = eventually(|| living(pids.path()) == 2);
    parent.kill().unwrap();
    parent.wait().unwrap();
    assert!(stuck && eventually(|| living(pids.path()) == 0));
}

#[test]
fn a_worker_ignores_an_interrupt() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    assert_eq!(started("interrupt", Path::new("unused")).step(&Action::Discrete(0)).unwrap().reward, 1.0);
}

#[test]
fn what_a_task_prints_stays_out_of_the_results() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let output = eval("gymnasium:tests.suite.python.tasks:Echo-v0").arg("--json").output().unwrap();
    assert_eq!(support::last_json(&output.stdout)["episodes"], 1);
    assert!(!String::from_utf8_lossy(&output.stdout).contains("a line from"));
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("a line from").count(), 6);
}

#[test]
fn only_the_task_is_imported_from_the_current_folder_and_no_file_is_left() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let [folder, temporary] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for module in ["autodidact_bridge", "gymnasium", "json", "socket"] {
        std::fs::write(folder.path().join(format!("{module}.py")), "raise SystemExit(9)").unwrap();
    }
    let task = "import gymnasium\ngymnasium.register('Own-v0', 'gymnasium.envs.classic_control:CartPoleEnv')";
    std::fs::write(folder.path().join("own.py"), task).unwrap();
    let mut command = eval("gymnasium:own:Own-v0");
    command.arg("--json").current_dir(&folder).env("TMPDIR", temporary.path()).stdout(Stdio::piped());
    for program in [(); 3].map(|()| command.spawn().unwrap()) {
        assert_eq!(support::last_json(&program.wait_with_output().unwrap().stdout)["episodes"], 1);
    }
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_missing_python_or_gymnasium_says_what_to_do() {
    let Some(python) = Python::with(&["venv"]) else { return };
    let folder = tempfile::tempdir().unwrap();
    let bare = python.run("bare_python.py", &serde_json::json!(folder.path()));
    for (interpreter, message) in
        [("/no/such/python", "cannot start `/no/such/python`"), (bare.as_str().unwrap(), "pip install gymnasium")]
    {
        let output = eval("gymnasium:CartPole-v1").env("AUTODIDACT_PYTHON", interpreter).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.lines().count() == 1, "{error}");
        assert!(error.contains(message) && error.contains("AUTODIDACT_PYTHON"), "{error}");
    }
}
