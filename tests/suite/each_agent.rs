//! What is particular to one agent or another.

use approx::assert_abs_diff_eq;
use autodidact::agents::{Agent, Algorithm, CommonHyperparameters, OffPolicyCore, SacHyperparameters, Setup};
use autodidact::approximation::{Approximation, Layer, Network, Target};
use autodidact::checkpoint::Snapshot;
use autodidact::environments::{self, Observations, Space, State, Transition, VectorEnvironment};
use autodidact::logging::Scalars;
use autodidact::ndarray::{Array2, array};
use autodidact::policies::{ActionNoise, Decision, Exploration};
use autodidact::presets::{AnyAlgorithm, PresetBuilder, classic_control, continuous};
use autodidact::random::Random;
use autodidact::{Preset, Result};

use crate::support::{quick, sample_states, silent};

/// The agents' own files, compiled outside the crate as a user's copies would be.
#[allow(dead_code)]
#[path = "../../src/agents"]
mod copied {
    pub mod a2c;
    pub mod ddpg;
    pub mod dqn;
    pub mod iql;
    pub mod ppo;
    pub mod pqn;
    pub mod sac;
    pub mod trpo;
}

#[test]
fn a_copy_of_an_agents_file_compiles_on_the_public_api_and_learns_the_same_bits() {
    fn both<H: Algorithm + Clone, Copy: Algorithm>(stock: PresetBuilder<H>) -> [PresetBuilder<AnyAlgorithm>; 2] {
        let convert = |settings| toml::Table::try_from(settings).unwrap().try_into::<Copy>().unwrap();
        [stock.clone().with_algorithm("copy", convert).erase(), stock.erase()]
    }
    for (task, pair) in [
        ("CartPole-v1", both::<_, copied::a2c::A2cHyperparameters>(classic_control::a2c())),
        ("CartPole-v1", both::<_, copied::dqn::DqnHyperparameters>(classic_control::rainbow())),
        ("CartPole-v1", both::<_, copied::ppo::PpoHyperparameters>(classic_control::ppo())),
        ("CartPole-v1", both::<_, copied::pqn::PqnHyperparameters>(classic_control::pqn())),
        ("CartPole-v1", both::<_, copied::trpo::TrpoHyperparameters>(classic_control::trpo())),
        ("Pendulum-v1", both::<_, copied::ddpg::DdpgHyperparameters>(continuous::td3())),
        ("Pendulum-v1", both::<_, copied::iql::IqlHyperparameters>(continuous::iql())),
        ("Pendulum-v1", both::<_, copied::sac::SacHyperparameters>(continuous::sac())),
    ] {
        let environment = environments::named(task).unwrap();
        let [copy, stock] = pair.map(|builder| {
            let mut experiment = silent(quick(builder), &environment);
            assert!(experiment.train(100).unwrap().updates > 0);
            experiment.preset().test_agent().unwrap().outputs(&sample_states(&environment, 5)).unwrap()
        });
        assert_eq!(copy, stock);
    }
}

/// One array of an agent's checkpoint.
fn saved_array(preset: &mut Preset, name: &str) -> Vec<f32> {
    let file = tempfile::NamedTempFile::new().unwrap();
    Snapshot::of(preset.agent_mut()).unwrap().save(file.path()).unwrap();
    let bytes = std::fs::read(file.path()).unwrap();
    bytemuck::pod_collect_to_vec(safetensors::SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap().data())
}

#[test]
fn noise_starts_at_a_half_is_redrawn_apart_for_each_update_and_is_absent_from_tests() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let builder = quick(classic_control::rainbow()).set("dueling=false").set("noise_sigma=0.5");
    assert!(autodidact::presets::atari::rainbow().config().unwrap().contains("noise_sigma = 0.5\n"));
    let after = |steps| {
        let mut experiment = silent(builder.clone(), &cartpole);
        experiment.train(steps).unwrap();
        experiment.into_preset()
    };
    assert!(saved_array(&mut after(0), "agent.q.head0.0.sigma.weight").iter().all(|&sigma| sigma == 0.5 / 8.0));
    let noises = [40, 42]
        .map(|steps| ["noise", "target_noise"].map(|name| saved_array(&mut after(steps), &format!("agent.q.{name}"))));
    let noises = noises.as_flattened();
    assert!((0..4).all(|one| (0..one).all(|other| noises[one] != noises[other])));

    let network = Network::new(&Space::vector(1), [Layer::noisy(3, 0.5)]);
    let (mut f, input) =
        (Approximation::builder(network).target(Target::copy(1)).build().unwrap(), Observations::from(&array![[1.0]]));
    let plain = f.predict(&input).unwrap();
    f.draw_noise().unwrap();
    let noisy = f.predict(&input).unwrap();
    assert!(noisy != plain && noisy == f.predict(&input).unwrap() && noisy != f.target(&input).unwrap());
    assert_eq!(f.frozen().unwrap().predict(&input).unwrap(), plain);
}

#[test]
fn with_entropy_held_above_its_target_the_temperature_falls_and_stays_positive() {
    let builder = continuous::sac().hyperparameters(|h| {
        (h.hidden_layers, h.minibatch_size, h.replay_start_size) = (vec![4], 4, 0);
        h.initial_temperature = 1.0;
        (h.target_entropy_per_axis, h.learning_rate, h.learning_rate_schedule) =
            (-100.0, 1e-3, "constant".parse().unwrap());
    });
    let mut experiment = silent(builder, &environments::named("Pendulum-v1").unwrap());
    assert_eq!(experiment.train(10_000).unwrap().updates, 10_000);
    let mut preset = experiment.into_preset();
    // With a gradient of one sign, Adam moves the logarithm by about its learning rate at each update.
    assert_abs_diff_eq!(saved_array(&mut preset, "agent.log_temperature.trunk.0.value")[0], -10.0, epsilon = 0.5);
}

#[test]
fn sac_on_shared_layers_learns_pendulum_and_loads_again() {
    let (pendulum, folder) = (environments::named("Pendulum-v1").unwrap(), tempfile::tempdir().unwrap());
    let mut experiment =
        silent(continuous::sac().set("shared_layers=true").set("hidden_layers=[64, 64, 64]"), &pendulum);
    experiment.train(15_000).unwrap();
    // Random play scores about −1200.
    assert!(experiment.test(50).unwrap().mean() > -300.0);
    experiment.preset().save(folder.path().join("model")).unwrap();
    let actions = |preset: &Preset| preset.test_agent().unwrap().act(&sample_states(&pendulum, 5)).unwrap();
    assert_eq!(actions(&Preset::load(folder.path().join("model")).unwrap()), actions(experiment.preset()));
}

/// An untrained policy is a unit Gaussian about 0, of which 32.2% lies beyond ±0.99.
#[test]
fn the_share_of_saturated_actions_is_logged() {
    let pendulum = environments::named("Pendulum-v1").unwrap();
    let builder = continuous::ppo().hyperparameters(|h| (h.initial_log_std, h.n_steps) = (0.0, 100_000));
    let (mut preset, mut scalars) = (builder.env(&pendulum).build().unwrap(), Scalars::default());
    let (agent, mut envs) = (preset.agent_mut(), VectorEnvironment::new(&pendulum, 4, 0).unwrap());
    for _ in 0..5000 {
        let actions = agent.act(envs.states()).unwrap();
        agent.observe(envs.step(actions).unwrap()).unwrap();
    }
    agent.diagnostics(&mut scalars).unwrap();
    assert_abs_diff_eq!(scalars.get("rollout/action_saturation").unwrap(), 0.322, epsilon = 0.01);
}

/// Noise that keeps a share k of itself has that correlation from step to step, and a variance of σ² / (1 − k²).
#[test]
fn action_noise_has_the_variance_and_the_memory_of_its_process() {
    let space = Space::floats(&[1], -1.0, 1.0);
    for (decay, variance) in [(1.0, 0.0025), (0.15, 0.0025 / (1.0 - 0.85 * 0.85))] {
        let (mut noise, mut random) = (ActionNoise::new(decay), Random::new(0));
        let mut draw = |state: State, deviation| {
            let (exploration, centre) = (Exploration::Perturbed(&mut noise, deviation), || Ok(Array2::zeros((1, 1))));
            let actions = Decision::Action.actions(&[state], &space, exploration, &mut random, centre).unwrap();
            f64::from(actions[0].continuous().unwrap()[0])
        };
        let levels: Vec<f64> = (0..100_000).map(|_| draw(State::running([0.0], 0.0), 0.05)).collect();
        let moment = |lag: usize| levels.iter().zip(&levels[lag..]).map(|(a, b)| a * b).sum::<f64>() / 1e5;
        assert_abs_diff_eq!(moment(0) / variance, 1.0, epsilon = 0.05);
        assert_abs_diff_eq!(moment(1) / moment(0), 1.0 - decay, epsilon = 0.01);
        assert_eq!(draw(State::first([0.0]), 0.0), 0.0);
    }
}

/// Checks the core's priorities on three transitions as it is made.
#[derive(serde::Serialize, serde::Deserialize)]
struct CheckedPriorities(SacHyperparameters);

impl Algorithm for CheckedPriorities {
    fn common(&self) -> &CommonHyperparameters {
        &self.0
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        let mut core = OffPolicyCore::new(&self.0, setup)?.with_priorities(&self.0.priorities)?;
        for reward in [0.0, 1.0, 2.0] {
            core.observe(
                &[Transition::new(State::first([0.0; 3]), [0.0].into(), State::terminal([0.0; 3], reward))],
                [],
            )?;
        }
        // The twin critics' mean errors are 1, 2 and 5.
        let all = core.replay.sample(3, &mut core.sampling)?;
        core.critic_loss(&all, &array![[1.0, -1.0], [2.0, 4.0], [2.0, -8.0]], &all.rewards, 1.0)?;
        let batch = core.sample()?;
        assert_eq!(batch.rewards, [0.0, 1.0, 1.0, 2.0, 2.0, 2.0, 2.0, 2.0]);
        let loss = core.critic_loss(&batch, &Array2::from_elem((8, 1), 4.0), &[0.0; 8], 1.0)?;
        assert_eq!(Vec::from_iter(loss.gradient), [1.0, 0.5, 0.5, 0.2, 0.2, 0.2, 0.2, 0.2]);
        let error = core.prioritize(&batch, autodidact::losses::Loss::new(0.0, Array2::zeros((8, 1)))).unwrap_err();
        assert_eq!(error.to_string(), "`prioritized` needs an error for each of a batch's 8 rows, and was given 0");
        self.0.agent(setup)
    }
}

#[test]
fn a_critics_errors_set_its_priorities_and_their_weights_scale_its_gradient() {
    let builder = continuous::sac().set("prioritized=true").set("priority_exponent=1").set("importance_exponent=1");
    let builder = builder.set("minibatch_size=8").with_algorithm("checked", CheckedPriorities);
    builder.env(&environments::named("Pendulum-v1").unwrap()).build().unwrap();
}

#[test]
fn priorities_are_refused_out_of_range_and_by_agents_without_replay() {
    let pendulum = environments::named("Pendulum-v1").unwrap();
    for (builder, expected) in [
        (continuous::ppo().erase().set("prioritized=true"), "unknown hyperparameter `prioritized` for ppo"),
        (continuous::td3().erase().set("priority_exponent=3"), "`priority_exponent` is 3; it must be from 0 to 2"),
        (continuous::iql().erase().set("importance_exponent=2"), "`importance_exponent`"),
    ] {
        let error = builder.env(&pendulum).build().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn sac_and_td3_learn_pendulum_with_priorities() {
    for builder in [continuous::sac().erase(), continuous::td3().erase()] {
        let mut experiment = silent(builder.set("prioritized=true"), &environments::named("Pendulum-v1").unwrap());
        experiment.train(15_000).unwrap();
        // Random play scores about −1200.
        let score = experiment.test(50).unwrap().mean();
        assert!(score > -300.0, "{}: {score}", experiment.preset().name());
    }
}
