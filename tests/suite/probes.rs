//! The probes' values are true, and agents learn them.

use approx::assert_abs_diff_eq;
use autodidact::environments::probes::{Kind, Lottery, Probe};
use autodidact::environments::{self, Action, EnvironmentFactory};
use autodidact::presets::classic_control;
use autodidact::{Experiment, Preset};

#[path = "../../examples/quantiles/agent.rs"]
mod written_outside;

const DISCOUNT: f64 = 0.9;

fn trained(preset: Preset, env: &EnvironmentFactory) -> Experiment {
    let steps = preset.steps();
    let mut experiment = Experiment::builder(preset, env).without_files().quiet().build().unwrap();
    experiment.train(steps).unwrap();
    experiment
}

#[test]
fn playing_the_best_actions_earns_the_stated_values() {
    for probe in Probe::all_discrete().chain(Probe::all_continuous()) {
        let (env, cases) = (probe.environment().unwrap(), probe.cases(DISCOUNT));
        environments::check(&env).unwrap();
        let index_of = |state: &environments::State| {
            let sight = (&state.observation, &state.legal_actions);
            cases.iter().position(|case| (&case.state.observation, &case.state.legal_actions) == sight).unwrap()
        };
        let any_action = if env.action_space().choices().is_some() { Action::Discrete(0) } else { vec![0.3].into() };
        let (mut task, mut visited) = (env.make().unwrap(), vec![false; cases.len()]);
        for seed in 0..20 {
            let mut state = task.reset(seed).unwrap();
            while !state.done {
                visited[index_of(&state)] = true;
                let case = &cases[index_of(&state)];
                state = task.step(case.best_action.as_ref().unwrap_or(&any_action)).unwrap();
                let future = if state.mask == 0.0 { 0.0 } else { DISCOUNT as f32 * cases[index_of(&state)].value };
                assert_abs_diff_eq!(case.value, state.reward + future, epsilon = 1e-5);
            }
        }
        assert!(!visited.contains(&false), "{probe:?}");
    }
}

#[test]
fn the_endless_probe_is_cut_at_8_and_an_illegal_action_is_an_error() {
    let mut endless = Probe::discrete(Kind::Endless).environment().unwrap().make().unwrap();
    endless.reset(0).unwrap();
    let states: Vec<_> = std::iter::from_fn(|| endless.step(&Action::Discrete(0)).ok()).take(20).collect();
    assert_eq!((states.len(), states[7].done, states[7].mask), (8, true, 1.0));
    assert_abs_diff_eq!(Probe::discrete(Kind::Endless).cases(0.98)[0].value, 50.0, epsilon = 1e-4);

    let mut masked = Probe::discrete(Kind::IllegalAction).environment().unwrap().make().unwrap();
    let flags = (0..20).find_map(|seed| masked.reset(seed).and_then(|_| masked.step(&0.into())).unwrap().legal_actions);
    assert_eq!(flags, Some(vec![true, false]));
    assert!(masked.step(&1.into()).unwrap_err().to_string().contains("illegal"));
}

/// An illegal action would end training with an error, and bootstrapping from one would turn a value of −0.9 into 0.9.
#[test]
fn dqn_learns_the_values_and_best_legal_actions_of_every_probe() {
    for probe in Probe::all_discrete() {
        let env = probe.environment().unwrap();
        let builder = classic_control::dqn().env(&env).steps(4000).hyperparameters(|h| {
            (h.discount_factor, h.replay_start_size, h.target_period_updates) = (DISCOUNT, 200, 25);
            (h.hidden_layers, h.learning_rate, h.update_frequency) = (vec![32], 5e-3, 1);
            // Longer returns would reach these tasks' ends without ever bootstrapping.
            h.return_steps = 1;
        });
        let mut experiment = trained(builder.build().unwrap(), &env);
        experiment.test(20).unwrap();
        let mut preset = experiment.into_preset();
        for case in probe.cases(DISCOUNT) {
            let learned = preset.agent_mut().values(std::slice::from_ref(&case.state)).unwrap();
            for (learned, truth) in learned.iter().zip(&case.action_values) {
                assert!(truth.is_none_or(|truth| (learned - truth).abs() < 0.02), "{probe:?}: {learned}, {truth:?}");
            }
            let chosen = preset.test_agent().unwrap().act_one(&case.state).unwrap();
            assert!(case.best_action.is_none_or(|best| best == chosen), "{probe:?}: {chosen}");
        }
    }
}

#[test]
fn quantile_agents_learn_the_lotterys_distribution_of_returns() {
    let env = Lottery::environment().unwrap();
    environments::check(&env).unwrap();
    for builder in [classic_control::qrdqn(), classic_control::iqn()] {
        let builder = builder.env(&env).steps(20_000).hyperparameters(|h| {
            (h.discount_factor, h.hidden_layers, h.quantiles, h.return_steps) = (0.5, vec![32, 32], 4, 1);
            // A wider threshold would draw the quantiles towards the mean.
            (h.huber_threshold, h.exploration) = (0.01, "1".parse().unwrap());
        });
        let preset = trained(builder.set("normalize_rewards=false").build().unwrap(), &env).into_preset();
        for (step, case) in Lottery::cases(0.5).into_iter().enumerate() {
            let mut agent = preset.test_agent().unwrap();
            let learned = agent.outputs(std::slice::from_ref(&case.state)).unwrap();
            let truth =
                (0..8).map(|output| Lottery::quantile(step, output / 4, (output % 4) as f32 / 4.0 + 0.125, 0.5));
            assert_abs_diff_eq!(learned.as_slice().unwrap(), &Vec::from_iter(truth)[..], epsilon = 0.15);
            assert!(case.best_action.is_none_or(|best| best == agent.act_one(&case.state).unwrap()));
        }
    }
}

/// The best action keeps its value. The other, which pays 1 less, is worth 1 less and its clipped log-probability times α.
#[test]
fn munchausen_targets_widen_the_gap_between_actions_for_every_form_of_return() {
    let probe = Probe::discrete(Kind::RewardByAction);
    let (env, state) = (probe.environment().unwrap(), probe.cases(DISCOUNT).remove(0).state);
    for builder in [classic_control::dqn(), classic_control::c51(), classic_control::iqn()] {
        let builder = builder.env(&env).steps(4000).set("normalize_rewards=false").hyperparameters(|h| {
            (h.munchausen, h.hidden_layers, h.learning_rate, h.replay_start_size) = (0.5, vec![16], 1e-2, 200);
            (h.value_min, h.value_max) = (-2.0, 2.0);
        });
        let values =
            trained(builder.build().unwrap(), &env).into_preset().agent_mut().values(std::slice::from_ref(&state));
        assert_abs_diff_eq!(values.unwrap().as_slice().unwrap(), &[-0.5, 1.0][..], epsilon = 0.03);
    }
}

#[test]
fn a_quantile_agent_of_under_80_lines_with_its_loss_on_the_tape_passes_the_probes() {
    assert!(include_str!("../../examples/quantiles/agent.rs").lines().count() < 80);
    let probes = Probe::all_discrete().map(|probe| (probe.environment().unwrap(), probe.cases(DISCOUNT), 0.03));
    for (env, cases, tolerance) in probes.chain([(Lottery::environment().unwrap(), Lottery::cases(DISCOUNT), 0.1)]) {
        let builder = classic_control::dqn().env(&env).steps(6000).hyperparameters(|h| {
            (h.discount_factor, h.replay_start_size, h.target_period_updates) = (DISCOUNT, 200, 25);
            (h.hidden_layers, h.learning_rate, h.update_frequency, h.return_steps) = (vec![32], 5e-3, 1, 1);
        });
        let preset = builder.with_algorithm("outside", written_outside::Settings).build().unwrap();
        let mut agent = trained(preset, &env).preset().test_agent().unwrap();
        for case in cases {
            let learned = agent.action_values(std::slice::from_ref(&case.state)).unwrap();
            let is_near =
                |(learned, truth): (&f32, &Option<f32>)| truth.is_none_or(|truth| (learned - truth).abs() < tolerance);
            assert!(learned.iter().zip(&case.action_values).all(is_near), "{}: {learned}", env.name());
            assert!(case.best_action.is_none_or(|best| best == agent.act_one(&case.state).unwrap()), "{}", env.name());
        }
    }
}
