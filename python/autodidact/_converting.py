"""From other libraries. Neither is imported until it is asked for."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import _console
from ._policy import Policy
from ._values import AnyPath


def from_sb3(model: Any, vec_normalize: Any = None) -> Policy:
    """Converts a Stable-Baselines3 PPO, A2C, DQN, SAC, TD3 or DDPG model to a policy that takes its deterministic actions.

    `Policy.export` then writes it for Rust, WebAssembly or ONNX. A layer that has no exact equivalent is refused by name.

    Args:
        model: The model itself, as `PPO.load` gives it. We never unpickle its file.
        vec_normalize: Its `VecNormalize`, so that the policy takes raw observations. The default is the one that the model
            has. A model's file keeps none, so a loaded model that may have had one is refused until it is given that, or
            False if its observations were not normalised.

    >>> from stable_baselines3 import PPO
    >>> autodidact.from_sb3(PPO("MlpPolicy", "CartPole-v1")).export("converted.safetensors")
    """
    if not any(kind.__module__.startswith("stable_baselines3") for kind in type(model).__mro__) or not hasattr(
        model, "policy"
    ):
        raise TypeError(f"`from_sb3` takes a model, as `PPO.load(path)` gives one, not a {type(model).__name__}")
    from ._gymnasium.sb3 import convert

    _console.embed()
    return Policy(convert(model, vec_normalize))


def from_minari(dataset: Any, folder: AnyPath, name: str | None = None) -> Path:
    """Writes a Minari dataset as one of ours, for `Experiment(dataset=...)`, `autodidact train --dataset` or `autodidact imitate`.

    Args:
        dataset: As `minari.load_dataset` gives it.
        folder: One that is empty or not yet there.
        name: That of the environment that it is of. The default is the id that the dataset has recorded.

    >>> import minari
    >>> steps = minari.data_collector.EpisodeBuffer(
    ...     observations=numpy.zeros((2, 4), "f"), actions=[1], rewards=[1.0], terminations=[True], truncations=[False]
    ... )
    >>> dataset = minari.create_dataset_from_buffers("pole/one-v0", [steps], "CartPole-v1")
    >>> autodidact.from_minari(dataset, "episodes").name
    'episodes'
    """
    if not hasattr(dataset, "iterate_episodes"):
        raise TypeError(f"`from_minari` takes what `minari.load_dataset` gives, not a {type(dataset).__name__}")
    from ._gymnasium.minari import convert

    _console.embed()
    convert(dataset, Path(folder), name)
    return Path(folder)
