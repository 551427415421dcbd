//! Each read from a GPU waits for all the work before it. They are counted on `torch-cpu`, which makes the same calls.

use super::{Family, named};
use crate::Device;
use crate::approximation::device::runtime::READS;
use crate::environments::{self, VectorEnvironment};

/// The most reads in one call of `act`; and over some steps after the first update, the reads in `observe` and the updates.
fn reads(task: &str, agent: &str, settings: &[&str]) -> (u64, u64, u64) {
    let environment = environments::named(task).unwrap();
    let builder = if task == "Catch" { Family::Atari.preset(agent) } else { named(agent, &environment) };
    let builder =
        builder.unwrap().env(&environment).device(Device::TorchCpu).threads(1).set("n_envs=2").set("hidden_layers=[8]");
    let mut preset = settings.iter().fold(builder, |builder, setting| builder.set(setting)).build().unwrap();
    let (mut envs, agent) = (VectorEnvironment::new(&environment, 2, 0).unwrap(), preset.agent_mut());
    let (mut acting, mut learning) = (0, 0);
    for _ in 0..16 {
        READS.set(0);
        let actions = agent.act(envs.states()).unwrap();
        acting = READS.replace(0).max(acting);
        agent.observe(envs.step(actions).unwrap()).unwrap();
        learning += READS.get();
    }
    (acting, learning, agent.updates())
}

#[test]
fn q_learners_wait_once_to_act_and_once_for_an_update() {
    let settings = ["replay_start_size=8", "minibatch_size=2", "exploration=0"];
    for agent in ["dqn", "ddqn", "c51", "rainbow", "qrdqn", "iqn"] {
        // In the background, the last update has been found and is yet to be applied.
        for (setting, updates) in [("background_updates=false", 6), ("background_updates=true", 5)] {
            assert_eq!(reads("Catch", agent, &[&settings[..], &[setting]].concat()), (1, 6, updates), "{agent}");
        }
    }
}

#[test]
fn a_rollout_adds_one_wait_for_the_values_of_its_last_states() {
    let ppo = ["n_steps=8", "epochs=3", "minibatch_size=8"];
    assert_eq!(reads("Catch", "ppo", &ppo), (1, 12 + 2, 12));
    assert_eq!(reads("Catch", "pqn", &[&ppo[..], &["exploration=0"]].concat()), (1, 12 + 2, 12));
    assert_eq!(reads("Catch", "a2c", &["n_steps=8"]), (1, 2 + 2, 2));
    // A critic of its own has not yet seen any of the states, which takes a second wait; and so does a recurrent layer.
    assert_eq!(reads("CartPole-v1", "ppo", &ppo), (1, 12 + 2 * 2, 12));
    assert_eq!(reads("Catch", "ppo_lstm", &ppo), (1, 12 + 2 * 2, 12));
}

/// Actions are drawn on the host, between the actor's pass and the critic's.
#[test]
fn continuous_off_policy_agents_wait_five_times_for_an_update() {
    let settings = ["replay_start_size=8", "minibatch_size=2"];
    for agent in ["ddpg", "sac"] {
        assert_eq!(reads("Pendulum-v1", agent, &settings), (1, 5 * 24, 24), "{agent}");
    }
}
