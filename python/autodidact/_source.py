"""Where an experiment's environments come from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from . import _console, _native
from ._native import Task
from ._values import AnyPath, assignments


class Source:
    # The number of parallel environments, which a vector environment fixes.
    n_envs: int | None = None

    def task(self, stored: list[str]) -> Task:
        """`stored` are options from a file, each `key=value`, which its own replace."""
        raise NotImplementedError


class Named(Source):
    """A built-in environment, or failing that Gymnasium's."""

    def __init__(self, name: str, options: dict[str, Any], processes: bool) -> None:
        self.name, self.options, self.processes = name, options, processes
        self.in_python: Source | None = None

    def task(self, stored: list[str]) -> Task:
        library, _, rest = self.name.partition(":")
        if library.lower() not in ("gymnasium", "pettingzoo"):
            if not self.is_only_gymnasiums():
                return Task.built_in(self.name, [*stored, *assignments(self.options)])
            library, rest = "gymnasium", self.name
        from ._gymnasium.tasks import Registered

        self.in_python = self.in_python or Registered(f"{library.lower()}:{rest}", self.options, self.processes)
        return self.in_python.task(stored)

    def is_only_gymnasiums(self) -> bool:
        if not Task.is_unknown(self.name):
            return False
        from ._gymnasium.tasks import is_registered

        return is_registered(self.name)


def source_of(env: Any, options: dict[str, Any], name: str | None, processes: bool) -> Source:
    if isinstance(env, str):
        if name is not None:
            raise ValueError(f"`name` is for an environment of your own, and this one is called {env}")
        return Named(env, options, processes)
    from ._gymnasium.tasks import UserDefined

    return UserDefined(env, options, name, processes)


class Sources:
    """Keeps the sources of one experiment alive. The first is the training environment's."""

    def __init__(self) -> None:
        self.all: list[Source] = []

    @property
    def n_envs(self) -> int | None:
        return self.all[0].n_envs if self.all else None

    def task(
        self,
        env: Any,
        options: dict[str, Any],
        name: str | None,
        processes: bool,
        preset: AnyPath | None = None,
        stored: Iterable[str] = (),
    ) -> Task:
        _console.embed()
        texts = list(stored)
        self.all.append(source := source_of(env, options, name, processes))
        task = source.task(texts)
        # The file goes by the environment's proper name, which is known only now.
        if (
            isinstance(env, str)
            and preset is not None
            and (own := _native.preset_environment_options(preset, task.name))
        ):
            return source.task(own + texts)
        return task
