"""Builds and runs the `autodidact` program, for the scripts that print tables."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TESTS_PYTHON = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "autodidact/venv/bin/python"


def use_tests_python() -> None:
    """Unless another is chosen, Python's tasks come from the packages that `scripts/set-up-tests` installs."""
    os.environ.setdefault("AUTODIDACT_PYTHON", str(TESTS_PYTHON) if TESTS_PYTHON.exists() else sys.executable)


def build(*features: str) -> str:
    command = ["cargo", "build", "--release", "--bin", "autodidact", "--features", ",".join(features)]
    command += ["--message-format", "json-render-diagnostics"]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return next(str(path) for line in lines if (path := json.loads(line).get("executable")))


def run(*command: object, folder: str | Path = ROOT) -> str:
    """What the command prints. If the command fails, so does the script."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=folder, check=False, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def last_json(*command: object, folder: str | Path = ROOT) -> Any:
    """The last line that the command prints, as JSON."""
    return json.loads(run(*command, folder=folder).splitlines()[-1])
