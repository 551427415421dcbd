"""Answers the requests of protocol.rs for some copies of a task."""

from __future__ import annotations

import json
import struct
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from autodidact_contract import FAILED, INVALID, Refusal
from autodidact_copies import Separate, Vector
from autodidact_generators import Generators
from autodidact_making import Maker
from autodidact_portraits import described
from autodidact_spaces import Misfit, Observations, Pieces, Unsupported
from gymnasium import spaces

OK, WARNING = b"k", b"w"
INSPECT, RESET, STEP, GOALS, VALUE = b"i", b"r", b"s", b"g", b"v"
# The failures that one line explains.
REFUSALS = (Refusal, Unsupported, Misfit)


def refusal(error: Exception) -> tuple[bytes, bytes]:
    letter = error.letter if isinstance(error, Refusal) else INVALID if isinstance(error, Unsupported) else FAILED
    return letter, " ".join(str(error).split()).encode(errors="replace")


class Server:
    def __init__(
        self,
        maker: Maker,
        count: int,
        generators: Callable[[], Generators],
        marker: Any,
        warn: Callable[[str], None],
    ) -> None:
        def lay_out(space: Any) -> Observations:
            return Observations(space, maker.order["flatten"], warn)

        self.copies = copies = (
            Vector(maker, count, generators(), marker, lay_out)
            if maker.is_vector
            else Separate(maker, [generators() for _ in range(count)], marker, lay_out)
        )
        self.maker = maker
        self.goal: Any = copies.observations.spaces.get(("achieved_goal",))
        description = {
            "spaces": described(copies.observations, copies.actions),
            "left_out": copies.observations.left_out,
            "rewards_goals": bool(copies.compute_reward) and isinstance(self.goal, (spaces.Box, spaces.MultiBinary)),
            "max_episode_steps": copies.max_episode_steps or maker.order["max_episode_steps"],
            "is_vector": maker.is_vector,
            "resets_on_next_step": copies.resets_on_next_step,
        }
        self.description = json.dumps(description, default=int).encode()

    def answer(self, letter: bytes, request: bytes) -> Iterable[Pieces]:
        copies = self.copies
        if letter == STEP:
            return copies.step(copies.actions.decode(request))
        if letter == RESET:
            return copies.reset(dict(struct.iter_unpack("=QQ", request)))
        if letter == INSPECT:
            return [[self.maker.source_digest(copies.env if isinstance(copies, Vector) else copies.envs[0]).encode()]]
        if letter == GOALS:
            return [[self.goal_rewards(request)]]
        if letter == VALUE:
            index, value = struct.unpack_from("=Qd", request)
            copies.set_parameter(index, request[16:].decode(), value)
            return []
        return [[picture(copies.picture(int.from_bytes(request, sys.byteorder)))]]

    def goal_rewards(self, goals: bytes) -> bytes:
        achieved, desired = np.frombuffer(goals, np.float32).reshape(2, -1, *self.goal.shape).astype(self.goal.dtype)
        rewards = self.copies.compute_reward(achieved, desired, np.array([{} for _ in achieved]))
        if np.size(rewards) != len(achieved):
            raise Refusal(
                FAILED,
                f"`compute_reward` gave {np.size(rewards)} for a batch of {len(achieved)} goals; it must take batches",
            )
        return np.asarray(rewards, np.float32).tobytes()

    def close(self) -> None:
        self.copies.close()


def picture(rendered: Any) -> bytes:
    frame = np.asarray(rendered)
    if frame.ndim != 3 or frame.shape[2] < 3:
        message = f"`render` gave shape {frame.shape}, not (height, width, 3); try the option render_mode=rgb_array"
        raise Refusal(FAILED, message)
    return struct.pack("=II", frame.shape[1], frame.shape[0]) + frame[:, :, :3].astype(np.uint8).tobytes()
