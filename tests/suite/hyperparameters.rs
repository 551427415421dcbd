//! No setting is accepted and then ignored.

use autodidact::environments::{Action, Environment, EnvironmentFactory, Observation, Space, State};
use autodidact::presets::{AnyAlgorithm, Family, PresetBuilder};
use autodidact::random::Random;
use autodidact::{Result, environments::wrappers::TimeLimit};

use crate::support::{acts_continuously, has_bfloat16, sample_states, silent, with_any};

/// A task with something for every setting to act on: colour or vectors, large rewards that start late, lives, and uneven episodes.
struct Dice {
    family: Family,
    is_continuous: bool,
    random: Random,
    steps: u32,
}

impl Dice {
    fn roll(&mut self) -> Result<Observation> {
        match self.family {
            Family::Atari => {
                Observation::from_bytes(&[3, 6, 6], (0..108).map(|_| self.random.below(256) as u8).collect())
            }
            Family::Pixels => {
                Observation::from_floats(&[3, 6, 6], (0..108).map(|_| self.random.below(256) as f32).collect())
            }
            _ => Ok([(); 3].map(|()| self.random.normal()).into()),
        }
    }
}

impl Environment for Dice {
    fn observation_space(&self) -> Space {
        match self.family {
            Family::Atari => Space::bytes(&[3, 6, 6]),
            Family::Pixels => Space::floats(&[3, 6, 6], 0.0, 255.0),
            _ => Space::vector(3),
        }
    }

    fn action_space(&self) -> Space {
        if self.is_continuous { Space::bounded([-1.0; 2], [1.0; 2]) } else { Space::discrete(4) }
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.random = Random::new(seed);
        Ok(State::first(self.roll()?))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let push =
            action.discrete().map(|choice| choice as f32).or_else(|_| action.continuous().map(|axes| axes[0]))?;
        self.steps += 1;
        let (observation, reward) = (self.roll()?, f32::from(self.steps > 6) * (push + 2.0 * self.random.normal()));
        let mut state = if self.random.chance(0.1) {
            State::terminal(observation, reward)
        } else {
            State::running(observation, reward)
        };
        state.info.set_flag("life_lost", self.random.chance(0.1));
        Ok(state)
    }
}

/// Each setting with two of its values, and the settings without which it has nothing to act on.
const CHANGES: &[(&str, [&str; 2], &[&str])] = &[
    ("seed", ["0", "1"], &[]),
    ("steps", ["200", "400"], &["learning_rate_schedule=linear"]),
    ("schedule_steps", ["200", "400"], &["learning_rate_schedule=linear"]),
    ("discount_factor", ["0.9", "0.5"], &[]),
    ("n_envs", ["2", "4"], &[]),
    ("learning_rate", ["1e-3", "2e-3"], &[]),
    ("learning_rate_schedule", ["constant", "linear(1, 0, 100)"], &[]),
    ("optimizer", ["adam", "rmsprop"], &[]),
    ("optimizer_epsilon", ["1e-8", "1e-2"], &[]),
    ("adam_beta1", ["0.9", "0.5"], &["optimizer=adam"]),
    ("weight_decay", ["0", "1"], &[]),
    ("simba", SWITCH, &["batch_norm=false", "pre_activation_norm=false"]),
    ("pre_activation_norm", SWITCH, &["batch_norm=false"]),
    ("weight_norm", SWITCH, &[]),
    ("sequence_length", ["3", "4"], &SMALL_MEMORY),
    ("burn_in_steps", ["0", "2"], &SMALL_MEMORY),
    ("fine_tuning_steps", ["0", "100"], &[]),
    ("target_entropy_share", ["0", "0.999"], &["learning_rate=0.01"]),
    ("novelty", ["0", "1"], &[]),
    ("noise_color", ["0", "1"], &[]),
    ("critic_hidden_layers", ["[]", "[9]"], &[]),
    ("quantiles", ["0", "5"], &["categorical=false", "implicit_quantiles=false"]),
    ("implicit_quantiles", SWITCH, &["categorical=false", "quantiles=5"]),
    ("munchausen", ["0", "0.9"], &[]),
    ("munchausen_temperature", ["0.03", "1"], &["munchausen=0.9"]),
    ("value_clip_range", ["inf", "1e-5"], &[]),
    ("dropped_quantiles", ["0", "2"], &["quantiles=5"]),
    ("batch_norm", SWITCH, &["simba=false", "pre_activation_norm=false"]),
    ("max_gradient_norm", ["inf", "1e-3"], &[]),
    ("convolutions", ["[[2, 3, 1]]", "[[2, 3, 2]]"], &[]),
    ("fit_convolutions", SWITCH, &["convolutions=[]"]),
    ("grid_convolution", ["[2, 2]", "[2, 3]"], &["convolutions=[]", "fit_convolutions=true"]),
    ("layers", ["[]", "['dense(3)']"], &["convolutions=[]"]),
    ("recurrent", ["lstm", "gru"], &SMALL_MEMORY),
    ("recurrent_width", ["4", "5"], &SMALL_MEMORY),
    ("hindsight_goals", ["0", "4"], &[]),
    ("max_image_size", ["0", "4"], &[]),
    ("scale_images", SWITCH, &["normalize_observations=false"]),
    ("hidden_layers", ["[8, 8]", "[8, 9]"], &[]),
    ("activation", ["relu", "tanh"], &[]),
    ("layer_norm", SWITCH, &[]),
    (
        "precision",
        ["f32", "bf16"],
        &["hidden_layers=[32, 32]", "n_steps=2", "minibatch_size=32", "n_envs=32", "whole_episodes=false"],
    ),
    ("orthogonal_init", SWITCH, &[]),
    ("replay_buffer_size", ["1000", "30"], &[]),
    ("replay_start_size", ["20", "30"], &[]),
    ("minibatch_size", ["16", "5"], &[]),
    ("update_frequency", ["2", "3"], &[]),
    ("gradient_steps", ["1", "2"], &[]),
    ("background_updates", SWITCH, &[]),
    ("return_steps", ["1", "2"], &[]),
    ("exploration", ["0.1", "0.9"], &[]),
    ("test_exploration", ["0", "0.9"], &[]),
    ("target_period_updates", ["2", "5"], &[]),
    ("huber_threshold", ["inf", "0.1"], &["categorical=false"]),
    ("double", SWITCH, &["learning_rate=0.1", "update_frequency=1", "hidden_layers=[32]"]),
    ("dueling", SWITCH, &[]),
    ("noisy", SWITCH, &[]),
    ("noise_sigma", ["0.5", "0.1"], &["noisy=true"]),
    ("prioritized", SWITCH, &[]),
    ("priority_exponent", ["0.5", "1"], &["prioritized=true"]),
    ("importance_exponent", ["0.5", "1"], &["prioritized=true"]),
    ("categorical", SWITCH, &CATEGORICAL),
    ("atoms", ["5", "7"], &CATEGORICAL),
    ("value_min", ["-10", "-5"], &CATEGORICAL),
    ("value_max", ["10", "5"], &CATEGORICAL),
    ("n_steps", ["8", "9"], &[]),
    ("gae_lambda", ["0.9", "0.5"], &["n_steps=8"]),
    ("q_lambda", ["0.9", "0.5"], &["n_steps=8"]),
    ("normalize_advantages", SWITCH, &[]),
    ("advantage_momentum", ["0", "0.9"], &["normalize_advantages=true"]),
    ("entropy_coefficient", ["0", "0.5"], &[]),
    ("value_coefficient", ["1", "0.01"], &[]),
    ("shared_layers", SWITCH, &[]),
    ("critic_learning_rate_factor", ["1", "3"], &["shared_layers=false"]),
    ("initial_log_std", ["0", "-1"], &[]),
    ("test_sampling", SWITCH, &[]),
    ("whole_episodes", SWITCH, &[]),
    ("epochs", ["1", "2"], &[]),
    ("clip_range", ["0.2", "1e-5"], &[]),
    ("offline", SWITCH, &[]),
    ("expectile", ["0.7", "0.9"], &[]),
    ("inverse_temperature", ["3", "1"], &[]),
    ("sarsa", SWITCH, &[]),
    ("max_kl", ["0.01", "0.001"], &[]),
    ("conjugate_gradient_steps", ["1", "3"], &[]),
    ("damping", ["0.1", "1"], &[]),
    ("polyak_rate", ["0.005", "0.5"], &["batch_norm=false"]),
    ("noise_decay", ["1", "0.15"], &[]),
    ("twin_critics", SWITCH, &[]),
    ("actor_period_updates", ["1", "2"], &[]),
    ("target_noise", ["0", "0.2"], &[]),
    ("target_noise_clip", ["0.5", "0.01"], &["target_noise=0.2"]),
    ("restart_exploration", SWITCH, &["exploration=linear(1, 0, 50)"]),
    ("saturation_penalty", ["0", "1"], &["learning_rate=0.1"]),
    ("initial_temperature", ["1", "0.1"], &[]),
    ("learn_temperature", SWITCH, &[]),
    ("target_entropy_per_axis", ["-1", "0.69"], &[]),
    ("grey", SWITCH, &[]),
    ("resize", ["0", "5"], &[]),
    ("frame_difference", SWITCH, &[]),
    ("time_feature", SWITCH, &[]),
    ("normalize_observations", SWITCH, &[]),
    ("frame_stack", ["1", "2"], &[]),
    ("reward_scale", ["1", "0.1"], &["normalize_rewards=false"]),
    ("normalize_rewards", SWITCH, &[]),
    ("return_scale", ["1", "10"], &["normalize_rewards=true", "categorical=false", "max_scaled_reward=inf"]),
    ("max_scaled_reward", ["inf", "0.1"], &["normalize_rewards=true", "categorical=false"]),
    ("unit_free", SWITCH, &["normalize_rewards=true"]),
    ("reward_clip", ["inf", "0.01"], &[]),
    ("episodic_lives", SWITCH, &[]),
    ("open_huge_bounds", SWITCH, &[]),
];
const OF_FACTS: [&str; 7] =
    ["sets", "picks", "privileged", "[limits]", "member_layers", "multiplier_learning_rate", "limit_margin"];
const CATEGORICAL: [&str; 4] = ["categorical=true", "atoms=11", "quantiles=0", "implicit_quantiles=false"];
const SMALL_MEMORY: [&str; 4] = ["recurrent=gru", "recurrent_width=4", "sequence_length=3", "burn_in_steps=1"];
const SWITCH: [&str; 2] = ["false", "true"];

/// What a short run has learned, and how it then acts.
fn outcome(builder: PresetBuilder<AnyAlgorithm>, environment: &EnvironmentFactory) -> impl PartialEq + use<> {
    let (mut experiment, states) = (silent(builder, environment), sample_states(environment, 20));
    experiment.train(100).unwrap();
    let mut preset = experiment.into_preset();
    let mut agent = preset.test_agent().unwrap();
    (agent.outputs(&states).unwrap(), agent.act(&states).unwrap(), preset.agent_mut().values(&states).unwrap())
}

#[test]
fn changing_any_setting_of_any_preset_changes_the_run() {
    let small = [
        "hidden_layers=[8, 8]",
        "n_envs=2",
        "n_steps=8",
        "minibatch_size=8",
        "replay_start_size=20",
        "resize=0",
        "offline=false",
    ];
    let mut ignored = Vec::new();
    for (family, agent) in Family::ALL.iter().flat_map(|&family| family.agents().map(move |agent| (family, agent))) {
        let is_continuous = acts_continuously(family, agent);
        let has_images = [Family::Atari, Family::Pixels].contains(&family);
        let dice = move || Ok(TimeLimit::new(Dice { family, is_continuous, random: Random::new(0), steps: 0 }, 12));
        let environment = EnvironmentFactory::new("Dice", dice).unwrap();
        let mut builder = with_any(family.preset(agent).unwrap().threads(1), &small);
        if family == Family::Atari {
            builder = builder.set("convolutions=[[2, 3, 1]]");
        }
        for key in builder.clone().config().unwrap().lines().filter_map(|line| line.split(' ').next()) {
            // This task has no set and no limit; `facts.rs` has those.
            if OF_FACTS.contains(&key) || key.is_empty() {
                continue;
            }
            let applies = match key {
                "convolutions" | "fit_convolutions" | "grid_convolution" | "grey" | "resize" | "max_image_size" => {
                    has_images
                }
                "scale_images" => family == Family::Pixels,
                "time_feature" => !has_images,
                "normalize_observations" => family != Family::Atari,
                // A task without goals refuses the one, and a run without a dataset the other.
                "hindsight_goals" | "offline" => false,
                // This task has no huge bound; `huge_bounds.rs` has one.
                "open_huge_bounds" => false,
                "precision" => has_bfloat16(),
                "initial_log_std" | "noise_color" | "target_entropy_per_axis" => is_continuous,
                "target_entropy_share" => !is_continuous,
                // This run starts from no model; `fine_tuning.rs` has those that do.
                "fine_tuning_steps" => false,
                "shared_layers" => agent != "trpo",
                _ => true,
            };
            let (_, values, needs) = CHANGES.iter().find(|(known, ..)| *known == key).expect(key);
            // SAC's critics are categorical if they have any atoms.
            let is_xqc = agent == "xqc" && (key.contains("quantiles") || key.contains("scale"));
            let builder = if is_xqc { builder.clone().set("atoms=0") } else { builder.clone() };
            let run = |value| outcome(with_any(builder.clone(), needs).set(&format!("{key}={value}")), &environment);
            if applies && run(values[0]) == run(values[1]) {
                ignored.push(format!("{family}/{agent}: {key}"));
            }
        }
    }
    assert_eq!(ignored.join("\n"), "");
}
