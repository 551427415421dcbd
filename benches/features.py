"""Times each feature through Rust, the command line and Python, on a small task and a large one, beside a peer that has the feature.

Run it with the Python that has the package and tests/requirements.txt, on a machine that is doing nothing else, and name a binary of the
command line. Each gets one thread. A time includes making the environments and the agent, and on the command line starting the program.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import autodidact
import gymnasium
import minari
import numpy as np
import stable_baselines3 as sb3
import torch
from compare import ROOT, build, ratio
from package import onnx_session
from stable_baselines3.common.evaluation import evaluate_policy

SMALL, LARGE, BATCH = "Acrobot-v1", "gymnasium:Humanoid-v5", 4096
# The steps of the dataset, and of the stored run, that the jobs of each task read.
STORED_STEPS = {SMALL: 20_000, LARGE: 20_000}
# For each agent, Stable-Baselines3's, and the workload that gives ours the same work.
PEERS: dict[str, tuple[Callable[..., Any], str]] = {
    "ppo": (sb3.PPO, "ppo-cheetah"),
    "dqn": (partial(sb3.DQN, batch_size=64, train_freq=1, learning_starts=1000, buffer_size=20_000), "dqn-cartpole"),
    "sac": (partial(sb3.SAC, learning_starts=1000, buffer_size=20_000), "sac-cheetah"),
}


@dataclass(frozen=True)
class Job:
    feature: str
    task: str
    agent: str
    amount: int
    """Steps, episodes, epochs or calls, as the feature has them."""
    preset: str | None = None
    """A file of settings, which gives the agent its peer's work."""
    run: str = ""
    """A stored run of this agent on this task."""
    dataset: str = ""
    out: str = ""
    """A path that is free."""


def preset_of(agent: str) -> str:
    return str(ROOT / f"benches/workloads/{PEERS[agent][1]}.toml")


def on_both(feature: str, small: int, large: int) -> list[Job]:
    return [Job(feature, SMALL, "dqn", small), Job(feature, LARGE, "sac", large)]


EQUAL_WORK = [(SMALL, "ppo", 4096), (LARGE, "ppo", 2048), (SMALL, "dqn", 2000), (LARGE, "sac", 1100)]
JOBS = [Job("train", task, agent, steps, preset_of(agent)) for task, agent, steps in EQUAL_WORK]
JOBS += [Job("train", SMALL, "ppo_lstm", 20_000), Job("train", SMALL, "rainbow", 3000)]
JOBS += [Job("train", "BitFlipping", "dqn", 5000), Job("train", "Catch", "ppo", 4096)]
JOBS += [Job("train", "ConnectFour", "ppo", 20_000), Job("train", "pettingzoo:mpe2:mpe/simple_spread-v4", "ppo", 9600)]
JOBS += [*on_both("test", 10, 200), *on_both("act", 20_000, 5000), *on_both("predict", 50, 10)]
JOBS += [*on_both("load", 10, 10), *on_both("export", 5, 5), *on_both("resume", 2, 1), *on_both("record", 10_000, 3000)]
JOBS += [Job("clone", task, "ppo", 3) for task in (SMALL, LARGE)]
JOBS += [Job("offline", SMALL, "iql", 1000), Job("offline", LARGE, "iql", 200)]
UNITS = {"act": "actions", "predict": "actions", "clone": "epochs", "offline": "updates"}
UNITS |= dict.fromkeys(["load", "export", "resume"], "times")


def rate(units: float, work: Callable[[], object], calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return units * calls / (time.perf_counter() - start)


def rust(program: str, job: Job) -> float:
    return float(subprocess.run([program, json.dumps(asdict(job))], check=True, capture_output=True).stdout)


def call(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, capture_output=True, text=True).stdout


def command_line(program: str, job: Job) -> float | None:
    run, train = partial(call, program), ["train", job.task, job.agent, "--steps", job.amount, "--run-dir", job.out]
    train += ["--threads", 1, "--test-episodes", 0, *(["--preset", job.preset] if job.preset else [])]
    match job.feature:
        case "train":
            return rate(job.amount, partial(run, *train))
        case "offline":
            return rate(job.amount, partial(run, *train, "--dataset", job.dataset))
        case "test":
            start = time.perf_counter()
            # `eval` has no `--threads`, and uses the cores that it may.
            command = ["taskset", "-c", min(os.sched_getaffinity(0)), program, "eval", job.task, job.run, "--json"]
            test = json.loads(call(*command, "--episodes", job.amount))
            return float(test["mean_length"]) * job.amount / (time.perf_counter() - start)
        case "export":
            return rate(1, partial(run, "export", job.run, "--out", f"{job.out}.onnx"), job.amount)
        case "resume":
            return rate(1, partial(run, "resume", job.run), job.amount)
        case "record":
            return rate(job.amount, partial(run, "rollout", job.task, "--steps", job.amount, "--out", job.out))
        case "clone":
            options = ["--epochs", job.amount, "--threads", 1, "--out", f"{job.out}.safetensors"]
            return rate(job.amount, partial(run, "imitate", job.dataset, job.agent, *options))
    return None


def observations(policy: autodidact.Policy, rows: int) -> Any:
    width = gymnasium.spaces.flatdim(policy.observation_space)
    return np.random.default_rng(0).standard_normal((rows, width), np.float32)


def python(job: Job) -> float | None:
    make = partial(autodidact.Experiment, job.agent, job.task, threads=1, quiet=True)
    match job.feature:
        case "train" | "offline":
            dataset = job.dataset if job.feature == "offline" else None
            make = partial(make, steps=job.amount, preset=job.preset, dataset=dataset, run_dir=job.out)
            return rate(job.amount, lambda: make().train())
        case "test":
            start = time.perf_counter()
            test = make(weights_from=job.run, logdir=None).test(job.amount)
            return test.mean_length * job.amount / (time.perf_counter() - start)
        case "act":
            policy = autodidact.load(job.run)
            return rate(1, partial(policy.act, observations(policy, 1)[0]), job.amount)
        case "predict":
            policy = autodidact.load(job.run)
            return rate(BATCH, partial(policy.predict, observations(policy, BATCH), deterministic=True), job.amount)
        case "load":
            return rate(1, partial(autodidact.load, job.run), job.amount)
        case "export":
            return rate(1, lambda: autodidact.load(job.run).export(f"{job.out}.onnx"), job.amount)
        case "resume":
            return rate(1, lambda: autodidact.Experiment.resume(job.run, quiet=True).close(), job.amount)
    return None


def record_with_minari(task: str, steps: int, folder: str) -> None:
    os.environ["MINARI_DATASETS_PATH"] = folder
    env = minari.DataCollector(gymnasium.make(task))
    env.reset(seed=0)
    for _ in range(steps):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    env.create_dataset("recording-v0")


def peer(job: Job) -> tuple[str, float] | None:
    task, file = job.task.removeprefix("gymnasium:"), f"{job.out}.zip"
    if job.feature in ("act", "predict"):
        policy, rows = autodidact.load(job.run), BATCH if job.feature == "predict" else 1
        return "onnxruntime", rate(rows, onnx_session(policy, observations(policy, rows)), job.amount)
    if job.feature == "record":
        return "Minari", rate(job.amount, partial(record_with_minari, task, job.amount, job.out))
    if job.feature == "train" and job.preset:
        return "SB3", rate(job.amount, lambda: PEERS[job.agent][0]("MlpPolicy", task, seed=0).learn(job.amount))
    if job.feature not in ("test", "load", "export", "resume"):
        return None
    model = PEERS[job.agent][0]("MlpPolicy", task, seed=0)
    model.save(file)
    load = partial(type(model).load, file)
    match job.feature:
        case "test":
            start = time.perf_counter()
            lengths = evaluate_policy(load(), gymnasium.make(task), job.amount, return_episode_rewards=True)[1]
            return "SB3", float(np.sum(lengths)) / (time.perf_counter() - start)
        case "export":
            export = partial(torch.onnx.export, f=f"{job.out}.onnx", dynamo=False)
            example = (torch.zeros(1, *model.observation_space.shape),)
            return "SB3", rate(1, lambda: export(getattr(load().policy, "actor", model.policy), example), job.amount)
        case "resume":
            model.save_replay_buffer(job.out)
            return "SB3", rate(1, lambda: load(gymnasium.make(task)).load_replay_buffer(job.out), job.amount)
    return "SB3", rate(1, load, job.amount)


def with_stored_files(program: str, job: Job, folder: Path) -> Job:
    if job.feature in ("train", "record"):
        return job
    run, dataset = (folder / f"{kind}-{job.task}" for kind in ("run", "dataset"))
    if not run.exists():
        agent, steps = "dqn" if job.task == SMALL else "sac", STORED_STEPS[job.task]
        options = ["--preset", preset_of(agent), "--hyperparameters", "update_frequency=100"]
        call(
            program,
            "train",
            job.task,
            agent,
            "--steps",
            steps,
            "--threads",
            1,
            "--test-episodes",
            0,
            "--run-dir",
            run,
            *options,
        )
        call(program, "rollout", job.task, "--steps", steps, "--out", dataset)
    return replace(job, run=str(run), dataset=str(dataset))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--features", nargs="+", choices=sorted({job.feature for job in JOBS}), metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["AUTODIDACT_PYTHON"] = sys.executable
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    in_rust = partial(rust, build("--bench", "features"))
    interfaces: list[Callable[[Job], float | None]] = [in_rust, partial(command_line, options.program), python]
    print("| Feature | Task | A second | Rust | Command line | Python | Peer | Python to the peer (range) |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for job in (job for job in JOBS if not options.features or job.feature in options.features):
            stored = with_stored_files(options.program, job, Path(folder))

            def afresh(stored: Job = stored) -> Job:
                return replace(stored, out=f"{tempfile.mkdtemp(dir=folder)}/out")

            rounds = [([run(afresh()) for run in interfaces], peer(afresh())) for _ in range(options.rounds)]
            columns = [[own[index] or 0.0 for own, _ in rounds] for index in range(len(interfaces))]
            cells = [f"{job.feature} `{job.agent}`", job.task.split(":")[-1], UNITS.get(job.feature, "steps")]
            cells += [figure(median(column)) for column in columns]
            if others := [other for _, other in rounds if other]:
                speeds, compared = [speed for _, speed in others], next(filter(any, reversed(columns)))
                cells += [f"{others[0][0]}: {figure(median(speeds))}", ratio(compared, speeds)]
            print(f"| {' | '.join(cells + [''] * (8 - len(cells)))} |", flush=True)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value else ""


if __name__ == "__main__":
    main()
