use autodidact::environments::probes::Fact;
use autodidact::environments::wrappers::MapObservations;
use autodidact::environments::{EnvironmentFactory, Observation, Space, State};
use autodidact::presets;
use autodidact::random::Random;

use super::{assert_solved, random_steps, refusal, stating, trained_on};
use crate::any_task::{SHORT_GRU, score, trained};
use crate::exports::Exports;

const FAST: &[&str] = &["learning_rate=3e-3"];

#[test]
fn a_set_is_read() {
    let named = ["layers=['parts(things=[dense(16), relu, pool, dense(32), relu], wanted=[])']", "learning_rate=3e-3"];
    let stacked = ["frame_stack=2", "learning_rate=3e-3"];
    assert_solved(
        Fact::Set,
        &[("ppo", 12_000, &named), ("ppo", 12_000, &stacked), ("dqn", 6000, FAST), ("sac", 3000, FAST)],
    );
}

#[test]
fn a_member_is_picked_by_every_kind_of_agent() {
    let on_policy = ["ppo", "a2c", "trpo", "pqn"].map(|agent| (agent, 12_000, FAST));
    let off_policy = ["dqn", "rainbow", "iqn", "sac", "xqc"].map(|agent| (agent, 3000, FAST));
    assert_solved(
        Fact::Pick,
        &[&on_policy[..], &off_policy, &[("dqn", 3000, SHORT_GRU), ("ppo_lstm", 12_000, FAST)]].concat(),
    );
}

#[test]
fn a_pick_may_be_one_part_of_an_action() {
    assert_solved(Fact::CompoundPick, &[("ppo", 16_000, FAST), ("dqn", 8000, FAST), ("sac", 5000, FAST)]);
}

fn state_of(things: &[[f32; 3]]) -> State {
    let space = Fact::Pick.environment().unwrap().observation_space().clone();
    State::first(space.observation([("wanted", [1.0].into()), ("things", Observation::set(things).unwrap())]).unwrap())
}

#[test]
fn shuffling_the_members_permutes_the_picks_and_changes_nothing_else() {
    let mut random = Random::new(0);
    for agent in ["ppo", "rainbow", "sac"] {
        let mut agent = trained_on(Fact::CompoundPick, agent, 400, &[]).test_agent().unwrap();
        for count in 1..=6 {
            let (things, mut order) =
                (Vec::from_iter((0..count).map(|_| [(); 3].map(|()| random.normal()))), Vec::from_iter(0..count));
            random.shuffle(&mut order);
            let shuffled = Vec::from_iter(order.iter().map(|&place| things[place]));
            let [before, after] = [&things, &shuffled].map(|things| agent.act_one(&state_of(things)).unwrap());
            assert_eq!([after.choices()[0], order[after.choices()[1]]], before.choices());
        }
    }
    let mut agent = trained_on(Fact::Pick, "ppo", 400, &[]).test_agent().unwrap();
    let things = [[1.0, -1.0, 0.3], [-1.0, 1.0, 2.0], [-1.0, -1.0, -0.7]];
    let states = [state_of(&things), state_of(&[things[2], things[0], things[1]])];
    let (chances, values) = (agent.probabilities(&states).unwrap(), agent.values(&states).unwrap());
    let expected = [2, 0, 1, 3, 4, 5].map(|place| chances[[0, place]]);
    approx::assert_abs_diff_eq!(&chances.row(1).to_vec()[..], &expected[..], epsilon = 1e-6);
    approx::assert_abs_diff_eq!(values[0], values[1], epsilon = 1e-5);
    assert!(expected[3..] == [0.0; 3] && expected[0] != expected[1]);
}

/// `Fact::Pick` with its set as a box that is padded with zeros, and in other units.
fn padded(unit: f32) -> EnvironmentFactory {
    let space =
        Space::dictionary([("wanted", Space::vector(1)), ("things", Space::floats(&[6, 3], f32::MIN, f32::MAX))]);
    let pad = move |seen: Observation, _: &mut Random| {
        let values = seen.to_vec();
        let things = values[1..].chunks(4).flat_map(|row| &row[..3]).map(|value| unit * value);
        Ok(Vec::from_iter([values[0]].into_iter().chain(things)).into())
    };
    Fact::Pick
        .environment()
        .unwrap()
        .wrap(move |inner| Ok(MapObservations::new(inner, pad).with_space(space.clone())))
        .unwrap()
}

#[test]
fn a_padded_box_is_learned_as_the_set_is_in_any_units_and_exports() {
    let weights = |environment: &EnvironmentFactory| {
        trained("ppo", environment, 2000, &["picks=things"]).agent_mut().acting_network().unwrap().parameters().unwrap()
    };
    let of_set = weights(&Fact::Pick.environment().unwrap());
    assert!(weights(&padded(1.0)) == of_set && weights(&padded(1024.0)) == of_set);
    let (environment, mut exports) = (padded(1.0), Exports::default());
    let (mut instance, mut steps) = (environment.make().unwrap(), random_steps(Fact::Pick));
    for (step, seed) in steps.iter_mut().zip(0..) {
        (step.state, step.next) = (instance.reset(seed).unwrap(), instance.step(&step.action).unwrap());
    }
    assert!(exports.add_with("padded", &trained("ppo", &environment, 2000, &["picks=things"]), &environment, steps));
    exports.assert_all_agree();
}

#[test]
fn a_model_plays_with_more_members_than_it_was_trained_on() {
    let (preset, larger) = (trained_on(Fact::Pick, "ppo", 12_000, FAST), Fact::Pick.with_members(12).unwrap());
    assert!(score(&preset.resized(&larger).unwrap(), &larger) > 0.95);
    let error = preset.resized(&Fact::CompoundPick.with_members(12).unwrap()).unwrap_err().to_string();
    assert!(error.contains("set of up to 6") && error.contains("set of up to 12"), "{error}");
}

#[test]
fn a_policy_takes_the_members_alone() {
    let mut policy = trained_on(Fact::Pick, "ppo", 12_000, FAST).policy().unwrap();
    let mut act = |things: &[f32]| {
        policy.act_on_parts(&[("things", things.into()), ("wanted", (&[1.0_f32]).into())], None).cloned()
    };
    assert_eq!(act(&[-1.0, 1.0, 0.0, 1.0, 1.0, 0.0]).unwrap(), 1.into());
    for (things, cause) in [
        (&[][..], "the action picks from `things`, which is empty"),
        (&[1.0; 21], "the part `things`: it has 7 members, and its limit is 6"),
        (&[1.0; 4], "the part `things`: its 4 values are not members of 3 each"),
    ] {
        let error = act(things).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn what_does_not_fit_a_set_is_refused_with_its_name() {
    let space = Fact::Set.environment().unwrap().observation_space().clone();
    let error = space.observation([("things", Observation::set([[0.0; 3]; 7]).unwrap())]).unwrap_err();
    assert_eq!(error.to_string(), "the part `things`: it has 7 members, and its limit is 6");
    let mut preset = stating(Fact::Pick, "ppo").build().unwrap();
    let error = preset.agent_mut().act_one(&state_of(&[])).unwrap_err().to_string();
    assert!(error.contains("`things`, which is empty"), "{error}");
    assert_eq!(preset.agent_mut().act_one(&state_of(&[[0.0; 3]])).unwrap(), 0.into());
    for (builder, cause) in [
        (stating(Fact::Set, "ppo").set("sets=wanted"), "`sets` names `wanted`, which is f32 (1); a set is a box"),
        (stating(Fact::Pick, "ppo").set("privileged=things"), "cannot pick from `things`, which is privileged"),
        (stating(Fact::CompoundPick, "ppo").set("picks={thign='things'}"), "did you mean `thing`"),
        (stating(Fact::CompoundPick, "ppo").set("picks={thign=things}"), "did you mean `thing`"),
        (
            stating(Fact::Pick, "ppo").set("layers=['parts(wanted=[])']"),
            "needs `things` to be a set that `parts` has read",
        ),
        (stating(Fact::Set, "ppo").set("layers=['parts(things=[gru(4)])']"), "put `pool` before it"),
        (
            presets::named("ppo", &Fact::CompoundPick.with_members(2).unwrap()).unwrap().set("picks=things"),
            "say which picks",
        ),
    ] {
        let error = refusal(builder);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn member_layers_are_the_layers_of_each_member() {
    let mut preset = stating(Fact::Pick, "ppo").set("member_layers=[5, 7]").set("activation=relu").build().unwrap();
    let layers = preset.agent_mut().acting_network().unwrap().describe();
    assert!(
        layers.contains("things=[dense(5), relu, dense(7), relu]") && layers.contains("pick([things=6], 7,"),
        "{layers}"
    );
}
