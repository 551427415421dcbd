"""The environments within Gymnasium's `SyncVectorEnv` and `AsyncVectorEnv`. Neither can ask just one of them for anything, so
each is given a `SubEnvHandle`, which works in that environment's process."""

from __future__ import annotations

import gc
import pickle
import signal
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from .generators import Generators
from .wrappers import method_of, modules_of, normalizer_of, set_parameter, wrapper_chain

ATTRIBUTE = "_autodidact_member"
# The key of `info` that brings out what `action_masks()` gives. A same-step autoreset leaves no later chance to ask.
METHOD_MASK = "action_masks()"
SCALARS = (bool, int, float, str, np.generic)

# For each wrapper and then for the environment itself, the pickles of some attributes.
Attributes = list[dict[str, bytes]]


def has_sub_envs(vector: Any) -> bool:
    return isinstance(vector.unwrapped, (SyncVectorEnv, AsyncVectorEnv))


def plain_attributes(env: Any) -> Attributes:
    """The attributes that `set_attr` may have changed: public numbers, text and arrays."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, np.ndarray):
            return value.base is None and not value.dtype.hasobject
        return all(map(is_plain, value)) if type(value) in (tuple, list) else isinstance(value, SCALARS)

    return [
        {key: pickle.dumps(value) for key, value in vars(layer).items() if key[0] != "_" and is_plain(value)}
        for layer in wrapper_chain(env)
    ]


def rebuild(make: Callable[[], Any], attributes: Attributes) -> Any:
    """What `make` makes, with the attributes that one of its kind has been given since it was made."""
    env = make()
    if (first := plain_attributes(env)) == attributes or (other := make()).unwrapped is env.unwrapped:
        return env
    second = plain_attributes(other)
    other.close()
    for layer, wanted, own, others in zip(wrapper_chain(env), attributes, first, second, strict=False):
        # What differs between two new ones, such as the number of a connection, is no setting.
        for key in [key for key in own if key in wanted and wanted[key] != own[key] == others.get(key)]:
            value = pickle.loads(wanted[key])
            # In one that has been played, a flag may stand for something that its first episode has made.
            if not isinstance(value, bool) or wanted.keys() == own.keys():
                setattr(layer, key, value)
    return env


class SubEnvHandle:
    def __init__(self, index: int, env: Any = None) -> None:
        self.index, self.env, self.has_process = index, env, env is None

    def __call__(self, method: str, *arguments: Any) -> Any:
        return getattr(self, method)(*arguments)

    def join(self) -> None:
        if self.has_process:
            # Ctrl-C reaches every process of the terminal, and the trainer needs this one until it has saved.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            envs = (own for own in gc.get_objects() if issubclass(type(own), gymnasium.Env))
            self.env = next(env for env in envs if vars(env).get(ATTRIBUTE) is self)
        self.action_masks = method_of(self.env, "action_masks")
        if self.has_process or self.action_masks:
            own = vars(self.env)
            self.own_reset, self.own_step = own.setdefault("_autodidact_methods", (self.env.reset, self.env.step))
            own.update(reset=self.reset, step=self.step if self.action_masks else self.own_step)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if self.has_process and seed is not None:
            Generators().seed_task(self.env, seed)
        observation, info = self.own_reset(seed=seed, options=options)
        return observation, {**info, METHOD_MASK: self.mask()} if self.action_masks else info

    def step(self, action: Any) -> tuple[Any, ...]:
        *outcome, info = self.own_step(action)
        return *outcome, {**info, METHOD_MASK: self.mask()}

    def mask(self) -> tuple[Any]:
        """Gymnasium passes a tuple on as it is, where it would take a dictionary apart."""
        return (self.action_masks(),)

    def set_parameter(self, index: int, name: str, value: float) -> bool:
        return index == self.index and set_parameter(self.env, name, value)

    def normalizer(self) -> str | None:
        return normalizer_of(self.env)

    def modules(self) -> list[str]:
        return modules_of(self.env)

    def attributes(self) -> Attributes:
        return plain_attributes(self.env)


class ByValue:
    """Arrives as `value` in a process that may be unable to import this package."""

    def __init__(self, value: Any) -> None:
        modules = [sys.modules[item.__module__] for item in (SubEnvHandle, Generators, wrapper_chain)]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            self.pickled = cloudpickle.dumps(value)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.pickled,)


class SubEnvs:
    def __init__(self, vector: Any) -> None:
        self.vector = inner = vector.unwrapped
        if isinstance(inner, AsyncVectorEnv):
            inner.set_attr(ATTRIBUTE, [ByValue(SubEnvHandle(index)) for index in range(inner.num_envs)])
        else:
            self.here = [SubEnvHandle(index, env) for index, env in enumerate(inner.envs)]
        self.ask("join")

    def ask(self, method: str, *arguments: Any) -> list[Any]:
        if isinstance(self.vector, AsyncVectorEnv):
            return list(self.vector.call(ATTRIBUTE, method, *arguments))
        return [sub_env(method, *arguments) for sub_env in self.here]
