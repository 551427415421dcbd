"""Tasks for the bridge's batches."""

import os
import random
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


class Counters(VectorEnv):
    """Copy i counts from 0, and is done at i + 2: by a true end if i is even. It takes no part in another mode's protocol."""

    def __init__(self, num_envs, mode, lost=0, size=None):
        self.num_envs, self.lost, self.mode = size or num_envs, lost, AutoresetMode(mode)
        self.metadata = {"autoreset_mode": self.mode}
        self.single_observation_space, self.single_action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2, start=5)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.ends, self.counts = np.arange(num_envs) + 2, np.zeros(num_envs, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        assert options is None or self.mode == AutoresetMode.DISABLED
        self.counts[options["reset_mask"] if options else ...] = 0
        return self.counts[:, None].copy(), {}

    def step(self, actions):
        was_done = self.counts == self.ends
        assert self.mode == AutoresetMode.NEXT_STEP or not was_done.any()
        self.counts = np.where(was_done, 0, self.counts + 1)
        done, info = self.counts == self.ends, {"count": self.counts.copy()}
        if self.mode == AutoresetMode.SAME_STEP:
            info = {
                "final_obs": self.counts[:, None].copy(),
                "_final_obs": done,
                "final_info": info,
                "_final_info": done,
            }
            self.counts[done] = 0
        is_even = self.ends % 2 == 0
        return (
            self.counts[self.lost :, None].copy(),
            np.where(was_done, 0, actions),
            done & is_even,
            done & ~is_even,
            info,
        )


class Globals(gymnasium.Env):
    """It draws from the global generators, and does `harm` in its third step of any episode that starts from `victim`."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(2)

    def __init__(self, harm=None, victim=None):
        self.harm, self.victim = harm, victim

    def reset(self, *, seed=None, options=None):
        self.steps, self.is_victim = 0, seed == self.victim
        return np.zeros(3, np.float32), {"seed": seed, "process": os.getpid()}

    def step(self, action):
        self.steps += 1
        harm = self.harm if self.is_victim and self.steps == 3 else None
        if harm == "die":
            os._exit(7)
        if harm == "hang":
            time.sleep(120)
        if harm == "raise":
            raise KeyError("lost")
        observation = np.array(
            [random.gauss(0, 1), np.random.normal(), np.nan if harm == "spoil" else action], np.float32
        )
        return observation, 1.0, self.steps > 3 and random.random() < 0.1, False, {}


gymnasium.register("Counters-v0", vector_entry_point=Counters)
gymnasium.register("Globals-v0", Globals)


class Levels(gymnasium.Env):
    """Shows its `level`, for from one to four steps. `set_level` is the same by a method."""

    observation_space, action_space = gymnasium.spaces.Box(0, 100, (1,)), gymnasium.spaces.Discrete(2)
    level = 0

    def reset(self, *, seed=None, options=None):
        self.left = 1 + seed % 4
        return np.float32([self.level]), {}

    def step(self, action):
        assert isinstance(self.level, int)
        self.left -= 1
        return np.float32([self.level]), 0.0, self.left == 0, False, {}

    def set_level(self, level):
        self.level = int(level)


gymnasium.register("Levels-v0", Levels)


class Tally(gymnasium.Env):
    """Shows how often it has been reset and stepped, and pays 1 a step. It has from one to seven steps, or 100 if `masks_from`
    is given. From that step on it has a mask, which forbids the first action after every odd step."""

    observation_space, action_space = spaces.Box(0, np.inf, (2,)), spaces.Discrete(2)

    def __init__(self, masks_from=None):
        self.masks_from, self.resets, self.steps = masks_from, 0, 0

    def reset(self, *, seed=None, options=None):
        self.resets, self.time, self.length = self.resets + 1, 0, 100 if self.masks_from else 1 + seed % 7
        return np.float32([self.resets, self.steps]), {}

    def step(self, action):
        self.steps, self.time = self.steps + 1, self.time + 1
        info = {"action_mask": [self.time % 2 == 0, True]} if self.time >= (self.masks_from or np.inf) else {}
        return np.float32([self.resets, self.steps]), 1.0, self.time == self.length, False, info


gymnasium.register("Tally-v0", Tally)
