"""Serves one Gymnasium environment over the socket that is its standard input. protocol.rs describes the messages."""

from __future__ import annotations

import difflib
import importlib
import inspect
import json
import math
import os
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from typing import Any

OK, INVALID, UNAVAILABLE, FAILED = b"k", b"i", b"u", b"e"
RESET, STEP = b"rs"
HEADER, STATE, ENTRY = struct.Struct("=cI"), struct.Struct("=d???"), struct.Struct("=?d")
WHOLE_NUMBER = struct.Struct("=Q")

# The environment gets an empty standard input, so that it cannot read our requests.
channel = socket.socket(fileno=os.dup(0))
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
signal.signal(signal.SIGINT, signal.SIG_IGN)
# Slurm signals every process of a job, and the trainer needs this one until it has saved. A handler, unlike SIG_IGN,
# is not passed on to the programs that an environment starts and may want to stop.
for stop in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(stop, lambda *_: None)
os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def reply(letter: bytes, body: bytes) -> None:
    channel.sendall(HEADER.pack(letter, len(body)) + body)


try:
    import gymnasium
    import numpy as np
    from gymnasium import spaces
except ImportError as missing:
    advice = "run `pip install gymnasium` for it, or set AUTODIDACT_PYTHON to another Python"
    reply(UNAVAILABLE, f"{sys.executable} cannot import gymnasium ({missing}); {advice}".encode())
    sys.exit()

FLAGS = (bool, np.bool_)
NUMBERS = (int, float, np.bool_, np.integer, np.floating)


class Refusal(Exception):
    """A failure that one line explains, with no traceback."""

    def __init__(self, letter: bytes, message: str) -> None:
        super().__init__(" ".join(message.split()))
        self.letter = letter


def bounds(values: Any) -> list[float | None]:
    with np.errstate(over="ignore"):
        return [bound if math.isfinite(bound) else None for bound in np.ravel(values).astype(np.float32).tolist()]


def vector_space(box: Any) -> dict[str, Any]:
    return {"vector": {"low": bounds(box.low), "high": bounds(box.high)}}


def refuse_unsupported(space: Any, place: str) -> None:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            refuse_unsupported(part, f"{place}[{key!r}]")
    elif not isinstance(space, (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)):
        raise Refusal(
            INVALID,
            f"{place} is a {type(space).__name__} space, which is not supported; wrap the environment to give Box, "
            "Discrete, MultiBinary or MultiDiscrete observations, or a Dict or Tuple of those",
        )


def observation_codec(space: Any) -> tuple[dict[str, Any], Callable[[Any], bytes]]:
    """The space as Rust sees it, and the function that turns an observation into its bytes."""
    refuse_unsupported(space, "the observation")
    if not isinstance(space, spaces.Box):
        flat: Any = spaces.flatten_space(space)
        encode_flat = array_encoder(flat.shape, np.float32)
        return vector_space(flat), lambda observation: encode_flat(spaces.flatten(space, observation))

    # Networks divide bytes by 255, which would all but erase small counts that are merely stored as bytes.
    is_bytes = space.dtype == np.uint8 and space.high.max() == 255
    shape = space.shape
    channels_last = len(shape) == 3 and shape[2] <= shape[0]
    encode = array_encoder(shape, np.uint8 if is_bytes else np.float32, channels_last)
    if len(shape) == 3:
        shape = (shape[2], *shape[:2]) if channels_last else shape
    elif len(shape) == 2 and is_bytes:
        shape = (1, *shape)
    else:
        return {"bytes": [math.prod(shape)]} if is_bytes else vector_space(space), encode
    low, high = bounds([space.low.min(), space.high.max()])
    return {"bytes": shape} if is_bytes else {"floats": {"shape": shape, "low": low, "high": high}}, encode


def array_encoder(shape: tuple[int, ...], dtype: Any, channels_last: bool = False) -> Callable[[Any], bytes]:
    def encode(observation: Any) -> bytes:
        array = np.asarray(observation, dtype)
        if array.shape != shape and (observation is None or np.squeeze(array).shape != squeezed):
            raise Refusal(FAILED, f"the observation has shape {array.shape}, but its space has shape {shape}")
        return (array.reshape(shape).transpose(2, 0, 1) if channels_last else array).tobytes()

    squeezed = tuple(size for size in shape if size != 1)
    return encode


def action_codec(space: Any) -> tuple[dict[str, Any], Callable[[bytes], Any]]:
    """The space as Rust sees it, and the function that reads an action from a request."""
    if isinstance(space, spaces.Discrete):
        start = int(space.start)
        return {"discrete": int(space.n)}, lambda request: start + WHOLE_NUMBER.unpack_from(request, 1)[0]
    if not isinstance(space, spaces.Box):
        raise Refusal(INVALID, f"{type(space).__name__} actions are not supported; they must be Box or Discrete")
    shape, dtype, size = space.shape, np.dtype(space.dtype), space.low.size

    def decode(request: bytes) -> Any:
        values = np.frombuffer(request, np.float32, size, 1)
        return (values if dtype.kind == "f" else values.round()).astype(dtype).reshape(shape)

    return vector_space(space), decode


def as_python(value: Any) -> Any:
    """Restores the values that TOML and JSON can only carry as text."""
    if isinstance(value, list):
        return [as_python(item) for item in value]
    if isinstance(value, dict):
        return {key: as_python(item) for key, item in value.items()}
    return {"None": None, "inf": math.inf, "-inf": -math.inf}.get(value, value)


def keywords_of(env_id: str) -> list[str]:
    spec = gymnasium.registry.get(env_id)
    creator: Any = spec and spec.entry_point
    if isinstance(creator, str):
        creator = gymnasium.envs.registration.load_env_creator(creator)
    return list(inspect.signature(creator).parameters) if callable(creator) else []


def make(name: str, order: dict[str, Any]) -> Any:
    module, _, env_id = name.rpartition(":")
    keywords = {"disable_env_checker": True, **as_python(order["keywords"])}
    if order["max_episode_steps"] is not None:
        keywords["max_episode_steps"] = order["max_episode_steps"] or -1
    try:
        if module:
            importlib.import_module(module)
        return gymnasium.make(env_id, **keywords)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise Refusal(INVALID, f"no module `{module}` is in the current folder or in {sys.executable}") from None
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        raise Refusal(INVALID, str(error)) from None
    except gymnasium.error.DependencyNotInstalled as error:
        raise Refusal(UNAVAILABLE, str(error)) from None
    except TypeError as error:
        for key in order["keywords"]:
            if f"unexpected keyword argument '{key}'" in str(error):
                (nearest,) = difflib.get_close_matches(key, keywords_of(env_id) + order["other_options"], 1, 0)
                raise Refusal(INVALID, f"unknown option `{key}`; did you mean `{nearest}`?") from None
        raise


class Server:
    def __init__(self, env: Any) -> None:
        self.env = env
        observations, self.encode = observation_codec(env.observation_space)
        actions, self.decode = action_codec(env.action_space)
        self.choices = actions.get("discrete")
        has_masks = env.has_wrapper_attr("action_masks")
        self.action_masks = env.get_wrapper_attr("action_masks") if has_masks else None
        self.request_size = 1 + max(WHOLE_NUMBER.size, 4 * math.prod(env.action_space.shape))
        limit = env.spec and env.spec.max_episode_steps
        self.description = {"observations": observations, "actions": actions, "max_episode_steps": limit}

    def serve(self) -> None:
        reply(OK, json.dumps(self.description, default=int).encode())
        read, size = channel.makefile("rb").read, self.request_size
        step, decode, state = self.env.step, self.decode, self.state
        while len(request := read(size)) == size:
            try:
                if request[0] == STEP:
                    body = state(*step(decode(request)))
                elif request[0] == RESET:
                    observation, info = self.env.reset(seed=WHOLE_NUMBER.unpack_from(request, 1)[0])
                    body = state(observation, 0.0, False, False, info)
                else:
                    body = self.picture()
            except Exception as error:  # noqa: BLE001 (every failure is passed on)
                report(error)
            else:
                reply(OK, body)

    def state(self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: dict[Any, Any]) -> bytes:
        mask = info.get("action_mask") if self.choices else None
        if mask is None and self.action_masks and self.choices:
            mask = self.action_masks()
        if isinstance(reward, np.ndarray):
            reward = reward.item()
        body = STATE.pack(reward, terminated, truncated, mask is not None) + self.encode(observation)
        if mask is not None:
            flags = np.asarray(mask, bool)
            if flags.size != self.choices:
                raise Refusal(FAILED, f"the action mask has {flags.size} flags for {self.choices} actions")
            body += flags.tobytes()
        entries = [body]
        for key, value in info.items():
            if isinstance(value, np.ndarray) and value.ndim == 0:
                value = value.item()
            if isinstance(value, NUMBERS):
                name = str(key).encode()
                entries += len(name).to_bytes(4, sys.byteorder), name, ENTRY.pack(isinstance(value, FLAGS), value)
        return b"".join(entries)

    def picture(self) -> bytes:
        # Asking only now spares an environment that is never rendered from preparing its pictures.
        task = self.env.unwrapped
        if task.render_mode is None and "rgb_array" in task.metadata.get("render_modes", ()):
            task.render_mode = "rgb_array"
        if self.env.render_mode != "rgb_array":
            raise Refusal(UNAVAILABLE, "this environment does not render in the mode `rgb_array`")
        # Left to themselves, MuJoCo and pygame look for a display.
        if sys.platform == "linux" and not os.environ.get("DISPLAY"):
            os.environ.setdefault("MUJOCO_GL", "osmesa")
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        frame = np.asarray(self.env.render())
        if frame.ndim != 3 or frame.shape[2] < 3:
            message = f"`render` gave shape {frame.shape}, not (height, width, 3); try the option render_mode=rgb_array"
            raise Refusal(FAILED, message)
        return struct.pack("=II", frame.shape[1], frame.shape[0]) + frame[:, :, :3].astype(np.uint8).tobytes()


def report(error: Exception) -> None:
    if isinstance(error, Refusal):
        letter, message = error.letter, str(error)
    else:
        letter, message = FAILED, f"Python raised {type(error).__name__}: {error}\n{traceback.format_exc()}"
    reply(letter, message.encode(errors="replace"))


def main() -> None:
    name, order = sys.argv[1:]
    # A module that parses the command line as it is imported must not find ours.
    del sys.argv[1:]
    try:
        server = Server(make(name, json.loads(order)))
    except Exception as error:  # noqa: BLE001 (every failure is passed on)
        report(error)
        return
    try:
        server.serve()
    except ConnectionError:
        pass  # The other side has gone, so nobody is left to tell.
    finally:
        server.env.close()


main()
