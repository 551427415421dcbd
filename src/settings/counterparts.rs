//! What Stable-Baselines3 and the Autonomous Learning Library call our settings.

use crate::Error;

/// Their name, ours, and what else differs. Where a name has several, the first that the agent has is meant.
const COUNTERPARTS: &[(&str, &str, &str)] = &[
    ("total_timesteps", "steps", ""),
    ("gamma", "discount_factor", ""),
    ("lr", "learning_rate", ""),
    ("batch_size", "minibatch_size", ""),
    ("max_grad_norm", "max_gradient_norm", ""),
    ("clip_grad", "max_gradient_norm", ""),
    ("optimizer_class", "optimizer", ""),
    ("use_rms_prop", "optimizer", ", which takes a name such as `rmsprop`"),
    ("rms_prop_eps", "optimizer_epsilon", ""),
    ("policy_kwargs", "hidden_layers", " for `net_arch`; each of its other keys is a setting of its own"),
    ("net_arch", "hidden_layers", ""),
    ("activation_fn", "activation", ""),
    ("ortho_init", "orthogonal_init", ""),
    ("log_std_init", "initial_log_std", ""),
    ("share_features_extractor", "shared_layers", ""),
    ("n_epochs", "epochs", ""),
    ("lam", "gae_lambda", ""),
    ("normalize_advantage", "normalize_advantages", ""),
    ("clip_range_vf", "value_clip_range", ""),
    ("ent_coef", "entropy_coefficient", ""),
    ("ent_coef", "initial_temperature", ", which stays fixed if `learn_temperature` is false"),
    ("entropy_loss_scaling", "entropy_coefficient", ""),
    ("vf_coef", "value_coefficient", ""),
    ("value_loss_scaling", "value_coefficient", ""),
    ("buffer_size", "replay_buffer_size", ""),
    ("learning_starts", "replay_start_size", ""),
    ("train_freq", "update_frequency", ", which counts the steps of all parallel environments"),
    ("n_steps", "return_steps", ""),
    ("n_sampled_goal", "hindsight_goals", ""),
    ("tau", "polyak_rate", ""),
    ("target_update_interval", "target_period_updates", ", which counts updates and not steps"),
    ("target_update_frequency", "target_period_updates", ""),
    ("exploration_initial_eps", "exploration", SCHEDULE),
    ("exploration_final_eps", "exploration", SCHEDULE),
    ("exploration_fraction", "exploration", SCHEDULE),
    ("initial_exploration", "exploration", SCHEDULE),
    ("final_exploration", "exploration", SCHEDULE),
    ("final_exploration_step", "exploration", SCHEDULE),
    ("policy_delay", "actor_period_updates", ""),
    ("target_policy_noise", "target_noise", ""),
    ("target_entropy", "target_entropy_per_axis", ", which is divided by the number of axes"),
    ("norm_obs", "normalize_observations", ""),
    ("norm_reward", "normalize_rewards", ""),
    ("clip_reward", "reward_clip", ""),
    ("n_stack", "frame_stack", ""),
];
const SCHEDULE: &str = ", a schedule such as `linear(1, 0.05, 10%)`";

/// The error for a `key` that `settings` lacks. It gives our name for another library's setting.
pub(super) fn unknown_key(subject: String, key: &str, settings: &toml::Table) -> Error {
    let counterparts = || COUNTERPARTS.iter().filter(|(theirs, ..)| *theirs == key);
    match counterparts().find(|(_, ours, _)| settings.contains_key(*ours)) {
        Some((_, ours, remark)) => Error::invalid(format!("{subject}; here it is `{ours}`{remark}")),
        // Another library's name is no misspelling, so a similar name of ours would be a wrong suggestion.
        None if counterparts().next().is_some() => Error::unknown(subject, "", settings.keys()),
        None => Error::unknown(subject, key, settings.keys()),
    }
}
