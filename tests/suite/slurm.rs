//! Arrays under the real Slurm that `scripts/with-slurm` starts. No other cluster is ever sent a job.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use autodidact::environments;
use autodidact::presets::classic_control;
use autodidact::studies::{Runner, SlurmExperiment, Sweep};
use serde_json::Value;

use crate::shell::Shell;
use crate::support::{last_json, own_program, skip, status, wait_for};

/// Everything that a shell or Slurm might take for more than text.
const AWKWARD: &str = "it's \"a\" $(touch hacked) `touch hacked` #%j \\ é;\r\nnext";

fn has_slurm() -> bool {
    let has_slurm = std::env::var_os("AUTODIDACT_TEST_SLURM").is_some();
    if !has_slurm {
        skip("it needs the Slurm that `scripts/with-slurm` starts");
    }
    has_slurm
}

fn slurm(line: &str) -> String {
    let (program, arguments) = line.split_once(' ').unwrap();
    let output = Command::new(program).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a command where it can find no cluster to ask.
fn without_slurm(shell: &Shell, line: &str) -> Output {
    shell.command(line).env("PATH", shell.path("nothing")).output().unwrap()
}

fn wait_for_job(job: &str) {
    wait_for("the array to end", || slurm(&format!("squeue --noheader --jobs {job}")).is_empty());
}

fn folders(logdir: &Path) -> Vec<PathBuf> {
    let all = std::fs::read_dir(logdir).unwrap().map(|entry| entry.unwrap().path());
    all.filter(|folder| !folder.ends_with("slurm")).collect()
}

#[test]
fn a_task_is_signalled_and_requeued_and_ends_as_a_local_run_does() {
    if !has_slurm() {
        return;
    }
    let (shell, options) = (Shell::new(), "--steps 400000 --checkpoint-every 10000 --threads 1 --test-episodes 5");
    let submit = || {
        let mut command =
            shell.command(&format!("autodidact sweep --envs CartPole-v1 --agents ppo --seeds 1 2 {options} --json"));
        let comment = AWKWARD.replace(['\r', '\n'], "");
        let output = command
            .args(["--logdir", AWKWARD, "--slurm", "--sbatch", "time=10", &format!("comment={comment}")])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        last_json(&output.stdout)
    };
    let submitted = submit();
    let (job, run) =
        (submitted["job_id"].as_str().unwrap(), shell.path(submitted["runs"][1]["run_dir"].as_str().unwrap()));
    wait_for("the last task to be under way", || status(&run)["steps"] != 0);
    slurm(&format!("scancel --batch --signal USR1 {job}_1"));
    wait_for_job(job);

    let describe = |task: usize| slurm(&format!("scontrol show job {job}_{task}"));
    assert!(describe(0).contains("Restarts=0") && describe(1).contains("Restarts=1"), "{}", describe(1));
    assert!(describe(1).contains("JobState=COMPLETED") && describe(1).contains(&AWKWARD.replace(['\r', '\n'], "")));
    let log = String::from_utf8(shell.read(&format!("{AWKWARD}/slurm/slurm-{job}_1.out"))).unwrap();
    assert!(log.contains("stopped by signal") && log.contains("from its checkpoint at step"), "{log}");
    shell.output(&format!("autodidact train CartPole-v1 ppo --seed 2 {options} --run-dir local"));
    assert!(shell.read("local/model.safetensors") == std::fs::read(run.join("model.safetensors")).unwrap());

    let again = submit();
    assert!(again["job_id"].is_null() && again["finished"] == 2, "{again}");
    assert_eq!(shell.files("."), [AWKWARD, "local"]);
}

#[test]
#[ignore = "the program of `one_program_submits_several_experiments`"]
fn program() {
    let cartpole = environments::named("CartPole-v1").unwrap().renamed(AWKWARD);
    for (name, seeds) in [(AWKWARD, vec![1, 2]), ("second", vec![3])] {
        let sweep = Sweep::new().env(&cartpole).agent(classic_control::a2c().with_algorithm("mine", |h| h).steps(1000));
        let experiment = SlurmExperiment::new(name, sweep.seeds(seeds), Runner::new()).sbatch("array=%1");
        if let Some(submission) = experiment.submit().unwrap() {
            wait_for_job(&submission.job_ids[0]);
        }
    }
}

#[test]
fn one_program_submits_several_experiments() {
    if !has_slurm() {
        return;
    }
    let (shell, [program, arguments @ ..]) = (Shell::new(), own_program("slurm::program"));
    let output = Command::new(program).args(arguments).current_dir(&shell.0).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let runs = folders(&shell.path("runs"));
    assert!(
        runs.len() == 3 && runs.iter().all(|run| status(run)["finished"] == true && status(run)["agent"] == "mine")
    );
    assert_eq!(shell.files("."), ["runs"]);
}

#[test]
fn a_dry_run_prints_a_script_with_only_the_options_given() {
    let shell = Shell::new();
    let sweep = "autodidact sweep --envs CartPole-v1 --agents a2c --seeds 1-3 --steps 500 --slurm --dry-run --sbatch";
    let printed = without_slurm(&shell, &format!("{sweep} gres=gpu:1 exclusive signal=B:USR1@300 array=%2"));
    let script = String::from_utf8(printed.stdout).unwrap();
    let directives: Vec<&str> = script.lines().filter_map(|line| line.strip_prefix("#SBATCH --")).collect();
    let expected = "job-name=autodidact open-mode=append requeue gres=gpu:1 exclusive signal=B:USR1@300 array=0-2%2";
    assert_eq!(directives.join(" "), expected);
    assert!(shell.files(".").is_empty());
    let refused = without_slurm(&shell, &format!("{sweep} comment=a\nb"));
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8(refused.stderr).unwrap().contains("cannot hold a line break"));

    // The script is plain Bash, and does its task's run.
    let task = Command::new("bash").args(["-c", &script]).env("SLURM_ARRAY_TASK_ID", "1").output().unwrap();
    assert!(task.status.success(), "{}", String::from_utf8_lossy(&task.stderr));
    let runs = folders(&shell.path("runs"));
    assert!(runs.len() == 1 && status(&runs[0])["seed"] == 2 && status(&runs[0])["finished"] == true);
}

#[test]
fn away_from_a_cluster_an_array_has_at_most_1001_tasks() {
    let sweep = "autodidact sweep --envs CartPole-v1 --agents a2c --seeds 1-1003 --slurm --dry-run --json";
    let printed = last_json(&without_slurm(&Shell::new(), sweep).stdout);
    let scripts: Vec<&str> = printed["scripts"].as_array().unwrap().iter().flat_map(Value::as_str).collect();
    assert!(scripts.len() == 2 && printed["script"] == scripts[0]);
    assert!(scripts[0].contains("--array=0-1000\n") && scripts[1].contains("--array=0-1\n"));
    assert!(
        scripts[0].contains("_seed1001_") && scripts[1].contains("_seed1002_") && scripts[1].contains("_seed1003_")
    );
}

#[test]
fn a_sweep_past_the_clusters_limit_is_several_arrays_and_another_length_is_other_runs() {
    if !has_slurm() {
        return;
    }
    let shell = Shell::new();
    let sweep = "autodidact sweep --envs CartPole-v1 --agents a2c --test-episodes 1 --slurm";
    let short = shell.json(&format!("{sweep} --steps 500 --seeds 1-5 --sbatch hold array=%2"));
    let jobs: Vec<&str> = short["job_ids"].as_array().unwrap().iter().flat_map(Value::as_str).collect();
    assert!(jobs.len() == 2 && short["job_id"] == jobs[1], "{short}");
    assert_eq!(slurm(&format!("squeue --noheader --array --jobs {} --format %K", jobs[0])), "0\n1\n2\n3\n");
    assert!(slurm(&format!("scontrol show job {}", jobs[1])).contains(&format!("Dependency=afterany:{}_*", jobs[0])));

    // The short runs have not begun, and their folders are theirs all the same.
    let long = shell.json(&format!("{sweep} --steps 1000 --seeds 1"));
    slurm(&format!("scontrol release {}", jobs.join(",")));
    wait_for_job(&format!("{},{}", jobs.join(","), long["job_id"].as_str().unwrap()));
    let table = shell.json("autodidact report runs");
    let rows = table["rows"].as_array().unwrap().iter();
    let mut rows: Vec<String> = rows.map(|row| format!("{} {}", row["label"].as_str().unwrap(), row["runs"])).collect();
    rows.sort();
    assert_eq!(rows, ["a2c steps=1000 1", "a2c steps=500 5"]);
}

#[test]
fn a_task_has_the_threads_and_the_memory_that_it_was_allotted() {
    if !has_slurm() {
        return;
    }
    let shell = Shell::new();
    let submit = |options: &str| {
        let submitted = shell.json(&format!("autodidact sweep --envs CartPole-v1 --slurm {options}"));
        wait_for_job(submitted["job_id"].as_str().unwrap());
        [&submitted["job_id"], &submitted["runs"][0]["run_dir"]].map(|text| text.as_str().unwrap().to_owned())
    };
    let both = std::thread::available_parallelism().unwrap().get().min(2);
    for (seed, options, threads) in [(1, "time=5", 1), (2, "exclusive", both), (3, "gpus=1 cpus-per-gpu=2", both)] {
        let [_, run] = submit(&format!("--agents a2c --steps 200 --test-episodes 1 --seeds {seed} --sbatch {options}"));
        let manifest: Value = serde_json::from_slice(&shell.read(&format!("{run}/manifest.json"))).unwrap();
        assert_eq!(manifest["threads"], threads, "{options}");
    }
    let large = "--agents dqn --steps 1e8 --hyperparameters replay_buffer_size=1e8";
    let [job, _] = submit(&format!("{large} --sbatch cpus-per-task=2 mem-per-cpu=100M time=2"));
    let log = String::from_utf8(shell.read(&format!("runs/slurm/slurm-{job}_0.out"))).unwrap();
    assert!(log.contains("of memory, and there is 209.7 MB"), "{log}");
}
