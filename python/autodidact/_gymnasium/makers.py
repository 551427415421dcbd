"""Makers, as `autodidact_making` has one for an id, for a task that is a function or an object."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from autodidact_contract import INVALID, Refusal
from autodidact_copies import info_of
from autodidact_making import as_python
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate


def copy_of(env: Any) -> Any:
    try:
        return deepcopy(env)
    except Exception as error:
        cause = f"the environment cannot be copied ({type(error).__name__}: {error})"
        raise TypeError(f"{cause}; give a function that makes one, as training and tests need their own") from error


class OwnMaker:
    """The hash of the source is taken beforehand, since a worker has no file for what the user's script defines."""

    def __init__(self, digest: str, order: dict[str, Any]) -> None:
        self.digest, self.order = digest, order

    def source_digest(self, _env: Any) -> str:
        return self.digest


class FunctionMaker(OwnMaker):
    is_vector = False

    def __init__(self, function: Callable[..., Any], digest: str, order: dict[str, Any], _count: int = 1) -> None:
        super().__init__(digest, order)
        self.function = function

    def make(self) -> Any:
        env, limit = self.function(**as_python(self.order["keywords"])), self.order.get("max_episode_steps")
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


class Kept(VectorWrapper):
    """The caller's own, which is not ours to close."""

    def close(self, **_: Any) -> None:
        pass


class VectorMaker(OwnMaker):
    """Training steps `vector` itself. A test needs one copy, which is the first of another that `make_another` makes."""

    def __init__(
        self, vector: Any, make_another: Callable[[], Any], digest: str, order: dict[str, Any], count: int
    ) -> None:
        super().__init__(digest, order)
        self.vector, self.make_another, self.is_vector = vector, make_another, count > 1
        if count not in (1, vector.num_envs):
            raise Refusal(INVALID, f"`n_envs` is {count}, and this vector environment has {vector.num_envs}")
        if order["max_episode_steps"]:
            raise Refusal(INVALID, "a vector environment takes no `max_episode_steps`; give its own parts a time limit")

    def make_vector(self, _count: int) -> Any:
        return Kept(self.vector)

    def make(self) -> Any:
        if type(self.vector) in (SyncVectorEnv, AsyncVectorEnv):
            env = self.vector.env_fns[0]()
            is_shared = any(env.unwrapped is own.unwrapped for own in getattr(self.vector, "envs", ()))
            return copy_of(env) if is_shared else env
        return First(self.vector, self.make_another)


class First(gymnasium.Env[Any, Any]):
    """The first copy of a vector environment, which is made only when it is first played."""

    def __init__(self, example: VectorEnv[Any, Any, Any], make: Callable[[], Any]) -> None:
        self.observation_space, self.action_space = example.single_observation_space, example.single_action_space
        self.make, self.vector = make, None
        if compute_reward := getattr(example.unwrapped, "compute_reward", None):
            self.compute_reward = compute_reward

    def first(self, observations: Any, infos: Any) -> tuple[Any, Any]:
        vector: Any = self.vector
        return next(iterate(vector.observation_space, observations)), info_of(infos, 0, vector.num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        self.vector = vector = self.vector or self.make()
        return self.first(*vector.reset(seed=seed))

    def step(self, action: Any) -> Any:
        vector: Any = self.vector
        space, count = self.action_space, vector.num_envs
        room: Any = create_empty_array(space, count)
        observations, rewards, *ends, infos = vector.step(concatenate(space, [action] * count, room))
        observation, info = self.first(observations, infos)
        ended = np.logical_or(*ends)
        if ended[0] and "final_obs" in info:
            observation, info = info["final_obs"], info.get("final_info", {})
        elif not ended[0] and ended.any() and vector.metadata.get("autoreset_mode") == AutoresetMode.DISABLED:
            vector.reset(options={"reset_mask": ended})
        return observation, rewards[0], ends[0][0], ends[1][0], info

    def close(self) -> None:
        if self.vector:
            self.vector.close()
