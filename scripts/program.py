"""Builds and runs the `autodidact` program, for the scripts that print tables."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TASKS = ROOT / "tests/tasks"
TESTS_PYTHON = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "autodidact/venv/bin/python"


def use_tests_python() -> None:
    """Unless another is chosen, Python's tasks come from the packages that `scripts/set-up-tests` installs."""
    os.environ.setdefault("AUTODIDACT_PYTHON", str(TESTS_PYTHON) if TESTS_PYTHON.exists() else sys.executable)


def install(environment: str, name: str) -> str:
    """Installs a file of requirements into a Python environment of the cache if it is new, and gives the interpreter."""
    folder, requirements = TESTS_PYTHON.parents[2] / environment, ROOT / "scripts" / name
    python, stamp = folder / "bin/python", folder / name
    if not stamp.exists() or stamp.read_text() != requirements.read_text():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-I", "-m", "pip", "install", "--quiet", "--requirement", requirements], check=True)
        stamp.write_text(requirements.read_text())
    return str(python)


def build(*features: str, target: tuple[str, str] = ("--bin", "autodidact")) -> str:
    command = ["cargo", "build", "--release", *target, "--features", ",".join(features)]
    command += ["--message-format", "json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT, text=True).splitlines())
    return next(
        str(own["executable"]) for own in messages if own.get("executable") and own["target"]["name"] == target[1]
    )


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


def training_seconds(folder: Path) -> float:
    """The time of a whole run. What `train` prints is that of one call, which is none if the run had finished."""
    return float(json.loads((folder / "status.json").read_text())["seconds"])


def exported_figures(program: str, folder: Path, task: str, *options: str) -> Any:
    """Exports a run as ONNX, and scores that file by the function of a task in tests/tasks."""
    run(program, "export", folder, "--out", folder / "policy.onnx", *options)
    return last_json(
        os.environ["AUTODIDACT_PYTHON"], TASKS / "score.py", task.removesuffix("-v0"), folder / "policy.onnx"
    )
