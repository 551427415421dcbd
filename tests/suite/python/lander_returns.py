"""Prints the returns of the controller of native_tasks.rs in Gymnasium's LunarLander."""

import json
import sys

import gymnasium
import numpy as np


def pilot(observation, continuous):
    x, y, x_speed, y_speed, angle, spin, *legs = observation.tolist()
    landed = any(legs)
    turn = 0 if landed else 0.5 * (min(max(0.5 * x + x_speed, -0.4), 0.4) - angle) - spin
    lift = -0.5 * y_speed + (0 if landed else 0.5 * (0.55 * abs(x) - y))
    if continuous:
        return np.array([20 * lift - 1, -20 * turn], np.float32)
    if lift > max(abs(turn), 0.05):
        return 2
    return 0 if abs(turn) <= 0.05 else 1 if turn > 0 else 3


def fly(env, seed):
    observation, _ = env.reset(seed=seed)
    total, terminated, truncated = 0.0, False, False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, _ = env.step(pilot(observation, env.unwrapped.continuous))
        total += float(reward)
    return total


order = json.loads(sys.argv[1])
env = gymnasium.make(order["id"])
print(json.dumps([fly(env, seed) for seed in range(order["episodes"])]))
