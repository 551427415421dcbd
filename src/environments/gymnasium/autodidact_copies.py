"""The copies of a task that one worker steps: separate environments, or one of Gymnasium's vector environments."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from autodidact_contract import FAILED, NUMBERS, UNAVAILABLE, Refusal, check_contract, explain
from autodidact_generators import Generators
from autodidact_making import Maker
from autodidact_spaces import Actions, Observations, Pieces, flat_mask, leaves, part_of
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

STATE = struct.Struct("=d????I")
FLAGS = (bool, np.bool_)


class Entries:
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
    plain = {
        key: value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value for key, value in info.items()
    }
    return {key: value for key, value in plain.items() if isinstance(value, NUMBERS)}


class Encoder:
    """Turns what one copy returns into a state of the protocol."""

    def __init__(self, observations: Observations, actions: Actions, action_masks: Callable[[], Any] | None) -> None:
        self.observations, self.actions, self.action_masks = observations, actions, action_masks
        self.shows_mask = any(path[:1] == ("action_mask",) for path in observations.spaces)
        self.lives: Any = None
        self.entries = Entries({})

    def mask(self, observation: Any, info: Mapping[Any, Any]) -> Any:
        mask = info.get("action_mask")
        if mask is None and self.shows_mask:
            mask = observation["action_mask"]
        if mask is None and self.action_masks:
            mask = self.action_masks()
        flags = None if mask is None else flat_mask(mask, self.actions.space)
        if flags is not None and flags.size != self.actions.flags:
            raise Refusal(FAILED, f"the action mask has {flags.size} flags for {self.actions.flags} actions")
        return flags

    def first(self, observation: Any, info: Mapping[Any, Any]) -> Pieces:
        self.lives = None
        return self.state(observation, 0.0, False, False, info, is_first=True)

    def state(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any, *, is_first: bool = False
    ) -> Pieces:
        flags = self.mask(observation, info) if self.actions.flags else None
        if not isinstance(reward, float) and np.size(reward) == 1 and not isinstance(reward, str):
            reward = np.asarray(reward).item()
        if (lives := info.get("lives")) is not None and isinstance(lives, NUMBERS):
            info = {"life_lost": bool(self.lives is not None and lives < self.lives), **info}
            self.lives = lives
        if not self.entries.fits(info) and not self.entries.fits(info := numbers_of(info)):
            self.entries = Entries(info)
        fields = self.entries.fields
        fields[1::2] = info.values()
        return [
            STATE.pack(reward, is_first, terminated, truncated, flags is not None, len(info)),
            *self.observations.encode(observation),
            b"" if flags is None else flags.tobytes(),
            self.entries.pack(*fields),
        ]


def method_of(env: Any, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def like(present: Any, value: float) -> Any:
    """A whole number stays one, so that it can still count and index."""
    return type(present)(value) if isinstance(present, (int, np.integer)) and value.is_integer() else value


def no_parameter(name: str) -> Refusal:
    return Refusal(
        UNAVAILABLE, f"this environment takes no parameter `{name}`; give it an attribute or a method of that name"
    )


def picture_of(env: Any) -> Any:
    # Asking only now spares an environment that is never rendered from preparing its pictures.
    task = env.unwrapped
    if task.render_mode is None and "rgb_array" in task.metadata.get("render_modes", ()):
        task.render_mode = "rgb_array"
    if env.render_mode != "rgb_array":
        raise Refusal(UNAVAILABLE, "this environment does not render in the mode `rgb_array`")
    # Left to themselves, MuJoCo and pygame look for a display.
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    return env.render()


class Separate:
    """`marker[0]` is kept at the copy that is at work, plus one. A state may be a view of a task's own array, so each is taken
    before the next copy works."""

    resets_on_next_step = False

    def __init__(
        self, maker: Maker, generators: list[Generators], marker: Any, lay_out: Callable[[Any], Observations]
    ) -> None:
        self.marker, self.generators, self.envs = marker, generators, []
        for index in range(len(generators)):
            self.turn_to(index)
            self.envs.append(maker.make())
        first = self.envs[0]
        self.observations, self.actions = lay_out(first.observation_space), Actions(first.action_space)
        self.encoders = [Encoder(self.observations, self.actions, method_of(env, "action_masks")) for env in self.envs]
        self.compute_reward = method_of(first, "compute_reward")
        self.max_episode_steps = first.spec and first.spec.max_episode_steps

    def turn_to(self, index: int) -> None:
        self.marker[0] = index + 1
        self.generators[index].take_over()

    def reset(self, seeds: dict[int, int]) -> Iterator[Pieces]:
        for index, seed in seeds.items():
            yield self.call(index, "reset", self.seeded, self.encoders[index].first, (index, seed))

    def seeded(self, start: tuple[int, int]) -> Any:
        env, seed = self.envs[start[0]], start[1]
        self.generators[start[0]].seed(seed)
        # Some tasks draw from their spaces. The seed is not the task's own, whose numbers these would repeat.
        for offset, space in enumerate((env.unwrapped.observation_space, env.unwrapped.action_space), 1):
            space.seed(seed + (offset << 32))
        return env.reset(seed=seed)

    def step(self, actions: list[Any]) -> Iterator[Pieces]:
        for index, action in enumerate(actions):
            yield self.call(index, "step", self.envs[index].step, self.encoders[index].state, action)

    def call(
        self, index: int, method: str, function: Callable[[Any], Any], encode: Callable[..., Pieces], argument: Any
    ) -> Pieces:
        self.turn_to(index)
        try:
            result = function(argument)
        except (TypeError, ValueError) as error:
            explain(method, error)
            raise
        try:
            return encode(*result)
        except Exception:
            check_contract(method, result)
            raise

    def set_parameter(self, index: int, name: str, value: float) -> None:
        self.turn_to(index)
        env = self.envs[index]
        if not env.has_wrapper_attr(name):
            raise no_parameter(name)
        if callable(present := env.get_wrapper_attr(name)):
            present(value)
        else:
            env.set_wrapper_attr(name, like(present, value))

    def picture(self, index: int) -> Any:
        self.turn_to(index)
        return picture_of(self.envs[index])

    def close(self) -> None:
        for env in self.envs:
            env.close()


def info_of(infos: Mapping[Any, Any], index: int, count: int) -> dict[Any, Any]:
    """One copy's part of a vector environment's `info`, in which `_key` says which copies have `key`."""
    own = {}
    for key, values in infos.items():
        has = infos.get(f"_{key}")
        if str(key).startswith("_") and key[1:] in infos or has is not None and not has[index]:
            continue
        if isinstance(values, Mapping):
            own[key] = info_of(values, index, count)
        elif (
            isinstance(values, (np.ndarray, list, tuple))
            and getattr(values, "shape", None) != ()
            and len(values) == count
        ):
            own[key] = values[index]
    return own


class Vector:
    """Whatever its autoreset mode, a state that is done is the true final one."""

    def __init__(
        self, maker: Maker, count: int, generators: Generators, marker: Any, lay_out: Callable[[Any], Observations]
    ) -> None:
        generators.take_over()
        self.env, self.count, self.generators, self.marker = maker.make_vector(count), count, generators, marker
        if self.env.num_envs != count:
            raise Refusal(FAILED, f"it was asked for a batch of {count}, and has {self.env.num_envs} as its `num_envs`")
        self.observations, self.actions = (
            lay_out(self.env.single_observation_space),
            Actions(self.env.single_action_space),
        )
        self.batch_space = gymnasium.vector.utils.batch_space(self.env.single_observation_space, count)
        self.encoders = [Encoder(self.observations, self.actions, None) for _ in range(count)]
        self.compute_reward: Any = getattr(self.env.unwrapped, "compute_reward", None)
        self.max_episode_steps = None
        modes = gymnasium.vector.AutoresetMode
        mode = modes(self.env.metadata.get("autoreset_mode", modes.NEXT_STEP))
        self.resets_on_next_step, self.resets_on_same_step = mode == modes.NEXT_STEP, mode == modes.SAME_STEP
        # The copies whose last step was final, each with its new first state if it has one already.
        self.ended: dict[int, Pieces] = {}

    def split(self, method: str, observations: Any, infos: Mapping[Any, Any], **columns: Any) -> list[tuple[Any, Any]]:
        parts = [("observations", part_of(observations, path)) for path, _ in leaves(self.env.single_observation_space)]
        for name, column in [*parts, *columns.items()]:
            if (size := len(column) if hasattr(column, "__len__") else 1) != self.count:
                raise Refusal(FAILED, f"`{method}` gave {size} {name} for a batch of {self.count}")
        rows = iterate(self.batch_space, observations)
        return [(row, info_of(infos, index, self.count) if infos else {}) for index, row in enumerate(rows)]

    def reset(self, seeds: dict[int, int]) -> list[Pieces]:
        self.generators.take_over()
        is_whole, first_seed = len(seeds) == self.count, next(iter(seeds.values()))
        if not is_whole and self.resets_on_same_step:
            if not seeds.keys() <= self.ended.keys():
                raise Refusal(FAILED, "its environments can only start all together")
            return [self.ended.pop(index) for index in seeds]
        seed: Any = first_seed if is_whole else None
        # Only these are known to take a seed for each copy.
        if isinstance(self.env.unwrapped, (gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv)):
            seed = [seeds.get(index) for index in range(self.count)]
        if is_whole:
            self.generators.seed(first_seed)
            self.ended.clear()
        options = None if is_whole else {"reset_mask": np.isin(np.arange(self.count), list(seeds))}
        rows = self.split("reset", *self.env.reset(seed=seed, options=options))
        return [self.encoder(index).first(*rows[index]) for index in seeds]

    def step(self, actions: list[Any]) -> list[Pieces]:
        self.generators.take_over()
        room: Any = create_empty_array(self.env.single_action_space, self.count)
        observations, rewards, terminated, truncated, infos = self.env.step(
            concatenate(self.env.single_action_space, actions, room)
        )
        rows = self.split("step", observations, infos, rewards=rewards, terminations=terminated, truncations=truncated)
        waiting, self.ended, states = self.ended, {}, []
        for index, (observation, info) in enumerate(rows):
            encoder, ends = self.encoder(index), (terminated[index], truncated[index])
            if self.resets_on_next_step and index in waiting:
                states.append(encoder.first(observation, info))
            elif self.resets_on_same_step and any(ends):
                if "final_obs" not in info:
                    raise Refusal(FAILED, "with same-step autoreset, `info` must have an ended episode's `final_obs`")
                states.append(encoder.state(info["final_obs"], rewards[index], *ends, info.get("final_info", {})))
                self.ended[index] = encoder.first(observation, info)
            else:
                states.append(encoder.state(observation, rewards[index], *ends, info))
                if any(ends):
                    self.ended[index] = []
        return states

    def encoder(self, index: int) -> Encoder:
        self.marker[0] = index + 1
        return self.encoders[index]

    def set_parameter(self, index: int, name: str, value: float) -> None:
        """Only Gymnasium's own two can give one copy a value. Any other has it for all of them at once."""
        task = self.env.unwrapped
        if isinstance(task, (gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv)):
            values = list(task.get_attr(name))
            values[index] = like(values[index], value)
            task.set_attr(name, values)
        elif not hasattr(task, name):
            raise no_parameter(name)
        elif callable(present := getattr(task, name)):
            present(value)
        else:
            setattr(task, name, like(present, value))

    def picture(self, index: int) -> Any:
        return picture_of(self.env)[index]

    def close(self) -> None:
        self.env.close()
