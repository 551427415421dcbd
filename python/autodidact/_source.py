"""Where an experiment's environments come from."""

from __future__ import annotations

from typing import Any

from ._native import Task


class Source:
    # Those of a vector environment.
    n_envs: int | None = None

    def task(self, options: list[str]) -> Task:
        raise NotImplementedError

    def exception(self) -> BaseException | None:
        """What the environment has last raised in another process."""
        return None


class Named(Source):
    """A built-in environment, or failing that Gymnasium's."""

    def __init__(self, name: str, processes: bool) -> None:
        self.name, self.processes = name, processes

    def task(self, options: list[str]) -> Task:
        library, _, rest = self.name.partition(":")
        if library.lower() in ("gymnasium", "pettingzoo"):
            from ._gymnasium.tasks import Registered

            return Registered(f"{library.lower()}:{rest}", self.processes).task(options)
        try:
            return Task.built_in(self.name, options)
        except ValueError as error:
            from ._gymnasium.tasks import is_registered

            if not (str(error).startswith("unknown environment") and is_registered(self.name)):
                raise
        return Named(f"gymnasium:{self.name}", self.processes).task(options)


def source_of(env: Any, options: dict[str, Any], name: str | None, processes: bool) -> Source:
    if isinstance(env, str):
        if name is not None:
            raise ValueError(f"`name` is for an environment of your own, and this one is called {env}")
        return Named(env, processes)
    from ._gymnasium.tasks import Own

    return Own(env, options, name, processes)
