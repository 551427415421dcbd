//! A training loop of the user's own: a step that is refused changes nothing, and an idle one teaches nothing.

use autodidact::approximation::{Approximation, Layer, Network};
use autodidact::checkpoint::Snapshot;
use autodidact::environments::{self, Observations, Space, State, Transition};
use autodidact::ndarray::array;
use autodidact::presets::{self, Family};
use autodidact::{ErrorKind, Preset};

use crate::support::{model_bytes, quick};

fn preset(agent: &str, settings: &[&str]) -> Preset {
    let task = if Family::ClassicControl.agents().any(|known| known == agent) { "CartPole-v1" } else { "Pendulum-v1" };
    let builder = quick(presets::named(agent, &environments::named(task).unwrap()).unwrap());
    let all = ["hidden_layers=8", "normalize_observations=true", "normalize_rewards=true"].iter().chain(settings);
    all.fold(builder, |builder, setting| builder.set(setting)).threads(1).build().unwrap()
}

fn every_agent() -> impl Iterator<Item = &'static str> {
    Family::ClassicControl.agents().chain(["td3"])
}

/// The state of one of two endless episodes.
fn state(preset: &Preset, step: usize, row: usize) -> State {
    let size = if preset.family() == Some(Family::ClassicControl) { 4 } else { 3 };
    let values = Vec::from_iter((0..size).map(|index| ((7 * step + 3 * row + index) as f32).sin()));
    if step == 0 { State::first(values) } else { State::running(values.clone(), values[0]) }
}

fn states(preset: &Preset, step: usize) -> Vec<State> {
    vec![state(preset, step, 0), state(preset, step, 1)]
}

fn act(preset: &mut Preset, step: usize) -> Vec<Transition> {
    let (now, next) = (states(preset, step), states(preset, step + 1));
    let actions = preset.agent_mut().act(&now).unwrap();
    now.into_iter().zip(actions).zip(next).map(|((state, action), next)| Transition::new(state, action, next)).collect()
}

fn play(preset: &mut Preset, steps: std::ops::Range<usize>) {
    for step in steps {
        let transitions = act(preset, step);
        preset.agent_mut().observe(&transitions).unwrap();
    }
}

fn spoil(state: &mut State, value: f32) {
    state.observation = vec![value; state.observation.to_vec().len()].into();
}

#[test]
fn a_step_that_is_refused_changes_nothing() {
    for agent in every_agent() {
        let [mut clean, mut troubled] = [(); 2].map(|()| preset(agent, &["frame_stack=2"]));
        play(&mut clean, 0..40);
        play(&mut troubled, 0..5);

        let mut bad = states(&troubled, 5);
        let error = troubled.agent_mut().act(&bad[1..]).unwrap_err().to_string();
        assert!(error.contains("takes 2 states at a time, and was given 1"), "{agent}: {error}");
        spoil(&mut bad[1], f32::NAN);
        let error = troubled.agent_mut().act(&bad).unwrap_err();
        assert_eq!(error.to_string(), "state 1 of `act`: value 0 of the observation is NaN", "{agent}");

        let good = act(&mut troubled, 5);
        let faults: [fn(&mut State); 3] =
            [|next| spoil(next, f32::INFINITY), |next| next.reward = f32::NAN, |next| next.mask = f32::NAN];
        for fault in faults {
            let mut bad = good.clone();
            fault(&mut bad[1].next);
            assert_eq!(troubled.agent_mut().observe(&bad).unwrap_err().kind(), ErrorKind::NonFinite, "{agent}");
        }
        troubled.agent_mut().observe(&good).unwrap();
        play(&mut troubled, 6..40);
        assert!(clean.agent_mut().updates() > 0 && model_bytes(&troubled) == model_bytes(&clean), "{agent}");
    }
}

#[test]
fn a_loop_can_drop_a_refused_step_and_start_new_episodes() {
    for agent in every_agent() {
        let mut preset = preset(agent, &[]);
        play(&mut preset, 0..5);
        let mut bad = act(&mut preset, 5);
        bad[0].next.reward = f32::NAN;
        preset.agent_mut().observe(&bad).unwrap_err();
        play(&mut preset, 0..40);
        let (states, body) = (states(&preset, 1), preset.agent_mut());
        assert!(body.updates() > 0 && body.values(&states).unwrap().iter().all(|value| value.is_finite()), "{agent}");
    }
}

#[test]
fn the_size_of_a_batch_is_kept_by_a_checkpoint_and_may_change_between_episodes() {
    let [mut first, mut restored] = [(); 2].map(|()| preset("ppo", &[]));
    play(&mut first, 0..3);
    Snapshot::of(first.agent_mut()).unwrap().restore(restored.agent_mut()).unwrap();
    assert!(restored.agent_mut().act_one(&state(&first, 3, 1)).is_err());
    assert!(restored.agent_mut().act_one(&state(&first, 0, 1)).is_ok());
}

#[test]
fn what_an_idle_row_holds_changes_nothing_that_is_learned() {
    for agent in every_agent() {
        let learned = |value: f32, choice: usize| {
            let is_on_policy = preset(agent, &[]).config().contains("normalize_advantages");
            let settings = ["normalize_advantages=true", "entropy_coefficient=0.1"];
            let mut preset = preset(agent, if is_on_policy { &settings } else { &[] });
            let untrained = model_bytes(&preset);
            for step in 0..60 {
                let (mut now, mut next) = (states(&preset, step), states(&preset, step + 1));
                spoil(&mut now[1], value);
                (now[1].first, now[1].idle, now[1].reward) = (true, true, 0.0);
                next[1] = now[1].clone();
                (next[1].first, next[1].done) = (false, true);
                let mut actions = preset.agent_mut().act(&now).unwrap();
                if actions[1].discrete().is_ok() {
                    actions[1] = choice.into();
                }
                let transitions =
                    [0, 1].map(|row| Transition::new(now[row].clone(), actions[row].clone(), next[row].clone()));
                preset.agent_mut().observe(&transitions).unwrap();
            }
            assert!(preset.agent_mut().updates() > 0 && model_bytes(&preset) != untrained);
            preset.agent_mut().acting_network().unwrap().parameters().unwrap()
        };
        let (one, other) = (learned(0.0, 0), learned(3.0, 1));
        assert!(one.iter().zip(&other).all(|(one, other)| (one - other).abs() < 1e-5), "{agent}");
    }
}

#[test]
fn two_passes_give_each_its_own_gradient_or_an_error() {
    let mut f = Approximation::builder(Network::new(&Space::vector(1), [Layer::dense(1)])).build().unwrap();
    let ([a, b], one) = ([2.0, 5.0].map(|value| Observations::from(&array![[value]])), array![[1.0]]);
    for batch in [&a, &b] {
        f.forward(batch).unwrap();
        f.backward(&one).unwrap();
    }
    assert_eq!(f.take_gradients().unwrap(), [7.0, 2.0]);
    f.backward(&one).unwrap();
    assert_eq!(f.take_gradients().unwrap(), [5.0, 1.0]);

    f.forward(&a).unwrap();
    f.start_forward(&b).map(drop).unwrap();
    f.backward(&one).unwrap();
    for error in [f.backward(&one).unwrap_err(), f.input_gradient(&one).unwrap_err()] {
        assert!(error.to_string().contains("follow each `forward` with its own `backward`"), "{error}");
    }
    assert_eq!(f.take_gradients().unwrap(), [5.0, 1.0]);
}
