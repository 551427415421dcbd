"""Answers the requests of protocol.rs for some of a task's parallel environments or games."""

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
from .factories import default_options
from .games import Games
from .generators import Generators
from .spaces import Pieces, Warn
from .sub_envs import has_sub_envs
from .vectors import VectorEnvs
from .wrappers import modules_of

OK, WARNING = b"k", b"w"
INSPECT, RESET, STEP, STEP_SOME, GOALS, VALUE = b"i", b"r", b"s", b"o", b"g", b"v"


class Server:
    def __init__(self, factory: Any, count: int, generators: Callable[[], Generators], active_env: Any, warn: Warn):
        self.factory, self.all, config = factory, range(count), factory.config
        envs: Games | VectorEnvs | SeparateEnvs
        if is_vector := not config.get("is_game") and factory.is_vector:
            envs = VectorEnvs(factory, count, generators(), active_env, warn)
        else:
            kind = Games if config.get("is_game") else SeparateEnvs
            envs = kind(factory, [generators() for _ in self.all], active_env, warn)
        self.envs, limit = envs, config.get("max_episode_steps")
        observers = envs.players if isinstance(envs, Games) else [envs]
        # A lone environment may stand for a vector environment that the user has made.
        vector = envs.env if is_vector else getattr(factory, "vector", None)
        description = {
            "game": envs.describe() if isinstance(envs, Games) else None,
            "spaces": spaces_json(envs.observations, envs.actions),
            "left_out": left_out([observer.observations.space for observer in observers], config),
            "rewards_goals": bool(envs.goals) and not config["flatten"],
            "max_episode_steps": envs.max_episode_steps if limit is None else limit,
            "is_vector": is_vector,
            "has_one_seed": None if vector is None else not has_sub_envs(vector),
            "resets_on_next_step": envs.resets_on_next_step,
        }
        self.description = json.dumps(description, default=int).encode()

    def answer(self, letter: bytes, request: bytes) -> Iterable[Pieces]:
        envs = self.envs
        if letter == STEP:
            return envs.step(self.all, request)
        if letter == STEP_SOME:
            (count,) = struct.unpack_from("=Q", request)
            return envs.step(struct.unpack_from(f"={count}Q", request, 8), request[8 * (1 + count) :])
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
        if not factory.config.get("is_recorded"):
            self.envs.check(factory.make if factory.is_repeatable else None)
        sub_envs = self.envs.sub_envs if isinstance(self.envs, VectorEnvs) else None
        modules = [*modules_of(env), *(sub_envs.ask("modules")[0] if sub_envs else [])]
        found = {
            "source_digest": factory.source_digest(env),
            "default_options": default_options(env),
            "is_ale": any(module.startswith(("ale_py.", "envpool.atari.")) for module in modules),
        }
        return json.dumps(found).encode()


def encode_image(rendered: Any) -> bytes:
    frame = np.asarray(rendered)
    if frame.ndim != 3 or frame.shape[2] < 3:
        message = f"`render` gave shape {frame.shape}, not (height, width, 3); try the option render_mode=rgb_array"
        raise TaskError(message)
    return struct.pack("=II", frame.shape[1], frame.shape[0]) + frame[:, :, :3].astype(np.uint8).tobytes()
