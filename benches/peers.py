"""Runs one peer on one workload, and prints its steps a second. Only its loop is timed. compare.py calls this."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def rate(steps: float, loop: Callable[[], object]) -> float:
    start = time.perf_counter()
    loop()
    return steps / (time.perf_counter() - start)


def stable_baselines3(workload: str, threads: int) -> float:
    import ale_py
    import gymnasium
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common import env_util, vec_env

    torch.set_num_threads(threads)
    gymnasium.register_envs(ale_py)
    task: Any = "CartPole-v1"
    if workload.endswith("pong"):
        games = env_util.make_atari_env("PongNoFrameskip-v4", n_envs=8 if workload == "ppo-pong" else 1, seed=0)
        task = vec_env.VecFrameStack(games, n_stack=4)
    if workload == "ppo-pong":
        ppo = sb3.PPO("CnnPolicy", task, n_steps=128, n_epochs=4, batch_size=256, seed=0)
        return rate(6144, lambda: ppo.learn(6144))
    policy, steps, batch, period = (
        ("CnnPolicy", 4000, 32, 4) if workload == "dqn-pong" else ("MlpPolicy", 20_000, 64, 1)
    )
    dqn = sb3.DQN(
        policy,
        task,
        buffer_size=20_000,
        learning_starts=1000,
        batch_size=batch,
        train_freq=period,
        target_update_interval=1000,
        exploration_initial_eps=0.05,
        exploration_final_eps=0.05,
        seed=0,
    )
    return rate(steps, lambda: dqn.learn(steps))


def rltools(workload: str, threads: int) -> float:
    os.environ["MKL_NUM_THREADS"] = str(threads)
    import rltools

    # Its own Pendulum, in C++. The folder stays the same, so that what it compiles is used again.
    folder = Path(tempfile.gettempdir()) / "autodidact-rltools"
    folder.mkdir(exist_ok=True)
    space = "rl_tools::rl::environments"
    (folder / "environment.h").write_text(
        "#include <rl_tools/rl/environments/pendulum/operations_cpu.h>\n"
        "template <typename T, typename TI>\n"
        f"using ENVIRONMENT_FACTORY = {space}::Pendulum<{space}::pendulum::Specification<T, TI>>;\n"
    )
    task = {"path": str(folder), "observation_dim": 3, "action_dim": 1}
    common = {"enable_evaluation": False, "EPISODE_STEP_LIMIT": 200}
    if workload == "sac-pendulum":
        steps, module = 10_000, rltools.SAC(task, STEP_LIMIT=10_000, **common)
    else:
        rollouts = {"N_ENVIRONMENTS": 4, "ON_POLICY_RUNNER_STEPS_PER_ENV": 1024, "BATCH_SIZE": 256, "N_EPOCHS": 2}
        steps, module = 307_200, rltools.PPO(task, TOTAL_STEP_LIMIT=307_200, GAMMA=0.9, **rollouts, **common)
    training = module.State(0)
    return rate(steps, lambda: next(filter(None, iter(training.step, None))))


def random_play(games: Any) -> float:
    import numpy

    actions = numpy.random.default_rng(0).integers(4, size=(1500, 8), dtype=numpy.int32)
    games.reset()
    return rate(actions.size, lambda: sum(1 for _ in map(games.step, actions)))


def ale(_: str, threads: int) -> float:
    from ale_py.vector_env import AtariVectorEnv

    return random_play(AtariVectorEnv("breakout", num_envs=8, num_threads=threads))


def envpool(_: str, threads: int) -> float:
    import envpool

    return random_play(envpool.make_gymnasium("Breakout-v5", num_envs=8, num_threads=threads, seed=0))


def matrix_products(_: str, threads: int) -> float:
    """Not steps, but multiply-adds a second, in libtorch's product of two matrices of 512 × 512."""
    import torch

    torch.set_num_threads(threads)
    matrix, product = torch.rand(512, 512), torch.empty(512, 512)
    return max(rate(512**3, lambda: torch.mm(matrix, matrix, out=product)) for _ in range(100))


PEERS = {"SB3": stable_baselines3, "RLtools": rltools, "ALE": ale, "EnvPool": envpool, "limit": matrix_products}

if __name__ == "__main__":
    print(PEERS[sys.argv[1]](sys.argv[2], int(sys.argv[3])))
