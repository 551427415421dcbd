"""The global generators of random numbers. A task that draws from them, and not from its `np_random`, should still depend on
its own seed alone."""

from __future__ import annotations

import copy
import random
import sys
from typing import Any, ClassVar

import numpy as np

DRAWS = [name for name in random.__all__ if isinstance(getattr(getattr(random, name), "__self__", None), random.Random)]


class Generators:
    """The generators of an environment that has its process to itself."""

    def activate(self) -> None:
        """Makes these generators the global ones."""

    def seed(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)

    def seed_task(self, env: Any, seed: int) -> None:
        self.seed(seed)
        # Some tasks draw from their spaces. The seed is not the task's own, whose numbers these would repeat.
        for offset, space in enumerate((env.unwrapped.observation_space, env.unwrapped.action_space), 1):
            space.seed(seed + (offset << 32))


class PerEnvGenerators(Generators):
    """The generators of one of several environments in a worker."""

    current: ClassVar[PerEnvGenerators]

    def __init__(self) -> None:
        self.python, self.numpy = random.Random(), np.random.MT19937()
        self.torch: Any = None

    @classmethod
    def install(cls) -> None:
        """Redirects the functions of `random`, before the task imports them. The state of that module takes longer to swap
        than many steps do."""

        def forwarded(name: str) -> Any:
            def call(*arguments: Any, **keywords: Any) -> Any:
                return getattr(cls.current.python, name)(*arguments, **keywords)

            call.__module__, call.__name__, call.__qualname__ = "random", name, name
            return call

        cls.current = cls()
        cls.current.activate()
        vars(random).update({name: forwarded(name) for name in DRAWS})

    @classmethod
    def like_current(cls) -> PerEnvGenerators:
        return copy.deepcopy(cls.current)

    def activate(self) -> None:
        np.random.set_bit_generator(self.numpy)  # type: ignore[attr-defined]
        if self is not PerEnvGenerators.current and (torch := sys.modules.get("torch")):
            PerEnvGenerators.current.torch = torch.default_generator.get_state()
            if self.torch is not None:
                torch.default_generator.set_state(self.torch)
        PerEnvGenerators.current = self
