//! Games for several players: rewards reach the right moves, every player learns, and the rules are held to.

use std::sync::{Arc, Mutex};

use approx::assert_abs_diff_eq;
use autodidact::environments::{
    self, Action, EnvironmentFactory, MultiAgentEnvironment, Observation, Space, State, Turn,
};
use autodidact::experiments::evaluate;
use autodidact::policies::TestAgent;
use autodidact::presets::{self, PresetBuilder, classic_control};
use autodidact::random::Random;
use autodidact::{Experiment, Preset, Result};

use crate::support::{model_bytes, silent, timeless_logs, with_any};

/// It is given the turns so far, the last moves, and a number below 2 that is drawn for each game.
type Rule = fn(usize, &[usize], usize) -> Turn;

/// A game of two, who each see one of `STATES` states.
#[derive(Clone)]
struct Ruled {
    rule: Rule,
    choices: [usize; 2],
    is_simultaneous: bool,
    is_zero_sum: bool,
    turns: usize,
    drawn: usize,
    /// If present, it notes the seed of each game, and the thirtieth fails.
    seeds: Option<Arc<Mutex<Vec<u64>>>>,
}

const STATES: usize = 6;

fn seen(index: usize) -> Observation {
    Observation::one_hot(index, STATES)
}

fn ruled(rule: Rule) -> Ruled {
    Ruled { rule, choices: [2, 2], is_simultaneous: false, is_zero_sum: false, turns: 0, drawn: 0, seeds: None }
}

impl Ruled {
    fn factory(self) -> EnvironmentFactory {
        EnvironmentFactory::game("Ruled", move || Ok(self.clone())).unwrap()
    }
}

impl MultiAgentEnvironment for Ruled {
    fn players(&self) -> Vec<String> {
        vec!["a".into(), "b".into()]
    }

    fn observation_space(&self, _: usize) -> Space {
        Space::vector(STATES)
    }

    fn action_space(&self, player: usize) -> Space {
        Space::discrete(self.choices[player])
    }

    fn is_simultaneous(&self) -> bool {
        self.is_simultaneous
    }

    fn is_zero_sum(&self) -> bool {
        self.is_zero_sum
    }

    fn reset(&mut self, seed: u64) -> Result<Turn> {
        if let Some(mut seeds) = self.seeds.as_ref().map(|seeds| seeds.lock().unwrap()) {
            seeds.push(seed);
            if seeds.len() == 30 {
                return Err(autodidact::Error::environment("no cards"));
            }
        }
        (self.turns, self.drawn) = (0, Random::new(seed).below(2));
        Ok((self.rule)(0, &[], self.drawn))
    }

    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
        self.turns += 1;
        Ok((self.rule)(self.turns, &Vec::from_iter(moves.iter().map(|(_, action)| action.choices()[0])), self.drawn))
    }
}

/// What `a` chooses is paid only when `b` has moved: ½ for a first move of 1, and then −1 or −¼. So `a` always loses its last move.
fn late_rewards() -> EnvironmentFactory {
    #[derive(Default)]
    struct Late(Vec<usize>);

    impl MultiAgentEnvironment for Late {
        fn players(&self) -> Vec<String> {
            vec!["a".into(), "b".into()]
        }

        fn observation_space(&self, _: usize) -> Space {
            Space::vector(STATES)
        }

        fn action_space(&self, _: usize) -> Space {
            Space::discrete(2)
        }

        fn is_zero_sum(&self) -> bool {
            true
        }

        fn reset(&mut self, _: u64) -> Result<Turn> {
            self.0.clear();
            Ok(Turn::new().show(0, State::first(seen(0))))
        }

        fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
            self.0.push(moves[0].1.discrete()?);
            Ok(match self.0[..] {
                [first] => Turn::new().show(1, State::first(seen(2 + first))),
                [first, _] => {
                    Turn::new().show(0, State::running(seen(1), first as f32 / 2.0)).reward(1, first as f32 / -2.0)
                }
                [_, _, second] => Turn::new().show(1, State::running(seen(4 + second), 0.0)),
                _ => {
                    let loss = [1.0, 0.25][self.0[2]];
                    Turn::new().show(0, State::terminal(seen(0), -loss)).show(1, State::terminal(seen(0), loss))
                }
            })
        }
    }

    EnvironmentFactory::game("Late", || Ok(Late::default())).unwrap()
}

fn trained<H>(builder: PresetBuilder<H>, game: &EnvironmentFactory, steps: u64) -> Experiment {
    let mut experiment = silent(builder.steps(steps).threads(1), game);
    experiment.train(steps).unwrap();
    experiment
}

fn q_learner() -> PresetBuilder<autodidact::agents::DqnHyperparameters> {
    let settings =
        ["discount_factor=0.5", "return_steps=1", "exploration=1", "replay_start_size=100", "hidden_layers=32"];
    with_any(classic_control::dqn(), &settings)
}

/// `a` is shown the first three states, and `b` the others.
fn q_values(preset: &Preset, state: usize) -> Vec<f32> {
    let state = State::first(seen(state)).with_player(state / 3);
    Vec::from_iter(preset.test_agent().unwrap().action_values(&[state]).unwrap())
}

#[test]
fn a_reward_that_comes_on_the_opponents_move_is_credited_to_the_move_before() {
    let game = late_rewards();
    environments::check(&game).unwrap();
    for shares in [true, false] {
        let preset = trained(q_learner().set(&format!("share_agent={shares}")), &game, 8000).into_preset();
        assert_abs_diff_eq!(q_values(&preset, 1)[..], [-1.0, -0.25], epsilon = 0.03);
        assert_abs_diff_eq!(q_values(&preset, 0)[..], [-0.125, 0.375], epsilon = 0.03);
        if shares {
            assert_abs_diff_eq!(q_values(&preset, 4)[..], [1.0, 1.0], epsilon = 0.03);
            assert_abs_diff_eq!(q_values(&preset, 5)[..], [0.25, 0.25], epsilon = 0.03);
        }
    }
}

/// Both move at once, and are paid their moves. `b` leaves after one turn, and `a` after three.
fn early_leaver(turn: usize, moves: &[usize], _: usize) -> Turn {
    let paid = |player: usize| moves[player] as f32;
    match turn {
        0 => Turn::new().show(0, State::first(seen(0))).show(1, State::first(seen(3))),
        1 => Turn::new().show(0, State::running(seen(1), paid(0))).show(1, State::terminal(seen(4), 2.0 * paid(1))),
        2 => Turn::new().show(0, State::running(seen(2), paid(0))),
        _ => Turn::new().show(0, State::terminal(seen(5), paid(0))),
    }
}

#[test]
fn a_player_who_leaves_early_teaches_nothing_more() {
    let game = Ruled { is_simultaneous: true, ..ruled(early_leaver) }.factory();
    let mut experiment = trained(q_learner(), &game, 9000);
    for (state, expected) in [(0, [0.75, 1.75]), (2, [0.0, 1.0]), (3, [0.0, 2.0])] {
        assert_abs_diff_eq!(q_values(experiment.preset(), state)[..], expected, epsilon = 0.05);
    }
    let test = experiment.test(3).unwrap();
    assert_eq!((test.mean(), test.info()["return/a"], test.info()["return/b"], test.wins()), (2.5, 3.0, 2.0, None));
    assert_eq!(trained(classic_control::ppo(), &game, 30_000).test(1).unwrap().mean(), 2.5);
}

/// `a` sees what is drawn and says one of two words. Both are paid if `b`, who has three actions, then names it.
fn signal(turn: usize, moves: &[usize], drawn: usize) -> Turn {
    match turn {
        0 => Turn::new().show(0, State::first(seen(drawn))),
        1 => Turn::new().show(1, State::first(seen(moves[0]))),
        _ => [0, 1]
            .into_iter()
            .fold(Turn::new(), |turn, player| turn.show(player, State::terminal(seen(5), (moves[0] == drawn).into()))),
    }
}

#[test]
fn players_of_different_spaces_and_kinds_learn_together_and_are_saved_together() {
    let (game, folder) = (Ruled { choices: [2, 3], ..ruled(signal) }.factory(), tempfile::tempdir().unwrap());
    let mut experiment = trained(classic_control::ppo().player("b", "dqn"), &game, 20_000);
    assert_eq!(experiment.test(50).unwrap().mean(), 1.0);
    experiment.preset().save(folder.path().join("model")).unwrap();
    let loaded = Preset::load(folder.path().join("model")).unwrap();
    assert_eq!(evaluate(&loaded.test_agent().unwrap(), &game, 50, 0, 1).unwrap().mean(), 1.0);
    let [mut speaker, mut listener] = ["a", "b"].map(|player| loaded.policy_of(player).unwrap());
    for drawn in [0, 1] {
        let word = speaker.act(&seen(drawn)).unwrap().discrete().unwrap();
        assert_eq!(listener.act(&seen(word)).unwrap().discrete().unwrap(), drawn);
    }
}

#[test]
fn self_play_beats_random_play_and_its_rating_rises() {
    let (game, folder) = (environments::named("connectfour").unwrap(), tempfile::tempdir().unwrap());
    environments::check(&game).unwrap();
    let settings =
        ["n_envs=32", "n_steps=32", "epochs=2", "minibatch_size=256", "convolutions=[[16,4,1]]", "hidden_layers=64"];
    let preset = with_any(presets::named("ppo", &game).unwrap(), &settings).steps(100_000).set("opponent_pool_size=5");
    let mut experiment =
        Experiment::builder(preset.build().unwrap(), &game).run_dir(folder.path()).quiet().build().unwrap();
    experiment.train(100_000).unwrap();
    let test = experiment.test(400).unwrap();
    assert!(test.info()["won_as/player_0"] > 0.8 && test.info()["won_as/player_1"] > 0.7, "{:?}", test.info());
    assert_eq!(test.mean(), (test.wins().unwrap() as f64 - test.losses().unwrap() as f64) / 400.0);
    let [monitor, progress] = timeless_logs(folder.path());
    assert_eq!(monitor[0], ["r", "l", "info/return/player_0", "info/return/player_1"]);
    let last = |name: &str| {
        let column = progress[0].iter().position(|known| known == name).unwrap();
        progress.iter().rev().find_map(|row| row[column].parse::<f64>().ok()).unwrap()
    };
    assert!(last("self_play/rating") > 100.0 && last("self_play/pool_size") == 5.0);

    let leftmost =
        |state: &State, _: &mut Random| state.legal_actions.iter().flatten().position(|&legal| legal).unwrap().into();
    let [one, other] = [(); 2].map(|()| TestAgent::scripted(&game, leftmost).unwrap());
    let even = evaluate(&one.against(other), &game, 4, 0, 1).unwrap();
    assert_eq!((even.wins(), even.losses(), even.info()["won_as/player_0"]), (Some(2), Some(2), 1.0));
}

#[test]
fn every_arrangement_resumes_to_the_same_bits_under_its_stored_settings() {
    let connect_four = environments::named("ConnectFour").unwrap();
    let leaving = Ruled { is_simultaneous: true, ..ruled(early_leaver) }.factory();
    let signalling = Ruled { choices: [2, 3], ..ruled(signal) }.factory();
    let mixed = "player_agents={b={agent='dqn', replay_start_size=50, hidden_layers=[5]}}";
    for (game, agent, setting) in [
        (&connect_four, "ppo_lstm", "frame_stack=2"),
        (&connect_four, "dqn", "share_agent=false"),
        (&leaving, "ppo", "share_agent=true"),
        (&leaving, "ppo", mixed),
        (&signalling, "ppo", mixed),
    ] {
        let (folder, small) =
            (tempfile::tempdir().unwrap(), ["n_envs=3", "n_steps=20", "replay_start_size=50", "hidden_layers=8"]);
        let builder = with_any(presets::named(agent, game).unwrap(), &small).set(setting).set("opponent_pool_size=3");
        let start = |name: &str, steps| {
            let preset = builder.clone().steps(1200).threads(1).build().unwrap();
            let mut experiment =
                Experiment::builder(preset, game).run_dir(folder.path().join(name)).quiet().build().unwrap();
            experiment.train(steps).unwrap();
            experiment.into_preset()
        };
        let (whole, _) = (start("whole", 1200), start("parts", 500));
        let stored = autodidact::experiments::SavedRun::open(folder.path().join("parts")).unwrap().steps(1200);
        let mut resumed =
            stored.resume_with(presets::named(agent, game).unwrap(), game).unwrap().quiet().build().unwrap();
        resumed.train(1200).unwrap();
        assert!(model_bytes(resumed.preset()) == model_bytes(&whole), "{agent} {setting}");
        let [whole, parts] = ["whole", "parts"].map(|name| timeless_logs(&folder.path().join(name))[0].clone());
        assert_eq!(whole, parts, "{agent} {setting}");
    }
}

#[test]
fn a_run_goes_on_after_a_game_has_failed_and_never_starts_that_game_again() {
    let (seeds, folder) = (Arc::<Mutex<Vec<u64>>>::default(), tempfile::tempdir().unwrap());
    let game = Ruled { is_simultaneous: true, seeds: Some(Arc::clone(&seeds)), ..ruled(early_leaver) }.factory();
    let train = || {
        let preset = q_learner().env(&game).steps(600).threads(1).build().unwrap();
        Experiment::builder(preset, &game).run_dir(folder.path()).quiet().build().unwrap().train(600)
    };
    assert!(train().unwrap_err().to_string().ends_with("no cards"));
    assert_eq!(train().unwrap().steps, 600);
    let seeds = seeds.lock().unwrap();
    assert!(seeds.len() > 60 && !seeds[30..].contains(&seeds[29]));
}

#[test]
fn each_setting_of_the_pool_changes_the_run() {
    let game = environments::named("ConnectFour").unwrap();
    let small =
        with_any(presets::named("ppo", &game).unwrap(), &["n_envs=4", "n_steps=16", "hidden_layers=8", "epochs=1"]);
    let outputs = |setting: &str| {
        let state = State::first(Observation::from_floats(&[2, 6, 7], vec![0.0; 84]).unwrap());
        trained(small.clone().set(setting), &game, 1000).preset().test_agent().unwrap().outputs(&[state]).unwrap()
    };
    for setting in [
        "pool_opponents=lookahead",
        "opponent_pool_size=2",
        "opponent_pool_period=500",
        "latest_opponent_chance=1",
        "opponent_exploration=1",
    ] {
        assert_ne!(outputs(setting), outputs("seed=0"), "{setting}");
    }
}

#[test]
fn a_breach_of_the_rules_is_named() {
    fn start() -> Turn {
        Turn::new().show(0, State::first(seen(0)))
    }
    fn end(reward: f32) -> Turn {
        Turn::new().show(0, State::terminal(seen(0), reward))
    }
    let breaches: [(Ruled, &str); 7] = [
        (ruled(|_, _, _| Turn::new().show(2, State::first(seen(0)))), "names an unknown player, 2"),
        (ruled(|_, _, _| start().show(0, State::first(seen(0)))), "`a` is shown two states"),
        (ruled(|_, _, _| Turn::new().show(1, State::first([0.0]))), "the player `b`: the observation is f32 (1)"),
        (ruled(|turn, _, _| if turn == 0 { start() } else { Turn::new() }), "nobody is to move, and the player `a`"),
        (ruled(|turn, _, _| if turn == 0 { start() } else { end(f32::NAN) }), "the reward of the player `a` is NaN"),
        (
            Ruled { is_zero_sum: true, ..ruled(|turn, _, _| if turn == 0 { start() } else { end(1.0) }) },
            "says that it is zero-sum",
        ),
        (Ruled { is_simultaneous: true, ..ruled(signal) }, "the game is simultaneous, and the player `a`"),
    ];
    for (game, expected) in breaches {
        let error = environments::check(&game.factory()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }

    let game = environments::named("ConnectFour").unwrap();
    let stubborn = TestAgent::scripted(&game, |_, _| 3.into()).unwrap();
    let error = evaluate(&stubborn.try_clone().unwrap().against(stubborn), &game, 1, 0, 1).unwrap_err().to_string();
    assert!(
        error.contains("turn 6): the player `player_0`: the move 3 is one that the action mask forbids"),
        "{error}"
    );
}

#[test]
fn settings_that_do_not_fit_the_players_are_refused() {
    let (game, alone) =
        (Ruled { choices: [2, 3], ..ruled(signal) }.factory(), environments::named("CartPole-v1").unwrap());
    for (environment, setting, expected) in [
        (&game, "share_agent=true", "`b` has observations of f32 (6) and actions of discrete (3)"),
        (&game, "player_agents={c='dqn'}", "the game has no player `c`"),
        (&game, "player_agents={a='dqn'}", "`a` is the first player"),
        (&game, "player_agents={b='td3'}", "the player `b`: `td3` needs continuous actions"),
        (&game, "player_agents={b={n_envs=2}}", "`n_envs` is a setting of the whole run"),
        (&alone, "opponent_pool_size=3", "is for games of several players"),
    ] {
        let error = classic_control::ppo().env(environment).set(setting).build().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(game.make().err().unwrap().to_string().contains("is a game for several players"));
}
