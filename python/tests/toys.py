import random

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """The right end is worth 1, and each step costs 0.01."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, length=6):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = 0, 0
        return self.seen(), {}

    def step(self, action):
        self.place, self.steps = max(self.place + 2 * int(action) - 1, 0), self.steps + 1
        arrived = self.place == self.length
        return self.seen(), arrived - 0.01, arrived, self.steps == 50, {"is_success": arrived, "length": self.length}

    def seen(self):
        return np.array([self.place / self.length], np.float32)


class Slippery(Corridor):
    """It draws from the global generators."""

    def step(self, action):
        return super().step(action if random.random() + np.random.rand() > 0.5 else 1 - action)


class BrokenError(Exception):
    pass


class Breaks(Corridor):
    def step(self, action):
        if self.steps == 3:
            raise BrokenError("the motor is on fire")
        return super().step(action)


class Recall(gymnasium.Env):
    """Its first observation has a sign, which the fourth action must repeat. With no memory, the mean return is 0."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.steps += 1
        reward = (self.steps == 4) * (1.0 if action == self.cue else -1.0)
        return np.array([0, self.steps / 4], np.float32), reward, self.steps == 4, False, {}


class Noise(gymnasium.Env):
    """Any spaces. It checks its actions, and its reward is a function of them, so equal returns mean equal actions."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed or 0)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        flat = spaces.flatten(self.action_space, action).astype(float)
        return (
            self.observation_space.sample(),
            float(np.sin(flat + np.arange(flat.size)).sum()),
            self.steps == 8,
            False,
            {},
        )


gymnasium.register("Corridor-v0", f"{__name__}:Corridor")
