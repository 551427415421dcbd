//! Settings and state can be added to an agent, and what was stored before means what it meant.

use std::path::Path;

use autodidact::agents::{A2cHyperparameters, Agent, Algorithm, CommonHyperparameters, DdpgHyperparameters, Setup};
use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::{self, Actions, States, Transitions};
use autodidact::experiments::SavedRun;
use autodidact::policies::Actor;
use autodidact::presets::{AnyAlgorithm, PresetBuilder, PresetFile, atari, classic_control, continuous};
use autodidact::{Experiment, Result};
use serde::{Deserialize, Serialize};

use crate::fixtures::{self, STEPS};
use crate::support::model_bytes;

/// A stock algorithm as a later release might have it.
#[derive(Serialize, Deserialize)]
struct Grown<H> {
    #[serde(flatten)]
    stock: H,
    /// Added to every reward.
    #[serde(default)]
    bonus: f32,
}

impl<H: Algorithm> Algorithm for Grown<H> {
    fn common(&self) -> &CommonHyperparameters {
        self.stock.common()
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        Ok(Box::new(GrownAgent { stock: self.stock.agent(setup)?, bonus: self.bonus, observed: [0] }))
    }
}

struct GrownAgent {
    stock: Box<dyn Agent>,
    bonus: f32,
    observed: [u64; 1],
}

impl Agent for GrownAgent {
    fn act(&mut self, states: &States) -> Result<Actions> {
        self.stock.act(states)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        let mut transitions = transitions.to_vec();
        transitions.iter_mut().for_each(|step| step.next.reward += self.bonus);
        self.observed[0] += transitions.len() as u64;
        self.stock.observe(&transitions)
    }

    fn actor(&self) -> Result<Actor> {
        self.stock.actor()
    }

    fn updates(&self) -> u64 {
        self.stock.updates()
    }

    fn diagnostics(&mut self, scalars: &mut autodidact::logging::Scalars) -> Result<()> {
        scalars.set("observed", self.observed[0] as f64);
        Ok(())
    }
}

impl Checkpoint for GrownAgent {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        if archive.holds("observed") {
            archive.array("observed", &mut self.observed)?;
        }
        self.stock.checkpoint(archive)
    }
}

/// The later release's preset has the new setting switched on.
fn grown<H: Algorithm>(path: &str, stock: PresetBuilder<H>) -> PresetBuilder<AnyAlgorithm> {
    stock.with_algorithm(path, |stock| Grown { stock, bonus: 0.5 }).erase()
}

/// Each fixture, with the name that the first release gave its folder.
fn grown_presets() -> [(&'static str, &'static str, PresetBuilder<AnyAlgorithm>); 7] {
    [
        ("Catch", "b1d124e1", grown("atari/rainbow", atari::rainbow())),
        ("CartPole-v1", "0a472ef2", grown("classic_control/vsarsa", classic_control::vsarsa())),
        ("CartPole-v1", "f48cdd38", grown("classic_control/a2c", classic_control::a2c())),
        ("CartPole-v1", "d03f9576", grown("classic_control/trpo", classic_control::trpo())),
        ("Pendulum-v1", "8c0ec91c", grown("continuous/ppo", continuous::ppo())),
        ("Pendulum-v1", "522cbb53", grown("continuous/td3", continuous::td3())),
        ("Pendulum-v1", "cde45475", grown("continuous/sac", continuous::sac())),
    ]
}

fn observed(experiment: Experiment) -> Option<f64> {
    let mut scalars = Default::default();
    experiment.into_preset().agent_mut().diagnostics(&mut scalars).unwrap();
    scalars.get("observed")
}

#[test]
fn with_a_new_setting_and_a_new_array_the_first_fixtures_resume_in_their_folders_to_the_same_bits() {
    for (task, hash, builder) in grown_presets() {
        let (agent, environment) = (builder.name().to_owned(), environments::named(task).unwrap());
        let (source, logdir) = (fixtures::fixture(1, &agent), tempfile::tempdir().unwrap());
        let own = logdir.path().join(format!("{task}_{agent}_seed0_{hash}"));
        let [by_stock, by_resume] = ["stock", "resumed"].map(|name| logdir.path().join(name));
        [&own, &by_stock, &by_resume].into_iter().for_each(|folder| fixtures::copy_run(&source, folder));
        let finish = |mut experiment: Experiment| experiment.train(2 * STEPS).map(|_| experiment).unwrap();
        let outputs = |experiment: &Experiment| fixtures::outputs(experiment.preset(), &environment);

        let before = outputs(&finish(Experiment::resume(&by_stock).unwrap()));
        approx::assert_abs_diff_eq!(before[..], fixtures::stored_outputs(&source)[1][..], epsilon = 1e-3);

        let preset = || builder.clone().file(&PresetFile::load(source.join("config.toml")).unwrap()).steps(2 * STEPS);
        let start = |preset: PresetBuilder<_>| {
            let experiment = Experiment::builder(preset.env(&environment).build().unwrap(), &environment);
            experiment.logdir(logdir.path()).quiet().build().unwrap()
        };
        let found = finish(start(preset()));
        assert_eq!((found.run_dir(), outputs(&found)), (Some(own.as_path()), before.clone()), "{agent}");
        // The new array began empty, and is in the checkpoint from then on.
        drop(found);
        assert_eq!(observed(start(preset())), Some(STEPS as f64), "{agent}");

        let resumed = SavedRun::open(&by_resume).unwrap().resume_with(builder.clone(), &environment).unwrap();
        assert_eq!(outputs(&finish(resumed.quiet().build().unwrap())), before, "{agent}");

        let switched_on = finish(start(preset().set("bonus=0.5")));
        assert!(switched_on.run_dir() != Some(&own) && outputs(&switched_on) != before, "{agent}");
        let refused = Experiment::builder(preset().set("bonus=0.5").env(&environment).build().unwrap(), &environment);
        let error = refused.run_dir(&own).build().unwrap_err().to_string();
        assert!(error.contains("`bonus` is 0.0 there and 0.5 here"), "{error}");
    }
}

#[test]
fn an_old_model_takes_the_value_that_it_ran_under_and_a_partial_file_the_presets() {
    for (.., builder) in grown_presets() {
        let model = builder.clone().saved(fixtures::fixture(1, builder.name())).build().unwrap();
        assert!(model.config().contains("bonus = 0.0"));
        let partial = builder.file(&PresetFile::parse("partial", "learning_rate = 0.01").unwrap());
        assert!(partial.config().unwrap().contains("bonus = 0.5"));
    }
}

/// As a user of the first release might have written it.
#[derive(Serialize, Deserialize)]
struct Spelt {
    #[serde(flatten)]
    stock: A2cHyperparameters,
    bonus: f32,
}

impl Algorithm for Spelt {
    fn common(&self) -> &CommonHyperparameters {
        &self.stock
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        Grown { stock: self.stock, bonus: self.bonus }.agent(setup)
    }
}

#[test]
fn a_run_whose_name_counted_a_setting_with_a_default_is_still_found() {
    let (environment, logdir) = (environments::named("CartPole-v1").unwrap(), tempfile::tempdir().unwrap());
    let train = |builder: PresetBuilder<AnyAlgorithm>| {
        let experiment = Experiment::builder(builder.env(&environment).build().unwrap(), &environment);
        let mut experiment = experiment.logdir(logdir.path()).quiet().build().unwrap();
        (experiment.train(200).unwrap().steps_per_second > 0.0, experiment.run_dir().map(Path::to_owned))
    };
    let (_, first) = train(classic_control::a2c().with_algorithm("mine", |stock| Spelt { stock, bonus: 0.0 }).erase());
    assert_eq!(train(grown("mine", classic_control::a2c()).set("bonus=0")), (false, first));
}

#[test]
fn a_run_resumes_with_its_own_numbers_budget_and_past() {
    let (environment, folder) = (environments::named("Pendulum-v1").unwrap(), tempfile::tempdir().unwrap());
    let start = folder.path().join("start");
    let stock = continuous::td3().env(&environment).set("replay_start_size=100").set("hidden_layers=8");
    stock.clone().seed(3).build().unwrap().save(&start).unwrap();
    let experiment = |name: &str| {
        let edit = |settings: &mut DdpgHyperparameters| settings.learning_rate_schedule = "linear".parse().unwrap();
        let preset = stock.clone().hyperparameters(edit).weights_from(&start).steps(900).build().unwrap();
        Experiment::builder(preset, &environment)
            .run_dir(folder.path().join(name))
            .eval_every(100, 1)
            .quiet()
            .build()
            .unwrap()
    };
    let (mut whole, mut broken) = (experiment("whole"), experiment("broken"));
    whole.train(600).and(broken.train(250)).unwrap();
    drop(broken);
    assert_eq!(Experiment::resume(folder.path().join("broken")).unwrap().preset().steps(), 900);
    let mut resumed = SavedRun::open(folder.path().join("broken")).unwrap().resume().unwrap().build().unwrap();
    resumed.train(600).unwrap();
    let weights = |experiment: &Experiment| fixtures::outputs(experiment.preset(), &environment);
    assert_eq!(weights(&resumed), weights(&whole));
    let best = |name: &str| {
        fixtures::outputs(
            &autodidact::Preset::load(folder.path().join(name).join("best.safetensors")).unwrap(),
            &environment,
        )
    };
    assert_eq!(best("broken"), best("whole"));
    assert!(model_bytes(resumed.preset()) != std::fs::read(start).unwrap());
}

#[test]
fn a_run_on_a_wrapped_environment_is_not_resumed_on_the_bare_one() {
    let slow =
        environments::named("CartPole-v1").unwrap().wrap(|inner| environments::wrappers::ActionRepeat::new(inner, 2));
    let (environment, folder) = (slow.unwrap(), tempfile::tempdir().unwrap());
    let preset = classic_control::a2c().env(&environment).build().unwrap();
    Experiment::builder(preset, &environment).run_dir(folder.path()).quiet().build().unwrap().train(100).unwrap();
    let error = Experiment::resume(&folder).unwrap_err().to_string();
    assert!(error.contains("an environment of its program's own") && error.contains("resume_with"), "{error}");
    let run = SavedRun::open(&folder).unwrap().steps(200);
    assert_eq!(
        run.resume_with(classic_control::a2c(), &environment).unwrap().build().unwrap().train(200).unwrap().steps,
        200
    );
}

/// A player's table is part of its run's identity, so it must not gain a key when its agent gains a setting.
#[test]
fn a_players_stored_settings_leave_out_a_new_setting_at_its_default() {
    let game = environments::named("ConnectFour").unwrap();
    for prioritized in [false, true] {
        let player = format!("player_agents={{player_1={{agent='iql', offline=false, prioritized={prioritized}}}}}");
        let preset = autodidact::presets::named("ppo", &game).unwrap().set(&player).build().unwrap();
        let config: toml::Table = preset.config().parse().unwrap();
        let has = |key| config["player_agents"]["player_1"].get(key).is_some();
        assert_eq!(["simba", "prioritized", "priority_exponent"].map(has), [true, prioritized, false]);
    }
}
