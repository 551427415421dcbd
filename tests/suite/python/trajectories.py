"""Plays seeded episodes in Gymnasium, and prints the spaces, the actions and all that followed from them."""

import json
import sys

import gymnasium
import numpy as np


def choose(env, observation, random, purposeful):
    """Random play rarely reaches a goal or a wall, so some episodes push along with the velocity."""
    space, forwards = env.action_space, observation[-1] > 0
    if isinstance(space, gymnasium.spaces.Discrete):
        if not purposeful:
            return int(random.integers(space.n))
        if env.spec.name == "CartPole":
            return int(np.dot(observation, [0.1, 0.5, 10, 2]) > 0)
        return int(space.n - 1) * int(forwards)
    # Some actions lie outside the bounds.
    action = random.uniform(1.2 * space.low, 1.2 * space.high).astype(np.float32)
    return np.abs(action) * (1 if forwards else -1) if purposeful else action


def episode(env, seed, max_steps):
    random = np.random.default_rng(seed)
    observation, _ = env.reset(seed=seed)
    start, steps, done = observation.tolist(), [], False
    while not done and len(steps) < max_steps:
        action = choose(env, observation, random, purposeful=seed % 2 == 1)
        observation, reward, terminated, truncated, _ = env.step(action)
        done = terminated or truncated
        steps.append([np.asarray(action).tolist(), observation.tolist(), float(reward), terminated, done])
    return {"seed": seed, "start": start, "steps": steps}


order = json.loads(sys.argv[1])
env = gymnasium.make(order["id"])
bounds = [str(float(bound)) for bound in [*env.observation_space.low, *env.observation_space.high]]
episodes = [episode(env, seed, order["max_steps"]) for seed in order["seeds"]]
print(json.dumps({"bounds": bounds, "limit": env.spec.max_episode_steps, "episodes": episodes}))
