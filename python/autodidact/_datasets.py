"""Datasets from logs, and clones of what was done in a dataset."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from . import _console, _native
from ._arguments import agent_arguments
from ._experiment import Environment
from ._source import Sources
from ._values import AnyPath, counts

if TYPE_CHECKING:
    import gymnasium

DATASETS, CLONES = Path("runs", "datasets"), Path("runs", "clones")


@dataclass(frozen=True)
class Dataset:
    """Episodes in a folder. It serves wherever a path does."""

    path: Path
    episodes: int
    steps: int

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Clone:
    """The model that `imitate` has written. It serves wherever a path does, and prints as a summary."""

    path: Path
    validation_loss: float
    """The loss on the episodes that were held out."""
    validation_accuracy: float | None
    """Where actions are discrete, the share of the held-out ones that the clone takes too."""
    _summary: str = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return f"{self.path}: {self._summary}"


def new_dataset(folder: AnyPath | None, write: Callable[[Path], int]) -> Dataset:
    """`write` fills a folder, and gives the episodes. Naming one after its contents lets a script that is run again reuse it."""
    if folder is not None:
        path = Path(folder).absolute()
        return Dataset(path, write(path), _native.dataset_summary(path)[0])
    DATASETS.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=DATASETS.absolute()) as scratch:
        episodes = write(unnamed := Path(scratch, "episodes"))
        steps, name = _native.dataset_summary(unnamed)
        if not (path := Path(scratch).with_name(name)).exists():
            unnamed.rename(path)
    return Dataset(path, episodes, steps)


def dataset_from_arrays(
    table: Any = None,
    *,
    observations: Any,
    actions: Any,
    rewards: Any,
    terminated: Any = None,
    truncated: Any = None,
    episode: Any = None,
    next_observations: Any = None,
    env: Environment | None = None,
    env_options: dict[str, Any] | None = None,
    observation_space: gymnasium.Space[Any] | None = None,
    action_space: gymnasium.Space[Any] | None = None,
    name: str | None = None,
    folder: AnyPath | None = None,
) -> Dataset:
    """Writes a log as a dataset. A row has an observation, the action that was taken there, and the reward that followed.

    A step ends in the next row's observation. So an episode's last row gives only its final observation, unless it is terminated or
    there are `next_observations`. With nothing that ends episodes, the log is one long episode. Errors count rows from 0.

    Args:
        table: A pandas table, or a dictionary of columns. The arguments below may then name its columns, and are otherwise arrays.
        observations: An array, or a list of names. For a `Dict` space, a dictionary of those.
        actions: Likewise, in the task's own units.
        rewards: A number for each row.
        terminated: Whether the row's action brought the task to a true end.
        truncated: Whether the row is the last of an episode that was cut short, as by a time limit or a gap in the log.
        episode: Any values that tell the rows' episodes apart. The rows of one must stand together.
        next_observations: The observation that each action led to.
        env: The environment that the log is of, if you have one. An experiment on it then accepts the dataset.
        observation_space: Without `env`, the default is a vector with no bounds.
        action_space: It is needed without `env`, since a log does not show the bounds, nor whether whole numbers are choices.
        name: What the task is called.
        folder: One that is empty or not yet there. The default is one under `runs/datasets`, named after its contents.

    >>> log = {"kelvin": [350, 352, 353], "valve": [40, 35, 30], "profit": [1.5, 1.0, 0.5]}
    >>> valve = gymnasium.spaces.Box(0, 100, (1,))
    >>> autodidact.dataset_from_arrays(log, observations=["kelvin"], actions=["valve"], rewards="profit", action_space=valve).steps
    2
    """
    import json

    import gymnasium

    from ._gymnasium.codec import Codec
    from ._gymnasium.logs import blocks_of, chunks_of, numbered_episodes

    if isinstance(table, (str, PathLike)):
        raise TypeError(f"the first argument is a table, such as `pandas.read_csv({str(table)!r})` gives")
    _console.embed()
    sources, task = Sources(copies=True), None
    if env is not None:
        if observation_space is not None or action_space is not None:
            raise TypeError("`env` has its own spaces, so leave out `observation_space` and `action_space`")
        task = sources.task(env, env_options or {}, name, False)
        codec = Codec.of_task(json.loads(task.players())[0])
        observation_space, action_space = codec.observations.space, codec.actions.space
    elif action_space is None:
        raise TypeError("give `env`, or else `action_space`, such as `gymnasium.spaces.Box(0, 100, (1,))`")
    given = {
        "observations": (observations, observation_space),
        "actions": (actions, action_space),
        "rewards": (rewards, None),
        "terminated": (terminated, None),
        "truncated": (truncated, None),
    }
    blocks = {key: blocks_of(key, own, table, space) if own is not None else [] for key, (own, space) in given.items()}
    blocks["episode"] = [] if episode is None else [numbered_episodes(episode, table)]
    after = next_observations
    blocks["next_observations"] = (
        [] if after is None else blocks_of("next_observations", after, table, observation_space)
    )
    names = {key: [column for block in own for column in block.columns] for key, own in blocks.items()}
    columns: dict[str, Any] = dict(names)
    for key in ("rewards", "terminated", "truncated", "episode"):
        if len(names[key]) > 1 or key == "rewards" and not names[key]:
            raise ValueError(f"`{key}` must have one value a row, and has {len(names[key])}")
        columns[key] = next(iter(names[key]), None)
    if observation_space is None:
        observation_space = gymnasium.spaces.Box(-float("inf"), float("inf"), (len(names["observations"]),))
    task = task or Codec(observation_space, action_space).stand_in(name or "Log", [])
    chunks, width = chunks_of([block for own in blocks.values() for block in own]), sum(map(len, names.values()))
    return new_dataset(folder, lambda path: _native.import_log(path, task, columns, width, chunks.__next__))


def imitate(
    agent: str,
    dataset: AnyPath,
    out: AnyPath | None = None,
    *,
    epochs: int = 200,
    patience: int = 10,
    validation_share: float = 0.1,
    learning_rate: float = 1e-3,
    minibatch_size: int = 64,
    seed: int | None = None,
    threads: int | None = None,
    family: str | None = None,
    preset: AnyPath | None = None,
    weights_from: AnyPath | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Clone:
    """Teaches an agent to do what was done in a dataset, by behaviour cloning. `Experiment(weights_from=clone)` goes on from it.

    Args:
        agent: The one that is to go on from the clone, such as "ppo".
        dataset: What `record` or `dataset_from_arrays` gives, or its folder.
        out: The model's file. The default is one under `runs/clones`, named after its contents.
        epochs: The most passes over the episodes.
        patience: Stop after this many passes with no better loss on the episodes held out.
        validation_share: The share of episodes to hold out. A sole episode is first cut into 20.
        learning_rate: That of the cloning. The agent's own is given to `Experiment`.
        minibatch_size: Likewise.
        **settings: The agent's, such as `hidden_layers` or `limits`. They come along with the clone.

    The other arguments are those of `Experiment`.

    >>> dataset = autodidact.record("CartPole-v1", lambda observation: int(observation[2] + observation[3] > 0), episodes=10)
    >>> clone = autodidact.imitate("ppo", dataset, epochs=10, quiet=True)
    >>> experiment = autodidact.Experiment("ppo", "CartPole-v1", weights_from=clone, steps=5000, quiet=True)
    >>> _ = experiment.train()
    >>> experiment.test(10).mean > 400
    True
    """
    chosen = agent_arguments(
        imitate, agent, settings, seed=seed, threads=threads, family=family, preset=preset, weights_from=weights_from
    )
    options = counts(epochs=epochs, patience=patience, minibatch_size=minibatch_size)
    options |= {"validation_share": validation_share, "learning_rate": learning_rate, "quiet": bool(quiet)}
    _console.embed()
    with _console.interruptible():
        if out is not None:
            return Clone(Path(out).absolute(), *_native.imitate(dataset, chosen, options, out))
        CLONES.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CLONES.absolute()) as scratch:
            model = Path(scratch, "model.safetensors")
            try:
                result = _native.imitate(dataset, chosen, options, model)
            finally:
                # Ctrl-C has saved the best epoch too.
                if model.exists():
                    model = model.replace(
                        Path(scratch).with_name(f"{agent}_{zlib.crc32(model.read_bytes()):08x}.safetensors")
                    )
    return Clone(model, *result)
