//! A `Trainer` learns from creatures that come and go, and resumes between any two frames.

use std::collections::BTreeMap;
use std::path::Path;

use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Space, State, VectorEnvironment};
use autodidact::experiments::{Callback, Control, TrainerBuilder, evaluate};
use autodidact::presets::{self, AnyAlgorithm, PresetBuilder};
use autodidact::random::Random;
use autodidact::{Experiment, Result, Trainer};

use crate::every_preset::presets;
use crate::support::{files_under, model_bytes, quick, timeless_logs, with_any};

/// Creatures that each play an episode of a task. They are born at random, and now and then one is removed.
struct World {
    task: EnvironmentFactory,
    most: usize,
    /// The chance in each frame that a free place is filled.
    birth_rate: f64,
    creatures: BTreeMap<u64, Box<dyn Environment>>,
    frame: Vec<(u64, State)>,
    random: Random,
}

impl World {
    fn new(task: &EnvironmentFactory, most: usize) -> Self {
        let (creatures, frame, random) = (BTreeMap::new(), Vec::new(), Random::new(1));
        Self { task: task.clone(), most, birth_rate: 0.2, creatures, frame, random }
    }

    fn play(&mut self, trainer: &mut Trainer) -> Vec<(u64, Action)> {
        for _ in self.creatures.len()..self.most {
            if self.random.chance(self.birth_rate) {
                let (id, mut creature) = (self.random.next_seed(), self.task.make().unwrap());
                self.frame.insert(self.random.below(self.frame.len() + 1), (id, creature.reset(id).unwrap()));
                self.creatures.insert(id, creature);
            }
        }
        let actions = trainer.step(&self.frame).unwrap();
        let alive = self.frame.drain(..).filter(|(_, state)| !state.done);
        assert!(alive.map(|(id, _)| id).eq(actions.iter().map(|(id, _)| *id)));
        for (id, action) in &actions {
            let mut state = self.creatures.get_mut(id).unwrap().step(action).unwrap();
            state.done |= self.random.chance(0.002);
            self.creatures.retain(|other, _| other != id || !state.done);
            self.frame.push((*id, state));
        }
        actions
    }
}

fn builder(preset: &PresetBuilder<AnyAlgorithm>, lag: Option<usize>) -> TrainerBuilder {
    let builder = Trainer::builder(preset.clone().threads(1).build().unwrap()).quiet().without_files();
    if let Some(frames) = lag { builder.background(frames) } else { builder }
}

fn model(trainer: &Trainer) -> Vec<u8> {
    trainer.with_preset(|preset| Ok(model_bytes(preset))).unwrap()
}

fn cartpole(agent: &str) -> (EnvironmentFactory, PresetBuilder<AnyAlgorithm>) {
    let task = environments::named("CartPole-v1").unwrap();
    let spaces =
        EnvironmentFactory::from_spaces("Poles", task.observation_space().clone(), task.action_space().clone());
    (task, presets::named(agent, &spaces.unwrap()).unwrap())
}

fn score(trainer: &Trainer, task: &EnvironmentFactory) -> f64 {
    trainer.with_preset(|preset| evaluate(&preset.test_agent()?, task, 20, 0, 1)).unwrap().mean()
}

fn episodes(folder: &Path) -> Vec<Vec<String>> {
    timeless_logs(folder)[0][1..].to_vec()
}

#[test]
fn creatures_that_are_born_and_die_at_random_learn_cartpole() {
    for (agent, lag) in [("ppo", None), ("ppo", Some(8)), ("dqn", None), ("dqn", Some(8))] {
        let (task, preset) = cartpole(agent);
        let mut trainer = builder(&preset.set("n_envs=16").steps(100_000), lag).build().unwrap();
        let (mut world, mut actions) = (World { birth_rate: 0.02, ..World::new(&task, 16) }, 0);
        while !trainer.is_finished() {
            actions += world.play(&mut trainer).len() as u64;
        }
        // Empty rows are no steps, and the background is at most two batches behind.
        let steps = trainer.progress().steps;
        assert!(
            (100_000..100_016).contains(&steps) && (steps..steps + 17 * 16).contains(&actions),
            "{steps} of {actions}"
        );
        let score = score(&trainer, &task);
        assert!(score >= 475.0, "{agent} with {lag:?} scores {score}");

        let (learned, mut policy) = (model(&trainer), trainer.policy().unwrap());
        let states = BTreeMap::from_iter(world.frame.clone());
        for (id, action) in world.play(&mut trainer).iter().filter(|(id, _)| states.contains_key(id) && agent == "ppo")
        {
            assert_eq!(policy.act_on(&states[id]).unwrap(), action);
        }
        assert!(model(&trainer) == learned);
    }
}

#[test]
fn so_they_do_under_auto_by_the_median_of_three_seeds() {
    let (task, preset) = cartpole("auto");
    let scores = [1, 2, 3].map(|seed| {
        let mut trainer = builder(&preset.clone().set("n_envs=16").steps(100_000).seed(seed), None).build().unwrap();
        let mut world = World { birth_rate: 0.02, ..World::new(&task, 16) };
        while !trainer.is_finished() {
            world.play(&mut trainer);
        }
        score(&trainer, &task)
    });
    assert!(scores.iter().filter(|&&score| score >= 475.0).count() >= 2, "{scores:?}");
}

#[test]
fn with_every_row_filled_it_learns_as_a_loop_of_act_and_observe_does() {
    for agent in ["ppo", "dqn"] {
        let (task, preset) = cartpole(agent);
        let preset = quick(preset).threads(1);
        let (mut own, mut trainer) = (preset.clone().build().unwrap(), builder(&preset, None).build().unwrap());
        let (mut envs, mut ids) = (VectorEnvironment::new(&task, 2, 0).unwrap(), [0, 1]);
        for step in 0..=200 {
            let mut frame = Vec::new();
            for (row, id) in ids.iter_mut().enumerate() {
                if let Some(last) = envs.transitions().get(row).filter(|step| step.next.done) {
                    frame.push((std::mem::replace(id, *id + 2), last.next.clone()));
                }
                frame.push((*id, envs.states()[row].clone()));
            }
            let actions = Vec::from_iter(trainer.step(&frame).unwrap().into_iter().map(|(_, action)| action));
            assert_eq!(own.agent_mut().act(envs.states()).unwrap(), actions);
            if step < 200 {
                own.agent_mut().observe(envs.step(actions).unwrap()).unwrap();
            }
        }
        assert!(trainer.progress().episodes > 2 && model(&trainer) == model_bytes(&own), "{agent}");
    }
}

#[test]
fn dropped_between_any_two_frames_it_goes_on_to_the_same_bits_and_logs() {
    let of_vectors = presets().filter(|(name, ..)| name.starts_with("classic") || name.starts_with("continuous"));
    let mut runs =
        Vec::from_iter(of_vectors.filter(|(name, ..)| !name.ends_with("iql")).map(|(name, preset, task)| {
            (name, with_any(quick(preset), &["n_envs=3", "hidden_layers=[8]", "recurrent_width=8"]), task, 60)
        }));
    for (task, agent, settings) in [
        ("CartPole-v1", "dqn", &["recurrent=gru", "frame_stack=2", "novelty=0.1"][..]),
        ("CartPole-v1", "dqn", &["background_updates=true"]),
        ("Pendulum-v1", "sac", &["recurrent=lstm", "noise_color=1"]),
        ("probe/Pick", "ppo", &["picks=things"]),
        ("probe/Limit", "ppo", &["limits={cost=0.25}", "recurrent=gru"]),
        ("probe/Parts", "ppo", &["frame_stack=2"]),
    ] {
        let task = environments::named(task).unwrap();
        let preset = with_any(with_any(quick(presets::named(agent, &task).unwrap()), &["n_envs=3"]), settings);
        runs.push((format!("{agent} with {settings:?}"), preset, task, 60));
    }
    let (task, auto) = cartpole("auto");
    runs.push(("auto".to_owned(), auto.set("n_envs=3").steps(5000), task, 1740));
    for (name, preset, task, frames) in runs {
        for lag in [None, Some(4)].into_iter().take(if name == "auto" { 1 } else { 2 }) {
            let play = |drops: &[usize]| {
                let (folder, mut world, mut actions) = (tempfile::tempdir().unwrap(), World::new(&task, 3), Vec::new());
                let open = || builder(&preset.clone().env(&task), lag).run_dir(folder.path()).build().unwrap();
                let mut trainer = open();
                for frame in 0..frames {
                    if drops.iter().any(|&at| frame == at * frames / 60) {
                        drop(trainer);
                        trainer = open();
                    }
                    actions.extend(world.play(&mut trainer));
                }
                trainer.checkpoint().unwrap();
                assert!(trainer.progress().updates > 0, "{name}");
                (actions, model(&trainer), episodes(folder.path()))
            };
            assert!(play(&[3, 22, 41, 58]) == play(&[]), "{name} with {lag:?}");
        }
    }
}

#[test]
fn a_killed_run_goes_on_from_its_last_checkpoint_in_the_same_world_or_a_new_one() {
    for (lag, is_same_world) in [(None, true), (None, false), (Some(4), true), (Some(4), false)] {
        let ((task, preset), [folder, copy]) = (cartpole("ppo"), [0; 2].map(|_| tempfile::tempdir().unwrap()));
        let preset = preset.set("n_envs=4").steps(6000);
        let open = |folder: &Path| builder(&preset, lag).run_dir(folder).checkpoint_every(2500).build().unwrap();
        let (mut world, mut trainer) = (World::new(&task, 4), open(folder.path()));
        while trainer.progress().steps < 4200 {
            world.play(&mut trainer);
        }
        trainer.policy().unwrap();
        for (path, bytes) in files_under(folder.path()) {
            let path = copy.path().join(path.strip_prefix(folder.path()).unwrap());
            std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, bytes)).unwrap();
        }
        let (mut world, mut resumed) = (if is_same_world { world } else { World::new(&task, 4) }, open(copy.path()));
        let before = resumed.progress();
        assert!((2500..2504).contains(&before.steps));
        while !resumed.is_finished() {
            world.play(&mut resumed);
        }
        let (logged, kept) = (episodes(copy.path()), before.episodes as usize);
        assert_eq!(
            (logged.len() as u64, &logged[..kept]),
            (resumed.progress().episodes, &episodes(folder.path())[..kept])
        );
        assert_eq!(timeless_logs(copy.path())[1].len(), 1 + 6);
    }
}

#[test]
fn a_finished_run_is_extended_as_if_it_had_been_asked_for_at_first() {
    let (task, preset) = cartpole("ppo");
    let preset = quick(preset).steps(200);
    let play = |drops: &[u64]| {
        let (folder, mut world) = (tempfile::tempdir().unwrap(), World::new(&task, 2));
        let open = |more| builder(&preset, None).logdir(folder.path()).resume().extend(more).build().unwrap();
        let mut trainer = open(150);
        for frame in 0.. {
            if drops.contains(&frame) {
                drop(trainer);
                trainer = open(150);
            }
            if trainer.is_finished() {
                break;
            }
            world.play(&mut trainer);
        }
        let (steps, learned) = (trainer.progress().steps, model(&trainer));
        drop(trainer);
        let mut longer = open(300);
        while !longer.is_finished() {
            world.play(&mut longer);
        }
        assert_eq!(
            ([steps, longer.progress().steps].map(|steps| steps / 2), folder.path().read_dir().unwrap().count()),
            ([175, 250], 1)
        );
        assert!(model(&longer) != learned);
        learned
    };
    assert!(play(&[50, 150]) == play(&[]));
}

#[test]
fn a_frame_that_is_refused_changes_nothing() {
    for lag in [None, Some(2)] {
        let (task, preset) = cartpole("dqn");
        let preset = quick(preset).set("n_envs=3");
        let [mut plain, mut tried] = [0; 2].map(|_| (builder(&preset, lag).build().unwrap(), World::new(&task, 3)));
        let (first, running) = (State::first([0.0; 4]), State::running([0.0; 4], 1.0));
        for _ in 0..100 {
            assert_eq!(plain.1.play(&mut plain.0), tried.1.play(&mut tried.0));
            let (trainer, World { frame, .. }) = &mut tried;
            let Some(&(id, _)) = frame.first() else { continue };
            let (own, others) = (frame[0].clone(), &frame[1..]);
            for (changed, message) in [
                (vec![own.clone(), (5, running.clone())], "creature 5: it is not alive"),
                (vec![own.clone(), own.clone()], "is in this frame twice"),
                (vec![own.clone(), (5, first.clone()), (5, first.clone())], "creature 5 is in this frame twice"),
                (vec![], "is alive, and not in this frame"),
                (vec![(id, first.clone())], "it is in the middle of an episode"),
                (vec![(id, State::running([0.0; 3], 1.0))], "the observation is f32 (3)"),
                (vec![(id, State::running([f32::NAN; 4], 1.0))], "value 0 of the observation is NaN"),
                (vec![(id, State::running([0.0; 4], f32::NAN))], "the reward is NaN"),
                (vec![(id, running.clone().with_legal_actions([true; 2]))], "give one always"),
                (vec![(id, running.clone().with_legal_actions([false; 2]))], "no action is legal"),
                ((1..=4).map(|id| (id, first.clone())).chain([own.clone()]).collect(), "and `n_envs` is 3"),
            ] {
                let refusal = trainer.step(&[&changed, others].concat()).unwrap_err().to_string();
                assert!(refusal.contains(message), "{refusal}");
            }
        }
        assert!(model(&plain.0) == model(&tried.0) && plain.0.progress().updates > 0);
    }
}

#[test]
fn in_the_background_episodes_outlast_each_new_copy_of_the_actor() {
    let task = environments::named("Pendulum-v1").unwrap();
    let settings =
        ["n_envs=3", "n_steps=1000", "recurrent=gru", "frame_stack=3", "noise_color=1", "normalize_observations=false"];
    let preset = with_any(presets::named("ppo", &task).unwrap(), &settings);
    let [often, never] = [1, 1000].map(|lag| {
        let (mut trainer, mut world) = (builder(&preset, Some(lag)).build().unwrap(), World::new(&task, 3));
        Vec::from_iter((0..100).flat_map(|_| world.play(&mut trainer)))
    });
    assert_eq!(often, never);
}

/// It makes each update take far longer than the frames between two of them.
struct Slow;

impl Callback for Slow {
    fn on_update(&mut self, _: &mut Control) -> Result<()> {
        std::thread::sleep(std::time::Duration::from_millis(200));
        Ok(())
    }
}

#[test]
fn learning_that_falls_behind_is_counted_and_frames_do_not_pile_up() {
    let (task, preset) = cartpole("ppo");
    let mut trainer = builder(&quick(preset), Some(5)).callback("slow", Slow).build().unwrap();
    let (mut world, mut actions) = (World::new(&task, 2), 0);
    for _ in 0..50 {
        actions += world.play(&mut trainer).len() as u64;
        assert!(actions - trainer.progress().steps <= 2 * (2 * 5 + 1));
    }
    assert!(trainer.late_frames() > 0);
}

#[test]
fn it_is_send_and_sync_and_refuses_what_it_cannot_train() {
    fn is_send_and_sync(_: &(impl Send + Sync)) {}
    is_send_and_sync(&builder(&cartpole("ppo").1, None).build().unwrap());
    let refusal = |builder: TrainerBuilder| builder.build().unwrap_err().to_string();
    assert!(refusal(builder(&cartpole("auto").1, Some(4))).contains("`auto` cannot learn in the background"));
    assert!(refusal(builder(&cartpole("ppo").1, Some(0))).contains("`background` is 0"));
    assert!(refusal(builder(&cartpole("iql").1, None)).contains("needs an `Experiment`"));
    let game = presets::named("ppo", &environments::named("ConnectFour").unwrap()).unwrap();
    assert!(refusal(builder(&game, None)).contains("each player as a creature"));
    let task = EnvironmentFactory::from_spaces("Poles", Space::vector(4), Space::discrete(2)).unwrap();
    let experiment = Experiment::builder(presets::named("ppo", &task).unwrap().build().unwrap(), &task).without_files();
    assert!(experiment.build().unwrap_err().to_string().contains("only a `Trainer` can train on it"));
}

/// In the stored runs, creature 7 has had 30 steps with a reward of 1 each, and has acted again.
fn stored_trainer(folder: &Path, lag: Option<usize>) -> Trainer {
    let config = presets::PresetFile::load(stored(lag).join("config.toml")).unwrap();
    builder(&cartpole("ppo").1.file(&config), lag).run_dir(folder).build().unwrap()
}

fn stored(lag: Option<usize>) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/version-1-trainer/lag-{}", lag.unwrap_or(0)))
}

#[test]
fn a_stored_run_goes_on_with_its_creature() {
    for lag in [None, Some(4)] {
        let folder = tempfile::tempdir().unwrap();
        crate::fixtures::copy_run(&stored(lag), folder.path());
        let mut trainer = stored_trainer(folder.path(), lag);
        trainer.step(&[(7, State::terminal([0.0; 4], 1.0))]).and_then(|_| trainer.checkpoint()).unwrap();
        assert_eq!((trainer.progress().steps, trainer.progress().recent_return), (31, Some(31.0)));
    }
}
