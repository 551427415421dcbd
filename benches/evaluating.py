"""Times the Python package's `evaluate` beside Stable-Baselines3's `evaluate_policy`, and its loading of a log.

Both play the same trained policy, on one thread. Each ratio is the median of five rounds in turn.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import autodidact
import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

TASK, ROUNDS = "CartPole-v1", 5
LOADING = """
import sys, time
import autodidact, gymnasium, numpy, pandas

def megabytes(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field)) / 1000

values = numpy.random.default_rng(0).random((1_000_000, 9), sys.argv[1])
table = pandas.DataFrame(values, columns=[*"abcdefg", "valve", "profit"], copy=False)
def load(rows):
    space = gymnasium.spaces.Box(0, 1, (1,))
    autodidact.dataset_from_arrays(rows, observations=[*"abcdefg"], actions="valve", rewards="profit", action_space=space)
load(table[:10])
before, start = megabytes("VmRSS"), time.perf_counter()
load(table)
print(f"| {sys.argv[1]} | {time.perf_counter() - start:.2f} | {values.nbytes / 1e6:.0f} | {megabytes('VmHWM') - before:.0f} |")
"""


def speed(play: Callable[[], Any], steps_of: Callable[[Any], int]) -> float:
    start = time.perf_counter()
    return steps_of(play()) / (time.perf_counter() - start)


def main() -> None:
    torch.set_num_threads(1)
    model = PPO("MlpPolicy", make_vec_env(TASK, 8), n_steps=128, seed=0).learn(40_000)
    policy = autodidact.from_sb3(model)
    cases: list[tuple[str, Any, int]] = [
        ("built in", TASK, 1),
        ("built in", TASK, 16),
        ("one of Gymnasium's", f"gymnasium:{TASK}", 1),
        ("Gymnasium's vector of 16", gymnasium.make_vec(TASK, 16), 1),
        ("Gymnasium's vector of 16", gymnasium.make_vec(TASK, 16), 16),
        ("Gymnasium's vector of 64", gymnasium.make_vec(TASK, 64), 64),
        ("a `SyncVectorEnv` of 16", gymnasium.make_vec(TASK, 16, "sync"), 16),
    ]
    print("| Our environment | SB3's environments | Steps a second | Ratio |\n|---|---|---|---|")
    for name, env, count in cases:
        ours = partial(autodidact.evaluate, env, policy, episodes=64, threads=1)
        theirs = partial(evaluate_policy, model, make_vec_env(TASK, count), max(count, 4), return_episode_rewards=True)
        pairs = [
            (speed(ours, lambda result: sum(result.table["length"])), speed(theirs, lambda result: sum(result[1])))
            for _ in range(ROUNDS)
        ]
        ratio = statistics.median(own / other for own, other in pairs)
        print(f"| {name} | {count} | {statistics.median(own for own, _ in pairs):,.0f} | {ratio:.1f} |", flush=True)
    print("\n| A million steps of | Seconds | The table's MB | Further MB at the peak |\n|---|---|---|---|", flush=True)
    for kind in ("float32", "float64"):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-c", LOADING, kind], cwd=folder, check=True)


if __name__ == "__main__":
    main()
