"""What other processes import for the tests of users' own tasks, which is kept apart from the slow imports."""

import os

import gymnasium
import numpy as np
from autodidact import Experiment
from toys import Corridor

TINY = {"n_envs": 2, "n_steps": 16, "minibatch_size": 16, "steps": 64, "threads": 1, "quiet": True}


def experiment(env, **options):
    return Experiment("ppo", env, **{"logdir": None} | TINY | options)


class Keeper(Corridor):
    """It pays by the type of its option."""

    def __init__(self, thing=None):
        super().__init__()
        self.kept = thing

    def step(self, action):
        return self.seen(), float(len(type(self.kept).__name__)), True, False, {"process": os.getpid()}


gymnasium.register("Keeper-v0", Keeper)


class Draws(Corridor):
    level = 0

    def step(self, action):
        return self.seen(), np.random.rand(), True, False, {"level": self.level, "process": os.getpid()}

    def set_level(self, level):
        self.level = 2 * level


gymnasium.register("Draws-v0", Draws)
