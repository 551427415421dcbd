"""Gymnasium's `Sequence` as a set: a row for each possible member, which ends in 1 if that is present."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from .contract import InputError, TaskError

# The limit of a set, unless the user gives another or some choice of the action has more options.
DEFAULT_MEMBERS = 64


class Set(spaces.Sequence):
    """A `Sequence` that has a limit."""

    def __init__(self, feature_space: Any, stack: bool, most: int) -> None:
        super().__init__(feature_space, stack=stack)
        self.most, self.size = most, spaces.flatdim(feature_space)

    def encoder(self, place: str) -> Callable[[Any], bytes]:
        member, is_box = self.feature_space, isinstance(self.feature_space, spaces.Box)

        def encode(members: Any) -> bytes:
            try:
                if not is_box:
                    each = iterate(self.stacked_feature_space, members) if self.stack and len(members) else members
                    members = [spaces.flatten(member, own) for own in each]
                values = np.asarray(members, np.float32)
                count = len(values)
                values = values.reshape(count, self.size)
            except (LookupError, TypeError, ValueError):
                raise TaskError(f"{place} is {members!r:.80}, which is not a sequence of {member}") from None
            if count > self.most:
                remedy = "raise that with the environment's option `max_members`"
                raise TaskError(f"{place} has {count} members, and its limit is {self.most}; {remedy}")
            rows = np.zeros((self.most, self.size + 1), np.float32)
            rows[:count, :-1], rows[:count, -1] = values, 1
            return rows.tobytes()

        return encode

    def rows_of(self, value: Any) -> tuple[int, ...]:
        """The length of a batch of such sets, or nothing for one set. Only the depth of its nesting can tell them apart."""
        depth, rest = 0, value
        while isinstance(rest, (list, tuple)) and rest:
            depth, rest = depth + 1, rest[0]
        shape = self.feature_space.shape
        is_batch = depth > 0 and np.size(rest) == 0 or depth + np.ndim(rest) > 1 + len(shape or ())
        return (len(value),) if is_batch and shape is not None else ()


def with_sets(space: Any, config: dict[str, Any], largest_choice: int) -> Any:
    """The observation space with a `Set` for each `Sequence` that is to be used."""
    given, left_out = config.get("max_members"), names_left_out(config)
    if config.get("flatten") or config.get("is_recorded") and given is None:
        return space
    limits, used = given if isinstance(given, dict) else {}, set()

    def convert(part: Any, name: str) -> Any:
        if name in left_out:
            return part
        if isinstance(part, (spaces.Dict, spaces.Tuple)):
            keyed = part.spaces.items() if isinstance(part, spaces.Dict) else enumerate(part.spaces)
            own: list[Any] = [(key, convert(inner, f"{name}.{key}" if name else str(key))) for key, inner in keyed]
            return spaces.Dict(own) if isinstance(part, spaces.Dict) else spaces.Tuple(inner for _, inner in own)
        if isinstance(part, Set) or not isinstance(part, spaces.Sequence) or not is_numeric(part.feature_space):
            return part
        used.add(name)
        most = (limits.get(name) if limits else given) or max(DEFAULT_MEMBERS, largest_choice)
        if isinstance(most, bool) or not isinstance(most, int) or most < 1:
            raise InputError(
                f"`max_members` is {most!r}; it must be a whole number above 0, or a table of those by part"
            )
        return Set(part.feature_space, part.stack, most)

    converted = convert(space, "")
    if not config.get("is_game") and (unknown := limits.keys() - used or given and not used):
        name = "the observation" if unknown is True else f"`{min(unknown)}`"
        raise InputError(f"`max_members` is for a Sequence, and {name} neither is one nor has one")
    return converted if used else space


def is_numeric(space: Any) -> bool:
    return space.is_np_flattenable and not isinstance(space, spaces.Text)


def names_left_out(config: dict[str, Any]) -> list[str]:
    given = config.get("leave_out") or []
    return [str(name).strip() for name in (given if isinstance(given, list) else str(given).split(","))]
