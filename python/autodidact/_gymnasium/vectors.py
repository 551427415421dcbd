"""A vector environment that the user has made. An experiment steps it, and all else plays one like it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from .._bridge.checks import check_normalizer
from .._bridge.contract import BridgeError, InputError
from .._bridge.goals import METHODS, goal_space
from .._bridge.sub_envs import Attributes, SubEnvs, has_sub_envs, rebuild
from .._bridge.vectors import close, declared_mode, final_of, info_of, is_envpool, start
from .._bridge.wrappers import NO_LIMIT, method_of, normalizer_of
from .copying import Copier, deep_copy
from .factories import UserFactory


class UserVector:
    """`function` is what has made it, if the user gave one."""

    def __init__(self, vector: Any, function: Callable[[], Any] | None) -> None:
        self.vector, self.function, inner = vector, function, vector.unwrapped
        self.attributes: list[Attributes] = []
        self.modules: list[str] = []
        normalizers = [normalizer_of(vector)]
        if is_envpool(vector) and inner.is_async:
            raise ValueError("an EnvPool must step all its environments together; leave out its `batch_size`")
        if isinstance(inner, SyncVectorEnv) and len({id(env.unwrapped) for env in inner.envs}) < inner.num_envs:
            raise ValueError(
                "this vector environment steps one environment several times; let each function make its own"
            )
        if has_sub_envs(vector):
            sub_envs = SubEnvs(vector)
            self.attributes, self.modules = sub_envs.ask("attributes"), sub_envs.ask("modules")[0]
            normalizers += sub_envs.ask("normalizer")
        for name in normalizers:
            try:
                check_normalizer(name)
            except BridgeError as error:
                raise ValueError(str(error)) from None

    def sub_env(self, index: int) -> Any:
        inner = self.vector.unwrapped
        env = rebuild(inner.env_fns[index], self.attributes[index])
        is_shared = any(env.unwrapped is own.unwrapped for own in getattr(inner, "envs", ()))
        return Copier(env)() if is_shared else env

    def another(self, seed: int) -> Any:
        """A new vector environment like the user's. Only an EnvPool takes its `seed` as it is made."""
        vector, inner = self.vector, self.vector.unwrapped
        if is_envpool(vector):
            return self.pool(1 if vector is inner else inner.num_envs, seed, [])
        if self.function and (made := self.function()).unwrapped is not inner:
            return made
        if type(inner) in (SyncVectorEnv, AsyncVectorEnv):
            names = list(inspect.signature(type(inner)).parameters)[1:]
            factories = [partial(self.sub_env, index) for index in range(inner.num_envs)]
            if isinstance(inner, AsyncVectorEnv):
                # These may be pickled for another process, which the live one cannot be.
                factories = [partial(rebuild, *own) for own in zip(inner.env_fns, self.attributes, strict=True)]
            return self.wrapped(type(inner)(factories, **{name: getattr(inner, name) for name in names}))
        if isinstance(inner, AsyncVectorEnv):
            raise TypeError("a test needs its own vector environment of this kind; give a function that makes one")
        try:
            return Copier(vector)()
        except TypeError:
            if not inner.spec:
                raise
        return self.wrapped(gymnasium.make_vec(inner.spec))

    def pool(self, count: int, seed: int, env_seeds: list[int]) -> Any:
        """An EnvPool like the user's, with these seeds. Its environments count on from `seed`, unless `env_seeds` has one for each."""
        inner, wrap = self.vector.unwrapped, NO_LIMIT - count
        chosen: dict[str, Any] = {"seed": seed % wrap, "env_seed": [own % wrap for own in env_seeds]}
        chosen |= {"num_envs": count, "batch_size": count}
        config = inner.spec.config._replace(**{key: chosen[key] for key in chosen.keys() & inner.config.keys()})
        return self.wrapped(type(inner)(type(inner.spec)(config)))

    def wrapped(self, inner: Any) -> Any:
        """Copies of its wrappers, around `inner`."""
        return deep_copy(self.vector, {id(self.vector.unwrapped): inner})


class Unclosable(VectorWrapper):
    """Wraps the caller's own vector environment, which only the caller may close."""

    def close(self, **_: Any) -> None:
        pass


class SeededPool(VectorWrapper):
    """An EnvPool takes seeds only as it is made, so this makes one at each reset. Its seeds are the user's own, moved on by the
    reset's, so both matter. Two resets' seeds are far enough apart that no two environments share one."""

    takes_seeds = True

    def __init__(self, own: UserVector) -> None:
        super().__init__(own.vector)
        self.own = own

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        config = self.own.vector.unwrapped.config
        listed = list(config.get("env_seed", []))
        shift = (seed or 0) * (max(listed) - min(listed) + 1 if listed else self.num_envs)
        self.close()
        self.env = self.own.pool(self.num_envs, config["seed"] + shift, [own + shift for own in listed])
        return self.env.reset()

    def close(self, **_: Any) -> None:
        if self.env is not self.own.vector:
            self.env.close()


class VectorFactory(UserFactory):
    """With `copies`, the user's own vector environment is never stepped, so that it may serve several runs at once."""

    is_repeatable = False

    def __init__(self, own: UserVector, copies: bool, digest: str, config: dict[str, Any], count: int) -> None:
        super().__init__(digest, config)
        self.own, self.vector, self.copies, self.is_vector = own, own.vector, copies, count > 1
        if count not in (1, own.vector.num_envs):
            raise InputError(f"`n_envs` is {count}, and this vector environment has {own.vector.num_envs}")
        if config["max_episode_steps"] is not None:
            raise InputError("a vector environment takes no `max_episode_steps`; give its own parts a time limit")

    def make_vector(self, _count: int) -> Any:
        if is_envpool(self.own.vector):
            return SeededPool(self.own)
        return self.own.another(0) if self.copies else Unclosable(self.own.vector)

    def make(self) -> Any:
        return (
            self.own.sub_env(0) if type(self.own.vector) in (SyncVectorEnv, AsyncVectorEnv) else FirstSubEnv(self.own)
        )


class FirstSubEnv(gymnasium.Env[Any, Any]):
    """The first environment of another vector environment, which is made only when it is first played."""

    def __init__(self, own: UserVector) -> None:
        self.own, example = own, own.vector
        self.observation_space, self.action_space = example.single_observation_space, example.single_action_space
        self.vector: Any = None
        self.sub_env: Any = None
        if goal_space(self.observation_space) is not None:
            if has_sub_envs(example) and not method_of(example, "compute_reward"):
                example = self.sub_env = own.sub_env(0)
            vars(self).update({name: method_of(example, name) for name in METHODS})

    def first(self, observations: Any, infos: Any) -> tuple[Any, Any]:
        return next(iterate(self.batch_space, observations)), info_of(infos, 0, self.vector.num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if self.vector is None or is_envpool(self.vector):
            self.vector = self.own.another(seed or 0)
            self.batch_space = batch_space(self.observation_space, self.vector.num_envs)
            if has_sub_envs(self.vector):
                SubEnvs(self.vector)
        return self.first(*start(self.vector, seed or 0))

    def step(self, action: Any) -> Any:
        vector, space, count = self.vector, self.action_space, self.vector.num_envs
        room: Any = create_empty_array(space, count)
        observations, rewards, *ends, infos = vector.step(concatenate(space, [action] * count, room))
        observation, info = self.first(observations, infos)
        ended = np.logical_or(*map(np.asarray, ends))
        if ended[0] and (final := final_of(info)):
            observation, info = final
        elif not ended[0] and ended.any() and declared_mode(vector) == AutoresetMode.DISABLED:
            vector.reset(options={"reset_mask": ended})
        return observation, rewards[0], ends[0][0], ends[1][0], info

    def close(self) -> None:
        if self.sub_env:
            self.sub_env.close()
        if self.vector is not None:
            close(self.vector)
