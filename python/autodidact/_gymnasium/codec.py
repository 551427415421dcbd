"""Between Gymnasium's values and the bridge's bytes, for a policy or a dataset, which has spaces and no environment."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

from .._bridge.contract import BridgeError
from .._bridge.descriptions import space_of, spaces_json
from .._bridge.envs import StateEncoder
from .._bridge.sets import Set, with_sets
from .._bridge.spaces import ARRAYS, OBSERVED, Actions, Observations, leaves, name_of, part_of, place_of
from .._native import Task
from .batches import encode_states
from .privileged import Privileged, rows_of

# NumPy's calls for a whole batch take as long as a loop over about this many rows.
FEWEST_BATCHED_ROWS = 3


class Codec:
    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        is_laid_out: bool = False,
        privileged: list[str] | None = None,
        max_members: Any = None,
    ) -> None:
        try:
            observation_space = with_sets(observation_space, {"max_members": max_members}, 0)
            kind = LaidOut if is_laid_out else Observations
            self.observations, self.actions = kind(observation_space, False, lambda _: None), Actions(action_space)
        except BridgeError as error:
            raise ValueError(str(error)) from None
        self.encoder = StateEncoder(self.observations, self.actions, None)
        self.arrays: list[Any] = [(path, part) for path, part in leaves(observation_space) if isinstance(part, ARRAYS)]
        self.parts = [(path, part) for path, part in leaves(observation_space) if isinstance(part, OBSERVED)]
        self.privileged = Privileged(observation_space, privileged or [])
        self.has_images = any(len(part.shape) == 3 for _, part in self.arrays)

    @classmethod
    def of_task(cls, task: dict[str, Any]) -> Codec:
        observations, actions = task.get("gymnasium_observations"), task.get("gymnasium_actions")
        return cls(
            space_of(json.loads(observations)) if observations else native_space(task["observation_space"]),
            space_of(json.loads(actions)) if actions else native_actions(task["action_space"]),
            is_laid_out=not observations,
            privileged=task.get("privileged"),
        )

    def stand_in(self, name: str, options: list[str]) -> Task:
        return Task.stand_in(name, json.dumps(spaces_json(self.observations, self.actions), default=int), options)

    def unpaired(self, observation: Any, mask: Any) -> tuple[Any, Any]:
        """PettingZoo pairs a board with its mask, and a player's space is the board alone. Privileged parts are filled in."""
        if self.privileged.names:
            if isinstance(observation, dict) and set(observation) == {"observation", "action_mask"} and mask is None:
                mask = observation["action_mask"]
            try:
                return self.privileged.completed(observation), mask
            except BridgeError as error:
                raise ValueError(str(error)) from None
        if isinstance(observation, dict) and not isinstance(self.observations.space, spaces.Dict):
            return observation.get("observation"), observation.get("action_mask") if mask is None else mask
        return observation, mask

    def has_mask(self, observation: Any, mask: Any) -> bool:
        return self.encoder.shows_mask or self.unpaired(observation, mask)[1] is not None

    def all_set(self, flags: Any) -> bool:
        return bool(np.all(flags))

    def state(
        self, observation: Any, mask: Any, is_first: bool, outcome: Any = (0.0, False, False), info: Any = None
    ) -> bytes:
        observation, mask = self.unpaired(observation, mask)
        info = {**(info or {})} if mask is None else {**(info or {}), "action_mask": mask}
        # One state after another may be of different episodes.
        self.encoder.lives = None
        try:
            observation = turned(observation, self.observations.space) if self.has_images else observation
            for path, part in self.arrays:
                check_numbers(np.asarray(part_of(observation, path)), part, path)
            reward, terminated, truncated = outcome
            return b"".join(self.encoder.state(observation, reward, terminated, truncated, info, is_first=is_first))
        except BridgeError as error:
            raise ValueError(str(error)) from None

    def states(self, observation: Any, masks: Any, starts: Any) -> tuple[bytes, int | None]:
        """With them comes the number of rows, or None if it is one observation."""
        observation, masks = self.unpaired(observation, masks)
        try:
            lengths = [rows_of(part_of(observation, path), part) for path, part in self.parts]
        except BridgeError as error:
            raise ValueError(str(error)) from None
        # An array says more surely than a set does whether it is a batch.
        first = next((index for index, (_, part) in enumerate(self.parts) if not isinstance(part, Set)), 0)
        if not lengths[first]:
            return self.state(observation, masks, bool(np.any(starts))), None
        if not (rows := lengths[first][0]):
            raise ValueError("the batch has no observations")
        for path, part in self.parts:
            value = part_of(observation, path)
            if (shape := (len(value),) if isinstance(part, Set) else np.shape(value))[:1] != (rows,):
                whole = place_of("observation", self.parts[first][0])
                raise ValueError(f"{whole} has {rows} rows, but `{name_of(path)}` has shape {shape}")
        starts = np.full(rows, bool(starts)) if np.ndim(starts) == 0 else np.ravel(starts)
        for name, column in (("episode_start", starts), ("action_masks", masks)):
            if column is not None and len(column) != rows:
                raise ValueError(f"`{name}` has {len(column)} rows for {rows} observations")
        if rows >= FEWEST_BATCHED_ROWS and (encoded := encode_states(self.encoder, observation, masks, starts)):
            return encoded, rows
        space, masks = self.observations.space, [None] * rows if masks is None else masks
        return b"".join(
            self.state(row_of(observation, space, at), masks[at], bool(starts[at])) for at in range(rows)
        ), rows

    def batch_of_actions(self, actions: bytes, rows: int | None) -> Any:
        if rows is not None and (batch := self.actions.decode_batch(actions)) is not None:
            return batch
        space, each = self.actions.space, self.actions.decode(actions)
        if rows is None:
            return np.asarray(each[0]) if isinstance(space, ARRAYS) else each[0]
        room: Any = create_empty_array(space, rows)
        return concatenate(space, each, room)

    def array(self, floats: bytes, rows: int | None, row_shape: tuple[int, ...]) -> NDArray[Any]:
        return np.frombuffer(floats, np.float32).reshape(row_shape if rows is None else (rows, *row_shape)).copy()

    def observation_of(self, encoded: bytes) -> Any:
        """The observation that has become these bytes, to the precision of 32-bit floats."""
        values, at = {}, 0
        for path, (part, axes, is_bytes) in self.observations.layouts.items():
            size = part.most * (part.size + 1) if isinstance(part, Set) else spaces.flatdim(part)
            flat = np.frombuffer(encoded, np.uint8 if is_bytes else np.float32, size, at).copy()
            at += flat.nbytes
            if isinstance(part, Set):
                rows = flat.reshape(part.most, -1)
                members = [spaces.unflatten(part.feature_space, row[:-1]) for row in rows if row[-1]]
                values[path] = np.array(members) if part.stack else tuple(members)
            elif axes:
                values[path] = (
                    flat.reshape([part.shape[axis] for axis in axes]).transpose(np.argsort(axes)).astype(part.dtype)
                )
            else:
                values[path] = spaces.unflatten(part, flat)
        return nested(self.observations.space, values, ())

    def numbers_of(self, action: Any) -> tuple[list[int], list[float]]:
        """An action's choices, each counted from 0, and its continuous values."""
        choices, axes = [], []
        for path, part in leaves(self.actions.space):
            try:
                value = np.asarray(part_of(action, path))
            except (BridgeError, ValueError):
                value = np.asarray(None)
            is_box = isinstance(part, spaces.Box)
            if (
                value.dtype.kind not in "biuf"
                or value.size != math.prod(part.shape)
                or not is_box
                and (value % 1).any()
            ):
                raise ValueError(f"{action!r:.80} is not an action of {self.actions.space}")
            if is_box:
                axes += value.ravel().tolist()
            else:
                choices += (value.ravel().astype(np.int64) - np.ravel(getattr(part, "start", 0))).tolist()
        if min(choices, default=0) < 0:
            raise ValueError(f"the action {action!r:.80} is outside its space, {self.actions.space}")
        return choices, axes


class LaidOut(Observations):
    """Of a task that Rust has described, whose images have their channels first whatever their sizes."""

    def image_layout(self, shape: tuple[int, ...], is_bytes: bool) -> tuple[tuple[int, ...], None] | None:
        return (shape, None) if len(shape) == 3 or is_bytes else None


def check_numbers(array: NDArray[Any], space: Any, path: tuple[Any, ...]) -> None:
    """Refuses numbers in other units than the space's, which would be cast or clipped into another observation."""
    kind, is_box = array.dtype.kind, isinstance(space, spaces.Box)
    if is_box and array.dtype == space.dtype or kind not in "iuf" or not array.size:
        return
    problem = ""
    if is_box and space.dtype == np.uint8:
        if kind == "f" and array.ndim > 1 and 0 < array.max() <= 1 and space.high.max() == 255:
            problem = "floats from 0 to 1, but its space is bytes from 0 to 255; do not divide it by 255"
        elif not (array.clip(0, 255).round() == array).all():
            problem = f"values from {array.min()} to {array.max()} that are not all bytes, as those of its space are"
    elif is_box and array.dtype == np.uint8 and array.max() > space.high.max():
        problem = f"bytes up to {array.max()}, but its space ends at {space.high.max()}; scale it as the task does"
    elif not is_box and kind == "f" and (array.round() != array).any():
        problem = f"the value {array!s:.80}, but its space, {space}, has whole numbers"
    if problem:
        raise ValueError(f"{place_of('observation', path)} has {problem}")


def nested(space: Any, values: dict[tuple[Any, ...], Any], path: tuple[Any, ...]) -> Any:
    """A value of the space from those of its leaves. One that no network takes is None."""
    if isinstance(space, spaces.Dict):
        return {key: nested(part, values, (*path, key)) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(part, values, (*path, index)) for index, part in enumerate(space.spaces))
    return values.get(path)


def row_of(batch: Any, space: Any, row: int) -> Any:
    try:
        if isinstance(space, spaces.Dict):
            return {key: row_of(batch[key], part, row) for key, part in space.spaces.items() if key in batch}
        if isinstance(space, spaces.Tuple):
            return tuple(row_of(column, part, row) for column, part in zip(batch, space.spaces, strict=False))
        return batch[row]
    except (IndexError, TypeError):
        raise ValueError(f"a part of the batch of observations has no row {row}") from None


def turned(observation: Any, space: Any) -> Any:
    """The observation with each image's channels where its space has them."""
    if isinstance(space, spaces.Dict) and isinstance(observation, Mapping):
        return {key: turned(value, space.spaces.get(key)) for key, value in observation.items()}
    if isinstance(space, spaces.Box) and len(space.shape) == np.ndim(observation) == 3:
        for axes in [(0, 1, 2), (2, 0, 1), (1, 2, 0)]:
            if (image := np.transpose(observation, axes)).shape == space.shape:
                return image
    return observation


def native_space(stored: dict[str, Any]) -> Any:
    if stored["kind"] == "parts":
        return spaces.Dict([(part["name"], native_space(part["space"])) for part in stored["parts"]])
    if stored["kind"] == "discrete":
        return spaces.Discrete(stored["choices"])
    if stored["kind"] == "set":
        return Set(spaces.Box(-np.inf, np.inf, (stored["shape"][1] - 1,), np.float32), True, stored["most"])
    if stored["kind"] == "bytes":
        return spaces.Box(0, 255, stored["shape"], np.uint8)
    # JSON has no infinity.
    low = np.resize(
        np.array([-np.inf if bound is None else bound for bound in stored["low"]], np.float32), stored["shape"]
    )
    high = np.resize(
        np.array([np.inf if bound is None else bound for bound in stored["high"]], np.float32), stored["shape"]
    )
    return spaces.Box(low, high)


def native_actions(stored: dict[str, Any]) -> Any:
    space = native_space(stored)
    if isinstance(space, spaces.Dict) and list(space) == [str(place) for place in range(len(space))]:
        parts: list[Any] = list(space.values())
        is_discrete = all(isinstance(part, spaces.Discrete) for part in parts)
        return spaces.MultiDiscrete([part.n for part in parts]) if is_discrete else spaces.Tuple(parts)
    return space
