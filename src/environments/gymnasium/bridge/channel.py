"""A worker's socket, signals and standard streams. They are set up before any other package is imported."""

import io
import mmap
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Iterator
from typing import Any

HEADER = struct.Struct("=cI")
# How long to poll for the next request before sleeping, and the most polls to skip after one has timed out. busy_wait.rs says why.
POLL_SECONDS, MOST_SKIPPED_POLLS = 1e-4, 1024
# One of several workers also waits for the slowest. If it slept, it would often be woken on that one's core.
POLL_SECONDS_AMONG_OTHERS = 3e-4


class Channel:
    """The socket that was the standard input, and the status file that process.rs describes."""

    def __init__(self) -> None:
        self.socket = socket.socket(fileno=os.dup(0))
        # The environment gets an empty standard input, so that it cannot read requests.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.status = os.open(os.environ.pop("AUTODIDACT_STATUS"), os.O_RDWR)
        self.active_env = memoryview(mmap.mmap(self.status, 0)).cast("I")

    def reply(self, letter: bytes, body: bytes) -> None:
        self.socket.sendall(HEADER.pack(letter, len(body)) + body)

    def store_exception(self, pickled: bytes) -> None:
        os.pwrite(self.status, pickled, self.active_env.nbytes)

    def requests(self, has_others: bool) -> Iterator[tuple[bytes, bytes]]:
        read, poller = self.socket.makefile("rb").read, select.poll()
        poller.register(self.socket, select.POLLIN)
        backoff, skips_left, seconds = 0, 0, POLL_SECONDS_AMONG_OTHERS if has_others else POLL_SECONDS
        while len(header := read(HEADER.size)) == HEADER.size:
            letter, size = HEADER.unpack(header)
            if len(request := read(size)) < size:
                return
            yield letter, request
            if skips_left:
                skips_left -= 1
                continue
            deadline = time.perf_counter() + seconds
            while not poller.poll(0):
                if time.perf_counter() > deadline:
                    backoff = skips_left = min(2 * backoff + 1, MOST_SKIPPED_POLLS)
                    break
                os.sched_yield()
            else:
                backoff = backoff * 3 // 4


class TolerantStream(io.FileIO):
    """A standard stream whose reader may go away, which is no reason for a task to fail."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            return len(data)


def connect() -> Channel:
    """Prepares this process to be a worker. It exits with a reply if Gymnasium is missing."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Slurm signals every process of a job, and the trainer needs this one until it has saved. A handler, unlike SIG_IGN,
    # is not passed on to the programs that an environment starts and may want to stop.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(TolerantStream(number, "w", closefd=False), errors="backslashreplace", write_through=True)
        for number in (1, 2)
    )
    channel = Channel()
    try:
        import gymnasium  # noqa: F401
    except ImportError as missing:
        advice = "run `pip install gymnasium` for it, or set AUTODIDACT_PYTHON to another Python"
        channel.reply(b"u", f"{sys.executable} cannot import gymnasium ({missing}); {advice}".encode())
        sys.exit()
    return channel
