"""The `autodidact` command."""

import signal
import sys

from . import _native


def main() -> None:
    # The program has its own handler while it trains, and at other times Ctrl-C ends it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command_line(sys.executable, ["autodidact", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
