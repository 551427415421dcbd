"""Runs a task's environments in this interpreter. link.rs is the other end."""

from __future__ import annotations

import json
import operator
import random
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from .._bridge.contract import BridgeError
from .._bridge.generators import DRAWS, Generators
from .._bridge.server import OK, WARNING, Server
from .._bridge.spaces import Pieces

DESCRIBE = b"\0"
draws_of = operator.itemgetter(*DRAWS)
# The global generators can be replaced by one thread at a time.
GENERATORS_LOCK = threading.RLock()


class ScopedGenerators(Generators):
    """Generators that are global only during a request, so an environment and the caller never disturb each other's numbers."""

    def __init__(self) -> None:
        self.python, self.numpy = random.Random(0), np.random.MT19937(0)
        self.draws = {name: getattr(self.python, name) for name in DRAWS}

    def activate(self) -> None:
        vars(random).update(self.draws)
        np.random.set_bit_generator(self.numpy)  # type: ignore[attr-defined]

    def seed(self, seed: int) -> None:
        self.python.seed(seed)
        np.random.seed(seed)


class Link:
    def __init__(self, new_factory: Callable[[dict[str, Any], int], Any], config: str, count: int) -> None:
        self.active_env = [0]
        self.warnings: list[str] = []
        self.server: Server | None = None
        active_env, warn = self.active_env, self.warnings.append
        self.start: Callable[[], Server] = lambda: Server(
            new_factory(json.loads(config), count), count, ScopedGenerators, active_env, warn
        )

    def replies(self, letter: bytes, request: bytes) -> Iterable[Pieces]:
        self.active_env[0] = 0
        self.server = self.server or self.start()
        return [[self.server.description]] if letter == DESCRIBE else self.server.answer(letter, request)

    def answer(self, letter: bytes, request: bytes) -> Iterator[tuple[bytes, Pieces]]:
        with GENERATORS_LOCK:
            draws, numpy = draws_of(vars(random)), np.random.get_bit_generator()  # type: ignore[attr-defined]
            try:
                for pieces in self.replies(letter, request):
                    yield OK, pieces
                while self.warnings:
                    yield WARNING, [self.warnings.pop().encode()]
            except BridgeError as error:
                letter, message = error.reply()
                yield letter, [message]
            finally:
                vars(random).update(zip(DRAWS, draws, strict=True))
                np.random.set_bit_generator(numpy)  # type: ignore[attr-defined]

    def failed_env(self) -> int | None:
        return self.active_env[0] - 1 if self.active_env[0] else None

    def close(self) -> None:
        server, self.server = self.server, None
        if server:
            server.envs.close()

    def __del__(self) -> None:
        self.close()


class Links:
    """Owns the links of one task. The collector cannot see what Rust holds, so Rust holds them and the user's function only
    weakly. Otherwise an experiment that its own environment refers to would never be freed."""

    def __init__(self) -> None:
        self.open: set[Link] = set()
        self.newest: Any = None

    def last_observation(self) -> Any:
        """That of the newest link, which has one environment, as its task gave it."""
        return self.newest.server.envs.encoders[0].observation

    def opener(self, new_factory: Callable[[dict[str, Any], int], Any]) -> Callable[[str, int], WeakLink]:
        self.new_factory, links = new_factory, weakref.proxy(self)
        return lambda config, count: WeakLink(links, Link(links.new_factory, config, count))


class WeakLink:
    def __init__(self, links: Links, link: Link) -> None:
        links.open.add(link)
        self.links, self.own = links, weakref.ref(link)
        self.link: Link = weakref.proxy(link)
        links.newest = self.link

    def answer(self, letter: bytes, request: bytes) -> Iterator[tuple[bytes, Pieces]]:
        return self.link.answer(letter, request)

    def failed_env(self) -> int | None:
        return self.link.failed_env()

    def close(self) -> None:
        if link := self.own():
            with suppress(ReferenceError):
                self.links.open.discard(link)
            link.close()
