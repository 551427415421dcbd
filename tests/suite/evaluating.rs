//! An `Evaluator`'s episodes, whether it plays them alone or in batches.

use autodidact::environments::{self, Action};
use autodidact::experiments::{Dataset, Evaluator, evaluate};
use autodidact::policies::TestAgent;
use autodidact::presets;

#[test]
fn batches_play_the_same_episodes_whatever_an_agent_remembers_or_draws() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    for (agent, setting) in
        [("ppo_lstm", "test_sampling=false"), ("ppo", "test_sampling=true"), ("dqn", "frame_stack=3")]
    {
        let agent = presets::named(agent, &cartpole).unwrap().set(setting).build().unwrap().test_agent().unwrap();
        let alone = evaluate(&agent, &cartpole, 11, 4, 1).unwrap();
        assert!(alone.std() > 0.0);
        assert_eq!(Evaluator::new(&cartpole).episodes(11, 4).n_envs(4).run(&agent).unwrap(), alone, "{setting}");
        assert_eq!(Evaluator::new(&cartpole).seeds(alone.seeds()).n_envs(20).run(&agent).unwrap(), alone, "{setting}");
    }
}

#[test]
fn a_recording_has_the_episodes_that_were_scored_and_an_endless_one_is_cut() {
    let (folder, car) = (tempfile::tempdir().unwrap(), environments::named("MountainCar-v0").unwrap());
    let rule =
        TestAgent::scripted(&car, |state, _| Action::Discrete(if state.observation.to_vec()[1] < 0.0 { 0 } else { 2 }))
            .unwrap();
    let scored = Evaluator::new(&car).seeds(0..5).record(&rule, &folder).unwrap();
    assert!(scored.min() > -130.0 && Dataset::load(&folder).unwrap().episodes().eq(scored.episodes().iter().copied()));
    let cut = Evaluator::new(&car.with_longest_episode(7)).n_envs(3).run(&rule).unwrap();
    assert!(cut.is_cut() && cut.episodes().len() == 1 && cut.mean() == -7.0 && cut.compare(&cut, "return").is_err());
}

#[cfg(feature = "cli")]
#[test]
fn the_command_writes_each_episode_and_pairs_a_baseline() {
    let shell = crate::shell::Shell::new();
    let result = shell.json("autodidact eval MountainCar-v0 random --baseline random --seeds 7,9 --out each.csv");
    assert_eq!(result["difference"]["interval"], serde_json::json!([0.0, 0.0]));
    assert_eq!(shell.read("each.csv"), b"seed,return,length\n7,-200.0,200.0\n9,-200.0,200.0\n");
}
