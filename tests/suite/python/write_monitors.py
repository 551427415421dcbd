"""Plays CartPole at random under Stable-Baselines3's monitors, and prints what its own reader makes of each run."""

import json
import sys

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results

means = []
for seed, folder in enumerate(json.loads(sys.argv[1])):
    copies = make_vec_env("CartPole-v1", n_envs=2, seed=seed, monitor_dir=folder)
    copies.action_space.seed(seed)
    copies.reset()
    for _ in range(2000):
        copies.step([copies.action_space.sample() for _ in range(2)])
    copies.close()
    means.append(load_results(folder).r[-100:].mean())
print(json.dumps(means))
