"""The separate environments that one worker steps, and their states as the protocol has them."""

import os
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .checks import check_generators, check_normalizer, random_action
from .contract import NUMBERS, BridgeError, TaskError, UnavailableError, as_numpy, check_contract, check_old_api
from .generators import Generators
from .goals import Goals, write_info
from .spaces import Actions, Observations, Pieces, Warn, codecs_of, flat_mask
from .sub_envs import METHOD_MASK
from .wrappers import method_of, normalizer_of, set_parameter

STATE = struct.Struct("=d????I")
FLAGS = (bool, np.bool_)
# What follows the text of a whole `info`, in the place of an entry's kind and value.
ATTACHMENT = struct.pack("=Bd", 2, 0)


class InfoPacker:
    """Packs, in one call, any `info` of numbers that has the keys and the types of this one."""

    def __init__(self, numbers: Mapping[Any, Any]) -> None:
        self.keys, self.types = list(numbers), list(map(type, numbers.values()))
        self.fields: list[Any] = []
        for key, value in numbers.items():
            name = str(key).encode()
            self.fields += [len(name).to_bytes(4, sys.byteorder) + name + bytes([isinstance(value, FLAGS)]), 0.0]
        self.pack = struct.Struct("=" + "".join(f"{len(start)}sd" for start in self.fields[::2])).pack

    def fits(self, info: Mapping[Any, Any]) -> bool:
        return list(info) == self.keys and list(map(type, info.values())) == self.types


def numbers_of(info: Mapping[Any, Any]) -> dict[Any, Any]:
    numbers = {}
    for key, value in info.items():
        if isinstance(value, NUMBERS):
            numbers[key] = value
        elif getattr(value, "shape", None) in ((), (1,)) and isinstance(number := value.item(), NUMBERS):
            numbers[key] = number
    return numbers


class StateEncoder:
    """Turns what one environment returns into a state of the protocol. With `keeps_info`, the whole of each step's `info` goes along."""

    def __init__(
        self,
        observations: Observations,
        actions: Actions,
        action_masks: Callable[[], Any] | None,
        keeps_info: bool = False,
    ) -> None:
        self.keeps_info = keeps_info
        self.observations, self.actions, self.action_masks = observations, actions, action_masks
        self.shows_mask = any(path[:1] == ("action_mask",) for path in observations.spaces)
        self.lives: Any = None
        self.entries = InfoPacker({})
        # The last observation as the task gave it, for a policy that is a Python function.
        self.observation: Any = None

    def mask(self, observation: Any, info: Mapping[Any, Any]) -> Any:
        mask = info.get("action_mask")
        if mask is None and self.shows_mask:
            mask = observation["action_mask"]
        if mask is None and self.action_masks:
            mask = self.action_masks()
        if mask is None and METHOD_MASK in info:
            (mask,) = info[METHOD_MASK]
        flags = None if mask is None else flat_mask(as_numpy(mask), self.actions.space)
        if flags is not None and flags.size != self.actions.flags:
            raise TaskError(f"the action mask has {flags.size} flags for {self.actions.flags} actions")
        return flags

    def first(self, observation: Any, info: Mapping[Any, Any]) -> Pieces:
        self.lives = None
        return self.state(observation, 0.0, False, False, info, is_first=True)

    def state(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any, *, is_first: bool = False
    ) -> Pieces:
        self.observation = observation
        flags = self.mask(observation, info) if self.actions.flags else None
        if not isinstance(reward, float) and np.size(reward) == 1 and not isinstance(reward, str):
            reward = np.asarray(reward).item()
        whole = write_info(dict(info)).encode() if self.keeps_info and not is_first else None
        if "lives" in info and (lives := numbers_of({"lives": info["lives"]}).get("lives")) is not None:
            info = {"life_lost": bool(self.lives is not None and lives < self.lives), **info}
            self.lives = lives
        if not self.entries.fits(info) and not self.entries.fits(info := numbers_of(info)):
            self.entries = InfoPacker(info)
        fields = self.entries.fields
        fields[1::2] = info.values()
        entries = self.entries.pack(*fields)
        return [
            STATE.pack(reward, is_first, terminated, truncated, flags is not None, len(info) + (whole is not None)),
            *self.observations.encode(observation),
            b"" if flags is None else flags.tobytes(),
            entries if whole is None else entries + len(whole).to_bytes(4, sys.byteorder) + whole + ATTACHMENT,
        ]


def unknown_parameter(name: str) -> BridgeError:
    remedy = "give it an attribute or a method of that name"
    return UnavailableError(f"this environment takes no parameter `{name}`; {remedy}")


def render(env: Any) -> Any:
    # Asking only now spares an environment that is never rendered from preparing its pictures.
    task = env.unwrapped
    if task.render_mode is None and "rgb_array" in task.metadata.get("render_modes", ()):
        task.render_mode = "rgb_array"
    if env.render_mode != "rgb_array":
        raise UnavailableError("this environment does not render in the mode `rgb_array`")
    # Left to themselves, MuJoCo and pygame look for a display.
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    return env.render()


class EnvList:
    """Environments or games that are objects of their own. `active_env[0]` is one more than the index of the one being called."""

    resets_on_next_step, max_episode_steps = False, None
    goals: Goals | None = None

    def __init__(self, factory: Any, generators: list[Generators], active_env: Any) -> None:
        self.active_env, self.generators, self.envs = active_env, generators, []
        for index in range(len(generators)):
            self.activate(index)
            self.envs.append(factory.make())
        self.env = self.envs[0]

    def activate(self, index: int) -> None:
        self.active_env[0] = index + 1
        self.generators[index].activate()

    def set_parameter(self, index: int, name: str, value: float) -> None:
        self.activate(index)
        if not set_parameter(self.envs[index], name, value):
            raise unknown_parameter(name)

    def close(self) -> None:
        for env in self.envs:
            env.close()


class SeparateEnvs(EnvList):
    """A state may be a view of a task's own array, so each is consumed before the next environment is called."""

    def __init__(self, factory: Any, generators: list[Generators], active_env: Any, warn: Warn) -> None:
        super().__init__(factory, generators, active_env)
        first = self.env
        self.observations, self.actions = codecs_of(first.observation_space, first.action_space, factory.config, warn)
        self.goals = Goals.of(first.observation_space, first)
        keeps_info = bool(self.goals and self.goals.reads_info)
        self.encoders = [
            StateEncoder(self.observations, self.actions, method_of(env, "action_masks"), keeps_info)
            for env in self.envs
        ]
        self.max_episode_steps = first.spec and first.spec.max_episode_steps

    def reset(self, seeds: dict[int, int]) -> Iterator[Pieces]:
        for index, seed in seeds.items():
            yield self.call(index, "reset", self.seeded, self.encoders[index].first, (index, seed))

    def seeded(self, start: tuple[int, int]) -> Any:
        env, seed = self.envs[start[0]], start[1]
        self.generators[start[0]].seed_task(env, seed)
        return env.reset(seed=seed)

    def step(self, indices: Iterable[int], request: bytes) -> Iterator[Pieces]:
        for index, action in zip(indices, self.actions.decode(request), strict=True):
            yield self.call(index, "step", self.envs[index].step, self.encoders[index].state, action)

    def call(
        self, index: int, method: str, function: Callable[[Any], Any], encode: Callable[..., Pieces], argument: Any
    ) -> Pieces:
        self.activate(index)
        try:
            result = function(argument)
        except (TypeError, ValueError) as error:
            check_old_api(method, error)
            raise
        try:
            return encode(*result)
        except Exception:
            check_contract(method, result)
            raise

    def check(self, make: Callable[[], Any] | None) -> None:
        """`make` makes another environment like the first, if that is possible."""
        self.activate(0)
        check_normalizer(normalizer_of(self.env))
        if make:
            check_generators(self.env, self.play_at_random, make, self.generators[0])

    def play_at_random(self, seed: int, steps: int) -> None:
        generator = np.random.default_rng(seed)
        observation, info = self.seeded((0, seed))
        for _ in range(steps):
            flags = self.encoders[0].mask(observation, info) if self.actions.flags else None
            observation, _, *ends, info = self.env.step(random_action(self.actions, flags, generator))
            if any(ends):
                return

    def render_frame(self, index: int) -> Any:
        self.activate(index)
        return render(self.envs[index])
