"""Answers the requests of protocol.rs for some of a task's parallel environments."""

from __future__ import annotations

import json
import struct
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .checks import left_out
from .contract import TaskError
from .descriptions import spaces_json
from .envs import SeparateEnvs
from .factories import EnvFactory, default_options
from .generators import Generators
from .spaces import Observations, Pieces
from .vectors import VectorEnvs

OK, WARNING = b"k", b"w"
INSPECT, RESET, STEP, GOALS, VALUE = b"i", b"r", b"s", b"g", b"v"


class Server:
    def __init__(
        self,
        factory: EnvFactory,
        count: int,
        generators: Callable[[], Generators],
        active_env: Any,
        warn: Callable[[str], None],
    ) -> None:
        def new_observations(space: Any) -> Observations:
            return Observations(space, factory.config["flatten"], warn)

        self.envs = envs = (
            VectorEnvs(factory, count, generators(), active_env, new_observations)
            if factory.is_vector
            else SeparateEnvs(factory, [generators() for _ in range(count)], active_env, new_observations)
        )
        self.factory = factory
        limit = factory.config["max_episode_steps"]
        description = {
            "spaces": spaces_json(envs.observations, envs.actions),
            "left_out": left_out([envs.observations.space], factory.config),
            "rewards_goals": bool(envs.goals) and not factory.config["flatten"],
            "max_episode_steps": envs.max_episode_steps if limit is None else limit,
            "is_vector": factory.is_vector,
            "resets_on_next_step": envs.resets_on_next_step,
        }
        self.description = json.dumps(description, default=int).encode()

    def answer(self, letter: bytes, request: bytes) -> Iterable[Pieces]:
        envs = self.envs
        if letter == STEP:
            return envs.step(envs.actions.decode(request))
        if letter == RESET:
            return envs.reset(dict(struct.iter_unpack("=QQ", request)))
        if letter == INSPECT:
            return [[self.inspect()]]
        if letter == GOALS and envs.goals:
            return [[envs.goals.answer(request)]]
        if letter == VALUE:
            index, value = struct.unpack_from("=Qd", request)
            envs.set_parameter(index, request[16:].decode(), value)
            return []
        return [[encode_image(envs.render_frame(int.from_bytes(request, sys.byteorder)))]]

    def inspect(self) -> bytes:
        factory, env = self.factory, self.envs.env
        if not factory.config["is_recorded"]:
            self.envs.check(factory.make if factory.is_repeatable else None)
        found = {"source_digest": factory.source_digest(env), "default_options": default_options(env)}
        return json.dumps(found).encode()

    def close(self) -> None:
        self.envs.close()


def encode_image(rendered: Any) -> bytes:
    frame = np.asarray(rendered)
    if frame.ndim != 3 or frame.shape[2] < 3:
        message = f"`render` gave shape {frame.shape}, not (height, width, 3); try the option render_mode=rgb_array"
        raise TaskError(message)
    return struct.pack("=II", frame.shape[1], frame.shape[0]) + frame[:, :, :3].astype(np.uint8).tobytes()
