"""What hindsight asks of a task with goals, by the contract of Gymnasium-Robotics' `GoalEnv`."""

from __future__ import annotations

import dis
import inspect
import json
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .contract import TaskError, as_numpy
from .wrappers import method_of

METHODS = ("compute_reward", "compute_terminated")
ROWS = struct.Struct("=I")
ARRAY = "__array__"
# Replay keeps an `info` for every step, so a picture in one is passed over.
MOST_KEPT_VALUES = 1024


def goal_space(space: Any) -> Any:
    goal = space.spaces.get("achieved_goal") if isinstance(space, spaces.Dict) else None
    return goal if isinstance(goal, (spaces.Box, spaces.MultiBinary)) else None


def reads_info(method: Any) -> bool:
    """False only if its code never names its third parameter."""
    function = getattr(method, "__func__", method)
    if not inspect.isfunction(function):
        return True
    code, place = function.__code__, 2 + inspect.ismethod(method)
    if code.co_argcount <= place:
        return True
    name = code.co_varnames[place]
    named = (step.argval for step in dis.get_instructions(code) if step.opcode not in dis.hasconst)
    return any(own == name or isinstance(own, tuple) and name in own for own in named)


def written(value: Any) -> Any:
    value = as_numpy(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.size <= MOST_KEPT_VALUES and value.dtype.kind in "biuf":
        return {ARRAY: [value.tolist(), value.dtype.str]}
    return dict(value) if isinstance(value, Mapping) else None


write_info = json.JSONEncoder(skipkeys=True, separators=(",", ":"), default=written).encode


def read_infos(text: bytes) -> list[Any]:
    return list(json.loads(text, object_hook=lambda own: np.array(*own[ARRAY]) if ARRAY in own else own))


class Goals:
    def __init__(self, space: Any, env: Any) -> None:
        self.space = space
        self.compute_reward, self.compute_terminated = (method_of(env, name) for name in METHODS)
        self.reads_info = any(map(reads_info, filter(None, [self.compute_reward, self.compute_terminated])))
        self.takes_batches: bool | None = None

    @classmethod
    def of(cls, observation_space: Any, env: Any) -> Goals | None:
        space = goal_space(observation_space)
        return cls(space, env) if space is not None and method_of(env, "compute_reward") else None

    def answer(self, request: bytes) -> bytes:
        (rows,) = ROWS.unpack_from(request)
        goals = np.frombuffer(request, np.float32, 2 * rows * spaces.flatdim(self.space), ROWS.size)
        achieved, desired = goals.reshape(2, rows, *self.space.shape).astype(self.space.dtype)
        kept = read_infos(request[ROWS.size + goals.nbytes :])
        infos = np.array([info or {} for info in kept])
        try:
            return bytes(self.rewards(achieved, desired, infos).tobytes()) + self.terminations(achieved, desired, infos)
        except KeyError as error:
            if None not in kept:
                raise
            cause = f"it reads {error} from `info`, which was not kept with this step, as in a dataset"
            raise TaskError(f"{cause}; set `hindsight_goals` to 0") from None

    def rewards(self, achieved: Any, desired: Any, infos: Any) -> Any:
        """The contract is for one step. Most tasks take a batch too, which is far quicker."""
        if self.takes_batches:
            return np.asarray(self.compute_reward(achieved, desired, infos), np.float32).ravel()
        if self.takes_batches is None:
            return self.try_both_ways(achieved, desired, infos)
        return np.asarray(list(map(self.compute_reward, achieved, desired, infos)), np.float32).ravel()

    def try_both_ways(self, achieved: Any, desired: Any, infos: Any) -> Any:
        outcomes, failure = {}, None
        for self.takes_batches in (True, False):
            try:
                if (rewards := self.rewards(achieved, desired, infos)).size == len(infos):
                    outcomes[self.takes_batches] = rewards
            except Exception as error:  # noqa: BLE001 (it is raised below, unless the other way works)
                failure = error
        if not outcomes:
            self.takes_batches = None
            raise failure or TaskError("`compute_reward` must give one reward for each goal")
        both = list(outcomes.values())
        self.takes_batches = True in outcomes and bool(np.allclose(both[0], both[-1], atol=1e-5))
        return outcomes[self.takes_batches]

    def terminations(self, achieved: Any, desired: Any, infos: Any) -> bytes:
        if not self.compute_terminated:
            return b""
        try:
            return bytes(map(bool, map(self.compute_terminated, achieved, desired, infos)))
        except NotImplementedError:
            self.compute_terminated = None
            return b""
