//! The bonus for novelty finds what random play does not, in any units, and resumes.

use autodidact::checkpoint::Snapshot;
use autodidact::environments::VectorEnvironment;
use autodidact::presets;

use crate::any_task::{score, trained};
use crate::support::{model_bytes, quick};
use crate::toy_tasks::lock;

#[test]
fn a_lock_is_opened_with_the_bonus_and_not_without() {
    let environment = lock(1.0);
    for (agent, steps) in [("ppo", 60_000), ("dqn", 30_000)] {
        let scores = ["novelty=linear(1, 0, 80%)", "novelty=0"]
            .map(|setting| score(&trained(agent, &environment, steps, &[setting]), &environment));
        assert_eq!(scores, [1.0, 0.0], "{agent}");
    }
}

#[test]
fn the_bonus_is_the_same_in_any_units_and_after_a_resume() {
    for agent in ["ppo", "rainbow", "sac"] {
        let actions = |unit: f32, interrupt_at| {
            let environment = lock(unit);
            let fresh =
                || quick(presets::named(agent, &environment).unwrap()).set("novelty=1").threads(1).build().unwrap();
            let (mut preset, mut envs, mut all) =
                (fresh(), VectorEnvironment::new(&environment, 2, 0).unwrap(), Vec::new());
            for step in 0..300 {
                if Some(step) == interrupt_at {
                    let snapshot = Snapshot::of(preset.agent_mut()).unwrap();
                    preset = fresh();
                    snapshot.restore(preset.agent_mut()).unwrap();
                }
                let actions = preset.agent_mut().act(envs.states()).unwrap();
                all.extend(actions.clone());
                preset.agent_mut().observe(envs.step(actions).unwrap()).unwrap();
            }
            (all, model_bytes(&preset))
        };
        let plain = actions(1.0, None);
        assert!(plain == actions(1.0, Some(137)), "{agent}");
        assert!(plain.0 == actions(1024.0, None).0, "{agent}");
    }
}

#[test]
fn an_offline_agent_and_a_negative_weight_are_refused() {
    let refusal =
        |agent, setting| presets::named(agent, &lock(1.0)).unwrap().set(setting).build().unwrap_err().to_string();
    assert_eq!(refusal("iql", "novelty=1"), "`iql` never explores, so it cannot have `novelty`");
    assert_eq!(refusal("ppo", "novelty=-1"), "`novelty` is -1; it must be from 0 to 1000");
}
