#!/usr/bin/env python3
"""Installs the peers, times each workload in turn with them, and prints the table of "Speed" in docs/performance.md.

Run it on a machine that is doing nothing else. It takes about half an hour.

Both programs do the same work in 32-bit floats, and only the loop is timed. The peer with an LSTM is SB3-Contrib's RecurrentPPO. Each
training workload is a preset file in benches/workloads, whose first line is its command. A second table has variants of the workloads.

The "limit" is libtorch's rate on matrices of 512 by 512. A workload's share of it counts every product as if it were done in full,
although repeated fields and zeros are skipped and Winograd's convolution takes fewer, so a share can pass 100%.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent


def layers(inputs: int, outputs: int, width: int = 64) -> list[int]:
    """The multiply-adds of each layer of a network with two hidden ones."""
    return [inputs * width, width * width, width * outputs]


def learn(network: list[int]) -> int:
    """A forward and a backward pass, with no gradient for the input."""
    return 3 * sum(network) - network[0]


def sac(actor: list[int], critic: list[int]) -> int:
    """One row of an update."""
    return sum(actor) + learn(actor) + 2 * (3 * sum(critic) + learn(critic))


NATURE = [20 * 20 * 256 * 32, 9 * 9 * 512 * 64, 7 * 7 * 576 * 64, 3136 * 512, 512 * 6]
Q, VALUE, CHEETAH = layers(4, 2), layers(3, 1), layers(17, 6)
LSTM = [4 * 256, 64 * 256, 64 * 64, 64 * 2]
DQN = 0.75 * (sum(NATURE) + 32 / 4 * (sum(NATURE) + learn(NATURE)))

# The peers, the threads, and the multiply-adds that a step takes on average if every product is done in full.
WORKLOADS: dict[str, tuple[list[str], int, float]] = {
    "dqn-pong": (["SB3"], 2, DQN),
    "dqn-beamrider": (["SB3"], 2, DQN),
    "ppo-pong": (["SB3"], 2, sum(NATURE) + 4 * learn(NATURE)),
    "sac-cheetah": (["SB3", "SBX"], 2, 2 / 3 * 256 * sac(layers(17, 12, 256), layers(23, 1, 256))),
    "ppo-cheetah": (["SB3", "SBX"], 1, 2 * (sum(CHEETAH) + 10 * learn(CHEETAH))),
    "lstm-cartpole": (["SB3"], 1, 2 * (2 * sum(LSTM) + 10 * learn(LSTM))),
    "dqn-cartpole": (["SB3"], 1, 0.95 * (sum(Q) + 64 * (sum(Q) + learn(Q)))),
    "sac-pendulum": (["RLtools"], 1, 0.99 * 100 * sac(layers(3, 2), layers(4, 1))),
    "ppo-pendulum": (["RLtools"], 1, 2 * (sum(VALUE) + 2 * learn(VALUE))),
    "env-breakout": (["ALE", "EnvPool"], 2, 0),
}
ONE_THREAD = ("one thread", "--threads 2", "--threads 1", "")
BFLOAT16 = ("`precision=bf16`", "", "", "--hyperparameters precision=bf16")

# For each workload, variants of its command: a name, a word to replace, what replaces it, and further options.
VARIANTS: dict[str, list[tuple[str, str, str, str]]] = {
    "dqn-cartpole": [("ten times the replay", "", "", "--steps 2e5 --hyperparameters replay_buffer_size=2e5")],
    "ppo-pendulum": [("ten times the environments", "", "", "--steps 3072000 --hyperparameters n_envs=40")],
    "dqn-pong": [ONE_THREAD],
    "dqn-beamrider": [ONE_THREAD, BFLOAT16],
    "ppo-pong": [ONE_THREAD],
    "sac-cheetah": [ONE_THREAD, BFLOAT16],
    "env-breakout": [ONE_THREAD, ("ten times the environments", "--envs 8", "--envs 80", "")],
}


def install() -> Path:
    """Returns the Python environment."""
    files = ["scripts/requirements-torch.txt", "tests/requirements.txt", "benches/requirements.txt"]
    lines = ["set -e", "source scripts/cache.sh", "scripts/set-up-tests", *(f"install_requirements {f}" for f in files)]
    script = "\n".join([*lines, 'echo "$venv"'])
    return Path(subprocess.check_output(["bash", "-c", script], cwd=ROOT, text=True).splitlines()[-1])


def build(*target: str) -> str:
    command = ["cargo", "build", "--release", "--features", "atari", "--message-format", "json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output([*command, *target], cwd=ROOT, text=True).splitlines())
    return next(
        str(path) for own in messages if (path := own.get("executable")) and own["target"]["name"] == target[-1]
    )


def command_of(workload: str) -> str:
    if workload == "env-breakout":
        return "rollout Breakout --envs 8 --threads 2 --steps 12000 --json"
    return (ROOT / f"benches/workloads/{workload}.toml").read_text().splitlines()[0].removeprefix("# autodidact ")


def ours(program: str, command: str, working_folder: Path = ROOT) -> tuple[float, float]:
    """Steps a second, and the peak of memory in megabytes."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        words = [program, *command.split(), *(["--run-dir", folder] if command.startswith("train") else [])]
        _, status, usage = os.wait4(subprocess.Popen(words, cwd=working_folder, stdout=output, stderr=output).pid, 0)
        output.seek(0)
        text = output.read()
    if status != 0:
        sys.exit(f"{command} failed:\n{text}")
    return json.loads(text.splitlines()[-1])["steps_per_second"], usage.ru_maxrss * 1024 / 1e6


def theirs(venv: Path, peer: str, workload: str, threads: int) -> float:
    command = [str(venv / "bin/python"), str(ROOT / "benches/peers.py"), peer, workload, str(threads)]
    variables = os.environ | {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    return float(subprocess.check_output(command, env=variables, text=True).splitlines()[-1])


def ratio(tops: list[float], bottoms: list[float]) -> str:
    ratios = [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]
    return f"{median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", help="an autodidact binary with `atari`, in place of building one")
    options = parser.parse_args()
    venv, program = install(), os.path.abspath(options.program) if options.program else build("--bin", "autodidact")
    os.environ["AUTODIDACT_PYTHON"] = str(venv / "bin/python")
    limit = theirs(venv, "limit", "", 1)

    print(
        "| Workload | Threads | Ours, steps a second | Peer | Ratio (range) | Share of the limit |\n" + "|---" * 6 + "|"
    )
    variant_rows = []
    for workload in options.workloads:
        (peers, threads, work), command = WORKLOADS[workload], command_of(workload)
        variants = {name: f"{command.replace(old, new)} {more}" for name, old, new, more in VARIANTS.get(workload, [])}
        rounds = [
            (
                {name: ours(program, line) for name, line in (variants | {"": command}).items()},
                max(theirs(venv, peer, workload, threads) for peer in peers),
            )
            for _ in range(options.rounds)
        ]
        speeds = {name: [own[name][0] for own, _ in rounds] for name in rounds[0][0]}
        memory = {name: median(own[name][1] for own, _ in rounds) for name in speeds}
        speed, peer_speeds = median(speeds[""]), [peer for _, peer in rounds]
        cells = [f"`{workload}`", str(threads), f"{speed:,.0f}", f"{' or '.join(peers)}: {median(peer_speeds):,.0f}"]
        cells += [ratio(speeds[""], peer_speeds), f"{speed * work / limit / threads:.0%}" if work else ""]
        print(f"| {' | '.join(cells)} |", flush=True)
        for name in variants:
            cells = [f"`{workload}`", name, f"{median(speeds[name]):,.0f}", ratio(speeds[name], speeds[""])]
            variant_rows.append(f"| {' | '.join(cells)} | {memory[name]:,.0f}, from {memory['']:,.0f} |")
    print(f"\nThe limit is {2 * limit / 1e9:.0f} GFLOP/s a core.\n")
    print("| Workload | With | Steps a second | Ratio to the workload (range) | Peak memory, MB |\n" + "|---" * 5 + "|")
    print("\n".join(variant_rows))


if __name__ == "__main__":
    main()
