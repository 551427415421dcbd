"""The parallel environments of a task that is one of Gymnasium's vector environments."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from .batch_encoder import BatchEncoder
from .checks import check_normalizer
from .contract import BridgeError, InputError, TaskError, as_numpy
from .envs import StateEncoder, render, unknown_parameter
from .factories import EnvFactory
from .generators import Generators
from .goals import Goals, goal_space
from .spaces import Pieces, Warn, codecs_of, leaves, part_of
from .sub_envs import SubEnvs, has_sub_envs
from .wrappers import NO_LIMIT, method_of, normalizer_of, set_parameter, wrapper_chain

# Gymnasium's name for the last observation of an episode, and the one that it had before 1.0.
FINAL_KEYS = ("final_obs", "final_observation")
# How long an `AsyncVectorEnv` may take over a step that has been given up, as it is closed.
CLOSING_SECONDS = 1.0


def is_envpool(vector: Any) -> bool:
    return any(kind.__module__.startswith("envpool.") for kind in type(vector.unwrapped).__mro__)


def declared_mode(vector: Any) -> AutoresetMode | None:
    for layer in wrapper_chain(vector):
        # All that have no `metadata` of their own share this one, into which ALE's writes its mode.
        metadata = {} if layer.metadata is VectorEnv.metadata else layer.metadata
        if mode := metadata.get("autoreset_mode") or vars(layer).get("autoreset_mode"):
            return AutoresetMode(mode)
    return None


def wrong_mode(evidence: str) -> BridgeError:
    remedy = 'say how it resets, as in `metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}`'
    return InputError(f"this vector environment names no autoreset mode, and {evidence}; {remedy}")


def final_of(info: Mapping[Any, Any]) -> tuple[Any, Any] | None:
    """The last observation and `info` of an episode that a same-step autoreset has ended."""
    key = next((key for key in FINAL_KEYS if info.get(key) is not None), None)
    return None if key is None else (info[key], info.get("final_info") or {})


def start(vector: Any, seed: int) -> Any:
    """Resets a vector environment that takes a single seed."""
    if is_envpool(vector) and not getattr(vector, "takes_seeds", False):
        # An EnvPool is seeded as it is made, and warns of any other seed.
        return vector.reset()
    try:
        return vector.reset(seed=seed)
    except (TypeError, OverflowError):
        # ALE's counts on from the seed, in C's `int`.
        return vector.reset(seed=seed % (NO_LIMIT - vector.num_envs))


def close(vector: Any) -> None:
    vector.close(**{"timeout": CLOSING_SECONDS} if isinstance(vector.unwrapped, AsyncVectorEnv) else {})


def info_of(infos: Mapping[Any, Any], index: int, count: int) -> dict[Any, Any]:
    """One environment's part of a vector environment's `info`, in which `_key` says which environments have `key`."""
    own = {}
    for key, values in infos.items():
        has = infos.get(f"_{key}")
        if str(key).startswith("_") and key[1:] in infos or has is not None and not has[index]:
            continue
        if isinstance(values, Mapping):
            own[key] = info_of(values, index, count)
            continue
        values = as_numpy(values)
        is_column = values.ndim > 0 if isinstance(values, np.ndarray) else isinstance(values, (list, tuple))
        if is_column and len(values) == count:
            own[key] = values[index]
    return own


class VectorEnvs:
    """Whatever its autoreset mode, a state that is done is the true final one."""

    def __init__(self, factory: EnvFactory, count: int, generators: Generators, active_env: Any, warn: Warn) -> None:
        self.count, self.generators, self.active_env = count, generators, active_env
        generators.activate()
        self.env = factory.make_vector(count)
        if self.env.num_envs != count:
            raise TaskError(f"it was asked for a batch of {count}, and has {self.env.num_envs} as its `num_envs`")
        single_spaces = self.env.single_observation_space, self.env.single_action_space
        self.observations, self.actions = codecs_of(*single_spaces, factory.config, warn)
        self.batch_space = gymnasium.vector.utils.batch_space(self.env.single_observation_space, count)
        self.sub_envs = SubEnvs(self.env) if has_sub_envs(self.env) else None
        self.example: Any = None
        self.goals = Goals.of(self.env.single_observation_space, self.owner_of_goals())
        keeps_info = bool(self.goals and self.goals.reads_info)
        self.encoders = [StateEncoder(self.observations, self.actions, None, keeps_info) for _ in range(count)]
        self.batch_encoder = BatchEncoder(self.encoders[0], count)
        self.max_episode_steps = None
        mode = declared_mode(self.env)
        # Next-step is Gymnasium's default, and each end of an episode puts that to the test.
        self.is_mode_assumed = mode is None
        self.resets_on_next_step = mode in (None, AutoresetMode.NEXT_STEP)
        self.resets_on_same_step = mode == AutoresetMode.SAME_STEP
        # The environments whose last step was final, each with its new first state if it has one already.
        self.ended: dict[int, Pieces] = {}

    def owner_of_goals(self) -> Any:
        has_goals = goal_space(self.env.single_observation_space) is not None
        if not (has_goals and self.sub_envs) or method_of(self.env, "compute_reward"):
            return self.env
        if isinstance(self.env.unwrapped, AsyncVectorEnv):
            self.example = self.env.unwrapped.env_fns[0]()
        return self.example or self.env.unwrapped.envs[0]

    def check(self, _make: Callable[[], Any] | None) -> None:
        for name in [normalizer_of(self.env), *(self.sub_envs.ask("normalizer") if self.sub_envs else [])]:
            check_normalizer(name)

    def split(self, method: str, observations: Any, infos: Mapping[Any, Any], **columns: Any) -> list[tuple[Any, Any]]:
        parts = [("observations", part_of(observations, path)) for path, _ in leaves(self.env.single_observation_space)]
        for name, column in [*parts, *columns.items()]:
            if (size := len(column) if hasattr(column, "__len__") else 1) != self.count:
                raise TaskError(f"`{method}` gave {size} {name} for a batch of {self.count}")
        rows = iterate(self.batch_space, observations)
        return [(row, info_of(infos, index, self.count) if infos else {}) for index, row in enumerate(rows)]

    def reset(self, seeds: dict[int, int]) -> list[Pieces]:
        self.generators.activate()
        is_whole, first_seed = len(seeds) == self.count, next(iter(seeds.values()))
        if not is_whole and self.resets_on_same_step:
            if not seeds.keys() <= self.ended.keys():
                raise TaskError("its environments can only start all together")
            return [self.ended.pop(index) for index in seeds]
        if is_whole:
            self.generators.seed(first_seed)
            self.ended.clear()
        options = None if is_whole else {"reset_mask": np.isin(np.arange(self.count), list(seeds))}
        # Only Gymnasium's sync and async vector environments are known to take a seed for each environment.
        if self.sub_envs:
            result = self.env.reset(seed=[seeds.get(index) for index in range(self.count)], options=options)
        else:
            result = start(self.env, first_seed) if is_whole else self.env.reset(seed=None, options=options)
        rows = self.split("reset", *result)
        return [self.encoder(index).first(*rows[index]) for index in seeds]

    def step(self, _indices: Iterable[int], request: bytes) -> list[Pieces]:
        """It is only ever asked to step all its environments."""
        self.generators.activate()
        if (actions := self.actions.decode_batch(request)) is None:
            room: Any = create_empty_array(self.env.single_action_space, self.count)
            actions = concatenate(self.env.single_action_space, self.actions.decode(request), room)
        step = observations, rewards, terminated, truncated, infos = self.env.step(actions)
        if (whole := self.encode_whole(step)) is not None:
            return [[whole]]
        rows = self.split("step", observations, infos, rewards=rewards, terminations=terminated, truncations=truncated)
        waiting, self.ended, states = self.ended, {}, []
        for index, (observation, info) in enumerate(rows):
            encoder, ends = self.encoder(index), (terminated[index], truncated[index])
            if self.is_mode_assumed and any(ends) and final_of(info):
                raise wrong_mode("gives `final_obs`, which Gymnasium's default, next-step, does not")
            if self.resets_on_next_step and index in waiting:
                if self.is_mode_assumed and (rewards[index] or any(ends)):
                    raise wrong_mode("plays the step after an episode's last, which by Gymnasium's default only resets")
                states.append(encoder.first(observation, info))
            elif self.resets_on_same_step and any(ends):
                if not (final := final_of(info)):
                    raise TaskError("with same-step autoreset, `info` must have an ended episode's `final_obs`")
                states.append(encoder.state(final[0], rewards[index], *ends, final[1]))
                self.ended[index] = encoder.first(observation, info)
            else:
                states.append(encoder.state(observation, rewards[index], *ends, info))
                if any(ends):
                    self.ended[index] = []
        return states

    def encode_whole(self, step: tuple[Any, ...]) -> bytes | None:
        """It is None if some environment needs the code for one state, which also has the errors."""
        firsts = list(self.ended) if self.resets_on_next_step else []
        if (whole := self.batch_encoder.encode(step, firsts)) is None:
            return None
        _, rewards, terminated, truncated, _ = step
        ended = np.logical_or(terminated, truncated).nonzero()[0].tolist()
        if ended and self.resets_on_same_step or firsts and (rewards[firsts].any() or set(ended) & set(firsts)):
            return None
        self.ended = {index: [] for index in ended}
        return whole

    def encoder(self, index: int) -> StateEncoder:
        self.active_env[0] = index + 1
        return self.encoders[index]

    def set_parameter(self, index: int, name: str, value: float) -> None:
        """Only Gymnasium's sync and async vector environments can set it for one environment. Any other sets it for all."""
        is_taken = self.sub_envs and any(self.sub_envs.ask("set_parameter", index, name, value))
        if not (is_taken or set_parameter(self.env, name, value)):
            raise unknown_parameter(name)

    def render_frame(self, index: int) -> Any:
        return render(self.env)[index]

    def close(self) -> None:
        if self.example:
            self.example.close()
        close(self.env)
