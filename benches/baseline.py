"""Times each workload in turn with the program of another commit, which reads that commit's own presets.

Run it with a Python that has MuJoCo, on a machine that is doing nothing else. Both binaries need `atari`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from compare import ROOT, WORKLOADS, command_of, ours, ratio

COMMANDS = {workload: command_of(workload) for workload in WORKLOADS}
COMMANDS["rainbow-breakout"] = (
    "train Breakout rainbow --steps 3000 --threads 2 --test-episodes 0 --json"
    " --hyperparameters replay_start_size=500 replay_buffer_size=20000"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=os.path.abspath)
    parser.add_argument("commit")
    parser.add_argument("baseline", type=os.path.abspath, help="a binary of that commit")
    parser.add_argument("--workloads", nargs="+", choices=COMMANDS, default=list(COMMANDS), metavar="NAME")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.environ["AUTODIDACT_PYTHON"] = sys.executable
    print(f"| Workload | Steps a second | At {options.commit} | Ratio (range) | Peak memory, MB |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as old:
        files = subprocess.check_output(["git", "archive", options.commit, "benches/workloads"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=files, check=True)
        for workload in options.workloads:
            programs = [(options.program, ROOT), (options.baseline, Path(old))] * options.rounds
            runs = [ours(program, COMMANDS[workload], folder) for program, folder in programs]
            new, before = ([speed for speed, _ in runs[side::2]] for side in (0, 1))
            memory = ", from ".join(f"{median(peak for _, peak in runs[side::2]):,.0f}" for side in (0, 1))
            cells = [f"`{workload}`", f"{median(new):,.0f}", f"{median(before):,.0f}", ratio(new, before), memory]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
