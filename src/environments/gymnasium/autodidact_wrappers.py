"""A task's wrappers: Gymnasium's, its vector environments' and PettingZoo's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outermost in, and then the environment itself."""
    while env is not None:
        yield env
        own = getattr(env, "__dict__", {})
        inner = own.get("env", own.get("aec_env"))
        env = None if env is getattr(env, "unwrapped", env) else inner
