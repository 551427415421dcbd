//! Atari, on the real emulator.

use autodidact::environments::{self, Action, Environment, State, VectorEnvironment, atari_games};
use autodidact::presets::atari;
use autodidact::random::Random;
use serde_json::json;

use crate::support::{Python, silent};

const NOOP: Action = Action::Discrete(0);
const FIRE: Action = Action::Discrete(1);
const BARE: [&str; 3] = ["noop_max=0", "fire_reset=false", "sticky=0"];

fn game(name: &str, options: &[&str]) -> Box<dyn Environment> {
    environments::named_with(name, options).unwrap().make().unwrap()
}

/// The states of one game of random play, the first included, up to its end or `steps` steps.
fn random_play(game: &mut dyn Environment, seed: u64, steps: usize) -> Vec<State> {
    let (mut states, mut random) = (vec![game.reset(seed).unwrap()], Random::new(seed));
    while states.len() <= steps && !states.last().unwrap().done {
        states.push(game.step(&game.action_space().sample(&mut random)).unwrap());
    }
    states
}

#[test]
fn breakout_starts_plays_and_ends_as_documented() {
    let mut breakout = game("Breakout", &[]);
    let state = breakout.reset(0).unwrap();
    assert_eq!((state.observation.shape(), state.reward, state.done, state.mask), (&[1, 84, 84][..], 0.0, false, 1.0));
    let states: Vec<State> = (0..1000).map_while(|_| breakout.step(&FIRE).ok()).collect();
    let last = states.last().unwrap();
    assert!(!states[0].info.flag("life_lost"));
    assert_eq!((last.done, last.mask, last.info.get("life_lost")), (true, 0.0, Some(0.0)));
    assert_eq!(
        states.iter().filter(|state| state.info.flag("life_lost") && !state.done && state.mask == 1.0).count(),
        4
    );
}

#[test]
fn whole_games_equal_gymnasiums_atari_preprocessing() {
    let Some(python) = Python::with(&["gymnasium", "ale_py", "cv2"]) else { return };
    // The last is on a cartridge whose saved state ALE does not restore in full.
    for name in ["Pong", "Breakout", "Qbert", "BeamRider", "MontezumaRevenge"] {
        let (mut ours, mut random, frames) =
            (game(name, &BARE), Random::new(0), tempfile::NamedTempFile::new().unwrap());
        let actions: Vec<Action> = (0..5000).map(|_| ours.action_space().sample(&mut random)).collect();
        let request = json!({ "id": format!("{name}NoFrameskip-v4"), "actions": actions, "frames": frames.path() });
        let theirs = python.run("atari_preprocessing.py", &request);
        assert_eq!(theirs["actions"], ours.action_space().size());

        let mut states = vec![ours.reset(0).unwrap()];
        states.extend(actions.iter().map_while(|action| ours.step(action).ok()));
        let summary = |state: &State| json!([state.reward, state.info.get("lives").unwrap() as i64, state.done]);
        assert_eq!(theirs["steps"], states[1..].iter().map(summary).collect::<serde_json::Value>(), "{name}");
        assert!(states.pop().unwrap().done, "{name} did not end");
        let their_frames = std::fs::read(frames.path()).unwrap();
        for (step, (state, frame)) in states.iter().zip(their_frames.chunks(84 * 84)).enumerate() {
            let largest = state.observation.as_bytes().unwrap().iter().zip(frame).map(|(a, b)| a.abs_diff(*b)).max();
            assert!(largest <= Some(1), "{name} differs by {largest:?} grey levels at step {step}");
        }
    }
}

#[test]
fn every_game_plays_and_a_seed_gives_the_same_episode_whatever_came_before() {
    let differing = atari_games().filter(|name| {
        let mut game = game(&format!("{name}NoFrameskip-v0"), &[]);
        let fresh = random_play(&mut game, 1, 200);
        assert!(fresh.len() == 201 || fresh.last().unwrap().done);
        random_play(&mut game, 2, 70);
        random_play(&mut game, 1, 200) != fresh
    });
    assert_eq!(differing.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn each_part_of_the_protocol_has_its_effect() {
    let frames = |states: &[State]| -> Vec<f64> {
        states.iter().map(|state| state.info.get("episode_frame_number").unwrap()).collect()
    };
    let play = |name: &str, options: &[&str], seed| random_play(game(name, options).as_mut(), seed, 60);
    assert_eq!(frames(&play("ALE/Breakout-v5", &[], 0))[..3], [0.0, 4.0, 8.0]);
    assert_eq!(frames(&play("Breakout-v4", &["noop_max=0", "frame_skip=3"], 0))[..2], [6.0, 9.0]);
    let mut skips: Vec<u32> =
        frames(&play("Pong-v4", &[], 0)).windows(2).map(|pair| (pair[1] - pair[0]) as u32).collect();
    skips.sort_unstable();
    skips.dedup();
    assert_eq!(skips, [2, 3, 4]);

    let mut breakout = game("Breakout", &["fire_reset=false", "noop_max=3"]);
    let mut noops = frames(&(0..30).map(|seed| breakout.reset(seed).unwrap()).collect::<Vec<_>>());
    noops.sort_by(f64::total_cmp);
    noops.dedup();
    assert_eq!(noops, [1.0, 2.0, 3.0]);

    // Wholly sticky, the first action of all, which is to do nothing, is never let go.
    let (mut idle, stuck) = (game("Pong", &BARE), play("ALE/Pong-v5", &["sticky=1"], 0));
    idle.reset(0).unwrap();
    assert!(stuck[1..].iter().all(|state| *state == idle.step(&NOOP).unwrap()));
    assert_ne!(play("ALE/Pong-v5", &[], 0), play("Pong", &BARE, 0));
    assert_eq!(game("Breakout", &["full_action_space=true"]).action_space().choices(), Some(18));
    let picture = breakout.render().unwrap();
    assert!(
        picture.pixels().chunks(3).any(|pixel| pixel == [200, 72, 72])
            && (picture.width(), picture.height()) == (160, 210)
    );
}

#[test]
fn a_reset_after_lost_lives_is_a_fresh_game() {
    let mut breakout = game("Breakout", &[]);
    let first = breakout.reset(0).unwrap();
    while !breakout.step(&NOOP).unwrap().info.flag("life_lost") {}
    assert_eq!((first.info.get("lives"), breakout.reset(0).unwrap()), (Some(5.0), first));
}

#[test]
fn logged_returns_are_whole_games_unclipped() {
    let invaders = environments::named("SpaceInvaders").unwrap();
    let progress = silent(atari::dqn(), &invaders).train(2000).unwrap();
    // An invader is worth 5 to 30 points, and a life of random play lasts under 300 steps.
    assert!((1..=6).contains(&progress.episodes) && progress.recent_return.unwrap() >= 50.0, "{progress:?}");
}

#[test]
fn a_game_that_ends_in_hidden_steps_is_followed_by_a_real_reset() {
    let mut breakout = game("Breakout", &["noop_max=0"]);
    breakout.reset(0).unwrap();
    let served =
        std::iter::repeat_with(|| breakout.step(&NOOP).unwrap()).find(|state| state.info.flag("life_lost")).unwrap();
    // The last eight of these frames served the next ball.
    let cap = format!("max_episode_frames={}", served.info.get("episode_frame_number").unwrap() - 3.0);
    for options in [["noop_max=0", &cap], ["noop_max=30", "max_episode_frames=2"]] {
        let mut envs = VectorEnvironment::new(&environments::named_with("Breakout", options).unwrap(), 1, 0).unwrap();
        while envs.finished().is_empty() {
            assert!(!envs.step([NOOP]).unwrap()[0].next.info.flag("life_lost"));
        }
        let state = &envs.states()[0];
        assert_eq!((state.first, state.done, state.info.get("lives")), (true, false, Some(5.0)));
    }
}

#[test]
fn a_stalled_game_is_truncated_at_108000_frames() {
    let mut breakout = game("Breakout", &BARE);
    breakout.reset(0).unwrap();
    let (index, last) = std::iter::from_fn(|| breakout.step(&NOOP).ok()).enumerate().last().unwrap();
    assert_eq!(
        (index + 1, last.done, last.mask, last.info.get("episode_frame_number")),
        (27_000, true, 1.0, Some(108_000.0))
    );
}

#[test]
fn no_score_is_carried_over_the_cap() {
    let pong = environments::named_with("Pong", ["noop_max=0", "max_episode_frames=600"]).unwrap();
    let (mut envs, mut scores) = (VectorEnvironment::new(&pong, 1, 0).unwrap(), Vec::new());
    while scores.len() < 2 {
        envs.step([NOOP]).unwrap();
        scores.extend(envs.finished().iter().map(|episode| episode.total_reward));
    }
    assert!(scores[0] < 0.0 && scores[1] == scores[0], "{scores:?}");
}

#[test]
fn sixteen_emulators_start_at_once_and_play_as_they_do_on_one_thread() {
    let breakout = environments::named("ALE/Breakout-v5").unwrap();
    let play = |threads| {
        let mut envs = VectorEnvironment::with_threads(&breakout, 16, 0, threads).unwrap();
        (0..20).flat_map(|step| envs.step(vec![Action::Discrete(step % 4); 16]).unwrap().to_vec()).collect::<Vec<_>>()
    };
    assert!(play(16) == play(1));
}

#[test]
fn what_would_end_the_process_is_an_error() {
    let mut breakout = game("Breakout", &[]);
    assert!(breakout.step(&NOOP).unwrap_err().to_string().contains("call `reset`"));
    breakout.reset(0).unwrap();
    assert!(breakout.step(&Action::Discrete(4)).unwrap_err().to_string().contains("not in the action space"));
    assert!(environments::named_with("Pong", ["frame_skip=0"]).unwrap_err().to_string().contains("`frame_skip` is 0"));
}
