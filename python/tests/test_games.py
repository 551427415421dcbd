import autodidact
import numpy as np
import onnxruntime
import pettingzoo
import pytest
from autodidact import Experiment
from test_training import SMALL, trained, weights

GAME = "classic/tictactoe-v3"


def test_a_game_by_name_by_function_or_in_processes_trains_the_same_agent():
    options = {"steps": 512, "hidden_layers": [8]}
    name = f"pettingzoo:{GAME}"
    ways = [trained(name, **options), trained(name, processes=True, **options)]
    assert weights(ways[0]) == weights(ways[1])
    own = trained(lambda: pettingzoo.make("aec", GAME), **options)
    test = own.test(20)
    assert test == ways[0].test(20)
    assert test.wins + test.draws + test.losses == 20


def test_a_policy_takes_pettingzoos_observations_and_keeps_to_the_mask():
    experiment, game = trained(f"pettingzoo:{GAME}", steps=128), pettingzoo.make("aec", GAME)
    game.reset(seed=0)
    for player in game.agent_iter():
        policy = experiment.policy(player)
        observation, _, terminated, _, _ = game.last()
        action = None if terminated else policy.act(observation)
        assert (
            terminated
            or observation["action_mask"][action] == observation["action_mask"][policy.predict(observation)[0]] == 1
        )
        game.step(action)


def test_each_player_has_its_own_policy():
    name = "pettingzoo:mpe/simple_speaker_listener-v4"
    experiment = Experiment("ppo", name, player_agents={"listener_0": "dqn"}, **SMALL | {"steps": 128})
    experiment.train()
    assert experiment.test(1).info.keys() == {"return/speaker_0", "return/listener_0"}
    assert experiment.policy().action_space.n == 3
    assert autodidact.load(experiment.run_dir, "listener_0").action_values([0.0] * 11).shape == (5,)
    with pytest.raises(ValueError, match="has no player `nobody`"):
        experiment.policy("nobody")


def test_alphazero_trains_on_a_game_in_rust_and_its_network_plays_alone_from_python():
    options = {"steps": 3000, "simulations": 4, "hidden_layers": [16], "quiet": True}
    experiment = Experiment("alphazero", "ConnectFour", **options)
    experiment.train()
    assert experiment.test(20).wins >= 18
    policy, random = experiment.policy(), np.random.default_rng(0)
    boards, masks = (random.random((50, 2, 6, 7)) < 0.2).astype(np.float32), random.random((50, 7)) < 0.8
    actions = policy.predict(boards, action_masks=masks, deterministic=True)[0].tolist()
    assert len(set(actions)) > 1 and actions == list(map(policy.act, boards, masks))
    policy.export("policy.onnx")
    inputs = {"observation": boards, "action_mask": masks}
    assert onnxruntime.InferenceSession("policy.onnx").run(["action"], inputs)[0].tolist() == actions
    with pytest.raises(ValueError, match="cannot be cloned.*`ppo` fits"):
        Experiment("alphazero", f"pettingzoo:{GAME}")
