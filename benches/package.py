"""Times the Python package: against Stable-Baselines3 on Gymnasium's CartPole, and against the command line on the built-in one.
It also times `predict` on a large batch, against onnxruntime on the same policy's export.
Against Stable-Baselines3, both have its default settings and one thread, and step the same Python environment.

Run it with the Python that has the package, on a machine that is doing nothing else, and name a binary of the command line.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import autodidact
import gymnasium
import numpy as np
import onnxruntime
import stable_baselines3 as sb3
import torch

STEPS, NATIVE_STEPS, ROUNDS = 20_480, 500_000, 3
BATCH, CALLS = 4096, 200
SHARED = {"n_envs": 1, "hidden_layers": [64, 64], "layer_norm": False, "reward_scale": 1, "discount_factor": 0.99}
SHARED |= {"learning_rate_schedule": "constant", "normalize_observations": False, "normalize_rewards": False}
# Stable-Baselines3's defaults, under our names.
SETTINGS: dict[str, dict[str, Any]] = {
    "ppo": {"activation": "tanh", "learning_rate": 3e-4, "n_steps": 2048, "minibatch_size": 64, "epochs": 10},
    "dqn": {"activation": "relu", "learning_rate": 1e-4, "minibatch_size": 32, "replay_start_size": 100},
}
SETTINGS["ppo"] |= {"gae_lambda": 0.95, "entropy_coefficient": 0, "shared_layers": False, "max_gradient_norm": 0.5}
SETTINGS["dqn"] |= {"update_frequency": 4, "gradient_steps": 1, "target_period_updates": 2500, "return_steps": 1}
SETTINGS["dqn"] |= {"double": False, "dueling": False, "exploration": "linear(1, 0.05, 10%)", "max_gradient_norm": 10}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ours(agent: str, env: Any, steps: int, **settings: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        experiment = autodidact.Experiment(agent, env, steps=steps, threads=1, logdir=folder, quiet=True, **settings)
        return steps / seconds(experiment.train)


def peer(agent: str) -> float:
    model = {"ppo": sb3.PPO, "dqn": sb3.DQN}[agent]("MlpPolicy", gymnasium.make("CartPole-v1"), seed=0, device="cpu")
    return STEPS / seconds(partial(model.learn, STEPS))


def command_line(program: str, agent: str, steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "train", "CartPole-v1", agent, "--steps", str(steps), "--threads", "1", "--json"]
        printed = subprocess.check_output(
            [*command, "--test-episodes", "0", "--logdir", folder], stderr=subprocess.DEVNULL
        )
        return float(json.loads(printed)["steps_per_second"])


def onnx_session(policy: autodidact.Policy, batch: Any) -> Callable[[], object]:
    """A function that runs the policy's export on the batch, in onnxruntime on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        policy.export(f"{folder}/policy.onnx")
        session = onnxruntime.InferenceSession(f"{folder}/policy.onnx", options)
    return partial(session.run, None, {session.get_inputs()[0].name: batch})


def predicting(agent: str, task: str) -> tuple[Callable[[], float], Callable[[], float]]:
    """Functions that give the observations a second of `predict`, and of onnxruntime on one thread."""
    policy = autodidact.Experiment(agent, task, threads=1, logdir=None, quiet=True).policy()
    width = gymnasium.spaces.flatdim(policy.observation_space)
    batch = np.random.default_rng(0).standard_normal((BATCH, width), np.float32)

    def speed(call: Callable[[], object]) -> float:
        return BATCH / median(seconds(call) for _ in range(CALLS))

    own = partial(policy.predict, batch, deterministic=True)
    return partial(speed, own), partial(speed, onnx_session(policy, batch))


def row(name: str, own: Callable[[], float], other: Callable[[], float]) -> None:
    rounds = [(own(), other()) for _ in range(ROUNDS)]
    speeds, ratios = [f"{median(column):,.0f}" for column in zip(*rounds, strict=True)], [a / b for a, b in rounds]
    print(
        f"| {name} | {' | '.join(speeds)} | {median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g}) |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    program = parser.parse_args().program
    torch.set_num_threads(1)
    print("| Workload | The package, steps a second | The other | Ratio (range) |\n|---|---|---|---|")
    for agent, settings in SETTINGS.items():
        own = partial(ours, agent, lambda: gymnasium.make("CartPole-v1"), STEPS, **SHARED | settings)
        row(f"`{agent}` on Gymnasium's CartPole, against Stable-Baselines3", own, partial(peer, agent))
    for agent, steps in [("ppo", NATIVE_STEPS), ("dqn", NATIVE_STEPS // 10)]:
        own, other = partial(ours, agent, "CartPole-v1", steps), partial(command_line, program, agent, steps)
        row(f"`{agent}` on the built-in CartPole, against the command line", own, other)
    for agent, task in [("ppo", "CartPole-v1"), ("dqn", "LunarLander-v3"), ("sac", "gymnasium:HalfCheetah-v5")]:
        row(f"`predict` of `{agent}` for {task}, against onnxruntime", *predicting(agent, task))
    timing = "import time; start = time.perf_counter(); import autodidact; print(time.perf_counter() - start)"
    imports = [float(subprocess.check_output([sys.executable, "-c", timing])) for _ in range(ROUNDS)]
    print(f"\n`import autodidact` takes {median(imports):.3f} s.")


if __name__ == "__main__":
    main()
