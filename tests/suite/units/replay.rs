//! Replay keeps raw values, and gives them as the present statistics normalise them.

use autodidact::environments::{self, State, Transition};
use autodidact::presets::classic_control;
use autodidact::random::Random;
use autodidact::{Preset, ndarray::Array2};

fn state(sensor: f32, reward: f32) -> State {
    State::running([sensor, 0.0, 0.0, 0.0], reward)
}

/// An agent that has seen one-step episodes. In the nth, the sensor is 100 + n and the reward is n.
fn after(episodes: u16, preset: &mut Preset) {
    for count in (1..=episodes).map(f32::from) {
        let (mut first, mut last) = (state(100.0 + count, 0.0), state(0.0, count));
        (first.first, last.done, last.mask) = (true, true, 0.0);
        let action = preset.agent_mut().act_one(&first).unwrap();
        preset.agent_mut().observe(&[Transition::new(first, action, last)]).unwrap();
    }
}

fn dqn() -> Preset {
    classic_control::dqn().env(&environments::named("CartPole-v1").unwrap()).set("return_scale=1").build().unwrap()
}

/// The first sensor and the reward of each of many draws.
fn drawn(preset: &mut Preset) -> Array2<f32> {
    let batch = preset.agent_mut().replay().unwrap().sample(2000, &mut Random::new(0)).unwrap();
    Array2::from_shape_fn((2000, 2), |(row, column)| {
        [batch.states.as_floats().unwrap()[4 * row], batch.rewards[row]][column]
    })
}

#[test]
fn the_oldest_transition_is_drawn_in_the_units_of_the_newest() {
    let mut preset = dqn();
    after(101, &mut preset);
    let mut agent = preset.test_agent().unwrap();
    for row in drawn(&mut preset).outer_iter() {
        // The largest reward counts as the next largest, which is 100.
        let count = (100.0 * row[1]).round();
        assert_eq!(row[1], (f64::from(count) * 0.01) as f32);
        assert_eq!(row[0], agent.input(&state(100.0 + count, 0.0)).unwrap().to_vec()[0]);
    }
}

#[test]
fn what_an_agent_makes_up_itself_is_drawn_as_it_was_stored() {
    let mut preset = dqn();
    after(101, &mut preset);
    let mut own = Transition::new(state(1.5, 0.0), 0.into(), state(0.0, -3.0));
    own.state.first = true;
    preset.agent_mut().replay().unwrap().store(&[own]).unwrap();
    let all = drawn(&mut preset);
    let row = all.outer_iter().find(|row| row[1] < 0.0).unwrap();
    approx::assert_relative_eq!(row.as_slice().unwrap(), &[1.5, -3.0][..], epsilon = 1e-5);
}
