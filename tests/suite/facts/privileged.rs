use autodidact::Policy;
use autodidact::environments::probes::Fact;
use autodidact::environments::wrappers::MapObservations;
use autodidact::environments::{Space, State};

use super::{random_steps, refusal, stating, trained_on};
use crate::any_task::score;
use crate::exports::Exports;

#[test]
fn a_critic_values_what_no_actor_reads() {
    let (environment, mut exports) = (Fact::Privileged.environment().unwrap(), Exports::default());
    let states = [[-1.0, 1.0], [1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]].map(State::first);
    for (agent, steps, changes) in [
        ("ppo", 12_000, &[][..]),
        ("ppo", 12_000, &["shared_layers=true", "layers=['parts(sensor=dense(8), luck=[])']"]),
        ("ppo_lstm", 12_000, &["layers=['dense(8)']"]),
        ("sac", 2500, &["shared_layers=true"]),
        ("dqn", 4000, &[]),
    ] {
        let (preset, name) = (trained_on(Fact::Privileged, agent, steps, changes), format!("{agent} {changes:?}"));
        let mut tested = preset.test_agent().unwrap();
        let (outputs, values) = (tested.outputs(&states).unwrap(), tested.values(&states).unwrap());
        assert!(outputs.row(0) == outputs.row(1) && outputs.row(2) == outputs.row(3), "{name}");
        assert_eq!(tested.act(&states).unwrap(), [1, 1, 0, 0].map(Into::into), "{name}");
        let is_known = approx::abs_diff_eq!(&values[..], &[0.0, 2.0, 0.0, 2.0][..], epsilon = 0.25);
        assert!(is_known || agent == "dqn", "{name}: {values:?}");
        assert!(exports.add_with(&name, &preset, &environment, random_steps(Fact::Privileged)));
    }
    exports.assert_all_agree();
}

#[test]
fn a_policy_and_a_test_do_without_the_privileged_part() {
    let preset = trained_on(Fact::Privileged, "ppo", 4000, &[]);
    let mut policy = Policy::from_bytes(&preset.policy().unwrap().to_bytes().unwrap()).unwrap();
    assert_eq!(policy.privileged_parts(), ["luck"]);
    for (sensor, answer) in [(-1.0_f32, 0), (1.0, 1)] {
        assert_eq!(policy.act(&[sensor]).unwrap(), &answer.into());
        assert_eq!(policy.act_on_parts(&[("sensor", (&[sensor]).into())], None).unwrap(), &answer.into());
        assert_eq!(policy.act_on(&State::first([sensor])).unwrap(), &answer.into());
    }
    let environment = Fact::Privileged.environment().unwrap();
    let sensor_alone =
        |inner| Ok(MapObservations::new(inner, |seen, _| Ok([seen.to_vec()[1]].into())).with_space(Space::vector(1)));
    assert_eq!(score(&preset, &environment.clone().wrap(sensor_alone).unwrap()), score(&preset, &environment));
    let error = preset.test_agent().unwrap().values(&[State::first([1.0])]).unwrap_err().to_string();
    assert!(error.contains("values need observations that have them"), "{error}");
    assert!(stating(Fact::Privileged, "ppo").build().unwrap().agent_mut().act_one(&State::first([1.0])).is_err());
    assert!(refusal(stating(Fact::Privileged, "ppo").set("privileged=luck,sensor")).contains("nothing to act on"));
}
