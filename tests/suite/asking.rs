//! A model says what it makes of a state, in the task's terms.

use approx::assert_abs_diff_eq;
use autodidact::ErrorKind;
use autodidact::environments::probes::{Challenge, Kind, Probe};
use autodidact::environments::{self, State, VectorEnvironment};
use autodidact::ndarray::array;
use autodidact::policies::TestAgent;
use autodidact::presets::classic_control;

use crate::every_preset::presets;
use crate::support::{quick, sample_states, silent};

#[test]
fn q_values_are_in_the_tasks_units_and_an_illegal_action_has_no_chance() {
    let probe = Probe::discrete(Kind::IllegalAction);
    let (environment, states) =
        (probe.environment().unwrap(), Vec::from_iter(probe.cases(0.9).into_iter().map(|case| case.state)));
    let builder = classic_control::dqn().steps(4000).set("test_exploration=0.1").hyperparameters(|h| {
        (h.discount_factor, h.replay_start_size, h.hidden_layers, h.learning_rate) = (0.9, 200, vec![32], 5e-3);
    });
    let mut experiment = silent(builder, &environment);
    experiment.train(4000).unwrap();
    let mut agent = experiment.preset().test_agent().unwrap();
    let q = agent.action_values(&states).unwrap();
    assert_abs_diff_eq!(&[q[[1, 0]], q[[2, 0]], q[[2, 1]]][..], &[-1.0, -1.0, 1.0][..], epsilon = 0.05);
    assert_eq!((q[[1, 1]], agent.values(&states[1..]).unwrap()), (f32::NEG_INFINITY, vec![q[[1, 0]], q[[2, 1]]]));
    assert_eq!(agent.values_of(&states[2..], &[0.into()]).unwrap().len(), 1);
    assert_eq!(agent.probabilities(&states[1..]).unwrap(), array![[1.0, 0.0], [0.05, 0.95]]);
    let mut random = TestAgent::random(&environment).unwrap();
    assert_eq!(random.probabilities(&states[1..]).unwrap(), array![[1.0, 0.0], [0.5, 0.5]]);
    let mut scripted = TestAgent::scripted(&environment, |_, _| 0.into()).unwrap();
    assert_eq!(scripted.probabilities(&states).unwrap_err().kind(), ErrorKind::Unavailable);
    let mut exported = experiment.preset().policy().unwrap().test_agent(autodidact::Device::Cpu).unwrap();
    assert_eq!(
        [random.values(&states), exported.values(&states)].map(|answer| answer.unwrap_err().kind()),
        [ErrorKind::Unavailable; 2]
    );
}

#[test]
fn a_policys_probabilities_are_those_that_it_draws_by_in_each_choice() {
    let environment = Challenge::Choices.environment().unwrap();
    let mut experiment = silent(quick(classic_control::ppo()).set("test_sampling=true"), &environment);
    experiment.train(200).unwrap();
    let (mut agent, state) = (experiment.preset().test_agent().unwrap(), environment.make().unwrap().reset(0).unwrap());
    let mut shares = [0.0; 5];
    for action in agent.act(&vec![state.clone(); 10_000]).unwrap() {
        shares[action.choices()[0]] += 1e-4;
        shares[3 + action.choices()[1]] += 1e-4;
    }
    assert!(shares.contains(&0.0));
    assert_abs_diff_eq!(&Vec::from_iter(agent.probabilities(&[state]).unwrap())[..], &shares[..], epsilon = 0.02);
}

#[test]
fn every_presets_test_agent_gives_the_values_that_its_learner_does() {
    for (name, builder, environment) in presets().filter(|(name, ..)| !name.starts_with("atari")) {
        let (mut experiment, states) = (silent(quick(builder), &environment), sample_states(&environment, 2));
        experiment.train(48).unwrap();
        let mut preset = experiment.into_preset();
        let (mut agent, learners) = (preset.test_agent().unwrap(), preset.agent_mut().values(&states).unwrap());
        let asked = match learners.ncols() {
            1 => agent.values(&states).unwrap(),
            _ => Vec::from_iter(agent.action_values(&states).unwrap()),
        };
        assert!(
            asked.iter().zip(&learners).all(|(asked, own)| (asked - own).abs() < 1e-4 * own.abs().max(1.0)),
            "{name}"
        );
    }
}

#[test]
fn a_recurrent_critic_remembers_the_episode() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let mut preset =
        classic_control::ppo_lstm().env(&cartpole).set("shared_layers=false").set("normalize_observations=false");
    preset = preset.set("normalize_rewards=false").set("n_envs=1");
    let mut preset = preset.build().unwrap();
    let (mut agent, mut environments) =
        (preset.test_agent().unwrap(), VectorEnvironment::new(&cartpole, 1, 0).unwrap());
    for _ in 0..4 {
        let actions =
            agent.act(environments.states()).and_then(|_| preset.agent_mut().act(environments.states())).unwrap();
        preset.agent_mut().observe(environments.step(actions).unwrap()).unwrap();
    }
    let (value, afresh) =
        (agent.values(environments.states()).unwrap(), State::first(environments.states()[0].observation.clone()));
    assert!(
        value == Vec::from_iter(preset.agent_mut().values(environments.states()).unwrap())
            && value != agent.values(&[afresh]).unwrap()
    );
}
