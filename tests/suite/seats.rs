//! An agent that players share is told which of them it is.

use autodidact::environments::{
    self, Action, EnvironmentFactory, MultiAgentEnvironment, Observation, Space, State, Turn,
};
use autodidact::experiments::evaluate;
use autodidact::presets::{self, AnyAlgorithm, PresetBuilder};
use autodidact::{Policy, Preset, Result};

use crate::support::{silent, with_any};

/// All see the same, and each is paid for naming its own place, of up to three. In a duel, that is at the other's cost.
#[derive(Clone)]
struct RollCall {
    players: usize,
    space: Space,
    is_simultaneous: bool,
    is_zero_sum: bool,
    paid: Vec<f32>,
}

impl RollCall {
    fn new(players: usize, space: Space) -> Self {
        Self { players, space, is_simultaneous: true, is_zero_sum: false, paid: Vec::new() }
    }

    fn factory(self) -> EnvironmentFactory {
        EnvironmentFactory::game("RollCall", move || Ok(self.clone())).unwrap()
    }

    fn turn(&self) -> Turn {
        let (mut turn, seen) = (Turn::new(), view(&self.space));
        for player in 0..self.players {
            if self.paid.len() == self.players {
                let lost = if self.is_zero_sum { self.paid[1 - player] } else { 0.0 };
                turn = turn.show(player, State::terminal(seen.clone(), self.paid[player] - lost));
            } else if self.is_simultaneous || player == self.paid.len() {
                turn = turn.show(player, State::first(seen.clone()));
            }
        }
        turn
    }
}

impl MultiAgentEnvironment for RollCall {
    fn players(&self) -> Vec<String> {
        (0..self.players).map(|player| format!("p{player}")).collect()
    }

    fn observation_space(&self, _: usize) -> Space {
        self.space.clone()
    }

    fn action_space(&self, _: usize) -> Space {
        Space::discrete(3)
    }

    fn is_simultaneous(&self) -> bool {
        self.is_simultaneous
    }

    fn is_zero_sum(&self) -> bool {
        self.is_zero_sum
    }

    fn reset(&mut self, _: u64) -> Result<Turn> {
        self.paid.clear();
        Ok(self.turn())
    }

    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
        self.paid.extend(moves.iter().map(|(player, action)| f32::from(action.choices() == [player % 3])));
        Ok(self.turn())
    }
}

fn view(space: &Space) -> Observation {
    if !space.parts().is_empty() {
        return space.observation(space.parts().iter().map(|part| (part.name(), view(part.space())))).unwrap();
    }
    if space.is_continuous() {
        Observation::from_floats(space.shape(), vec![0.5; space.size()]).unwrap()
    } else {
        Observation::from_bytes(space.shape(), vec![7; space.size()]).unwrap()
    }
}

fn small(agent: &str, game: &EnvironmentFactory) -> PresetBuilder<AnyAlgorithm> {
    let settings =
        ["n_envs=8", "n_steps=8", "epochs=2", "hidden_layers=16", "replay_start_size=100", "learning_rate=0.01"];
    with_any(presets::named(agent, game).unwrap(), &settings).threads(1)
}

#[test]
fn each_player_of_a_shared_agent_learns_its_own_move_from_one_view() {
    let (vector, image) = (Space::vector(2), Space::bytes(&[1, 3, 3]));
    let floats = Space::dictionary([("a", Space::vector(1)), ("b", Space::vector(2))]);
    let mixed = Space::dictionary([("a", image.clone()), ("b", Space::vector(2))]);
    let three = |space: &Space| RollCall::new(3, space.clone());
    for (game, agent, setting) in [
        (three(&vector), "dqn", "frame_stack=2"),
        (RollCall { is_simultaneous: false, ..three(&vector) }, "ppo_lstm", "recurrent_width=8"),
        (RollCall { is_zero_sum: true, ..RollCall::new(2, vector.clone()) }, "ppo", "time_feature=true"),
        (three(&image), "ppo", "frame_stack=2"),
        (three(&floats), "ppo", "layers=['parts(b=[dense(4)])']"),
        (three(&mixed), "ppo", "frame_stack=2"),
    ] {
        let (seen, case) = (view(&game.space), format!("{agent} on {}", game.space));
        let (players, is_duel, game) = (game.players, game.is_zero_sum, game.factory());
        let (mut experiment, folder) =
            (silent(small(agent, &game).set(setting).steps(4000), &game), tempfile::tempdir().unwrap());
        experiment.train(4000).unwrap();
        experiment.preset().save(folder.path().join("model")).unwrap();
        let loaded = Preset::load(folder.path().join("model")).unwrap();
        let mut agent = loaded.test_agent().unwrap();
        agent.set_sampling(false).and(agent.set_epsilon(0.0)).unwrap();
        let test = evaluate(&agent, &game, 20, 0, 1).unwrap();
        assert!(if is_duel { test.losses() == Some(0) } else { test.mean() == 1.0 }, "{case}: {test}");
        for player in 0..players {
            let file = loaded.policy_of(&format!("p{player}")).unwrap().to_bytes().unwrap();
            assert_eq!(Policy::from_bytes(&file).unwrap().act(&seen).unwrap().choices(), [player], "{case}");
            assert_eq!(
                agent.act_one(&State::first(seen.clone()).with_player(player)).unwrap().choices(),
                [player],
                "{case}"
            );
        }
    }
}

#[test]
fn the_seat_ends_each_frame_and_is_never_guessed() {
    let input = |players, space: Space, player| {
        let state = State::first(view(&space)).with_player(player);
        let preset = small("ppo", &RollCall::new(players, space).factory()).set("normalize_observations=false").build();
        preset.unwrap().test_agent().unwrap().input(&state).unwrap().to_vec()
    };
    assert_eq!(input(3, Space::vector(1), 1), [0.5, 0.0, 1.0, 0.0]);
    assert_eq!(input(40, Space::vector(1), 5), [0.5, 1.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
    assert_eq!(input(3, Space::bytes(&[1, 1, 2]), 2), [7.0, 7.0, 0.0, 0.0, 255.0, 255.0]);

    let (game, state) = (RollCall::new(2, Space::vector(1)).factory(), State::first([0.5]));
    let preset = small("ppo", &game).build().unwrap();
    let error = preset.policy().unwrap_err().to_string();
    assert!(error.contains("each has a policy of its own; name one, such as `p0`"), "{error}");
    assert!(preset.test_agent().unwrap().act_one(&state).unwrap_err().to_string().contains("`State::with_player`"));
    let larger = RollCall::new(3, Space::vector(1)).factory();
    let error = evaluate(&preset.test_agent().unwrap(), &larger, 1, 0, 1).unwrap_err().to_string();
    assert!(error.contains("`observe_seat=false`"), "{error}");

    let blind = small("ppo", &game).set("observe_seat=false").build().unwrap();
    assert!(blind.policy().is_ok() && evaluate(&blind.test_agent().unwrap(), &larger, 1, 0, 1).is_ok());
    assert!(small("ppo", &environments::named("ConnectFour").unwrap()).build().unwrap().policy().is_ok());
}

#[test]
fn a_presets_own_n_envs_is_lowered_to_fit_many_players_and_the_users_is_refused() {
    let together = RollCall::new(600, Space::vector(1));
    let in_turn = RollCall { is_simultaneous: false, ..together.clone() };
    for (game, sharing, rows) in [(together, "share_agent=true", 27 * 600), (in_turn, "share_agent=false", 27)] {
        let builder = presets::named("ppo", &game.factory()).unwrap().set(sharing).set("hidden_layers=2");
        let preset = builder.clone().build().unwrap();
        assert!(preset.n_envs() == rows && preset.config().contains("n_envs = 27\n"), "{}", preset.config());
        let error = builder.set("n_envs=28").build().unwrap_err().to_string();
        assert!(
            error.contains("`n_envs` is 28") && error.contains("600 players") && error.contains("27 or fewer"),
            "{error}"
        );
    }
}
