//! PettingZoo's games through the bridge, and games on the command line.

use autodidact::environments::{self, Action, Turn};
use autodidact::experiments::evaluate;
use autodidact::policies::TestAgent;
use autodidact::random::Random;

use crate::shell::Shell;
use crate::support::Python;

#[test]
fn connect_four_is_pettingzoos_move_for_move() {
    let Some(_) = Python::with(&["pettingzoo"]) else { return };
    let names = ["ConnectFour", "pettingzoo:classic/connect_four-v3"];
    let [mut ours, mut theirs] = names.map(|name| environments::named(name).unwrap().make_game().unwrap());
    assert_eq!((ours.players(), ours.observation_space(1)), (theirs.players(), theirs.observation_space(1)));
    assert!(theirs.is_zero_sum() && !theirs.is_simultaneous());
    // PettingZoo gives a final state a mask, which means nothing.
    let plain = |mut turn: Turn| {
        turn.states.iter_mut().for_each(|(_, state)| _ = state.legal_actions.take_if(|_| state.done));
        turn
    };
    // Random play all but never comes to a draw.
    let draw = "010101101010232323323232454545545454666666".bytes().map(|digit| usize::from(digit - b'0'));
    let (mut random, mut script, mut ends) = (Random::new(0), draw.into_iter(), Vec::new());
    for seed in 0..200 {
        let mut turn = ours.reset(seed).unwrap();
        assert_eq!(turn, theirs.reset(seed).unwrap());
        while let [(player, state)] = &turn.states[..] {
            let legal = Vec::from_iter((0..7).filter(|&column| state.legal_actions.as_ref().unwrap()[column]));
            let moves =
                [(*player, Action::Discrete(script.next().unwrap_or_else(|| legal[random.below(legal.len())])))];
            turn = ours.step(&moves).unwrap();
            assert_eq!(turn, plain(theirs.step(&moves).unwrap()));
        }
        ends.push(turn.states[0].1.reward);
    }
    assert!(ends[0] == 0.0 && ends.contains(&1.0) && ends.contains(&-1.0));
}

#[test]
fn both_of_its_apis_give_the_same_game() {
    let Some(_) = Python::with(&["pettingzoo", "mpe2"]) else { return };
    let [at_once, in_turn] = ["parallel", "aec"].map(|api| {
        let game = environments::named_with("pettingzoo:mpe2:mpe/simple_spread-v4", [format!("api={api}")]).unwrap();
        assert_eq!(game.make_game().unwrap().is_simultaneous(), api == "parallel");
        evaluate(&TestAgent::random(&game).unwrap(), &game, 40, 0, 1).unwrap()
    });
    approx::assert_abs_diff_eq!(at_once.mean(), in_turn.mean(), epsilon = 1e-4);
    assert!((at_once.mean() + 27.0).abs() < 4.0 && at_once.mean_length() == 25.0, "{at_once}");
}

#[test]
fn a_game_that_is_unknown_or_names_an_unknown_player_is_refused() {
    let Some(_) = Python::with(&["pettingzoo"]) else { return };
    let error = environments::named("pettingzoo:classic/tictactoe-v9").unwrap_err().to_string();
    assert!(error.contains("did you mean `classic/tictactoe-v3`"), "{error}");
    let game = environments::named("pettingzoo:tests.suite.python.games:faulty/stranger-v0").unwrap();
    let error = environments::check(&game).unwrap_err().to_string();
    assert!(error.contains("names an unknown player, 'guest'"), "{error}");
}

#[test]
fn players_whose_spaces_differ_train_resume_play_and_are_exported() {
    let Some(_) = Python::with(&["pettingzoo", "mpe2"]) else { return };
    let (shell, game) = (Shell::new(), "pettingzoo:mpe2:mpe/simple_speaker_listener-v4");
    let settings = "--threads 2 --test-episodes 2 --hyperparameters n_envs=3 n_steps=40 schedule_steps=600";
    let train = |steps, folder| format!("autodidact train {game} ppo --steps {steps} --run-dir {folder} {settings}");
    let whole = shell.json(&train(600, "whole"));
    shell.output(&train(330, "parts"));
    assert_eq!(shell.json("autodidact resume parts --steps 600")["test"], whole["test"]);
    assert_eq!(shell.json(&format!("autodidact eval {game} whole --episodes 2")), whole["test"]);
    assert!(String::from_utf8(shell.read("whole/progress.csv")).unwrap().contains("players/listener_0/train/entropy"));
    shell.output(&format!("autodidact watch {game} whole --record film.gif --steps 2"));
    shell.output("autodidact export whole --player listener_0 --out listener.safetensors");
    assert_eq!(autodidact::Policy::load(shell.path("listener.safetensors")).unwrap().action_space().choices(), Some(5));
    let error = shell.error(&format!("{} share_agent=true", train(600, "shared")), 2);
    assert!(error.contains("`share_agent` needs players with the same spaces"), "{error}");
}

#[test]
fn a_game_is_swept_reported_watched_and_played_against_an_opponent() {
    let shell = Shell::new();
    shell.output(
        "autodidact sweep --envs ConnectFour --agents ppo dqn --seeds 1 --steps 2000 --test-episodes 10 --logdir study",
    );
    assert_eq!(shell.json("autodidact report study --out curves.svg")["rows"].as_array().unwrap().len(), 2);
    let run = format!("study/{}", shell.files("study").iter().find(|name| name.contains("ppo")).unwrap());
    shell.output(&format!("autodidact export {run} --out policy.safetensors"));
    shell.output(&format!("autodidact export {run} --out policy.onnx --action-mask"));
    shell.output(&format!(
        "autodidact watch ConnectFour {run} --opponent policy.safetensors --record film.gif --show-values"
    ));
    let test = shell.json("autodidact eval ConnectFour lookahead --opponent random --episodes 400");
    assert!(test["wins"].as_u64() > Some(350) && test["losses"].as_u64() > Some(0), "{test}");
    assert!(shell.error("autodidact eval CartPole-v1 random --opponent random", 2).contains("needs a game of two"));
    assert!(shell.error("autodidact rollout ConnectFour", 2).contains("is a game for several players"));
}

#[test]
fn a_games_state_gives_a_central_critic_that_no_policy_needs() {
    let Some(_) = Python::with(&["pettingzoo", "mpe2"]) else { return };
    let shell = Shell::new();
    for game in ["pettingzoo:mpe2:mpe/simple_speaker_listener-v4", "pettingzoo:mpe2:mpe/simple_spread-v4"] {
        let settings =
            "--threads 1 --test-episodes 2 --hyperparameters n_envs=3 n_steps=20 schedule_steps=720 privileged=state";
        let train = |steps, folder| {
            format!("autodidact train {game} ppo --steps {steps} --run-dir {folder} --fresh {settings}")
        };
        let whole = shell.json(&train(720, "whole"));
        shell.output(&train(360, "parts"));
        assert_eq!(shell.json("autodidact resume parts --steps 720")["test"], whole["test"]);
        assert_eq!(shell.json(&format!("autodidact eval {game} whole --episodes 2")), whole["test"]);
    }
    let mut policy = autodidact::Preset::load(shell.path("whole")).unwrap().policy_of("agent_1").unwrap();
    assert_eq!(policy.observation_space().to_string(), "{observation: f32 (18), state: f32 (54)}");
    assert!(policy.act(&[0.5_f32; 18]).is_ok());
}
