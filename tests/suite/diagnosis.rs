//! A run says which known faults its logs show.

use autodidact::environments::{self, EnvironmentFactory};
use autodidact::experiments::{Experiment, diagnose};
use autodidact::presets;

use crate::shell::Shell;
use crate::toy_tasks::{corridor, futile};

/// The experiment's findings, which must be those of its folder.
fn symptoms(environment: &EnvironmentFactory, settings: &[&str]) -> Vec<&'static str> {
    let (folder, builder) =
        (tempfile::tempdir().unwrap(), presets::named("ppo", environment).unwrap().steps(40_000).threads(1));
    let preset = settings.iter().fold(builder, |builder, setting| builder.set(setting)).build().unwrap();
    let mut experiment = Experiment::builder(preset, environment).run_dir(folder.path()).quiet().build().unwrap();
    experiment.train(40_000).and_then(|_| experiment.test(30)).unwrap();
    let findings = experiment.diagnose().unwrap();
    assert_eq!(diagnose(folder.path()).unwrap(), findings);
    findings.into_iter().map(|finding| finding.symptom).collect()
}

#[test]
fn a_run_that_learns_has_no_finding_and_one_that_does_not_has_its_cause() {
    let cart_pole = environments::named("CartPole-v1").unwrap();
    assert_eq!(symptoms(&cart_pole, &[]), [""; 0]);
    assert!(symptoms(&cart_pole, &["entropy_coefficient=100"]).contains(&"constant_entropy"));
    assert_eq!(symptoms(&futile(), &[]), ["constant_return"]);
    assert!(symptoms(&corridor().0, &[]).contains(&"test_gap"));
    assert!(!symptoms(&corridor().0, &["test_sampling=true"]).contains(&"test_gap"));
}

#[test]
fn the_command_line_prints_the_findings_once_and_reads_them_again_from_the_folder() {
    let shell = Shell::new();
    let output = shell.run("autodidact train MountainCar-v0 ppo --steps 20000 --env-options max_episode_steps=50 --test-episodes 1 --run-dir run --json");
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(said.matches("diagnosis, constant_return: every episode has returned -50").count(), 1, "{said}");
    let findings = &crate::support::last_json(&output.stdout)["diagnosis"];
    assert_eq!(findings, &shell.json("autodidact diagnose run")["diagnosis"]);
    assert!(shell.output("autodidact diagnose run").contains("Try `novelty`"));
    assert!(shell.error("autodidact diagnose .", 2).contains("is not a run's folder"));
    shell.output("autodidact train CartPole-v1 ppo --steps 100 --test-episodes 0 --run-dir bare --writer none");
    assert!(shell.error("autodidact diagnose bare", 2).contains("wrote no progress.csv"));
}
