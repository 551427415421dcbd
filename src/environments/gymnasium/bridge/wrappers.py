"""A task's wrappers: Gymnasium's, its vector environments' and PettingZoo's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import wrappers

# A time limit that no episode reaches, and that C's `int` can hold.
NO_LIMIT = 2**31 - 1
# The wrappers that learn statistics as they go, with our settings that do the same.
NORMALIZERS = {"NormalizeObservation": "normalize_observations", "NormalizeReward": "normalize_rewards"}


def wrapper_chain(env: Any) -> Iterator[Any]:
    """The wrappers from the outermost in, and then the environment itself."""
    while env is not None:
        yield env
        own = getattr(env, "__dict__", {})
        inner = own.get("env", own.get("aec_env"))
        env = None if env is getattr(env, "unwrapped", env) else inner


def modules_of(env: Any) -> list[str]:
    """The modules that define an environment, its wrappers and the classes that they inherit from."""
    return [kind.__module__ for layer in wrapper_chain(env) for kind in type(layer).__mro__]


def method_of(env: Any, name: str) -> Any:
    if hasattr(env, "has_wrapper_attr"):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    return next((getattr(layer, name) for layer in wrapper_chain(env) if hasattr(layer, name)), None)


def set_parameter(env: Any, name: str, value: float) -> bool:
    """Calls the method of this name or sets the attribute, and says whether there is either."""
    owner = next((layer for layer in wrapper_chain(env) if hasattr(layer, name)), None)
    if owner is None:
        return False
    if callable(present := getattr(owner, name)):
        present(value)
    else:
        # A whole number stays one, so that it can still count and index.
        is_whole = isinstance(present, (int, np.integer)) and value.is_integer()
        setattr(owner, name, type(present)(value) if is_whole else value)
    return True


def disable_time_limits(env: Any, but: int) -> None:
    """Ends the effect of every `TimeLimit` other than one of `but` steps."""
    for layer in wrapper_chain(env):
        if isinstance(layer, wrappers.TimeLimit) and layer._max_episode_steps != but:
            layer._max_episode_steps = NO_LIMIT


def normalizer_of(env: Any) -> str | None:
    """The name of a wrapper of Gymnasium's whose running statistics are not frozen, if there is one."""
    for layer in wrapper_chain(env):
        for kind in type(layer).__mro__:
            if kind.__name__ in NORMALIZERS and kind.__module__.startswith("gymnasium.") and layer.update_running_mean:
                return kind.__name__
    return None
