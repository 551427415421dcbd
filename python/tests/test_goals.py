"""Hindsight on tasks that keep to the contract of Gymnasium-Robotics' `GoalEnv`."""

import gymnasium
import numpy as np
import pytest
from autodidact import Experiment
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers.vector import TransformAction
from test_training import weights

SMALL = {"replay_start_size": 32, "hidden_layers": [8], "steps": 256, "threads": 1, "quiet": True}


class Line(gymnasium.Env):
    """It moves on by one a step. Its `info` has the place that the step came to, as a number and as an array."""

    place = spaces.Box(0, 9, (1,))
    observation_space, action_space = spaces.Dict(achieved_goal=place, desired_goal=place), spaces.Discrete(2)

    def look(self):
        return {"achieved_goal": np.float32([self.time]), "desired_goal": np.float32([9])}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.look(), {}

    def step(self, action):
        self.time += 1
        info = {"effort": 0.1 * action, "came_to": {"number": self.time, "array": np.float32([self.time])}}
        return self.look(), self.compute_reward(*self.look().values(), info), False, self.time == 5, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        assert info["came_to"]["number"] == info["came_to"]["array"].item() == achieved_goal.item()
        return -float((achieved_goal != desired_goal).any()) - info["effort"]

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) < 0.5)


def test_each_step_gets_its_own_info_and_a_run_resumes_to_the_same_bits():
    settings = SMALL | {"replay_buffer_size": 100, "n_envs": 3, "return_steps": 2}
    whole = Experiment("dqn", Line, logdir=None, **settings)
    assert whole.train().updates > 0
    with Experiment("dqn", Line, run_dir="parts", **settings) as parts:
        parts.train(150)
    resumed = Experiment.resume("parts", Line, steps=256, quiet=True)
    resumed.train()
    assert weights(resumed) == weights(whole)


def test_compute_terminated_is_asked_about_the_new_goals(monkeypatch):
    goals = set()
    monkeypatch.setattr(Line, "compute_terminated", lambda self, achieved, desired, info: goals.add(desired.item()))
    Experiment("dqn", Line, logdir=None, **SMALL).train()
    assert goals == {1, 2, 3, 4, 5, 9}


@pytest.mark.parametrize("mode", ["sync", "async", SyncVectorEnv, AsyncVectorEnv])
def test_a_vector_environment_has_the_goals_of_its_environments(mode):
    if isinstance(mode, str):
        env, options = "Line-v0", {"vectorization_mode": mode}
    else:
        env, options = TransformAction(mode([Line] * 2), lambda actions: actions), {}
    with Experiment("dqn", env, env_options=options, n_envs=2, logdir=None, **SMALL) as run:
        assert run.settings["hindsight_goals"] == 4
        assert run.train().updates > 0


gymnasium.register("Line-v0", Line)


@pytest.mark.parametrize("processes", [False, True])
def test_an_exception_of_hindsights_rewards_comes_back_as_its_own_type(processes):
    class Fragile(Line):
        def compute_reward(self, achieved_goal, desired_goal, info):
            if np.any(desired_goal != 9):
                raise ZeroDivisionError("no such goal")
            return -1.0

    with pytest.raises(ZeroDivisionError, match="no such goal") as caught:
        Experiment("dqn", Fragile, processes=processes, hindsight_goals=4, **SMALL).train()
    assert "the goal rewards of Fragile" in caught.value.__notes__[0]
