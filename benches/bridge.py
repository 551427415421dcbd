"""Prints the time that the Gymnasium bridge adds to a step: a rollout's time, less what its tasks spend in `step` and `reset`.

Run it with a Python that has MuJoCo, on a machine that is doing nothing else, and name a binary of the command line. The workers
import this file too, and so time their tasks in the very same run. The added time includes the wait for the slower of two processes.
"""

import argparse
import atexit
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from gymnasium.wrappers import TimeLimit

STEPS, ROUNDS, MARK = 16_000, 5, "timed: "
# At random a hopper falls in some 20 steps, and a trained one lasts all 1,000.
UPRIGHT = "Hopper-v5 --env-options terminate_when_unhealthy=false"
WORKLOADS = [("CartPole-v1", 1, 1), ("Hopper-v5", 16, 2), (UPRIGHT, 16, 1), (UPRIGHT, 16, 2)]


class Stopwatch:
    """It runs from a worker's first step to its last."""

    def __init__(self) -> None:
        self.first = self.last = self.inside = 0.0

    def timing(self, method: Callable[..., Any], *, starts: bool) -> Callable[..., Any]:
        def timed(*arguments: Any, **keywords: Any) -> Any:
            start = perf_counter()
            result = method(*arguments, **keywords)
            if self.first or starts:
                self.first, self.last = self.first or start, perf_counter()
                self.inside += self.last - start
            return result

        return timed

    def report(self) -> None:
        if self.first:
            sys.stderr.write(f"\n{MARK}{json.dumps([self.inside, self.last - self.first])}\n")


def microseconds(program: str, task: str, envs: int, threads: int) -> tuple[float, float]:
    """Of the clock, for one step: those in the tasks, and all the others."""
    command = [program, "rollout", *f"gymnasium:bridge:{task}".split(), "--steps", str(STEPS)]
    command += ["--envs", str(envs), "--threads", str(threads)]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "AUTODIDACT_PYTHON": sys.executable}
    printed = subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stderr
    workers = [json.loads(line.removeprefix(MARK)) for line in printed.splitlines() if line.startswith(MARK)]
    inside, whole = (1e6 * sum(column) / threads / STEPS for column in zip(*workers, strict=True))
    return inside, whole - inside


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    program = parser.parse_args().program
    print("| Task | Environments | Processes | In the task, µs a step | Added (range) |\n|---|---|---|---|---|")
    for task, envs, threads in WORKLOADS:
        inside, added = zip(*(microseconds(program, task, envs, threads) for _ in range(ROUNDS)), strict=True)
        spread = f"{median(added):.1f} ({min(added):.1f} to {max(added):.1f})"
        print(f"| {task} | {envs} | {threads} | {median(inside):.1f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
else:
    stopwatch = Stopwatch()
    # It is the outermost wrapper of these tasks.
    for name in ("step", "reset"):
        setattr(TimeLimit, name, stopwatch.timing(getattr(TimeLimit, name), starts=name == "step"))
    atexit.register(stopwatch.report)
