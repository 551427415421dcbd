//! Self-play with search, on games that are small enough to be solved.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use autodidact::environments::{
    self, Action, ClonedGame, EnvironmentFactory, MultiAgentEnvironment, Space, State, Symmetry, Turn,
};
use autodidact::experiments::{SavedRun, evaluate};
use autodidact::policies::TestAgent;
use autodidact::presets::{self, AnyAlgorithm, PresetBuilder};
use autodidact::random::Random;
use autodidact::{Device, Experiment, Policy, Preset, Result};

use crate::support::{model_bytes, silent, timeless_logs};

/// Each player's marks. The observation has the first player's first, so an agent must be told its seat.
#[derive(Clone, Default)]
struct TicTacToe([[bool; 9]; 2]);

impl TicTacToe {
    fn turn_of(&self, player: usize) -> Turn {
        const LINES: [[usize; 3]; 8] =
            [[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]];
        let observation = Vec::from_iter(self.0.as_flattened().iter().map(|&mark| f32::from(mark)));
        let legal: [bool; 9] = std::array::from_fn(|cell| !self.0[0][cell] && !self.0[1][cell]);
        let loss = f32::from(LINES.iter().any(|line| line.iter().all(|&cell| self.0[1 - player][cell])));
        if loss == 0.0 && legal.contains(&true) {
            return Turn::new().show(player, State::running(observation, 0.0).with_legal_actions(legal));
        }
        Turn::new()
            .show(player, State::terminal(observation.clone(), -loss))
            .show(1 - player, State::terminal(observation, loss))
    }
}

macro_rules! duel {
    ($observations:expr, $actions:expr) => {
        fn players(&self) -> Vec<String> {
            vec!["a".into(), "b".into()]
        }

        fn observation_space(&self, _: usize) -> Space {
            Space::vector($observations)
        }

        fn action_space(&self, _: usize) -> Space {
            Space::discrete($actions)
        }

        fn is_zero_sum(&self) -> bool {
            true
        }
    };
}

impl MultiAgentEnvironment for TicTacToe {
    duel!(18, 9);

    fn try_clone(&self) -> Option<ClonedGame> {
        Some(Box::new(self.clone()))
    }

    fn symmetries(&self) -> Vec<Symmetry> {
        Symmetry::of_square(2, 3, 0)
    }

    fn reset(&mut self, _: u64) -> Result<Turn> {
        *self = Self::default();
        Ok(self.turn_of(0))
    }

    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
        self.0[moves[0].0][moves[0].1.discrete()?] = true;
        Ok(self.turn_of(1 - moves[0].0))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    NoClone,
    SharedCount,
    Chance,
    WrongSymmetry,
    ShortSymmetry,
    Simultaneous,
}

/// The players take coins from either end of a row, and are paid for each as they take it. A coin of 1 earns another move.
#[derive(Clone)]
struct Coins {
    left: usize,
    right: usize,
    unit: f32,
    fault: Fault,
    count: Arc<AtomicUsize>,
    random: Random,
}

const COINS: [f32; 7] = [4.0, 1.0, 9.0, 2.0, 7.0, 1.0, 3.0];

impl Coins {
    fn factory(unit: f32, fault: Fault) -> EnvironmentFactory {
        let make = move || Ok(Self { left: 0, right: 0, unit, fault, count: Arc::default(), random: Random::new(0) });
        EnvironmentFactory::game("Coins", make).unwrap()
    }

    fn observation(&self) -> Vec<f32> {
        let noise = match self.fault {
            Fault::SharedCount => self.count.load(Ordering::Relaxed) as f32,
            Fault::Chance if self.right - self.left < COINS.len() => self.random.clone().normal(),
            _ => 0.0,
        };
        (0..COINS.len()).map(|coin| f32::from((self.left..self.right).contains(&coin)) + noise).collect()
    }
}

/// What perfect play gains for the mover.
fn best_gain(coins: &[f32]) -> f32 {
    let gain = |(&coin, rest): (&f32, &[f32])| coin + if coin == 1.0 { best_gain(rest) } else { -best_gain(rest) };
    coins.split_first().into_iter().chain(coins.split_last()).map(gain).reduce(f32::max).unwrap_or(0.0)
}

impl MultiAgentEnvironment for Coins {
    duel!(COINS.len(), 2);

    fn is_simultaneous(&self) -> bool {
        self.fault == Fault::Simultaneous
    }

    fn observations_show_seat(&self) -> bool {
        true
    }

    fn try_clone(&self) -> Option<ClonedGame> {
        (self.fault != Fault::NoClone).then(|| Box::new(self.clone()) as _)
    }

    fn symmetries(&self) -> Vec<Symmetry> {
        match self.fault {
            Fault::WrongSymmetry => vec![Symmetry::new((0..COINS.len()).rev(), [1, 0])],
            Fault::ShortSymmetry => vec![Symmetry::new([0], [1, 0])],
            _ => Vec::new(),
        }
    }

    fn reset(&mut self, seed: u64) -> Result<Turn> {
        (self.left, self.right, self.random) = (0, COINS.len(), Random::new(seed));
        self.count.store(0, Ordering::Relaxed);
        Ok(Turn::new().show(0, State::first(self.observation())))
    }

    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
        let (player, is_left) = (moves[0].0, moves[0].1.discrete()? == 0);
        let coin = COINS[if is_left { self.left } else { self.right - 1 }];
        (self.left, self.right) = (self.left + usize::from(is_left), self.right - usize::from(!is_left));
        self.count.fetch_add(1, Ordering::Relaxed);
        let turn = Turn::new().reward(player, coin * self.unit).reward(1 - player, -coin * self.unit);
        if self.left == self.right {
            return Ok((0..2).fold(turn, |turn, player| turn.show(player, State::terminal(self.observation(), 0.0))));
        }
        Ok(turn.show(if coin == 1.0 { player } else { 1 - player }, State::running(self.observation(), 0.0)))
    }
}

fn small(game: &EnvironmentFactory, steps: u64) -> PresetBuilder<AnyAlgorithm> {
    let settings = ["n_envs=130", "simulations=8", "hidden_layers=16", "replay_start_size=200", "minibatch_size=64"];
    settings
        .iter()
        .fold(presets::named("alphazero", game).unwrap().steps(steps), |builder, setting| builder.set(setting))
}

fn trained(builder: PresetBuilder<AnyAlgorithm>, game: &EnvironmentFactory) -> Experiment {
    let mut experiment = silent(builder, game);
    experiment.train(experiment.preset().steps()).unwrap();
    experiment
}

fn first_state(game: &EnvironmentFactory) -> State {
    game.make_game().unwrap().reset(0).unwrap().states.remove(0).1
}

/// The games that `policy` loses in one seat, and all the games, over every line of the other player's.
fn losses(policy: &mut Policy, (seat, simulations): (usize, usize), game: &TicTacToe, mover: usize) -> [u32; 2] {
    let (_, state) = game.turn_of(mover).states.remove(0);
    if state.done {
        return [u32::from(mover == seat && state.reward < 0.0), 1];
    }
    let moves = match mover == seat {
        true => vec![policy.search(&state.with_game(Box::new(game.clone())), simulations).unwrap().discrete().unwrap()],
        false => Vec::from_iter((0..9).filter(|&cell| state.legal_actions.as_ref().unwrap()[cell])),
    };
    moves.into_iter().fold([0, 0], |all, cell| {
        let mut next = game.clone();
        next.0[mover][cell] = true;
        let own = losses(policy, (seat, simulations), &next, 1 - mover);
        [all[0] + own[0], all[1] + own[1]]
    })
}

#[test]
fn it_never_loses_at_tic_tac_toe_against_any_line_of_play() {
    let game = EnvironmentFactory::game("TicTacToe", || Ok(TicTacToe::default())).unwrap();
    environments::check(&game).unwrap();
    let experiment = trained(presets::auto().steps(100_000), &game);
    assert_eq!(experiment.preset().name(), "alphazero");
    for (seat, player) in game.players().enumerate() {
        let mut policy =
            Policy::from_bytes(&experiment.preset().policy_of(player).unwrap().to_bytes().unwrap()).unwrap();
        for simulations in [100, 0] {
            let [lost, all] = losses(&mut policy, (seat, simulations), &TicTacToe::default(), 0);
            assert!(lost == 0 && all > 50, "`{player}` loses {lost} of {all} with {simulations} simulations");
        }
    }
}

#[test]
fn it_learns_the_true_value_of_a_game_with_second_moves_and_rewards_on_the_way() {
    let game = Coins::factory(1000.0, Fault::None);
    environments::check(&game).unwrap();
    for device in [Device::Cpu, Device::TorchCpu].into_iter().filter(|device| device.resolve().is_ok()) {
        let builder = small(&game, 20_000)
            .set("discount_factor=1")
            .set("simulations=32")
            .set("learning_rate=3e-3")
            .device(device);
        let mut agent = trained(builder, &game).preset().test_agent().unwrap();
        let value = agent.values(&[first_state(&game)]).unwrap()[0] / 1000.0;
        assert!((value - best_gain(&COINS)).abs() < 1.0, "{value} for {}", best_gain(&COINS));
        let rival = agent.try_clone().unwrap();
        let played = evaluate(&agent.against(rival), &game, 1, 0, 1).unwrap();
        assert_eq!(played.mean(), 1000.0 * f64::from(best_gain(&COINS)));
    }
}

#[test]
fn neither_threads_nor_the_units_of_rewards_change_what_it_learns() {
    let outputs = |unit: f32, threads: usize| {
        let game = Coins::factory(unit, Fault::None);
        let mut agent = trained(small(&game, 3000).threads(threads), &game).preset().test_agent().unwrap();
        agent.outputs(&[first_state(&game)]).unwrap()
    };
    let plain = outputs(1.0, 1);
    assert_eq!([outputs(1.0, 2), outputs(1024.0, 1), outputs(1.0 / 1024.0, 1)], [&plain; 3].map(Clone::clone));
}

#[test]
fn each_of_its_settings_changes_the_run() {
    let game = environments::named("ConnectFour").unwrap();
    let outputs = |setting: &str| {
        let mut agent = trained(small(&game, 3000).set(setting), &game).preset().test_agent().unwrap();
        agent.outputs(&[first_state(&game)]).unwrap()
    };
    let (plain, settings) = (
        outputs("seed=0"),
        "simulations=4 considered_actions=2 value_weight=1 opening_moves=0 value_lambda=0 value_coefficient=2 \
         replay_buffer_size=500 replay_start_size=900 minibatch_size=32 replay_ratio=2 discount_factor=0.5",
    );
    settings.split(' ').for_each(|setting| assert_ne!(outputs(setting), plain, "{setting}"));
}

#[test]
fn a_model_its_policy_and_their_files_search_alike() {
    let (game, folder) = (environments::named("ConnectFour").unwrap(), tempfile::tempdir().unwrap());
    trained(small(&game, 4000), &game).preset().save(folder.path().join("model")).unwrap();
    let preset = Preset::load(folder.path().join("model")).unwrap();
    let mut policy = Policy::from_bytes(&preset.policy().unwrap().to_bytes().unwrap()).unwrap();
    let mut agents = [preset.test_agent().unwrap(), policy.test_agent(Device::Cpu).unwrap()];
    let (mut table, mut chosen) = (game.make_game().unwrap(), Vec::new());
    for simulations in [0, 1, 30] {
        let (mut player, mut state) = table.reset(0).unwrap().states.remove(0);
        let mut moves = Vec::new();
        while !state.done {
            let action = policy.search(&state, simulations).unwrap();
            for agent in &mut agents {
                agent.set_simulations(simulations).unwrap();
                assert_eq!(agent.act_one(&state).unwrap(), action, "{simulations} simulations");
            }
            moves.push(action.clone());
            (player, state) = table.step(&[(player, action)]).unwrap().states.remove(0);
        }
        chosen.push(moves);
    }
    assert_ne!(chosen[0], chosen[2]);
    let bare = State::first(first_state(&game).observation).with_legal_actions([true; 7]);
    assert!(policy.search(&bare, 5).unwrap_err().to_string().contains("`State::with_game`"));
    let mut other = presets::named("ppo", &game).unwrap().build().unwrap().policy().unwrap();
    assert!(other.search(&first_state(&game), 5).unwrap_err().to_string().contains("only a policy of `alphazero`"));
}

#[test]
fn more_rollouts_play_better_and_an_opening_is_played_from_both_seats() {
    let game = environments::named("ConnectFour").unwrap();
    let score = |one: &str, other: &str| {
        let [one, other] = [one, other].map(|name| TestAgent::named(name, &game).unwrap());
        evaluate(&one.against(other).with_opening_moves(4), &game, 40, 0, 2).unwrap().score().unwrap()
    };
    assert!(
        score("UCT:30", "random") > 0.85 && score("uct:500", "uct:30") > 0.75 && score("alpha_beta", "uct:30") > 0.75
    );
    let first_legal =
        |state: &State, _: &mut Random| state.legal_actions.iter().flatten().position(|&flag| flag).unwrap().into();
    let [one, other] = [(); 2].map(|()| TestAgent::scripted(&game, first_legal).unwrap());
    let played = evaluate(&one.against(other).with_opening_moves(4), &game, 40, 0, 1).unwrap();
    let results = Vec::from_iter(played.episodes().chunks(2).map(|pair| [pair[0].total_reward, pair[1].total_reward]));
    assert!(results.iter().all(|[one, other]| one + other == 0.0) && results.iter().any(|pair| *pair != results[0]));
    for (name, cause) in
        [("uct:", "a number of rollouts must follow"), ("uct:0", "the number of rollouts"), ("lookahed", "`lookahead`")]
    {
        let error = TestAgent::named(name, &game).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn evaluations_rate_it_on_a_ladder_and_resume_exactly() {
    let game = Coins::factory(1.0, Fault::None).with_opponent("leftmost", |_, _| 0.into());
    let folder = tempfile::tempdir().unwrap();
    let [whole, parts] = ["whole", "parts"].map(|name| folder.path().join(name));
    let start = |folder| {
        Experiment::builder(small(&game, 3900).build().unwrap(), &game).run_dir(folder).quiet().eval_every(1300, 4)
    };
    let mut unbroken = start(&whole).build().unwrap();
    unbroken.train(3900).unwrap();
    start(&parts).build().unwrap().train(1950).unwrap();
    let resumed = SavedRun::open(&parts).unwrap().steps(3900).resume_with(small(&game, 3900), &game).unwrap();
    let mut resumed = resumed.quiet().build().unwrap();
    resumed.train(3900).unwrap();
    assert!(model_bytes(resumed.preset()) == model_bytes(unbroken.preset()));
    assert!(
        std::fs::read(parts.join("best.safetensors")).unwrap()
            == std::fs::read(whole.join("best.safetensors")).unwrap()
    );
    let [_, rows] = timeless_logs(&whole);
    let last = |name: &str| {
        let column =
            rows[0].iter().position(|known| known == name).unwrap_or_else(|| panic!("{name} in {:?}", rows[0]));
        rows.iter().rev().find_map(|row| row.get(column)?.parse::<f64>().ok()).unwrap()
    };
    let scores =
        ["random", "uct:20", "uct:200", "uct:2000", "leftmost"].map(|name| last(&format!("eval/score_against/{name}")));
    // Against perfect play, a perfect player wins from one seat and loses from the other.
    assert_eq!(scores[3], 50.0);
    assert!((last("eval/rating") - scores.iter().sum::<f64>() / 5.0).abs() < 1e-6);
}

#[test]
fn what_cannot_be_searched_is_refused_with_the_cause() {
    let refusal = |game: &EnvironmentFactory, setting: &str| {
        let built = presets::alphazero().env(game).set(setting).build();
        built
            .and_then(|preset| Experiment::builder(preset, game).without_files().quiet().build())
            .unwrap_err()
            .to_string()
    };
    for (fault, cause) in [
        (Fault::NoClone, "Coins cannot be cloned"),
        (Fault::Simultaneous, "the players of Coins move at once; `ppo` fits"),
        (Fault::SharedCount, "a clone plays on differently"),
        (Fault::Chance, "it has chance or hidden state"),
        (Fault::WrongSymmetry, "symmetry 0 does not hold"),
        (Fault::ShortSymmetry, "each of the 7 values of the observation"),
    ] {
        let game = Coins::factory(1.0, fault);
        let error = refusal(&game, "seed=0");
        assert!(error.contains(cause), "{error}");
        if ![Fault::NoClone, Fault::Simultaneous].contains(&fault) {
            assert!(environments::check(&game).unwrap_err().to_string().contains(cause));
        }
    }
    assert_eq!(presets::auto().env(&Coins::factory(1.0, Fault::NoClone)).build().unwrap().name(), "ppo");
    assert!(refusal(&environments::named("CartPole-v1").unwrap(), "seed=0").contains("is not a game of two"));
    for (setting, cause) in [
        ("frame_stack=2", "cannot have `frame_stack`"),
        ("normalize_rewards=true", "cannot have `normalize_rewards`"),
        ("novelty=1", "cannot have `novelty`"),
        ("pool_opponents=random", "cannot have `pool_opponents`"),
        ("layers=['gru(4)']", "cannot be recurrent"),
        ("ladder=rando", "`ladder`: Coins has no opponent `rando`"),
    ] {
        let error = refusal(&Coins::factory(1.0, Fault::None), setting);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn no_search_plays_on_faulty_clones_and_auto_takes_ppo_for_chance() {
    let sound = Coins::factory(1.0, Fault::None);
    let searching = presets::alphazero().env(&sound).build().unwrap().test_agent().unwrap();
    for (fault, cause) in [(Fault::SharedCount, "a clone plays on differently"), (Fault::Chance, "it has chance")] {
        let game = Coins::factory(1.0, fault);
        assert!(TestAgent::named("uct:5", &game).unwrap_err().to_string().contains(cause));
        assert!(evaluate(&searching, &game, 1, 0, 1).unwrap_err().to_string().contains(cause));
    }
    assert_eq!(presets::auto().env(&Coins::factory(1.0, Fault::Chance)).build().unwrap().name(), "ppo");
}
