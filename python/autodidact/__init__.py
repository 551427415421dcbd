"""Batteries-included deep reinforcement learning.

import autodidact

experiment = autodidact.Experiment("ppo", "CartPole-v1", seed=1)
experiment.train()
print(experiment.test(10))
experiment.save("cartpole.safetensors")
policy = autodidact.load("cartpole.safetensors")
"""

from ._callbacks import Callback, Control
from ._converting import from_minari, from_sb3
from ._experiment import Experiment
from ._native import VERSION
from ._policy import Policy, State, load
from ._results import Episode, Evaluation, Progress
from ._trainer import TimeStep, Trainer

__version__ = VERSION
__all__ = [
    "Callback",
    "Control",
    "Episode",
    "Evaluation",
    "Experiment",
    "Policy",
    "Progress",
    "State",
    "TimeStep",
    "Trainer",
    "from_minari",
    "from_sb3",
    "load",
]
