"""The parts of an observation that only a critic reads, which the caller of a policy may leave out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .._bridge.sets import Set
from .._bridge.spaces import OBSERVED, Path, leaves, name_of, part_of


def rows_of(value: Any, space: Any) -> tuple[int, ...]:
    """The length of a batch of values, or nothing for one value."""
    return space.rows_of(value) if isinstance(space, Set) else np.shape(value)[: np.ndim(value) > len(space.shape)]


def keyed_parts(space: Any) -> list[tuple[Any, Any]]:
    return list(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


class Privileged:
    def __init__(self, space: Any, names: list[str]) -> None:
        self.space, self.names = space, names
        observed = [(path, part) for path, part in leaves(space) if isinstance(part, OBSERVED)]
        self.hidden = [path for path, _ in observed if name_of(path) in names]
        self.visible = [(path, part) for path, part in observed if path not in self.hidden]

    def deployed_space(self, space: Any, path: Path = ()) -> Any:
        """A tuple keeps its privileged parts, since the others would change their places."""
        if not self.names or not isinstance(space, spaces.Dict):
            return space
        shown = {path[: depth + 1] for path, _ in self.visible for depth in range(len(path))}
        own = [(key, part) for key, part in keyed_parts(space) if (*path, key) in shown]
        return spaces.Dict([(key, self.deployed_space(part, (*path, key))) for key, part in own])

    def are_given(self, observation: Any) -> bool:
        return all(lookup(observation, self.space, path) is not None for path in self.hidden)

    def completed(self, observation: Any) -> Any:
        """The observation, or the batch, with zeros for the privileged parts that it lacks."""
        if self.are_given(observation):
            return observation
        first_path, first = self.visible[0]
        is_alone = all(path[0] == first_path[0] for path, _ in self.visible)
        if is_alone and not isinstance(observation, Mapping if isinstance(self.space, spaces.Dict) else tuple):
            observation = {first_path[0]: observation}
        rows = rows_of(part_of(observation, first_path), first)

        def fill(space: Any, path: Path) -> Any:
            if isinstance(space, (spaces.Dict, spaces.Tuple)):
                own = {key: fill(part, (*path, key)) for key, part in keyed_parts(space)}
                own = {key: value for key, value in own.items() if value is not None}
                return own if isinstance(space, spaces.Dict) else tuple(own.values())
            if (value := lookup(observation, self.space, path)) is not None or path not in self.hidden:
                return value
            if isinstance(space, Set):
                return [()] * rows[0] if rows else ()
            return np.broadcast_to(np.asarray(getattr(space, "start", 0), space.dtype), (*rows, *space.shape))

        return fill(self.space, ())


def lookup(value: Any, space: Any, path: Path) -> Any:
    """A part of an observation, or None if it lacks that."""
    for key in path:
        has_key = (
            key in value
            if isinstance(value, Mapping)
            else isinstance(value, (tuple, list)) and isinstance(space, spaces.Tuple) and key < len(value)
        )
        if not has_key:
            return None
        value, space = value[key], space[key]
    return value
