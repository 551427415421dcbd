//! Recurrent off-policy agents learn from sequences in which each state has the hidden state that it had when it was acted on.

use autodidact::Device;
use autodidact::agents::{DqnHyperparameters, OffPolicyCore};
use autodidact::approximation::{Approximation, Layer, Network};
use autodidact::checkpoint::Snapshot;
use autodidact::environments::{self, Observations, Space, State, Transition, VectorEnvironment};
use autodidact::memory::ReplayBuffer;
use autodidact::policies::{HiddenState, Query};
use autodidact::presets::{self, classic_control};
use autodidact::random::Random;

use crate::support::{model_bytes, quick, sample_states, silent, with_any};

#[test]
fn a_replayed_state_gives_the_outputs_that_it_gave_in_its_episode() {
    let network =
        Network::new(&Space::vector(1), [Layer::lstm(3)]).head([Layer::dense(1)]).head([Layer::constant(1, 0.5)]);
    let (mut q, mut hidden_state) = (Approximation::builder(network).build().unwrap(), HiddenState::default());
    let mut replay =
        ReplayBuffer::new(&Space::vector(1), &Space::discrete(2), 100, 1, 0.5).unwrap().with_return_steps(2);
    // Each state shows a number of its own, and the two environments have episodes of four and of three steps.
    let (mut outputs, seen) = ([f32::NAN; 200], |number: usize| [number as f32 / 64.0]);
    for step in 0..14 {
        let pairs = [(0, 4), (100, 3)].map(|(start, length)| {
            let number = start + step + step / length;
            let state = if step % length == 0 { State::first(seen(number)) } else { State::running(seen(number), 0.0) };
            let next = if (step + 1) % length == 0 { State::truncated } else { State::running };
            [(number, state), (number + 1, next(seen(number + 1), 1.0))]
        });
        for later in [0, 1] {
            let states = pairs.each_ref().map(|pair| pair[later].1.clone());
            let query = if later == 0 { Query::act(&states) } else { Query::peek(&states) };
            let values = hidden_state.step(&mut q, query, &Observations::of(&states).unwrap()).unwrap();
            (0..2).for_each(|env| outputs[pairs[env][later].0] = values[[env, 0]]);
        }
        replay.store(&pairs.map(|[(_, state), (_, next)]| Transition::new(state, 0.into(), next))).unwrap();
    }
    let batch = replay.sample_with_history(200, 5, 3, &mut Random::new(0)).unwrap();
    let numbers =
        |states: &Observations| Vec::from_iter(states.as_floats().unwrap().iter().map(|value| (value * 64.0) as usize));
    let (present, next) = (numbers(&batch.states), numbers(&batch.next_states));
    assert_eq!(std::collections::BTreeSet::from_iter(&present).len(), 28);
    let joint = batch.with_joint_inputs(|inputs| q.predict(inputs)).unwrap();
    let apart =
        [batch.inputs(), batch.next_inputs()].map(|inputs| q.predict(inputs).unwrap().column(0).to_vec()).concat();
    let expected = Vec::from_iter(present.iter().chain(&next).map(|&number| outputs[number]));
    approx::assert_abs_diff_eq!(&apart[..], &expected[..], epsilon = 1e-5);
    approx::assert_abs_diff_eq!(&joint.column(0).to_vec()[..], &expected[..], epsilon = 1e-5);
    let mut plain = Approximation::builder(Network::new(&Space::vector(1), [Layer::dense(1)])).build().unwrap();
    assert!(plain.predict(batch.inputs()).unwrap_err().to_string().contains("need recurrent layers in its trunk"));
}

const RUNS: [(&str, &str, &[&str]); 8] = [
    ("CartPole-v1", "rainbow", &["background_updates=true"]),
    ("CartPole-v1", "iqn", &[]),
    ("CartPole-v1", "pqn", &[]),
    ("probe/Mixed", "xqc", &["prioritized=true"]),
    ("probe/Steering", "sac", &["layers=['dense(4)', 'gru(3)']"]),
    ("Pendulum-v1", "td3", &[]),
    ("Pendulum-v1", "crossq", &[]),
    ("Pendulum-v1", "iql", &[]),
];
const SMALL: [&str; 5] =
    ["recurrent=lstm", "recurrent_width=5", "sequence_length=3", "burn_in_steps=1", "hidden_layers=[8]"];

#[test]
fn each_resumes_to_the_same_bits() {
    for (task, agent, changes) in RUNS {
        let environment = environments::named(task).unwrap();
        let builder = with_any(quick(presets::named(agent, &environment).unwrap()), &[&SMALL, changes].concat());
        let train = |interrupt_at| {
            let mut preset = builder.clone().build().unwrap();
            let mut envs = VectorEnvironment::new(&environment, 2, 0).unwrap();
            for step in 0..50 {
                if Some(step) == interrupt_at {
                    let snapshot = Snapshot::of(preset.agent_mut()).unwrap();
                    preset = builder.clone().build().unwrap();
                    snapshot.restore(preset.agent_mut()).unwrap();
                }
                let actions = preset.agent_mut().act(envs.states()).unwrap();
                preset.agent_mut().observe(envs.step(actions).unwrap()).unwrap();
            }
            model_bytes(&preset)
        };
        assert!(train(Some(37)) == train(None), "{agent}");
    }
}

#[test]
fn each_learns_the_same_on_libtorch() {
    if Device::TorchCpu.resolve().is_err() {
        return crate::support::skip("it needs libtorch");
    }
    for (task, agent, changes) in RUNS {
        let environment = environments::named(task).unwrap();
        // A large epsilon keeps Adam from magnifying the rounding in a gradient that should be zero.
        let changes = [&SMALL, changes, &["optimizer_epsilon=1e-3", "learning_rate=1e-2"]].concat();
        let builder = with_any(quick(presets::named(agent, &environment).unwrap()), &changes).threads(1);
        let [ours, theirs] = [Device::Cpu, Device::TorchCpu].map(|device| {
            let mut experiment = silent(builder.clone().device(device), &environment);
            assert!(experiment.train(48).unwrap().updates > 0);
            experiment
                .into_preset()
                .agent_mut()
                .values(&sample_states(&environment, 2))
                .unwrap()
                .into_raw_vec_and_offset()
                .0
        });
        assert!(
            ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < 2e-3 * a.abs().max(1.0)),
            "{agent}: {ours:?} {theirs:?}"
        );
    }
}

#[test]
fn an_agent_that_learns_from_single_steps_refuses_to_be_recurrent() {
    #[derive(Clone, serde::Serialize, serde::Deserialize)]
    struct Own(DqnHyperparameters);
    impl autodidact::agents::Algorithm for Own {
        fn common(&self) -> &autodidact::agents::CommonHyperparameters {
            &self.0
        }

        fn agent(self, setup: &autodidact::agents::Setup) -> autodidact::Result<Box<dyn autodidact::agents::Agent>> {
            OffPolicyCore::new(&self.0, setup).and_then(|_| self.0.agent(setup))
        }
    }
    let builder = classic_control::dqn().with_algorithm("own", Own).env(&environments::named("CartPole-v1").unwrap());
    assert!(builder.clone().build().is_ok());
    for (change, cause) in
        [("recurrent=gru", "cannot be `recurrent`"), ("layers=['gru(4)']", "cannot train the recurrent layer")]
    {
        assert!(builder.clone().set(change).build().unwrap_err().to_string().contains(cause));
    }
}
