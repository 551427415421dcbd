"""The arguments that experiments, trainers, studies and imitation share, as the native module takes them."""

from __future__ import annotations

import difflib
import inspect
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from ._values import AnyPath, assignments, counts

Logger: TypeAlias = Callable[[dict[str, float], int], object]


def agent_arguments(
    caller: Callable[..., Any],
    agent: str,
    settings: Mapping[str, Any],
    *,
    seed: int | None = None,
    steps: float | None = None,
    threads: int | None = None,
    family: str | None = None,
    preset: AnyPath | None = None,
    weights_from: AnyPath | None = None,
    replay_from: AnyPath | None = None,
    dataset: AnyPath | None = None,
) -> dict[str, Any]:
    """`settings` are the keywords that `caller` does not take itself."""
    if not isinstance(agent, str):
        raise TypeError(f'the first argument is the agent\'s name, such as "ppo", not {agent!r:.80}')
    refuse_misnamed_arguments(caller, settings)
    if str(settings.get("device", "cpu")) not in ("cpu", "auto"):
        raise ValueError("the Python package trains on the CPU; a GPU needs the Rust crate, with its `torch` feature")
    chosen = counts(seed=seed, steps=steps, threads=threads) | {"agent": agent, "family": family, "preset": preset}
    chosen |= {"weights_from": weights_from, "replay_from": replay_from, "dataset": dataset}
    return chosen | {"settings": assignments({key: value for key, value in settings.items() if key != "device"})}


def monitoring_arguments(
    stop_at_score: float | None,
    *,
    eval_every: float | None,
    eval_episodes: int,
    stop_without_improvement: int | None,
    save_every: float | None = None,
    checkpoint_every: float | None = None,
) -> dict[str, Any]:
    options = counts(eval_every=eval_every, eval_episodes=eval_episodes, save_every=save_every)
    options |= counts(checkpoint_every=checkpoint_every, stop_without_improvement=stop_without_improvement)
    return options | {"stop_at_score": stop_at_score}


def refuse_misnamed_arguments(caller: Callable[..., Any], settings: Mapping[str, Any]) -> None:
    """A keyword that a function lacks is taken for a setting, whose errors cannot offer the arguments' names."""
    arguments = inspect.signature(caller).parameters.keys() - {"settings"}
    of_stable_baselines3 = {"verbose": "quiet", "tensorboard_log": "logdir", "env_kwargs": "env_options"}
    for key in settings:
        if (ours := of_stable_baselines3.get(key)) in arguments:
            raise TypeError(f"unknown argument `{key}`; here it is `{ours}`")
        if near := difflib.get_close_matches(key, arguments, 1, 0.85):
            raise TypeError(f"unknown argument `{key}`; did you mean `{near[0]}`?")


def logger_references(logger: Logger | None) -> tuple[Logger | None, Logger | None]:
    """One for the caller to keep, and a weak one for Rust, in which the collector could not see a cycle."""
    if logger is None:
        return None, None
    if not callable(logger):
        raise TypeError(
            f"`logger` is a function of a row and its step, such as `mlflow.log_metrics`, not {logger!r:.80}"
        )
    kept = partial(logger)
    return kept, weakref.proxy(kept)
