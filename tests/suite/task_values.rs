//! A `Policy` takes and gives its task's own values, and needs a mask if it was trained with them.
//!
//! `python/tests/test_exports.py` holds it to that for spaces of every kind.

use std::path::Path;

use autodidact::environments::probes::{Challenge, Kind, Probe};
use autodidact::environments::{Action, Observation, State};
use autodidact::presets::classic_control;
use autodidact::random::Random;
use autodidact::{Policy, Preset};

use crate::support::{quick, silent};

/// The policy that the first release exported for a Python task, and the one that its model gives now.
fn stored(run: &str) -> [Policy; 2] {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/df129d9/python").join(run);
    let files = [Policy::load(folder.join("policy.safetensors")), Preset::load(folder).unwrap().policy()];
    files.map(|policy| Policy::from_bytes(&policy.unwrap().to_bytes().unwrap()).unwrap())
}

fn message(result: autodidact::Result<&Action>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn choices_are_counted_from_their_start_except_in_a_policy_of_the_first_release() {
    let [mut old, mut new] = stored("offsets");
    for option in 0..5 {
        let one_hot = Observation::one_hot(option, 5);
        let choice = old.act(&one_hot).unwrap().discrete().unwrap();
        assert!(choice < 3);
        assert_eq!(new.act(&[option as f32 - 2.0]).unwrap(), &Action::Discrete(3 + choice));
        assert_eq!(new.act_on(&State::first(one_hot.clone())).unwrap(), &Action::Discrete(choice));
        assert!(message(new.act(&one_hot)).contains("give an `Environment`'s state to `act_on`"));
    }
    for value in [1.7, 3.0, -3.0, f32::NAN] {
        let expected =
            format!("the observation has the value {value}, which is not one of the 5 whole numbers from -2");
        assert_eq!(message(new.act(&[value])), expected);
    }
    assert_eq!(message(new.act(&[0.0; 5])), "the observation is f32 (5), but the task gives int64 ()");
}

#[test]
fn an_image_keeps_its_channels_last_among_named_parts_and_nothing_is_allocated() {
    let ([mut old, new], mut random) = (stored("nested"), Random::new(0));
    let picture = Vec::from_iter((0..240).map(|_| random.below(256) as u8));
    let planes = (0..240).map(|place| picture[place % 80 * 3 + place / 80]).collect();
    let laid_out = [
        ("dials", [0.0, 1.0, 1.0, 0.0, 0.0].into()),
        ("picture", Observation::from_bytes(&[3, 8, 10], planes).unwrap()),
        ("speed", [0.5, -0.5].into()),
    ];
    let expected = old.act(&old.observation_space().observation(laid_out).unwrap()).unwrap();
    let expected = Action::compound([1 + expected.choices()[0]], expected.axes().to_vec());

    let parts = [("speed", (&[0.5, -0.5]).into()), ("picture", (&picture).into()), ("dials", (&[2.0, -1.0]).into())];
    let mut new = new.clone();
    let counted = allocation_counter::measure(|| assert_eq!(new.act_on_parts(&parts, None).unwrap(), &expected));
    assert_eq!(counted.count_total, 0);

    assert_eq!(message(new.act_on_parts(&parts[1..], None)), "the part `speed` is missing");
    assert_eq!(message(new.act_on_parts(&[parts[0]; 2], None)), "the part `speed` is given twice");
    assert_eq!(
        message(new.act_on_parts(&[("picture", (&[0.5; 240]).into())], None)),
        "the observation's part `picture` is f32 (240), but the task gives picture: uint8 (8, 10, 3)"
    );
}

#[test]
fn a_box_of_integers_gets_whole_numbers() {
    let [mut old, mut new] = stored("integers");
    let unrounded = old.act(&[9.0, -4.0, 2.0]).unwrap().axes();
    assert!(unrounded.iter().all(|value| value.fract() != 0.0));
    assert_eq!(new.act(&[9.0, -4.0, 2.0]).unwrap().axes(), [unrounded[0].round(), unrounded[1].round()]);
}

#[test]
fn a_policy_that_was_trained_with_masks_does_not_act_without_one() {
    let sometimes = Probe::discrete(Kind::IllegalAction).environment().unwrap();
    for (task, always_has_one) in [(Challenge::Mixed.environment().unwrap(), true), (sometimes, false)] {
        let mut experiment = silent(quick(classic_control::ppo().erase()), &task);
        experiment.train(100).unwrap();
        let folder = tempfile::tempdir().unwrap();
        experiment.preset().save(folder.path().join("model")).unwrap();
        let exported = Preset::load(folder.path().join("model")).unwrap().policy().unwrap().to_bytes().unwrap();
        let (mut policy, state) = (Policy::from_bytes(&exported).unwrap(), task.make().unwrap().reset(0).unwrap());

        assert!(policy.needs_mask() && policy.act_on(&state).is_ok());
        assert!(message(policy.act(&state.observation)).contains("give the mask to `act_among`"));
        // A task that gives a mask only at times means by none that every action is legal.
        assert_eq!(policy.act_on(&State::first(state.observation)).is_err(), always_has_one);
    }
    for mut policy in stored("masked") {
        assert!(!policy.needs_mask() && policy.act(&[0.5, 0.5]).is_ok());
    }
}
