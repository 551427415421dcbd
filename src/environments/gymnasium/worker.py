"""Serves copies of a Gymnasium task over the socket that is its standard input. protocol.rs describes the messages."""

from __future__ import annotations

import io
import json
import mmap
import os
import select
import signal
import socket
import struct
import sys
import time
import traceback
import types
from typing import Any

OK, WARNING = b"k", b"w"
RESET, STEP, GOALS, VALUE = b"r", b"s", b"g", b"v"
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
    import numpy as np
    from gymnasium import spaces
except ImportError as missing:
    advice = "run `pip install gymnasium` for it, or set AUTODIDACT_PYTHON to another Python"
    reply(b"u", f"{sys.executable} cannot import gymnasium ({missing}); {advice}".encode())
    sys.exit()

for sibling in ("spaces", "contract", "making", "copies"):
    sys.modules[f"autodidact_{sibling}"] = module = types.ModuleType(f"autodidact_{sibling}")
    source = compile(os.environ.pop(f"AUTODIDACT_{sibling.upper()}"), f"autodidact {sibling}", "exec")
    exec(source, vars(module))  # noqa: S102 (it is ours, and arrives as this file does)
from autodidact_contract import FAILED, INVALID, Refusal
from autodidact_copies import Generators, Separate, Vector, seed_globals
from autodidact_making import Maker
from autodidact_spaces import Misfit, Observations, Unsupported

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


class Server:
    def __init__(self, name: str, order: dict[str, Any], count: int, is_alone: bool) -> None:
        def lay_out(space: Any) -> Observations:
            return Observations(space, order["flatten"], lambda text: reply(WARNING, text.encode()))

        if not is_alone:
            Generators.install()
        seed_globals(0)
        maker = Maker(name, order)
        self.copies = copies = (
            Vector(maker, count, marker, lay_out)
            if maker.is_vector
            else Separate(maker, count, is_alone, marker, lay_out)
        )
        self.goal: Any = copies.observations.spaces.get(("achieved_goal",))
        self.description = {
            "observations": copies.observations.written,
            "actions": copies.actions.written,
            "left_out": copies.observations.left_out,
            "rewards_goals": bool(copies.compute_reward) and isinstance(self.goal, (spaces.Box, spaces.MultiBinary)),
            "max_episode_steps": copies.max_episode_steps,
            "is_vector": maker.is_vector,
            "resets_on_next_step": copies.resets_on_next_step,
        }

    def serve(self) -> None:
        marker[0] = 0
        reply(OK, json.dumps(self.description, default=int).encode())
        read, patience, copies = channel.makefile("rb").read, Patience(), self.copies
        while len(header := read(HEADER.size)) == HEADER.size:
            letter, size = HEADER.unpack(header)
            if len(request := read(size)) < size:
                return
            marker[0] = 0
            try:
                if letter == STEP:
                    body = b"".join(copies.step(copies.actions.decode(request)))
                elif letter == RESET:
                    body = b"".join(copies.reset(dict(struct.iter_unpack("=QQ", request))))
                elif letter == GOALS:
                    body = self.goal_rewards(request)
                elif letter == VALUE:
                    index, value = struct.unpack_from("=Qd", request)
                    copies.set_parameter(index, request[16:].decode(), value)
                    body = b""
                else:
                    body = self.picture(int.from_bytes(request, sys.byteorder))
            except Exception as error:  # noqa: BLE001 (every failure is passed on)
                report(error)
            else:
                marker[0] = 0
                reply(OK, body)
            patience.poll()

    def goal_rewards(self, goals: bytes) -> bytes:
        achieved, desired = np.frombuffer(goals, np.float32).reshape(2, -1, *self.goal.shape).astype(self.goal.dtype)
        rewards = self.copies.compute_reward(achieved, desired, np.array([{} for _ in achieved]))
        if np.size(rewards) != len(achieved):
            raise Refusal(
                FAILED,
                f"`compute_reward` gave {np.size(rewards)} for a batch of {len(achieved)} goals; it must take batches",
            )
        return np.asarray(rewards, np.float32).tobytes()

    def picture(self, index: int) -> bytes:
        frame = np.asarray(self.copies.picture(index))
        if frame.ndim != 3 or frame.shape[2] < 3:
            message = f"`render` gave shape {frame.shape}, not (height, width, 3); try the option render_mode=rgb_array"
            raise Refusal(FAILED, message)
        return struct.pack("=II", frame.shape[1], frame.shape[0]) + frame[:, :, :3].astype(np.uint8).tobytes()


def report(error: Exception) -> None:
    if isinstance(error, Refusal):
        letter, message = error.letter, str(error)
    elif isinstance(error, (Unsupported, Misfit)):
        letter, message = INVALID if isinstance(error, Unsupported) else FAILED, " ".join(str(error).split())
    else:
        letter, message = FAILED, f"Python raised {type(error).__name__}: {error}\n{traceback.format_exc()}"
    reply(letter, message.encode(errors="replace"))


def main() -> None:
    name, order, count, total = sys.argv[1:]
    # A module that parses the command line as it is imported must not find ours.
    del sys.argv[1:]
    try:
        server = Server(name, json.loads(order), int(count), total == "1")
    except Exception as error:  # noqa: BLE001 (every failure is passed on)
        report(error)
        return
    try:
        server.serve()
    except ConnectionError:
        pass  # The other side has gone, so nobody is left to tell.
    finally:
        server.copies.close()


main()
