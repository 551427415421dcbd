"""A whole step of a vector environment as the protocol's states, with no loop over its rows."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .envs import StateEncoder
from .spaces import part_of
from .sub_envs import METHOD_MASK

# The fields of `STATE` in envs.py.
HEADER = [
    ("reward", "f8"),
    ("first", "?"),
    ("terminated", "?"),
    ("truncated", "?"),
    ("has_mask", "?"),
    ("entries", "u4"),
]
# The keys of `info` that need the code for one state.
SPECIAL_KEYS = {"action_mask", METHOD_MASK, "lives", "final_obs", "final_observation"}


class BatchEncoder:
    """It gives the bytes that `encoder` would give for each row. Whatever needs converting or refusing is left to that."""

    def __init__(self, encoder: StateEncoder, count: int) -> None:
        self.count, self.layouts = count, encoder.observations.layouts
        are_boxes = all(isinstance(space, spaces.Box) for space, _, _ in self.layouts.values())
        # A policy that is a Python function reads a lone environment's observation from `encoder`.
        self.is_usable = are_boxes and count > 1 and not (encoder.shows_mask or encoder.keeps_info)
        self.entries: list[tuple[Any, bool]] | None = None

    def lay_out(self, entries: list[tuple[Any, bool]]) -> None:
        """Each entry of `info` has its key, and whether it is a flag."""
        fields: list[Any] = list(HEADER)
        for index, (space, axes, is_bytes) in enumerate(self.layouts.values()):
            shape = tuple(space.shape[axis] for axis in axes) if axes else space.shape
            fields.append((f"part {index}", "u1" if is_bytes else "f4", shape))
        names = [str(key).encode() for key, _ in entries]
        for index, name in enumerate(names):
            fields += [(f"name {index}", f"V{len(name) + 5}"), (f"value {index}", "f8")]
        self.entries, self.rows = entries, np.zeros(self.count, fields)
        self.rows["entries"] = len(entries)
        for index, (name, (_, is_flag)) in enumerate(zip(names, entries, strict=True)):
            self.rows[f"name {index}"] = np.void(len(name).to_bytes(4, sys.byteorder) + name + bytes([is_flag]))
        self.header = [self.rows[name] for name, _ in HEADER[:4]]
        self.parts = [self.rows[f"part {index}"] for index in range(len(self.layouts))]
        self.values = [self.rows[f"value {index}"] for index in range(len(entries))]

    def is_column(self, values: Any) -> bool:
        return type(values) is np.ndarray and values.shape == (self.count,) and values.dtype.kind in "biuf"

    def numbers_of(self, infos: Mapping[Any, Any]) -> dict[Any, NDArray[Any]] | None:
        """It is None unless every environment has the same numbers."""
        numbers = {}
        for key, values in infos.items():
            if key in SPECIAL_KEYS:
                return None
            if str(key).startswith("_") and key[1:] in infos:
                if not np.all(values):
                    return None
            elif self.is_column(values):
                numbers[key] = values
            elif not isinstance(values, Mapping):
                return None
        return numbers

    def encode(self, step: tuple[Any, ...], firsts: list[int]) -> bytes | None:
        """`firsts` are the environments that this step has only reset."""
        observations, rewards, terminated, truncated, infos = step
        if not (
            self.is_usable and self.is_column(rewards) and self.is_column(terminated) and self.is_column(truncated)
        ):
            return None
        if (numbers := self.numbers_of(infos) if infos else {}) is None:
            return None
        if (entries := [(key, values.dtype.kind == "b") for key, values in numbers.items()]) != self.entries:
            self.lay_out(entries)
        for column, (path, (space, axes, is_bytes)) in zip(self.parts, self.layouts.items(), strict=True):
            array = part_of(observations, path) if path else observations
            if type(array) is not np.ndarray or array.shape != (self.count, *space.shape):
                return None
            if array.dtype != np.uint8 if is_bytes else array.dtype.kind not in "biuf":
                return None
            column[:] = array.transpose(0, *(axis + 1 for axis in axes)) if axes else array
        for column, values in zip(
            self.header + self.values, [rewards, False, terminated, truncated, *numbers.values()], strict=True
        ):
            column[:] = values
        if firsts:
            for column, value in zip(self.header, (0, True, False, False), strict=True):
                column[firsts] = value
        return self.rows.tobytes()
