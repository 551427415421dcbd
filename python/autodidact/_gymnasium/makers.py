"""Makers, as `autodidact_making` has one for an id, for a task that is a function or an object."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium
from autodidact_making import keywords_of, own_copy
from autodidact_wrappers import NO_LIMIT, lift_time_limits


class OwnMaker:
    """The hash of the source is taken beforehand, since a worker has no file for what the user's script defines."""

    def __init__(self, digest: str, order: dict[str, Any]) -> None:
        self.digest, self.order = digest, order

    def source_digest(self, _env: Any) -> str:
        return self.digest


class FunctionMaker(OwnMaker):
    is_vector, makes_all_alike = False, True

    def __init__(
        self, function: Callable[..., Any], objects: dict[str, Any], digest: str, order: dict[str, Any], _count: int = 1
    ) -> None:
        super().__init__(digest, order)
        self.function, self.keywords = function, keywords_of(order, objects)

    def make(self) -> Any:
        limit = self.order.get("max_episode_steps")
        env = self.function(**own_copy(self.keywords), **limit_for(self.function, limit))
        if limit is not None:
            lift_time_limits(env, but=limit)
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


def limit_for(function: Callable[..., Any], limit: int | None) -> dict[str, int]:
    """A function that has a parameter `max_episode_steps` keeps a limit of its own, and so is told of ours."""
    with suppress(TypeError, ValueError):
        if limit is not None and "max_episode_steps" in inspect.signature(function).parameters:
            return {"max_episode_steps": limit or NO_LIMIT}
    return {}
