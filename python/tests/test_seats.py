"""An agent that players share is told its seat, in Python's policies and in ONNX too."""

import autodidact
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

IMAGE, VECTOR = spaces.Box(0, 255, (1, 4, 4), np.uint8), spaces.Box(-1, 1, (2,))


class RollCall(ParallelEnv):
    """All see the same, and each is paid for naming its own place."""

    metadata, possible_agents = {"name": "roll_call"}, ["first", "second", "third"]

    def __init__(self, space):
        space.seed(0)
        self.space, self.view, self.moves = space, space.sample(), spaces.Discrete(3)

    def observation_space(self, player):
        return self.space

    def action_space(self, player):
        return self.moves

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.each(self.view), self.each({})

    def step(self, actions):
        rewards = {player: float(actions[player] == place) for place, player in enumerate(self.agents)}
        self.agents = []
        return self.each(self.view), rewards, self.each(True), self.each(False), self.each({})


@pytest.mark.parametrize(
    "space",
    [VECTOR, IMAGE, spaces.Dict(a=VECTOR, b=VECTOR), spaces.Dict(a=IMAGE, b=VECTOR)],
    ids=["vector", "image", "floats", "mixed"],
)
def test_each_players_policy_and_graph_take_its_own_move(space, tmp_path):
    small = {"n_envs": 8, "n_steps": 8, "epochs": 2, "hidden_layers": [16], "learning_rate": 0.01, "frame_stack": 2}
    with autodidact.Experiment(
        "ppo", lambda: RollCall(space), steps=4000, threads=1, logdir=None, quiet=True, **small
    ) as run:
        run.train()
        run.save(tmp_path / "model.safetensors")
    with pytest.raises(
        ValueError, match="each has a policy of its own; name one, such as `first`, with the argument `player`"
    ):
        autodidact.load(tmp_path / "model.safetensors")
    view = RollCall(space).view
    for place, player in enumerate(RollCall.possible_agents):
        policy = autodidact.load(tmp_path / "model.safetensors", player)
        policy.export(tmp_path / "policy.safetensors")
        policy.export(tmp_path / "policy.onnx")
        for each in [policy, autodidact.load(tmp_path / "policy.safetensors")]:
            assert each.act(view) == each.predict(view, deterministic=True)[0] == place
        graph = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
        inputs = {}
        for port in graph.get_inputs():
            part = port.name.partition(".")[2]
            frame = view[part] if part else np.concatenate(list(view.values())) if isinstance(view, dict) else view
            inputs[port.name] = np.stack([np.concatenate([frame, frame])] * 2)
        assert graph.run(None, inputs)[0].tolist() == [place, place]
