//! A preset that cites a source for its numbers has them.
//!
//! Each table is in our names and units. Beside a value stands the source's name for it, and the source's value where
//! the units differ. What a preset's comment gives as a departure is left out, unless a run of Breakout called for it.

use autodidact::presets::Family;
use autodidact::schedule::Schedule;
use toml::{Table, Value};

/// The wrappers that CleanRL, the RL Baselines3 Zoo and the Autonomous Learning Library (ALL) have in common.
const ATARI_PREPROCESSING: &str = "
    grey = true
    resize = 84
    frame_stack = 4
    reward_clip = 1
    episodic_lives = true
";

const NATURE_CNN: &str = "
    convolutions = [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
    hidden_layers = [512]
    activation = 'relu'
";

/// What dqn_atari.py, c51_atari.py and rainbow_atari.py share.
const CLEANRL_OFF_POLICY: &str = "
    steps = 10_000_000                  # total_timesteps
    n_envs = 1                          # num_envs
    discount_factor = 0.99              # gamma
    optimizer = 'adam'
    learning_rate_schedule = 'constant'
    replay_buffer_size = 1_000_000      # buffer_size
    replay_start_size = 80_000          # learning_starts
    minibatch_size = 32                 # batch_size
    update_frequency = 4                # train_frequency
    gradient_steps = 1
";

const CLEANRL_DQN: &str = "
    learning_rate = 1e-4
    optimizer_epsilon = 1e-8            # PyTorch's default
    target_period_updates = 250         # target_network_frequency = 1000 steps
    exploration = 'linear(1, 0.01, 10%)' # start_e, end_e, exploration_fraction
    return_steps = 1
";

const SB3_DQN_LOSS: &str = "
    huber_threshold = 1                 # smooth_l1_loss
    max_gradient_norm = 10              # max_grad_norm
";

const CLEANRL_C51: &str = "
    learning_rate = 2.5e-4
    optimizer_epsilon = 3.125e-4        # eps = 0.01 / batch_size
    max_gradient_norm = inf             # no clipping
    target_period_updates = 2500        # target_network_frequency = 10000 steps
    exploration = 'linear(1, 0.01, 10%)' # start_e, end_e, exploration_fraction
    return_steps = 1
    atoms = 51                          # n_atoms
    value_min = -10                     # v_min
    value_max = 10                      # v_max
";

const CLEANRL_RAINBOW: &str = "
    learning_rate = 6.25e-5
    optimizer_epsilon = 1.5e-4          # eps
    max_gradient_norm = inf             # no clipping
    target_period_updates = 2000        # target_network_frequency = 8000 steps
    exploration = 0                     # it lists start_e and end_e, but acts greedily
    return_steps = 3                    # n_step
    noise_sigma = 0.5                   # std_init
    priority_exponent = 0.5             # prioritized_replay_alpha
    importance_exponent = 'linear(0.4, 1)' # prioritized_replay_beta, annealed to 1
    atoms = 51                          # n_atoms
    value_min = -10                     # v_min
    value_max = 10                      # v_max
";

const CLEANRL_PQN: &str = "
    steps = 10_000_000                  # total_timesteps
    n_envs = 8                          # num_envs
    n_steps = 128                       # num_steps
    discount_factor = 0.99              # gamma
    q_lambda = 0.65
    learning_rate = 2.5e-4
    learning_rate_schedule = 'linear'   # anneal_lr
    max_gradient_norm = 10              # max_grad_norm
    epochs = 4                          # update_epochs
    minibatch_size = 256                # num_minibatches = 4
    exploration = 'linear(1, 0.01, 10%)' # start_e, end_e, exploration_fraction
    layer_norm = true
    orthogonal_init = true              # layer_init
";

/// What the `atari` entries of a2c.yml and ppo.yml share, over Stable-Baselines3's defaults.
const ZOO_ON_POLICY: &str = "
    steps = 10_000_000                  # n_timesteps
    discount_factor = 0.99              # gamma
    optimizer_epsilon = 1e-5            # eps
    max_gradient_norm = 0.5             # max_grad_norm
    entropy_coefficient = 0.01          # ent_coef
    shared_layers = true                # share_features_extractor
    orthogonal_init = true              # ortho_init
";

const ZOO_A2C: &str = "
    n_envs = 16
    n_steps = 5
    gae_lambda = 1
    learning_rate = 7e-4
    learning_rate_schedule = 'constant'
    optimizer = 'rmsprop_tf'            # RMSpropTFLike
    value_coefficient = 0.25            # vf_coef
    normalize_advantages = false        # normalize_advantage
";

const ZOO_PPO: &str = "
    n_envs = 8
    n_steps = 128
    gae_lambda = 0.95
    learning_rate = 2.5e-4              # lin_2.5e-4
    learning_rate_schedule = 'linear'
    optimizer = 'adam'
    value_coefficient = 0.5             # vf_coef
    normalize_advantages = true         # normalize_advantage
    epochs = 4                          # n_epochs
    minibatch_size = 256                # batch_size
    clip_range = 'linear(0.1, 0)'       # lin_0.1
";

const BASELINES_TRPO: &str = "
    n_envs = 8                          # timesteps_per_batch = 512, which is 8 × 64
    n_steps = 64
    discount_factor = 0.98              # gamma
    gae_lambda = 1                      # lam
    max_kl = 0.001
    conjugate_gradient_steps = 10       # cg_iters
    damping = 1e-3                      # cg_damping
    entropy_coefficient = 0             # entcoeff
    learning_rate = 1e-4                # vf_stepsize
    epochs = 3                          # vf_iters
    minibatch_size = 64                 # batch_size, in trpo_mpi.py
    normalize_advantages = true
";

const ALL_TEST_EXPLORATION: &str = "test_exploration = 0.001";

const ALL_DDQN: &str = "
    double = true
    dueling = true                      # nature_ddqn
    prioritized = true
    priority_exponent = 0.5             # alpha
    importance_exponent = 0.5           # beta
";

/// With its source's initial weights, `ddqn` did not learn Breakout.
const BREAKOUT_DDQN: &str = "orthogonal_init = true";

/// Tianshou's atari_iqn.py.
const TIANSHOU_IQN: &str = "
    quantiles = 8                       # online_sample_size, target_sample_size
    return_steps = 3                    # n_step
    learning_rate = 1e-4                # lr
    optimizer_epsilon = 1e-8            # PyTorch's default
";

/// What vac.py, vpg.py, vqn.py and vsarsa.py share.
const ALL_VANILLA: &str = "
    discount_factor = 0.99
    optimizer = 'adam'
    learning_rate_schedule = 'cosine'   # CosineAnnealingLR
";

const ALL_VANILLA_EPSILON: &str = "optimizer_epsilon = 1.5e-4 # eps";

const ALL_VAC: &str = "
    n_envs = 16
    n_steps = 1
    learning_rate = 1e-4                # lr_pi
    max_gradient_norm = 0.5             # clip_grad
    value_coefficient = 0.25            # value_loss_scaling
";

const ALL_VPG: &str = "
    n_envs = 1
    max_gradient_norm = 0.5             # clip_grad
    value_coefficient = 0.25            # value_loss_scaling
";

/// Ours: with vpg.py's numbers in their place, the return on Breakout stays near that of random play.
const BREAKOUT_VPG: &str = "
    n_steps = 128
    learning_rate = 2.5e-4
    optimizer_epsilon = 1e-5
    entropy_coefficient = 0.01
";

/// vsarsa.py has the same.
const ALL_VQN: &str = "
    n_envs = 64
    n_steps = 1
    epochs = 1
    learning_rate = 1e-3                # lr
    max_gradient_norm = inf             # no clipping
    steps = 10_000_000                  # final_exploration_step = 250000, which is 2.5% of these
    exploration = 'linear(1, 0.01, 2.5%)' # initial_exploration, final_exploration
";

/// The defaults that DDPG and SAC share, but for SAC's learning rate, which is the Zoo's for Pendulum.
const SB3_CONTINUOUS: &str = "
    discount_factor = 0.99              # gamma
    learning_rate = 1e-3
    replay_buffer_size = 1_000_000      # buffer_size
    update_frequency = 1                # train_freq
    gradient_steps = 1
    return_steps = 1                    # n_steps
    polyak_rate = 0.005                 # tau
";

const SB3_SAC: &str = "
    learn_temperature = true            # ent_coef = auto
    target_entropy_per_axis = -1        # target_entropy = auto
";

/// As in its authors' TD3.py.
const TD3: &str = "
    twin_critics = true
    actor_period_updates = 2            # policy_freq
    target_noise = 0.2                  # policy_noise
    target_noise_clip = 0.5             # noise_clip
";

const SOURCES: &[(Family, &str, &[&str])] = &[
    (Family::Atari, "dqn", &[ATARI_PREPROCESSING, NATURE_CNN, CLEANRL_OFF_POLICY, CLEANRL_DQN]),
    (Family::Atari, "dqn", &[SB3_DQN_LOSS, ALL_TEST_EXPLORATION]),
    (Family::Atari, "ddqn", &[ALL_DDQN, BREAKOUT_DDQN]),
    (Family::Atari, "c51", &[ATARI_PREPROCESSING, NATURE_CNN, CLEANRL_OFF_POLICY, CLEANRL_C51]),
    (Family::Atari, "rainbow", &[ATARI_PREPROCESSING, NATURE_CNN, CLEANRL_OFF_POLICY, CLEANRL_RAINBOW]),
    (Family::Atari, "iqn", &[TIANSHOU_IQN]),
    (Family::Atari, "pqn", &[ATARI_PREPROCESSING, NATURE_CNN, CLEANRL_PQN]),
    (Family::Atari, "a2c", &[ATARI_PREPROCESSING, NATURE_CNN, ZOO_ON_POLICY, ZOO_A2C]),
    (Family::Atari, "ppo", &[ATARI_PREPROCESSING, NATURE_CNN, ZOO_ON_POLICY, ZOO_PPO]),
    (Family::Atari, "trpo", &[BASELINES_TRPO]),
    (Family::Atari, "vac", &[ATARI_PREPROCESSING, ALL_VANILLA, ALL_VANILLA_EPSILON, ALL_VAC]),
    (Family::Atari, "vpg", &[ATARI_PREPROCESSING, ALL_VANILLA, ALL_VPG, BREAKOUT_VPG]),
    (Family::Atari, "vqn", &[ATARI_PREPROCESSING, ALL_VANILLA, ALL_VANILLA_EPSILON, ALL_VQN, ALL_TEST_EXPLORATION]),
    (Family::Atari, "vsarsa", &[ATARI_PREPROCESSING, ALL_VANILLA, ALL_VANILLA_EPSILON, ALL_VQN, ALL_TEST_EXPLORATION]),
    (Family::Continuous, "ddpg", &[SB3_CONTINUOUS]),
    (Family::Continuous, "sac", &[SB3_CONTINUOUS, SB3_SAC]),
    (Family::Continuous, "td3", &[TD3]),
];

/// One spelling for equal values: `1`, `1.0` and `constant` all parse as the same schedule.
fn spelling(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match text.parse::<Schedule>() {
        Ok(schedule) => schedule.to_string(),
        Err(_) => text,
    }
}

#[test]
fn every_preset_has_the_numbers_of_the_source_that_it_cites() {
    let mut differences: Vec<String> = Vec::new();
    for &(family, agent, sources) in SOURCES {
        let settings: Table = family.preset(agent).unwrap().config().unwrap().parse().unwrap();
        let cited: Table = sources.join("\n").parse().unwrap();
        for (key, value) in &cited {
            let (found, expected) = (spelling(&settings[key.as_str()]), spelling(value));
            if found != expected {
                differences.push(format!("{family}/{agent}: `{key}` is {found}, and its source has {expected}"));
            }
        }
    }
    assert_eq!(differences.join("\n"), "");
}
