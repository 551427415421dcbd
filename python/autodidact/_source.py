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
    # Whether its environments run in this interpreter, which is known once it has made a task.
    is_in_interpreter = False

    def task(self, stored: list[str]) -> Task:
        """`stored` are options from a file, each `key=value`, which its own replace."""
        raise NotImplementedError

    def last_observation(self) -> Any:
        """What its one environment in this interpreter has last given."""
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
        task = self.in_python.task(stored)
        self.is_in_interpreter = self.in_python.is_in_interpreter
        return task

    def last_observation(self) -> Any:
        return self.in_python and self.in_python.last_observation()

    def is_only_gymnasiums(self) -> bool:
        if not Task.is_unknown(self.name):
            return False
        from ._gymnasium.tasks import is_registered

        return is_registered(self.name)


def source_of(env: Any, options: dict[str, Any], name: str | None, processes: bool, copies: bool) -> Source:
    if isinstance(env, str):
        if name is not None:
            raise ValueError(f"`name` is for an environment of your own, and this one is called {env}")
        return Named(env, options, processes)
    from ._gymnasium.tasks import UserDefined

    return UserDefined(env, options, name, processes, copies)


class Sources:
    """Keeps the sources of one experiment alive. The first is the training environment's.

    With `copies`, a vector environment of the user's is copied for each use, as every other kind always is."""

    def __init__(self, copies: bool = False) -> None:
        self.all: list[Source] = []
        self.copies = copies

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
        self.all.append(source := source_of(env, options, name, processes, self.copies))
        task = source.task(texts)
        # The file goes by the environment's proper name, which is known only now.
        if (
            isinstance(env, str)
            and preset is not None
            and (own := _native.preset_environment_options(preset, task.name))
        ):
            return source.task(own + texts)
        return task

    def eval_task(
        self,
        training: tuple[Any, dict[str, Any] | None, str | None],
        env: Any,
        options: dict[str, Any] | None,
        processes: bool,
        preset: AnyPath | None,
    ) -> Task | None:
        """The task of evaluations and tests, if it is not that of `training`, which has an environment, its options and its name."""
        if env is None and options:
            env, options = training[0], (training[1] or {}) | options
        name = training[2] if env is training[0] else None
        return None if env is None else self.task(env, options or {}, name, processes, preset)
