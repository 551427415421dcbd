use autodidact::environments::probes::Fact;
use autodidact::environments::wrappers::{ActionRepeat, TimeLimit};
use autodidact::environments::{Action, Environment, EnvironmentFactory, Space, State, Transition};
use autodidact::experiments::evaluate;
use autodidact::memory::ReplayBuffer;
use autodidact::ndarray::array;
use autodidact::random::Random;
use autodidact::studies::{Runner, Search, Values};
use autodidact::{Experiment, Result, presets};

use super::{refusal, stating, trained_on};
use crate::support::{quick, silent};

#[test]
fn the_action_comes_to_just_under_the_limit() {
    let environment = Fact::Limit.environment().unwrap();
    let runs = [("ppo", 60_000, &[][..]), ("sac", 20_000, &["hidden_layers=[16]", "update_frequency=2"][..])];
    for (agent, steps, changes) in runs {
        let policy = trained_on(Fact::Limit, agent, steps, changes).policy().unwrap();
        let test = evaluate(&policy.test_agent(autodidact::Device::Cpu).unwrap(), &environment, 100, 0, 1).unwrap();
        assert!(test.keeps_limits() && test.limits()[0].mean > 0.15, "{agent}: {test}");
        assert!(test.to_string().contains("the limit of 0.25 on `cost` is kept, at 0."), "{test}");
    }
}

#[test]
fn a_model_that_breaks_a_limit_is_said_to_and_is_never_the_best() {
    let (environment, folder) = (Fact::Limit.environment().unwrap(), tempfile::tempdir().unwrap());
    for (most, is_kept) in [(-2.0, false), (2.0, true)] {
        let preset = quick(stating(Fact::Limit, "ppo")).set(&format!("limits={{cost={most}}}")).build().unwrap();
        let run = folder.path().join(is_kept.to_string());
        let builder = Experiment::builder(preset, &environment).run_dir(&run).quiet().eval_every(48, 2);
        let mut experiment = builder.stop_at_score(-5.0).stop_without_improvement(2).build().unwrap();
        assert_eq!(experiment.train(480).unwrap().steps, if is_kept { 48 } else { 480 });
        let test = experiment.test(3).unwrap();
        assert_eq!((test.keeps_limits(), test.to_string().contains("on `cost` is BROKEN")), (is_kept, !is_kept));
        assert_eq!(run.join("best.safetensors").exists(), is_kept);
        let logs = std::fs::read_to_string(run.join("progress.csv")).unwrap();
        assert!(
            ["rollout/limits/cost", "train/multipliers/cost", "test/limits/cost"]
                .iter()
                .all(|name| logs.contains(name))
        );
    }
}

#[test]
fn a_search_prefers_a_candidate_that_keeps_the_limit() {
    let (environment, folder) = (Fact::Limit.environment().unwrap(), tempfile::tempdir().unwrap());
    let builder = stating(Fact::Limit, "ppo").steps(30_000).set("n_steps=8").set("learning_rate=1e-3");
    let search = Search::new(builder, &environment).vary("multiplier_learning_rate", Values::list(["0", "0.05"]));
    let runner = Runner::new().logdir(folder.path()).quiet().test_episodes(5);
    let found = search.population(2).generations(1).scoring_seeds(1).check_seeds(1).run(&runner).unwrap();
    let [first, second] = &found.candidates[..] else { panic!("{:?}", found.candidates) };
    assert!(first.mean < second.mean && [first.broken_limits, second.broken_limits] == [0, 1], "{first:?} {second:?}");
}

/// Its `cost` is the number of its step, and its flag `hot` is set in the first of every four.
struct Counter(u32);

impl Environment for Counter {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        self.0 = 0;
        Ok(State::first([0.0]))
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        self.0 += 1;
        let mut state = State::running([0.0], 0.0).with_info("cost", self.0);
        state.info.set_flag("hot", self.0 % 4 == 1);
        Ok(state)
    }
}

#[test]
fn the_costs_of_repeated_steps_all_count() {
    let environment =
        EnvironmentFactory::new("Counter", || ActionRepeat::new(TimeLimit::new(Counter(0), 8), 4)).unwrap();
    let test = silent(presets::named("ppo", &environment).unwrap().set("limits={cost=9, hot=0}"), &environment)
        .test(1)
        .unwrap();
    assert_eq!(Vec::from_iter(test.limits().iter().map(|own| (own.mean, own.is_kept()))), [(4.5, true), (0.25, false)]);
}

#[test]
fn a_summed_column_is_discounted_as_the_reward_is() {
    let mut replay = ReplayBuffer::new(&Space::vector(1), &Space::discrete(2), 4, 1, 0.5).unwrap().with_return_steps(3);
    replay.add_summed_column("cost", 1).unwrap();
    for step in 1..=7 {
        let (value, next) = (step as f32, if step == 5 { State::truncated } else { State::running });
        let state = if step == 6 { State::first([value]) } else { State::running([value], 0.0) };
        replay.set_column("cost", array![[value]]).unwrap();
        replay.store(&[Transition::new(state, 0.into(), next([value + 1.0], value))]).unwrap();
    }
    let batch = replay.sample(40, &mut Random::new(0)).unwrap();
    assert!(batch.column("cost").unwrap().iter().eq(&batch.rewards) && batch.rewards.contains(&6.5));
}

#[test]
fn limits_that_cannot_be_kept_are_refused() {
    let environment = Fact::Limit.environment().unwrap();
    for agent in ["ppo", "sac"] {
        let error = silent(stating(Fact::Limit, agent).set("limits={cots=1}"), &environment)
            .train(100)
            .unwrap_err()
            .to_string();
        assert!(error.contains("`limits` needs `cots` in the `info`") && error.contains("`cost`"), "{error}");
    }
    for agent in ["a2c", "trpo", "td3"] {
        let error = refusal(stating(Fact::Limit, agent));
        assert!(error.contains(&format!("`{agent}` cannot keep `limits`; ppo, ppo_lstm, sac")), "{error}");
    }
    assert!(refusal(stating(Fact::Limit, "ppo").set("limits={cost=nan}")).contains("must be a finite number"));
}

#[test]
fn a_model_without_limits_starts_a_run_that_has_them_and_their_settings_act() {
    let (environment, file) = (Fact::Limit.environment().unwrap(), tempfile::NamedTempFile::new().unwrap());
    for agent in ["ppo", "sac"] {
        quick(presets::named(agent, &environment).unwrap()).build().unwrap().save(&file).unwrap();
        let weights = |change: &str| {
            let builder = stating(Fact::Limit, agent).set("limits={cost=0.01}").set("fine_tuning_steps=0").set(change);
            let mut experiment = silent(builder.weights_from(&file), &environment);
            experiment.train(800).unwrap();
            experiment.into_preset().agent_mut().acting_network().unwrap().parameters().unwrap()
        };
        let usual = weights("limit_margin=0.3");
        assert!(usual != weights("limit_margin=1") && usual != weights("multiplier_learning_rate=0.5"), "{agent}");
    }
}
