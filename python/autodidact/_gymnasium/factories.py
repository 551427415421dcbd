"""Factories for a task that is a function or an object. `_bridge.factories` has the one for an id."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium

from .._bridge.factories import copy_keywords, keywords_of
from .._bridge.wrappers import NO_LIMIT, disable_time_limits


class UserFactory:
    """The hash of the source is taken beforehand, since a worker has no file for what the user's script defines."""

    def __init__(self, digest: str, config: dict[str, Any]) -> None:
        self.digest, self.config = digest, config

    def source_digest(self, _env: Any) -> str:
        return self.digest


class FunctionFactory(UserFactory):
    is_vector, is_repeatable = False, True

    def __init__(
        self,
        function: Callable[..., Any],
        objects: dict[str, Any],
        digest: str,
        config: dict[str, Any],
        _count: int = 1,
    ) -> None:
        super().__init__(digest, config)
        self.function, self.keywords = function, keywords_of(config, objects)

    def make(self) -> Any:
        limit = self.config.get("max_episode_steps")
        env = self.function(**copy_keywords(self.keywords), **limit_for(self.function, limit))
        if limit is not None:
            disable_time_limits(env, but=limit)
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


def limit_for(function: Callable[..., Any], limit: int | None) -> dict[str, int]:
    """A function that has a parameter `max_episode_steps` keeps a limit of its own, and so is told of ours."""
    with suppress(TypeError, ValueError):
        if limit is not None and "max_episode_steps" in inspect.signature(function).parameters:
            return {"max_episode_steps": limit or NO_LIMIT}
    return {}
