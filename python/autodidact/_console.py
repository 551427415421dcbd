"""The library's messages and its progress bar, on `sys.stderr`; and the signals that stop a run."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import _native

BAR_WIDTH = 20
# How long an environment may take over its step after a signal.
PATIENCE_SECONDS = 5.0
# Each signal that stops a run, with the handler that it has unless the program has chosen another.
DEFAULT_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler}
if sys.platform != "win32":
    DEFAULT_HANDLERS |= dict.fromkeys((signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1), signal.SIG_DFL)


class Console:
    def __init__(self) -> None:
        self.drawn = 0

    def has_bar(self) -> bool:
        # Jupyter is no terminal, but it does go back at a carriage return.
        return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")

    def show_bar(self, share: float, line: str) -> None:
        text = ("█" * round(BAR_WIDTH * min(share, 1))).ljust(BAR_WIDTH, "░") + " " + line
        text = text[: shutil.get_terminal_size().columns - 1] if sys.stderr.isatty() else text
        print("\r" + text.ljust(self.drawn), end="", file=sys.stderr, flush=True)
        self.drawn = len(text)

    def clear(self) -> None:
        if self.drawn:
            print("\r" + " " * self.drawn + "\r", end="", file=sys.stderr, flush=True)
            self.drawn = 0

    def say(self, line: str) -> None:
        self.clear()
        print(line, file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        self.clear()
        warnings.warn(message, RuntimeWarning, stacklevel=frames_of_ours())


def frames_of_ours() -> int:
    """The `stacklevel` at which a warning points to the user's own line."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    return level


CONSOLE = Console()


def embed() -> None:
    """The command line, which owns its process, does without this."""
    _native.embed(CONSOLE, sys.executable)


def interrupt(thread: int) -> None:
    """On Unix a signal must go to the thread itself, to wake it from a call that blocks."""
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(thread, signal.SIGINT)


@contextmanager
def interruptible() -> Iterator[None]:
    """A signal would end the process, or raise `KeyboardInterrupt` within an environment's step. So the first asks for a stop at
    the end of the step, and has its usual effect once the run is saved. A second Ctrl-C, or the end of `PATIENCE_SECONDS`, gives the
    step up."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    impatience = threading.Timer(PATIENCE_SECONDS, interrupt, (threading.get_ident(),))
    process, received = os.getpid(), list[int]()

    def request_stop(number: int, _: object) -> None:
        if os.getpid() != process:
            # A process that an environment has forked inherits this handler, and has no run to save.
            restore_handlers()
            signal.raise_signal(number)
            return
        received.append(number)
        if len(received) == 1:
            _native.request_stop(number)
            impatience.start()
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    def restore_handlers() -> None:
        for number, default in DEFAULT_HANDLERS.items():
            if signal.getsignal(number) is request_stop:
                signal.signal(number, default)

    _native.listen(True)
    for number, default in DEFAULT_HANDLERS.items():
        if signal.getsignal(number) is default:
            signal.signal(number, request_stop)
    try:
        yield
    except KeyboardInterrupt as stop:
        if received[:1] not in ([], [signal.SIGINT]) and stop.args:
            CONSOLE.say(str(stop))
        raise
    finally:
        impatience.cancel()
        restore_handlers()
        CONSOLE.clear()
        for ending in set(received) - {signal.SIGINT}:
            sys.stdout.flush()
            signal.raise_signal(ending)
        _native.listen(False)
    if received:
        raise KeyboardInterrupt
