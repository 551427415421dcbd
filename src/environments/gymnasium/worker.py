"""Serves copies of a Gymnasium task over the socket that is its standard input. protocol.rs describes the messages."""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import mmap
import os
import pickle
import select
import signal
import socket
import struct
import sys
import time
import traceback
import types
from typing import Any

HEADER = struct.Struct("=cI")

# The environment gets an empty standard input, so that it cannot read our requests.
channel = socket.socket(fileno=os.dup(0))
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
signal.signal(signal.SIGINT, signal.SIG_IGN)
# Slurm signals every process of a job, and the trainer needs this one until it has saved. A handler, unlike SIG_IGN,
# is not passed on to the programs that an environment starts and may want to stop.
for stop in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
    signal.signal(stop, lambda *_: None)
os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


class Unread(io.FileIO):
    """A standard stream whose reader may go away, which is no reason for a task to fail."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            return len(data)


sys.stdout, sys.stderr = (
    io.TextIOWrapper(Unread(number, "w", closefd=False), errors="backslashreplace", write_through=True)
    for number in (1, 2)
)


def reply(letter: bytes, body: bytes) -> None:
    channel.sendall(HEADER.pack(letter, len(body)) + body)


try:
    importlib.import_module("gymnasium")
except ImportError as missing:
    advice = "run `pip install gymnasium` for it, or set AUTODIDACT_PYTHON to another Python"
    reply(b"u", f"{sys.executable} cannot import gymnasium ({missing}); {advice}".encode())
    sys.exit()

for name in os.environ.pop("AUTODIDACT_MODULES").split():
    sys.modules[name] = module = types.ModuleType(name)
    exec(compile(os.environ.pop(name), name, "exec"), vars(module))  # noqa: S102 (it is ours, and arrives as this file does)
from autodidact_contract import FAILED
from autodidact_games import GameMaker, GameServer
from autodidact_generators import Generators, OwnGenerators
from autodidact_making import Maker
from autodidact_server import OK, REFUSALS, WARNING, Server, refusal

with open(os.environ.pop("AUTODIDACT_MARKER"), "r+b") as file:
    marker = memoryview(mmap.mmap(file.fileno(), 0)).cast("I")


class Patience:
    """Polls for the next request before we sleep. patience.rs says why, and when it does not."""

    SECONDS, MOST_RESTS = 1e-4, 1024

    def __init__(self) -> None:
        self.rests = self.rests_left = 0
        self.socket = select.poll()
        self.socket.register(channel, select.POLLIN)

    def poll(self) -> None:
        if self.rests_left:
            self.rests_left -= 1
            return
        end = time.perf_counter() + self.SECONDS
        while not self.socket.poll(0):
            if time.perf_counter() > end:
                self.rests = self.rests_left = min(2 * self.rests + 1, self.MOST_RESTS)
                return
        self.rests = self.rests * 3 // 4


def serve(server: Server | GameServer) -> None:
    marker[0] = 0
    reply(OK, server.description)
    read, patience = channel.makefile("rb").read, Patience()
    while len(header := read(HEADER.size)) == HEADER.size:
        letter, size = HEADER.unpack(header)
        if len(request := read(size)) < size:
            return
        marker[0] = 0
        try:
            body = b"".join(map(b"".join, server.answer(letter, request)))
        except Exception as error:  # noqa: BLE001 (every failure is passed on)
            report(error)
        else:
            marker[0] = 0
            reply(OK, body)
        patience.poll()


def report(error: Exception) -> None:
    if isinstance(error, REFUSALS):
        reply(*refusal(error))
        return
    if order["pickle"]:
        # The Python package raises it again, if it is one that can be pickled.
        with contextlib.suppress(Exception), open(order["pickle"] + ".error", "wb") as file:
            importlib.import_module("cloudpickle").dump(error, file)
    message = f"Python raised {type(error).__name__}: {error}\n{traceback.format_exc()}"
    reply(FAILED, message.encode(errors="replace"))


def new_maker() -> Any:
    if not order["pickle"]:
        return GameMaker(order) if order.get("is_game") else Maker(order)
    # The Python package has just written it, for a task that has no id.
    with open(order["pickle"], "rb") as file:
        sys.path[:] = pickle.load(file)
        return pickle.load(file)(order)


def main() -> None:
    try:
        if not is_alone:
            OwnGenerators.install()
        Generators().seed(0)
        generators = Generators if is_alone else OwnGenerators.like_current
        kind = GameServer if order.get("is_game") else Server
        server = kind(new_maker(), count, generators, marker, lambda text: reply(WARNING, text.encode()))
    except Exception as error:  # noqa: BLE001 (every failure is passed on)
        report(error)
        return
    try:
        serve(server)
    except ConnectionError:
        pass  # The other side has gone, so nobody is left to tell.
    finally:
        server.close()


order, count, is_alone = json.loads(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "1"
# A module that parses the command line as it is imported must not find ours.
del sys.argv[1:]
main()
