"""Trains Stable-Baselines3's PPO on a task of the field test, with its default settings, and tests it. scripts/field-test calls this.

A task with masks gets sb3-contrib's MaskablePPO. Observations are flattened, and their text is left out.
"""

import argparse
import importlib
import json
import time
from typing import Any

import gymnasium
import minatar.gym
import minigrid  # noqa: F401
import popgym  # noqa: F401
import torch
from gymnasium import spaces, wrappers
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO

TEST_EPISODES = 100


def environment(task: str) -> Any:
    env = gymnasium.make(task)
    if isinstance(env.observation_space, spaces.Dict):
        parts = [name for name, part in env.observation_space.items() if type(part).__module__.startswith("gymnasium")]
        env = wrappers.FilterObservation(env, parts)
    return wrappers.FlattenObservation(env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    options = parser.parse_args()
    torch.set_num_threads(1)
    minatar.gym.register_envs()
    training, test = environment(options.task), environment(options.task)
    has_masks = training.has_wrapper_attr("action_masks")
    model: Any = (MaskablePPO if has_masks else PPO)("MlpPolicy", training, seed=options.seed, device="cpu")
    start = time.perf_counter()
    model.learn(options.steps)
    seconds = time.perf_counter() - start

    def act(observation: Any, mask: Any = None) -> Any:
        masks = {"action_masks": mask} if has_masks else {}
        return model.predict(observation, deterministic=True, **masks)[0][()]

    def play(seed: int) -> float:
        (observation, _), total, is_over = test.reset(seed=seed), 0.0, False
        while not is_over:
            observation, reward, terminated, truncated, _ = test.step(act(observation))
            total, is_over = total + float(reward), terminated or truncated
        return total

    # A task that has a scripted rule is scored by its own function, on the rule's episodes.
    module = importlib.import_module(type(test.unwrapped).__module__)
    if hasattr(module, "evaluate"):
        figures = module.evaluate(lambda observation, mask=None: act(test.observation(observation), mask))
    else:
        figures = {"return": sum(map(play, range(10_000, 10_000 + TEST_EPISODES))) / TEST_EPISODES}
    print(json.dumps(figures | {"seconds": seconds}))


if __name__ == "__main__":
    main()
