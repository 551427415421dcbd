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
from ._datasets import Clone, Dataset, dataset_from_arrays, imitate
from ._evaluating import evaluate, record
from ._experiment import Experiment
from ._native import VERSION
from ._policy import Policy, State, load
from ._reports import Report, history, report
from ._results import Difference, Episode, Evaluation, Progress
from ._studies import Study, Tuning, sweep, tune
from ._trainer import TimeStep, Trainer

__version__ = VERSION
__all__ = [
    "Callback",
    "Clone",
    "Control",
    "Dataset",
    "Difference",
    "Episode",
    "Evaluation",
    "Experiment",
    "Policy",
    "Progress",
    "Report",
    "State",
    "Study",
    "TimeStep",
    "Trainer",
    "Tuning",
    "dataset_from_arrays",
    "evaluate",
    "from_minari",
    "from_sb3",
    "history",
    "imitate",
    "load",
    "record",
    "report",
    "sweep",
    "tune",
]
