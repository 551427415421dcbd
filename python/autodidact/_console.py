"""The library's messages and its progress bar, on `sys.stderr`; and Ctrl-C."""

from __future__ import annotations

import shutil
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from . import _native

BAR_WIDTH = 20
# How long an environment may take over its step after Ctrl-C.
PATIENCE_SECONDS = 5.0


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


@contextmanager
def interruptible() -> Iterator[None]:
    """Python would raise `KeyboardInterrupt` within an environment's step, where no checkpoint can be made. So the first Ctrl-C
    asks for a stop at the end of the step, and only a second, or the end of our patience, raises at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    impatience = threading.Timer(PATIENCE_SECONDS, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))

    def request_stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _native.request_stop()
        impatience.start()

    _native.listen(True)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, request_stop)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is request_stop:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        impatience.cancel()
        CONSOLE.clear()
        was_asked = _native.listen(False)
    if was_asked:
        raise KeyboardInterrupt
