"""Times default runs on two threads against one, and a rollout of 16 Hoppers through the bridge against a bare Python loop.

Run it with a Python that has MuJoCo, on a machine that is doing nothing else, and name a binary of the command line with `atari`.

The gain depends on whether the two cores are on one die: `sac` on HalfCheetah gains less across two. The speed of `dqn` and `pqn` on
CartPole varies from one process to the next, so give them many `--rounds`.
"""

import argparse
import os
import sys
import time
from statistics import median

import gymnasium
from compare import ours, ratio

CHEETAH, SPREAD = "gymnasium:HalfCheetah-v5", "pettingzoo:mpe2:mpe/simple_spread-v4"
# Each task, agent and number of steps. The warm-ups are cut short, so that the time is that of learning.
RUNS = [(CHEETAH, "sac", 4000), (CHEETAH, "crossq", 4000), (CHEETAH, "tqc", 3000), (CHEETAH, "td3", 5000)]
RUNS += [(CHEETAH, "ppo", 32_768), ("LunarLander-v3", "ppo", 60_000), ("CartPole-v1", "ppo", 300_000)]
RUNS += [("gymnasium:CartPole-v1", "ppo", 60_000), ("CartPole-v1", "a2c", 400_000), ("CartPole-v1", "trpo", 200_000)]
RUNS += [("CartPole-v1", "pqn", 200_000), ("CartPole-v1", "ppo_lstm", 30_000), ("CartPole-v1", "dqn", 40_000)]
RUNS += [("CartPole-v1", "rainbow", 8000), ("CartPole-v1", "iqn", 8000), ("LunarLander-v3", "dqn", 25_000)]
RUNS += [("LunarLander-v3", "a2c", 60_000), ("Pendulum-v1", "sac", 6000), ("Pendulum-v1", "crossq", 3000)]
RUNS += [("Pendulum-v1", "td3", 10_000), ("BitFlipping", "dqn", 15_000), ("Catch", "ppo", 30_000)]
RUNS += [
    ("Catch", "dqn", 15_000),
    ("ConnectFour", "ppo", 100_000),
    (SPREAD, "ppo", 12_000),
    ("Breakout", "dqn", 2500),
    ("Breakout", "a2c", 3000),
]
HOPPERS, HOPPER_STEPS = 16, 24_000


def bare_loop() -> float:
    """The steps a second of a random rollout, as one would write it with Gymnasium alone."""
    envs = [gymnasium.make("Hopper-v5") for _ in range(HOPPERS)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    start = time.perf_counter()
    for env in envs * (HOPPER_STEPS // HOPPERS):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    return HOPPER_STEPS / (time.perf_counter() - start)


def print_row(name: str, rounds: list[tuple[float, float]]) -> None:
    two, one = (list(column) for column in zip(*rounds, strict=True))
    print(f"| {name} | {median(two):,.0f} | {median(one):,.0f} | {ratio(two, one)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=os.path.abspath)
    parser.add_argument("--only", default="", help="a part of the names of the rows that are wanted")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["AUTODIDACT_PYTHON"] = sys.executable
    print("| Run | Two threads, steps a second | One | Ratio (range) |\n|---|---|---|---|")

    def speed(command: str, threads: int) -> float:
        return ours(options.program, f"{command} --threads {threads} --json")[0]

    for task, agent, steps in RUNS:
        name, command = f"`{agent}` on {task}", f"train {task} {agent} --steps {steps} --test-episodes 0"
        if agent in ("sac", "crossq", "tqc", "td3", "dqn", "rainbow", "iqn"):
            command += " --hyperparameters replay_start_size=1000 replay_buffer_size=100000"
        if options.only in name:
            print_row(name, [(speed(command, 2), speed(command, 1)) for _ in range(options.rounds)])
    name, command = "16 Hoppers, to a bare loop", f"rollout gymnasium:Hopper-v5 --envs {HOPPERS} --steps {HOPPER_STEPS}"
    if options.only in name:
        print_row(name, [(speed(command, 2), bare_loop()) for _ in range(options.rounds)])


if __name__ == "__main__":
    main()
