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
from autodidact_digests import source_digest
from autodidact_games import GameMaker
from autodidact_making import Maker
from autodidact_wrappers import layers
from gymnasium.vector import VectorEnv

from .._native import Task
from .._source import Source
from .._values import as_toml
from .link import Link
from .makers import FunctionMaker, VectorMaker, copy_of

# Those that `autodidact::environments::named_with` gives every environment. A function is given the others.
OUR_OPTIONS = {
    "max_episode_steps",
    "action_repeat",
    "random_action_chance",
    "action_bounds",
    "rescale_actions",
    "clip_actions",
    "process_per_env",
    "zero_sum",
}


def is_registered(name: str) -> bool:
    return name in gymnasium.registry


class Registered(Source):
    def __init__(self, name: str, processes: bool) -> None:
        self.name, self.processes = name, processes

    def task(self, options: list[str]) -> Task:
        is_game = self.name.startswith("pettingzoo:")
        if self.processes:
            return Task.in_workers(None, self.name, is_game, options, None)
        maker = GameMaker if is_game else Maker
        return Task.here(partial(Link, lambda order, _: maker(order)), self.name, is_game, options, None)


class Own(Source):
    """An environment, a vector environment, or a function that makes either."""

    def __init__(self, env: Any, options: dict[str, Any], name: str | None, processes: bool) -> None:
        keywords = {key: value for key, value in options.items() if key not in OUR_OPTIONS}
        is_object = is_made(env)
        if is_object and keywords:
            raise ValueError(f"an environment that is already made takes no option `{next(iter(keywords))}`")
        sample = env if is_object else made_by(env, keywords)
        function: Callable[..., Any] = partial(copy_of, sample) if is_object else env
        makers = [] if is_object else [getattr(env, "func", env)]
        digest = source_digest([*map(type, layers(sample)), *makers, *getattr(sample.unwrapped, "env_fns", ())[:1]])
        if isinstance(sample, VectorEnv):
            if processes:
                raise ValueError("a vector environment has its own way of using the cores; leave out `processes`")
            self.n_envs = sample.num_envs
            self.new_maker: Any = partial(VectorMaker, sample, partial(function, **keywords), digest)
        else:
            # As in `lambda: env`, which Stable-Baselines3 has taught many to write.
            if not is_object and (second := made_by(env, keywords)).unwrapped is sample.unwrapped:
                function = partial(copy_of, sample)
            elif not is_object:
                second.close()
                sample.close()
            self.new_maker = partial(FunctionMaker, function, digest)
        self.is_game = hasattr(sample, "possible_agents")
        own_name, self.traits = identity(sample)
        self.name, self.folder = name or own_name, None
        if processes:
            self.folder = TemporaryDirectory(prefix="autodidact-")
            self.pickle = Path(self.folder.name, "maker")
            self.pickle.write_bytes(pickle.dumps(sys.path) + pickled(self.new_maker))

    def task(self, options: list[str]) -> Task:
        if self.folder:
            return Task.in_workers(str(self.pickle), self.name, self.is_game, options, self.traits)
        return Task.here(partial(Link, self.new_maker), self.name, self.is_game, options, self.traits)

    def exception(self) -> BaseException | None:
        if self.folder:
            # It is one of our own workers that has written it.
            with suppress(Exception), (path := self.pickle.with_suffix(".error")).open("rb") as file:
                path.unlink()
                exception: BaseException = pickle.load(file)
                return exception
        return None


def is_made(env: Any) -> bool:
    is_game = hasattr(env, "possible_agents") and not isinstance(env, type)
    return is_game or isinstance(env, (gymnasium.Env, VectorEnv))


def made_by(function: Any, keywords: dict[str, Any]) -> Any:
    env = function(**keywords) if callable(function) else function
    if not is_made(env):
        raise TypeError(
            "the environment must be a name, a `gymnasium.Env`, a `gymnasium.vector.VectorEnv`, a PettingZoo game or a "
            f"function that makes one, not a {type(env).__name__}"
        )
    return env


def pickled(maker: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(maker))
    except Exception as error:
        raise TypeError(f"`processes` needs an environment, or a function, that can be pickled: {error}") from error


def identity(env: Any) -> tuple[str, list[str]]:
    """Its name, and what tells it from others of that name: its wrappers, and the plain arguments that made it."""
    task, traits, wrappers = env.unwrapped, {}, []
    if spec := getattr(task, "spec", None):
        name, traits = f"gymnasium:{spec.id}", dict(spec.kwargs)
    else:
        name = type(getattr(task, "envs", [task])[0].unwrapped).__name__
        name = getattr(task, "metadata", {}).get("name", name)
        for key in inspect.signature(type(task).__init__).parameters.keys() & vars(task).keys():
            traits[key] = vars(task)[key]
    while env is not task and hasattr(env, "env"):
        if not type(env).__module__.endswith(("wrappers.common", "common.monitor")):
            wrappers.append(type(env).__name__)
        env = env.env
    traits = {key: value for key, value in traits.items() if key not in ("render_mode", "num_envs")}
    texts = [f"wrappers={as_toml(wrappers)}"] if wrappers else []
    for key, value in sorted(traits.items()):
        with suppress(TypeError):
            if len(text := as_toml(value)) <= 200:
                texts.append(f"{key}={text}")
    return name, texts
