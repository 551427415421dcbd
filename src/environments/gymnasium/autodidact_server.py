"""Answers the requests of protocol.rs for some copies of a task."""

from __future__ import annotations

import json
import struct
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from autodidact_checks import left_out
from autodidact_contract import FAILED, INVALID, Refusal
from autodidact_copies import Separate
from autodidact_descriptions import written_spaces
from autodidact_generators import Generators
from autodidact_making import Maker, default_options
from autodidact_spaces import Misfit, Observations, Pieces, Unsupported
from autodidact_vectors import Vector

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
        limit = maker.order["max_episode_steps"]
        description = {
            "spaces": written_spaces(copies.observations, copies.actions),
            "left_out": left_out([copies.observations.space], maker.order),
            "rewards_goals": bool(copies.goals) and not maker.order["flatten"],
            "max_episode_steps": copies.max_episode_steps if limit is None else limit,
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
            return [[self.inspect()]]
        if letter == GOALS and copies.goals:
            return [[copies.goals.answer(request)]]
        if letter == VALUE:
            index, value = struct.unpack_from("=Qd", request)
            copies.set_parameter(index, request[16:].decode(), value)
            return []
        return [[picture(copies.picture(int.from_bytes(request, sys.byteorder)))]]

    def inspect(self) -> bytes:
        maker, env = self.maker, self.copies.env
        if not maker.order["is_recorded"]:
            self.copies.check(maker.make if maker.makes_all_alike else None)
        found = {"source_digest": maker.source_digest(env), "default_options": default_options(env)}
        return json.dumps(found).encode()

    def close(self) -> None:
        self.copies.close()


def picture(rendered: Any) -> bytes:
    frame = np.asarray(rendered)
    if frame.ndim != 3 or frame.shape[2] < 3:
        message = f"`render` gave shape {frame.shape}, not (height, width, 3); try the option render_mode=rgb_array"
        raise Refusal(FAILED, message)
    return struct.pack("=II", frame.shape[1], frame.shape[0]) + frame[:, :, :3].astype(np.uint8).tobytes()
