"""Runs copies of a task in this interpreter. link.rs is the other end."""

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
from autodidact_games import GameServer
from autodidact_generators import DRAWS, Generators
from autodidact_server import OK, REFUSALS, WARNING, Server, refusal
from autodidact_spaces import Pieces

DESCRIBE = b"\0"
draws_of = operator.itemgetter(*DRAWS)
# The global generators can be lent to one thread at a time.
LENDING = threading.RLock()


class LentGenerators(Generators):
    """They are the global ones only during a request, so a copy and the caller never disturb each other's numbers."""

    def __init__(self) -> None:
        self.python, self.numpy = random.Random(0), np.random.MT19937(0)
        self.draws = {name: getattr(self.python, name) for name in DRAWS}

    def take_over(self) -> None:
        vars(random).update(self.draws)
        np.random.set_bit_generator(self.numpy)  # type: ignore[attr-defined]

    def seed(self, seed: int) -> None:
        self.python.seed(seed)
        np.random.seed(seed)


class Link:
    def __init__(self, new_maker: Callable[[dict[str, Any], int], Any], order: str, count: int) -> None:
        self.marker = [0]
        self.warnings: list[str] = []
        self.server: Server | GameServer | None = None
        marker, warn = self.marker, self.warnings.append
        kind = GameServer if json.loads(order).get("is_game") else Server
        self.start: Callable[[], Server | GameServer] = lambda: kind(
            new_maker(json.loads(order), count), count, LentGenerators, marker, warn
        )

    def replies(self, letter: bytes, request: bytes) -> Iterable[Pieces]:
        self.marker[0] = 0
        self.server = self.server or self.start()
        return [[self.server.description]] if letter == DESCRIBE else self.server.answer(letter, request)

    def answer(self, letter: bytes, request: bytes) -> Iterator[tuple[bytes, Pieces]]:
        with LENDING:
            draws, numpy = draws_of(vars(random)), np.random.get_bit_generator()  # type: ignore[attr-defined]
            try:
                for pieces in self.replies(letter, request):
                    yield OK, pieces
                while self.warnings:
                    yield WARNING, [self.warnings.pop().encode()]
            except REFUSALS as error:
                letter, message = refusal(error)
                yield letter, [message]
            finally:
                vars(random).update(zip(DRAWS, draws, strict=True))
                np.random.set_bit_generator(numpy)  # type: ignore[attr-defined]

    def busy_copy(self) -> int | None:
        return self.marker[0] - 1 if self.marker[0] else None

    def close(self) -> None:
        server, self.server = self.server, None
        if server:
            server.close()

    def __del__(self) -> None:
        self.close()


class Links:
    """Owns the links of one task. The collector cannot see what Rust holds, so Rust holds them and the user's function only
    weakly. Otherwise an experiment that its own environment refers to would never be freed."""

    def __init__(self) -> None:
        self.open: set[Link] = set()

    def opener(self, new_maker: Callable[[dict[str, Any], int], Any]) -> Callable[[str, int], WeakLink]:
        self.new_maker, links = new_maker, weakref.proxy(self)
        return lambda order, count: WeakLink(links, Link(links.new_maker, order, count))


class WeakLink:
    def __init__(self, links: Links, link: Link) -> None:
        links.open.add(link)
        self.links, self.own = links, weakref.ref(link)
        self.link: Link = weakref.proxy(link)

    def answer(self, letter: bytes, request: bytes) -> Iterator[tuple[bytes, Pieces]]:
        return self.link.answer(letter, request)

    def busy_copy(self) -> int | None:
        return self.link.busy_copy()

    def close(self) -> None:
        if link := self.own():
            with suppress(ReferenceError):
                self.links.open.discard(link)
            link.close()
