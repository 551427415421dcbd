"""From what a user gives as an environment to a task of the library's."""

from __future__ import annotations

import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.vector import VectorEnv

from .._bridge.digests import source_digest
from .._bridge.factories import EnvFactory, copy_keywords
from .._bridge.games import GameFactory
from .._bridge.vectors import is_envpool
from .._bridge.wrappers import wrapper_chain
from .._native import Task
from .._source import Source
from .._values import as_toml
from .copying import Copier
from .factories import FunctionFactory, limit_for
from .link import Links
from .options import Options
from .vectors import UserVector, VectorFactory

# The settings of an EnvPool that say where and on what it runs.
ENVPOOL_RESOURCES = ("base_path", "batch_size", "num_threads", "thread_affinity_offset")


def is_registered(name: str) -> bool:
    return name in gymnasium.registry


def has_process_per_env(texts: list[str]) -> bool:
    pairs = (text.lower().replace("-", "_").partition("=") for text in texts)
    return {key.strip(): value.strip() for key, _, value in pairs}.get("process_per_env") in ("true", "1")


class InPython(Source):
    """A task whose environments `new_factory` makes, in this interpreter or in workers."""

    name: str
    is_game: bool
    # What tells it from others of its name. With None, its name and its options make it again.
    traits: list[str] | None
    new_factory: Callable[..., Any]

    def __init__(self, options: dict[str, Any], processes: bool) -> None:
        self.options, self.processes, self.links = Options(options), processes, Links()
        self.pickle: Path | None = None

    def task(self, stored: list[str]) -> Task:
        texts = [*stored, *self.options.texts]
        self.is_in_interpreter = not (self.processes or has_process_per_env(texts))
        if not self.is_in_interpreter:
            return Task.in_workers(self.pickle_for_workers(), self.name, self.is_game, texts, self.traits)
        return Task.here(self.links.opener(self.new_factory), self.name, self.is_game, texts, self.traits)

    def last_observation(self) -> Any:
        return self.links.last_observation()

    def pickle_for_workers(self) -> str | None:
        if self.traits is None and not self.options.objects:
            return None
        if not self.pickle:
            self.folder = TemporaryDirectory(prefix="autodidact-")
            self.pickle = Path(self.folder.name, "factory")
            self.pickle.write_bytes(pickle.dumps(sys.path) + pickled(self.new_factory))
        return str(self.pickle)


class Registered(InPython):
    def __init__(self, name: str, options: dict[str, Any], processes: bool) -> None:
        super().__init__(options, processes)
        self.name, self.is_game = name, name.startswith("pettingzoo:")
        self.traits = None if self.options.is_recordable else []
        kind, objects = GameFactory if self.is_game else EnvFactory, self.options.objects
        self.new_factory = lambda config, _count=1: kind(config, objects)


class UserDefined(InPython):
    """An environment, a vector environment, or a function that makes either."""

    def __init__(self, env: Any, options: dict[str, Any], name: str | None, processes: bool, copies: bool) -> None:
        super().__init__(options, processes)
        keywords, objects, is_object = self.options.keywords, self.options.objects, is_env(env)
        is_alone = has_process_per_env(self.options.texts)
        if is_object and keywords:
            raise ValueError(f"an environment that is already made takes no option `{next(iter(keywords))}`")

        def make() -> Any:
            return made_by(env, copy_keywords(keywords) | limit_for(env, options.get("max_episode_steps")))

        sample = env if is_object else make()
        self.is_game = hasattr(sample, "possible_agents")
        own_name, traits = identity(sample)
        is_limited = "max_episode_steps" in options
        self.traits = [trait for trait in traits if not (is_limited and trait.startswith("max_episode_steps="))]
        self.name = name or own_name
        definitions = [*map(type, wrapper_chain(sample)), *([] if is_object else [getattr(env, "func", env)])]
        if isinstance(sample, VectorEnv):
            if processes or is_alone:
                option = "processes" if processes else "process_per_env"
                raise ValueError(f"a vector environment has its own way of using the cores; leave out `{option}`")
            self.n_envs, own = sample.num_envs, UserVector(sample, None if is_object else make)
            self.new_factory = partial(VectorFactory, own, copies, source_digest(definitions, own.modules))
            return
        # A task that needs a process to itself may allow no second instance here.
        if is_object or (is_captured(env, sample) if is_alone else returns_same_env(make, sample)):
            function: Callable[..., Any] = Copier(sample)
        else:
            function = env
            sample.close()
        self.new_factory = partial(FunctionFactory, function, objects, source_digest(definitions))


def returns_same_env(make: Callable[[], Any], sample: Any) -> bool:
    """As by `lambda: env`, which Stable-Baselines3 has taught many to write."""
    if (second := make()).unwrapped is sample.unwrapped:
        return True
    second.close()
    return False


def is_captured(function: Any, sample: Any) -> bool:
    """Whether the function names an environment that was there before it was called."""
    if not inspect.isfunction(function):
        return False
    names = inspect.getclosurevars(function)
    held = [*names.nonlocals.values(), *names.globals.values()]
    return any(value is layer for value in held for layer in wrapper_chain(sample))


def is_env(env: Any) -> bool:
    is_game = hasattr(env, "possible_agents") and not isinstance(env, type)
    return is_game or isinstance(env, (gymnasium.Env, VectorEnv))


def made_by(function: Any, keywords: dict[str, Any]) -> Any:
    env = function(**keywords) if callable(function) else function
    if not is_env(env):
        raise TypeError(
            "the environment must be a name, a `gymnasium.Env`, a `gymnasium.vector.VectorEnv`, a PettingZoo game or a "
            f"function that makes one, not a {type(env).__name__}"
        )
    return env


def pickled(factory: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(factory))
    except Exception as error:
        raise TypeError(
            f"`processes` needs an environment or a function, and options, that can be pickled: {error}"
        ) from error


def is_passive_wrapper(module: str) -> bool:
    """Whether the wrappers of this module only check, count or limit steps."""
    return module.endswith(("wrappers.common", "common.monitor"))


def identity(env: Any) -> tuple[str, list[str]]:
    """Its name, and what tells it from others of that name: its wrappers, and the plain arguments that made it."""
    task, traits, wrappers = env.unwrapped, {}, []
    if is_envpool(env):
        name = type(task).__name__.removesuffix("GymnasiumEnvPool")
        traits = {key: value for key, value in task.config.items() if key not in ENVPOOL_RESOURCES}
    elif hasattr(spec := getattr(task, "spec", None), "id"):
        name, traits = f"gymnasium:{spec.id}", dict(spec.kwargs)  # type: ignore[union-attr]
    else:
        name = type(getattr(task, "envs", [task])[0].unwrapped).__name__
        name = getattr(task, "metadata", {}).get("name", name)
        for key in inspect.signature(type(task).__init__).parameters.keys() & vars(task).keys():
            traits[key] = vars(task)[key]
    while env is not task and hasattr(env, "env"):
        if not is_passive_wrapper(type(env).__module__):
            wrappers.append(type(env).__name__)
        env = env.env
    traits = {key: value for key, value in traits.items() if key not in ("render_mode", "num_envs")}
    texts = [f"wrappers={as_toml(wrappers)}"] if wrappers else []
    for key, value in sorted(traits.items()):
        with suppress(TypeError):
            if len(text := as_toml(value)) <= 200:
                texts.append(f"{key}={text}")
    return name, texts
