//! The built-in tasks are Gymnasium's.

use autodidact::environments::{self, Action, Environment, State};
use serde::Deserialize;
use serde_json::json;

use crate::support::Python;

#[derive(Deserialize)]
struct Reference {
    bounds: Vec<String>,
    limit: usize,
    episodes: Vec<Episode>,
}

#[derive(Deserialize)]
struct Episode {
    seed: u64,
    start: Vec<f64>,
    /// The action, observation, reward, whether it terminated and whether it is done.
    steps: Vec<(Action, Vec<f64>, f64, bool, bool)>,
}

/// Replays Gymnasium's episodes. Returns the largest differences of an observation and of a reward, and how many
/// episodes terminated.
fn compare(python: &Python, id: &str, max_steps: usize) -> (f64, f64, usize) {
    let seeds: Vec<u64> = (0..10).chain([42, u64::MAX]).collect();
    let reference = python.run("trajectories.py", &json!({"id": id, "seeds": seeds, "max_steps": max_steps}));
    let reference: Reference = serde_json::from_value(reference).unwrap();
    let factory = environments::named(id).unwrap();
    let bounds: Vec<f32> = reference.bounds.iter().map(|bound| bound.parse().unwrap()).collect();
    assert_eq!([factory.observation_space().low(), factory.observation_space().high()].concat(), bounds, "{id}");

    let distance = |state: &State, theirs: &[f64]| {
        let pairs = state.observation.to_vec().into_iter().zip(theirs);
        pairs.map(|(ours, theirs)| (f64::from(ours) - theirs).abs()).max_by(f64::total_cmp).unwrap()
    };
    let mut task = factory.make().unwrap();
    let (mut observations, mut rewards, mut terminations) = (0.0_f64, 0.0_f64, 0);
    for Episode { seed, start, steps } in reference.episodes {
        assert!(steps.len() <= reference.limit);
        observations = observations.max(distance(&task.reset(seed).unwrap(), &start));
        for (step, (action, observation, reward, terminated, done)) in steps.into_iter().enumerate() {
            let state = task.step(&action).unwrap();
            assert_eq!((state.mask == 0.0, state.done), (terminated, done), "{id}, seed {seed}, step {step}");
            observations = observations.max(distance(&state, &observation));
            rewards = rewards.max((f64::from(state.reward) - reward).abs());
            terminations += usize::from(terminated);
        }
    }
    println!("{id} over {max_steps} steps: observations within {observations:e}, rewards within {rewards:e}");
    (observations, rewards, terminations)
}

#[test]
fn the_classic_tasks_give_gymnasiums_trajectories() {
    let Some(python) = Python::with(&["gymnasium"]) else { return };
    for id in ["CartPole-v0", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"] {
        let (observations, rewards, terminations) = compare(&python, id, 1000);
        assert!(observations <= 1e-5 && rewards <= 1e-5, "{id}: {observations}, {rewards}");
        assert_eq!(terminations > 0, id != "Pendulum-v1", "{id}");
    }
    let (observations, rewards, _) = compare(&python, "Acrobot-v1", 50);
    assert!(observations <= 1e-5 && rewards == 0.0, "{observations}, {rewards}");
    // Chaos magnifies rounding, so whole episodes are held only to the same rewards and ends.
    let (_, rewards, terminations) = compare(&python, "Acrobot-v1", 500);
    assert!(rewards == 0.0 && terminations > 0);
}

#[test]
fn the_lander_starts_and_first_flies_as_in_gymnasium() {
    let Some(python) = Python::with(&["gymnasium", "Box2D"]) else { return };
    for id in ["LunarLander-v3", "LunarLanderContinuous-v3"] {
        // Two builds of Box2D drift apart. An engine moves the observation by about 0.04 in one step.
        let (observations, rewards, _) = compare(&python, id, 10);
        assert!(observations <= 1e-3 && rewards <= 0.02, "{id}: {observations}, {rewards}");
    }
}

/// Leans towards the pad, and holds a height that shrinks as the pad comes nearer.
fn pilot(state: &State, continuous: bool) -> Action {
    let values: Vec<f64> = state.observation.to_vec().into_iter().map(f64::from).collect();
    let [x, y, x_speed, y_speed, angle, spin, first_leg, second_leg] = values.try_into().unwrap();
    let landed = first_leg + second_leg > 0.0;
    let turn = if landed { 0.0 } else { 0.5 * ((0.5 * x + x_speed).clamp(-0.4, 0.4) - angle) - spin };
    let lift = -0.5 * y_speed + if landed { 0.0 } else { 0.5 * (0.55 * x.abs() - y) };
    match () {
        () if continuous => vec![(20.0 * lift - 1.0) as f32, (-20.0 * turn) as f32].into(),
        () if lift > turn.abs().max(0.05) => 2.into(),
        () if turn.abs() <= 0.05 => 0.into(),
        () => if turn > 0.0 { 1 } else { 3 }.into(),
    }
}

fn fly(lander: &mut impl Environment, seed: u64) -> f64 {
    let continuous = lander.action_space().choices().is_none();
    let (mut state, mut total) = (lander.reset(seed).unwrap(), 0.0);
    while !state.done {
        state = lander.step(&pilot(&state, continuous)).unwrap();
        total += f64::from(state.reward);
    }
    total
}

fn mean_and_standard_error(returns: Vec<f64>) -> (f64, f64) {
    let returns = autodidact::ndarray::Array1::from(returns);
    (returns.mean().unwrap(), returns.std(1.0) / (returns.len() as f64).sqrt())
}

#[test]
fn a_controller_scores_the_same_on_both_landers() {
    const EPISODES: u64 = 200;
    let Some(python) = Python::with(&["gymnasium", "Box2D"]) else { return };
    for id in ["LunarLander-v3", "LunarLanderContinuous-v3"] {
        let theirs = python.run("lander_returns.py", &json!({"id": id, "episodes": EPISODES}));
        let (theirs, their_error) = mean_and_standard_error(serde_json::from_value(theirs).unwrap());
        let mut lander = environments::named(id).unwrap().make().unwrap();
        let (ours, our_error) = mean_and_standard_error((0..EPISODES).map(|seed| fly(&mut lander, seed)).collect());
        println!("{id}: {ours:.1} ± {our_error:.1} here, {theirs:.1} ± {their_error:.1} in Gymnasium");
        assert!(ours > 200.0 && (ours - theirs).abs() <= 2.0 * our_error.hypot(their_error), "{id}: {ours}, {theirs}");
    }
}

#[test]
fn every_task_passes_the_check_and_shows_its_motion() {
    for id in environments::names() {
        let factory = environments::named(&id.to_uppercase()).unwrap();
        assert_eq!(factory.name(), id);
        environments::check(&factory).unwrap();

        let mut task = factory.make().unwrap();
        task.reset(0).unwrap();
        let before = task.render().unwrap();
        let actions = factory.action_space();
        let push = if actions.choices().is_some() { Action::Discrete(0) } else { actions.high().into() };
        for _ in 0..5 {
            task.step(&push).unwrap();
        }
        assert!(task.render().unwrap() != before, "{id}");
        assert!(task.step(&Action::Discrete(99)).is_err() && task.step(&vec![f32::NAN].into()).is_err(), "{id}");
    }
}

#[test]
fn a_wrong_id_is_answered_with_the_right_one() {
    for (typed, message) in [
        ("Pendulum-v0", "`Pendulum-v0` is retired; use `Pendulum-v1`"),
        ("LunarLander-v2", "`LunarLander-v2` is retired; use `LunarLander-v3`"),
        ("LunarLanderContinuous-v2", "`LunarLanderContinuous-v2` is retired; use `LunarLanderContinuous-v3`"),
        ("CartPole", "unknown environment `CartPole`; did you mean `CartPole-v1`?"),
        ("CartPole-v7", "unknown environment `CartPole-v7`; did you mean `CartPole-v1`?"),
        ("acrobat", "did you mean `Acrobot-v1`?"),
        ("HalfCheetah-v5", "`gymnasium:HalfCheetah-v5`"),
    ] {
        let error = environments::named(typed).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
